//! The first half of a plan: the survey, each node's presence and the tree.
//!
//! NVLink has no part in it, so a plan can often take it over from the one before.

use std::{sync::Arc, time::Duration};

use topofleet_common::{Timestamp, parallel};

use crate::{
    infer::{
        clock::Clock,
        presence,
        reuse::{Reusable, Shortcuts},
        survey::{Survey, same_cables},
        tree::{Tree, UpperTiers, clouds},
    },
    model::{ComputePorts, Evidence, Layout, Ledger, NodeRecord, Settings, ledger::GroupId},
};

/// Moves wait when, within the window, they reach both this number and over a quarter of the nodes.
const FEWEST_HELD_MOVES: usize = 32;
const MOVE_WINDOW: Duration = Duration::from_secs(10 * 60);

pub struct Wiring {
    pub survey: Arc<Survey>,
    /// By host.
    pub records: Vec<NodeRecord>,
    pub layout: Layout,
    /// The hosts whose moves are held.
    pub held: Vec<usize>,
    pub tiers: Option<Arc<UpperTiers>>,
    pub shortcuts: Shortcuts,
}

/// A wiring that taught the ledger nothing, and the terms under which it would come out the same.
#[derive(Debug)]
pub struct Settled {
    pub survey: Arc<Survey>,
    pub tiers: Option<Arc<UpperTiers>>,
    pub ledger: Arc<Ledger>,
    pub since: Timestamp,
    pub compute: ComputePorts,
    pub retention: Duration,
    /// When the first of its timers runs out.
    pub until: Option<Timestamp>,
}

impl Wiring {
    pub fn new(
        evidence: &Evidence,
        settings: &Settings,
        ledger: &Ledger,
        clock: &Clock,
        earlier: Reusable<Survey>,
        tiers: Option<&Arc<UpperTiers>>,
    ) -> Self {
        let takes_shortcuts = earlier.0.is_some();
        let listed = evidence.scheduled.is_some();
        let (mut survey, mut records) = Survey::new(evidence, settings, ledger, earlier);
        let remembered = parallel::each(&mut records, |host, record| {
            presence::update(record, host, &survey, &ledger.layout, clock, listed)
        });
        for (host, remembered) in survey.hosts.iter_mut().zip(remembered) {
            host.scheduled &= remembered || listed;
        }
        let before = ledger.layout.sound();
        let clouds = clouds::locate(&survey, &before, &mut records);
        let grow = |frozen| {
            let mut tree = Tree::new(&survey, &before, &records, &clouds, clock, frozen);
            if takes_shortcuts {
                tree.take_shortcuts(tiers.cloned());
            }
            tree.grow(&before, &records)
        };
        let mut tree = grow(false);
        let (mut moved, mut held) = (tree.moved_hosts(&before, &records), Vec::new());
        if must_wait(&moved, &survey, &before, &records, clock) {
            (held, tree) = (std::mem::take(&mut moved), grow(true));
        }
        let Tree { layout, places, upper: tiers, shortcuts, .. } = tree;
        record_places(&mut records, &places, &moved, before.approved, clock);
        let layout = Layout { moves_held: !held.is_empty(), ..layout };
        let shortcuts = Shortcuts { survey: survey.is_amended, ..shortcuts };
        Self { survey: survey.into(), records, layout, held, tiers, shortcuts }
    }

    /// What [`Self::new`] would give, if that is what came of the `earlier` evidence, which differs
    /// from today's in nothing but reports.
    pub fn taken_over(
        settled: &Settled,
        earlier: &Evidence,
        evidence: &Evidence,
        settings: &Settings,
        ledger: &Ledger,
        clock: &Clock,
    ) -> Option<Self> {
        let same = (&settled.compute, settled.retention) == (&settings.compute, settings.retention)
            && (earlier.agents.values().zip(evidence.agents.values()))
                .all(|(old, new)| Arc::ptr_eq(old, new) || same_cables(old, new))
            && settled.ledger.same_wiring(ledger)
            && clock.now >= settled.since
            // Last, because it also sets this plan's timer.
            && settled.until.is_none_or(|end| !clock.over(end, Duration::ZERO));
        same.then(|| {
            let survey = &settled.survey;
            let mut remembered = ledger.nodes.iter().peekable();
            let records = survey.hosts.iter().map(|host| {
                let entry = remembered.next_if(|(name, _)| **name == host.name);
                entry.map(|(_, record)| record.clone()).unwrap_or_default()
            });
            Self {
                records: records.collect(),
                layout: ledger.layout.clone(),
                held: Vec::new(),
                survey: survey.clone(),
                tiers: settled.tiers.clone(),
                shortcuts: Shortcuts { wiring: true, ..Shortcuts::default() },
            }
        })
    }
}

/// Whether so many hosts have `moved` of late that these wait for approval.
fn must_wait(
    moved: &[usize],
    survey: &Survey,
    before: &Layout,
    records: &[NodeRecord],
    clock: &Clock,
) -> bool {
    let is_recent = |host: &usize| {
        moved.binary_search(host).is_ok()
            || records[*host].moved_at.is_some_and(|at| clock.now.since(at) < MOVE_WINDOW)
    };
    let are_many = || {
        let recent = (0..records.len()).filter(is_recent).count();
        let scheduled = survey.hosts.iter().filter(|host| host.scheduled);
        recent >= FEWEST_HELD_MOVES && recent * 4 > scheduled.count()
    };
    // Once held, moves stay held: waiting out the window is no approval.
    !moved.is_empty() && !before.approved && (before.moves_held || are_many())
}

/// An approval also forgives the moves before it.
fn record_places(
    records: &mut [NodeRecord],
    places: &[Option<GroupId>],
    moved: &[usize],
    approved: bool,
    clock: &Clock,
) {
    for (record, &place) in records.iter_mut().zip(places) {
        if record.group != place {
            record.group = place;
        }
        if approved && record.moved_at.is_some() {
            record.moved_at = None;
        }
    }
    for &host in moved.iter().filter(|_| !approved) {
        records[host].moved_at = Some(clock.now);
    }
}
