//! One engine's loop: wait for a change, compare, write the differences, report.

use std::{sync::Arc, time::Duration};

use futures::future::select_all;
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use topofleet_common::service::jitter;
use topofleet_topology::{
    Finding, Kind, Severity, Topology,
    kubernetes::{KAI_VERSION, KUEUE_VERSIONS, MANAGED_BY, NFD_VERSION, volcano},
};

use super::{
    client::Resource,
    cluster::Cluster,
    config::{Engine, Mode},
    findings, hypernodes, labels,
    lease::Leadership,
    mirror::Mirror,
    nfd,
    ownership::Orphans,
    pass::Pass,
    slinky,
    status::Component,
    topologies,
    write::Change,
    writer::Writer,
};
use crate::core::EngineStatus;

/// Compares again with nothing new, for what only time changes. It sends no request.
const RESYNC: Duration = Duration::from_secs(30);

/// The result of one pass.
pub struct Outcome {
    pub status: EngineStatus,
    pub changes: Vec<Change>,
    /// When to try again the writes that are left.
    pub retry_at: Option<Instant>,
}

pub struct Worker {
    cluster: Arc<Cluster>,
    engine: Engine,
    removing: bool,
    /// The engine's own collections, besides the Nodes.
    mirrors: Vec<Mirror>,
    _watches: JoinSet<()>,
    writer: Writer,
    orphans: Orphans,
    slinky: slinky::History,
    applied: Option<u64>,
}

impl Worker {
    pub fn start(cluster: &Arc<Cluster>, engine: Engine, mode: Mode) -> Self {
        let (config, client) = (&cluster.config, &cluster.client);
        let nfd = |plural| {
            let namespace = config.nfd.namespace.as_ref().unwrap_or(&client.namespace);
            let label_selector =
                (plural == "nodefeatures").then(|| format!("{MANAGED_BY}={}", config.name));
            Mirror::of(Resource {
                label_selector,
                ..Resource::new(NFD_VERSION, plural).within(namespace)
            })
        };
        let mirrors = match engine {
            Engine::Labels => Vec::new(),
            Engine::Kueue => {
                let versions = KUEUE_VERSIONS.map(|version| Resource::new(version, "topologies"));
                vec![Mirror::new(versions.into(), Arc::new(|_| {}))]
            }
            Engine::Kai => vec![Mirror::of(Resource::new(KAI_VERSION, "topologies"))],
            Engine::Volcano => vec![Mirror::of(Resource::new(volcano::VERSION, "hypernodes"))],
            Engine::Nfd => vec![nfd("nodefeatures"), nfd("nodefeaturegroups")],
            Engine::Slinky => slinky::mirrors(config, client),
        };
        Self {
            cluster: cluster.clone(),
            engine,
            removing: mode == Mode::Remove,
            _watches: mirrors.iter().map(|mirror| mirror.clone().run(client.clone())).collect(),
            mirrors,
            writer: Writer::new(cluster.clone(), config.dry_run || mode == Mode::DryRun),
            orphans: Orphans::default(),
            slinky: slinky::History::default(),
            applied: None,
        }
    }

    fn all_mirrors(&self) -> impl Iterator<Item = &Mirror> {
        self.mirrors.iter().chain([&self.cluster.nodes])
    }

    /// Waits until each collection has been listed, or has failed to be.
    pub async fn listed(&self) {
        for mirror in self.all_mirrors() {
            mirror.listed().await;
        }
    }

    /// Never ends.
    pub async fn run(mut self, reports: mpsc::Sender<(Component, EngineStatus)>) {
        self.listed().await;
        let mut mirrors: Vec<_> = self.all_mirrors().map(Mirror::subscribe).collect();
        let (mut revisions, mut leadership) =
            (self.cluster.revisions.clone(), self.cluster.lease.leadership.subscribe());
        let mut freeze = self.cluster.freeze.clone();
        loop {
            mirrors.iter_mut().for_each(|mirror| mirror.mark_unchanged());
            revisions.mark_unchanged();
            leadership.mark_unchanged();
            let outcome = self.pass().await;
            if !self.writer.dry_run && !outcome.changes.is_empty() {
                tracing::info!(
                    writes = outcome.changes.len(),
                    "Kubernetes: updated {}",
                    self.engine
                );
            }
            let _ = reports.send((Component::Engine(self.engine), outcome.status)).await;
            let timers = [outcome.retry_at, self.orphans.wake_at()].into_iter().flatten();
            let wake_at = timers.fold(Instant::now() + jitter(RESYNC), Instant::min);
            sleep(self.cluster.pause()).await;
            tokio::select! {
                _ = select_all(mirrors.iter_mut().map(|mirror| Box::pin(mirror.changed()))) => {}
                Ok(()) = revisions.changed() => {}
                Ok(()) = freeze.changed() => {}
                _ = leadership.changed() => {}
                () = sleep_until(wake_at) => {}
            }
        }
    }

