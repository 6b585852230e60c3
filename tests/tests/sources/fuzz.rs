//! Keeps the fuzz targets working, without the fuzzer's own build.

#[path = "../../fuzz/targets.rs"]
mod targets;

use std::{fs, path::Path};

#[test]
fn no_parser_panics_on_its_seeds_wherever_they_are_cut() {
    let entries = |folder: &Path| {
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()))
    };
    let folders = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds"));
    assert!(!folders.is_empty());
    for folder in folders {
        let target = targets::named(folder.file_name().unwrap().to_str().unwrap());
        for seed in entries(&folder) {
            let bytes = fs::read(seed).unwrap();
            (0..=bytes.len()).for_each(|cut| target(&bytes[..cut]));
        }
    }
}
