//! Any few faults on every preset: the findings' remedies make the fabric sound, and touch no sound
//! cable.

mod technician;

use clap::ValueEnum;
use proptest::{collection::vec, option, prelude::*};
use topofleet_common::Timestamp;
use topofleet_sim::{
    Cluster, Spec,
    model::{Link, Preset},
};
use topofleet_topology::{Evidence, Finding, Ledger, Settings, Severity, TopologyPlan};

use self::technician::Technician;

const RACKS: usize = 6;
const TRAYS: usize = 6;
/// A dead switch or an uncabled rail hides the faults behind it until it is mended.
const MOST_VISITS: usize = 3;

/// Each number picks a part, modulo how many there are.
#[derive(Debug, Clone, Copy)]
enum Fault {
    Pulled(usize),
    Slow(usize),
    Crossed(usize, usize),
    PulledTrunk(usize),
    SlowTrunk(usize),
    CrossedTrunks(usize, usize),
    DeadSwitch(usize),
    UncabledRails { rack: usize, kept: usize },
    SlowLeaf(usize),
    SwappedRails { rack: usize, rail: usize, trays: usize },
    CrossedRacks { rack: usize, step: usize, rail: usize, trays: usize },
    CutOffRack(usize),
    CutOffPod(usize),
}

fn cable_fault() -> impl Strategy<Value = Fault> {
    let part = || 0..10_000_usize;
    prop_oneof![
        part().prop_map(Fault::Pulled),
        part().prop_map(Fault::Slow),
        (part(), part()).prop_map(|(a, b)| Fault::Crossed(a, b)),
        // In one tray or the next, where rails are swapped.
        (part(), 1..8_usize).prop_map(|(a, step)| Fault::Crossed(a, a + step)),
        part().prop_map(Fault::PulledTrunk),
        part().prop_map(Fault::SlowTrunk),
        (part(), part()).prop_map(|(a, b)| Fault::CrossedTrunks(a, b)),
    ]
}

fn wide_fault() -> impl Strategy<Value = Fault> {
    let part = || 0..10_000_usize;
    prop_oneof![
        part().prop_map(Fault::DeadSwitch),
        (0..RACKS, 1..4_usize).prop_map(|(rack, kept)| Fault::UncabledRails { rack, kept }),
        part().prop_map(Fault::SlowLeaf),
        (0..RACKS, 0..3_usize, 2..=TRAYS).prop_map(|(rack, rail, trays)| Fault::SwappedRails {
            rack,
            rail,
            trays
        }),
        (0..RACKS, 1..RACKS, 0..4_usize, 2..TRAYS)
            .prop_map(|(rack, step, rail, trays)| Fault::CrossedRacks { rack, step, rail, trays }),
        (0..RACKS).prop_map(Fault::CutOffRack),
        (0..RACKS / 2).prop_map(Fault::CutOffPod),
    ]
}

