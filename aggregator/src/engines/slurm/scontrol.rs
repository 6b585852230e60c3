//! Asks Slurm, through its own client.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use topofleet_common::{
    NodeName, NodeSet,
    service::command::{self, Limits, Output},
};
use topofleet_topology::{
    hostlist,
    slurm::{self, Body, Cluster, Moves, Pin, Settings, Version},
};

use super::{
    Config,
    folder::Folder,
    states::{self, States},
};

/// `show node` prints about 1 KiB a node, so this is four times the largest cluster measured.
const MOST_OUTPUT: usize = 256 << 20;

#[derive(Debug, Clone)]
pub struct Scontrol {
    words: Vec<String>,
    slurm_conf: Option<PathBuf>,
    deadline: Duration,
    folder: Folder,
}

/// What slurmctld runs with now.
#[derive(Debug, Clone)]
pub struct Running {
    pub version: Version,
    /// Without `topology/`.
    pub plugin: Option<String>,
    pub slurm_conf: PathBuf,
    /// SlurmUser's.
    pub uid: Option<u32>,
    /// Without the places that topofleet gave nodes, which only repeat its file.
    pub cluster: Cluster,
    pub settings: Settings,
    pub(super) states: States,
}

impl Running {
    /// Whether any of these names can be one of Slurm's nodes.
    pub fn has_any<'a>(&self, mut names: impl Iterator<Item = &'a NodeName>) -> bool {
        let nodes: NodeSet = self.cluster.nodes.keys().cloned().collect();
        names.any(|name| nodes.has(name))
    }
}

impl Scontrol {
    pub fn new(config: &Config) -> Self {
        let (words, slurm_conf) = (config.scontrol.clone(), config.slurm_conf.clone());
        Self { words, slurm_conf, deadline: config.timeout, folder: Folder::of(config) }
    }

    async fn run(&self, arguments: &[&str]) -> Result<Output> {
        let mut command = command::from_words(&self.words)?;
        command.args(arguments).envs(self.slurm_conf.iter().map(|path| ("SLURM_CONF", path)));
        // These would change the layout of the answers.
        command.env_remove("SLURM_JSON").env_remove("SLURM_YAML").env_remove("SLURM_TOPO_LEN");
        self.folder.fence.check()?;
        command::run(&mut command, Limits { deadline: self.deadline, output: MOST_OUTPUT }).await
    }

    pub(super) async fn ask(&self, arguments: &[&str]) -> Result<String> {
        let answer = self.run(arguments).await.and_then(Output::success_or_quote);
        let answer = answer.with_context(|| format!("`scontrol {}`", arguments.join(" ")))?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }

    /// The version of the client, which needs no slurmctld.
    pub async fn installed_version(&self) -> Result<Version> {
        Ok(self.ask(&["--version"]).await?.trim().parse()?)
    }

    /// The other commands retry for a long time, and `show topology` exits 0 when it fails.
    pub(super) async fn ping(&self) -> Result<()> {
        let output = self.run(&["ping"]).await?;
        // The exit status also counts a backup controller that is down.
        let answer = String::from_utf8_lossy(&output.stdout).into_owned();
        if !answer.contains(" is UP") {
            ensure!(!answer.contains(" is DOWN"), "`scontrol ping` says that slurmctld is down");
            output.success_or_quote()?;
            anyhow::bail!("`scontrol ping` does not say that slurmctld is up");
        }
        Ok(())
    }

    pub async fn running(&self) -> Result<Running> {
        self.ping().await?;
        let config = self.ask(&["show", "config"]).await?;
        let get = |key: &str| {
            let mut pairs = config.lines().filter_map(|line| line.split_once('='));
            let value = pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
            value.with_context(|| format!("`scontrol show config` has no {key}"))
        };
        let uid = get("SlurmUser").ok().and_then(|user| user.rsplit_once('('));
        let nodes = self.ask(&["--all", "--future", "show", "node"]).await?;
        let partitions = self.ask(&["--all", "--oneliner", "show", "partition"]).await?;
        let mut cluster = Cluster::from_scontrol(&nodes, &partitions)?;
        for (name, place) in self.folder.moved() {
            let node = cluster.nodes.get_mut(&name);
            node.filter(|node| node.pins == Pin::list(Some(&place)))
                .into_iter()
                .for_each(|node| node.pins.clear());
        }
        Ok(Running {
            version: get("SLURM_VERSION")?.parse()?,
            plugin: get("TopologyPlugin")
                .ok()
                .map(|name| name.trim_start_matches("topology/").into()),
            slurm_conf: self
                .slurm_conf
                .clone()
                .map_or_else(|| get("SLURM_CONF").map(Into::into), Ok)?,
            uid: uid.and_then(|(_, uid)| uid.trim_end_matches(')').parse().ok()),
            cluster,
            states: states::read(&nodes),
            settings: Settings::from_scontrol(&config, &nodes, &partitions),
        })
    }

    /// One topology of a topology.yaml, or else the default one.
    pub(super) async fn view(&self, name: Option<&str>) -> Result<Body> {
        let arguments: Vec<_> = ["show", "topology"].into_iter().chain(name).collect();
        let output = self.run(&arguments).await?;
        let error = output.stderr.trim();
        // scontrol reads the answer with the plugin of the files on disk, which Slurm does not run.
        if error.contains("not active") {
            return Ok(Body::Other);
        }
        // An error other than "there is none" must not pass for a flat topology.
        ensure!(
            !output.stdout.is_empty() || error.is_empty() || error.contains("available"),
            "`scontrol show topology`: {error:.200}"
        );
        slurm::parse_view(&String::from_utf8_lossy(&output.stdout))
            .context("`scontrol show topology`")
    }

    pub(super) async fn move_nodes(&self, moves: &Moves) -> Result<()> {
        for (place, nodes) in moves {
            let (nodes, place) =
                (format!("NodeName={}", hostlist::fold(nodes)), format!("Topology={place}"));
            self.ask(&["update", &nodes, &place]).await?;
        }
        Ok(())
    }

    pub(super) async fn reconfigure(&self) -> Result<()> {
        self.ask(&["reconfigure"]).await.map(drop)
    }
}
