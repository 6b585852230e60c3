//! A second head node, restored from a backup.

use std::{net::UdpSocket, process::Command};

use topofleet_tests::{Aggregator, Process, Signal, Site, finish, topofleet, wait_for, write};

#[test]
fn a_standby_that_could_not_listen_for_agents_does_not_start() {
    let site = Site::of_racks(1);
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let secret = write(site.path("secret"), "0123456789abcdef".repeat(4));
    site.configure(&format!(
        "standby = {{ etcd = ['http://127.0.0.1:1'], secret-file = {secret:?} }}"
    ));
    let listen = format!("--listen={}", taken.local_addr().unwrap());
    let serve = ["serve", &listen, "--http=127.0.0.1:0", "--state-dir", &site.file("state")];
    let error = topofleet(serve.iter().map(Into::into).chain(site.flags(&[]))).refusal();
    assert!(error.contains("listening for agents on UDP"), "{error}");
}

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
    site.wait_for_reports(&first);
    let (revision, before) = (first.settled(), site.outputs());

    let backup = ["backup", &site.file("second/state"), "--state-dir", &site.file("state")];
    topofleet(backup).success();
    assert!(topofleet(backup).refusal().contains("is not empty"));
    // Only the certificates that they hold can get the agents back in.
    std::fs::remove_file(first.token_file()).unwrap();
    let arguments = first.arguments.clone();
    drop(first);

    let mut second = Aggregator::start(&site.path("second"), arguments);
    wait_for("the hold", || second.status()["withheld"].to_string().contains("from 3 agents"));
    assert!(second.status()["revision"].is_null());
    let read_token = |folder| std::fs::read(site.path(folder).join("read-token")).unwrap();
    assert_eq!(read_token("state"), read_token("second/state"));
    drop(standby);
    second.quic = address;
    second.restart();
    second.wait_for_agents(3);
    assert_eq!((second.settled(), site.outputs()), (revision + 1, before));

    site.cluster.split_partition([2], 7);
    site.write_node(2);
    agents[2].signal(Signal::SIGHUP);
    site.wait_for_truth();
}

#[test]
fn a_restored_backup_never_publishes_its_old_topology() {
    let mut site = Site::of_racks(2);
    let mut aggregator = site.serve_files();
    topofleet(["backup", &site.file("backup"), "--state-dir", &site.file("state")]).success();
    site.cluster.recable(0, 1);
    site.write_dump();
    site.wait_for_truth();
    aggregator.settled();
    aggregator.ask(["freeze"]).success();
    let before = site.outputs();
    aggregator.process.kill();

    finish(Command::new("cp").args(["-R", &site.file("backup/."), &site.file("state")])).success();
    std::fs::remove_file(site.path("fabric.txt")).unwrap();
    aggregator.restart();
    aggregator.ask(["resume"]).success();
    aggregator.restart();
    wait_for("the hold", || aggregator.status()["withheld"].to_string().contains("a backup's"));
    site.write_dump();
    assert_eq!((aggregator.settled(), site.outputs()), (2, before));
    assert!(aggregator.findings("database-damaged").is_empty());

    std::fs::remove_file(site.path("fabric.txt")).unwrap();
    aggregator.restart();
    assert_eq!(aggregator.settled(), 2, "it is no longer a backup");
}
