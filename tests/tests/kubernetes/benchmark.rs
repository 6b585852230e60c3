//! The labels engine at 2,000 Nodes, against a bare patch loop on the same server.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures::{StreamExt, stream};
use kube::{
    Client,
    api::{Patch, PatchParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use topofleet::{
    core::{EngineId, Event, Revision, Scheduler},
    engines::{EngineLink, kubernetes},
};
use topofleet_sim::Spec;
use topofleet_topology::{Ledger, Settings, Topology, TopologyPlan, kubernetes::labels};

use crate::{
    api::{self, ADMIN, NODES, RUNTIME},
    site::Site,
};

const SIZE: usize = 2000;
const ROUNDS: usize = 5;

/// How long `work` says it took, and the CPU time that this process and the servers spent on it.
/// The CPU time hardly depends on what else the machine does.
fn measure(work: impl FnOnce() -> Duration) -> [f64; 3] {
    let cpu_seconds = |pid: &str| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum::<f64>()
    };
    let pids = fs::read_to_string(api::state("pids")).unwrap();
    let now = || (cpu_seconds("self"), pids.split_whitespace().map(cpu_seconds).sum::<f64>());
    let (before, elapsed, after) = (now(), work(), now());
    [elapsed.as_secs_f64(), after.0 - before.0, after.1 - before.1]
}

/// Sends each Node its patch, as many at once as the engine does.
fn patch_all(client: &Client, patches: &[(String, Value)]) -> Duration {
    let send = async |(name, patch): &(String, Value)| {
        let request =
            Request::new(NODES).patch_metadata(name, &PatchParams::default(), &Patch::Merge(patch));
        client.request_text(request.unwrap()).await.unwrap();
    };
    let (start, concurrency) = (Instant::now(), kubernetes::Config::default().concurrency);
    RUNTIME.block_on(stream::iter(patches).for_each_concurrent(concurrency, send));
    start.elapsed()
}

/// Starts the engine, gives it each topology in turn, and stops it. Returns how long the first took,
/// with the listing of the Nodes and the Lease.
fn run_engine(site: &Site, topologies: &[&Topology]) -> Duration {
    let config = kubernetes::Config {
        kubeconfig: Some(site.path("kubeconfig")),
        name: site.name.into(),
        ..Default::default()
    };
    let ((publish, revisions), (events, mut inbox)) = (watch::channel(None), mpsc::channel(16));
    let (start, mut first) = (Instant::now(), None);
    let engine = RUNTIME.spawn(kubernetes::run(
        config,
        site.path("state"),
        EngineLink {
            id: EngineId::Scheduler(Scheduler::Kubernetes),
            freeze: watch::Sender::default().subscribe(),
            orders: watch::Sender::default().subscribe(),
            revisions,
            events,
            fence: Default::default(),
            last_cluster: None,
        },
    ));
    for (number, &topology) in (1..).zip(topologies) {
        publish.send_replace(Some(Arc::new(Revision { number, topology: topology.clone() })));
        let applied = async {
            while !matches!(inbox.recv().await.unwrap(), Event::Engine { status, .. } if status.applied == Some(number))
            {
            }
        };
        RUNTIME
            .block_on(async { tokio::time::timeout(Duration::from_secs(600), applied).await })
            .unwrap();
        first.get_or_insert(start.elapsed());
    }
    drop((publish, inbox));
    RUNTIME.block_on(engine).unwrap();
    first.unwrap()
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run --benchmark"]
fn benchmark_labelling_2000_nodes() {
    let site = Site::without_nodes("bench", &["labels"], Spec::gb200(SIZE));
    let create = async |node| {
        let body = site.node_object(node).to_string().into_bytes();
        ADMIN
            .request_text(Request::new(NODES).create(&PostParams::default(), body).unwrap())
            .await
            .unwrap();
    };
    RUNTIME.block_on(stream::iter(0..SIZE).for_each_concurrent(16, create));

    let now = SystemTime::now().into();
    let topology =
        TopologyPlan::new(site.model.evidence(now), &Settings::default(), &Ledger::default(), now)
            .topology;
    let (mut set, mut unset) = (Vec::new(), Vec::new());
    for (name, labels) in labels(&topology) {
        let nulls = Value::from_iter(labels.keys().map(|key| (key.clone(), Value::Null)));
        set.push((format!("{name}.example.org"), json!({"metadata": {"labels": labels}})));
        unset.push((
            format!("{name}.example.org"),
            json!({"metadata": {"labels": nulls, "annotations": null}}),
        ));
    }
    assert_eq!(set.len(), SIZE);

    let (account, mut ratios) = (api::client(&site.path("kubeconfig")), Vec::new());
    for round in 1..=ROUNDS {
        patch_all(&ADMIN, &unset);
        let bare = measure(|| patch_all(&account, &set));
        patch_all(&ADMIN, &unset);
        let engine = measure(|| run_engine(&site, &[&topology]));
        site.expect_writes(2 * SIZE * round);
        println!(
            "seconds elapsed, of client CPU and of server CPU: engine {engine:.2?}, bare {bare:.2?}"
        );
        ratios.push([0, 1, 2].map(|column| engine[column] / bare[column]));
    }
    let medians = [0, 1, 2].map(|column| {
        ratios.sort_by(|a, b| a[column].total_cmp(&b[column]));
        ratios[ROUNDS / 2][column]
    });
    println!("median ratios: {medians:.2?}; the target for the first is at most 1.25");

    let before = site.writes();
    let restart = run_engine(&site, &[&topology, &topology]);
    site.expect_writes(before);
    println!("a restart and an equal revision: 0 writes, in {restart:.1?}");

    let mut moved = topology.clone();
    let last = moved.nodes.values().next_back().unwrap().clone();
    *moved.nodes.values_mut().next().unwrap() = last;
    run_engine(&site, &[&topology, &moved]);
    site.expect_writes(before + 1);
    println!("one moved node: 1 write");
}
