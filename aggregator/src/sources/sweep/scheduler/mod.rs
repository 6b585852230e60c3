//! Decides who sweeps what and when. No I/O and no clock: `now` is the time since its start.

mod record;
mod results;
mod silent;
mod timer;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
    time::Duration,
};

use topofleet_common::{Guid, NodeName, NodeSet, wire::SweepRequest};

use self::{record::Record, silent::Silent, timer::Timer};
use super::{
    Config,
    agents::{LivePort, Sections, Skipped},
    fabrics::Fabrics,
};
use crate::core::{Content, Event, FabricId, Reading, SourceId};

const SECOND: Duration = Duration::from_secs(1);
/// Switches that come up one by one cause a sweep no more often than this.
const LEAST_GAP: Duration = Duration::from_secs(15);
/// After a start, agents have this long to reconnect, so that their ports can be skipped.
const WARM_UP: Duration = Duration::from_secs(60);
/// A fabric with no agent to ask is a failed source after the first, and forgotten after the second.
const ORPHAN_SHOWN: Duration = Duration::from_secs(600);
const ORPHAN_KEPT: Duration = Duration::from_secs(14 * 86_400);
/// Far above rails plus storage. Unrecognised NVLink bridges would otherwise add one for each node.
const MOST_FABRICS: usize = 64;
/// Bounds the memory of results in transit.
const MOST_AT_ONCE: usize = 4;

/// A sweep that has been asked for.
#[derive(Debug)]
pub struct Job {
    pub node: NodeName,
    /// `None`: a fabric that may be new.
    fabric: Option<FabricId>,
    /// The switch that its agent is on.
    switch: Option<Guid>,
    port: Guid,
    skipped: Skipped,
    /// Skipped too, but nothing is known of them.
    resting: Silent,
}

#[derive(Default)]
pub struct Scheduler {
    config: Config,
    allowed: Option<NodeSet>,
    agents: HashMap<NodeName, Sections>,
    record: Record,
    busy: HashSet<NodeName>,
    fabrics: Fabrics,
    timers: BTreeMap<FabricId, Timer>,
    /// The search for fabrics that are not known yet.
    search: Timer,
    search_failed: bool,
    /// Unknown switches that have already hastened the search.
    strangers: HashSet<Guid>,
    events: Vec<Event>,
}

impl Scheduler {
    pub fn new(
        config: &Config,
        allowed: Option<Vec<NodeName>>,
        sources: &BTreeMap<SourceId, Reading>,
    ) -> Self {
        let allowed = allowed.map(NodeSet::from_iter);
        let mut this = Self { config: config.clone(), allowed, ..Self::default() };
        let mut stored: Vec<_> = sources.iter().collect();
        stored.sort_by_key(|(_, reading)| reading.said_at);
        let due = Some(WARM_UP.min(config.interval));
        for (source, reading) in stored {
            if let (SourceId::Sweep(Some(name)), Content::Fabric(data)) = (source, &reading.content)
            {
                this.fabrics.set(name, Some(data.clone()));
                this.timers.insert(name.clone(), Timer { due, ..Timer::default() });
            }
        }
        this
    }

    /// `None`: it has disconnected. This looks at that one agent only, so a storm is cheap.
    pub fn agent_changed(&mut self, node: NodeName, sections: Option<Sections>, now: Duration) {
        let Some(newer) = sections else { return drop(self.agents.remove(&node)) };
        let (settled, allowed) = (now + self.config.settle, self.may_sweep(&node));
        let sections = self.agents.entry(node).insert_entry(newer).into_mut();
        for port in sections.live_ports() {
            let known = self.fabrics.of(port.landmark()).and_then(|name| self.timers.get_mut(name));
            let hastens = match (known, port.attached) {
                (Some(timer), _) if timer.orphaned_at.is_some() && allowed => Some(timer),
                (Some(_), _) => None,
                (None, Some(at)) => self.strangers.insert(at.switch).then_some(&mut self.search),
                // A port that cannot see its switch is no reason to end a back-off.
                (None, None) => Some(&mut self.search).filter(|search| search.due.is_none()),
            };
            if let Some(timer) = hastens {
                timer.soon(settled, LEAST_GAP);
            }
        }
    }

