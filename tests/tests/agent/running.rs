//! `run`: what reaches the aggregator and systemd, and when.

use std::{
    fs::{self, File},
    os::unix::net::UnixDatagram,
};

use topofleet_common::{
    DomainAnswer,
    report::{Nvlink, NvmlOutcome, PortState, Rdma},
};
use topofleet_sim::model::Trouble;
use topofleet_tests::{PATIENCE, Process, Signal, finish, wait_for, write};

use crate::{Node, head::Head};

/// NVML is probed only on request, so that a test can tell what woke it.
const QUICK: &str = "sysfs.interval = '10ms'\nnvml.interval = '1day'\nnvml.timeout = '10m'";

fn start(node: &Node) -> (Head, Process) {
    node.configure(QUICK);
    let (mut head, agent) = Head::start(node.folder.path(), &mut node.command("run"));
    head.wait_for("neighbours", |report| &report.neighbours, |_| true);
    (head, agent)
}

fn nvlink(head: &mut Head, wanted: impl Fn(&Nvlink) -> bool) {
    head.wait_for("the NVLink section", |report| &report.nvlink, wanted);
}

fn port(head: &mut Head, rail: usize, state: PortState) {
    let wanted = |rdma: &Rdma| rdma.ports[rail].state == state;
    head.wait_for("the port's state", |report| &report.rdma, wanted);
}

fn in_clique(clique: u32) -> impl Fn(&Nvlink) -> bool {
    move |nvlink| matches!(nvlink.answer(), DomainAnswer::Member(id) if id.clique == Some(clique))
}

#[test]
fn only_what_changes_is_sent() {
    let mut node = Node::tray();
    let (mut head, mut agent) = start(&node);
    nvlink(&mut head, in_clique(32766));
    head.messages.clear();

    node.change(|cluster| cluster.split_partition([0], 7));
    agent.signal(Signal::SIGHUP);
    nvlink(&mut head, in_clique(7));
    node.change(|cluster| cluster.split_partition([0], 8));
    head.fleet.probe_all();
    nvlink(&mut head, in_clique(8));
    assert_eq!(head.messages.len(), 2);
    assert!(head.messages.iter().all(|sent| sent.rdma.is_none() && sent.host.is_none()));

    node.change(|cluster| cluster.pull_cable(0, 2));
    let expected = node.cluster.report(0).rdma.unwrap();
    head.wait_for("the pulled cable", |report| &report.rdma, |rdma| *rdma == *expected);
    head.wait_for("three neighbours", |report| &report.neighbours, |far| far.ports.len() == 3);
    assert!(agent.terminate().success());
    wait_for("the goodbye", || head.fleet.connected_count() == 0);
}

#[test]
fn a_hung_probe_delays_nothing_else_has_no_rival_and_ends_with_the_agent() {
    let mut node = Node::tray();
    node.change_nvml(|nvml| nvml.trouble = Some(Trouble::HangInQuery));
    let calls = write(node.files.nvml_library.with_file_name("nvml.calls"), "");
    let inits = || fs::read_to_string(&calls).unwrap().lines().count();
    let (mut head, mut agent) = start(&node);
    wait_for("the first probe", || inits() == 1);
    for rail in 0..3 {
        agent.signal(Signal::SIGHUP);
        node.change(|cluster| cluster.pull_cable(0, rail));
        port(&mut head, rail, PortState::Down);
    }
    let lock = File::open(node.path("state/nvml.lock")).unwrap();
    assert!(inits() == 1 && lock.try_lock().is_err());
    agent.kill();
    wait_for("the child to end", || lock.try_lock().is_ok());
}

#[test]
fn a_pause_keeps_nvml_closed_until_it_is_ended() {
    let mut node = Node::tray();
    let (mut head, mut agent) = start(&node);
    nvlink(&mut head, in_clique(32766));
    finish(&mut node.control("pause")).success();
    let calls = write(node.files.nvml_library.with_file_name("nvml.calls"), "");
    node.change(|cluster| cluster.split_partition([0], 7));
    agent.signal(Signal::SIGHUP);
    nvlink(&mut head, |nvlink| nvlink.outcome == NvmlOutcome::Paused);
    assert_eq!(fs::read_to_string(calls).unwrap(), "");
    finish(&mut node.control("resume")).success();
    nvlink(&mut head, in_clique(7));
}

#[test]
fn a_flapping_port_floods_nobody() {
    let mut node = Node::tray();
    let (mut head, mut agent) = start(&node);
    let state = node.files.sysfs_root.join("class/infiniband/mlx5_0/ports/1/state");
    let mut states = ["1: DOWN", "4: ACTIVE"].iter().cycle();
    let mut flap = || _ = write(&state, states.next().unwrap());
    wait_for("the port to be held", || {
        flap();
        agent.log().contains("mlx5_0 port 1 flaps")
    });
    // Each of these is a full read that finds the flapping port in another state.
    for rail in 1..4 {
        flap();
        node.change(|cluster| cluster.pull_cable(0, rail));
        port(&mut head, rail, PortState::Down);
    }
    let first_port =
        head.messages.iter().filter_map(|sent| Some(sent.rdma.as_ref()?.ports[0].state));
    let mut states: Vec<_> = first_port.collect();
    states.dedup();
    assert!(states.len() <= 15 && states.last() == Some(&PortState::Down), "{states:?}");

    write(&state, "4: ACTIVE");
    agent.signal(Signal::SIGHUP);
    port(&mut head, 0, PortState::Active);
}

#[test]
fn systemd_hears_ready_status_watchdog_and_stopping() {
    let node = Node::tray();
    let socket = UnixDatagram::bind(node.path("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = node.command("run");
    command.env("NOTIFY_SOCKET", node.path("notify")).env("WATCHDOG_USEC", "300000");
    // systemd names the process that it watches, which only the process itself knows in advance.
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"]).arg(command.get_program());
    shell
        .args(command.get_args())
        .envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    let (_head, mut agent) = Head::start(node.folder.path(), &mut shell);
    let hear = |parts: &[&str]| {
        wait_for(&format!("{parts:?}"), || {
            let mut buffer = [0; 1024];
            let length = socket.recv(&mut buffer).unwrap();
            parts.iter().all(|part| String::from_utf8_lossy(&buffer[..length]).contains(part))
        });
    };
    hear(&["READY=1"]);
    hear(&["STATUS=connected to", "4 GPUs in domain", "4 of 4 ports up"]);
    hear(&["WATCHDOG=1"]);
    agent.signal(Signal::SIGTERM);
    hear(&["STOPPING=1"]);
    assert!(agent.wait().success());
}
