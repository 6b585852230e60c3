//! What an idle agent costs its node, with default settings.

use std::{fs, thread, time::Duration};

use topofleet_sim::Spec;
use topofleet_tests::binary;

use crate::{Node, head::Head};

const SPAN: Duration = Duration::from_secs(120);

#[test]
#[ignore = "a benchmark, for a release build: see docs/agent.md"]
fn benchmark_footprint() {
    let node = Node::new(Spec::superpod(2));
    let (mut head, agent) = Head::start(node.folder.path(), &mut node.command("run"));
    head.wait_for("NVLink", |report| &report.nvlink, |nvlink| nvlink.gpus.len() == 8);
    let process = nix::unistd::Pid::from_raw(agent.id().cast_signed());
    let read = |file: &str| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
    // Nanoseconds on a core, of each thread. Polling keeps the same threads alive throughout.
    let busy = || -> f64 {
        let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
        let times =
            threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("schedstat")).ok());
        times.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    thread::sleep(Duration::from_secs(15));
    let before = busy();
    thread::sleep(SPAN);
    let percent = (busy() - before) / SPAN.as_nanos() as f64 * 100.0;
    let status = read("status");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let megabytes = fs::metadata(binary("topofleet-agent")).unwrap().len() as f64 / 1e6;
    println!("peak {}, {percent:.3}% of a core, a binary of {megabytes:.1} MB", peak.trim());
    assert_eq!(head.fleet.connected_count(), 1);
}
