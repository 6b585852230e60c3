//! `kill -9`, and a second aggregator.

use std::{fs, thread, time::Duration};

use topofleet_sim::{Spec, model::DEFAULT_CLIQUE};
use topofleet_tests::{Site, topofleet, wait_for};

#[test]
fn a_kill_at_any_moment_leaves_the_old_topology_or_the_new() {
    let mut site = Site::new(Spec::gb200(72));
    site.configure("settle.quiet = '0s'");
    let mut aggregator = site.serve_files();
    let tree = fs::read_to_string(site.path("tree")).unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..16 {
        let (revision, old) = (aggregator.settled(), site.cluster.true_domains());
        aggregator.process.kill();
        site.cluster.split_partition(0..9, if round % 2 == 0 { 7 } else { DEFAULT_CLIQUE });
        site.write_domains();

        // It now starts, reads the change, stores it and publishes it.
        aggregator.restart();
        if round % 4 == 3 {
            // Between storing the revision and writing the files, or just after.
            wait_for("the revision", || aggregator.process.log().contains("changed block"));
        } else {
            thread::sleep(Duration::from_micros(random.u64(..60_000)));
        }
        aggregator.process.kill();
        let left = site.published("block").unwrap();
        assert!(left == old || left == site.cluster.true_domains(), "round {round}");

        aggregator.restart();
        site.wait_for_truth();
        assert_eq!(aggregator.settled(), revision + 1, "round {round}");
        assert_eq!(fs::read_to_string(site.path("tree")).unwrap(), tree);
    }
    assert!(aggregator.findings("database-damaged").is_empty());
}

#[test]
fn a_second_aggregator_on_one_folder_is_refused_and_names_the_first() {
    let mut site = Site::of_racks(2);
    let first = site.serve_files();
    let serve =
        ["serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--state-dir", &site.file("state")];
    let error = topofleet(serve.iter().map(Into::into).chain(site.flags(&[]))).refusal();
    assert!(
        error.contains(&format!("in use by topofleet serve (process {} on", first.process.id())),
        "{error}"
    );

    site.cluster.recable(0, 1);
    site.write_dump();
    site.wait_for_truth();
}
