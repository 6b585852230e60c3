//! A head with a standby: it follows, runs the daemon's parts for as long as it leads, and follows again.

use std::sync::Arc;

use anyhow::Result;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use topofleet_common::service::systemd::Watchdog;
use topofleet_topology::Finding;

use super::{
    Sources,
    running::{Reload, Running},
};
use crate::{
    api::Front,
    config::Config,
    core::Reporter,
    standby::{Follower, Term},
    store::SharedStore,
};

pub struct Turns {
    pub follower: Follower,
    pub front: Arc<Front>,
    pub store: SharedStore,
    pub config: watch::Receiver<Arc<Config>>,
    pub reloads: mpsc::Receiver<Reload>,
    pub stop: CancellationToken,
}

impl Turns {
    /// `first` may read standard input, which the sources of later terms cannot.
    pub async fn run(mut self, first: Sources) -> Result<()> {
        let (mut first, mut of_reload) = (Some(first), Vec::new());
        while let Some(mut term) = self.stand_by(&mut of_reload, &mut first).await {
            let (served, is_quiet) = match self.start(&mut term, first.take()).await {
                Ok(mut running) => {
                    let served = self.lead(&mut term, &mut running, &mut of_reload).await;
                    self.front.stand_by();
                    // After a bug nothing more is stored, and the lease runs out.
                    let served = served.inspect_err(|_| term.fence.end())?;
                    if served.is_err() {
                        term.fence.end();
                    }
                    (served, running.stop().await)
                }
                Err(error) => (Err(error), true),
            };
            let ending = term.close(self.follower.seat(), served, is_quiet).await;
            self.follower.resume(ending);
        }
        self.follower.leave().await;
        Ok(())
    }

    /// `None` when the daemon stops.
    async fn stand_by(
        &mut self,
        of_reload: &mut Vec<Finding>,
        first: &mut Option<Sources>,
    ) -> Option<Term> {
        let (mut watchdog, mut elected) =
            (Watchdog::from_environment(), std::pin::pin!(self.follower.stand_by()));
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return None,
                term = &mut elected => return Some(term),
                Some(reload) = self.reloads.recv() => {
                    *first = reload.sources.or(first.take());
                    *of_reload = reload.findings;
                }
                () = watchdog.feed() => {}
            }
        }
    }

    async fn start(&mut self, term: &mut Term, sources: Option<Sources>) -> Result<Running> {
        let config = self.config.borrow().clone();
        let sources =
            sources.map_or_else(|| Sources::new(&config).map(Sources::without_stdin), Ok)?;
        let stored = term.open(self.follower.seat()).await?;
        Running::start(
            self.config.clone(),
            sources,
            (self.store.clone(), stored),
            term.fence.clone(),
        )
        .await
    }

    /// The outer error is a bug's. The inner one says why the term ended before its time.
    async fn lead(
        &mut self,
        term: &mut Term,
        running: &mut Running,
        of_reload: &mut Vec<Finding>,
    ) -> Result<Result<()>> {
        self.front.lead(running.handle.clone(), term.fence.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(self.front.clone().answer_standbys(running.fleet.calls()));
        let (sender, mut findings) = watch::channel(Vec::new());
        let mut serving = std::pin::pin!(term.serve(self.follower.seat(), &sender));
        // Apart from `serving`, since the core may be busy with a plan.
        let (handle, at_start) = (running.handle.clone(), of_reload.clone());
        tasks.spawn(async move {
            handle.report(Reporter::Configuration, at_start).await;
            while findings.changed().await.is_ok() {
                let latest = findings.borrow().clone();
                handle.report(Reporter::Standby, latest).await;
            }
        });
        loop {
            tokio::select! {
                served = &mut serving => return Ok(served),
                () = self.stop.cancelled() => return Ok(Ok(())),
                bug = running.failure() => return Err(bug),
                Some(reload) = self.reloads.recv() => {
                    of_reload.clone_from(&reload.findings);
                    running.reload(reload).await;
                }
            }
        }
    }
}
