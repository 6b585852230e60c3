//! The parts that run while this aggregator leads, which a single head always does. They are started
//! in order, and stopped in reverse.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use tokio::{
    sync::{broadcast, mpsc, oneshot, watch},
    task::{JoinHandle, JoinSet, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use topofleet_topology::Finding;

use super::{
    Sources,
    driver::{Driver, Effects, LAST_CLUSTER},
    notify::{self, Listener, Queue},
    screen::Screen,
};
use crate::{
    Events,
    api::Handle,
    clock::Clock,
    config::Config,
    core::{Input, Planner, Reporter, State, Stored},
    engines::EngineLink,
    fence::Fence,
    fleet::Fleet,
    sources::sweep,
    store::SharedStore,
};

/// Commands that may wait their turn. More callers wait to send.
const WAITING_REQUESTS: usize = 32;
/// About as many as arrive during one plan of the largest cluster. Beyond it, senders wait.
const WAITING_EVENTS: usize = 8192;
/// Time for an engine to finish a write or to give a lease back, and for a hook to be called.
const GOODBYE: Duration = Duration::from_secs(5);

/// A configuration that has been read again.
pub struct Reload {
    /// `None` if the old one stays in force.
    pub sources: Option<Sources>,
    pub findings: Vec<Finding>,
    /// Dropped once it is in effect.
    pub _done: oneshot::Sender<()>,
}

pub struct Running {
    pub handle: Handle,
    pub fleet: Fleet,
    config: watch::Receiver<Arc<Config>>,
    events: Events,
    rescans: watch::Receiver<()>,
    driver: JoinHandle<()>,
    sources: JoinSet<()>,
    engines: JoinSet<Option<()>>,
    hooks: JoinSet<()>,
    stop: DropGuard,
    /// Makes the hooks store what is still waiting.
    last_call: DropGuard,
}

impl Running {
    pub async fn start(
        current: watch::Receiver<Arc<Config>>,
        sources: Sources,
        (store, stored): (SharedStore, Stored),
        fence: Fence,
    ) -> Result<Self> {
        let config = current.borrow().clone();
        let shared = config.clone();
        let (mut state, clock) = spawn_blocking(move || restore(&shared, stored)).await??;
        let last_cluster: Option<Arc<_>> = store.with(|store| Ok(store.kept(LAST_CLUSTER))).await?;

        let (stop, last_call) = (CancellationToken::new(), CancellationToken::new());
        let (events, inbox) = mpsc::channel(WAITING_EVENTS);
        let (requests, queue) = mpsc::channel(WAITING_REQUESTS);
        let (rescan_sender, rescans) = watch::channel(());
        let fleet = Fleet::start(&config.fleet, &config.state_dir, events.clone())?;
        let inventory = &state.planner().inventory;
        fleet.recall_rented(inventory.rented(), config.settle.restart_grace);
        let sweeps = sweep::spawn(config.sweep.clone(), fleet.clone(), events.clone(), inventory)?;

        let first = state.snapshot(clock.now());
        let (revision_sender, revisions) = watch::channel(first.published.clone());
        let screen = Screen::new(first);
        let (snapshots, freeze) = (screen.snapshots.subscribe(), screen.freeze.subscribe());
        let news = broadcast::Sender::new(notify::WAITING_BATCHES);
        let listeners = [Listener::Command, Listener::Webhook].map(|it| (it, news.subscribe()));
        let orders = screen.orders.subscribe();
        let effects = Effects {
            config: current.clone(),
            clock,
            store: store.clone(),
            fence: fence.clone(),
            fleet: fleet.clone(),
            sweeps,
            rescans: rescan_sender,
            revisions: revision_sender,
            requests: requests.downgrade(),
            checkpoint: None,
            last_cluster: last_cluster.clone(),
            news,
        };
        let (driver, stopped) = (Driver { state, effects, screen }, stop.clone());
        let driver = spawn_blocking(move || driver.run(inbox, queue, &stopped));
        let state_dir = config.state_dir.clone();
        let handle = Handle { snapshots, requests, clock, fleet: Some(fleet.clone()), state_dir };

        let (mut engines, mut hooks) = (JoinSet::new(), JoinSet::new());
        for (listener, news) in listeners {
            let queue = Queue::new(listener, news, current.clone(), handle.clone());
            hooks.spawn(queue.run(store.clone(), fence.clone(), last_call.clone()));
        }
        for engine in config.engines() {
            let link = EngineLink {
                id: engine.id(),
                revisions: revisions.clone(),
                freeze: freeze.clone(),
                orders: orders.clone(),
                events: events.clone(),
                fence: fence.clone(),
                last_cluster: last_cluster.clone(),
            };
            let (work, fence) = (engine.run(link), fence.clone());
            engines.spawn(async move { fence.guard(work).await });
        }
        let sources = sources.spawn(&events, &rescans);
        let (config, stop, last_call) = (current, stop.drop_guard(), last_call.drop_guard());
        Ok(Self {
            handle,
            fleet,
            config,
            events,
            rescans,
            driver,
            sources,
            engines,
            hooks,
            stop,
            last_call,
        })
    }

    pub async fn reload(&mut self, reload: Reload) {
        if let Some(sources) = reload.sources {
            self.sources.shutdown().await;
            let config = self.config.borrow().clone();
            let seed = config.inputs.seed().ok().flatten().map(|(seed, _)| seed);
            let _ = self.handle.send(Input::Reload(config.for_core(seed).into())).await;
            self.sources = sources.spawn(&self.events, &self.rescans);
        }
        self.handle.report(Reporter::Configuration, reload.findings).await;
    }

    /// Ends only if a part has died of a bug, which a restart may get past.
    pub async fn failure(&mut self) -> anyhow::Error {
        loop {
            let ended = tokio::select! {
                ended = &mut self.driver => {
                    ended.context("the core").and(Err(anyhow!("the core ended")))
                }
                Some(ended) = self.engines.join_next() => ended.context("an engine").map(drop),
                Some(ended) = self.hooks.join_next() => ended.context("a hook's queue"),
                Some(ended) = self.sources.join_next() => ended.context("a source"),
            };
            if let Err(error) = ended {
                return error;
            }
        }
    }

    /// Stores what is pending. False if an engine had to be cut short.
    pub async fn stop(mut self) -> bool {
        self.sources.shutdown().await;
        self.fleet.shutdown().await;
        drop(self.stop);
        let _ = self.driver.await;
        let finish = async {
            while self.engines.join_next().await.is_some() {}
            while self.hooks.join_next().await.is_some() {}
        };
        let _ = timeout(GOODBYE, finish).await;
        drop(self.last_call);
        while self.hooks.join_next().await.is_some() {}
        self.engines.is_empty()
    }
}

/// Reads the seed, which blocks.
fn restore(config: &Config, mut stored: Stored) -> Result<(State, Clock)> {
    let clock = Clock::starting_after(stored.time);
    if let Some((_, at)) = &mut stored.published {
        *at = clock.observed(*at);
    }
    for episode in &mut stored.journal.open {
        episode.began = clock.observed(episode.began);
    }
    // A seed that is no longer needed may well be gone.
    let is_new = Planner { ledger: stored.ledger.clone(), ..Planner::default() }.is_new();
    let seed = config.inputs.seed().or_else(|error| if is_new { Err(error) } else { Ok(None) })?;
    let (seed, notes) = seed.unzip();
    notes.iter().flatten().filter(|_| is_new).for_each(|note| tracing::warn!("{note}"));
    Ok((State::new(config.for_core(seed).into(), stored, clock.now()), clock))
}
