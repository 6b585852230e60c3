//! Each fault on each preset: the right finding names the right node, and the output stays.

use clap::ValueEnum;
use topofleet_common::{Timestamp, service::config};
use topofleet_sim::{
    Cluster, Spec,
    model::{Fault, Preset, partition},
};
use topofleet_topology::{Evidence, Ledger, Settings, Severity, TopologyPlan, hostlist};

const LATER: Timestamp = Timestamp(60_000);

pub fn site(preset: Preset) -> Cluster {
    let nodes_per_domain = (preset != Preset::Superpod).then_some(6);
    let racks = Spec { nodes_per_unit: Some(6), nodes_per_domain, ..Spec::new(preset, 24) };
    Spec { spines_per_pod: Some(3), ..racks }.build()
}

fn plan(evidence: Evidence, ledger: &Ledger) -> TopologyPlan {
    TopologyPlan::new(evidence, &Settings::default(), ledger, LATER)
}

fn warnings(plan: &TopologyPlan) -> Vec<String> {
    let serious = plan.findings().into_iter().filter(|it| it.severity > Severity::Info);
    serious.map(|it| format!("{} {}", it.kind, hostlist::fold(&it.nodes))).collect()
}

#[test]
fn sound_trays_are_placed_by_their_rails_with_any_evidence() {
    for &preset in Preset::value_variants() {
        let cluster = site(preset);
        let whole = cluster.evidence(LATER);
        let agents = Evidence { sources: Default::default(), ..whole.clone() };
        let fabric = Evidence { agents: Default::default(), ..whole.clone() };
        for (evidence, name) in [(whole, "all"), (agents, "agents"), (fabric, "the fabric")] {
            let plan = plan(evidence, &Ledger::default());
            let groups = partition(plan.topology.groups.iter().map(|group| &group.nodes));
            assert_eq!(groups, cluster.true_groups(), "{preset:?} from {name}");
            let roots = plan.topology.groups.iter().filter(|group| group.parent.is_none());
            assert_eq!((roots.count(), warnings(&plan)), (1, vec![]), "{preset:?} from {name}");
        }
    }
}

#[test]
fn a_dead_spine_of_one_of_two_pods_is_no_fault_of_its_twin() {
    let sound = Spec { spines_per_pod: Some(4), ..Spec::gb200(72) }.pods_of(2).build();
    let remembered = plan(sound.evidence(LATER), &Ledger::default()).ledger;
    let mut cluster = sound.clone();
    cluster.switches.iter_mut().find(|switch| switch.tier == 1).unwrap().powered = false;
    for ledger in [&Ledger::default(), &remembered] {
        assert_eq!(warnings(&plan(cluster.evidence(LATER), ledger)), ["missing-switch "]);
    }
    // The pods are then alike again, and only the cores show the loss.
    cluster.switches.iter_mut().rfind(|switch| switch.tier == 1).unwrap().powered = false;
    assert_eq!(warnings(&plan(cluster.evidence(LATER), &Ledger::default())), ["missing-switch "]);
}

#[test]
fn each_fault_is_one_finding_on_its_node_whatever_the_fabrics_source_says() {
    let mut staged = 0;
    for &preset in Preset::value_variants() {
        let sound = site(preset);
        let (old, node) = (sound.evidence(Timestamp(0)), &sound.nodes[2].name);
        let before = plan(old.clone(), &Ledger::default());
        for (keys, kind) in [
            ("kind = 'pulled-cable', rail = 1", "missing-link"),
            ("kind = 'slow-cable', rail = 1", "slow-link"),
            ("kind = 'inactive-port', rail = 1", "port-inactive"),
            ("kind = 'lost-adapter', rail = 1", "missing-adapter"),
            ("kind = 'dead-plane', rail = 1", "missing-plane"),
            ("kind = 'slow-pcie', rail = 1", "slow-pcie"),
            ("kind = 'missing-gpu'", "missing-gpu"),
            ("kind = 'lost-gpu', gpu = 1", "nvlink-fault"),
            ("kind = 'hung-gpu'", "nvlink-fault"),
            ("kind = 'unregistered-gpus'", "nvlink-fault"),
        ] {
            let text = format!("node = '{node}'\n{}", keys.replace(", ", "\n"));
            let (fault, mut sick) = (config::parse::<Fault>(&text, keys).unwrap(), sound.clone());
            // Not every preset has planes or a PCI tree.
            if sick.apply(&fault).is_err() {
                continue;
            }
            staged += 1;
            let fresh = sick.evidence(LATER);
            let stale = Evidence { sources: old.sources.clone(), ..fresh.clone() };
            for (evidence, source) in [(fresh, "a fresh source"), (stale, "a stale source")] {
                let case = format!("{preset:?}, {keys}, {source}");
                let remembering = plan(evidence.clone(), &before.ledger);
                assert_eq!(remembering.topology, before.topology, "{case}");
                for plan in [remembering, plan(evidence, &Ledger::default())] {
                    let findings = plan.findings();
                    assert_eq!(
                        warnings(&plan),
                        [format!("{kind} {node}")],
                        "{case}: {findings:#?}"
                    );
                    assert!(findings[0].is_sickness(), "{case}");
                }
            }
        }
    }
    assert_eq!(staged, 59);
}

#[test]
fn a_dead_plane_or_chip_is_named_from_a_dump_alone() {
    let mut cluster = site(Preset::Gb300);
    let mut evidence = Evidence { agents: Default::default(), ..cluster.evidence(LATER) };
    let source = evidence.sources.values_mut().next().unwrap();
    let cabling = &mut std::sync::Arc::make_mut(&mut source.data).cabling;
    let chip = cabling.switches.remove(0).guid;
    cabling.endpoints.retain(|endpoint| endpoint.attached.switch != chip);
    cabling.trunks.retain(|trunk| trunk.ends.iter().all(|end| end.switch != chip));
    assert_eq!(warnings(&plan(evidence, &Ledger::default())), ["missing-switch gb001-[01-06]"]);

    cluster.apply(&Fault::DeadPlane { node: cluster.nodes[1].name.clone(), rail: 3 }).unwrap();
    let evidence = Evidence { agents: Default::default(), ..cluster.evidence(LATER) };
    let findings = plan(evidence, &Ledger::default()).findings();
    let expected = "gb001-02 mlx5_3 runs at 3xXDR in SU001-LEAF3 port 2, where others run at 4xXDR";
    assert_eq!(findings.iter().map(|it| &it.message).collect::<Vec<_>>(), [expected]);
}
