//! What each fabric manager yields.

use std::sync::Arc;

use serde_json::json;
use topofleet::sources::formats;
use topofleet_sim::{
    Cluster, Spec,
    model::{Socket, partition},
    servers::{Api, TOKEN, Trouble},
};
use topofleet_tests::write;
use topofleet_topology::{Severity, SourceData};

use crate::{Manager, fetched, model, plan, pods, site};

fn site_cables(cluster: &Cluster) -> SourceData {
    let end = |at: Socket| json!({"switch": cluster.switches[at.switch].name, "port": at.port});
    let hosts = cluster.nodes.iter().flat_map(|node| {
        let adapters = node.adapters.iter().enumerate();
        adapters.map(|(rail, one)| json!({"from": {"node": node.name, "port": format!("mlx5_{rail}")}, "to": end(one.plugged)}))
    });
    let trunks = cluster
        .trunks
        .iter()
        .map(|trunk| json!({"from": end(trunk.ends[0]), "to": end(trunk.ends[1])}));
    site(json!({"version": 1, "cables": hosts.chain(trunks).collect::<Vec<_>>()}))
}

fn site_paths(cluster: &Cluster) -> SourceData {
    let pods = cluster.true_pods();
    let paths = cluster.true_groups().into_iter().enumerate().map(|(leaf, nodes)| {
        let pod = pods.iter().position(|pod| pod.is_superset(&nodes)).unwrap_or_default();
        json!({"nodes": nodes, "switches": [format!("leaf{leaf}"), format!("spine{pod}"), "core"]})
    });
    site(json!({"version": 1, "paths": paths.collect::<Vec<_>>()}))
}

#[tokio::test]
async fn one_cluster_gives_the_same_groups_through_each_source() {
    let (infiniband, ethernet) = (model(Spec::gb200), model(Spec::spectrum_x));
    let dump = formats::cabling(infiniband.ibnetdiscover().as_bytes(), false).unwrap();
    let ufm = fetched(Api::Ufm, &infiniband).await;
    for (name, cluster, sources) in [
        ("ibnetdiscover", &infiniband, vec![dump.clone()]),
        ("UFM", &infiniband, vec![ufm.clone()]),
        ("UFM and ibnetdiscover", &infiniband, vec![ufm, dump]),
        ("NetQ", &infiniband, vec![fetched(Api::Netq, &infiniband).await]),
        ("NetQ on Spectrum-X", &ethernet, vec![fetched(Api::Netq, &ethernet).await]),
        ("a site's cables", &infiniband, vec![site_cables(&infiniband)]),
        ("a site's paths", &infiniband, vec![site_paths(&infiniband)]),
    ] {
        let plan = plan(sources.into_iter().chain([fetched(Api::Nmx, cluster).await]));
        let groups = &plan.topology.groups;
        assert_eq!(
            partition(groups.iter().map(|group| &group.nodes)),
            cluster.true_groups(),
            "{name}"
        );
        assert_eq!(partition(&pods(&plan)), cluster.true_pods(), "{name}");
        assert_eq!(groups.iter().filter(|group| group.parent.is_none()).count(), 1, "{name}");
        assert!(plan.topology.nodes.values().all(|place| place.domain.is_some()), "{name}");
        let faults: Vec<_> =
            plan.findings().into_iter().filter(|one| one.severity > Severity::Info).collect();
        assert_eq!(faults, [], "{name}");
    }
}

#[tokio::test]
async fn a_fault_is_named_through_each_manager() {
    for (api, mut cluster) in [(Api::Netq, model(Spec::spectrum_x)), (Api::Ufm, model(Spec::gb200))]
    {
        cluster.pull_cable(7, 2);
        cluster.cross_cables((20, 0), (20, 3));
        let findings = plan([fetched(api, &cluster).await]).findings();
        let faults = findings.iter().filter(|one| one.severity > Severity::Info);
        let faults: Vec<_> = faults.map(|one| (one.kind.as_str(), one.nodes.clone())).collect();
        let node = |at: usize| vec![cluster.nodes[at].name.clone()];
        assert_eq!(faults, [("missing-link", node(7)), ("rail-swapped", node(20))], "{api:?}");
    }
}

#[tokio::test]
async fn netq_keeps_its_token_until_it_expires() {
    let manager = Manager::start(Api::Netq, &model(Spec::spectrum_x)).await;
    let mut client = manager.client();
    let first = client.data().await;
    client.data().await;
    assert_eq!(manager.server.logins(), 1);
    manager.server.expire_tokens();
    assert!(client.data().await == first);
    assert_eq!(manager.server.logins(), 2);
}

#[tokio::test]
async fn netq_walks_the_premises_and_misses_none_that_had_cables() {
    let manager = Manager::start(Api::Netq, &model(Spec::spectrum_x)).await;
    manager.server.add_premises(Arc::default());
    manager.server.add_premises(Arc::new(site(
        json!({"version": 1, "paths": [{"nodes": "x1", "switches": ["annex"]}]}),
    )));
    let mut client = manager.client();
    assert_eq!(client.data().await.cabling.endpoints.len(), 24 * 4 + 1);
    assert_eq!(
        manager.client_with(&[], "premises = [\"site3\"]").data().await.cabling.endpoints.len(),
        1
    );
    manager.client_with(&[], "premises = [\"site9\"]").fails_with("no premises \"site9\"").await;
    manager.server.set(Arc::default());
    client.fails_with("premises \"site1\" is empty").await;
}

#[tokio::test]
async fn nmx_tells_a_split_racks_partitions_apart() {
    let mut cluster = model(Spec::gb200);
    cluster.split_partition(0..3, 7);
    assert_eq!(fetched(Api::Nmx, &cluster).await.trays, cluster.source_data().trays);
}

#[tokio::test]
async fn pages_are_checked_against_the_count() {
    for (api, repeated) in [(Api::Nmx, "twice"), (Api::Ufm, "but lists 50")] {
        let manager = Manager::start(api, &model(Spec::gb200)).await;
        let whole = manager.client().data().await;
        assert!(manager.client_with(&[], "page-size = 24").data().await == whole);
        manager.server.misbehave(Some(Trouble::LosesPages));
        manager.client().fails_with("but lists 50").await;
        manager.server.misbehave(Some(Trouble::RepeatsPage));
        manager.client().fails_with(repeated).await;
    }
}

#[tokio::test]
async fn ufm_takes_a_token_and_gives_the_ports_own_guids() {
    let mut cluster = model(Spec::gb200);
    cluster.slow_cable(3, 1);
    let manager = Manager::start(Api::Ufm, &cluster).await;
    let token = format!("token-file = {:?}", write(manager.folder.path().join("token"), TOKEN));
    let cabling = manager.client_with(&["username", "password-file"], &token).data().await.cabling;
    let [seen, real] = [cabling, cluster.cabling()].map(|cabling| {
        let endpoints = cabling
            .endpoints
            .into_iter()
            .map(|one| (one.guid, one.description, one.attached, one.rate));
        (endpoints.collect::<Vec<_>>(), cabling.trunks.len())
    });
    assert_eq!(seen, real);
}
