//! One change of the file: write it, tell Slurm, read it back, and undo it if that fails.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep};
use topofleet_topology::slurm::{
    self, Body, Cluster, Entry, File, Format, Moves, Rendered, Version,
};

use super::{
    Config, Scontrol,
    applier::{self, Step},
    folder::Folder,
    scontrol::Running,
    site::Site,
};

/// Between looks at a slurmctld that is loading.
const PAUSE: Duration = Duration::from_millis(500);

/// The old slurmctld may answer once or twice more before the new one takes over.
const MOST_MISMATCHES: usize = 3;

pub struct Attempt<'a> {
    pub config: &'a Config,
    pub scontrol: &'a Scontrol,
    pub folder: &'a Folder,
    pub rendered: &'a Rendered,
}

#[derive(Debug, Clone)]
pub struct Failure {
    pub cause: String,
    /// Why undoing it was not complete.
    pub undo_error: Option<String>,
    /// slurmctld has not answered since it was reconfigured.
    pub stopped_slurm: bool,
}

/// Each topology as Slurm is asked for it. Asking by no name checks which is the default.
fn questions(file: &File, format: Format) -> impl Iterator<Item = (Option<&str>, &Entry)> {
    let default = file.topologies.iter().filter(|entry| entry.cluster_default);
    let named = file.topologies.iter().filter(move |_| format == Format::Yaml);
    default.map(|entry| (None, entry)).chain(named.map(|entry| (Some(&*entry.name), entry)))
}

impl Attempt<'_> {
    /// Slurm's view of the file's topologies, the default first.
    pub async fn views(&self) -> Result<Vec<Body>> {
        self.scontrol.ping().await?;
        let mut views = Vec::new();
        for (name, _) in questions(&self.rendered.file, self.config.format) {
            views.push(self.scontrol.view(name).await?);
        }
        Ok(views)
    }

    /// The same, without asking a question that would crash the scontrol of 24.11.
    pub async fn views_of(&self, site: &Site) -> Result<Vec<Body>> {
        if site.plugin_changes { Ok(vec![Body::Other]) } else { self.views().await }
    }

    /// `None` where only a reconfigure will do.
    pub fn moves(&self, views: &[Body], running: &Running) -> Option<Moves> {
        let (file, (default, named)) = (&self.rendered.file, views.split_first()?);
        let views = if self.config.format == Format::Yaml { named } else { views };
        let mut pairs = file.topologies.iter().zip(views);
        let same_default = pairs.any(|(entry, view)| entry.cluster_default && view == default);
        let possible = same_default && running.version >= Version::MOVES_NODES;
        slurm::moves(file, views, &running.cluster).filter(|_| possible)
    }

    pub fn difference(&self, views: &[Body], cluster: &Cluster) -> Option<String> {
        let mut pairs = questions(&self.rendered.file, self.config.format).zip(views);
        pairs.find_map(|((name, entry), view)| {
            let difference = slurm::difference(&entry.body, view, cluster)?;
            Some(name.map_or(difference.clone(), |name| format!("{difference} (topology {name})")))
        })
    }

    /// `before` is what [`Self::views`] gave just now.
    pub(super) async fn take(
        &self,
        step: &Step,
        before: &[Body],
        cluster: &Cluster,
    ) -> Result<(), Failure> {
        let reconfigures = *step == Step::Reconfigure;
        let taken = async {
            match step {
                Step::Write => {}
                Step::Move(moves) => self.folder.record(moves)?,
                Step::Reconfigure => self.folder.stamp()?,
            }
            self.folder.stage(&self.rendered.text)?;
            let told = applier::tell(self.config, step).await;
            if reconfigures {
                // scontrol can fail where Slurm loaded the file, and succeed where slurmctld died of it.
                match (told, self.read_back(cluster).await) {
                    (Err(error), Ok(views)) if views == before => return Err(error),
                    (_, Ok(_)) => self.folder.forget_moves()?,
                    (Err(error), Err(_)) | (Ok(()), Err(error)) => return Err(error),
                }
            } else if told.map(|()| *step != Step::Write)? {
                self.read_back(cluster).await?;
            }
            self.folder.confirm(&self.rendered.text)
        };
        let result = match taken.await {
            Ok(()) => Ok(()),
            Err(cause) => Err(self.undo(cause, reconfigures.then_some(before)).await),
        };
        // The interval counts from the end, so that a slow reconfigure is not followed at once.
        if reconfigures && let Err(error) = self.folder.stamp() {
            tracing::warn!("{error:#}");
        }
        result
    }

    async fn read_back(&self, cluster: &Cluster) -> Result<Vec<Body>> {
        let deadline = Instant::now() + self.config.timeout;
        let (mut mismatches, mut fresh) = (0, None);
        loop {
            let error = match self.views().await {
                Ok(views) => match self.difference(&views, fresh.as_ref().unwrap_or(cluster)) {
                    None => return Ok(views),
                    Some(difference) => {
                        mismatches += 1;
                        // A node may have registered meanwhile, with a place of its own.
                        fresh = self.scontrol.running().await.ok().map(|running| running.cluster);
                        anyhow!("after the update, {difference}")
                    }
                },
                Err(error) => error.context("after the update"),
            };
            if mismatches == MOST_MISMATCHES || Instant::now() >= deadline {
                return Err(error);
            }
            sleep(PAUSE).await;
        }
    }

    /// Slurm is reconfigured again only if it took something from the new file.
    async fn undo(&self, cause: anyhow::Error, before: Option<&[Body]>) -> Failure {
        let mut stopped_slurm = false;
        let undone = async {
            self.folder.restore()?;
            let mut changed = false;
            if let Some(before) = before {
                let now = self.views().await;
                stopped_slurm = now.is_err();
                changed = now.is_ok_and(|now| now != before);
            }
            applier::tell(self.config, &if changed { Step::Reconfigure } else { Step::Write })
                .await?;
            self.folder.settle()
        };
        let undo_error = undone.await.err().map(|error| format!("{error:#}"));
        Failure { cause: format!("{cause:#}"), undo_error, stopped_slurm }
    }
}
