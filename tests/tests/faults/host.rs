//! Faults of the machine: its disk, its clock, its network and its users.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io,
    process::Command,
};

use topofleet_tests::{
    Aggregator, Process, Signal, Site, binary, command, finish, topofleet, wait_for, write,
};

/// Runs a script that changes mounts or networks, and so only in the namespaces that `run` made.
#[track_caller]
fn sh(script: &str) -> String {
    assert!(env::var_os("TOPOFLEET_ISOLATED").is_some(), "start this by tests/peers/faults/run");
    finish(Command::new("sh").args(["-ec", script])).success()
}

/// A command with other words before it.
fn within(wrapper: &[&str], inner: &Command) -> Process {
    let mut outer = Command::new(wrapper[0]);
    Process::spawn(outer.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args()))
}

/// A small file system of its own.
struct Disk(String);

impl Disk {
    fn at(folder: String) -> Self {
        sh(&format!("mkdir {folder}; mount -t tmpfs -o size=4m,mode=700 test {folder}"));
        Self(folder)
    }

    fn fill(&self) {
        let mut filler = File::create(format!("{}/filler", self.0)).expect("a new file");
        let error = io::copy(&mut io::repeat(0), &mut filler).expect_err("a limit");
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(format!("{}/filler", self.0)).expect("the filler");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        finish(Command::new("umount").args(["--lazy", &self.0]));
    }
}

#[test]
#[ignore = "needs root: tests/peers/faults/run"]
fn a_full_state_disk_stops_publishing_until_there_is_room() {
    let mut site = Site::of_racks(2);
    let disk = Disk::at(site.file("state"));
    let mut aggregator = site.serve_files();
    let (revision, before) = (aggregator.settled(), site.outputs());

    disk.fill();
    assert!(aggregator.ask(["freeze"]).refusal().contains("full"));
    site.cluster.recable(0, 1);
    site.write_dump();
    for _ in ["while running", "after a crash"] {
        assert_eq!(aggregator.wait_for_finding("store-failed")["severity"], "critical");
        assert_eq!(aggregator.get("/readyz").unwrap().0, 503);
        assert_eq!(site.outputs(), before);
        aggregator.restart();
    }

    disk.free();
    site.wait_for_truth();
    assert_eq!(aggregator.settled(), revision + 1);
    assert!(aggregator.status()["frozen"].is_null());
    assert!(aggregator.findings("database-damaged").is_empty());
}

#[test]
#[ignore = "needs root: tests/peers/faults/run"]
fn a_full_output_disk_keeps_the_old_file_whole() {
    let mut site = Site::of_racks(2);
    let disk = Disk::at(site.file("slurm"));
    std::os::unix::fs::symlink("slurm/topology.conf", site.path("tree")).unwrap();
    let aggregator = site.serve_files();
    let old = site.published("tree");

    disk.fill();
    site.cluster.recable(0, 1);
    site.write_dump();
    aggregator.wait_for_finding("publish-failed");
    assert_eq!(site.published("tree"), old);
    disk.free();
    site.wait_for_truth();
    assert_eq!(fs::read_dir(site.path("slurm")).unwrap().count(), 1, "a draft was left behind");
}

#[test]
#[ignore = "needs libfaketime: tests/peers/faults/run"]
fn a_clock_that_jumps_expires_nothing_and_stalls_nothing() {
    let library = env::var_os("LIBFAKETIME").expect("start this by tests/peers/faults/run");
    let mut site = Site::of_racks(3);
    let offset = write(site.path("offset"), "+0");
    let environment = [
        ("LD_PRELOAD", library.as_os_str()),
        ("FAKETIME_TIMESTAMP_FILE", offset.as_os_str()),
        ("FAKETIME_NO_CACHE", OsStr::new("1")),
        ("FAKETIME_DONT_FAKE_MONOTONIC", OsStr::new("1")),
        ("NO_FAKE_STAT", OsStr::new("1")),
    ];
    let flags = site.flags(&["--ibnetdiscover", &site.file("fabric.txt")]);
    let mut aggregator = Aggregator::start_with(site.folder(), flags, &environment);
    site.wait_for_truth();
    let year = |aggregator: &Aggregator| {
        aggregator.status()["now"].as_str().unwrap()[..4].parse::<i32>().unwrap()
    };
    let this_year = year(&aggregator);
    let mut agent = site.agent(&aggregator, 0);
    aggregator.wait_for_agents(1);

    // A node that is absent, and would be dropped after 14 days.
    site.cluster.nodes[8].powered = false;
    site.write_dump();
    wait_for("its absence", || {
        !aggregator.ask(["node", "gb003-03", "--json"]).json()["absent_since"].is_null()
    });

    for (node, jump, restart) in [(3, "+800d", false), (4, "-800d", false), (1, "-800d", true)] {
        write(&offset, jump);
        if restart {
            aggregator.restart();
        }
        assert!((year(&aggregator) - this_year).abs() >= 2, "the clock did not jump");
        site.cluster.recable(node, 2);
        site.write_dump();
        wait_for(jump, || site.published("tree") == Some(site.cluster.true_groups()));
    }
    write(&offset, "+0");
    agent.signal(Signal::SIGHUP);
    aggregator.wait_for_agents(1);
}

