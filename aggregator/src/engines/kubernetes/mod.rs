//! Keeps a Kubernetes cluster current. Each engine is a task of its own; they share the Nodes, the
//! Lease and the rate limit.

mod client;
mod cluster;
mod config;
mod credentials;
mod findings;
mod hypernodes;
mod labels;
mod lease;
mod manifests;
mod mirror;
mod nfd;
mod nodes;
mod objects;
mod ownership;
mod pass;
mod quarantine;
mod removal;
mod slinky;
mod status;
mod token;
mod topologies;
mod worker;
mod write;
mod writer;

use std::{path::PathBuf, sync::Arc, time::Duration};

use backon::Retryable;
pub use config::{Config, Engine, Mode, Preset, TierLabels};
pub use manifests::manifests;
pub use quarantine::release;
pub use removal::remove;
use tokio::{sync::mpsc, task::JoinSet, time::sleep};
use topofleet_common::service::backoff;

use self::{client::Client, cluster::Cluster, lease::Leadership, worker::Worker};
use super::EngineLink;
use crate::core::{EngineId, EngineStatus, Scheduler, SourceId};

/// The `[kubernetes]` table, and the state folder, whose authority makes the join token.
pub struct Configured(pub Config, pub PathBuf);

impl super::Engine for Configured {
    fn id(&self) -> EngineId {
        EngineId::Scheduler(Scheduler::Kubernetes)
    }

    fn source(&self) -> Option<SourceId> {
        self.0.source_labels().next().map(|_| nodes::source())
    }

    fn run(self: Box<Self>, link: EngineLink) -> futures::future::BoxFuture<'static, ()> {
        Box::pin(run(self.0, self.1, link))
    }
}

/// Runs the engines until the daemon stops.
pub async fn run(config: Config, state_dir: PathBuf, link: EngineLink) {
    let mut revisions = link.revisions.clone();
    let stopped = async { while revisions.changed().await.is_ok() {} };
    tokio::pin!(stopped);
    let client = tokio::select! {
        client = connect(&config, &link) => client,
        () = &mut stopped => return,
    };
    let client = client.behind(link.fence.clone());
    let cluster = Cluster::new(config, client, link.revisions.clone(), link.freeze.clone());
    let engines = cluster.config.engines();

    let mut tasks = JoinSet::new();
    tasks.spawn(cluster.nodes.clone().run(cluster.client.clone()));
    tasks.spawn(follow_credentials(cluster.clone()));
    tasks.spawn(nodes::report(cluster.clone(), link.clone()));
    let leased = !cluster.config.dry_run && engines.iter().any(|&(_, mode)| mode != Mode::DryRun);
    tasks.spawn(hold_lease(cluster.clone(), leased, link.clone()));
    let (sender, reports) = mpsc::channel(Engine::ALL.len());
    tasks.spawn(quarantine::run(cluster.clone(), link.clone(), sender.clone()));
    for &(engine, mode) in &engines {
        tasks.spawn(Worker::start(&cluster, engine, mode).run(sender.clone()));
    }
    if let Some(name) = cluster.config.token_secret.clone() {
        tasks.spawn(token::run(cluster.clone(), name, state_dir, sender.clone()));
    }
    tokio::select! {
        () = stopped => {}
        () = status::report(&cluster.config, &link, reports) => {}
        // A task ends only by a panic. Passing it on stops the daemon, so that no engine is lost unseen.
        Some(Err(error)) = tasks.join_next() => if let Ok(panic) = error.try_into_panic() {
            std::panic::resume_unwind(panic);
        }
    }
    tasks.shutdown().await;
    if leased || cluster.lease.leadership.borrow().is_leader() {
        cluster.lease.release().await;
    }
}

/// Credentials that are missing now may be mounted later.
async fn connect(config: &Config, link: &EngineLink) -> Client {
    let attempt = || async {
        let result = Client::new(config).await;
        if let Err(error) = &result {
            let (summary, findings) =
                ("no credentials".into(), vec![findings::no_credentials(error)]);
            link.report(EngineStatus { summary, findings, ..EngineStatus::default() }).await;
        }
        result
    };
    let pauses = backoff(Duration::from_secs(1), Duration::from_secs(10));
    attempt.retry(pauses).await.expect("the attempts have no end")
}

/// Renews a plugin's credential, and while the server is of no use, takes up a mended kubeconfig.
async fn follow_credentials(cluster: Arc<Cluster>) {
    let mut logged = None;
    loop {
        sleep(Duration::from_secs(5)).await;
        let lease_fails = matches!(*cluster.lease.leadership.borrow(), Leadership::Failed(_));
        if lease_fails || cluster.nodes.resource().is_err() || cluster.client.needs_renewal() {
            let reloaded = cluster.client.reload(&cluster.config).await;
            let error = reloaded.err().map(|error| format!("{error:#}"));
            if let Some(new) = error.as_ref().filter(|_| error != logged) {
                tracing::warn!("Kubernetes: the credentials stay as they were: {new}");
            }
            logged = error;
        }
    }
}

/// An aggregator with nothing to write must not keep the Lease from one that has something.
async fn hold_lease(cluster: Arc<Cluster>, engines_write: bool, mut link: EngineLink) {
    let removing = cluster.config.engines().iter().any(|&(_, mode)| mode == Mode::Remove);
    tokio::select! {
        true = async { link.revisions.wait_for(|it| removing || it.is_some()).await.is_ok() }, if engines_write => {}
        true = async { link.orders.wait_for(|it| it.contains_key(&Scheduler::Kubernetes)).await.is_ok() } => {}
        else => return,
    }
    cluster.lease.run().await;
}
