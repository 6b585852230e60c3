//! A site's own source: a command or a file that gives the JSON of `docs/site.schema.json`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use topofleet_common::{
    service::command::{self, Limits},
    text,
};
use topofleet_topology::SourceData;

use super::{INTERVAL, REPLY_LIMIT_MIB, TIMEOUT, off_thread};
use crate::sources::{Fetch, FetchError, formats};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// What `status` and findings call this source.
    pub name: Option<String>,
    /// A program and its arguments. No shell is involved.
    pub command: Vec<String>,
    pub file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { name: None, command: Vec::new(), file: None, interval: INTERVAL, timeout: TIMEOUT }
    }
}

impl Config {
    pub fn name(&self) -> String {
        self.name.clone().unwrap_or_else(|| "site".into())
    }
}

pub struct Source(Config);

impl Source {
    pub fn new(config: Config) -> Result<Self> {
        ensure!(config.command.is_empty() == config.file.is_some(), "set either command or file");
        ensure!(!config.timeout.is_zero(), "timeout cannot be 0");
        Ok(Self(config))
    }

    async fn read(&self) -> Result<SourceData> {
        let Config { command, file, timeout, .. } = &self.0;
        if let Some(path) = file {
            let own = path.clone();
            let read =
                tokio::time::timeout(*timeout, off_thread(|| formats::site(text::open(own)?)));
            return read
                .await
                .unwrap_or_else(|late| Err(late.into()))
                .with_context(|| format!("reading {}", path.display()));
        }
        let limits = Limits { deadline: *timeout, output: usize::from(REPLY_LIMIT_MIB) << 20 };
        let output = command::run(&mut command::from_words(command)?, limits).await?.success()?;
        let data = off_thread(move || formats::site(&output[..])).await;
        data.with_context(|| format!("reading the output of {}", command[0]))
    }
}

impl Fetch for Source {
    async fn fetch(&mut self) -> Result<SourceData, FetchError> {
        Ok(self.read().await?)
    }
}
