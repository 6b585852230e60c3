//! The commands and flags for Kubernetes.

use std::{io::Write, path::PathBuf};

use topofleet_common::service::printable;

use crate::engines::kubernetes::{Config, Engine, Mode, release, remove};

/// Flags that override the `[kubernetes]` table.
#[derive(Debug, Clone, Default, clap::Args)]
#[group(id = "kubernetes-flags")]
#[command(next_help_heading = "Kubernetes")]
pub struct Args {
    /// The cluster and its credentials [default: $KUBECONFIG, ~/.kube/config, or the pod's own]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Schedule only the Nodes that have all of these labels
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    node_selector: Vec<(String, String)>,
    /// Use exactly these engines [default: labels]
    #[arg(long, value_name = "ENGINE", value_delimiter = ',')]
    kubernetes_engines: Vec<Engine>,
    /// The namespace of the objects that have one [default: that of the credentials]
    #[arg(long, value_name = "NAME")]
    kubernetes_namespace: Option<String>,
    /// Have the API server check each write, but store none
    #[arg(long)]
    kubernetes_dry_run: bool,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

impl Args {
    pub fn apply(&self, config: &mut Config) {
        config.kubeconfig = self.kubeconfig.clone().or(config.kubeconfig.take());
        config.namespace = self.kubernetes_namespace.clone().or(config.namespace.take());
        config.dry_run |= self.kubernetes_dry_run;
        if !self.node_selector.is_empty() {
            config.node_selector = self.node_selector.iter().cloned().collect();
        }
        for engine in Engine::ALL.into_iter().filter(|_| !self.kubernetes_engines.is_empty()) {
            let mode = config.mode_mut(engine);
            if !self.kubernetes_engines.contains(&engine) {
                *mode = Mode::Off;
            } else if *mode == Mode::Off {
                *mode = Mode::Write;
            }
        }
    }
}

#[derive(Debug, Clone, clap::Subcommand)]
pub enum Command {
    /// Remove the labels and objects that topofleet's engines own, end the quarantine, and print each write
    Remove {
        /// Print the writes, but make none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        flags: Args,
    },
    /// Take the quarantine's taint, label and condition off every Node, and print each Node
    Release {
        /// Print the Nodes, but change none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        flags: Args,
    },
}

pub async fn run(command: Command, mut config: Config) -> anyhow::Result<()> {
    let removes = matches!(command, Command::Remove { .. });
    let (Command::Remove { dry_run, flags } | Command::Release { dry_run, flags }) = command;
    flags.apply(&mut config);
    config.dry_run |= dry_run;
    config.validate()?;
    let (dry_run, mut count) = (config.dry_run, 0);
    let mut print = |line: &str| {
        count += 1;
        // A closed pipe must not stop a removal half-way.
        let _ = writeln!(std::io::stdout(), "{}", printable(line));
    };
    if removes {
        remove(config.clone(), &mut print).await?;
    }
    // Removing only some engines leaves the quarantine.
    if !removes || flags.kubernetes_engines.is_empty() {
        release(&config, &mut print).await?;
    }
    eprintln!("{count} writes {}", if dry_run { "would be made" } else { "made" });
    Ok(())
}
