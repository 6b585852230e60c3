//! `topofleet job`. Slurm is asked from here, so it shows the caller only the jobs that they may see.

use anyhow::Result;
use topofleet_topology::wording::counted;

use super::{
    client::Common,
    screen::{BOLD, FAINT, PLAIN, Screen, brief, now, span, spinner, style},
};
use crate::{
    api::model::{Allocation, AllocationQuery, Health, Job, Suspect, Unwatched},
    engines::slurm::job::{self, JobId},
};

/// The rest are the least likely, and `--json` has more.
const MOST_FAULTS: usize = 15;

#[derive(Debug, clap::Args)]
pub struct One {
    /// Slurm's id, such as 123, or 123_4 for a task of an array
    id: JobId,
    #[command(flatten)]
    common: Common,
}

impl One {
    pub fn run(self) -> Result<()> {
        let (client, config) = (self.common.connect()?, self.common.configuration()?.slurm);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let progress = spinner("waiting for Slurm");
        let runs = runtime.block_on(job::runs(&config, &self.id))?;
        drop(progress);
        let runs = runs.into_iter().map(|run| {
            let examined = client.get("allocation", &AllocationQuery::from(&run))?;
            Ok(Allocation { state: Some(run.state), ..examined })
        });
        let job = Job { id: self.id.to_string(), runs: runs.collect::<Result<_>>()? };
        self.common.print(&job, |screen, Job { id, runs }| {
            for (number, run) in (1..).zip(runs) {
                let which = (runs.len() > 1).then(|| format!(", run {number} of {}", runs.len()));
                screen.put(BOLD, format!("job {id}{}: ", which.unwrap_or_default()));
                screen.line(PLAIN, run.state.as_deref().unwrap_or_default());
                screen.gap();
                placement(screen, run);
                faults(screen, run);
            }
        })
    }
}

fn placement(screen: &mut Screen, run: &Allocation) {
    let lasted = span(run.until.unwrap_or_else(now).since(run.since));
    let end = run.until.map_or("now".into(), |until| until.to_string());
    screen.fact("Ran", PLAIN, format!("from {} to {end} ({lasted})", run.since));
    screen.fact("Nodes", PLAIN, format!("{}: {}", run.nodes, brief(&run.hostlist)));
    if run.state.as_deref() == Some("COMPLETING") {
        screen.fact("", FAINT, "with no accounting, only those that have yet to finish the job");
    }
    if !run.unplaced_hostlist.is_empty() {
        let text = format!("not placed, and so not counted: {}", brief(&run.unplaced_hostlist));
        screen.fact("", style(Health::Warning), text);
    }
    for (at, level) in run.spans.iter().enumerate() {
        let (tone, verdict) = match level.spanned > level.fewest {
            true => {
                (style(Health::Warning), format!("where the fewest possible is {}", level.fewest))
            }
            false => (PLAIN, "which is the fewest possible".into()),
        };
        let text = format!("{}, {verdict}", counted(level.spanned, &level.level));
        screen.fact(if at == 0 { "Spanned" } else { "" }, tone, text);
    }
    if run.revision.is_none() && !run.spans.is_empty() {
        screen.fact("", FAINT, "in today's topology, since the one of its time is not kept");
    }
    screen.gap();
}

fn faults(screen: &mut Screen, run: &Allocation) {
    let is_known = run.kept_since <= run.since;
    if !is_known {
        let text =
            format!("The history starts at {}, so earlier faults are not known.", run.kept_since);
        screen.line(style(Health::Warning), text);
    }
    for Unwatched { since, until, why } in &run.unwatched {
        let text = format!("Faults may have gone unseen from {since} to {until}: {why}");
        screen.line(style(Health::Warning), text);
    }
    match run.total {
        0 if is_known => {
            screen.line(PLAIN, "No fault was seen on its nodes or paths while it ran.")
        }
        0 => screen.line(PLAIN, "What is kept shows no fault on its nodes or paths."),
        all => {
            screen.line(BOLD, format!("{} while it ran, likeliest first:", counted(all, "fault")))
        }
    }
    list(screen, &run.faults, run.total);
    if let late @ 1.. = run.seen_afterwards.len() {
        let text = "first seen soon after it ended, which may have begun while it ran:";
        screen.line(BOLD, format!("{} {text}", counted(late, "fault")));
        list(screen, &run.seen_afterwards, late);
    }
}

fn list(screen: &mut Screen, suspects: &[Suspect], total: usize) {
    screen.gap();
    suspects.iter().take(MOST_FAULTS).for_each(|suspect| describe(screen, suspect));
    if total > MOST_FAULTS {
        screen.line(FAINT, format!("and {} more; see --json", total - MOST_FAULTS));
        screen.gap();
    }
}

fn describe(screen: &mut Screen, suspect: &Suspect) {
    let Suspect { likelihood, why, finding, ended, times, percent_of_run } = suspect;
    let place = if finding.above { "on its paths" } else { "on its nodes" };
    screen.put(style(finding.severity), likelihood).put(BOLD, format!(" {}", finding.kind));
    let share = (*percent_of_run > 0).then(|| format!(", for {percent_of_run}% of the run"));
    screen.line(FAINT, format!("  {place}{}", share.unwrap_or_default()));
    screen.line(PLAIN, format!("  {}", finding.message));
    let began = finding.since.map(|since| since.to_string()).unwrap_or_default();
    let end = ended.map_or("now".into(), |ended| ended.to_string());
    let often = if *times > 1 { format!("{times} times, ") } else { String::new() };
    screen.put(FAINT, "  when:     ").line(PLAIN, format!("{often}from {began} to {end}"));
    screen.put(FAINT, "  why:      ").line(PLAIN, why);
    screen.gap();
}
