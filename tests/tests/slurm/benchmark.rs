//! What a topology gains: one stream of jobs, placed by real slurmctld three ways.
//!
//! Without slurmd a job never ends, so time is kept here, and Slurm is asked where it would put
//! each job given the nodes that are busy.

use std::collections::BTreeSet;

use topofleet_common::NodeName;
use topofleet_sim::{Cluster, Spec, model::Partition};
use topofleet_tests::write;
use topofleet_topology::hostlist::fold;

use crate::{
    Inputs,
    lab::{Lab, Release},
};

const NODES: usize = 288;
const DOMAIN: usize = 18;
const LEAF_GROUP: usize = 36;
const JOBS: usize = 600;
/// The first jobs meet an empty cluster, and are not counted.
const WARM_UP: usize = 100;
const OFFERED_LOAD: f64 = 0.6;

struct Job {
    size: usize,
    arrives: f64,
    lasts: f64,
}

/// Durations average 1, so waits are in mean job lengths.
fn stream(random: &mut fastrand::Rng) -> Vec<Job> {
    let sizes = [1, 2, 2, 4, 4, 8, 8, 16, 16, 16, 32, 64];
    let gap =
        sizes.iter().sum::<usize>() as f64 / sizes.len() as f64 / (OFFERED_LOAD * NODES as f64);
    let mut arrives = 0.0;
    let jobs = (0..JOBS).map(|_| {
        arrives += 2.0 * gap * random.f64();
        Job { size: sizes[random.usize(..sizes.len())], arrives, lasts: 2.0 * random.f64() }
    });
    jobs.collect()
}

/// Means over the jobs of more than one node.
#[derive(Debug, Default)]
struct Outcome {
    groups: f64,
    domains: f64,
    /// The share of jobs that are in as few domains as their size allows.
    tight: f64,
    wait: f64,
    busy: f64,
}

fn counted(jobs: &[Job]) -> impl Iterator<Item = &Job> {
    jobs[WARM_UP..].iter().filter(|job| job.size > 1)
}

/// First come, first served: a job that Slurm cannot place yet holds up those behind it.
fn run(cluster: &Cluster, jobs: &[Job], format: Option<&str>, segments: bool) -> Outcome {
    let plugin = format.map(|format| format!("TopologyPlugin=topology/{format}"));
    let lab = Lab::new(Release::newest(), &fold(cluster.node_names()), &plugin.unwrap_or_default());
    if let Some(format) = format {
        let flags = ["--slurm-version", &lab.version.to_string()];
        let text = Inputs::of(cluster, &lab.path("")).render(format, &flags).success();
        write(lab.path("etc/topology.conf"), text);
    }
    lab.start();

    let (groups, domains) = (cluster.true_groups(), cluster.true_domains());
    let share = 1.0 / counted(jobs).count() as f64;
    let mut outcome = Outcome::default();
    let mut running = Vec::<(f64, BTreeSet<NodeName>)>::new();
    let mut now = 0.0_f64;
    for (index, job) in jobs.iter().enumerate() {
        now = now.max(job.arrives);
        let (nodes, busy) = loop {
            running.retain(|(ends, _)| *ends > now);
            let busy: Vec<_> = running.iter().flat_map(|(_, nodes)| nodes).collect();
            let mut flags = format!("-N{}", job.size);
            if segments && job.size > 16 {
                flags += " --segment=16";
            }
            if !busy.is_empty() {
                flags += &format!(" --exclude={}", fold(&busy));
            }
            match (busy.len() + job.size <= NODES).then(|| lab.place(&flags)).flatten() {
                Some(nodes) => break (BTreeSet::from_iter(nodes), busy.len()),
                None => {
                    let next_end = running.iter().map(|(ends, _)| *ends).min_by(f64::total_cmp);
                    now = next_end.expect("an idle cluster takes any job");
                }
            }
        };
        if index >= WARM_UP && job.size > 1 {
            let spanned =
                |parts: &Partition| parts.iter().filter(|part| !part.is_disjoint(&nodes)).count();
            outcome.groups += share * spanned(&groups) as f64;
            outcome.domains += share * spanned(&domains) as f64;
            outcome.tight += share * f64::from(spanned(&domains) == job.size.div_ceil(DOMAIN));
            outcome.wait += share * (now - job.arrives);
            outcome.busy += share * busy as f64 / NODES as f64;
        }
        running.push((now + job.lasts, nodes));
    }
    outcome
}

#[test]
#[ignore = "needs slurmctld: tests/peers/slurm/run --benchmark"]
fn benchmark_of_placement() {
    let mut random = fastrand::Rng::with_seed(1);
    let spec = Spec {
        nodes_per_unit: Some(LEAF_GROUP),
        nodes_per_domain: Some(DOMAIN),
        ..Spec::gb200(NODES)
    };
    let mut cluster = spec.build();
    let mut numbers: Vec<_> = (1..=NODES).collect();
    random.shuffle(&mut numbers);
    for (node, number) in cluster.nodes.iter_mut().zip(numbers) {
        node.name = format!("n{number:03}").parse().unwrap();
    }
    let jobs = stream(&mut random);

    println!("\n{} jobs counted", counted(&jobs).count());
    println!("topology            leaf groups  domains  in fewest domains  wait  busy");
    let cases = [
        ("none", None, false),
        ("tree", Some("tree"), false),
        ("block", Some("block"), false),
        ("block, segments", Some("block"), true),
    ];
    let [none, tree, block, _] = cases.map(|(name, format, segments)| {
        let outcome = run(&cluster, &jobs, format, segments);
        let Outcome { groups, domains, tight, wait, busy } = outcome;
        let (tight, busy) = (100.0 * tight, 100.0 * busy);
        println!(
            "{name:<19} {groups:>11.2} {domains:>8.2} {tight:>17.0}% {wait:>5.2} {busy:>4.0}%"
        );
        outcome
    });
    let fewest = |part: usize| {
        counted(&jobs).map(|job| job.size.div_ceil(part)).sum::<usize>() as f64
            / counted(&jobs).count() as f64
    };
    println!("fewest possible     {:>11.2} {:>8.2}", fewest(LEAF_GROUP), fewest(DOMAIN));
    assert!(tree.groups < none.groups && block.domains < tree.domains);
}
