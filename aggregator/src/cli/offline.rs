//! Commands that work on a state folder itself, with no daemon to ask.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use topofleet_common::{NodeName, service::create_private_dir};
use topofleet_topology::Ledger;

use super::{ConfigFile, note};
use crate::{
    clock::wall_time,
    fleet,
    known::Known,
    store::{Changes, DATABASE, Dirty, Role, Store},
};

/// Copy the ledger, the evidence and the certificate authority, also while the aggregator runs
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  topofleet backup /srv/backups/topofleet-$(date +%F)

The copy is itself a state folder: to restore it, serve from it. It holds private keys.")]
pub(super) struct Backup {
    /// A folder that is new or empty
    #[arg(value_name = "DIR")]
    to: PathBuf,
    /// The aggregator's state folder [default: the configuration's]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

impl Backup {
    pub(super) fn run(self) -> Result<()> {
        let from = match self.state_dir {
            Some(folder) => folder,
            None => self.config.load()?.state_dir,
        };
        let store = Store::read_only(&from)?;
        let to = &self.to;
        create_private_dir(to)?;
        let mut entries = fs::read_dir(to).with_context(|| format!("reading {}", to.display()))?;
        ensure!(entries.next().is_none(), "{} is not empty; name a new folder", to.display());
        let copy = || {
            store.copy_to(to)?;
            // A folder that only `render` has used has no certificates.
            if from.join("trust").exists() { fleet::backup(&from, to) } else { Ok(()) }
        };
        // Half a backup must not pass for a whole one.
        copy().inspect_err(|_| _ = fs::remove_file(to.join(DATABASE)))?;
        note(format_args!("copied {} to {}", from.display(), to.display()));
        Ok(())
    }
}

/// Lets the next `render` or `serve` pass its hold.
pub fn approve(folder: &Path) -> Result<()> {
    edit(folder, |ledger, _| {
        ledger.approve();
        Ok(Vec::new())
    })
}

pub fn repack(folder: &Path) -> Result<()> {
    edit(folder, |ledger, _| {
        ledger.repack();
        Ok(Vec::new())
    })
}

pub fn forget(folder: &Path, nodes: &[NodeName]) -> Result<()> {
    edit(folder, |ledger, known| known.forget(ledger, nodes, |_| None).map_err(anyhow::Error::msg))
}

/// `change` names the agents whose reports go.
fn edit(
    folder: &Path,
    change: impl FnOnce(&mut Ledger, &Known) -> Result<Vec<NodeName>>,
) -> Result<()> {
    ensure!(folder.join(DATABASE).exists(), "{} has no ledger", folder.display());
    let mut store = Store::open(folder, Role::Command)?;
    let mut stored = store.load()?;
    let agents = change(Arc::make_mut(&mut stored.ledger), &stored.known)?.into_iter().collect();
    let dirty = Dirty { agents, ..Dirty::default() };
    stored.known.agents.retain(|name, _| !dirty.agents.contains(name));
    store.commit(&Changes {
        time: wall_time().max(stored.time),
        evidence: Some((&stored.known, &dirty)),
        ledger: Some(&stored.ledger),
        ..Changes::default()
    })
}
