//! The work that a plan saves by the one before it, and that nothing shows it.
//!
//! `TOPOFLEET_SEEDS=N` plays N random lives of each site in place of one.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use topofleet_common::{NodeName, Timestamp};
use topofleet_sim::{
    Cluster, Spec,
    model::{DEFAULT_CLIQUE, Link, Preset, SOURCE},
};
use topofleet_topology::{
    Agent, DomainScope, Evidence, Ledger, Settings, Shortcuts, Source, TopologyPlan,
};

const START: Timestamp = Timestamp(1_000_000);
const STEPS: usize = 200;

struct Inputs {
    cluster: Cluster,
    evidence: Evidence,
    settings: Settings,
    ledger: Ledger,
    now: Timestamp,
}

impl Inputs {
    fn new(spec: Spec) -> Self {
        let cluster = spec.build();
        let (evidence, (settings, ledger)) = (cluster.evidence(START), Default::default());
        Self { cluster, evidence, settings, ledger, now: START }
    }

    fn plan(&self, previous: Option<&TopologyPlan>) -> TopologyPlan {
        TopologyPlan::after(previous, self.evidence.clone(), &self.settings, &self.ledger, self.now)
    }

    /// The plan after `previous`, which must be the one that is made afresh.
    fn checked_plan(&self, previous: &TopologyPlan, context: &str) -> TopologyPlan {
        let (quick, fresh) = (self.plan(Some(previous)), self.plan(None));
        assert_eq!(fresh.shortcuts, Shortcuts::default());
        macro_rules! compare {
            ($($what:literal: |$plan:ident| $part:expr),*) => {$(
                let [a, b] = [&quick, &fresh].map(|$plan| $part);
                assert!(a == b, "{context}, with {:?}: {} differ", quick.shortcuts, $what);
            )*};
        }
        compare!(
            "the topologies": |plan| &plan.topology,
            "the ledgers": |plan| &plan.ledger,
            "the holds or timers": |plan| (&plan.hold, plan.wake_at),
            "the duties": |plan| (&plan.peers_to_probe, &plan.left_domain, &plan.expired_agents),
            "the findings": |plan| plan.findings(),
            "the cables": |plan| (plan.present_cabling(), plan.fabrics()),
            "the nodes": |plan| {
                Vec::from_iter(plan.topology.nodes.keys().map(|node| plan.node(node.as_str())))
            }
        );
        quick
    }

    /// As the core does, it leaves an agent that has nothing new untouched.
    fn report(&mut self, node: usize) {
        let (report, now) = (self.cluster.report(node), self.now);
        let known = self.evidence.agents.get(&report.node).map(|agent| Agent::clone(agent));
        let new = || Agent { report: report.clone(), silent_since: None, ports_changed_at: now };
        let mut agent = known.clone().unwrap_or_else(new);
        if self.cluster.nodes[node].powered {
            agent.silent_since = None;
            if agent.report.update(report.clone()).ports {
                agent.ports_changed_at = now;
            }
        } else {
            agent.silent_since.get_or_insert(now);
        }
        if known.as_ref() != Some(&agent) {
            self.evidence.agents.insert(report.node, agent.into());
        }
    }

    fn report_all(&mut self) {
        (0..self.cluster.nodes.len()).for_each(|node| self.report(node));
    }

    /// Moves a node's cables to another unit's leaves, and lets it say so.
    fn recable(&mut self, node: usize, unit: usize) {
        self.cluster.recable(node, unit);
        self.report(node);
    }

    fn sweep(&mut self) {
        let data = Arc::new(self.cluster.cabling().into());
        let source = Source { data, observed_at: self.now, error: None };
        self.evidence.sources.insert(SOURCE.into(), source);
    }

    fn agent(&mut self, name: &NodeName) -> Option<&mut Agent> {
        self.evidence.agents.get_mut(name).map(Arc::make_mut)
    }

