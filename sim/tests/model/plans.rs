//! Faults against a cabling plan, on each preset.

use std::collections::BTreeSet;

use clap::ValueEnum;
use proptest::prelude::*;
use topofleet_common::Timestamp;
use topofleet_sim::{
    Cluster,
    model::{Ailment, Link, Preset},
};
use topofleet_topology::{
    CablingPlan, End, Evidence, Finding, Kind, Ledger, Move, PlanBuilder, PlanSource, Settings,
    Severity, TopologyPlan, WrittenEnd, hostlist,
};

use crate::faults::site;

fn evidence(cluster: &Cluster, agents: bool) -> Evidence {
    let whole = cluster.evidence(Timestamp(0));
    if agents { whole } else { Evidence { agents: Default::default(), ..whole } }
}

fn planned(mut evidence: Evidence, cables: Option<&CablingPlan>) -> TopologyPlan {
    let source = |plan: &CablingPlan| PlanSource { plan: plan.clone().into(), error: None };
    evidence.plans.extend(cables.map(|plan| ("plan".into(), source(plan))));
    TopologyPlan::new(evidence, &Settings::default(), &Ledger::default(), Timestamp(0))
}

fn written(cluster: &Cluster, agents: bool) -> CablingPlan {
    planned(evidence(cluster, agents), None).present_cabling()
}

fn warnings(cluster: &Cluster, agents: bool, cables: &CablingPlan) -> Vec<Finding> {
    let mut findings = planned(evidence(cluster, agents), Some(cables)).findings();
    findings.retain(|it| it.severity > Severity::Info);
    findings
}

fn brief(findings: &[Finding]) -> Vec<String> {
    let line = |it: &Finding| format!("{} {}", it.kind, hostlist::fold(&it.nodes));
    findings.iter().map(|it| line(it).trim().into()).collect()
}

fn cable(a: &End, b: &End) -> BTreeSet<End> {
    [a.clone(), b.clone()].into()
}

/// By the names that findings use.
fn cables(cluster: &Cluster) -> BTreeSet<BTreeSet<End>> {
    let all = CablingPlan::of_snapshot(&evidence(cluster, false));
    let end = |end| all.written(end).map(|it| End::new(it.device, it.port));
    all.cables.iter().map(|cable| cable.ends.iter().filter_map(end).collect()).collect()
}

