//! One plan from files, with no daemon.

use std::{
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Result, anyhow, bail, ensure};
use topofleet_common::Timestamp;
use topofleet_topology::{
    Finding, Hold, Kind, Strangers, TopologyPlan,
    slurm::Cluster,
    wording::{counted, hosts},
};

use super::note;
use crate::{
    clock::wall_time,
    config::Config,
    core::{Commit, Content, Edit, Planner, SourceId, Stored, is_sudden_loss},
    engines::slurm,
    export::Export,
    sources::{FileSource, Inputs},
    store::{self, Retention, Role, Served, Store},
};

/// The flags that `render` and `check` share.
#[derive(Debug, clap::Args)]
pub(super) struct Planning {
    #[command(flatten)]
    pub inputs: Inputs,
    /// A file from `topofleet export`, in place of all other inputs and a configuration
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Inputs", "state_dir", "config"], help_heading = "Inputs")]
    pub evidence: Option<PathBuf>,
    /// The ledger, which keeps names and places. With no other input, an aggregator's evidence too
    #[arg(long, value_name = "DIR", help_heading = "Inputs")]
    pub state_dir: Option<PathBuf>,
    /// Take settings and inputs from an aggregator's configuration
    #[arg(long, value_name = "FILE", help_heading = "Inputs")]
    pub config: Option<PathBuf>,
}

/// What is done with the ledger of `--state-dir`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Update,
    Approve,
}

/// A plan whose ledger has yet to be stored.
pub(super) struct Draft {
    pub plan: TopologyPlan,
    /// Where to store it, and the plan's time.
    store: Option<(Store, Timestamp)>,
}

/// What `render` needs besides the plan.
pub(super) struct Setup {
    pub config: Config,
    /// Slurm's nodes and partitions.
    pub cluster: Option<Cluster>,
}

impl Planning {
    /// No configuration is read unless it is named, so that a command gives the same result on any
    /// machine.
    pub(super) fn plan(&self, access: Access) -> Result<(Draft, Setup)> {
        if let Some(path) = &self.evidence {
            let export = Export::read(path)?;
            let draft = Draft { plan: export.plan(), store: None };
            let (slurm, kubernetes, cluster) = export.outputs.into_tables();
            let config = Config { slurm, kubernetes, ..Config::default() };
            return Ok((draft, Setup { config, cluster }));
        }
        let mut config = match &self.config {
            Some(path) => Config::load(Some(path))?,
            None => Config::default(),
        };
        self.inputs.apply(&mut config.inputs);
        config.inputs.validate()?;
        let draft = self.plan_files(&config, access)?;
        let cluster = config.inputs.slurm_conf.as_deref().map(slurm::read_conf).transpose()?;
        if matches!(cluster, Some(None)) {
            note(
                "slurm.conf has only dynamic nodes, so every named host counts; --nodes in its place names fewer",
            );
        }
        Ok((draft, Setup { config, cluster: cluster.flatten() }))
    }

    /// Fails for a file that the plan was made from, or that is state.
    pub(super) fn check_output(&self, config: &Config, output: &Path) -> Result<()> {
        let mut config = config.clone();
        // An export stands in for the configuration.
        config.path = self.evidence.clone().or(config.path);
        config.state_dir = self.state_dir.clone().unwrap_or(config.state_dir);
        config.check_output(output)
    }