    /// One thing that happens to the hardware as `built`, to an agent, or to the ledger.
    fn disturb(&mut self, built: &Cluster, random: &mut Rng) {
        let cluster = &mut self.cluster;
        let [node, other] = [(); 2].map(|()| random.usize(..cluster.nodes.len()));
        let [rail, other_rail] = [(); 2].map(|()| random.usize(..cluster.shape.rails));
        let (name, unit) = (cluster.nodes[node].name.clone(), cluster.nodes[other].unit);
        let (trunk, switch) =
            (random.usize(..cluster.trunks.len()), random.usize(..cluster.switches.len()));
        let mut sweeps = random.u8(..16) == 0;
        match random.u8(..40) {
            0..6 => cluster.recable(node, unit),
            6 => cluster.swap_nodes(node, other),
            7 => cluster.cross_cables((node, rail), (other, other_rail)),
            // Half of its cables, which reads the same either way round.
            8 => (0..cluster.shape.rails / 2)
                .for_each(|at| cluster.cross_cables((node, at), (other, at))),
            9 => cluster.nodes[node].adapters[rail].plugged = cluster.trunks[trunk].ends[rail % 2],
            10..12 => cluster.pull_cable(node, rail),
            12 => cluster.slow_cable(node, rail),
            13..15 => cluster.nodes[node].powered ^= true,
            15 => cluster.replace_adapter(node, rail),
            16 => cluster.nodes[node].adapters[rail].guid = cluster.nodes[other].adapters[0].guid,
            17 => cluster.nodes[node].adapters[rail].named = false,
            18 => (cluster.trunks[trunk].link, sweeps) = (Link::Pulled, true),
            19 => (cluster.switches[switch].powered, sweeps) = (false, true),
            20 => cluster.replace_switch(switch),
            21..24 => cluster.split_partition([node], [1, DEFAULT_CLIQUE][rail % 2]),
            24 => cluster.nodes[node].name = name.as_str().to_uppercase().parse().expect("a name"),
            25..29 => {
                *cluster = built.clone();
                let is_built = |name: &NodeName| built.nodes.iter().any(|it| it.name == *name);
                self.evidence.agents.retain(|name, _| is_built(name));
                sweeps |= random.bool();
            }
            29 => _ = self.ledger.forget(&name),
            30 => self.ledger.approve(),
            31 => self.now = self.now + self.settings.retention * random.u32(1..=2) / 2,
            32 => {
                let all = built.node_names().into_iter().filter(|it| *it != name).map(Into::into);
                self.evidence.scheduled = random.bool().then(|| all.collect());
            }
            33..35 => {
                // It hears nothing for one plan, as when it boots.
                return self.agent(&name).into_iter().for_each(|it| it.report.neighbours = None);
            }
            35 => return drop(self.evidence.agents.remove(&name)),
            36 => {
                let ends = &mut cluster.trunks[trunk].ends;
                (ends[1].switch, ends[1].port, sweeps) = (ends[0].switch, ends[0].port + 100, true);
            }
            _ => {}
        }
        if sweeps {
            self.sweep();
        }
        // The other agents may be slower to notice.
        match random.u8(..5) {
            0 => self.report(node),
            _ => self.report_all(),
        }
    }
}

/// Plays random lives of a site, and returns the shortcuts of every plan.
fn lives(spec: &Spec, prepare: impl Fn(&mut Inputs)) -> Vec<Shortcuts> {
    let seeds = std::env::var("TOPOFLEET_SEEDS").map_or(1, |it| it.parse().expect("a number"));
    let mut taken = Vec::new();
    for seed in 0..seeds {
        let (mut inputs, mut random) = (Inputs::new(spec.clone()), Rng::with_seed(seed));
        prepare(&mut inputs);
        let (built, mut plan) = (inputs.cluster.clone(), inputs.plan(None));
        for step in 0..STEPS {
            // A plan that is kept back leaves the ledger as it was.
            if random.u8(..12) > 0 {
                inputs.ledger = Ledger::clone(&plan.ledger);
            }
            inputs.now = inputs.now + Duration::from_secs(random.u64(1..200));
            inputs.disturb(&built, &mut random);
            plan = inputs.checked_plan(&plan, &format!("seed {seed}, step {step}"));
            taken.push(plan.shortcuts);
        }
    }
    taken
}

