//! Running agents on the simulated fabric.

use std::fs;

use topofleet_common::report::Neighbours;
use topofleet_sim::{Spec, model::slurm_partition};
use topofleet_tests::{Aggregator, Process, wait_for, wait_until};
use topofleet_topology::hostlist;

use crate::{
    counters::watch,
    head::Head,
    simulator::{Simulator, id},
};

#[test]
#[ignore = "needs ibsim: tests/peers/ibsim/run"]
fn an_agent_follows_its_cable_to_another_switch() {
    let cluster = Spec::gb200(36).build();
    let (mut simulator, adapter) =
        (Simulator::start(&cluster.cabling()), cluster.nodes[4].adapters[0].guid);
    let folder = simulator.folder.path().to_owned();
    let mut command = simulator.agent("run", adapter);
    let (mut head, _agent) =
        Head::start(&folder, command.arg("--state-dir").arg(folder.join("state")));
    let mut expect = |place: Option<(usize, u16)>| {
        let wanted = |far: &Neighbours| match (&far.ports[..], place) {
            ([far], Some((leaf, port))) => far.attachment.as_ref().is_ok_and(|at| {
                let leaf = &cluster.switches[leaf];
                at.switch == leaf.guid
                    && at.description.contains(&*leaf.name)
                    && at.port == port.to_string()
            }),
            (ports, _) => ports.is_empty() && place.is_none(),
        };
        head.wait_for("the attachment", |report| &report.neighbours, wanted);
    };
    let (old, new) = (cluster.nodes[4].adapters[0].plugged, cluster.nodes[20].adapters[0].plugged);
    expect(Some((old.switch, old.port)));

    let leaf = id('S', cluster.switches[new.switch].guid);
    simulator.command(&format!("Unlink \"{}\"[1]", id('H', adapter)));
    simulator.set_port_state("node", "1: DOWN");
    expect(None);
    simulator.command(&format!("Unlink \"{leaf}\"[{}]", new.port));
    simulator.command(&format!("Link \"{}\"[1] \"{leaf}\"[{}]", id('H', adapter), new.port));
    simulator.set_port_state("node", "2: INIT");
    expect(Some((new.switch, new.port)));
}

#[test]
#[ignore = "needs ibsim: tests/peers/ibsim/run"]
fn an_aggregator_with_no_dump_gets_its_tree_from_an_agent_and_notices_an_unlink() {
    let cluster = Spec::gb200(54).build();
    let mut simulator = Simulator::start(&cluster.cabling());
    let (folder, tree) = (simulator.folder.path(), simulator.folder.path().join("tree.conf"));
    let nodes = hostlist::fold(cluster.node_names());
    let head = Aggregator::start(
        folder,
        ["--nodes", &nodes, "--publish", &format!("tree={}", tree.display())],
    );
    let mut agents = [0, 20].map(|node| {
        let (name, adapter) =
            (cluster.nodes[node].name.as_str(), cluster.nodes[node].adapters[0].guid);
        let mut agent = head.agent_command(name);
        simulator.equip(&mut agent, name, adapter);
        Process::spawn(&mut agent)
    });
    let published = wait_until("the tree", || fs::read_to_string(&tree).ok());
    assert_eq!(slurm_partition(&published), Some(cluster.true_groups()));
    assert!(head.findings("missing-link").is_empty());

    // The agent that swept goes too, so the other must take over.
    let sweeps = |agent: &Process| agent.log().matches("swept from").count();
    agents.sort_by_key(sweeps);
    assert_eq!(agents.each_ref().map(sweeps), [0, 1]);
    agents[1].terminate();
    head.wait_for_agents(1);
    simulator.command(&format!("Unlink \"{}\"[1]", id('H', cluster.nodes[40].adapters[2].guid)));
    head.ask(["rescan"]).success();
    assert_eq!(head.wait_for_finding("missing-link")["nodes"][0], cluster.nodes[40].name.as_str());
    assert_eq!(sweeps(&agents[0]), 1);
    assert_eq!(fs::read_to_string(&tree).unwrap(), published);
}

#[test]
#[ignore = "needs ibsim: tests/peers/ibsim/run"]
fn a_hung_switch_is_mostly_left_alone_and_found_again_when_it_is_mended() {
    let cluster = Spec::gb200(36).build();
    let mut simulator = Simulator::start(&cluster.cabling());
    let spine = id('S', cluster.switches[cluster.spine(0, 3)].guid);
    simulator.command(&format!("Error \"{spine}\" 100"));
    let (head, agent) = watch(&simulator, &cluster);

    let failure = || head.findings("source-failed").pop().map(|it| it["message"].to_string());
    wait_for("sweeps that ask four of the spine's eight ports", || {
        failure().is_some_and(|message| message.contains("were not asked: 4"))
    });
    simulator.command(&format!("Error \"{spine}\" 0"));
    wait_for("a complete sweep", || failure().is_none());
    assert!(agent.log().contains(": 26 switches"));
}
