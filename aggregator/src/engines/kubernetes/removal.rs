//! Removes what the engines own, once, with no daemon.

use std::sync::Arc;

use anyhow::bail;
use tokio::{sync::watch, task::JoinSet, time::timeout};
use topofleet_topology::{Finding, Severity};

use super::{
    client::Client,
    cluster::Cluster,
    config::{Config, Mode},
    lease::Leadership,
    worker::Worker,
};

/// A write can lose a race, or meet a busy server. The writer calls its third failure a refusal.
const MAX_PASSES: usize = 5;

/// Removes what each engine that is not off owns, and hands `done` a line for each write.
pub async fn remove(config: Config, done: &mut dyn FnMut(&str)) -> anyhow::Result<()> {
    let client = Client::new(&config).await?;
    let cluster = Cluster::new(config, client, watch::channel(None).1, watch::channel(None).1);
    let mut tasks = JoinSet::new();
    tasks.spawn(cluster.nodes.clone().run(cluster.client.clone()));
    if !cluster.config.dry_run {
        take_lease(&cluster, &mut tasks).await?;
    }
    let mut problems = Vec::new();
    // Labels go last, since the other engines' objects refer to them.
    for (engine, _) in cluster.config.engines().into_iter().rev() {
        let mut worker = Worker::start(&cluster, engine, Mode::Remove);
        worker.listed().await;
        for left in (0..MAX_PASSES).rev() {
            let outcome = worker.pass().await;
            outcome.changes.iter().for_each(|change| done(&change.to_string()));
            let serious = |finding: &&Finding| finding.severity > Severity::Info;
            match (outcome.status.findings.iter().find(serious), outcome.retry_at) {
                (Some(finding), _) => problems.push(format!("{engine}: {}", finding.message)),
                (None, None) if cluster.may_write(cluster.config.dry_run, None) => {}
                (None, Some(at)) if left > 0 => {
                    tokio::time::sleep_until(at).await;
                    continue;
                }
                (None, _) => problems.push(format!("{engine}: it was interrupted; run it again")),
            }
            break;
        }
    }
    tasks.shutdown().await;
    if !cluster.config.dry_run {
        cluster.lease.release().await;
    }
    if !problems.is_empty() {
        bail!("not everything could be removed: {}", problems.join("; "));
    }
    Ok(())
}

/// A running aggregator would put everything back. One that crashed is waited out.
async fn take_lease(cluster: &Arc<Cluster>, tasks: &mut JoinSet<()>) -> anyhow::Result<()> {
    let (holder, mut leadership) = (cluster.clone(), cluster.lease.leadership.subscribe());
    tasks.spawn(async move { holder.lease.run().await });
    let decided = leadership
        .wait_for(|leadership| matches!(leadership, Leadership::Leader(_) | Leadership::Failed(_)));
    drop(timeout(cluster.config.lease_duration * 3 / 2, decided).await);
    match &*leadership.borrow() {
        Leadership::Leader(_) => Ok(()),
        Leadership::Failed(finding) => bail!("{}", finding.message),
        Leadership::Standby(_) | Leadership::Unknown => bail!(
            "an aggregator is running and holds the Lease {}: stop it, or set the engine's mode to \"remove\" there",
            cluster.lease.title
        ),
    }
}
