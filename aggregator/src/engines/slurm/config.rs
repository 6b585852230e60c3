//! The `[slurm]` table.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use serde::Deserialize;
use topofleet_common::NodeName;
use topofleet_topology::{
    Topology,
    slurm::{self, BlockName, BlockSizes, Cluster, Format, Named, Options, Rendered, Version},
};

use super::window::Window;
use crate::core::SlurmTarget;
use crate::fence::Fence;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub apply: Apply,
    pub format: Format,
    /// The newest release to write for, as while slurmd is older than slurmctld.
    pub version: Option<Version>,
    pub block_sizes: Option<BlockSizes>,
    pub block_name: Option<BlockName>,
    pub topologies: Vec<Named>,
    #[serde(deserialize_with = "slurm::optional_hostlist")]
    pub exclude: Option<Vec<NodeName>>,
    /// The daemon's own folder, which Slurm's configuration links to.
    pub directory: PathBuf,
    /// Where `topofleet slurm apply` leaves its results.
    pub apply_directory: PathBuf,
    /// `None` takes the path that slurmctld reports.
    pub slurm_conf: Option<PathBuf>,
    pub scontrol: Vec<String>,
    /// Runs after the file changes and before Slurm is told.
    pub hook: Vec<String>,
    /// The shortest time between two reconfigures.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    pub reconfigure_window: Option<Window>,
    /// How often Slurm is asked for its nodes and its view.
    #[serde(with = "humantime_serde")]
    pub poll: Duration,
    /// For each command, and for slurmctld to answer after a reconfigure.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The running engine's.
    #[serde(skip)]
    pub fence: Fence,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Apply {
    #[default]
    Off,
    /// Reads from Slurm and says what would change.
    DryRun,
    /// `topofleet slurm apply` runs the hook and the reconfigure.
    Separate,
    /// The daemon runs them itself.
    Direct,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            apply: Apply::Off,
            format: Format::Tree,
            version: None,
            block_sizes: None,
            block_name: None,
            topologies: Vec::new(),
            exclude: None,
            directory: "/var/lib/topofleet-slurm".into(),
            apply_directory: "/var/lib/topofleet-slurm-apply".into(),
            slurm_conf: None,
            scontrol: vec!["scontrol".into()],
            hook: Vec::new(),
            interval: Duration::from_secs(60),
            reconfigure_window: None,
            poll: Duration::from_secs(60),
            timeout: Duration::from_secs(60),
            fence: Fence::default(),
        }
    }
}

impl Config {
    pub fn enabled(&self) -> bool {
        self.apply != Apply::Off
    }

    pub fn validate(&self) -> Result<()> {
        ensure!(!self.scontrol.is_empty(), "`scontrol` is empty");
        for (key, path) in
            [("directory", &self.directory), ("apply-directory", &self.apply_directory)]
        {
            ensure!(path.is_absolute(), "`{key}` must be an absolute path");
        }
        for (key, time) in
            [("interval", self.interval), ("poll", self.poll), ("timeout", self.timeout)]
        {
            let allowed = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
            ensure!(allowed.contains(&time), "`{key}` must be from 100ms to 24h");
        }
        let mut names = BTreeSet::new();
        for Named { name, partition, nodes, .. } in &self.topologies {
            ensure!(names.insert(name), "[[slurm.topologies]] has {name:?} twice");
            ensure!(
                partition.is_none() || nodes.is_none(),
                "[[slurm.topologies]] {name:?} has both `partition` and `nodes`"
            );
        }
        ensure!(
            self.topologies.iter().filter(|named| named.cluster_default).count() <= 1,
            "only one of [[slurm.topologies]] can be the `cluster-default`"
        );
        if self.enabled() {
            ensure!(
                self.topologies.is_empty() || self.format == Format::Yaml,
                "[[slurm.topologies]] needs `format = \"yaml\"`"
            );
            self.format.check(self.version.unwrap_or(Version::NEWEST))?;
        }
        Ok(())
    }

    pub fn options<'a>(&self, cluster: Option<&'a Cluster>) -> Options<'a> {
        Options {
            version: self.version,
            block_sizes: self.block_sizes.clone(),
            block_name: self.block_name.clone(),
            topologies: self.topologies.clone(),
            exclude: self.exclude.clone().unwrap_or_default(),
            cluster,
            ..Options::default()
        }
    }

    /// A file that has the blocks which this Slurm would be given. `None` if it can have none.
    pub fn blocks(&self, topology: &Topology, target: Option<&SlurmTarget>) -> Option<slurm::File> {
        let mut options = self.options(target.and_then(|target| target.cluster.as_ref()));
        options.version = target.map(|target| target.version).or(self.version);
        let yaml = self.format == Format::Yaml || !self.topologies.is_empty();
        let format = if yaml { Format::Yaml } else { Format::Block };
        Some(slurm::render(topology, format, &options).ok()?.file)
    }

    pub fn render(
        &self,
        topology: &Topology,
        format: Format,
        cluster: Option<&Cluster>,
    ) -> Result<Rendered> {
        Ok(slurm::render(topology, format, &self.options(cluster))?)
    }
}