#[test]
#[ignore = "needs root: tests/peers/faults/run"]
fn packet_loss_and_a_partition_change_nothing_and_heal() {
    let mut site = Site::of_racks(1).anonymous();
    let holder = Process::spawn(Command::new("unshare").args([
        "--net",
        "sh",
        "-c",
        "echo made; exec sleep 600",
    ]));
    holder.wait_for_log("made");
    let pid = holder.id().to_string();
    sh(&format!(
        "ip link add name head type veth peer name nodes netns {pid}
         ip address add 192.0.2.1/24 dev head; ip link set head up
         nsenter -n -t {pid} sh -ec 'ip address add 192.0.2.2/24 dev nodes; ip link set nodes up'"
    ));
    // Each side drops as it receives, so that the sender gets no error, as on a real network.
    let lose = |percent: u8| {
        for (prefix, interface) in
            [(String::new(), "head"), (format!("nsenter -n -t {pid}"), "nodes")]
        {
            sh(&format!(
                "{prefix} nft 'flush ruleset; add table inet t; add chain inet t c {{ type filter hook input priority 0; }}; \
                 add rule inet t c iifname {interface} numgen random mod 101 < {percent} counter drop'"
            ));
        }
    };
    let mut aggregator = site.serve();
    aggregator.quic = "192.0.2.1:0".parse().unwrap();
    aggregator.restart();

    lose(20);
    let start =
        |node| within(&["nsenter", "-n", "-t", &pid], &site.agent_command(&aggregator, node));
    let mut agents: Vec<_> = (0..3).map(start).collect();
    site.wait_for_reports(&aggregator);
    assert!(!sh("nft list ruleset").contains("packets 0 "), "no packet was lost");
    let (revision, before) = (aggregator.settled(), site.outputs());

    lose(100);
    site.cluster.split_partition([0], 7);
    site.write_node(0);
    aggregator.wait_for_agents(0);
    agents[0].signal(Signal::SIGHUP);
    wait_for("a plan with no agent", || aggregator.status()["agents"]["silent"] == 3);
    assert_eq!((aggregator.settled(), site.outputs()), (revision, before));

    lose(0);
    site.wait_for_truth();
    aggregator.wait_for_agents(3);
    assert_eq!(aggregator.settled(), revision + 1);
}

#[test]
#[ignore = "needs root: tests/peers/faults/run"]
fn agents_follow_the_aggregator_s_name_to_a_new_address() {
    let mut site = Site::of_racks(1);
    let mut aggregator = site.serve();
    let hosts = site.file("hosts");
    sh(&format!("echo 127.0.0.1 head.test > {hosts}"));
    let start = |node| {
        let mut agent = command("topofleet-agent");
        agent.args(["run", &format!("--aggregator=head.test:{}", aggregator.quic.port())]);
        agent.arg("--token-file").arg(aggregator.token_file());
        agent.arg("--state-dir").arg(site.path(site.name(node))).args(site.write_node(node));
        let script = "mount --bind \"$0\" /etc/hosts && exec \"$@\"";
        within(&["unshare", "--mount", "sh", "-c", script, &hosts], &agent)
    };
    let mut agents: Vec<_> = (0..3).map(start).collect();
    aggregator.wait_for_agents(3);

    aggregator.quic.set_ip([127, 0, 0, 2].into());
    aggregator.restart();
    sh(&format!("echo 127.0.0.2 head.test > {hosts}"));
    aggregator.wait_for_agents(3);
    site.cluster.split_partition([0], 7);
    site.write_node(0);
    agents[0].signal(Signal::SIGHUP);
    site.wait_for_truth();
}

#[test]
#[ignore = "needs root: tests/peers/faults/run"]
fn root_s_commands_leave_nothing_that_the_service_s_user_cannot_open() {
    let site = Site::of_racks(1);
    let (folder, state, program) = (site.file(""), site.file("state"), site.file("topofleet"));
    // That user may be unable to reach the build folder.
    fs::copy(binary("topofleet"), &program).unwrap();
    sh(&format!("mkdir -m 700 {state}; chown -R 65534 {folder}"));
    let as_root =
        |words: &[&str]| topofleet(words.iter().chain(&["--state-dir", &state])).success();
    let dump = site.file("fabric.txt");
    as_root(&["token"]);
    as_root(&["render", "--ibnetdiscover", &dump]);

    let mut serve = Command::new(&program);
    serve.args(["serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--state-dir", &state]);
    serve.args(site.flags(&["--ibnetdiscover", &dump]));
    let daemon = within(&["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"], &serve);
    site.wait_for_truth();
    write(site.path("token"), as_root(&["token"]));
    as_root(&["trust", "revoke", site.name(1)]);
    as_root(&["backup", &site.file("backup")]);

    let log = daemon.log();
    let address = log.split_once("agents on ").and_then(|(_, rest)| rest.split(' ').next());
    let mut agent = command("topofleet-agent");
    agent.args(["run", "--aggregator", address.unwrap(), "--token-file", &site.file("token")]);
    agent.args(["--state-dir", &site.file("agent")]).args(site.write_node(0));
    let _agent = Process::spawn(&mut agent);
    wait_for("a stored enrolment", || as_root(&["trust", "nodes"]).contains(site.name(0)));
    assert_eq!(sh(&format!("find {state} -ignore_readdir_race ! -uid 65534")), "");
}
