//! Brings the file and Slurm to a rendered topology, by the least that will do and no sooner than
//! is safe.

use std::{fs, time::Duration};

use anyhow::Result;
use tokio::time::Instant;
use topofleet_common::service::Backoff;
use topofleet_topology::{Finding, slurm};

use super::{
    Config,
    applier::Step,
    attempt::{Attempt, Failure},
    folder::{self, AHEAD, Folder, WRITTEN},
    paths::beside,
    report::{self, Pass, Summary},
    scontrol::Running,
    site::{Allowed, Site},
};

/// Every retry pauses Slurm's RPCs, so a lasting fault is tried about once an hour.
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

/// How long a mended drift stays on show, so that whoever caused it can find out why it went.
const DRIFT_SHOWN: Duration = Duration::from_secs(3600);

pub struct Publisher {
    pub applied: Option<u64>,
    failed: Option<Failed>,
    retries: Backoff,
    drift: Option<(String, Instant)>,
}

struct Failed {
    text: String,
    failure: Failure,
    retry_at: Instant,
}

impl Publisher {
    pub fn new(config: &Config) -> Self {
        let retries = Backoff::new(config.interval * 2, LONGEST_RETRY.max(config.interval));
        Self { applied: None, failed: None, retries, drift: None }
    }

    pub fn has_failed(&self) -> bool {
        self.failed.is_some()
    }

    pub async fn publish(
        &mut self,
        attempt: &Attempt<'_>,
        running: &Running,
        site: &Site,
        number: u64,
        pass: &mut Pass,
    ) -> Summary {
        let Attempt { folder, rendered, .. } = *attempt;
        let views = attempt.views_of(site).await.map_err(|error| pass.unreachable(&error))?;
        let difference = attempt.difference(&views, &running.cluster);
        let found = found(attempt, running).map_err(|error| pass.folder_failed(&error))?;
        let in_place = found == rendered.text && !folder.is_unconfirmed();
        // Slurm's view does not show everything, so the files are compared as well.
        let same_meaning = in_place || slurm::parse(&found) == slurm::parse(&rendered.text);

        let mut step = Step::Write;
        if site.allowed == Allowed::Reconfigure && (difference.is_some() || !same_meaning) {
            // Whatever made the last update fail, a reconfigure starts from a clean slate.
            let moves = attempt.moves(&views, running).filter(|_| self.failed.is_none());
            // A partition that is made of a switch or a block follows it only at a reconfigure.
            let mut partitions = site.next.iter().flat_map(|next| next.partitions.values());
            let moves = moves.filter(|_| partitions.all(|partition| partition.units.is_empty()));
            match moves {
                Some(moves) => step = Step::Move(moves),
                None if site.losses.is_empty() => step = Step::Reconfigure,
                None => pass.findings.push(report::held(&site.losses)),
            }
        }
        if let (Some(failed), None) = (&mut self.failed, &difference) {
            // Slurm runs with it after all, so it was slow and the file is not fatal.
            failed.failure.stopped_slurm &= failed.text != rendered.text;
        }
        if step != Step::Write || !in_place {
            if let Some(difference) =
                difference.as_ref().filter(|_| in_place && !folder.copy(AHEAD).exists())
            {
                self.drift = Some((difference.clone(), Instant::now()));
            }
            if let Some(wait) = self.too_soon(attempt, &step, number, pass) {
                return wait;
            }
            if let Err(failure) = attempt.take(&step, &views, &running.cluster).await {
                tracing::warn!("revision {number} was not applied to Slurm: {}", failure.cause);
                let delay = self.retries.next_delay();
                pass.wake_in(delay);
                let (text, retry_at) = (rendered.text.clone(), Instant::now() + delay);
                self.failed = Some(Failed { text, failure, retry_at });
                return Err(format!("revision {number} failed and was undone"));
            }
            let reconfigure = step == Step::Reconfigure;
            tracing::info!(reconfigure, "wrote revision {number} to {}", folder.file.display());
        } else {
            // It may be in place by another's hand, and is ours from now on.
            folder.confirm(&rendered.text).map_err(|error| pass.folder_failed(&error))?;
        }
        self.failed.take_if(|failed| !failed.failure.stopped_slurm);
        self.retries.reset();
        let ahead = difference.is_some() && step == Step::Write;
        folder.mark(AHEAD, ahead).map_err(|error| pass.folder_failed(&error))?;
        match (ahead, site.allowed) {
            _ if site.format != attempt.config.format => {
                Err(format!("the file is in the {} format, which slurm.conf needs", site.format))
            }
            (true, Allowed::Reconfigure) => {
                Err(format!("revision {number} is written, and its reconfigure is held"))
            }
            (true, _) => Err(format!("revision {number} is written, for slurmctld's next start")),
            (false, _) => {
                self.applied = Some(number);
                Ok(format!("revision {number} applied and read back"))
            }
        }
    }

    fn too_soon(
        &self,
        attempt: &Attempt,
        step: &Step,
        number: u64,
        pass: &mut Pass,
    ) -> Option<Summary> {
        if let Some(failed) = &self.failed {
            // The lint missed the cause, so the next file may well have it too.
            if failed.failure.stopped_slurm {
                return Some(Err(format!(
                    "revision {number} is held: an update stopped slurmctld"
                )));
            }
            let wait = failed.retry_at.saturating_duration_since(Instant::now());
            if failed.text == attempt.rendered.text && !wait.is_zero() {
                pass.wake_in(wait);
                return Some(Err(format!("revision {number} failed and was undone")));
            }
        }
        if *step != Step::Reconfigure {
            return None;
        }
        if let Some(window) = attempt.config.reconfigure_window
            && let Some(wait) = window.opens_in()
        {
            pass.wake_in(wait);
            return Some(Ok(format!("revision {number} waits for the window {window}")));
        }
        pass.wake_in(attempt.config.interval.checked_sub(attempt.folder.since_reconfigure()?)?);
        Some(Ok(format!("revision {number} waits for the next reconfigure")))
    }

    /// Those that outlive the pass that met their cause.
    pub fn lasting_findings(&self, folder: &Folder) -> impl Iterator<Item = Finding> {
        let failed = self.failed.as_ref().map(|failed| report::failed(&failed.failure));
        let drift = self.drift.as_ref().filter(|(_, at)| at.elapsed() < DRIFT_SHOWN);
        let drift = drift.map(|(difference, _)| report::drift(difference));
        [failed, report::edited(folder), drift].into_iter().flatten()
    }
}

/// The file in place. Where a hook stands in for the link, that starts as a copy of the site's.
fn found(Attempt { config, folder, .. }: &Attempt, running: &Running) -> Result<String> {
    let theirs = beside(&running.slurm_conf, config.format.file_name());
    if !folder.file.exists()
        && !folder.copy(WRITTEN).exists()
        && !folder.is_unconfirmed()
        && let Ok(site) = fs::read(theirs)
    {
        folder.write(&folder.file, &site)?;
        folder.preserve()?;
    }
    Ok(String::from_utf8_lossy(&folder::read(&folder.file)?.unwrap_or_default()).into())
}
