//! Switch ports' counters, read by a running agent on a fabric that real opensm has routed.

use serde_json::{Value, json};
use topofleet_sim::{Cluster, Spec, model::Socket};
use topofleet_tests::{Aggregator, Process, wait_for, write};

use crate::simulator::{Simulator, id};

/// An aggregator that sweeps every second, and the first node's agent.
pub fn watch(simulator: &Simulator, cluster: &Cluster) -> (Aggregator, Process) {
    let (node, folder) = (&cluster.nodes[0], simulator.folder.path());
    let config = write(folder.join("head.toml"), "sweep.interval = '1s'\nsweep.settle = '0s'");
    let head = Aggregator::start(folder, ["--config".as_ref(), config.as_os_str()]);
    let mut agent = head.agent_command(node.name.as_str());
    simulator.equip(&mut agent, node.name.as_str(), node.adapters[0].guid);
    (head, Process::spawn(&mut agent))
}

fn set(simulator: &mut Simulator, cluster: &Cluster, at: Socket, field: &str, total: u32) {
    let (switch, port) = (id('S', cluster.switches[at.switch].guid), at.port);
    simulator.command(&format!("PerformanceSet \"{switch}\"[{port}] PortCounters.{field}={total}"));
}

#[test]
#[ignore = "needs ibsim and opensm: tests/peers/ibsim/run"]
fn dying_cables_are_named_from_their_switch_ports_and_no_counter_is_cleared() {
    let cluster = Spec { spines_per_pod: Some(2), ..Spec::gb200(36) }.build();
    let mut simulator = Simulator::start(&cluster.cabling());
    let _manager = simulator.opensm(cluster.nodes[1].adapters[0].guid);
    let [uplink, flapping, congested, old] = [0, 5, 9, 13].map(|at| cluster.trunks[at].ends);
    let host = cluster.nodes[20].adapters[3].plugged;
    set(&mut simulator, &cluster, old[0], "SymbolErrorCounter", 31_000);
    set(&mut simulator, &cluster, old[1], "LinkDownedCounter", 255);
    let (head, _agent) = watch(&simulator, &cluster);

    let mut round = 0;
    wait_for("three dying cables", || {
        round += 1;
        let mut set = |at, field: &str, total| set(&mut simulator, &cluster, at, field, total);
        uplink.into_iter().for_each(|end| set(end, "SymbolErrorCounter", 20 * round));
        flapping.into_iter().for_each(|end| set(end, "LinkDownedCounter", round / 2));
        set(host, "PortRcvErrors", 20 * round);
        for field in ["PortXmitWait", "PortXmitDiscards", "PortRcvRemotePhysicalErrors"] {
            set(congested[0], field, 50 * round);
        }
        head.findings("link-errors").len() + head.findings("link-flapping").len() >= 3
    });
    let end = |at: Socket| json!([cluster.switches[at.switch].name, at.port.to_string()]);
    let named = |kind| {
        let findings = head.findings(kind).into_iter();
        let end = |it: &Value, at: usize| {
            let end = &it["cables"][0]["ends"][at];
            json!([end["device"], end["port"]])
        };
        findings.map(|it| json!([it["hostlist"], [end(&it, 0), end(&it, 1)]])).collect::<Vec<_>>()
    };
    let adapter = json!(["gb002-03", "mlx5_3"]);
    let errors =
        [json!(["", [end(uplink[1]), end(uplink[0])]]), json!(["gb002-03", [adapter, end(host)]])];
    assert_eq!(named("link-errors"), errors);
    assert_eq!(named("link-flapping"), [json!(["", [end(flapping[1]), end(flapping[0])]])]);
    assert!(head.findings("counters-unread").is_empty());

    let (lid, adapter) = (cluster.switches[old[0].switch].lid, cluster.nodes[2].adapters[0].guid);
    let counters = simulator.perfquery(adapter, lid, old[0].port).success();
    assert!(
        counters.lines().any(|it| it.starts_with("SymbolError") && it.ends_with(".31000")),
        "{counters}"
    );
}

#[test]
#[ignore = "needs ibsim and opensm: tests/peers/ibsim/run"]
fn a_fabric_that_does_not_answer_is_told_of_once_and_sweeps_go_on() {
    let cluster = Spec { spines_per_pod: Some(2), ..Spec::gb200(36) }.build();
    // With no routes, these queries vanish as they do where a key forbids them.
    let simulator = Simulator::start(&cluster.cabling());
    let (head, agent) = watch(&simulator, &cluster);
    assert_eq!(head.wait_for_finding("counters-unread")["severity"], "info");
    let sweeps = || agent.log().matches("swept from").count();
    let before = sweeps();
    wait_for("three more sweeps", || sweeps() >= before + 3);
    assert_eq!(
        head.process.log().matches("counters on sweep:").count(),
        1,
        "{}",
        head.process.log()
    );

    let _manager = simulator.opensm(cluster.nodes[1].adapters[0].guid);
    head.ask(["rescan"]).success();
    wait_for("the counters to be read", || head.findings("counters-unread").is_empty());
}
