//! Slurm's files and the engine. The ignored tests run real slurmctld: see tests/peers/slurm/run.

mod benchmark;
mod commands;
mod engine;
mod formats;
mod jobs;
mod lab;
mod live;
mod privilege;
mod quarantine;
mod questions;
mod reading;
mod safety;
mod settings;

use std::path::{Path, PathBuf};

use topofleet_sim::Cluster;
use topofleet_tests::{Finished, domain_answers, topofleet, write};

/// One ignored test for each release named, from a function that takes the release.
macro_rules! on {
    ($test:ident: $($release:ident),+) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs slurmctld: tests/peers/slurm/run"]
                fn $release() {
                    super::$test($crate::lab::Release::$release());
                }
            )+
        }
    };
}
pub(crate) use on;

/// A model's fabric and NVLink domains, as the files that a site would save.
struct Inputs {
    fabric: PathBuf,
    domains: PathBuf,
}

impl Inputs {
    fn of(cluster: &Cluster, folder: &Path) -> Self {
        Self {
            fabric: write(folder.join("fabric.txt"), cluster.ibnetdiscover()),
            domains: write(folder.join("domains.txt"), domain_answers(&cluster.nodes)),
        }
    }

    fn render(&self, format: &str, flags: &[&str]) -> Finished {
        let (fabric, domains) = (self.fabric.to_string_lossy(), self.domains.to_string_lossy());
        let inputs =
            ["render", "--ibnetdiscover", &fabric, "--domains", &domains, "--format", format];
        topofleet(inputs.iter().chain(flags))
    }
}