fn inject(cluster: &mut Cluster, (kind, a, b): (u8, usize, usize)) {
    let (rails, trunks) = (cluster.shape.rails, cluster.trunks.len());
    let adapter = |at: usize| (at / rails % 24, at % rails);
    let (node, rail) = adapter(a);
    match kind {
        0 => cluster.cross_cables(adapter(a), adapter(b)),
        1 => cluster.pull_cable(node, rail),
        // Into a free port, which is one of its own.
        2 => cluster.nodes[node].adapters[rail].plugged.port = 40 + (a % 24) as u16,
        3 => cluster.trunks[a % trunks].link = Link::Pulled,
        _ => {
            let (one, other) =
                (cluster.trunks[a % trunks].ends[1], cluster.trunks[b % trunks].ends[1]);
            (cluster.trunks[a % trunks].ends[1], cluster.trunks[b % trunks].ends[1]) = (other, one);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn the_moves_restore_the_plan_and_touch_no_sound_cable(
        preset in prop::sample::select(Preset::value_variants()),
        from_a_snapshot: bool,
        faults in prop::collection::vec((0..5_u8, 0..1000_usize, 0..1000_usize), 0..6),
    ) {
        let mut cluster = site(preset);
        let sound = cables(&cluster);
        let plan = match from_a_snapshot {
            true => CablingPlan::of_snapshot(&evidence(&cluster, false)),
            false => written(&cluster, false),
        };
        faults.into_iter().for_each(|fault| inject(&mut cluster, fault));
        let hosts = cluster.nodes.iter().flat_map(|node| node.adapters.iter().map(|it| it.plugged));
        let sockets = hosts.chain(cluster.trunks.iter().flat_map(|trunk| trunk.ends));
        let sockets: Vec<_> = sockets.map(|at| (at.switch, at.port)).collect();
        prop_assume!(sockets.iter().collect::<BTreeSet<_>>().len() == sockets.len());

        let with = planned(evidence(&cluster, false), Some(&plan));
        prop_assert_eq!(&with.topology, &planned(evidence(&cluster, false), None).topology);
        let findings = warnings(&cluster, false, &plan);
        let mut now = cables(&cluster);
        for finding in &findings {
            prop_assert!(matches!(finding.kind, Kind::PlanMismatch | Kind::PlanMissing), "{findings:#?}");
            for step in &finding.moves {
                if let Some(old) = step.from().map(|from| cable(step.fixed(), from)) {
                    prop_assert!(!sound.contains(&old) && now.remove(&old), "{step:?}");
                }
                if let Some(to) = step.to() {
                    prop_assert!(now.insert(cable(step.fixed(), to)), "{step:?}");
                }
            }
        }
        prop_assert_eq!(now, sound);
    }
}

#[test]
fn one_cause_is_one_finding_with_or_without_agents() {
    for (&preset, agents) in
        Preset::value_variants().iter().flat_map(|it| [(it, false), (it, true)])
    {
        let sound = site(preset);
        let plan = written(&sound, agents);
        let names = |nodes: &[usize]| hostlist::fold(nodes.iter().map(|&at| &sound.nodes[at].name));
        let case = |expected: &[String], fault: &dyn Fn(&mut Cluster)| {
            let mut cluster = sound.clone();
            fault(&mut cluster);
            let found = warnings(&cluster, agents, &plan);
            assert_eq!(brief(&found), expected, "{preset:?}, agents: {agents}: {found:#?}");
        };
        let [mismatch, missing] = ["mismatch", "missing"]
            .map(|kind| move |nodes| format!("plan-{kind} {}", names(nodes)));
        case(&[], &|_| {});
        case(&[], &|it| it.replace_adapter(3, 1));
        case(&[mismatch(&[1, 2])], &|it| it.cross_cables((1, 0), (2, 0)));
        case(&[mismatch(&[1, 8])], &|it| it.cross_cables((1, 0), (8, 1)));
        case(&[mismatch(&[1, 2])], &|it| {
            (0..4).for_each(|rail| it.cross_cables((1, rail), (2, rail)))
        });
        case(&[missing(&[4])], &|it| it.pull_cable(4, 2));
        case(&[missing(&[0, 1, 2, 3, 4, 5])], &|it| (0..6).for_each(|node| it.pull_cable(node, 1)));
        case(&[missing(&[0, 1, 2, 3, 4, 5])], &|it| it.switches[1].powered = false);
        case(&["plan-missing".into()], &|it| it.trunks[0].link = Link::Pulled);
        case(&["plan-missing".into()], &|it| {
            let spine = it.spine(0, 1);
            it.switches[spine].powered = false;
        });
        case(&[missing(&[0, 1, 2, 3, 4, 5])], &|it| {
            (0..6).for_each(|node| (1..3).for_each(|rail| it.pull_cable(node, rail)))
        });
        if !agents {
            case(&[missing(&[0, 1, 2, 3, 4, 5])], &|it| {
                let rails = it.shape.rails;
                it.switches[..rails].iter_mut().for_each(|leaf| leaf.powered = false)
            });
            case(&[missing(&[2, 3])], &|it| {
                it.nodes[2..4].iter_mut().for_each(|it| it.powered = false)
            });
            case(&[mismatch(&[0, 1, 2, 3, 4, 5])], &|it| {
                let [one, other, ..] = &mut it.switches[..] else { unreachable!() };
                std::mem::swap(&mut one.name, &mut other.name);
            });
        }
    }
}

#[test]
fn a_plans_finding_is_acted_on_as_the_one_that_it_replaces() {
    let mut cluster = site(Preset::Superpod);
    let plan = written(&cluster, false);
    cluster.pull_cable(4, 2);
    cluster.trunks[0].link = Link::Pulled;
    let found = warnings(&cluster, false, &plan);
    let kinds = Vec::from_iter(found.iter().map(|it| (it.kind, it.cause())));
    let expected = [Kind::MissingUplink, Kind::MissingLink].map(|it| (Kind::PlanMissing, it));
    assert_eq!(kinds, expected);
}

/// The written plan, with each port's name as a site would type it.
fn respelt(cluster: &Cluster, spell: impl Fn(&str) -> Option<String>) -> CablingPlan {
    let mut plan = written(cluster, false);
    let before = plan.ports.clone();
    for port in &mut plan.ports {
        *port = spell(port).map_or(port.clone(), Into::into);
    }
    assert_ne!(plan.ports, before);
    plan
}

#[test]
fn other_spellings_of_a_port_blame_no_sound_cable() {
    let case = |preset, spell: &dyn Fn(&str) -> Option<String>| {
        let mut cluster = site(preset);
        let plan = respelt(&cluster, spell);
        cluster.cross_cables((1, 0), (2, 0));
        let found = warnings(&cluster, false, &plan);
        assert!(matches!(&found[..], [one] if one.moves.len() == 2), "{found:#?}");
    };
    for suffix in [":1", "/1", " Port 1"] {
        case(Preset::Superpod, &|it| it.starts_with("mlx").then(|| format!("{it}{suffix}")));
    }
    for stem in ["", "sw", "SWP "] {
        case(Preset::SpectrumX, &|it| Some(format!("{stem}{}", it.strip_prefix("swp")?)));
    }
}

#[test]
fn cages_are_not_taken_for_ports() {
    let cluster = site(Preset::Superpod);
    let plan = respelt(&cluster, |it| Some(it.split('/').nth(1)?.into()));
    assert_eq!(brief(&warnings(&cluster, false, &plan)), ["plan-unclear"]);
}

#[test]
fn a_management_network_is_not_missing_from_the_fabric() {
    let cluster = site(Preset::Superpod);
    let mut builder = PlanBuilder::default();
    for (at, ends) in [["NIC1", "r1-oob-sw1"], ["LAN1", "tor1"]].into_iter().enumerate() {
        let host = WrittenEnd {
            device: cluster.nodes[at].name.as_str(),
            port: ends[0],
            ..Default::default()
        };
        builder.add([host, WrittenEnd { device: ends[1], port: "1", ..host }], None, at);
    }
    assert_eq!(brief(&warnings(&cluster, false, &builder.plan)), [""; 0]);
}

#[test]
fn hosts_that_are_all_off_are_missing_and_not_misnamed() {
    let mut cluster = site(Preset::Superpod);
    let mut plan = written(&cluster, false);
    let off = Vec::from_iter(cluster.nodes[..12].iter().map(|it| it.name.clone()));
    let devices = plan.devices.clone();
    let is_off = |at: u32| off.iter().any(|it| it.as_str() == devices[at as usize].name);
    plan.cables.retain(|cable| is_off(cable.ends[0].device));
    let mut builder = PlanBuilder::default();
    for cable in &plan.cables {
        builder.add(cable.ends.each_ref().map(|end| plan.written(end).unwrap()), None, 0);
    }
    cluster.nodes[..12].iter_mut().for_each(|it| it.powered = false);
    let racks = off.chunks(6).map(|rack| format!("plan-missing {}", hostlist::fold(rack)));
    assert_eq!(brief(&warnings(&cluster, false, &builder.plan)), Vec::from_iter(racks));
}

#[test]
fn a_leaf_without_uplinks_is_one_finding_with_its_nodes() {
    let mut cluster = site(Preset::Superpod);
    let plan = written(&cluster, false);
    let uplinks = cluster.trunks.iter_mut().filter(|it| it.ends.iter().any(|end| end.switch == 1));
    uplinks.for_each(|trunk| trunk.link = Link::Pulled);
    let rack = hostlist::fold(cluster.nodes[..6].iter().map(|it| &it.name));
    let found = warnings(&cluster, false, &plan);
    assert_eq!(brief(&found), [format!("plan-missing {rack}")], "{found:#?}");
}

#[test]
fn a_switch_under_another_name_is_given_its_planned_one_too() {
    let mut cluster = site(Preset::Superpod);
    let plan = written(&cluster, false);
    let name = std::mem::replace(&mut cluster.switches[0].name, "switch-3f".into());
    cluster.cross_cables((1, 0), (2, 0));
    let found = warnings(&cluster, false, &plan);
    assert!(found[0].remedy.contains(&format!("planned as {name}")), "{found:#?}");
}

#[test]
fn cables_that_a_lost_adapter_would_explain_are_not_moved_before_a_look() {
    for (lacking, warns) in [(3, true), (2, false)] {
        let mut cluster = site(Preset::Superpod);
        let plan = written(&cluster, false);
        cluster.cross_cables((1, 2), (1, 3));
        cluster.pull_cable(1, lacking);
        let found = warnings(&cluster, false, &plan);
        assert!(matches!(&found[..], [it] if it.remedy.contains("ibstat") == warns), "{found:#?}");
    }
}

#[test]
fn a_lost_adapter_stays_the_adapters_fault() {
    let mut cluster = site(Preset::Superpod);
    let plan = written(&cluster, true);
    cluster.nodes[2].adapters[1].ailment = Some(Ailment::Lost);
    let found = warnings(&cluster, true, &plan);
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.kind)), [Kind::MissingAdapter]);
}

