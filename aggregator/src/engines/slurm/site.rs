//! Slurm's configuration on disk, which is what the next reconfigure or restart will load.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use topofleet_common::NodeName;
use topofleet_topology::{
    Finding, Kind, Severity,
    slurm::{self, Cluster, Format, Version},
    wording::hosts,
};

use super::{
    Config,
    files::{conf, read_topology},
    folder::{self, Folder},
    paths::{beside, leads_to, present_file},
    scontrol::Running,
};

/// What a reconfigure would undo now.
pub(super) fn losses(running: &Running) -> Result<Vec<String>> {
    Ok(running.settings.losses(&running.cluster, &conf(&running.slurm_conf)?))
}

/// What is wrong between a slurm.conf, the topology file that is beside it now, and a format.
pub fn preflight(slurm_conf: &Path, format: Format) -> Result<Vec<Finding>> {
    let conf = conf(slurm_conf)?;
    let mut findings = Vec::from_iter(hidden(slurm_conf, format));
    findings.extend(wrong_plugin(conf.plugin.as_deref(), format));
    if let Some(path) = present_file(slurm_conf)
        && !conf.cluster.nodes.is_empty()
        && let Ok(file) = read_topology(&path)
    {
        let named = file.topologies.iter().flat_map(|entry| entry.body.nodes());
        let gone: Vec<_> = named.filter(|node| !conf.cluster.nodes.contains_key(*node)).collect();
        if !gone.is_empty() {
            let message = format!(
                "{} still names {}, which this slurm.conf lacks; in a block, that can stop a \
                 slurmctld older than {}",
                path.display(),
                hosts(gone),
                Version::SPARSE
            );
            let remedy = "Replace that file before Slurm loads this slurm.conf.";
            findings.push(Finding::new(Kind::SlurmConfPending, Severity::Warning, message, remedy));
        }
    }
    Ok(findings)
}

fn hidden(slurm_conf: &Path, format: Format) -> Option<Finding> {
    let yaml = beside(slurm_conf, Format::Yaml.file_name());
    (format != Format::Yaml && yaml.exists()).then(|| {
        let message = format!("{} makes Slurm ignore topology.conf", yaml.display());
        let remedy = "Use the yaml format. Or remove it once topology.conf is written, and restart slurmctld.";
        Finding::new(Kind::SlurmFileHidden, Severity::Warning, message, remedy)
    })
}

fn wrong_plugin(plugin: Option<&str>, format: Format) -> Option<Finding> {
    (format != Format::Yaml && plugin != Some(&format.to_string())).then(|| {
        let plugin = plugin.unwrap_or("none");
        let message = format!("Slurm's topology plugin is {plugin}, and the format is {format}");
        let remedy = format!(
            "Set TopologyPlugin=topology/{format} in slurm.conf, wait until topology.conf is in that \
             format, and restart slurmctld."
        );
        Finding::new(Kind::SlurmWrongPlugin, Severity::Warning, message, remedy)
    })
}

/// How far a change may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Allowed {
    Nothing,
    /// The file is for the next restart.
    Write,
    Reconfigure,
}

/// What stands between the daemon's file and the running Slurm.
#[derive(Debug)]
pub(super) struct Site {
    pub allowed: Allowed,
    pub findings: Vec<Finding>,
    /// What a reconfigure would undo.
    pub losses: Vec<String>,
    /// The configured one, unless the file in place would stop the plugin that slurm.conf names.
    pub format: Format,
    /// slurm.conf names another plugin than slurmctld runs.
    pub plugin_changes: bool,
    /// Running nodes that slurm.conf no longer has.
    pub removed: Vec<NodeName>,
    /// What Slurm will know after it next loads slurm.conf.
    pub next: Option<Cluster>,
}

impl Site {
    pub fn inspect(config: &Config, running: &Running) -> Self {
        let (findings, losses, removed, plugin_changes, next) = Default::default();
        let (allowed, format) = (Allowed::Reconfigure, config.format);
        let mut site = Self { allowed, findings, losses, format, plugin_changes, removed, next };
        site.check_link(config, running);
        site.limit(Allowed::Write, hidden(&running.slurm_conf, config.format));
        match conf(&running.slurm_conf) {
            Ok(conf) => {
                site.losses = running.settings.losses(&running.cluster, &conf);
                site.check_plugin(config, running, conf.plugin.as_deref());
                site.check_nodes(conf.cluster, running);
            }
            Err(error) => {
                let message = format!(
                    "Slurm is not updated, since what that would undo cannot be checked: {error:#}"
                );
                let remedy =
                    "Let the daemon read it, or set `slurm-conf` to a current copy on this host.";
                site.limit(
                    Allowed::Nothing,
                    Some(Finding::new(Kind::SlurmConfUnread, Severity::Warning, message, remedy)),
                );
            }
        }
        site
    }

