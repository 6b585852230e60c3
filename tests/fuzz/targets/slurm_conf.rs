#![no_main]

use topofleet_topology::slurm::{ConfReader, statements};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut reader = ConfReader::default();
    if statements(text).iter().all(|(_, statement)| reader.add(statement).is_ok()) {
        reader.finish();
    }
});