/// Ethernet switches give no rates, so there only agents show a slow cable, and nothing a slow trunk.
fn inject(cluster: &mut Cluster, fault: Fault, agents: bool) {
    let (rails, ethernet) = (cluster.shape.rails, cluster.shape.ethernet);
    let cable = |at: usize| (at / rails % (RACKS * TRAYS), at % rails);
    let trays = |rack: usize| rack * TRAYS..(rack + 1) * TRAYS;
    let (trunks, switches) = (cluster.trunks.len(), cluster.switches.len());
    let slow = |link: &mut Link| *link = if *link == Link::Up { Link::Slow } else { *link };
    let mut cut_off = |from: std::ops::Range<usize>| {
        let above = cluster.trunks.iter_mut().filter(|trunk| from.contains(&trunk.ends[0].switch));
        above.for_each(|trunk| trunk.link = Link::Pulled);
    };
    let spine = |pod: usize| RACKS * rails + pod * cluster.shape.spines_per_pod;
    match fault {
        Fault::CutOffRack(rack) => cut_off(rack * rails..(rack + 1) * rails),
        Fault::CutOffPod(pod) => cut_off(spine(pod)..spine(pod + 1)),
        Fault::Slow(_) | Fault::SlowLeaf(_) if ethernet && !agents => {}
        Fault::SlowTrunk(_) if ethernet => {}
        Fault::Pulled(at) => cluster.pull_cable(cable(at).0, cable(at).1),
        Fault::Slow(at) => slow(&mut cluster.nodes[cable(at).0].adapters[cable(at).1].link),
        Fault::Crossed(a, b) => cluster.cross_cables(cable(a), cable(b)),
        Fault::PulledTrunk(at) => cluster.trunks[at % trunks].link = Link::Pulled,
        Fault::SlowTrunk(at) => slow(&mut cluster.trunks[at % trunks].link),
        Fault::CrossedTrunks(a, b) => {
            let tier = |at: usize| cluster.switches[cluster.trunks[at].ends[0].switch].tier;
            let alike = Vec::from_iter((0..trunks).filter(|&at| tier(at) == tier(a % trunks)));
            if let Ok([a, b]) =
                cluster.trunks.get_disjoint_mut([a % trunks, alike[b % alike.len()]])
            {
                std::mem::swap(&mut a.ends[1], &mut b.ends[1]);
            }
        }
        Fault::DeadSwitch(at) => cluster.switches[at % switches].powered = false,
        Fault::UncabledRails { rack, kept } => {
            for tray in trays(rack) {
                (kept * rails / 4..rails).for_each(|rail| cluster.pull_cable(tray, rail));
            }
        }
        Fault::SlowLeaf(at) => {
            for tray in trays(at / rails % RACKS) {
                slow(&mut cluster.nodes[tray].adapters[at % rails].link);
            }
        }
        Fault::CrossedRacks { rack, step, rail, trays: count } => {
            for (one, other) in trays(rack).zip(trays((rack + step) % RACKS)).take(count) {
                cluster.cross_cables((one, rail), (other, rail));
            }
        }
        Fault::SwappedRails { rack, rail, trays: count } => {
            for tray in trays(rack).take(count) {
                cluster.cross_cables((tray, rail), (tray, rail + 1));
            }
        }
    }
}

fn plan(cluster: &Cluster, agents: bool, ledger: &Ledger) -> TopologyPlan {
    let mut evidence = cluster.evidence(Timestamp(0));
    if !agents {
        evidence = Evidence { agents: Default::default(), ..evidence };
    }
    TopologyPlan::new(evidence, &Settings::default(), ledger, Timestamp(0))
}

fn remedies_hold(preset: Preset) {
    let nodes_per_domain = (preset != Preset::Superpod).then_some(TRAYS);
    let racks =
        Spec { nodes_per_unit: Some(TRAYS), nodes_per_domain, ..Spec::new(preset, RACKS * TRAYS) };
    let sound = Spec { spines_per_pod: Some(4), ..racks }.pods_of(2).build();
    let ledgers = [false, true].map(|agents| plan(&sound, agents, &Ledger::default()).ledger);
    let faults = (option::of(wide_fault()), vec(cable_fault(), 0..4));
    let config = ProptestConfig::with_cases(32);
    proptest!(config, |((wide, cables) in faults, agents: bool, remembered: bool)| {
        let mut cluster = sound.clone();
        let faults = Vec::from_iter(wide.into_iter().chain(cables));
        faults.iter().for_each(|&fault| inject(&mut cluster, fault, agents));
        let mut technician = Technician::new(&sound, cluster);
        let mut ledger = if remembered { ledgers[usize::from(agents)].clone() } else { Default::default() };
        let visits = if faults.len() > 1 { MOST_VISITS } else { 1 };
        let mut told = Vec::<Finding>::new();
        for visit in 0..=visits {
            let plan = plan(&technician.cluster, agents, &ledger);
            ledger = if remembered { plan.ledger.clone() } else { ledger };
            let mut findings = plan.findings();
            findings.retain(|finding| finding.severity > Severity::Info);
            if findings.is_empty() {
                break;
            }
            told.extend(findings.clone());
            let story = Vec::from_iter(told.iter().map(|it| format!("{}: {}", it.kind, it.message)));
            prop_assert!(visit < visits, "findings are left: {story:#?}");
            let outcome = technician.follow(&findings);
            prop_assert!(outcome.is_ok(), "{outcome:?} in {story:#?}");
        }
        let story = Vec::from_iter(told.iter().map(|it| &it.message));
        prop_assert!(technician.is_done(), "a fault is left after {story:#?}");
    });
}

#[test]
fn following_the_remedies_makes_any_preset_sound_and_touches_no_sound_cable() {
    std::thread::scope(|scope| {
        for &preset in Preset::value_variants() {
            let thread = std::thread::Builder::new().name(format!("{preset:?}"));
            thread.spawn_scoped(scope, move || remedies_hold(preset)).expect("a thread");
        }
    });
}
