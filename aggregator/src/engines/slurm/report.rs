//! What the engine tells the operator.

use std::time::Duration;

use topofleet_topology::{
    Finding, Kind, Severity,
    diff::{Diff, Grouping},
    slurm::{self, Body, Entry, File},
    wording::list,
};

use super::{
    attempt::Failure,
    folder::{EDITED, Folder},
};

/// What one pass has to report.
pub struct Pass {
    pub findings: Vec<Finding>,
    pub pause: Duration,
}

/// The line for `topofleet status`: `Err` where something is in the way.
pub type Summary = Result<String, String>;

impl Pass {
    fn stop(&mut self, kind: Kind, message: String, remedy: &str) -> String {
        self.findings.push(Finding::new(kind, Severity::Warning, &message, remedy));
        message
    }

    pub fn folder_failed(&mut self, error: &anyhow::Error) -> String {
        let remedy = "Check the rights and the free space of the [slurm] `directory`.";
        self.stop(Kind::SlurmUpdateFailed, format!("{error:#}"), remedy)
    }

    pub fn refused(&mut self, error: &anyhow::Error) -> String {
        let remedy = "Correct what it names. Slurm keeps the topology that it has.";
        self.stop(
            Kind::SlurmOutputRefused,
            format!("Nothing is written for Slurm: {error:#}"),
            remedy,
        )
    }

    pub fn unreachable(&mut self, error: &anyhow::Error) -> String {
        // Soon enough after a restart of slurmctld, and one ping each time.
        self.wake_in(Duration::from_secs(5));
        let remedy = "Check slurmctld, and that `scontrol ping` works for the daemon's user.";
        self.stop(Kind::SlurmUnreachable, format!("Slurm cannot be read: {error:#}"), remedy)
    }

    pub fn not_drained(&mut self, error: &anyhow::Error) {
        self.wake_in(Duration::from_secs(15));
        let remedy = "Check that `topofleet slurm apply` runs as SlurmUser, with the daemon's \
                      configuration. The request is repeated.";
        let message = format!("Slurm has not followed the quarantine: {error:#}");
        self.stop(Kind::QuarantineFailed, message, remedy);
    }

    pub fn wake_in(&mut self, pause: Duration) {
        self.pause = self.pause.min(pause);
    }
}

pub fn failed(Failure { cause, undo_error, stopped_slurm }: &Failure) -> Finding {
    let undone = undo_error.as_ref().map_or("The previous file is back".into(), |error| {
        format!("Going back to the previous file also failed: {error}")
    });
    let message = format!("Slurm did not take the new topology: {cause}. {undone}");
    if *stopped_slurm {
        let remedy = "slurmctld stopped answering: start it, and read its log. No update is \
                      tried until topofleet is restarted.";
        return Finding::new(Kind::SlurmUpdateFailed, Severity::Critical, message, remedy);
    }
    Finding::new(
        Kind::SlurmUpdateFailed,
        Severity::Warning,
        message,
        "Read slurmctld's log. The update is retried.",
    )
}

pub fn held(losses: &[String]) -> Finding {
    let message = format!(
        "Slurm is not reconfigured, since that would undo what is set now: {}",
        list(losses)
    );
    let remedy = "Write the settings in slurm.conf, or set them back, and the update goes ahead. \
                  `ReconfigFlags=KeepPartInfo` keeps most of what is set on partitions. If slurm.conf is right, \
                  run `scontrol reconfigure` yourself.";
    Finding::new(Kind::SlurmUpdateHeld, Severity::Warning, message, remedy)
}

pub fn edited(folder: &Folder) -> Option<Finding> {
    let copy = Some(folder.copy(EDITED)).filter(|copy| copy.exists())?;
    let message = format!("Someone edited {}, which topofleet writes", folder.file.display());
    let remedy = format!("Move the edit to the configuration, and delete {}.", copy.display());
    Some(Finding::new(Kind::SlurmFileEdited, Severity::Warning, message, remedy))
}

pub fn drift(difference: &str) -> Finding {
    let message = format!("Within the last hour Slurm's view differed from the file: {difference}");
    let remedy = "topofleet reconfigures to mend it. Find what else changes the topology.";
    Finding::new(Kind::SlurmDrift, Severity::Warning, message, remedy)
}

pub fn no_applier() -> Finding {
    let message = "`topofleet slurm apply` is not running, so Slurm cannot be updated";
    let remedy = "Start topofleet-slurm-apply.service, which runs it as SlurmUser.";
    Finding::new(Kind::SlurmApplierAbsent, Severity::Warning, message, remedy)
}

/// How the file would regroup what Slurm has now.
pub fn preview(views: Vec<Body>, file: &File) -> String {
    let entry = |body| Entry { name: String::new(), cluster_default: false, body };
    let now = File { topologies: views.into_iter().map(entry).collect() };
    let lacks_tree = now.switches().is_empty() || file.switches().is_empty();
    if lacks_tree && (now.blocks().is_empty() || file.blocks().is_empty()) {
        return "Slurm has no topology of this kind now".into();
    }
    let (shown, sizes) = (now.block_sizes(), file.block_sizes());
    let shown = if slurm::shows_sizes(shown, now.blocks().len(), sizes) { sizes } else { shown };
    let grouping = |file: &File, sizes| {
        Grouping::of_file(file.switches(), file.blocks()).with_block_sizes(sizes)
    };
    Diff::of(&grouping(&now, shown), &grouping(file, sizes)).summary()
}
