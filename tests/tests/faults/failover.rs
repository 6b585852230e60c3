//! A second head node, restored from a backup.

use std::{net::UdpSocket, process::Command};

use topofleet_tests::{Aggregator, Process, Signal, Site, finish, topofleet};

#[test]
fn a_backup_made_while_running_takes_the_agents_over() {
    let mut site = Site::of_racks(1).anonymous();
    let first = site.serve();
    // The standby's address is known to the agents from the start, and nothing answers there yet.
    let standby = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = standby.local_addr().unwrap();
    let start = |node| {
        Process::spawn(site.agent_command(&first, node).arg(format!("--aggregator={address}")))
    };
    let mut agents: Vec<_> = (0..3).map(start).collect();
    site.wait_for_truth();
    let (revision, before) = (first.settled(), site.outputs());

    let backup = ["backup", &site.file("second/state"), "--state-dir", &site.file("state")];
    topofleet(backup).success();
    assert!(topofleet(backup).refusal().contains("is not empty"));
    // Only the certificates that they hold can get the agents back in.
    std::fs::remove_file(first.token_file()).unwrap();
    let arguments = first.arguments.clone();
    drop(first);

    let mut second = Aggregator::start(&site.path("second"), arguments);
    assert_eq!((second.settled(), &site.outputs()), (revision, &before));
    drop(standby);
    second.quic = address;
    second.restart();
    second.wait_for_agents(3);
    assert_eq!((second.settled(), site.outputs()), (revision, before));

    site.cluster.split_partition([2], 7);
    site.write_node(2);
    agents[2].signal(Signal::SIGHUP);
    site.wait_for_truth();
}

#[test]
fn a_backup_copied_over_what_a_crash_left_is_what_is_served() {
    let site = Site::of_racks(2);
    let mut aggregator = site.serve_files();
    let (revision, before) = (aggregator.settled(), site.outputs());
    topofleet(["backup", &site.file("backup"), "--state-dir", &site.file("state")]).success();
    aggregator.ask(["freeze"]).success();
    aggregator.process.kill();

    finish(Command::new("cp").args(["-R", &site.file("backup/."), &site.file("state")])).success();
    aggregator.restart();
    assert_eq!((aggregator.settled(), site.outputs()), (revision, before));
    assert!(aggregator.status()["frozen"].is_null());
    assert!(aggregator.findings("database-damaged").is_empty());
}
