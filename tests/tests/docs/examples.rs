//! The configurations that the manual shows or makes.

use std::{fs, process::Command};

use topofleet::{config::Config, engines::slurm::Apply};
use topofleet_common::service::config::{parse, read};
use topofleet_tests::finish;

use crate::page;

/// An example is the aggregator's unless its first line names another file.
#[test]
fn every_example_of_a_configuration_is_valid() {
    let mut examples = 0;
    for name in page::all() {
        for rest in page::read(&name).split("```toml\n").skip(1) {
            let (example, _) = rest.split_once("```").unwrap();
            let outcome = match example.lines().next().unwrap().trim() {
                "# model.toml" => parse::<topofleet_sim::Spec>(example, &name).map(drop),
                "# agent.toml" => {
                    parse(example, &name).and_then(|it: topofleet_agent::Config| it.validate())
                }
                // Validating would read the certificates.
                _ if example.contains("key-file") => parse::<Config>(example, &name).map(drop),
                _ => parse(example, &name).and_then(|it: Config| it.validate()),
            };
            outcome.unwrap_or_else(|error| panic!("{name}: {error:#}\n{example}"));
            examples += 1;
        }
    }
    assert!(examples > 0);
}

/// Each `sed` of a guide must change just one line of the shipped file, and leave it valid.
#[test]
fn the_guides_edit_the_shipped_configuration_soundly() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("topofleet.toml");
    for (guide, apply) in [("install.md", Apply::Separate), ("adopt.md", Apply::DryRun)] {
        fs::copy(page::path("../packaging/config/topofleet.toml"), &file).unwrap();
        let text = page::read(guide);
        let edits =
            text.lines().filter_map(|it| it.strip_suffix("' /etc/topofleet/topofleet.toml"));
        for script in edits.filter_map(|line| line.strip_prefix("sed -i '")) {
            let before = fs::read_to_string(&file).unwrap();
            finish(Command::new("sed").args(["-i", script]).arg(&file)).success();
            let after = fs::read_to_string(&file).unwrap();
            let changed = before.lines().zip(after.lines()).filter(|(old, new)| old != new);
            assert_eq!(changed.count(), 1, "{guide}: {script}");
        }
        assert_eq!(read::<Config>(&file).unwrap().slurm.apply, apply, "{guide}");
    }
}