    /// An outcome for a pass that could not start.
    fn idle(&mut self, summary: &str, finding: Option<Finding>) -> Outcome {
        self.writer.forget_failures();
        let findings = Vec::from_iter(finding);
        let status = EngineStatus {
            applied: self.applied,
            ok: is_fine(&findings),
            summary: summary.into(),
            findings,
            slurm: None,
        };
        Outcome { status, changes: Vec::new(), retry_at: None }
    }

    pub async fn pass(&mut self) -> Outcome {
        let cluster = self.cluster.clone();
        if let Err(finding) = cluster.nodes.resource() {
            return self.idle("cannot read the Nodes", Some(*finding));
        }
        let revision = cluster.revisions.borrow().clone().filter(|_| !self.removing);
        if revision.is_none() && !self.removing {
            return self.idle("waiting for a topology", None);
        }
        let leadership = cluster.lease.leadership.borrow().clone();
        match leadership {
            _ if self.writer.dry_run || leadership.is_leader() => {}
            Leadership::Standby(finding) => return self.idle("standing by", Some(finding)),
            Leadership::Failed(finding) => return self.idle("cannot get the Lease", Some(finding)),
            Leadership::Unknown | Leadership::Leader(_) => {
                return self.idle("waiting for the Lease", None);
            }
        }

        let (nothing, number) =
            (Topology::default(), revision.as_ref().map(|revision| revision.number));
        self.writer.begin(number);
        let mut pass = Pass {
            cluster: &cluster,
            topology: revision.as_ref().map_or(&nothing, |revision| &revision.topology),
            removing: self.removing,
            writer: &mut self.writer,
            orphans: &mut self.orphans,
            findings: Vec::new(),
            counts: Vec::new(),
        };
        let mirrors = &self.mirrors;
        let result = match self.engine {
            Engine::Labels => labels::sync(&mut pass).await,
            Engine::Kueue | Engine::Kai => topologies::sync(&mut pass, &mirrors[0]).await,
            Engine::Volcano => hypernodes::sync(&mut pass, &mirrors[0]).await,
            Engine::Nfd => nfd::sync(&mut pass, &mirrors[0], &mirrors[1]).await,
            Engine::Slinky => {
                slinky::sync(&mut pass, [0, 1, 2].map(|at| &mirrors[at]), &mut self.slinky).await
            }
        };
        // Without its CRD there is nothing to remove.
        let result = result.or_else(|finding| {
            match self.removing && finding.kind == Kind::KubernetesMissingCrd {
                true => Ok(()),
                false => Err(finding),
            }
        });
        let Pass { mut findings, counts, .. } = pass;
        let progress = self.writer.end();
        let ok = result.is_ok() && progress.findings().next().is_none();
        let done = result.is_ok() && progress.retry_at.is_none();
        findings.extend(progress.findings().chain(result.err().map(|finding| *finding)));
        let summary = if !done {
            if ok { "writing" } else { "failing" }.into()
        } else if self.writer.dry_run {
            findings.extend(findings::dry_run(self.engine, &progress.changes));
            format!("dry run, {} writes due", progress.changes.len())
        } else {
            self.applied = number;
            if self.removing { "removed".into() } else { counts.join(", ") }
        };
        let status = EngineStatus { applied: self.applied, ok, summary, findings, slurm: None };
        Outcome { status, changes: progress.changes, retry_at: progress.retry_at }
    }
}

fn is_fine(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.severity == Severity::Info)
}
