//! A modelled cluster, the files that describe it, and the files published for it.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use topofleet_sim::{
    Cluster, Spec,
    model::{Node, Partition, slurm_partition},
};
use topofleet_topology::hostlist;

use crate::{Aggregator, Process, wait_for, write};

const AGENT_CONFIG: &str = "
    link.keep-alive = '200ms'
    sysfs.interval = '100ms'
    nvml.interval = '1h'
    infiniband.queries = false
";

/// Change `cluster`, then write the files that should show it.
#[derive(Debug)]
pub struct Site {
    pub cluster: Cluster,
    folder: TempDir,
}

/// The text and the identity of the tree file and the block file. Any write makes it differ.
#[derive(Debug, PartialEq, Eq)]
pub struct Outputs([(String, u64, i64, i64); 2]);

impl Site {
    /// Racks of three trays on two rails.
    pub fn of_racks(racks: usize) -> Self {
        let (rails, three) = (Some(2), Some(3));
        Self::new(Spec {
            rails,
            nodes_per_unit: three,
            nodes_per_domain: three,
            ..Spec::gb200(3 * racks)
        })
    }

    pub fn new(spec: Spec) -> Self {
        let site =
            Self { cluster: spec.build(), folder: TempDir::new().expect("a temporary folder") };
        site.write_dump();
        site.write_domains();
        site.configure("");
        write(site.path("agent.toml"), AGENT_CONFIG);
        site
    }

    /// Gives every adapter its factory description, so that only agents can place the nodes.
    pub fn anonymous(mut self) -> Self {
        let adapters = self.cluster.nodes.iter_mut().flat_map(|node| &mut node.adapters);
        adapters.for_each(|adapter| adapter.named = false);
        self.write_dump();
        self
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// [`Self::path`], for a command line.
    pub fn file(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn name(&self, node: usize) -> &str {
        self.cluster.nodes[node].name.as_str()
    }

    pub fn hostlist(&self) -> String {
        hostlist::fold(self.cluster.node_names())
    }

    /// `fabric.txt`
    pub fn write_dump(&self) {
        write(self.path("fabric.txt"), self.cluster.ibnetdiscover());
    }

    /// `domains.txt`
    pub fn write_domains(&self) {
        write(self.path("domains.txt"), domain_answers(self.cluster.installed_nodes()));
    }

    /// `topofleet.toml`: these lines, after short waits for whatever they do not set.
    pub fn configure(&self, lines: &str) {
        let quick =
            [("sweep.enabled", "false"), ("settle.quiet", "'50ms'"), ("settle.probe-wait", "'0s'")];
        let unset = quick.iter().filter(|(key, _)| !lines.contains(key));
        let quick: String = unset.map(|(key, value)| format!("{key} = {value}\n")).collect();
        write(self.path("topofleet.toml"), quick + lines);
    }

    /// The configuration, the two published files, and `more`.
    pub fn flags(&self, more: &[&str]) -> Vec<OsString> {
        let publish = |format| format!("--publish={format}={}", self.file(format));
        let ours =
            ["--config".into(), self.file("topofleet.toml"), publish("tree"), publish("block")];
        ours.iter().map(String::as_str).chain(more.iter().copied()).map(Into::into).collect()
    }

    /// An aggregator with the dump, which leaves the NVLink domains to agents.
    #[track_caller]
    pub fn serve(&self) -> Aggregator {
        let flags = ["--ibnetdiscover", &self.file("fabric.txt"), "--nodes", &self.hostlist()];
        Aggregator::start(self.folder(), self.flags(&flags))
    }

    /// An aggregator that needs no agent, once it has published and its status says so.
    #[track_caller]
    pub fn serve_files(&self) -> Aggregator {
        let flags =
            ["--ibnetdiscover", &self.file("fabric.txt"), "--domains", &self.file("domains.txt")];
        let aggregator = Aggregator::start(self.folder(), self.flags(&flags));
        self.wait_for_truth();
        aggregator.settled();
        aggregator
    }

    /// Writes a node's sysfs tree and NVML library, and gives the agent's flags for them.
    pub fn write_node(&self, node: usize) -> Vec<OsString> {
        let files = self.cluster.write_node(node, &self.path("nodes")).expect("a writable folder");
        let config = ["--config".into(), self.path("agent.toml").into()];
        files.agent_flags().into_iter().chain(config).collect()
    }

    pub fn agent_command(&self, aggregator: &Aggregator, node: usize) -> Command {
        let mut command = aggregator.agent_command(self.name(node));
        command.args(self.write_node(node));
        command
    }

    pub fn agent(&self, aggregator: &Aggregator, node: usize) -> Process {
        Process::spawn(&mut self.agent_command(aggregator, node))
    }

    /// An agent on every node, once the published files show what they report.
    #[track_caller]
    pub fn agents(&self, aggregator: &Aggregator) -> Vec<Process> {
        let agents = (0..self.cluster.installed).map(|node| self.agent(aggregator, node)).collect();
        self.wait_for_reports(aggregator);
        agents
    }

    /// Waits until every node's agent has given its domain, and the published files show it.
    #[track_caller]
    pub fn wait_for_reports(&self, aggregator: &Aggregator) {
        aggregator.wait_for_agents(self.cluster.installed);
        // Leaf groups make the same blocks as racks do, so the files alone would not tell.
        wait_for("every tray's domain", || {
            let nodes = aggregator.ask(["nodes", "--json"]).json();
            let nodes = nodes["nodes"].as_array().into_iter().flatten();
            nodes.filter(|node| node["domain"].is_string()).count() == self.cluster.installed
        });
        aggregator.settled();
        self.wait_for_truth();
    }

    /// The nodes of each leaf or block of the file `tree` or `block`, which must be sound if it exists.
    #[track_caller]
    pub fn published(&self, format: &str) -> Option<Partition> {
        let text = fs::read_to_string(self.path(format)).ok()?;
        Some(slurm_partition(&text).unwrap_or_else(|| panic!("this is no topology:\n{text}")))
    }

    #[track_caller]
    pub fn wait_for_truth(&self) {
        let (groups, domains) = (self.cluster.true_groups(), self.cluster.true_domains());
        wait_for("the model's leaf groups", || self.published("tree").as_ref() == Some(&groups));
        wait_for("the model's domains", || self.published("block").as_ref() == Some(&domains));
    }

    #[track_caller]
    pub fn outputs(&self) -> Outputs {
        Outputs(["tree", "block"].map(|name| {
            let status = fs::metadata(self.path(name)).expect("a published file");
            let text = fs::read_to_string(self.path(name)).expect("a published file");
            (text, status.ino(), status.ctime(), status.ctime_nsec())
        }))
    }
}

/// The nodes' NVLink domains, as pdsh prints nvidia-smi's answers.
pub fn domain_answers(nodes: &[Node]) -> String {
    let lines = nodes.iter().filter_map(|node| {
        let domain = node.nvml.domain()?;
        Some(format!("{}: {}, {}\n", node.name, domain.cluster, domain.clique?))
    });
    lines.collect()
}