/// Racks of four, so that the lives are quick in a debug build.
fn small(spec: Spec) -> Spec {
    Spec { nodes_per_unit: Some(4), nodes_per_domain: Some(4), spines_per_pod: Some(3), ..spec }
}

/// Or the lives would show nothing.
fn assert_taken(plans: &[Shortcuts], shortcuts: &[fn(&Shortcuts) -> bool]) {
    for (number, is_taken) in shortcuts.iter().enumerate() {
        let count = plans.iter().filter(|plan| is_taken(plan)).count();
        assert!(count * 40 >= plans.len(), "shortcut {number}: {count} of {}", plans.len());
    }
}

const ALL: [fn(&Shortcuts) -> bool; 4] =
    [|it| it.wiring, |it| it.leaves, |it| it.survey, |it| it.tiers];

#[test]
fn no_shortcut_shows_on_three_tiers() {
    assert_taken(&lives(&small(Spec::gb200(40).pods_of(3)), |_| {}), &ALL);
}

#[test]
fn no_shortcut_shows_where_nothing_lists_the_nodes() {
    let unlisted = |inputs: &mut Inputs| inputs.evidence.scheduled = None;
    assert_taken(&lives(&small(Spec::gb200(32)), unlisted), &ALL);
}

#[test]
fn no_shortcut_shows_beside_an_older_source() {
    let copy = |inputs: &mut Inputs| {
        let sources = &mut inputs.evidence.sources;
        sources.insert("copy".into(), sources[SOURCE].clone());
    };
    assert_taken(&lives(&small(Spec::superpod(24).pods_of(2)), copy), &ALL);
}

/// Every agent hears Ethernet switches, so each survey is whole.
#[test]
fn no_shortcut_shows_on_ethernet_or_with_a_front_end() {
    for spec in [Spec::spectrum_x(16), Spec::new(Preset::Gb300, 16)] {
        assert_taken(&lives(&small(spec), |_| {}), &ALL[..2]);
    }
}

/// Plays steps that random lives seldom take in this order. Node `n` is in unit `n / 4`.
fn story(name: &str, steps: &[fn(&mut Inputs)]) {
    let mut inputs = Inputs::new(small(Spec::gb200(48).pods_of(2)));
    let mut plan = inputs.plan(None);
    let nothing: fn(&mut Inputs) = |_| {};
    let steps = steps.iter().flat_map(|&step| [nothing, nothing, step]);
    for (number, step) in steps.chain([nothing]).enumerate() {
        inputs.ledger = Ledger::clone(&plan.ledger);
        inputs.now = inputs.now + Duration::from_secs(1);
        step(&mut inputs);
        plan = inputs.checked_plan(&plan, &format!("{name}, plan {number}"));
    }
}

#[test]
fn no_shortcut_shows_where_one_nodes_news_concerns_others() {
    story(
        "a port is taken from a node that has yet to say so",
        &[|inputs| {
            inputs.cluster.cross_cables((1, 0), (9, 0));
            inputs.report(1);
        }],
    );
    story(
        "a slow cable's agent falls silent",
        &[
            |inputs| {
                inputs.cluster.slow_cable(1, 0);
                inputs.report(1);
            },
            |inputs| {
                inputs.cluster.nodes[1].powered = false;
                inputs.report(1);
            },
        ],
    );
    story(
        "a node joins a sound rack with a cable missing",
        &[|inputs| {
            inputs.cluster.pull_cable(1, 0);
            inputs.recable(1, 5);
        }],
    );
    story(
        "a forgotten node is torn between two racks, and its neighbour is in a third",
        &[|inputs| {
            inputs.recable(12, 1);
            inputs.cluster.recable(14, 1);
            let halves = [0, 1].map(|rail| inputs.cluster.nodes[14].adapters[rail].plugged);
            inputs.recable(14, 0);
            (0..2).for_each(|rail| inputs.cluster.nodes[14].adapters[rail].plugged = halves[rail]);
            inputs.report(14);
            assert!(inputs.ledger.forget(&inputs.cluster.nodes[14].name));
        }],
    );
    story(
        "a pod empties and fills again",
        &[
            |inputs| (0..8).for_each(|node| inputs.recable(node, 2 + node)),
            |inputs| (0..8).for_each(|node| inputs.recable(node, node / 4)),
        ],
    );
    story(
        "a dead spine's retention ends",
        &[
            |inputs| {
                let spine = inputs.cluster.trunks[0].ends[1].switch;
                inputs.cluster.switches[spine].powered = false;
                inputs.sweep();
            },
            |inputs| inputs.recable(1, 5),
            |inputs| inputs.now = inputs.now + inputs.settings.retention,
        ],
    );
}

