//! Asks one agent of each fabric to map it. Each fabric is a source of its own.

mod agents;
mod counters;
mod fabrics;
mod readings;
mod scheduler;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use tokio::{
    sync::Notify,
    task::JoinHandle,
    time::{self, Instant},
};
use topofleet_common::{NodeName, report::NodeReport};
use topofleet_topology::hostlist;

use self::{agents::Sections, readings::Readings, scheduler::Scheduler};
use crate::{Events, core::Inventory, fleet::Fleet};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub enabled: bool,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// From the first sight of an unknown switch to the sweep.
    #[serde(with = "humantime_serde")]
    pub settle: Duration,
    /// How long an agent may take before another is asked.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// A hostlist of the agents that may be asked. `None`: any.
    pub nodes: Option<String>,
    /// Whether the agent that has swept a fabric then reads its switches' counters.
    pub counters: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: true,
            interval: Duration::from_secs(300),
            settle: Duration::from_secs(3),
            // An agent's own deadline, twice over for its fallback.
            timeout: Duration::from_secs(270),
            nodes: None,
            counters: true,
        }
    }
}

impl Config {
    pub fn validate(&self) -> Result<()> {
        let (second, week) = (Duration::from_secs(1), Duration::from_secs(7 * 86_400));
        for (key, value) in [("interval", self.interval), ("timeout", self.timeout)] {
            ensure!((second..=week).contains(&value), "`sweep.{key}` must be from 1s to 7days");
        }
        ensure!(self.settle <= week, "`sweep.settle` must be at most 7days");
        self.sweepers().map(drop)
    }

    fn sweepers(&self) -> Result<Option<Vec<NodeName>>> {
        let nodes =
            self.nodes.as_deref().map(hostlist::expand).transpose().context("`sweep.nodes`")?;
        let none = nodes.as_ref().is_some_and(Vec::is_empty);
        ensure!(
            !none,
            "`sweep.nodes` names no node; to stop sweeping, set `sweep.enabled = false`"
        );
        Ok(nodes)
    }
}

/// The task ends with the last handle. No method waits for it.
#[derive(Debug, Clone)]
pub struct Handle(Option<Arc<Running>>);

#[derive(Debug)]
struct Running {
    inbox: Arc<Inbox>,
    task: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// News for the task. A node's later news replaces its earlier, which bounds it.
#[derive(Debug, Default)]
struct Inbox {
    news: Mutex<News>,
    arrived: Notify,
}

#[derive(Debug, Default)]
struct News {
    /// `None`: it has disconnected.
    agents: HashMap<NodeName, Option<Sections>>,
    rescan: bool,
}

impl Inbox {
    fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock()
    }
}

impl Handle {
    /// With its whole report, or `None` once it has disconnected.
    pub fn agent_changed(&self, node: NodeName, report: Option<&NodeReport>) {
        self.tell(|news| _ = news.agents.insert(node, report.map(Into::into)));
    }

    /// Sweeps every fabric now, whatever its back-off.
    pub fn rescan(&self) {
        self.tell(|news| news.rescan = true);
    }

    fn tell(&self, change: impl FnOnce(&mut News)) {
        if let Some(running) = &self.0 {
            change(&mut running.inbox.news());
            running.inbox.arrived.notify_one();
        }
    }
}

/// `inventory` has the fabrics that were swept before.
pub fn spawn(
    config: Config,
    fleet: Fleet,
    events: Events,
    inventory: &Inventory,
) -> Result<Handle> {
    config.validate()?;
    if !config.enabled {
        return Ok(Handle(None));
    }
    let scheduler = Scheduler::new(&config, config.sweepers()?, inventory.readings());
    let inbox = Arc::new(Inbox::default());
    let task = tokio::spawn(run(scheduler, config, fleet, events, inbox.clone()));
    Ok(Handle(Some(Arc::new(Running { inbox, task }))))
}

async fn run(
    mut scheduler: Scheduler,
    config: Config,
    fleet: Fleet,
    events: Events,
    inbox: Arc<Inbox>,
) {
    let (epoch, fleet, timeout) = (Instant::now(), &fleet, config.timeout);
    let (mut readings, mut sweeper) = (Readings::new(&config, fleet.clone(), events.clone()), None);
    let mut sweeps = FuturesUnordered::new();
    loop {
        let (news, now) = (mem::take(&mut *inbox.news()), epoch.elapsed());
        for (node, sections) in news.agents {
            scheduler.agent_changed(node, sections, now);
        }
        if news.rescan {
            scheduler.rescan(now);
            readings.rescan();
        }
        while let Some((job, request)) = scheduler.start(now) {
            // What it finds was true no earlier than this, so an agent's later word wins over it.
            let observed_at = SystemTime::now().into();
            sweeps.push(async move {
                let port = request.port;
                let answer = match time::timeout(timeout, fleet.sweep(&job.node, request)).await {
                    Ok(answer) => answer.map_err(|error| format!("{error:#}")),
                    Err(_) => {
                        Err(format!("no answer within {}", humantime::format_duration(timeout)))
                    }
                };
                (job, port, answer, observed_at)
            });
        }
        for event in scheduler.take_events() {
            readings.follow(&event, sweeper.as_ref());
            if events.send(event).await.is_err() {
                return;
            }
        }
        let due = scheduler.next_due();
        tokio::select! {
            Some((job, port, answer, observed_at)) = sweeps.next() => {
                sweeper = Some((job.node.clone(), port));
                scheduler.finish(job, answer, observed_at, epoch.elapsed());
            }
            () = inbox.arrived.notified() => {}
            () = time::sleep_until(epoch + due.unwrap_or_default()), if due.is_some() => {}
        }
    }
}
