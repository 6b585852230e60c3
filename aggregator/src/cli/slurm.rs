//! The commands and flags for Slurm.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;
use topofleet_common::{
    NodeName,
    service::{PUBLIC, Signal, Signals, printable, systemd, write_if_changed},
};
use topofleet_topology::{
    Finding, Topology,
    slurm::{self, BlockName, BlockSizes, Cluster, Format, Options, Rendered, Version},
};

use super::print;
use crate::engines::slurm::{
    self as engine, Config, Scontrol,
    applier::{self, Tables},
    link,
};

#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "slurm-flags")]
#[command(next_help_heading = "Slurm")]
pub struct Args {
    /// The base block size and larger ones, such as 18,36 [default: from the NVLink domains]
    #[arg(long, value_name = "SIZES")]
    block_sizes: Option<BlockSizes>,
    /// Write only what this Slurm accepts, such as 24.11 [default: the installed one, or the newest]
    #[arg(long, value_name = "VERSION")]
    slurm_version: Option<Version>,
    /// Name each block from the match of this regular expression on its nodes' names
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    block_name_pattern: Option<BlockName>,
    /// The name to make from that match, such as rack${1} [default: the whole match]
    #[arg(long, value_name = "TEMPLATE", requires = "block_name_pattern")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    block_name_format: Option<String>,
}

fn pattern(text: &str) -> Result<BlockName, slurm::Error> {
    BlockName::new(text, "${0}")
}

impl Args {
    pub fn apply(&self, config: &mut Config) {
        config.block_sizes = self.block_sizes.clone().or(config.block_sizes.take());
        config.version = self.slurm_version.or(config.version);
        if let Some(name) = self.block_name_pattern.clone() {
            config.block_name = Some(match &self.block_name_format {
                Some(format) => name.with_format(format),
                None => name,
            });
        }
    }
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "IMEX (--format imex)")]
pub struct ImexArgs {
    /// Print only the nodes_config.cfg of this node's domain
    #[arg(long, value_name = "NAME", conflicts_with = "imex_dir")]
    imex_node: Option<NodeName>,
    /// Write DIR/BLOCK/nodes_config.cfg for each domain, and print the paths
    #[arg(long, value_name = "DIR")]
    imex_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, clap::Subcommand)]
pub enum Command {
    /// Make the topology file beside slurm.conf a link to the daemon's, keeping a backup (as root)
    Link,
    /// Replace that link by a plain file with the present topology (as root)
    Unlink,
    /// Run the hook, reconfigure, and drain or release nodes whenever the daemon asks (as SlurmUser)
    Apply,
    /// End every drain that the quarantine made, and no other (as SlurmUser or root)
    Release,
}

pub async fn run(command: Command, load: impl Fn() -> Result<Tables>) -> Result<()> {
    let load = || {
        let tables = load()?;
        tables.slurm.validate().context("[slurm]").map(|()| tables)
    };
    match command {
        Command::Link => print(&(link::link(&load()?.slurm).await? + "\n")),
        Command::Unlink => print(&(link::unlink(&load()?.slurm).await? + "\n")),
        Command::Apply => apply(load).await,
        Command::Release => {
            print(&(engine::release_all(&Scontrol::new(&load()?.slurm)).await? + "\n"))
        }
    }
}

async fn apply(load: impl Fn() -> Result<Tables>) -> Result<()> {
    let mut signals = Signals::listen()?;
    let mut watchdog = systemd::Watchdog::from_environment();
    let config = watch::Sender::new(load()?);
    let mut serving = std::pin::pin!(applier::serve(config.subscribe()));
    loop {
        let signal = tokio::select! {
            result = &mut serving => return result,
            () = watchdog.feed() => continue,
            signal = signals.next() => signal,
        };
        if signal == Signal::Stop {
            systemd::stopping();
            return Ok(());
        }
        systemd::reloading();
        match load() {
            Ok(new) => {
                config.send_replace(new);
                tracing::info!("reloaded the configuration");
            }
            Err(error) => tracing::error!("{error:#}; the configuration stays as it was"),
        }
        systemd::ready();
    }
}

/// Prints the findings about the file, such as the jobs that it refuses, on standard error.
pub fn render(
    config: &Config,
    topology: &Topology,
    format: Format,
    mut options: Options,
) -> Result<Rendered> {
    // Every version reads the same tree.
    if options.version.is_none() && format != Format::Tree {
        options.version = ask(config, async |slurm: Scontrol| slurm.installed_version().await);
    }
    let rendered = slurm::render(topology, format, &options)?;
    warn(&rendered.findings);
    Ok(rendered)
}

/// For `render --slurm-conf`: says on standard error what would go wrong if Slurm loaded it now.
pub fn preflight(slurm_conf: &Path, format: Format) -> Result<()> {
    engine::preflight(slurm_conf, format).map(|findings| warn(&findings))
}

fn warn(findings: &[Finding]) {
    for Finding { severity, message, remedy, .. } in findings {
        eprintln!("{severity}: {}. {}", printable(message), printable(remedy));
    }
}

/// `None` where this host has no Slurm to ask.
pub fn ask<T: Send + 'static>(
    config: &Config,
    question: impl AsyncFnOnce(Scontrol) -> Result<T> + Send + 'static,
) -> Option<T> {
    // Without a slurm.conf, scontrol can spend a long time looking for one in DNS.
    let scontrol = Scontrol::new(&Config { timeout: Duration::from_secs(5), ..config.clone() });
    // On a thread of its own, since the caller may be inside a runtime.
    let asked = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.ok()?.block_on(question(scontrol)).ok()
    });
    asked.join().ok()?
}

/// The output of `render --format imex`.
pub fn imex(args: &ImexArgs, topology: &Topology, cluster: Option<&Cluster>) -> Result<String> {
    let domains = slurm::imex(topology, cluster);
    ensure!(!domains.is_empty(), "no node is in an NVLink domain; give --domains or --reports");
    if let Some(node) = &args.imex_node {
        let exact = domains.iter().find(|domain| domain.nodes.contains(node));
        let mut fitting = domains.iter().filter(|it| it.nodes.iter().any(|name| name.fits(node)));
        return match (exact, fitting.next(), fitting.next()) {
            (Some(domain), ..) | (None, Some(domain), None) => Ok(domain.text.clone()),
            (None, None, _) => bail!("{node} is in no NVLink domain"),
            _ => bail!("nodes of several NVLink domains are called {node}; give the whole name"),
        };
    }
    let mut output = String::new();
    for domain in domains {
        let Some(folder) = args.imex_dir.as_ref().map(|all| all.join(domain.block)) else {
            let id = domain.domain.to_string();
            output += &format!("# {} ({})\n{}", domain.block, printable(&id), domain.text);
            continue;
        };
        fs::create_dir_all(&folder).with_context(|| format!("creating {}", folder.display()))?;
        let path = folder.join("nodes_config.cfg");
        write_if_changed(&path, domain.text.as_bytes(), PUBLIC)?;
        output += &format!("{}\n", path.display());
    }
    Ok(output)
}
