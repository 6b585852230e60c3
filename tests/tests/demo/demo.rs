//! The demo tells its story, and leaves nothing behind.

use std::time::Duration;

use tempfile::{TempDir, tempdir};
use topofleet_tests::{Process, finish, topofleet, wait_within};

use crate::sim;

fn is_empty(folder: &TempDir) -> bool {
    folder.path().read_dir().expect("a folder").next().is_none()
}

/// Checks the four steps, and returns the lines that the third one removed and added.
fn changes<'a>(story: &'a str, pulled: &str, leaf: &str) -> Vec<&'a str> {
    let (start, rest) = story.split_once("\n2. ").expect("a second step");
    let (cable, last) = rest.split_once("\n3. ").expect("a third step");
    let (last, dying) = last.split_once("\n4. ").expect("a fourth step");
    for text in [
        "warning link-errors",
        "001-05 mlx5_1",
        "001-05 is in quarantine for link-errors",
        "did not change by a byte",
    ] {
        assert!(dying.contains(text), "no {text} in {story}");
    }
    assert!(start.contains("SwitchName=") && start.contains("BlockSizes="), "{story}");
    let (_, finding) = cable.split_once("warning missing-link").expect("a finding");
    for text in [pulled, leaf, "did not change by a byte"] {
        assert!(finding.contains(text), "no {text} in {story}");
    }
    assert!(last.contains("in one update"), "{story}");
    last.lines().map(str::trim).filter(|line| line.starts_with(['-', '+'])).collect()
}

fn story(preset: &str) -> String {
    let folder = tempdir().expect("a temporary folder");
    let done = finish(&mut sim(folder.path(), &format!("demo --timeout 300 --preset {preset}")));
    assert!(done.stderr.is_empty() && is_empty(&folder), "{done:?}");
    done.success()
}

#[test]
fn with_keep_it_serves_until_it_is_stopped() {
    let folder = tempdir().unwrap();
    let mut demo = Process::spawn(&mut sim(folder.path(), "demo --timeout 300 --keep"));
    let url = wait_within(Duration::from_secs(300), "the demo to serve", || {
        assert!(demo.is_running());
        Some(demo.log().split_once("status --server ")?.1.split_once('\n')?.0.to_owned())
    });
    let story = demo.log();
    let changes = changes(&story, "gb003-07", "SU003-LEAF2");
    for nodes in ["Nodes=gb005-[01-09]", "Nodes=gb005-[10-18]"] {
        assert!(
            changes.iter().any(|it| it.starts_with("+ Block") && it.ends_with(nodes)),
            "{story}"
        );
    }
    assert!(changes.iter().all(|line| !line.contains("SwitchName")), "{story}");

    assert!(topofleet(["findings", "--server", &url]).stdout.contains("gb003-07"));
    assert!(demo.terminate().success() && is_empty(&folder));
}

#[test]
fn spectrum_x_tells_the_same_story() {
    let story = story("spectrum-x");
    let changes = changes(&story, "spx003-07", "su003-leaf2");
    assert!(changes.iter().any(|line| line.ends_with("Nodes=spx005-[10-18]")), "{story}");
}

#[test]
fn a_superpod_has_a_node_moved() {
    let story = story("superpod");
    let changes = changes(&story, "dgx003-07", "SU003-LEAF2");
    assert!(changes.iter().any(|line| line.ends_with("dgx001-[01-32],dgx003-09")), "{story}");
}

#[test]
fn it_gives_up_when_its_time_is_over() {
    let folder = tempdir().unwrap();
    let done = finish(&mut sim(folder.path(), "demo --timeout 0"));
    assert!(done.code == Some(2) && done.stderr.contains("--timeout"), "{done:?}");
    assert!(is_empty(&folder));
}
