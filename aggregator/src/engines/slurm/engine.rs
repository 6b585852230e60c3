//! The engine's loop: look at Slurm, decide what the file needs, and report.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep};
use topofleet_topology::{
    Finding, ScheduledNode, Severity, Topology,
    slurm::{self, Body, Cluster, Rendered},
};

use super::{
    Apply, Config, Scontrol,
    applier::{self, Step},
    attempt::Attempt,
    drains,
    folder::{self, Folder, PROPOSED, WRITTEN},
    publisher::Publisher,
    report::{self, Pass, Summary},
    scontrol::Running,
    site::{Allowed, Site},
};
use crate::{
    core::{EngineId, EngineStatus, Revision, Scheduler, SlurmTarget, drains::Services},
    engines::{self, EngineLink},
};

/// The core answers a new list of nodes within 10 s. Waiting for that keeps a new node
/// from passing through `unplaced`, which would cost a second reconfigure.
const NEW_NODES_WAIT: Duration = Duration::from_secs(15);

impl engines::Engine for Config {
    fn id(&self) -> EngineId {
        EngineId::Scheduler(Scheduler::Slurm)
    }

    fn run(self: Box<Self>, link: EngineLink) -> BoxFuture<'static, ()> {
        run(*self, link).boxed()
    }
}

pub async fn run(config: Config, mut link: EngineLink) {
    let mut engine = Engine::new(Config { fence: link.fence.clone(), ..config });
    let mut reported = None;
    loop {
        let revision = link.revisions.borrow_and_update().clone();
        let (status, pause) = engine.pass(&mut link, revision.as_deref()).await;
        if reported.as_ref() != Some(&status) {
            reported = Some(status.clone());
            link.report(status).await;
        }
        tokio::select! {
            changed = link.revisions.changed() => if changed.is_err() { return },
            Ok(()) = link.orders.changed() => {}
            Ok(()) = link.freeze.changed() => {}
            () = sleep(pause) => {}
            () = applier_arrives(&engine.config) => {}
        }
    }
}

struct Engine {
    config: Config,
    scontrol: Scontrol,
    folder: Folder,
    nodes: Option<Vec<ScheduledNode>>,
    /// The revision that was current when the nodes last changed, and when that was.
    nodes_changed: (Option<u64>, Instant),
    services: Option<Services>,
    publisher: Publisher,
    target: Option<Arc<SlurmTarget>>,
}

impl Engine {
    fn new(config: Config) -> Self {
        Self {
            scontrol: Scontrol::new(&config),
            folder: Folder::of(&config),
            nodes: None,
            nodes_changed: (None, Instant::now()),
            services: None,
            publisher: Publisher::new(&config),
            target: None,
            config,
        }
    }

    async fn pass(
        &mut self,
        link: &mut EngineLink,
        revision: Option<&Revision>,
    ) -> (EngineStatus, Duration) {
        let mut pass = Pass { findings: Vec::new(), pause: self.config.poll };
        let summary = self.reconcile(link, revision, &mut pass).await;
        pass.findings.extend(self.publisher.lasting_findings(&self.folder));
        let status = EngineStatus {
            applied: self.publisher.applied,
            ok: summary.is_ok(),
            summary: summary.unwrap_or_else(|problem| problem),
            findings: pass.findings,
            slurm: self.target.clone(),
        };
        (status, pass.pause)
    }

    async fn reconcile(
        &mut self,
        link: &mut EngineLink,
        revision: Option<&Revision>,
        pass: &mut Pass,
    ) -> Summary {
        // First, since the file of an interrupted update may be what keeps slurmctld down.
        let tidied = self.tidy().await;
        let running = self.quarantine(link, pass).await;
        let running = Arc::new(running.map_err(|error| pass.unreachable(&error))?);
        self.report_nodes(link, &running.cluster, revision).await;
        tidied.map_err(|error| pass.folder_failed(&error))?;

        let about = format!("Slurm {}, {}", running.version, self.config.format);
        let Some(revision) = revision else {
            return Ok(format!("{about}: nothing to publish yet"));
        };
        if let Some(wait) = self.wait_for_new_nodes(revision) {
            pass.wake_in(wait);
            return Ok(format!("{about}: waiting for the places of new nodes"));
        }
        let mut site = self.inspect(&running).await.map_err(|error| pass.folder_failed(&error))?;
        let rendered = self
            .render(&revision.topology, &running, &site)
            .map_err(|error| pass.refused(&error))?;
        pass.findings.extend(rendered.findings.iter().cloned());
        let proposed = self.folder.copy(PROPOSED);
        self.folder
            .write(&proposed, rendered.text.as_bytes())
            .map_err(|error| pass.folder_failed(&error))?;
        let kept = link.keeps_file().then(|| self.earlier_file(&rendered, revision, &site));
        let rendered = kept.flatten().unwrap_or(rendered);

        let (config, scontrol, folder) = (&self.config, &self.scontrol, &self.folder);
        let attempt = Attempt { config, scontrol, folder, rendered: &rendered };
        if self.config.apply == Apply::DryRun {
            let views = attempt.views_of(&site).await.map_err(|e| pass.unreachable(&e))?;
            let held = (!site.losses.is_empty()).then(|| report::held(&site.losses));
            let obstacles = site.findings.into_iter().chain(held);
            pass.findings.extend(obstacles.map(|one| Finding { severity: Severity::Info, ..one }));
            let change = report::preview(views, &rendered.file);
            return Ok(format!("{about}, dry run: {change}; see {}", proposed.display()));
        }
        pass.findings.append(&mut site.findings);
        if site.allowed == Allowed::Nothing {
            return Err(format!("{about}: the file is left alone; see the findings"));
        }
        let state = self.publisher.publish(&attempt, &running, &site, revision.number, pass).await;
        let line = |state| format!("{about}: {state}");
        state.map(line).map_err(line)
    }

