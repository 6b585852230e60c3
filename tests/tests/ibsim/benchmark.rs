//! A sweep beside ibnetdiscover, on the same simulator in the same run.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use topofleet_common::wire::SweepRequest;
use topofleet_sim::Spec;

use crate::{
    head::Head,
    read,
    simulator::{Simulator, port_guid},
};

const ROUNDS: usize = 7;

/// The time and the packets, as ibsim counts them, of one piece of work.
fn measure(simulator: &Simulator, work: impl FnOnce()) -> (Duration, u64) {
    let (before, start) = (simulator.answers(), Instant::now());
    work();
    (start.elapsed(), simulator.answers() - before)
}

#[test]
#[ignore = "needs ibsim: tests/peers/ibsim/run --benchmark"]
fn benchmark_sweep() {
    for nodes in [128, 1024] {
        let cluster = Spec::superpod(nodes).build();
        let (model, adapter) = (cluster.cabling(), cluster.nodes[0].adapters[0].guid);
        let simulator = Simulator::start(&model);
        let (folder, mut command) = (simulator.folder.path(), simulator.agent("run", adapter));
        let (mut head, agent) =
            Head::start(folder, command.arg("--state-dir").arg(folder.join("state")));
        head.wait_for("the agent", |report| &report.neighbours, |_| true);
        let mut known = BTreeMap::<_, Vec<_>>::new();
        for host in &model.endpoints {
            known.entry(host.attached.switch).or_default().push(host.attached.port.0 as u8);
        }
        let sweep = |skip: Vec<_>| {
            let (node, port) = ("node".parse().unwrap(), port_guid(adapter));
            let hosts = if skip.is_empty() { model.endpoints.len() } else { 0 };
            let result =
                head.runtime.block_on(head.fleet.sweep(&node, SweepRequest { port, skip }));
            let found = result.unwrap().cabling;
            assert_eq!((found.trunks.len(), found.endpoints.len()), (model.trunks.len(), hosts));
        };
        let mut runs = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            let mut text = String::new();
            runs[0].push(measure(&simulator, || text = simulator.ibnetdiscover(adapter).success()));
            assert_eq!(read(&text).trunks.len(), model.trunks.len());
            runs[1].push(measure(&simulator, || sweep(known.clone().into_iter().collect())));
            runs[2].push(measure(&simulator, || sweep(Vec::new())));
        }
        let medians = runs.map(|mut runs| *runs.select_nth_unstable(ROUNDS / 2).1);
        println!("\n{} host ports, {} switches", model.endpoints.len(), model.switches.len());
        let names = ["ibnetdiscover", "sweep, attachments known", "sweep, none known"];
        for (name, (time, queries)) in names.into_iter().zip(medians) {
            let share = 100.0 * queries as f64 / medians[0].1 as f64;
            let speed = medians[0].0.div_duration_f64(time);
            println!("  {name:25}{queries:7} queries ({share:5.1}%) in {time:8.1?} ({speed:.1}x)");
        }
        let status = std::fs::read_to_string(format!("/proc/{}/status", agent.id())).unwrap();
        println!(
            "  the agent's {}",
            status.lines().find(|line| line.starts_with("VmHWM")).unwrap()
        );
    }
}
