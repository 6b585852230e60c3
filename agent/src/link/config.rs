//! The `[link]` table and its flags.

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Each is `HOST` or `HOST:PORT`.
    pub aggregators: Vec<String>,
    pub token_file: Option<PathBuf>,
    /// Without one, the key and certificate are held in memory only.
    pub state_dir: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// How soon an idle agent notices that the aggregator has restarted.
    #[serde(with = "humantime_serde")]
    pub keep_alive: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            aggregators: Vec::new(),
            token_file: None,
            state_dir: None,
            ca_file: None,
            certificate_file: None,
            key_file: None,
            keep_alive: Duration::from_secs(10),
        }
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "link")]
pub struct Args {
    /// Where the aggregator listens; repeat it for a standby [default port: 7421]
    #[arg(long = "aggregator", value_name = "HOST:PORT", value_delimiter = ',')]
    pub aggregators: Vec<String>,
    /// A file with the output of `topofleet token`
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Where the agent keeps its key and certificate
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The site's certificate authority, in place of a token
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// This node's certificate from the site's authority
    #[arg(long, value_name = "FILE")]
    pub certificate_file: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

impl Args {
    pub fn apply(&self, config: &mut Config) {
        if !self.aggregators.is_empty() {
            config.aggregators.clone_from(&self.aggregators);
        }
        for (flag, key) in [
            (&self.token_file, &mut config.token_file),
            (&self.state_dir, &mut config.state_dir),
            (&self.ca_file, &mut config.ca_file),
            (&self.certificate_file, &mut config.certificate_file),
            (&self.key_file, &mut config.key_file),
        ] {
            if flag.is_some() {
                key.clone_from(flag);
            }
        }
    }
}
