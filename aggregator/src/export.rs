//! All the inputs of one plan in one file, so that it can be made again elsewhere.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, Timestamp, text};
use topofleet_topology::{
    Evidence, Ledger, Settings, Topology, TopologyPlan,
    slurm::{BlockName, BlockSizes, Cluster, File, Format, Named, Version},
};

use crate::{
    core::{SlurmTarget, Snapshot},
    engines::{kubernetes, slurm},
};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Export {
    topofleet_evidence: u32,
    now: Timestamp,
    settings: Settings,
    ledger: Ledger,
    evidence: Evidence,
    #[serde(default)]
    pub outputs: Outputs,
}

/// The options that shape what is rendered. They name no program, file or credential, so an export
/// is safe both to send and to render.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Outputs {
    slurm_version: Option<Version>,
    block_sizes: Option<BlockSizes>,
    block_name: Option<BlockName>,
    topologies: Vec<Named>,
    exclude: Option<Vec<NodeName>>,
    slurm_cluster: Option<Cluster>,
    kubernetes: kubernetes::Config,
}

impl Outputs {
    fn new(
        slurm: slurm::Config,
        kubernetes: kubernetes::Config,
        target: Option<&SlurmTarget>,
    ) -> Self {
        // Always a version, so that `render` does not take that of the Slurm where it runs.
        let version = target.map(|target| target.version).or(slurm.version);
        Self {
            slurm_version: version.or(Some(Version::NEWEST)),
            block_sizes: slurm.block_sizes,
            block_name: slurm.block_name,
            topologies: slurm.topologies,
            exclude: slurm.exclude,
            slurm_cluster: target.and_then(|target| target.cluster.clone()),
            kubernetes: kubernetes::Config { kubeconfig: None, context: None, ..kubernetes },
        }
    }

    pub fn blocks(self, topology: &Topology) -> Option<File> {
        let (slurm, _, cluster) = self.into_tables();
        let target = SlurmTarget { version: slurm.version.unwrap_or(Version::NEWEST), cluster };
        slurm.blocks(topology, Some(&target))
    }

    /// Tables with just these options, and Slurm's nodes and partitions.
    pub fn into_tables(self) -> (slurm::Config, kubernetes::Config, Option<Cluster>) {
        let slurm = slurm::Config {
            version: self.slurm_version,
            block_sizes: self.block_sizes,
            block_name: self.block_name,
            topologies: self.topologies,
            exclude: self.exclude,
            ..slurm::Config::default()
        };
        (slurm, self.kubernetes, self.slurm_cluster)
    }
}

impl Export {
    /// Everything that `topofleet render --evidence` needs to make the same output.
    pub fn new(
        snapshot: &Snapshot,
        slurm: &slurm::Config,
        kubernetes: &kubernetes::Config,
    ) -> Self {
        Self {
            topofleet_evidence: FORMAT,
            now: snapshot.planned_at,
            settings: Settings::clone(&snapshot.settings),
            ledger: Ledger::clone(&snapshot.basis),
            evidence: snapshot.plan.evidence().clone(),
            outputs: Outputs::new(slurm.clone(), kubernetes.clone(), snapshot.slurm_target()),
        }
    }

    pub fn plan(&self) -> TopologyPlan {
        TopologyPlan::new(self.evidence.clone(), &self.settings, &self.ledger, self.now)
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
        let mut export: Self = serde_json::from_str(text)?;
        // 0.1 took this key, which a configuration may no longer have.
        export.outputs.kubernetes.slinky.key.take_if(|key| key == Format::Tree.file_name());
        Ok(export)
    }
}
