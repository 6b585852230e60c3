//! The `[fleet]` table and its flag.

use std::{
    net::{Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde::Deserialize;
use topofleet_common::wire::DEFAULT_PORT;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub listen: SocketAddr,
    #[serde(with = "humantime_serde")]
    pub certificate_lifetime: Duration,
    /// How long a node is silent before its name and GUIDs can pass to another.
    #[serde(with = "humantime_serde")]
    pub replace_after: Duration,
    /// The most names that can be bound at once.
    pub max_agents: usize,
    pub site: Option<Site>,
}

/// A site's own certificate authority, which is trusted beside the aggregator's.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Site {
    pub ca_file: PathBuf,
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
    pub crl_file: Option<PathBuf>,
    /// Only names directly under this DNS domain are nodes.
    pub domain: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into(),
            certificate_lifetime: 90 * DAY,
            replace_after: Duration::from_secs(15 * 60),
            // Twice the largest fleet that is measured, since a replaced node's name stays bound.
            max_agents: 200_000,
            site: None,
        }
    }
}

impl Config {
    /// Also reads a site's files.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            (Duration::from_secs(5)..=3653 * DAY).contains(&self.certificate_lifetime),
            "fleet.certificate-lifetime must be between 5s and 10years"
        );
        ensure!(self.max_agents > 0, "fleet.max-agents must be at least 1");
        self.site.as_ref().map_or(Ok(()), super::tls::validate)
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "fleet")]
pub struct Args {
    /// The UDP address that agents connect to [default: [::]:7421]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
}

impl Args {
    pub fn apply(&self, config: &mut Config) {
        config.listen = self.listen.unwrap_or(config.listen);
    }
}
