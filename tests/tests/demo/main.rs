//! `topofleet-sim`'s commands, as a user runs them.

mod bench;
mod demo;
mod generate;

use std::{path::Path, process::Command};

/// `topofleet-sim` with these words, whose working and temporary folder is `folder`.
fn sim(folder: &Path, words: &str) -> Command {
    let mut command = topofleet_tests::command("topofleet-sim");
    command.args(words.split(' ')).current_dir(folder).env("TMPDIR", folder);
    command
}