/// The shortcuts of the plan after a change. A dead cable's retention is running.
fn shortcuts_after(change: impl Fn(&mut Inputs)) -> Shortcuts {
    let mut inputs = Inputs::new(Spec::gb200(90));
    inputs.ledger = Ledger::clone(&inputs.plan(None).ledger);
    inputs.cluster.pull_cable(7, 1);
    inputs.report(7);
    let learning = inputs.plan(None);
    inputs.ledger = Ledger::clone(&learning.ledger);
    let previous = inputs.plan(Some(&learning));
    assert!(!previous.shortcuts.wiring, "the plan before it changed the ledger");

    inputs.now = START + Duration::from_secs(60);
    change(&mut inputs);
    inputs.checked_plan(&previous, "after the change").shortcuts
}

#[test]
fn news_of_gpus_and_blocks_needs_no_survey() {
    let changes: [fn(&mut Inputs); 4] = [
        |inputs| {
            inputs.cluster.split_partition([3], 1);
            inputs.report(3);
        },
        |inputs| {
            inputs.cluster.nodes[3].nvml.lose_gpu(0);
            inputs.report(3);
        },
        |inputs| inputs.ledger.repack(),
        |inputs| inputs.settings.domains = DomainScope::Cluster,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert!(shortcuts_after(change).wiring, "change {number}");
    }
}

#[test]
fn one_agents_news_of_its_cables_is_worked_out_where_it_is() {
    let changes: [fn(&mut Inputs); 6] = [
        |inputs| inputs.cluster.recable(3, 1),
        |inputs| inputs.cluster.pull_cable(3, 0),
        |inputs| inputs.cluster.nodes[3].powered = false,
        |inputs| inputs.settings.retention /= 2,
        |inputs| inputs.ledger.approve(),
        |inputs| inputs.now = START + inputs.settings.retention,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let taken = shortcuts_after(|inputs| {
            change(inputs);
            inputs.report(3);
        });
        let local = Shortcuts { wiring: false, survey: true, leaves: true, tiers: true };
        assert_eq!(taken, local, "change {number}");
    }
}

#[test]
fn a_change_to_the_machines_or_the_sources_needs_a_whole_survey() {
    let changes: [fn(&mut Inputs); 5] = [
        |inputs| {
            inputs.cluster.replace_adapter(3, 1);
            inputs.report(3);
        },
        |inputs| drop(inputs.evidence.agents.pop_first()),
        |inputs| inputs.evidence.sources.clear(),
        |inputs| inputs.evidence.scheduled = None,
        |inputs| assert!(inputs.ledger.forget(&inputs.cluster.nodes[7].name)),
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let Shortcuts { wiring, survey, tiers, .. } = shortcuts_after(change);
        assert!(!(wiring || survey || tiers), "change {number}");
    }
}

#[test]
fn another_choice_of_ports_is_not_taken_over() {
    let choose = |inputs: &mut Inputs| {
        inputs.settings.compute.devices.push("mlx5_0".to_owned().try_into().unwrap());
    };
    assert!(!shortcuts_after(choose).wiring);
}
