//! The command line of `topofleet-sim`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use topofleet_common::service::{log, printable};

use crate::{bench, demo, generate, swarm};

/// Modelled GPU clusters, for trying and measuring topofleet without the hardware
#[derive(Parser)]
#[command(name = "topofleet-sim", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the real aggregator and agents on 8 modelled racks, and break things
    Demo(demo::Args),
    /// Write a modelled cluster's files
    Generate(generate::Args),
    /// Connect to an aggregator as every node of a generated cluster
    Swarm(swarm::Args),
    /// Measure speed, memory and scale against their targets
    Bench(bench::Args),
    #[command(hide = true)]
    Measure(bench::MeasureArgs),
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Thousands of agents would each log their own connection.
    log::init_with("error");
    // The usual soft limit of 1,024 is too few for a few hundred agents' sockets and pipes.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
    let outcome = match command {
        Command::Demo(args) => block_on(demo::run(args), ExitCode::SUCCESS),
        Command::Generate(args) => generate::run(&args),
        Command::Swarm(args) => block_on(swarm::run(args), ExitCode::SUCCESS),
        // Success would say that every target holds.
        Command::Bench(args) => block_on(bench::run(args), ExitCode::from(130)),
        Command::Measure(args) => bench::measure(&args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "topofleet-sim: {}", printable(&format!("{error:#}")));
        ExitCode::from(2)
    })
}

/// Runs a command until it ends or is interrupted. Either way its folders and children go.
fn block_on(
    command: impl Future<Output = anyhow::Result<ExitCode>>,
    if_interrupted: ExitCode,
) -> anyhow::Result<ExitCode> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = command => outcome,
            _ = interrupt.recv() => Ok(if_interrupted),
            _ = terminate.recv() => Ok(if_interrupted),
        }
    })
}

/// `println!`, but a closed pipe is an error and not a panic.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*)))
    };
}
pub(crate) use say;
