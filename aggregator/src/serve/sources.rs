//! The sources that a configuration names.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    config::Config,
    event::Events,
    sources::{
        Fetch, FileSource, SourceLink, ibnetdiscover,
        remote::{netq, nmx, site, ufm},
    },
};

type Task = Box<dyn FnOnce(SourceLink) -> BoxFuture<'static, ()> + Send>;

/// Checked, but not yet started.
pub struct Sources {
    files: Vec<FileSource>,
    timed: Vec<(String, Task)>,
}

impl Sources {
    /// Contacts nothing.
    pub fn new(config: &Config) -> Result<Self> {
        let mut sources = Self { files: config.inputs.sources(), timed: Vec::new() };
        for table in &config.ibnetdiscover {
            sources.add(table.name(), table.interval, ibnetdiscover::Source::new(table.clone()))?;
        }
        for table in &config.netq {
            sources.add(table.name(), table.interval, netq::Source::new(table.clone()))?;
        }
        for table in &config.nmx {
            sources.add(table.name(), table.interval, nmx::Source::new(table.clone()))?;
        }
        for table in &config.ufm {
            sources.add(table.name(), table.interval, ufm::Source::new(table.clone()))?;
        }
        for table in &config.site {
            sources.add(table.name(), table.interval, site::Source::new(table.clone()))?;
        }
        Ok(sources)
    }

    fn add(&mut self, name: String, interval: Duration, source: Result<impl Fetch>) -> Result<()> {
        let source = source.with_context(|| format!("source {name}"))?;
        self.timed.push((name, Box::new(move |link| link.poll(source, interval).boxed())));
        Ok(())
    }

    /// Standard input can be read only once.
    pub(super) fn without_stdin(mut self) -> Self {
        self.files.retain(|file| !file.is_stdin());
        self
    }

    pub(super) fn spawn(self, events: &Events, rescans: &watch::Receiver<()>) -> JoinSet<()> {
        let mut rescans = rescans.clone();
        rescans.mark_unchanged();
        let link = |name| SourceLink { name, events: events.clone(), rescans: rescans.clone() };
        let mut tasks = JoinSet::new();
        for file in self.files {
            tasks.spawn(link(file.name()).follow(file));
        }
        for (name, task) in self.timed {
            tasks.spawn(task(link(name)));
        }
        tasks
    }
}
