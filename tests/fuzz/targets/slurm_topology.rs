#![no_main]

use topofleet_topology::slurm::{self, Cluster, Format};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = slurm::parse_view(text);
    if slurm::parse(text).is_ok() {
        for format in [Format::Tree, Format::Block, Format::Yaml] {
            let version = "26.05".parse().expect("a version");
            let _ = slurm::lint(text, format, version, &Cluster::default());
        }
    }
});