    fn check_plugin(&mut self, config: &Config, running: &Running, on_disk: Option<&str>) {
        let Some(finding) = wrong_plugin(on_disk, config.format) else {
            let finding = wrong_plugin(running.plugin.as_deref(), config.format);
            self.plugin_changes = finding.is_some();
            return self.limit(Allowed::Write, finding);
        };
        // Without a topology plugin, Slurm reads no file.
        if on_disk.is_none_or(|name| ["none", "default", "flat"].contains(&name)) {
            return self.limit(Allowed::Write, Some(finding));
        }
        // A file in the configured format would crash the other plugin, so it must be replaced.
        let file = folder::read(&Folder::of(config).file).ok().flatten();
        let file = file.and_then(|bytes| slurm::parse(&String::from_utf8_lossy(&bytes)).ok());
        let in_place =
            file.map(|file| if file.blocks().is_empty() { Format::Tree } else { Format::Block });
        match on_disk.and_then(|name| name.parse().ok()) {
            Some(needed @ (Format::Tree | Format::Block)) if in_place == Some(config.format) => {
                self.format = needed;
                self.plugin_changes = running.plugin.as_deref() != on_disk;
                self.limit(Allowed::Write, Some(finding));
            }
            _ => self.limit(Allowed::Nothing, Some(finding)),
        }
    }

    pub fn limit(&mut self, allowed: Allowed, reason: Option<Finding>) {
        if let Some(finding) = reason {
            self.allowed = self.allowed.min(allowed);
            self.findings.push(finding);
        }
    }

    fn check_link(&mut self, config: &Config, running: &Running) {
        let ours = Folder::of(config).file;
        let theirs = beside(&running.slurm_conf, config.format.file_name());
        let (message, remedy) = if leads_to(&theirs, &ours) {
            let real = config.directory.canonicalize().unwrap_or_default();
            let Some(closed) = real.ancestors().find(|folder| !can_enter(folder, running.uid))
            else {
                return;
            };
            let message = format!("SlurmUser cannot enter {}", closed.display());
            (message, "Give it mode 0755, or choose another `directory`.")
        } else if config.hook.is_empty() {
            let message = format!("{} is not a link to {}", theirs.display(), ours.display());
            (message, "Run `topofleet slurm link` as root.")
        } else {
            // The hook carries the file to Slurm.
            return;
        };
        let finding = Finding::new(Kind::SlurmNotLinked, Severity::Warning, message, remedy);
        self.limit(Allowed::Nothing, Some(finding));
    }

    /// A reconfigure would load a half-made change to the nodes, which kills an older slurmctld.
    fn check_nodes(&mut self, mut next: Cluster, running: &Running) {
        let added = next.nodes.keys().filter(|name| !running.cluster.nodes.contains_key(*name));
        let added = added.filter(|_| running.version < Version::RECONFIGURE_ADDS_NODES);
        let mut differing: Vec<_> = added.cloned().collect();
        for (name, node) in &running.cluster.nodes {
            if node.dynamic {
                next.nodes.insert(name.clone(), node.clone());
            } else if !next.nodes.contains_key(name) {
                self.removed.push(name.clone());
            }
        }
        differing.extend(self.removed.iter().cloned());
        if !differing.is_empty() {
            let message = format!(
                "slurm.conf and the running slurmctld differ in {}, so Slurm is not reconfigured",
                hosts(&differing)
            );
            let remedy = "Finish the change to the nodes by restarting slurmctld, or undo it.";
            let finding = Finding::new(Kind::SlurmConfPending, Severity::Warning, message, remedy);
            self.limit(Allowed::Write, Some(finding.with_nodes(differing)));
        }
        self.next = Some(next);
    }
}

/// A folder that its group may enter passes, since SlurmUser's groups are not known here.
fn can_enter(folder: &Path, uid: Option<u32>) -> bool {
    let (Ok(metadata), Some(uid @ 1..)) = (fs::metadata(folder), uid) else { return true };
    metadata.uid() == uid || metadata.mode() & 0o011 != 0
}
