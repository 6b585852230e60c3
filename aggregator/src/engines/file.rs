//! Writes a topology file, and tells nobody.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{FutureExt, future::BoxFuture};
use topofleet_common::service::{Backoff, PUBLIC, mode_of_copy};
use topofleet_topology::{
    Finding, Kind, Severity, Subject, Topology,
    slurm::{Cluster, File as SlurmFile, Format, HEADER, Version, lint},
};

use super::{Engine, EngineLink, slurm};
use crate::{
    core::{EngineId, EngineStatus, SlurmTarget},
    fence::Fence,
};

/// How soon a file that someone changed or removed is put right.
const RECHECK: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Config {
    pub format: Format,
    pub path: PathBuf,
    pub slurm: slurm::Config,
    pub slurm_conf: Option<PathBuf>,
}

impl Engine for Config {
    fn id(&self) -> EngineId {
        EngineId::File(format!("{}={}", self.format, self.path.display()))
    }

    fn run(self: Box<Self>, link: EngineLink) -> BoxFuture<'static, ()> {
        run(*self, link).boxed()
    }
}

async fn run(config: Config, mut link: EngineLink) {
    let config = Arc::new(config);
    let mut backoff = Backoff::new(Duration::from_secs(2), RECHECK);
    let (mut applied, mut cluster) = (None, link.last_cluster.take().map(Arc::unwrap_or_clone));
    loop {
        let mut pause = RECHECK;
        let latest = link.revisions.borrow_and_update().clone();
        if let Some(revision) = latest {
            let (number, shared) = (revision.number, config.clone());
            let (frozen, keeps) = (link.freeze.borrow().is_some(), link.keeps_file());
            let (known, fence) = (cluster.clone(), link.fence.clone());
            let mut write = tokio::task::spawn_blocking(move || {
                let cluster = match known {
                    Some(known) if frozen && describes(&known, &revision.topology) => Some(known),
                    known => shared.cluster_of(&revision.topology, known),
                };
                shared.write(&revision.topology, cluster, keeps, &fence)
            });
            let outcome = match tokio::time::timeout(RECHECK, &mut write).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    link.report(config.failure("the file system does not answer", applied)).await;
                    write.await
                }
            };
            let status = match outcome.unwrap_or_else(|panic| Err(panic.into())) {
                Ok((findings, target)) => {
                    (applied, cluster) = (Some(number), target.cluster.clone());
                    backoff.reset();
                    let summary = format!("the file holds revision {number}");
                    EngineStatus {
                        applied,
                        ok: true,
                        summary,
                        findings,
                        slurm: Some(target.into()),
                    }
                }
                Err(error) => {
                    pause = backoff.next_delay();
                    config.failure(&format!("{error:#}"), applied)
                }
            };
            link.report(status).await;
        }
        tokio::select! {
            changed = link.revisions.changed() => if changed.is_err() { return },
            Ok(()) = link.freeze.changed() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

impl Config {
    /// The revision says which nodes there are. A slurm.conf that has others, or cannot be read,
    /// is the core's to judge, and the `known` one serves meanwhile.
    fn cluster_of(&self, topology: &Topology, known: Option<Cluster>) -> Option<Cluster> {
        let read = slurm::read_conf(self.slurm_conf.as_deref()?).ok().flatten();
        read.into_iter().chain(known).find(|cluster| describes(cluster, topology))
    }

    /// Rendering includes the lint, so a file that fails it is never written.
    fn write(
        &self,
        topology: &Topology,
        cluster: Option<Cluster>,
        keeps: bool,
        fence: &Fence,
    ) -> Result<(Vec<Finding>, SlurmTarget)> {
        let version = self.slurm.version.unwrap_or(Version::NEWEST);
        let rendered = self.slurm.render(topology, self.format, cluster.as_ref())?;
        let present = keeps.then(|| self.present(version, cluster.as_ref(), topology)).flatten();
        if !present.is_some_and(|file| file.stands_for(&rendered.file, topology, version)) {
            check_replaceable(&self.path)?;
            keep_foreign_file(&self.path, fence)?;
            fence.write(&self.path, rendered.text.as_bytes(), PUBLIC)?;
        }
        Ok((rendered.findings, SlurmTarget { version, cluster }))
    }

    /// What the path holds, if it is topofleet's and passes the lint.
    fn present(
        &self,
        version: Version,
        cluster: Option<&Cluster>,
        topology: &Topology,
    ) -> Option<SlurmFile> {
        let text = self.path.is_file().then(|| fs::read_to_string(&self.path).ok()).flatten()?;
        let nodes = topology.nodes.keys().map(|name| (name.clone(), Default::default()));
        let bare = Cluster { nodes: nodes.collect(), ..Cluster::default() };
        lint(&text, self.format, version, cluster.unwrap_or(&bare))
            .ok()
            .filter(|_| text.starts_with(HEADER))
    }

    fn failure(&self, cause: &str, applied: Option<u64>) -> EngineStatus {
        let finding = Finding::new(
            Kind::PublishFailed,
            Severity::Critical,
            format!("{} is not up to date: {cause}", self.path.display()),
            "Mend the cause. The file is as it was, and writing is tried again within a minute.",
        )
        .about([Subject::Engine(self.path.to_string_lossy().into())]);
        EngineStatus {
            applied,
            ok: false,
            summary: cause.into(),
            findings: vec![finding],
            slurm: None,
        }
    }
}

fn describes(cluster: &Cluster, topology: &Topology) -> bool {
    cluster.nodes.keys().eq(topology.nodes.keys())
}

/// Fails for a file that no output can be meant to replace, though no setting names it.
pub fn check_replaceable(path: &Path) -> Result<()> {
    const SLURM_CONF: [&str; 4] = ["clustername=", "slurmctldhost=", "nodename=", "partitionname="];
    /// More than the comments at the top of any slurm.conf.
    const HEAD: u64 = 64 << 10;
    let mut head = Vec::new();
    // Opening a pipe would block. What cannot be read is left to the write to report.
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(HEAD).read_to_end(&mut head));
    }
    let head = String::from_utf8_lossy(&head).to_ascii_lowercase();
    let sets = |line: &str| SLURM_CONF.iter().any(|key| line.trim_start().starts_with(key));
    let what = if head.starts_with("sqlite format 3\0") {
        "a database"
    } else if head.contains("private key-----") {
        "a private key"
    } else if head.lines().any(sets) {
        "a slurm.conf or a part of one"
    } else {
        return Ok(());
    };
    bail!("{} is {what}; write to another file", path.display())
}

/// Copies a site's own file aside, once, before it is first replaced.
fn keep_foreign_file(path: &Path, fence: &Fence) -> Result<()> {
    let copy = path.with_added_extension("before-topofleet");
    if path.is_file() && !copy.exists() {
        let content = fs::read(path).with_context(|| format!("reading {}", path.display()))?;
        if !content.is_empty() && !content.starts_with(HEADER.as_bytes()) {
            fence.write(&copy, &content, mode_of_copy(path))?;
        }
    }
    Ok(())
}
