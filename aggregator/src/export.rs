//! All the inputs of one plan in one file, so that it can be made again elsewhere.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use topofleet_common::{Timestamp, text};
use topofleet_topology::{Evidence, Ledger, Settings};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Export {
    topofleet_evidence: u32,
    pub now: Timestamp,
    pub settings: Settings,
    pub ledger: Ledger,
    pub evidence: Evidence,
}

impl Export {
    pub fn new(evidence: Evidence, settings: Settings, ledger: Ledger, now: Timestamp) -> Self {
        Self { topofleet_evidence: FORMAT, now, settings, ledger, evidence }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&text::read(crate::sources::open(path)?)?);
        read().with_context(|| format!("reading {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Header {
            topofleet_evidence: u32,
        }
        let Header { topofleet_evidence: format } =
            serde_json::from_str(text).context("it is not a whole file of `topofleet export`")?;
        ensure!(format <= FORMAT, "it has format {format}, from a newer topofleet");
        Ok(serde_json::from_str(text)?)
    }
}