#[test]
fn an_adapter_that_is_newer_than_the_dump_is_not_blamed() {
    let mut cluster = site(Preset::Superpod);
    let (plan, sources) = (written(&cluster, true), evidence(&cluster, true).sources);
    cluster.replace_adapter(2, 1);
    let mut later = Evidence { sources, ..cluster.evidence(Timestamp(1)) };
    for agent in later.agents.values_mut() {
        std::sync::Arc::make_mut(agent).report.neighbours = None;
    }
    let found = planned(later, Some(&plan)).findings();
    assert!(found.iter().all(|it| it.severity == Severity::Info), "{found:#?}");
    assert!(found.iter().any(|it| it.kind == Kind::PlanUnchecked), "{found:#?}");
}

#[test]
fn a_snapshot_outlasts_new_hardware_and_new_names() {
    let mut cluster = site(Preset::Superpod);
    cluster.nodes[5].adapters.iter_mut().for_each(|adapter| adapter.named = false);
    let plan = CablingPlan::of_snapshot(&evidence(&cluster, false));
    cluster.nodes[5].adapters.iter_mut().for_each(|adapter| adapter.named = true);
    cluster.replace_adapter(0, 0);
    cluster.replace_switch(2);
    cluster.replace_switch(3);
    cluster.switches[3].name = "spare".into();
    cluster.nodes[7].name = "renamed".parse().unwrap();
    assert_eq!(brief(&warnings(&cluster, false, &plan)), [""; 0]);
}

