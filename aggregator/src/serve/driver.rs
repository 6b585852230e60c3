//! Feeds the core and carries out its effects, on a thread of its own, so that planning never holds
//! up a connection.

use std::{
    path::PathBuf,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use tokio::sync::{broadcast, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use topofleet_common::service::systemd::Watchdog;
use topofleet_topology::slurm::Cluster;

use super::{notify::News, screen::Screen};
use crate::{
    api::Request,
    clock::Clock,
    config::Config,
    core::{
        Commit, Effect, EngineId, Event, Input, Outcome, Reporter, Revision, State, StoreFailure,
    },
    fence::Fence,
    fleet::Fleet,
    sources::sweep,
    store::{self, SharedStore},
};

/// Events taken between two looks at the timers and the commands.
const BATCH: usize = 1024;
const DAMAGE_LOOK: Duration = Duration::from_secs(5);
/// The name under which the store keeps what slurm.conf last said.
pub const LAST_CLUSTER: &str = "slurm-conf";

pub struct Driver {
    pub state: State,
    pub effects: Effects,
    pub screen: Screen,
}

/// The daemon's parts that the core's effects reach.
pub struct Effects {
    pub config: watch::Receiver<Arc<Config>>,
    pub clock: Clock,
    pub store: SharedStore,
    pub fence: Fence,
    pub fleet: Fleet,
    pub sweeps: sweep::Handle,
    pub rescans: watch::Sender<()>,
    pub revisions: watch::Sender<Option<Arc<Revision>>>,
    pub requests: mpsc::WeakSender<Request>,
    pub checkpoint: Option<JoinHandle<()>>,
    /// As it is stored.
    pub last_cluster: Option<Arc<Cluster>>,
    pub news: broadcast::Sender<News>,
}

impl Driver {
    /// When it ends, it closes `revisions`.
    pub fn run(
        mut self,
        mut events: mpsc::Receiver<Event>,
        mut requests: mpsc::Receiver<Request>,
        stop: &CancellationToken,
    ) {
        let runtime = tokio::runtime::Handle::current();
        let (clock, mut watchdog) = (self.effects.clock, Watchdog::from_environment());
        let mut fleet_findings = self.effects.fleet.findings();
        fleet_findings.mark_changed();
        let (mut batch, mut damage_look) = (Vec::with_capacity(BATCH), clock.now());
        while !stop.is_cancelled() {
            if damage_look <= clock.now() {
                damage_look = clock.now() + DAMAGE_LOOK;
                if self.effects.store.lock().check_files().is_err() {
                    self.feed(Input::DatabaseGone);
                }
                self.feed(Input::DamagedCopy(self.effects.damaged_copy()));
            }
            if self.state.wake_at().is_some_and(|at| at <= clock.now()) {
                self.feed(Input::Tick);
            }
            if self.state.snapshot_at() <= clock.now() {
                self.show();
            }
            let next = self.state.wake_at().into_iter().fold(self.state.snapshot_at(), Ord::min);
            let (mut request, mut refusals) = (None, None);
            runtime.block_on(async {
                tokio::select! {
                    Some(arrived) = requests.recv() => request = Some(arrived),
                    1.. = events.recv_many(&mut batch, BATCH) => {}
                    Ok(()) = fleet_findings.changed() => refusals = Some(fleet_findings.borrow().clone()),
                    () = tokio::time::sleep(next.since(clock.now())) => {}
                    () = watchdog.feed() => {}
                    () = stop.cancelled() => {}
                }
            });
            for mut event in batch.drain(..) {
                match &mut event {
                    Event::SourceRead { at, .. } => *at = clock.observed(*at),
                    Event::Engine { engine: EngineId::File(_), status } => {
                        let cluster = status.slurm.as_ref().and_then(|it| it.cluster.as_ref());
                        cluster.into_iter().for_each(|it| self.effects.keep_cluster(it));
                    }
                    _ => {}
                }
                self.feed(Input::Event(event));
            }
            refusals.map(|findings| self.feed(Input::Findings(Reporter::Fleet, findings)));
            if let Some((input, reply)) = request {
                let outcome = self.feed(input);
                self.show();
                let _ = reply.send(outcome.unwrap_or(Ok(0)));
            }
        }
        if self.effects.fence.holds() {
            self.feed(Input::Stop);
        }
        self.effects.finish_checkpoint();
    }

    /// Returns a command's outcome.
    fn feed(&mut self, input: Input) -> Option<Outcome> {
        let (clock, plans, started) = (self.effects.clock, self.state.plans(), Instant::now());
        let (mut outcome, mut took) = (None, None);
        self.state.run(
            input,
            || clock.now(),
            |effect| {
                took.get_or_insert_with(|| started.elapsed());
                self.effects.carry_out(effect, &mut outcome)
            },
        );
        if let Some(took) = took.filter(|_| self.state.plans() > plans) {
            tracing::debug!("planned in {took:?}");
            self.screen.plan_duration = took;
        }
        outcome
    }

    fn show(&mut self) {
        let snapshot = self.state.snapshot(self.effects.clock.now());
        // First, so that the history has every finding that anyone has been shown.
        self.feed(Input::Observed);
        self.screen.show(snapshot);
    }
}

impl Effects {
    fn carry_out(&mut self, effect: Effect, outcome: &mut Option<Outcome>) -> Option<Input> {
        match effect {
            Effect::Store(commit) => return Some(Input::Stored(self.commit(*commit))),
            Effect::Load(number) => {
                let found = self.store.lock().revision(number).map_err(|it| format!("{it:#}"));
                return Some(Input::Loaded(number, found));
            }
            Effect::Publish(revision) => drop(self.revisions.send_replace(Some(revision))),
            Effect::WakeEngines => self.revisions.send_modify(|_| {}),
            Effect::Rescan => {
                self.rescans.send_replace(());
                self.sweeps.rescan();
                self.fleet.probe_all();
            }
            Effect::Probe(nodes) => self.fleet.probe(&nodes),
            Effect::Ports(node, report) => self.sweeps.agent_changed(node, report.as_ref()),
            Effect::RunHook(nodes) => {
                let (config, requests) = (self.config.borrow().clone(), self.requests.clone());
                let fence = self.fence.clone();
                tokio::spawn(async move {
                    let ran = fence.guard(config.hooks.run_left_domain(&nodes)).await?;
                    let ended = Input::HookEnded(nodes, ran.map_err(|error| format!("{error:#}")));
                    requests.upgrade()?.send((ended, oneshot::channel().0)).await.ok()
                });
            }
            Effect::Notify(episodes) => drop(self.news.send(episodes.into())),
            Effect::Checkpoint(checkpoint) => {
                self.finish_checkpoint();
                let folder = self.config.borrow().state_dir.clone();
                self.checkpoint = Some(std::thread::spawn(move || {
                    if let Err(error) = store::write_checkpoint(&folder, *checkpoint) {
                        tracing::warn!("{error:#}");
                    }
                }));
            }
            Effect::Reply(reply) => *outcome = Some(reply),
        }
        None
    }

    fn commit(&mut self, mut commit: Commit) -> Result<(), StoreFailure> {
        if let Some((entry, _)) = &mut commit.revision {
            entry.at = self.clock.to_wall(entry.at);
        }
        for episode in commit.journal.episodes.values_mut() {
            *episode = episode.with_times(|time| self.clock.to_wall(time)).into();
        }
        commit.journal.replacements.iter_mut().for_each(|(at, _)| *at = self.clock.to_wall(*at));
        commit.journal.last_cables.values_mut().for_each(|(at, _)| *at = self.clock.to_wall(*at));
        let (history, mut store) = (self.config.borrow().history, self.store.lock());
        // A head with a standby makes way for it.
        let stored = store.commit(&commit, history).inspect_err(|error| self.fence.fail(error));
        stored.map_err(|error| StoreFailure {
            // Damage twice in a row is the disk's doing, and more copies would only fill it.
            emptied: store::is_damage(&error)
                && (!commit.recovering || store.check_files().is_err())
                && store.start_over(&error).is_ok(),
            cause: format!("{error:#}"),
        })
    }

    /// So that a start while slurm.conf cannot be read changes no published byte.
    fn keep_cluster(&mut self, cluster: &Cluster) {
        if self.last_cluster.as_deref() != Some(cluster) {
            match self.store.lock().keep(LAST_CLUSTER, Some(cluster)) {
                Ok(()) => self.last_cluster = Some(cluster.clone().into()),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }

    fn damaged_copy(&self) -> Option<PathBuf> {
        let folder = self.config.borrow().state_dir.clone();
        store::damaged_copies(&folder).pop()
    }

    fn finish_checkpoint(&mut self) {
        // A panic has been printed, and costs no more than a failed write.
        let _ = self.checkpoint.take().map(JoinHandle::join);
    }
}
