//! The judge of link health, on the plan of a modelled cluster.

use std::time::Duration;

use topofleet_common::{
    Timestamp,
    cabling::{Port, SwitchPort},
    counters::{Changes, Counter, LocalPort, Rise},
};
use topofleet_sim::{
    Cluster, Spec,
    model::{Preset, Socket},
};
use topofleet_topology::{
    Finding, Kind, Ledger, TopologyPlan,
    health::{Judge, Round, Settings},
};

const HOUR: u64 = 3600;

struct Rig {
    cluster: Cluster,
    plan: TopologyPlan,
    judge: Judge,
    now: Timestamp,
}

fn rise(counter: Counter, count: u32) -> Rise {
    let mut rise = Rise { span: Duration::from_secs(15), ..Rise::default() };
    rise.counts[counter as usize] = count;
    rise
}

impl Rig {
    fn new(preset: Preset) -> Self {
        let (cluster, now) = (Spec::new(preset, 36).build(), Timestamp(1_800_000_000_000));
        let plan =
            TopologyPlan::new(cluster.evidence(now), &Default::default(), &Ledger::default(), now);
        Self { cluster, plan, judge: Judge::new(Vec::new(), now), now }
    }

    fn replan(&mut self) {
        let evidence = self.cluster.evidence(self.now);
        self.plan = TopologyPlan::new(evidence, &Default::default(), &self.plan.ledger, self.now);
    }

    fn tell(&mut self, node: usize, port: LocalPort, rise: Rise) {
        let agent = &self.cluster.nodes[node].name;
        self.judge.take_changes(&self.plan, agent, Changes(vec![(port, rise)]), self.now);
    }

    fn count(&mut self, node: usize, rail: usize, rise: Rise) {
        self.tell(node, self.cluster.local_port(node, rail), rise);
    }

    fn sweep(&mut self, rises: &[(Socket, Rise)]) {
        let place = |&(Socket { switch, port }, rise): &(Socket, Rise)| {
            let switch = self.cluster.switches[switch].guid;
            (SwitchPort { switch, port: Port(port.into()) }, rise)
        };
        let round = Round {
            rises: rises.iter().map(place).collect(),
            switches: self.cluster.switches.iter().map(|switch| switch.guid).collect(),
            holds_for: Duration::from_secs(900),
        };
        self.judge.take_round(&self.plan, round, self.now);
    }

    fn wait(&mut self, seconds: u64) -> Vec<Finding> {
        let (until, settings) = (self.now + Duration::from_secs(seconds), Settings::default());
        while let Some(at) = self.judge.wake_at(&settings).filter(|at| *at <= until) {
            self.now = self.now.max(at);
            self.judge.advance(Some(&self.plan), &settings, self.now);
        }
        self.now = until;
        self.judge.findings()
    }

    /// Does something so many times, so many seconds apart.
    fn repeat(&mut self, times: u32, gap: u64, act: impl Fn(&mut Self)) -> Vec<Finding> {
        for _ in 0..times {
            act(self);
            self.wait(gap);
        }
        self.wait(30)
    }
}

