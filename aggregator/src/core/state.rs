//! The state machine. Start-up, timers, changes and commands all end in [`State::plan`]: plan, store,
//! publish, and only then look for faults.

use std::{
    collections::{BTreeMap, VecDeque},
    mem::discriminant,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::{Finding, Kind, TopologyPlan, wording::hosts};

use super::{
    Checkpoint, Command, CommandError, Commit, Controls, Effect, Event, Freeze, Input, Planner,
    Revision, Settings, Snapshot, SourceState, StoreFailure, Stored,
    alarms::Alarms,
    commands::{Action, Request},
    gate::{Gate, Withheld},
    hook::{self, HookRuns},
    journal::Journal,
    links::Links,
    planner::Undo,
    quarantine::Quarantine,
    review::Review,
    settle::{Burst, Timers},
    step::{Latest, Published},
    unconfirmed::Unconfirmed,
};

/// The longest time between snapshots, for what changes with no input.
const REFRESH: Duration = Duration::from_secs(5);
/// A plan's timers are not worth more plans than this, however many nodes have one.
const TIMER_GRAIN: Duration = Duration::from_secs(1);

pub struct State {
    settings: Arc<Settings>,
    planner: Planner,
    published: Published,
    unconfirmed: Option<Unconfirmed>,
    latest: Latest,
    timers: Timers,
    alarms: Alarms,
    hook: HookRuns,
    journal: Journal,
    quarantine: Quarantine,
    links: Links,
    connected: Arc<BTreeMap<NodeName, SocketAddr>>,
    storing: Option<Storing>,
    started_at: Timestamp,
    plans: u64,
}

/// A commit that the store has yet to answer for.
#[derive(Default)]
struct Storing {
    /// Without its evidence.
    commit: Commit,
    /// The plan, if it is one that is being published.
    plan: Option<Arc<TopologyPlan>>,
    undo: Option<Undo>,
    is_command: bool,
}

impl State {
    pub fn new(settings: Arc<Settings>, mut stored: Stored, now: Timestamp) -> Self {
        // Nobody was watching in between.
        stored.resume_at(now);
        let Stored {
            inventory,
            ledger,
            controls,
            links,
            published: revision,
            recovering,
            mishap,
            journal,
            time: _,
        } = stored;
        let mut state = Self {
            unconfirmed: mishap.map(|mishap| Unconfirmed::new(mishap, &inventory)),
            planner: Planner { inventory, ledger },
            published: Published { revision, controls, recovering },
            latest: Latest::nothing(now),
            timers: Timers::new(&settings.settle, now),
            alarms: Alarms::default(),
            hook: HookRuns::default(),
            journal: Journal::new(journal),
            quarantine: Quarantine::default(),
            links: Links::new(links, now),
            connected: Arc::default(),
            storing: None,
            started_at: now,
            plans: 0,
            settings: settings.clone(),
        };
        state
            .alarms
            .engines
            .extend(settings.engines.iter().map(|id| (id.clone(), Default::default())));
        state.adopt(settings, "the aggregator started", now);
        state
    }

    /// What stored state shows by itself, for a head that does not lead. No effect is carried out.
    pub fn preview(settings: Arc<Settings>, stored: Stored, now: Timestamp) -> Snapshot {
        let mut state = Self::new(settings, stored, now);
        state.handle(Input::Tick, now);
        state.snapshot(now)
    }

    pub fn planner(&self) -> &Planner {
        &self.planner
    }

    /// How many plans it has made.
    pub fn plans(&self) -> u64 {
        self.plans
    }

    /// When it next needs an [`Input::Tick`].
    pub fn wake_at(&self) -> Option<Timestamp> {
        let timers = &self.timers;
        [timers.plan_at(&self.settings.settle), timers.grace_ends, timers.checkpoint_at()]
            .into_iter()
            .flatten()
            .chain(self.quarantine.store_at())
            .chain(self.links.wake_at(&self.settings.link_health))
            .min()
    }

    /// When the next [`Self::snapshot`] may show something new.
    pub fn snapshot_at(&self) -> Timestamp {
        self.timers.snapshot
    }

    /// Handles an input, and then each answer that `carry_out` has for an effect.
    pub fn run(
        &mut self,
        input: Input,
        now: impl Fn() -> Timestamp,
        mut carry_out: impl FnMut(Effect) -> Option<Input>,
    ) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            inputs.extend(self.handle(input, now()).into_iter().filter_map(&mut carry_out));
        }
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) -> Vec<Effect> {
        // A report shows once it has been planned with.
        if !matches!(
            input,
            Input::Tick
                | Input::Observed
                | Input::Event(Event::AgentReported(_) | Event::Counted(_))
        ) {
            self.timers.show_soon(now);
        }
        match input {
            Input::Event(event) => return Vec::from_iter(self.absorb(event, now)),
            Input::Command(command) => return self.obey(command, now).unwrap_or_else(refusal),
            Input::Tick => return self.tick(now),
            Input::Stored(result) => return self.stored(result, now),
            Input::Loaded(number, found) => {
                return self.roll_back(number, found, now).unwrap_or_else(refusal);
            }
            Input::Stop => {
                let commit = Commit { stops: true, ..Commit::default() };
                let last = Storing { commit, ..Storing::default() };
                return self.checkpoint(now).into_iter().chain(self.store(last, now)).collect();
            }
            Input::HookEnded(nodes, Ok(())) => {
                tracing::info!("ran the left-domain hook for {}", hosts(&nodes));
                let controls = self.hook.settle(&nodes, &self.published.controls);
                return self.store_controls(controls, false, now);
            }
            Input::HookEnded(nodes, Err(cause)) => self.hook.fail(nodes, &cause),
            Input::Reload(settings) => {
                self.adopt(settings, "the configuration was reloaded", now);
                self.timers.evidence_changed(now);
            }
            Input::Findings(reporter, findings) => {
                drop(self.alarms.reported.insert(reporter, findings))
            }
            Input::Observed => return self.tell(now),
            Input::DamagedCopy(copy) => self.alarms.damaged_copy = copy,
            Input::DatabaseGone => return self.store(Storing::default(), now),
        }
        Vec::new()
    }

    /// Takes settings, and drops what is stored of sources that they no longer have.
    fn adopt(&mut self, settings: Arc<Settings>, cause: &str, now: Timestamp) {
        self.timers.starting_ends = now + settings.settle.longest;
        self.planner.inventory.retain_sources(|source, _| settings.expects(source));
        self.planner.inventory.causes.event(cause);
        match settings.seed.as_ref().map(|seed| self.planner.seed(seed)) {
            Some(Err(why)) => self.alarms.seed_unused(&why),
            _ => _ = self.alarms.clear(&Kind::SeedUnused),
        }
        self.settings = settings;
    }

    /// An event that says nothing new causes no plan and no write.
    fn absorb(&mut self, event: Event, now: Timestamp) -> Option<Effect> {
        // Even the same again shows that stored evidence still holds.
        let awaits_word =
            self.unconfirmed.is_some() || self.latest.withheld == Some(Withheld::Reconnecting);
        if awaits_word && matches!(event, Event::AgentReported(_) | Event::SourceRead { .. }) {
            self.timers.evidence_changed(now);
        }
        let (inventory, mut effect) = (&mut self.planner.inventory, None);
        let changed = match event {
            Event::AgentConnected { node, address } => {
                Arc::make_mut(&mut self.connected).insert(node.clone(), address);
                inventory.set_silence(&node, None)
            }
            Event::AgentDisconnected(node) => {
                Arc::make_mut(&mut self.connected).remove(&node);
                effect = Some(Effect::Ports(node.clone(), None));
                inventory.set_silence(&node, Some(now))
            }
            Event::AgentReported(sections) => {
                let tells_of_ports = sections.rdma.is_some() || sections.neighbours.is_some();
                let node = (tells_of_ports || sections.instance().is_some())
                    .then(|| sections.node.clone());
                let changed = inventory.take_report(sections, now);
                let whole = node.and_then(|node| inventory.agents().get_key_value(&node));
                effect = whole
                    .map(|(node, agent)| Effect::Ports(node.clone(), Some(agent.report.clone())));
                changed
            }
            Event::Counted(counters) => {
                self.links.take(counters, &self.latest.plan, now);
                false
            }
            // A source that a reload removed may have had one more answer on its way.
            Event::SourceRead { source, content, at } => {
                self.settings.expects(&source)
                    && inventory.take_reading(source.clone(), content, at)
                        | inventory.renew(&source, at, |it| self.settings.measures(it))
            }
            Event::SourceComplained { source, text } => {
                self.alarms.complaints.insert(source, text);
                false
            }
            Event::SourceFailed { source, error } => {
                self.alarms.complaints.remove(&source);
                self.settings.expects(&source) && inventory.take_failure(source, error)
            }
            Event::SourceRemoved(gone) => {
                inventory.retain_sources(|source, _| *source != gone);
                true
            }
            Event::Services(scheduler, services) => {
                self.quarantine.take_report(scheduler, services);
                false
            }
            Event::Engine { engine, status } => {
                self.alarms.take_status(engine, status, now);
                false
            }
        };
        if changed {
            self.timers.evidence_changed(now);
        }
        effect
    }

    fn tick(&mut self, now: Timestamp) -> Vec<Effect> {
        if let Some(quarantine) = self.quarantine.take_unstored() {
            let controls = Controls { quarantine, ..self.published.controls.clone() };
            return self.store_controls(controls, false, now);
        }
        if self.timers.grace_ends.take_if(|end| *end <= now).is_some() {
            // Agents that have not come back since the start have been silent since then.
            let inventory = &mut self.planner.inventory;
            let missing =
                inventory.agents().keys().filter(|node| !self.connected.contains_key(*node));
            let mut changed = self.published.recovering || self.latest.withheld.is_some();
            for node in missing.cloned().collect::<Vec<_>>() {
                changed |= inventory.set_silence(&node, Some(self.started_at));
            }
            if changed {
                self.timers.evidence_changed(now);
            }
        }
        let plan = (self.plans > 0).then_some(&*self.latest.plan);
        if self.links.advance(plan, &self.settings.link_health, now) {
            self.timers.show_soon(now);
        }
        if self.timers.plan_at(&self.settings.settle).is_some_and(|at| at <= now) {
            // A failure has become a finding.
            return self.plan(Request::default(), now).unwrap_or_default();
        }
        if self.links.take_save(now) {
            return self.store(Storing::default(), now);
        }
        let due = self.timers.checkpoint_at().is_some_and(|at| at <= now);
        Vec::from_iter(due.then(|| self.checkpoint(now)).flatten())
    }

    fn checkpoint(&mut self, time: Timestamp) -> Option<Effect> {
        self.timers.checkpoint.take()?;
        let (revision, _) =
            self.published.revision.clone().filter(|_| self.unconfirmed.is_none())?;
        let (ledger, controls) = (self.planner.ledger.clone(), self.published.controls.clone());
        Some(Effect::Checkpoint(Checkpoint { time, revision, ledger, controls }.into()))
    }

    fn obey(&mut self, command: Command, now: Timestamp) -> Result<Vec<Effect>, CommandError> {
        let Published { controls, .. } = &self.published;
        let done = Effect::Reply(Ok(controls.last_silence_id));
        Ok(match command.decide(controls, self.published.number(), &self.latest, now)? {
            Action::Rescan => {
                // It also forgives a failed hook.
                let failed = self.hook.failure.take();
                let controls = failed.map(|failed| self.hook.settle(&failed.nodes, controls));
                let mut effects = vec![Effect::Rescan, Effect::WakeEngines, done];
                effects.extend(
                    controls.into_iter().flat_map(|new| self.store_controls(new, false, now)),
                );
                effects
            }
            Action::WakeEngines => vec![Effect::WakeEngines, done],
            Action::Plan(request) => self.plan(request, now)?,
            Action::Store(controls) => self.store_controls(controls, true, now),
            // It would end the wait for the sources and agents.
            Action::RollBackTo(number) => match self.gate(now).unconfirmed {
                Some(why @ Withheld::Restored(_)) => {
                    return Err(CommandError::Refused(why.reason()));
                }
                _ => vec![Effect::Load(number)],
            },
        })
    }

    fn roll_back(
        &mut self,
        number: u64,
        found: Result<Option<Revision>, String>,
        now: Timestamp,
    ) -> Result<Vec<Effect>, CommandError> {
        let not_kept =
            format!("revision {number} is not kept; `topofleet history` lists those that are");
        let earlier =
            found.map_err(CommandError::Failed)?.ok_or(CommandError::NotFound(not_kept))?;
        let frozen = Some(Freeze::new(now, format!("rolled back to revision {number}")));
        let controls = Some(Controls {
            frozen,
            rolled_back_to: Some(number),
            ..self.published.controls.clone()
        });
        let revision = Some(self.published.after(
            earlier.topology,
            format!("topofleet rollback {number}"),
            now,
        ));
        let commit = Commit { controls, revision, ..Commit::default() };
        Ok(self.store(Storing { commit, is_command: true, ..Storing::default() }, now))
    }

    fn plan(&mut self, request: Request, now: Timestamp) -> Result<Vec<Effect>, CommandError> {
        let Request { command, edit, mut controls, approved } = request;
        let undo = edit.map(|edit| {
            self.planner.edit(&edit, &self.latest.plan, |agent| self.connected.contains_key(agent))
        });
        let undo = undo.transpose().map_err(CommandError::NotFound)?;
        command.iter().for_each(|command| tracing::info!("{command}"));
        let burst = self.timers.burst.take();
        let mut settings = self.settings.topology.clone();
        settings.hold_first_publication = self.published.revision.is_none();
        let Some(mut next) = self.latest.next(&self.planner, settings, now) else {
            undo.into_iter().for_each(|undo| self.planner.undo(undo));
            self.timers.plan = None;
            self.alarms.internal_error();
            return Err(CommandError::Failed(
                "a bug in topofleet stopped the plan; its log has the details".into(),
            ));
        };
        self.plans += 1;
        let plan = next.plan.clone();
        next.withheld = self.gate(now).judge(&plan, approved);
        if next.withheld.is_none()
            && !approved
            && self.gate(now).awaits_sweep(&plan)
            && self.timers.await_sweep(&self.settings.settle, now)
        {
            next.withheld = Some(Withheld::Starting(vec!["the fabric".into()]));
        }

        let held = controls.as_ref().unwrap_or(&self.published.controls);
        let publishes = next.withheld.is_none() && held.frozen.is_none();
        let mut effects = Vec::new();
        // A plan is put off, once in a burst, until a tray's peers have probed too.
        let mut burst = burst.unwrap_or(Burst::new(now));
        if publishes
            && command.is_none()
            && self.published.revision.is_some()
            && plan.peers_to_probe.iter().any(|peer| self.connected.contains_key(peer))
            && burst.await_probes(now)
        {
            effects.push(Effect::Probe(plan.peers_to_probe.clone()));
            if !self.settings.settle.probe_wait.is_zero() {
                self.timers.burst = Some(burst);
                return Ok(effects);
            }
        }

        // A plan that is kept back leaves no trace, so that the states which a cluster passes
        // through during maintenance cost it no names.
        let mut commit = Commit { ledger: Some(next.basis.clone()), ..Commit::default() };
        if publishes {
            commit.ledger = Some(plan.ledger.clone());
            let awaiting_hook = hook::owed(&plan, held, self.settings.has_hook);
            if awaiting_hook != held.awaiting_hook {
                controls = Some(Controls { awaiting_hook, ..held.clone() });
            }
            let is_unsettled = self.published.recovering || self.unconfirmed.is_some();
            if self.published.topology() != Some(&plan.topology) || is_unsettled {
                let cause = self.planner.inventory.causes.describe(command.as_deref());
                commit.revision = Some(self.published.after(plan.topology.clone(), cause, now));
            }
        }
        commit.controls = controls;
        self.note(next, now);
        let (plan, is_command) = (publishes.then_some(plan), command.is_some());
        effects.extend(self.store(Storing { commit, plan, undo, is_command }, now));
        Ok(effects)
    }

    fn gate(&self, now: Timestamp) -> Gate<'_> {
        Gate {
            settings: &self.settings,
            inventory: &self.planner.inventory,
            ledger: &self.planner.ledger,
            published: self.published.topology(),
            starting: now < self.timers.starting_ends,
            recovering: self.published.recovering,
            in_grace: self.timers.grace_ends.is_some(),
            unconfirmed: self.unconfirmed.as_ref().and_then(|unconfirmed| {
                unconfirmed.reason(&self.planner.inventory, self.timers.grace_ends.is_some())
            }),
        }
    }

    /// Makes a plan the latest, whether or not it can be stored.
    fn note(&mut self, next: Latest, now: Timestamp) {
        let starting = matches!(next.withheld, Some(Withheld::Starting(_)));
        let timers =
            next.plan.wake_at.into_iter().chain(starting.then_some(self.timers.starting_ends));
        self.timers.plan = timers.min().map(|at| at.max(now + TIMER_GRAIN));
        let before = self.latest.withheld.as_ref().map(discriminant);
        if let Some(why) = next.withheld.as_ref().filter(|why| Some(discriminant(*why)) != before) {
            tracing::info!("not publishing yet: {}", why.reason());
        }
        self.alarms.clear(&Kind::InternalError);
        self.timers.snapshot = now;
        self.links.plan_changed();
        self.latest = next;
    }

    fn store_controls(
        &mut self,
        controls: Controls,
        is_command: bool,
        now: Timestamp,
    ) -> Vec<Effect> {
        let commit = Commit { controls: Some(controls), ..Commit::default() };
        self.store(Storing { commit, is_command, ..Storing::default() }, now)
    }

    /// Asks for the evidence that changed to be stored, with whatever else is given.
    fn store(&mut self, mut storing: Storing, now: Timestamp) -> Vec<Effect> {
        let Published { controls: held, recovering, .. } = &self.published;
        let commit = &mut storing.commit;
        // A new database needs the controls, whether or not they change.
        commit.controls = commit.controls.take().or_else(|| recovering.then(|| held.clone()));
        (commit.time, commit.recovering) = (now, *recovering);
        let (evidence, journal) = (self.planner.inventory.unsaved(), self.journal.unsaved.clone());
        let whole = Commit { evidence, journal, links: self.links.unsaved(), ..commit.clone() };
        self.storing = Some(storing);
        vec![Effect::Store(whole.into())]
    }

    fn stored(&mut self, result: Result<(), StoreFailure>, now: Timestamp) -> Vec<Effect> {
        let Some(Storing { commit, plan, undo, is_command }) = self.storing.take() else {
            return Vec::new();
        };
        self.timers.stored(result.is_ok(), now);
        if let Err(StoreFailure { cause, emptied }) = result {
            undo.into_iter().for_each(|undo| self.planner.undo(undo));
            // Memory has all but the history.
            if emptied {
                self.planner.inventory.mark_all_unsaved();
                self.journal.mark_all_unsaved();
                self.links.mark_all_unsaved();
                self.published.recovering = true;
                // The checkpoint may have gone with it.
                self.timers.record_changed(now);
            }
            self.alarms.store_failed(&cause);
            return if is_command { refusal(CommandError::Failed(cause)) } else { Vec::new() };
        }
        if self.alarms.clear(&Kind::StoreFailed) {
            tracing::info!("the database can be written again");
        }
        let Planner { inventory, ledger } = &mut self.planner;
        inventory.mark_saved();
        self.journal.mark_saved();
        self.links.mark_saved();
        if self.published.take(&commit) {
            self.timers.record_changed(now);
        }
        self.unconfirmed.take_if(|_| commit.revision.is_some());
        if let Some((_, revision)) = &commit.revision {
            self.timers.let_engines_go_first(revision.topology.nodes.len(), now);
        }
        commit.ledger.into_iter().for_each(|stored| *ledger = stored);
        let mut effects =
            Vec::from_iter(commit.revision.map(|(_, revision)| Effect::Publish(revision)));
        if let Some(plan) = plan {
            inventory.causes = Default::default();
            let owed = self.hook.start(&self.published.controls);
            effects.extend((!owed.is_empty()).then_some(Effect::RunHook(owed)));
            if plan.expired_agents.iter().filter_map(|node| inventory.remove_agent(node)).count()
                > 0
            {
                self.timers.evidence_changed(now);
            }
        }
        effects.extend(
            is_command.then_some(Effect::Reply(Ok(self.published.controls.last_silence_id))),
        );
        effects
    }

    fn tell(&mut self, now: Timestamp) -> Vec<Effect> {
        let news = self.journal.tell(&self.published.controls.at(now).silences, now);
        // After a failure, the next try to store a plan takes the journal along.
        let is_due = !self.journal.unsaved.is_empty() && !self.alarms.has(&Kind::StoreFailed);
        let mut effects = if is_due { self.store(Storing::default(), now) } else { Vec::new() };
        effects.extend((!news.is_empty()).then_some(Effect::Notify(news)));
        effects
    }

    pub fn snapshot(&mut self, now: Timestamp) -> Snapshot {
        let Controls { silences, frozen, .. } = self.published.controls.at(now);
        self.timers.is_put_off = false;
        self.timers.snapshot =
            silences.iter().map(|silence| silence.expires_at).fold(now + REFRESH, Ord::min);
        let mut findings = self.latest.findings().map(Vec::from).unwrap_or_else(|| {
            self.alarms.internal_error();
            Vec::new()
        });
        let sources = self.planner.inventory.readings();
        findings
            .extend(self.links.findings(&self.latest.plan, |source| sources.contains_key(source)));
        let links = self.links.histories();
        let review = Review {
            settings: &self.settings,
            planner: &self.planner,
            published: &self.published,
            latest: &self.latest,
            timers: &self.timers,
            alarms: &self.alarms,
            has_planned: self.plans > 0,
            started_at: self.started_at,
            now,
        };
        findings.extend(review.own_findings().chain(self.hook.failure.clone()));
        let quarantine = Arc::new(review.quarantine(&mut self.quarantine, &findings));
        findings.extend(quarantine.findings(&self.settings));
        Finding::collate(&mut findings);
        self.latest.plan.weigh_uplinks(&mut findings);
        let findings = findings.into();
        review.record(&mut self.journal, &findings);
        let due = quarantine.nodes.values().filter_map(|entry| entry.due);
        self.timers.snapshot = due.fold(self.timers.snapshot, Ord::min);
        let Self {
            settings, planner: Planner { inventory, .. }, published, latest, alarms, ..
        } = &*self;
        let revision = published.revision.as_ref().filter(|_| self.unconfirmed.is_none());
        Snapshot {
            generation: 0,
            started_at: self.started_at,
            plan: latest.plan.clone(),
            planned_at: latest.at,
            plan_duration: Duration::ZERO,
            plans: self.plans,
            published: revision.map(|(revision, _)| revision.clone()),
            published_at: revision.map(|&(_, at)| at),
            withheld: latest.withheld.as_ref().map(Withheld::reason),
            awaiting_approval: latest.awaits_approval(),
            findings,
            began: self.journal.began.clone(),
            silences,
            links,
            connected: self.connected.clone(),
            sources: SourceState::all(settings, inventory, &alarms.complaints),
            engines: alarms.engines.clone(),
            frozen,
            quarantine,
            ready: self.plans > 0 && revision.is_some() && !alarms.has(&Kind::StoreFailed),
            settings: latest.settings.clone(),
            basis: latest.basis.clone(),
        }
    }
}

fn refusal(error: CommandError) -> Vec<Effect> {
    vec![Effect::Reply(Err(error))]
}
