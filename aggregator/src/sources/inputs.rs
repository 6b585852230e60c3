//! The flags, and the `[inputs]` table, that name the files of `render`, `check` and `serve`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;
use topofleet_topology::{Ledger, changed_names, wording::counted};

use super::files::{FileSource, Kind};
use crate::{core::Seed, engines::slurm};

/// Enough to show the pattern, and few enough to read.
const MOST_NOTES: usize = 20;

/// The flags, and the `[inputs]` table.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Inputs")]
pub struct Inputs {
    /// A fabric as ibnetdiscover, iblinkinfo, opensm (.lst) or ibdiagnet (.lst, .db_csv, .net_dump)
    /// shows it; - is standard input. Repeat it for each fabric
    #[arg(long, visible_alias = "ibnetdiscover", value_name = "FILE")]
    #[serde(alias = "ibnetdiscover")]
    pub fabric: Vec<PathBuf>,
    /// A saved reply of NetQ's topology graph
    #[arg(long, value_name = "FILE")]
    pub netq: Vec<PathBuf>,
    /// Cables and domains in topofleet's own JSON
    #[arg(long, value_name = "FILE")]
    pub site: Vec<PathBuf>,
    /// JSON Lines, as `topofleet-agent report` prints
    #[arg(long, value_name = "FILE")]
    pub reports: Vec<PathBuf>,
    /// `node: cluster-uuid, clique` lines, as pdsh prints nvidia-smi's answer; or a table of those
    #[arg(long, value_name = "FILE")]
    pub domains: Vec<PathBuf>,
    /// A cabling plan to check against: a sheet of cables (CSV, workbook, NDT, NetBox's), a .topo or
    /// .dot file, or an earlier view of the fabric. Repeat it for each file
    #[arg(long, value_name = "FILE")]
    pub plan: Vec<PathBuf>,
    /// Names for GUIDs, in the format of infiniband-diags: 0xGUID "host device"; or a table of those
    #[arg(long, value_name = "FILE")]
    pub node_name_map: Option<PathBuf>,
    /// The nodes to schedule [default: the scheduler's, else every named host]
    #[arg(long, value_name = "HOSTLIST|@FILE", conflicts_with = "slurm_conf")]
    pub nodes: Option<String>,
    /// Take the nodes to schedule from a slurm.conf
    #[arg(long, value_name = "FILE")]
    pub slurm_conf: Option<PathBuf>,
    /// A present topology.conf or topology.yaml, whose names and block sizes a new ledger takes
    #[arg(long, value_name = "FILE")]
    pub seed: Option<PathBuf>,
    /// Accept a --fabric file that is cut short or incomplete
    #[arg(long)]
    pub allow_partial: bool,
}

impl Inputs {
    /// Each flag that was given replaces the key of its name.
    pub fn apply(&self, config: &mut Self) {
        for (flag, key) in [
            (&self.fabric, &mut config.fabric),
            (&self.netq, &mut config.netq),
            (&self.site, &mut config.site),
            (&self.reports, &mut config.reports),
            (&self.domains, &mut config.domains),
            (&self.plan, &mut config.plan),
        ] {
            if !flag.is_empty() {
                key.clone_from(flag);
            }
        }
        if self.names_nodes() {
            (config.nodes, config.slurm_conf) = (self.nodes.clone(), self.slurm_conf.clone());
        }
        config.node_name_map = self.node_name_map.clone().or(config.node_name_map.take());
        config.seed = self.seed.clone().or(config.seed.take());
        config.allow_partial |= self.allow_partial;
    }

    /// Whether these say which nodes to schedule.
    pub fn names_nodes(&self) -> bool {
        self.nodes.is_some() || self.slurm_conf.is_some()
    }

    pub fn names_nodes_in_a_file(&self) -> bool {
        self.slurm_conf.is_some() || self.nodes.as_ref().is_some_and(|it| it.starts_with('@'))
    }

    /// Whether these say anything about cables or domains.
    pub fn has_evidence(&self) -> bool {
        [&self.fabric, &self.netq, &self.site, &self.reports, &self.domains]
            .iter()
            .any(|paths| !paths.is_empty())
    }

    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.nodes.is_none() || self.slurm_conf.is_none(),
            "`nodes` and `slurm-conf` both say which nodes to schedule; keep one"
        );
        let sources = self.sources();
        for (at, source) in sources.iter().enumerate() {
            let name = source.name();
            let twice = sources[..at].iter().any(|earlier| {
                earlier.id() == source.id() || (earlier.is_stdin() && source.is_stdin())
            });
            ensure!(!twice, "{name} is given as two kinds of input");
            if matches!(source.kind, Kind::Hostlist(_)) {
                source.read()?;
            }
        }
        Ok(())
    }

    pub fn sources(&self) -> Vec<FileSource> {
        let list_file = self.nodes.as_ref().and_then(|nodes| nodes.strip_prefix('@'));
        let list_file = list_file.map(PathBuf::from);
        let mut sources = Vec::new();
        for (kind, paths) in [
            (Kind::Dump { allow_partial: self.allow_partial }, &self.fabric[..]),
            (Kind::Netq, &self.netq),
            (Kind::Site, &self.site),
            (Kind::Reports, &self.reports),
            (Kind::Domains, &self.domains),
            (Kind::Plan { allow_partial: self.allow_partial }, &self.plan),
            (Kind::NameMap, self.node_name_map.as_slice()),
            (Kind::NodeList, list_file.as_slice()),
            (Kind::SlurmConf, self.slurm_conf.as_slice()),
        ] {
            for path in paths {
                let source = FileSource { kind: kind.clone(), path: path.clone() };
                if !sources.contains(&source) {
                    sources.push(source);
                }
            }
        }
        if let (Some(hostlist), None) = (&self.nodes, list_file) {
            sources.push(FileSource {
                kind: Kind::Hostlist(hostlist.clone()),
                path: "--nodes".into(),
            });
        }
        sources
    }

    /// The seed, and a line for each of its names that has to change.
    pub fn seed(&self) -> Result<Option<(Seed, Vec<String>)>> {
        let Some(path) = &self.seed else { return Ok(None) };
        let file = slurm::read_topology(path)?;
        let mut changed =
            changed_names(file.switches().iter().map(|one| (&*one.name, &*one.nodes)));
        changed.extend(changed_names(file.blocks().iter().map(|one| (&*one.name, &*one.nodes))));
        let path = path.display();
        let note = |(old, new): &(&str, Option<_>)| match new {
            Some(new) => {
                format!("{path}: {old:?} becomes {new}, which Slurm and Kubernetes both accept")
            }
            None => format!(
                "{path}: {old:?} cannot be kept, as it clashes with another name or has no letter or digit"
            ),
        };
        let mut notes: Vec<_> = changed.iter().take(MOST_NOTES).map(note).collect();
        if changed.len() > MOST_NOTES {
            notes.push(format!(
                "{path}: {} will change too",
                counted(changed.len() - MOST_NOTES, "more name")
            ));
        }
        let ledger =
            Ledger::seeded(file.switches(), file.blocks()).with_block_sizes(file.block_sizes());
        Ok(Some((Seed { name: path.to_string(), ledger: ledger.into() }, notes)))
    }
}
