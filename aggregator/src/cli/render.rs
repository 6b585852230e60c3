//! `topofleet render` and `topofleet check`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use topofleet_common::service::{PUBLIC, printable_json, write_if_changed};
use topofleet_topology::{
    Severity, TopologyPlan, kubernetes::View, picture, slurm::Format as SlurmFormat,
    wording::counted,
};

use super::{
    cabling, kubernetes, operator,
    planning::{Access, Planning, Setup},
    print, slurm,
};
use crate::{api, core::locates_a_node, engines::kubernetes::manifests};

/// Print a scheduler's topology, from files
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  topofleet render --fabric fabric.txt --slurm-conf /etc/slurm/slurm.conf
  topofleet render --fabric fabric.txt --domains domains.txt --format block
  topofleet render --fabric fabric.txt --state-dir state --output topology.conf")]
pub(super) struct Render {
    /// What to print [default: the configuration's [slurm] format, or tree]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Replace this file, atomically and only if the result is good and differs
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Accept moves of so many nodes that they were held back
    #[arg(long, requires = "state_dir")]
    approve: bool,
    #[command(flatten)]
    planning: Planning,
    #[command(flatten)]
    slurm: slurm::Args,
    #[command(flatten)]
    imex: slurm::ImexArgs,
    #[command(flatten, next_help_heading = "Kubernetes")]
    kubernetes: kubernetes::Args,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    /// topology.conf for topology/tree
    Tree,
    /// topology.conf for topology/block
    Block,
    /// topology.yaml
    Yaml,
    /// IMEX's nodes_config.cfg of each NVLink domain
    Imex,
    /// Each node's Kubernetes labels, as JSON
    Labels,
    /// Kubernetes objects, as YAML
    Manifests,
    /// The groups and blocks, as the HTTP API gives them
    Json,
    /// A Graphviz graph
    Dot,
    /// A picture, coloured by findings
    Svg,
    /// The present cables as CSV, which --plan reads
    Plan,
}

impl Render {
    pub(super) fn run(self) -> Result<()> {
        let access = if self.approve { Access::Approve } else { Access::Update };
        let (draft, mut setup) = self.planning.plan(access)?;
        let config = &mut setup.config;
        self.slurm.apply(&mut config.slurm);
        self.kubernetes.apply(&mut config.kubernetes);
        config.slurm.validate().context("[slurm]")?;
        config.kubernetes.validate()?;
        self.output.iter().try_for_each(|path| self.planning.check_output(config, path))?;
        draft.refuse_if_empty()?;
        ensure!(
            locates_a_node(&draft.plan.topology),
            "the inputs locate none of the {} to schedule; do their names match the hosts'?",
            counted(draft.plan.topology.nodes.len(), "node")
        );
        let text = self.text(&setup, &draft.plan)?;
        draft.finish()?;
        match &self.output {
            Some(path) => write_if_changed(path, text.as_bytes(), PUBLIC).map(drop),
            None => print(&text),
        }
    }

    fn text(&self, Setup { config, cluster }: &Setup, plan: &TopologyPlan) -> Result<String> {
        let topology = &plan.topology;
        let for_slurm = |format| {
            if let Some(path) = &config.inputs.slurm_conf {
                slurm::preflight(path, format)?;
            }
            let options = config.slurm.options(cluster.as_ref());
            anyhow::Ok(slurm::render(&config.slurm, topology, format, options)?.text)
        };
        let Some(format) = self.format else { return for_slurm(config.slurm.format) };
        match format {
            Format::Tree => for_slurm(SlurmFormat::Tree),
            Format::Block => for_slurm(SlurmFormat::Block),
            Format::Yaml => for_slurm(SlurmFormat::Yaml),
            Format::Imex => slurm::imex(&self.imex, topology, cluster.as_ref()),
            Format::Labels => json(&View::new(topology, &config.kubernetes.keys).labels()),
            Format::Manifests => manifests(&config.kubernetes, topology),
            Format::Json => json(&api::model::Topology::new(None, topology)),
            Format::Dot => Ok(picture::dot(topology, &plan.findings())),
            Format::Svg => Ok(picture::svg(topology, &plan.findings())),
            Format::Plan => cabling::sheet(&plan.present_cabling()),
        }
    }
}

/// Name the faults in a fabric's cabling and NVLink domains, from files
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ibnetdiscover 2>&1 | topofleet check --fabric -
  topofleet check --fabric fabric.txt --plan hall.xlsx
  topofleet check --fabric fabric.txt --nodes 'gpu[001-512]' --csv > findings.csv

It exits 1 if there is a warning or worse, and never changes the ledger.")]
pub(super) struct Check {
    #[command(flatten)]
    form: operator::FindingsForm,
    #[command(flatten)]
    planning: Planning,
}

impl Check {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (draft, _) = self.planning.plan(Access::Read)?;
        draft.refuse_if_empty()?;
        let mut findings = draft.findings()?;
        draft.plan.weigh_uplinks(&mut findings);
        self.form.print(&findings, draft.plan.extent())?;
        let serious = findings.iter().any(|finding| finding.severity > Severity::Info);
        Ok(ExitCode::from(u8::from(serious)))
    }
}

fn json(value: &impl Serialize) -> Result<String> {
    Ok(printable_json(&serde_json::to_string_pretty(value)?) + "\n")
}