    fn plan_files(&self, config: &Config, access: Access) -> Result<Draft> {
        let inputs = &config.inputs;
        // The configuration's own files are already in its aggregator's state.
        let stored_evidence = !self.inputs.has_evidence()
            && self.state_dir.as_ref().is_some_and(|folder| folder.join("trust").exists());
        ensure!(
            stored_evidence || inputs.has_evidence(),
            "nothing to read; give --fabric, --netq, --site, --reports, --domains or --evidence"
        );
        // Files come first, so that a bad one leaves the state folder as it was.
        let files = read(if stored_evidence { &self.inputs } else { inputs }, access)?;
        let (store, mut stored) =
            self.open(access, stored_evidence).map_err(|error| match store::is_damage(&error) {
                true => anyhow!(
                    "{error:#}; restore a backup, or move the file aside, with any last-commit beside it, to start a new ledger"
                ),
                false => error,
            })?;
        // A run under a clock that was ahead must not stop the timers until that time comes.
        // An aggregator's own timers run only while it does.
        let now = wall_time();
        if stored.time > now || stored_evidence {
            stored.resume_at(now);
        }
        let mut planner = Planner { inventory: stored.inventory, ledger: stored.ledger };
        planner.read_together(files, now);

        if planner.is_new() || self.inputs.seed.is_none() {
            // A configuration's seed that is no longer needed may well be gone.
            let seed = inputs
                .seed()
                .or_else(|error| if planner.is_new() { Err(error) } else { Ok(None) })?;
            if let Some((seed, notes)) = seed {
                notes.iter().filter(|_| planner.is_new()).for_each(note);
                planner.seed(&seed).unwrap_or_else(note);
            }
        } else {
            note("--seed is not used, because the ledger already has names");
        }
        let mut plan = planner.plan(&config.topology, None, now);
        // `check` has it as a finding, unless it stops for want of any named host.
        if (access != Access::Read || plan.topology.nodes.is_empty())
            && let Some(unmatched) = plan.unmatched_name_map()
        {
            note(unmatched.message);
        }
        if let Some(source) = plan.source_of_strangers().filter(|_| !stored_evidence) {
            bail!(
                "{source} names none of the nodes that the other inputs have; give it the same names"
            );
        }
        for Strangers { source, names, .. } in plan.strangers().filter(|_| access != Access::Read) {
            note(format_args!(
                "{source} gives a domain to {}, and no node has such a name",
                hosts(names)
            ));
        }
        if access == Access::Update && store.is_some() && inputs.names_nodes_in_a_file() {
            let before = planner.ledger.present();
            let lost =
                before.saturating_sub(plan.topology.nodes.len() + plan.scaled_in(&planner.ledger));
            ensure!(
                !is_sudden_loss(lost, before),
                "the list of nodes has lost {lost} of its {before}; mend it, or add --approve"
            );
        }
        if access == Access::Approve {
            ensure!(
                store.is_some(),
                "--approve needs files, and a --state-dir that no aggregator is using"
            );
            planner.edit(&Edit::Approve, &plan, |_| false).map_err(anyhow::Error::msg)?;
            plan = planner.plan(&config.topology, None, now);
        }
        Ok(Draft { plan, store: store.map(|store| (store, now)) })
    }

    /// The store comes back only if it may be written.
    fn open(&self, access: Access, with_evidence: bool) -> Result<(Option<Store>, Stored)> {
        let Some(folder) = &self.state_dir else { return Ok((None, Stored::default())) };
        if with_evidence {
            return Ok((None, Store::read_only(folder)?.load()?));
        }
        if access != Access::Read {
            match Store::open(folder, Role::Command) {
                Ok(mut store) => return store.load_ledger().map(|stored| (Some(store), stored)),
                Err(error) if error.is::<Served>() => {
                    note(format_args!("{error}, so its ledger is only read"))
                }
                Err(error) => return Err(error),
            }
        }
        if matches!(folder.join(store::DATABASE).try_exists(), Ok(false)) {
            note(format_args!("{} has no ledger yet", folder.display()));
            return Ok((None, Stored::default()));
        }
        Ok((None, Store::read_only(folder)?.load_ledger()?))
    }
}

impl Draft {
    pub(super) fn refuse_if_empty(&self) -> Result<()> {
        if self.plan.topology.nodes.is_empty() {
            bail!(
                "the inputs name no host; if adapters have their factory descriptions, add --reports or --node-name-map"
            );
        }
        Ok(())
    }

    /// A cabling plan whose rows only the fabric shows to be unclear is refused like any bad input.
    pub(super) fn findings(&self) -> Result<Vec<Finding>> {
        let findings = self.plan.findings();
        if let Some(unclear) = findings.iter().find(|finding| finding.kind == Kind::PlanUnclear) {
            bail!("reading {}. {}", unclear.message, unclear.remedy);
        }
        Ok(findings)
    }

    /// Stores the ledger if it may be, and says what is held back.
    pub(super) fn finish(mut self) -> Result<()> {
        if let Some((store, time)) = &mut self.store {
            let ledger = Some(self.plan.ledger.clone());
            store.commit(
                &Commit { time: *time, ledger, ..Commit::default() },
                Retention::default(),
            )?;
        }
        if let Some(Hold::Moves { nodes }) = &self.plan.hold {
            let nodes = counted(nodes.len(), "node");
            note(format_args!(
                "{nodes} seem to have moved, and keep their old places until you add --approve"
            ));
        }
        // Freeing a large plan piece by piece takes longer than leaving it to the exit.
        std::mem::forget(self.plan);
        Ok(())
    }
}

/// Cabling plans are read beside the other files. They never change what a scheduler gets, so a bad
/// one does not stop `render`.
fn read(inputs: &Inputs, access: Access) -> Result<Vec<(SourceId, Content)>> {
    let read = |file: &FileSource| anyhow::Ok((file.id(), file.read()?));
    let (plans, others): (Vec<_>, Vec<_>) =
        inputs.sources().into_iter().partition(|file| file.id().is_plan());
    let (files, plans) = thread::scope(|scope| {
        let plans = scope.spawn(|| plans.iter().map(read).collect::<Vec<_>>());
        (others.iter().map(read).collect::<Result<Vec<_>>>(), plans.join())
    });
    let mut files = files?;
    for plan in plans.unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
        match plan {
            Ok(plan) => files.push(plan),
            Err(error) if access == Access::Read => return Err(error),
            Err(error) => note(format_args!("{error:#}; that plan is not used")),
        }
    }
    Ok(files)
}
