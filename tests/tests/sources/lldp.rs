//! What agents hear over LLDP, joined to a source that knows the switches above.

use std::sync::Arc;

use serde_json::json;
use topofleet_common::Timestamp;
use topofleet_sim::{
    Cluster, Spec,
    model::{Socket, partition},
    servers::Api,
};
use topofleet_topology::{Evidence, Ledger, Settings, Severity, Source, SourceData, TopologyPlan};

use crate::{fetched, model, pods, site};

const BEFORE: Timestamp = Timestamp(1000);
const HEARD: Timestamp = Timestamp(2000);
const AFTER: Timestamp = Timestamp(3000);
/// Late enough for a difference between the two to be a finding.
const NOW: Timestamp = Timestamp(3_600_000);

/// Checks that the agents and this source give the model's leaf groups and pods, and no fault.
#[track_caller]
fn assert_joined(cluster: &Cluster, data: &SourceData, observed_at: Timestamp) {
    let mut evidence = cluster.evidence(HEARD);
    let source = Source { data: Arc::new(data.clone()), observed_at, error: None };
    evidence.sources = [("above".into(), source)].into();
    let plan =
        |evidence, ledger: &Ledger| TopologyPlan::new(evidence, &Settings::default(), ledger, NOW);
    // In the daemon, either can be there before the other.
    let agents_alone = Evidence { sources: Default::default(), ..evidence.clone() };
    let source_alone = Evidence { agents: Default::default(), ..evidence.clone() };
    for first in [Evidence::default(), agents_alone, source_alone] {
        assert_true(cluster, &plan(evidence.clone(), &plan(first, &Ledger::default()).ledger));
    }
}

#[track_caller]
fn assert_true(cluster: &Cluster, plan: &TopologyPlan) {
    let groups = plan.topology.groups.iter().map(|group| &group.nodes);
    assert_eq!(partition(groups), cluster.true_groups());
    assert_eq!(partition(&pods(plan)), cluster.true_pods());
    let mut findings = plan.findings();
    findings.retain(|one| one.severity > Severity::Info || one.kind.as_str() == "assumed-root");
    assert_eq!(findings, []);
}

#[tokio::test]
async fn netq_adds_the_pods_and_an_agent_places_a_node_that_netq_has_yet_to_see() {
    let mut cluster = model(Spec::spectrum_x);
    let whole = fetched(Api::Netq, &cluster).await;
    assert_joined(&cluster, &whole, BEFORE);
    assert_joined(&cluster, &whole, AFTER);

    cluster.nodes[7].powered = false;
    let earlier = fetched(Api::Netq, &cluster).await;
    cluster.nodes[7].powered = true;
    assert_joined(&cluster, &earlier, BEFORE);
}

/// A polled source is nearly always newer than what an agent heard.
#[test]
fn a_site_that_lists_only_switches_leaves_the_nodes_to_their_agents() {
    let cluster = model(Spec::spectrum_x);
    let end = |at: Socket| {
        let name = format!("{}.example.org", cluster.switches[at.switch].name.to_uppercase());
        json!({"switch": name, "port": format!("swp{}", at.port)})
    };
    let trunks = cluster.trunks.iter().map(|trunk| trunk.ends.map(end));
    let cables: Vec<_> = trunks.map(|[from, to]| json!({"from": from, "to": to})).collect();
    let switches = site(json!({"version": 1, "cables": cables}));
    assert_joined(&cluster, &switches, BEFORE);
    assert_joined(&cluster, &switches, AFTER);
}

#[test]
fn a_path_and_an_agent_that_name_one_leaf_mean_one_cable() {
    let cluster = model(Spec::spectrum_x);
    for (rails, with_port) in [(1, false), (1, true), (4, true)] {
        let paths = cluster.nodes.iter().enumerate().flat_map(|(at, node)| {
            let cluster = &cluster;
            (0..rails).map(move |rail| {
                let leaf = &cluster.switches[node.adapters[rail].plugged.switch].name;
                let (pod, port) =
                    (format!("pod{}", at / 12), with_port.then(|| cluster.interface(rail)));
                json!({"nodes": node.name, "port": port, "switches": [leaf, pod, "core"]})
            })
        });
        let paths = site(json!({"version": 1, "paths": paths.collect::<Vec<_>>()}));
        assert_joined(&cluster, &paths, BEFORE);
        assert_joined(&cluster, &paths, AFTER);
    }
}
