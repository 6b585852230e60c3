//! What agents hear over LLDP, joined to a source that knows the switches above.

use std::sync::Arc;

use serde_json::json;
use topofleet_common::Timestamp;
use topofleet_sim::{
    Cluster, Spec,
    model::{Socket, partition},
    servers::Api,
};
use topofleet_topology::{Ledger, Plan, Settings, Severity, Source, SourceData};

use crate::{fetched, model, pods, site};

const BEFORE: Timestamp = Timestamp(1000);
const HEARD: Timestamp = Timestamp(2000);
const AFTER: Timestamp = Timestamp(3000);

/// Checks that the agents and this source give the model's leaf groups and pods, and no fault.
#[track_caller]
fn assert_joined(cluster: &Cluster, data: &SourceData, observed_at: Timestamp) {
    let mut evidence = cluster.evidence(HEARD);
    let source = Source { data: Arc::new(data.clone()), observed_at, error: None };
    evidence.sources = [("above".into(), source)].into();
    let plan = Plan::new(evidence, &Settings::default(), &Ledger::default(), AFTER);
    let groups = plan.topology.groups.iter().map(|group| &group.nodes);
    assert_eq!(partition(groups), cluster.true_groups());
    assert_eq!(partition(&pods(&plan)), cluster.true_pods());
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