    pub fn rescan(&mut self, now: Duration) {
        for timer in self.timers.values_mut().chain([&mut self.search]) {
            timer.thorough = true;
            timer.soon(now, SECOND);
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        mem::take(&mut self.events)
    }

    /// The timers that may fire. The search waits for running sweeps, which may find what it seeks.
    fn waiting(&self) -> impl Iterator<Item = (Duration, Option<&FabricId>)> {
        let known = self.timers.iter().map(|(name, timer)| (timer, Some(name)));
        let search = self.busy.is_empty().then_some((&self.search, None));
        let free = known
            .chain(search)
            .filter(|(timer, _)| !timer.running && self.busy.len() < MOST_AT_ONCE);
        free.filter_map(|(timer, name)| Some((timer.due?, name)))
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.waiting().map(|(due, _)| due).min()
    }

    /// The next sweep to ask for, if one is due. Hand it back to [`Self::finish`].
    pub fn start(&mut self, now: Duration) -> Option<(Job, SweepRequest)> {
        loop {
            let due = self.waiting().filter(|&(due, _)| due <= now);
            let fabric = due.min_by_key(|&(due, name)| (name.is_none(), due))?.1.cloned();
            self.timer(fabric.as_ref()).due = None;
            if fabric.is_none() {
                self.list_strangers();
            }
            let Some((node, port, switch)) = self.choose(fabric.as_ref()) else {
                match fabric {
                    Some(name) => self.orphaned(&name, now),
                    None => self.nothing_to_search(now),
                }
                continue;
            };
            if self.busy.contains(&node) {
                self.timer(fabric.as_ref()).due_by(now + SECOND);
                continue;
            }
            self.busy.insert(node.clone());
            let timer = self.timer(fabric.as_ref());
            (timer.running, timer.started_at, timer.orphaned_at) = (true, Some(now), None);
            let thorough = mem::take(&mut timer.thorough);
            let resting = if thorough { Silent::default() } else { timer.silent.resting() };
            let skipped = self.skipped(fabric.as_ref());
            let request = SweepRequest { port, skip: skipped.list(resting.ports()) };
            return Some((Job { node, fabric, switch, port, skipped, resting }, request));
        }
    }

    fn timer(&mut self, fabric: Option<&FabricId>) -> &mut Timer {
        match fabric {
            Some(name) => self.timers.entry(name.clone()).or_default(),
            None => &mut self.search,
        }
    }

    fn may_sweep(&self, node: &NodeName) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.has(node))
    }

    /// The live ports on a fabric, or with `None` on no known one.
    fn ports_on(
        &self,
        fabric: Option<&FabricId>,
    ) -> impl Iterator<Item = (&NodeName, LivePort<'_>)> {
        let all = self
            .agents
            .iter()
            .flat_map(|(node, agent)| agent.live_ports().map(move |port| (node, port)));
        all.filter(move |(_, port)| self.fabrics.of(port.landmark()) == fabric)
    }

    fn list_strangers(&mut self) {
        self.strangers =
            self.ports_on(None).filter_map(|(_, port)| Some(port.attached?.switch)).collect();
    }

    /// An agent, its port, and that port's switch.
    fn choose(&self, fabric: Option<&FabricId>) -> Option<(NodeName, Guid, Option<Guid>)> {
        if fabric.is_none() && self.timers.len() >= MOST_FABRICS {
            tracing::warn!("{MOST_FABRICS} fabrics are being swept, so no other is looked for");
            return None;
        }
        let last = fabric.and_then(|name| self.timers.get(name)?.sweeper.as_ref());
        let allowed = self.ports_on(fabric).filter(|(node, _)| self.may_sweep(node));
        let (node, port) = allowed.min_by_key(|&(node, ref port)| {
            (
                port.attached.is_none(),
                self.record.rank(node, port.attached.map(|at| at.switch)),
                self.busy.contains(node),
                Some(node) != last,
                node,
                port.guid,
            )
        })?;
        Some((node.clone(), port.guid, port.attached.map(|at| at.switch)))
    }

    /// An unknown switch may turn out to be part of any fabric, so a search skips every host port.
    fn skipped(&self, fabric: Option<&FabricId>) -> Skipped {
        let elsewhere = |port: &LivePort| {
            fabric
                .zip(self.fabrics.of(port.landmark()))
                .is_some_and(|(ours, theirs)| ours != theirs)
        };
        let claims = self.agents.iter().flat_map(|(node, agent)| {
            let ports = agent.live_ports().filter(|port| !elsewhere(port));
            ports.filter_map(|port| agent.endpoint(node, &port))
        });
        Skipped::new(claims.collect())
    }

    fn orphaned(&mut self, name: &FabricId, now: Duration) {
        let timer = self.timer(Some(name));
        let orphaned_for = now - *timer.orphaned_at.get_or_insert(now);
        timer.due_by(now + ORPHAN_SHOWN);
        if orphaned_for >= ORPHAN_KEPT {
            self.forget(name);
        } else if orphaned_for >= ORPHAN_SHOWN {
            self.fail(Some(name), "no connected agent that may sweep is on this fabric".into());
        }
    }

    fn nothing_to_search(&mut self, now: Duration) {
        self.search.failures = 0;
        if mem::take(&mut self.search_failed) {
            self.events.push(Event::SourceRemoved(SourceId::Sweep(None)));
        }
        // Only agents that may not sweep see these switches, but a known fabric may have grown.
        if !self.strangers.is_empty() {
            self.timers.values_mut().for_each(|timer| timer.soon(now, LEAST_GAP));
            self.search.due_by(now + self.config.interval);
        }
    }

    fn forget(&mut self, name: &FabricId) {
        self.timers.remove(name);
        self.fabrics.set(name, None);
        self.events.push(Event::SourceRemoved(SourceId::Sweep(Some(name.clone()))));
    }

    fn fail(&mut self, fabric: Option<&FabricId>, error: String) {
        self.search_failed |= fabric.is_none();
        self.events.push(Event::SourceFailed { source: SourceId::Sweep(fabric.cloned()), error });
    }
}
