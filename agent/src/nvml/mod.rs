//! NVLink facts from NVML. The library is only ever loaded by a short-lived child, because an open
//! handle blocks GPU resets and a call can hang for good.

mod child;
mod gate;
mod library;
mod links;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};
pub use child::run_if_child;
pub(crate) use gate::Gate;
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
    time,
};
use topofleet_common::{
    DomainAnswer,
    counters::NvlinkTotals,
    report::{Nvlink, NvmlOutcome},
};

use self::child::Message;

/// A real answer takes a few KiB, and the NVLinks' counters a few dozen.
const OUTPUT_LIMIT: u64 = 1 << 20;
/// A killed child that has not gone by then is stuck in the driver.
const EXIT_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub library: PathBuf,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// Added to the child's environment.
    pub environment: BTreeMap<String, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            library: "libnvidia-ml.so.1".into(),
            interval: Duration::from_secs(30),
            timeout: Duration::from_secs(20),
            environment: BTreeMap::new(),
        }
    }
}

/// Runs one child at a time. The program must call [`run_if_child`] first.
pub(crate) struct Prober {
    config: Config,
    gate: Gate,
    /// A child that outlived SIGKILL, and what was reported about it.
    stuck: Option<(Child, Nvlink)>,
    /// Whether a probe also reads the NVLinks' counters, into `links`.
    pub reads_links: bool,
    pub links: BTreeMap<u8, Vec<NvlinkTotals>>,
}

impl Prober {
    pub fn new(config: Config, state_dir: Option<&Path>) -> Self {
        let (stuck, reads_links, links) = Default::default();
        Self { config, gate: Gate::new(state_dir), stuck, reads_links, links }
    }

    pub async fn probe(&mut self) -> Nvlink {
        if let Some(why) = self.gate.paused() {
            return failure(NvmlOutcome::Paused, why);
        }
        if let Some((child, report)) = &mut self.stuck
            && matches!(child.try_wait(), Ok(None))
        {
            return report.clone();
        }
        self.stuck = None;
        self.ask().await.unwrap_or_else(|error| failure(NvmlOutcome::Failed, format!("{error:#}")))
    }

    async fn ask(&mut self) -> Result<Nvlink> {
        let Ok(turn) = time::timeout(self.config.timeout, self.gate.turn()).await else {
            let why = "an earlier probe is still inside NVML, so no other is started";
            return Ok(failure(NvmlOutcome::TimedOut, why));
        };
        // `pause` writes its file and then waits for a turn, so looking now leaves no gap.
        if let Some(why) = self.gate.paused() {
            return Ok(failure(NvmlOutcome::Paused, why));
        }
        // Unlike the program's path, this still works after a package upgrade.
        let mut child = Command::new("/proc/self/exe")
            .arg0("topofleet-agent")
            .arg(child::ARGUMENT)
            .arg(&self.config.library)
            .arg((self.config.timeout / 2).as_millis().to_string())
            .args(self.reads_links.then_some(child::WITH_LINKS))
            .envs(&self.config.environment)
            .env_remove("NOTIFY_SOCKET")
            // The child holds the turn for as long as it exists, even if the agent restarts.
            .stdin(turn.map_or_else(Stdio::null, Stdio::from))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("starting the NVML probe")?;
        let output = child.stdout.take().context("the NVML probe has no output")?;
        let mut lines = BufReader::new(output.take(OUTPUT_LIMIT)).split(b'\n');
        let (mut step, mut answer) = (String::from("starting"), None);
        let ended = time::timeout(self.config.timeout, async {
            while let Ok(Some(line)) = lines.next_segment().await {
                match serde_json::from_slice(&line) {
                    Ok(Message::Step(next)) => step = next,
                    Ok(Message::Answer(nvlink)) => answer = Some(nvlink),
                    Ok(Message::Links(links)) => self.links = links,
                    // Some builds of the library print a banner.
                    Err(_) => {}
                }
            }
            child.wait().await
        });
        if let Ok(status) = ended.await {
            let status = status.context("waiting for the NVML probe")?;
            return answer.with_context(|| format!("the NVML probe ended ({status}) while {step}"));
        }
        let limit = humantime::format_duration(self.config.timeout);
        let mut why = format!("no answer within {limit} while {step}");
        let _ = child.start_kill();
        if time::timeout(EXIT_WAIT, child.wait()).await.is_err() {
            let pid = child.id().unwrap_or_default();
            why += &format!("; process {pid} cannot be killed, so no other is started");
            self.stuck = Some((child, failure(NvmlOutcome::TimedOut, &why)));
        }
        Ok(answer.unwrap_or_else(|| failure(NvmlOutcome::TimedOut, why)))
    }
}

fn failure(outcome: NvmlOutcome, detail: impl Into<String>) -> Nvlink {
    Nvlink { outcome, detail: Some(detail.into()), ..Nvlink::default() }
}

/// One line for a log or a terminal.
pub(crate) fn summary(nvlink: &Nvlink) -> String {
    let gpus = nvlink.gpus.len();
    let state = match nvlink.answer() {
        DomainAnswer::Member(domain) => format!("{gpus} GPUs in domain {domain}"),
        DomainAnswer::NoDomain(why) => format!("in no domain: {why}"),
        DomainAnswer::Unknown(why) => why.into(),
    };
    let parts = [state].into_iter().chain(nvlink.detail.clone()).chain(nvlink.faults());
    parts.collect::<Vec<_>>().join("; ")
}
