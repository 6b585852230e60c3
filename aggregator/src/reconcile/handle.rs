//! How the rest of the daemon reads the loop's state and gives it commands.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot, watch};
use topofleet_common::{NodeName, Timestamp};

use super::{Entry, Reconciler, Silence, Snapshot};
use crate::{clock::Clock, config::Config, engines::Revision, fleet::Fleet, store::Store};

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The command makes no sense in the present state.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

pub(super) type Job = Box<dyn FnOnce(&mut Reconciler) + Send>;
pub(super) type Outcome<T = ()> = Result<T, CommandError>;

/// Each command returns once it is stored and a snapshot shows its effect.
#[derive(Clone)]
pub struct Handle {
    pub(super) snapshots: watch::Receiver<Arc<Snapshot>>,
    pub(super) jobs: mpsc::Sender<Job>,
    pub(super) clock: Clock,
    pub(super) fleet: Fleet,
    pub(super) state_dir: PathBuf,
}

impl Handle {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.clone()
    }

    /// The clock of a snapshot's times. Show them through [`Clock::to_wall`].
    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn agents_connected(&self) -> usize {
        self.fleet.connected_count()
    }

    /// Asks every source and agent to look again. It does not wait for their answers.
    pub async fn rescan(&self) -> Outcome {
        self.ask(Reconciler::rescan).await
    }

    /// Makes each engine check its scheduler now.
    pub async fn wake_engines(&self) -> Outcome {
        self.ask(Reconciler::wake_engines).await
    }

    pub async fn approve(&self) -> Outcome {
        self.ask(Reconciler::approve).await
    }

    /// Forgets all of the nodes, or none if one is unknown.
    pub async fn forget(&self, nodes: Vec<NodeName>) -> Outcome {
        self.ask(move |state| state.forget(&nodes)).await
    }

    pub async fn repack(&self) -> Outcome {
        self.ask(Reconciler::repack).await
    }

    pub async fn freeze(&self, reason: String) -> Outcome {
        self.ask(move |state| state.freeze(reason)).await
    }

    pub async fn resume(&self) -> Outcome {
        self.ask(Reconciler::resume).await
    }

    /// Publishes an earlier topology (by default the one before) as a new revision, and freezes.
    pub async fn rollback(&self, number: Option<u64>) -> Outcome {
        self.ask(move |state| state.rollback(number)).await
    }

    /// Adds a silence, whose id and times are set here, and returns the id.
    pub async fn silence(&self, silence: Silence, duration: Duration) -> Outcome<u64> {
        self.ask(move |state| state.silence(silence, duration)).await
    }

    pub async fn unsilence(&self, id: u64) -> Outcome {
        self.ask(move |state| state.unsilence(id)).await
    }

    /// Takes a configuration that was read again, or keeps the old one and shows why.
    /// `unapplied` names the changed parts that need a restart.
    pub async fn reconfigure(
        &self,
        config: anyhow::Result<Arc<Config>>,
        unapplied: Vec<&'static str>,
    ) -> Outcome {
        self.ask(move |state| {
            state.reconfigure(config, &unapplied);
            Ok(())
        })
        .await
    }

    /// The newest entries, or the newest of those numbered below `before`.
    pub async fn history(&self, limit: usize, before: Option<u64>) -> Outcome<Vec<Entry>> {
        self.read(move |store| store.history(limit, before)).await
    }

    /// `None` if there never was one of that number, or its topology is no longer kept.
    pub async fn revision(&self, number: u64) -> Outcome<Option<Revision>> {
        self.read(move |store| store.revision(number)).await
    }

    /// Reads on a connection of its own, so that no number of readers can hold up a publication.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Store) -> anyhow::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let folder = self.state_dir.clone();
        let answer = tokio::task::spawn_blocking(move || query(&Store::read_only(&folder)?));
        Ok(answer.await.map_err(anyhow::Error::from)??)
    }

    async fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Reconciler) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |state| {
            let outcome = command(state);
            state.show();
            let _ = reply.send(outcome);
        });
        // A failed send drops `reply`, which the wait below reports.
        let _ = self.jobs.send(job).await;
        answer.await.map_err(|_| anyhow::anyhow!("the aggregator is stopping"))?
    }
}