    /// Carries out the quarantine's orders, whatever keeps the topology from Slurm. Returns what
    /// Slurm runs with after that.
    async fn quarantine(&mut self, link: &mut EngineLink, pass: &mut Pass) -> Result<Running> {
        let mut running = self.scontrol.running().await?;
        if let Some(due) = link.current_orders().and_then(|it| drains::due(&it, &running.states)) {
            if let Err(error) = applier::quarantine(&self.config, due).await {
                pass.not_drained(&error);
            }
            running = self.scontrol.running().await?;
        }
        let services = running.states.iter().map(|(node, state)| (node.clone(), state.service));
        let services: Services = services.collect();
        if self.services.as_ref() != Some(&services) {
            link.report_services(self.services.insert(services).clone()).await;
        }
        Ok(running)
    }

    async fn tidy(&self) -> Result<()> {
        folder::create(&self.config.directory)?;
        if self.config.apply == Apply::DryRun {
            return Ok(());
        }
        if self.folder.is_unconfirmed() {
            self.folder.restore()?;
            // After a failure the next attempt distributes the file, and back-off paces the hook.
            if !self.publisher.has_failed()
                && applier::tell(&self.config, &Step::Write).await.is_ok()
            {
                self.folder.settle()?;
            }
        }
        self.folder.preserve()
    }

    async fn report_nodes(
        &mut self,
        link: &EngineLink,
        cluster: &Cluster,
        revision: Option<&Revision>,
    ) {
        let excluded: BTreeSet<_> = self.config.exclude.iter().flatten().collect();
        let mut nodes = cluster.scheduled();
        nodes.retain(|node| !excluded.contains(&node.name));
        if self.nodes.as_ref() != Some(&nodes) {
            self.nodes_changed = (revision.map(|revision| revision.number), Instant::now());
            self.nodes = Some(nodes.clone());
            link.report_nodes(nodes).await;
        }
    }

    fn wait_for_new_nodes(&self, revision: &Revision) -> Option<Duration> {
        let (stale, since) = self.nodes_changed;
        let known = |node: &ScheduledNode| revision.topology.nodes.contains_key(&node.name);
        let waits = stale == Some(revision.number) && !self.nodes.iter().flatten().all(known);
        NEW_NODES_WAIT.checked_sub(since.elapsed()).filter(|_| waits)
    }

    /// Off the runtime's threads, because Slurm's configuration is often on NFS.
    async fn inspect(&self, running: &Arc<Running>) -> Result<Site> {
        let (config, running) = (self.config.clone(), running.clone());
        let inspection = tokio::task::spawn_blocking(move || Site::inspect(&config, &running));
        let mut site = inspection.await?;
        if self.config.apply == Apply::Separate && !applier::is_running(&self.config) {
            site.limit(Allowed::Nothing, Some(report::no_applier()));
        }
        Ok(site)
    }

    /// The file must suit the Slurm that runs, and the one that slurm.conf now describes.
    fn render(&mut self, topology: &Topology, running: &Running, site: &Site) -> Result<Rendered> {
        let version = self.config.version.map_or(running.version, |set| set.min(running.version));
        let mut cluster = running.cluster.clone();
        for name in &site.removed {
            cluster.nodes.remove(name);
        }
        let mut options = self.config.options(Some(&cluster));
        options.version = Some(version);
        let rendered = slurm::render(topology, site.format, &options)?;
        let mut trees =
            rendered.file.topologies.iter().filter(|it| matches!(it.body, Body::Tree(_)));
        let uses_tree = trees.any(|tree| {
            tree.cluster_default || cluster.partitions.values().any(|it| tree.serves(it))
        });
        let is_known = if uses_tree { Topology::is_placed } else { Topology::locates };
        let located = topology.nodes.iter().filter(|(_, place)| is_known(topology, place));
        anyhow::ensure!(
            running.has_any(located.map(|(name, _)| name)),
            "the topology locates none of Slurm's nodes"
        );
        if let Some(next) = &site.next {
            let linted = slurm::lint(&rendered.text, site.format, version, next);
            linted.context("it would not suit the slurm.conf on disk")?;
        }
        self.target = Some(Arc::new(SlurmTarget { version, cluster: Some(cluster) }));
        Ok(rendered)
    }

    /// The file that was last written, if it can stay in place of the `fresh` one.
    fn earlier_file(&self, fresh: &Rendered, revision: &Revision, site: &Site) -> Option<Rendered> {
        let text = String::from_utf8(folder::read(&self.folder.copy(WRITTEN)).ok()??).ok()?;
        let SlurmTarget { version, cluster } = self.target.as_deref()?;
        let lint = |cluster| slurm::lint(&text, site.format, *version, cluster).ok();
        let file =
            lint(cluster.as_ref()?).filter(|_| site.next.iter().all(|it| lint(it).is_some()))?;
        let stands = file.stands_for(&fresh.file, &revision.topology, *version);
        stands.then_some(Rendered { text, file, findings: Vec::new() })
    }
}

/// Ends when an absent `topofleet slurm apply` starts, as at boot, which saves waiting for a poll.
async fn applier_arrives(config: &Config) {
    if config.apply != Apply::Separate || applier::is_running(config) {
        return std::future::pending().await;
    }
    while !applier::is_running(config) {
        sleep(Duration::from_secs(1)).await;
    }
}
