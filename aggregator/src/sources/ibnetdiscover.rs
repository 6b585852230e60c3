//! Runs `ibnetdiscover` on the head node.

use std::{io::Read, num::NonZeroU8, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use topofleet_common::{
    fabric,
    service::command::{self, Failed, Limits},
};
use topofleet_topology::SourceData;

use super::{Fetch, FetchError, Table, Task, files::require_cables, polled};

/// As for a dump in a file.
const LARGEST_DUMP: usize = 1 << 30;

/// One `[[ibnetdiscover]]` table.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub name: Option<String>,
    pub device: Option<String>,
    pub port: Option<NonZeroU8>,
    pub command: Vec<String>,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            device: None,
            port: None,
            command: vec!["ibnetdiscover".into()],
            interval: Duration::from_secs(600),
            timeout: Duration::from_secs(300),
        }
    }
}

impl Table for Config {
    fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| {
            let parts = [self.device.clone(), self.port.map(|port| port.to_string())];
            parts.iter().flatten().fold("ibnetdiscover".into(), |name, part| name + ":" + part)
        })
    }

    fn build(&self) -> Result<Task> {
        polled(Source::new(self.clone())?, self.interval)
    }
}

#[derive(Debug)]
struct Source(Config);

impl Source {
    fn new(config: Config) -> Result<Self> {
        ensure!(!config.command.is_empty(), "`command` is empty");
        ensure!(!config.timeout.is_zero(), "`timeout` is zero");
        Ok(Self(config))
    }

    async fn run(&self) -> Result<SourceData> {
        let Self(config) = self;
        let mut command = command::from_words(&config.command)?;
        if let Some(device) = &config.device {
            command.args(["-C", device]);
        }
        if let Some(port) = config.port {
            command.args(["-P", &port.to_string()]);
        }
        let limits = Limits { deadline: config.timeout, output: LARGEST_DUMP };
        let output = command::run(&mut command, limits).await?;
        // It exits 0 however much it missed, so the reader judges its complaints too.
        let complaints = format!("{}\n", output.stderr);
        let dump = output.success()?;
        let parse = move || fabric::read(complaints.as_bytes().chain(&dump[..]), false);
        match tokio::task::spawn_blocking(parse).await? {
            Ok(cabling) => require_cables(SourceData::from(cabling)),
            // This one names only switches and ports.
            Err(partial @ fabric::Error::Partial { .. }) => Err(partial.into()),
            Err(cause) => return Err(Failed::unusable(&config.command[0], &cause.into())),
        }
        .context("reading its output")
    }
}

impl Fetch for Source {
    async fn fetch(&mut self) -> Result<SourceData, FetchError> {
        Ok(self.run().await?)
    }
}