#[test]
fn a_plan_can_vouch_for_what_the_peers_find_odd_and_a_snapshot_cannot() {
    let mut cluster = site(Preset::Superpod);
    cluster.cross_cables((1, 0), (1, 1));
    assert_eq!(brief(&warnings(&cluster, false, &written(&cluster, false))), [""; 0]);
    let found = warnings(&cluster, false, &CablingPlan::of_snapshot(&evidence(&cluster, false)));
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.kind)), [Kind::RailSwapped]);
}

#[test]
fn a_plan_of_one_rack_leaves_the_others_to_their_peers() {
    let mut cluster = site(Preset::Superpod);
    let mut plan = written(&cluster, false);
    plan.cables.truncate(6 * cluster.shape.rails);
    assert_eq!(warnings(&cluster, false, &plan), []);
    cluster.cross_cables((1, 0), (8, 0));
    cluster.pull_cable(20, 3);
    let found = warnings(&cluster, false, &plan);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| it.kind)),
        [Kind::MissingLink, Kind::PlanMismatch]
    );
    assert!(matches!(found[1].moves[..], [Move::Replug { .. }, Move::Replug { .. }]));
}

#[test]
fn what_no_source_shows_is_not_missing() {
    let mut cluster = site(Preset::Superpod);
    let plan = written(&cluster, true);
    cluster.trunks[0].link = Link::Pulled;
    let agents = Evidence { sources: Default::default(), ..evidence(&cluster, true) };
    let findings = planned(agents, Some(&plan)).findings();
    assert!(findings.iter().all(|it| it.severity == Severity::Info), "{findings:#?}");
    assert!(findings.iter().any(|it| it.kind == Kind::PlanUnchecked));
}