fn kinds(findings: &[Finding]) -> Vec<Kind> {
    findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn both_ends_and_both_symptoms_are_one_finding_that_outlasts_the_link() {
    let mut rig = Rig::new(Preset::Gb200);
    let far = rig.cluster.nodes[6].adapters[2].plugged;
    let found = rig.repeat(4, 15, |rig| {
        rig.count(6, 2, rise(Counter::Symbol, 7500));
        rig.sweep(&[(far, rise(Counter::Receive, 600))]);
    });
    let [finding] = &found[..] else { panic!("{found:?}") };
    assert_eq!(
        finding.message,
        "the cable between gb001-07 mlx5_2 and SU001-LEAF2 port 7 corrupts data: about 500 symbol \
         errors a second at gb001-07, since 2027-01-15T07:59:45Z"
    );
    assert_eq!(finding.nodes, [rig.cluster.nodes[6].name.clone()]);

    rig.cluster.pull_cable(6, 2);
    rig.replan();
    let later = rig.repeat(3, 15, |rig| rig.count(6, 2, rise(Counter::Downed, 1)));
    assert_eq!(kinds(&later), [Kind::LinkFlapping]);
    assert_eq!(later[0].subjects, finding.subjects);
    let spoil = |rig: &mut Rig| rig.count(6, 2, rise(Counter::Symbol, 7500));
    assert_eq!(kinds(&rig.repeat(50, 60, spoil)), [Kind::LinkFlapping]);
    assert_eq!(kinds(&rig.repeat(20, 60, spoil)), [Kind::LinkErrors]);
}

#[test]
fn a_finding_clears_after_an_hour_in_which_it_could_have_been_seen() {
    let mut rig = Rig::new(Preset::Gb200);
    let spoil = |rig: &mut Rig| rig.count(0, 0, rise(Counter::Symbol, 40));
    assert_eq!(rig.repeat(2, 15, spoil), []);
    assert_eq!(kinds(&rig.repeat(1, 15, spoil)), [Kind::LinkErrors]);
    rig.cluster.nodes[0].powered = false;
    let mut evidence = rig.plan.evidence().clone();
    let agent = evidence.agents.values_mut().next().unwrap();
    std::sync::Arc::make_mut(agent).silent_since = Some(rig.now);
    rig.plan = TopologyPlan::new(evidence, &Default::default(), &rig.plan.ledger, rig.now);
    assert_eq!(rig.wait(5 * HOUR).len(), 1, "its node is off");

    rig.cluster.nodes[0].powered = true;
    rig.replan();
    assert_eq!(rig.repeat(5, 600, |rig| rig.count(0, 0, rise(Counter::Symbol, 1))).len(), 1);
    assert_eq!(rig.wait(700), [], "stray errors do not hold it");
    assert_eq!(rig.repeat(1, 15, spoil), [], "it starts with a clean sheet");
    rig.wait(26 * HOUR);
    assert!(rig.judge.tracks().is_empty() && rig.judge.wake_at(&Settings::default()).is_none());
}

#[test]
fn a_counter_that_fills_up_is_not_a_quiet_link() {
    let mut rig = Rig::new(Preset::Gb200);
    let full =
        Rise { full: [true, false, false, false, false, false], ..rise(Counter::Symbol, 65_535) };
    rig.count(0, 0, full);
    assert!(rig.wait(5 * HOUR)[0].remedy.contains("perfquery -R"));
    rig.count(0, 0, Rise { after_reset: true, ..rise(Counter::Symbol, 0) });
    assert_eq!(rig.wait(HOUR + 120), []);
}

#[test]
fn a_cable_that_has_filled_its_counter_is_held_until_it_has_been_worked_on() {
    let mut rig = Rig::new(Preset::Gb200);
    let full = [true, false, false, false, false, false];
    rig.count(0, 0, Rise { full, ..rise(Counter::Symbol, 65_535) });
    assert_eq!(kinds(&rig.wait(72 * HOUR)), [Kind::LinkErrors]);
    rig.count(0, 0, Rise { full, ..rise(Counter::Downed, 1) });
    assert_eq!(kinds(&rig.wait(23 * HOUR)), [Kind::LinkErrors]);
    assert_eq!(rig.wait(2 * HOUR), []);
}

#[test]
fn a_corrupting_link_that_drops_every_few_hours_stays_one_finding() {
    let mut rig = Rig::new(Preset::Gb200);
    let three_hours = |rig: &mut Rig| {
        rig.repeat(1, 60, |rig| rig.count(0, 0, rise(Counter::Downed, 1)));
        kinds(&rig.repeat(18, 600, |rig| rig.count(0, 0, rise(Counter::Symbol, 500))))
    };
    let found = [(); 8].map(|()| three_hours(&mut rig)).concat();
    assert_eq!(found, [&[Kind::LinkErrors; 5][..], &[Kind::LinkFlapping; 3]].concat());
}

#[test]
fn a_switch_that_is_out_of_sight_while_it_reboots_blames_no_cable() {
    for preset in [Preset::Gb200, Preset::SpectrumX] {
        let mut rig = Rig::new(preset);
        let leaf = rig.cluster.nodes[0].adapters[1].plugged.switch;
        let is_on_it = |&node: &usize| rig.cluster.nodes[node].adapters[1].plugged.switch == leaf;
        let nodes: Vec<_> = (0..36).filter(is_on_it).collect();
        let reboot = |rig: &mut Rig| {
            rig.cluster.switches[leaf].powered = false;
            rig.replan();
            nodes.iter().for_each(|&node| rig.count(node, 1, rise(Counter::Downed, 1)));
            rig.wait(120);
            rig.cluster.switches[leaf].powered = true;
            rig.replan();
        };
        assert_eq!(rig.repeat(4, 180, reboot), [], "{preset:?}");
        let found = rig.repeat(2, 180, reboot);
        let [finding] = &found[..] else { panic!("{found:?}") };
        assert!(finding.nodes.is_empty());
        assert_eq!(finding.switches, [rig.cluster.switches[leaf].name.as_str()]);
    }
}

#[test]
fn ports_that_drop_together_on_a_switch_that_nothing_shows_blame_no_cable() {
    let mut rig = Rig::new(Preset::Gb200);
    let mut evidence = rig.plan.evidence().clone();
    evidence.sources.clear();
    for agent in evidence.agents.values_mut() {
        std::sync::Arc::make_mut(agent).report.neighbours = None;
    }
    rig.plan = TopologyPlan::new(evidence, &Default::default(), &Ledger::default(), rig.now);
    let found = rig.repeat(4, 300, |rig| {
        (0..18).for_each(|node| rig.count(node, 1, rise(Counter::Downed, 1)));
        rig.count(20, 2, rise(Counter::Downed, 1));
    });
    let [finding] = &found[..] else { panic!("{found:?}") };
    assert!(finding.message.starts_with("the cable in gb002-03 mlx5_2 flaps"), "{finding:?}");
}

#[test]
fn a_rack_that_reboots_again_and_again_does_not_blame_its_switches() {
    let mut rig = Rig::new(Preset::Gb200);
    let adapters = rig.cluster.nodes[..18].iter().flat_map(|node| &node.adapters);
    let drops: Vec<_> = adapters.map(|it| (it.plugged, rise(Counter::Downed, 1))).collect();
    assert_eq!(rig.repeat(8, 300, |rig| rig.sweep(&drops)), []);
}

#[test]
fn an_uplink_says_what_is_left_and_is_forgotten_once_it_is_moved_to_another_port() {
    for moved in 0..2 {
        let mut rig = Rig::new(Preset::Gb200);
        let ends = rig.cluster.trunks[0].ends;
        let mut found =
            rig.repeat(3, 300, |rig| rig.sweep(&ends.map(|end| (end, rise(Counter::Symbol, 90)))));
        rig.plan.weigh_uplinks(&mut found);
        let [finding] = &found[..] else { panic!("{found:?}") };
        assert!(finding.nodes.is_empty() && finding.text().contains("Safe to pull"), "{finding:?}");

        rig.cluster.trunks[0].ends[moved].port = 64;
        rig.replan();
        assert_eq!(rig.wait(60), []);
    }
}

#[test]
fn a_link_that_drops_every_few_hours_is_named_and_held() {
    let mut rig = Rig::new(Preset::Gb200);
    let drop = |rig: &mut Rig| rig.count(0, 0, rise(Counter::Downed, 1));
    assert_eq!(rig.repeat(5, 3 * HOUR, drop), []);
    assert_eq!(kinds(&rig.repeat(1, 3 * HOUR, drop)), [Kind::LinkFlapping]);
    assert_eq!(rig.wait(6 * HOUR), []);
}

#[test]
fn a_switch_whose_links_keep_dropping_together_is_named_in_their_place() {
    let mut rig = Rig::new(Preset::Gb200);
    let reboot =
        |rig: &mut Rig| (0..18).for_each(|node| rig.count(node, 1, rise(Counter::Downed, 1)));
    assert_eq!(rig.repeat(4, 300, reboot), []);
    let found = rig.repeat(2, 300, reboot);
    let [finding] = &found[..] else { panic!("{found:?}") };
    assert!(finding.nodes.is_empty() && finding.cables().count() == 0);
    assert_eq!(finding.switches, ["SU001-LEAF1"]);
}

#[test]
fn an_ethernet_switch_that_passes_errors_on_is_named_and_a_bad_cable_on_it_too() {
    let mut rig = Rig::new(Preset::SpectrumX);
    let found = rig.repeat(5, 15, |rig| {
        (0..2).for_each(|node| rig.count(node, 0, rise(Counter::Receive, 50)));
        rig.count(7, 0, rise(Counter::Symbol, 50));
    });
    let named: Vec<_> = found.iter().map(|it| (it.nodes.len(), it.cables().count())).collect();
    assert_eq!(named, [(1, 1), (0, 0)]);
    assert!(found[0].message.contains("spx001-08 mlx5_0 and su001-leaf0 port swp8"), "{found:?}");
}

#[test]
fn every_kind_of_tray_has_its_cables_named_by_both_ends() {
    for preset in [Preset::Gb300, Preset::Gb300Roce, Preset::VeraRubin, Preset::Superpod] {
        let mut rig = Rig::new(preset);
        let found = rig.repeat(3, 15, |rig| rig.count(3, 1, rise(Counter::Downed, 1)));
        let leaf = &rig.cluster.switches[rig.cluster.nodes[3].adapters[1].plugged.switch];
        assert_eq!(found[0].switches, [leaf.name.as_str()], "{preset:?}");
    }
}

#[test]
fn an_agent_is_not_heard_about_ports_that_it_lacks() {
    let mut rig = Rig::new(Preset::Gb200);
    let flood = rise(Counter::Symbol, 9000);
    rig.tell(0, LocalPort::Rdma { name: "mlx5_9".into(), interface: None }, flood);
    rig.tell(0, LocalPort::Nvlink { gpu: 4, link: 0 }, flood);
    for interface in ["a", "b"] {
        rig.tell(
            0,
            LocalPort::Rdma { name: "mlx5_0".into(), interface: Some(interface.into()) },
            flood,
        );
    }
    assert_eq!((rig.wait(60).len(), rig.judge.tracks().len()), (1, 1));
}

#[test]
fn history_is_bounded_and_a_steady_rate_rewords_nothing() {
    let mut rig = Rig::new(Preset::Gb200);
    let spoil = |rig: &mut Rig| {
        rig.count(0, 0, Rise { span: Duration::from_secs(60), ..rise(Counter::Symbol, 600) });
    };
    let first = rig.repeat(5, 60, spoil);
    assert_eq!(rig.repeat(2 * 24 * 60, 60, spoil), first);
    let buckets = &rig.judge.tracks().values().next().unwrap().buckets;
    assert!((46..=60).contains(&buckets.len()), "{}", buckets.len());
}
