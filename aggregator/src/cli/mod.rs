//! The command line.

mod cabling;
mod kubernetes;
mod offline;
mod operator;
mod planning;
mod preview;
mod render;
mod serve;
mod signoff;
mod slurm;
mod trust;

use std::{
    ffi::OsString,
    fmt::Display,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use topofleet_common::service::{log, manual, printable};

use self::operator::print_bytes;
use crate::{config::Config, engines::slurm::applier::Tables};

/// Tells Slurm and Kubernetes how a GPU cluster is wired, and you which cable is wrong
#[derive(Parser)]
#[command(name = "topofleet", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  ibnetdiscover 2>&1 | topofleet check --fabric -
  topofleet render --fabric fabric.txt --format tree
  topofleet status

Exit status: 0 fine; 1 `check` or `status` found a warning or worse, or `signoff` failed; 2 unusable input or usage.";

#[derive(Subcommand)]
enum Command {
    Render(Box<render::Render>),
    Check(Box<render::Check>),
    Signoff(Box<signoff::Signoff>),
    Serve(Box<serve::Serve>),
    /// Check the configuration that `serve` would use, and start nothing
    #[command(after_help = "Example:\n  topofleet validate --config new.toml")]
    Validate(Box<serve::Serve>),
    #[command(flatten)]
    Operator(operator::Command),
    #[command(flatten)]
    Trust(trust::Command),
    Backup(offline::Backup),
    /// Connect a Slurm to the published topology
    Slurm {
        #[command(flatten)]
        config: ConfigFile,
        #[command(subcommand)]
        command: SlurmCommand,
    },
    /// Manage what the Kubernetes engine has written
    Kubernetes {
        #[command(flatten)]
        config: ConfigFile,
        #[command(subcommand)]
        command: kubernetes::Command,
    },
    #[command(flatten)]
    Manual(manual::Command),
}

#[derive(Subcommand)]
enum SlurmCommand {
    Preview(Box<preview::Preview>),
    #[command(flatten)]
    Engine(slurm::Command),
}

#[derive(Debug, clap::Args)]
struct ConfigFile {
    /// The aggregator's configuration [default: /etc/topofleet/topofleet.toml]
    #[arg(id = "config", long = "config", value_name = "FILE", global = true)]
    path: Option<PathBuf>,
}

impl ConfigFile {
    fn load(&self) -> Result<Config> {
        Config::load(self.path.as_deref())
    }
}

/// Runs a command line, whose first word is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    Cli::parse_from(arguments).command.run().unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        ExitCode::from(2)
    })
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Check(check) => return check.run(),
            Self::Signoff(signoff) => return signoff.run(),
            Self::Operator(command) => return command.run(),
            Self::Trust(command) => {
                return command.run(|config| Ok(Config::load(config.as_deref())?.state_dir));
            }
            Self::Render(render) => render.run()?,
            Self::Serve(serve) => block_on(serve.run())?,
            Self::Validate(serve) => serve.validate()?,
            Self::Backup(backup) => backup.run()?,
            Self::Slurm { config, command: SlurmCommand::Preview(preview) } => {
                preview.run(config.path)?
            }
            Self::Slurm { config, command: SlurmCommand::Engine(command) } => {
                let tables = |Config { slurm, quarantine, .. }| Tables { slurm, quarantine };
                block_on(slurm::run(command, || config.load().map(tables)))?;
            }
            Self::Manual(command) => print(&command.run(Cli::command())?)?,
            Self::Kubernetes { config, command } => {
                block_on(kubernetes::run(command, config.load()?.kubernetes))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    log::init();
    // One QUIC socket keeps no more threads busy, and each costs memory on a large head node.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read that hangs on a dead file server must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}

/// One line on standard error.
fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "topofleet: {}", printable(&text.to_string()));
}

fn print(text: &str) -> Result<()> {
    print_bytes(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }
}
