//! The commands that manage tokens and certificates. They work on the state folder, whether or not
//! an aggregator is running on it. On a head with a standby, they end once etcd has the change.

mod listing;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use topofleet_common::NodeName;
use topofleet_topology::hostlist;

use super::operator::standby::{commit_trust, is_stopped_head};
use crate::fleet::trust::{Key, Store, TokenLimits, create_token, has_authority};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print a new join token for agents
    Token {
        #[command(flatten)]
        place: Place,
        /// How long agents can enrol with it, such as 24h [default: for ever]
        #[arg(long, value_name = "DURATION", value_parser = lifetime)]
        expires: Option<Duration>,
        /// The only nodes that can enrol with it
        #[arg(long, value_name = "HOSTLIST")]
        nodes: Option<String>,
        /// A note for `topofleet trust tokens` to show
        #[arg(long, value_name = "TEXT")]
        comment: Option<String>,
    },
    /// List, revoke and release tokens and nodes
    Trust {
        #[command(flatten)]
        place: Place,
        #[command(subcommand)]
        action: Action,
    },
}

#[derive(Debug, clap::Args)]
pub struct Place {
    /// The aggregator's state folder [default: the configured one]
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
    /// The aggregator's configuration file
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// List the join tokens
    Tokens {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the enrolled and the revoked nodes
    Nodes {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop a token from enrolling any more nodes
    RevokeToken {
        /// As `topofleet trust tokens` shows it
        id: String,
    },
    /// Disconnect nodes, and refuse their names and machines until they are released
    Revoke {
        #[arg(value_name = "HOSTLIST", required = true)]
        nodes: Vec<String>,
    },
    /// Void nodes' certificates and free their names and GUIDs, for a replacement or after a revoke
    Release {
        #[arg(value_name = "HOSTLIST", required = true)]
        nodes: Vec<String>,
    },
}

fn lifetime(text: &str) -> Result<Duration> {
    let span = humantime::parse_duration(text)?;
    ensure!(!span.is_zero() && span.as_secs() < 101 * 31_557_600, "use 1s to 100years");
    Ok(span)
}

impl Command {
    /// `configured` gives the state folder that a configuration file, or the default one, names.
    pub fn run(
        self,
        configured: impl FnOnce(Option<PathBuf>) -> Result<PathBuf>,
    ) -> Result<ExitCode> {
        let folder = |place: Place| place.state_dir.map_or_else(|| configured(place.config), Ok);
        let output = match self {
            Self::Token { place, expires, nodes, comment } => {
                let limits = TokenLimits { lifetime: expires, nodes, comment };
                let folder = folder(place)?;
                if !has_authority(&folder) {
                    commit_trust(&folder)
                        .context("this head has yet to get the authority from etcd")?;
                }
                let is_new = !has_authority(&folder);
                let token = create_token(&folder, &limits)?;
                share(&folder)?;
                if is_new {
                    super::note(format_args!(
                        "made a new certificate authority in {}; the token works only for an \
                         aggregator with that state folder",
                        folder.display()
                    ));
                }
                Some(token.reveal())
            }
            Self::Trust { place, action } => action.run(&folder(place)?)?,
        };
        match output.map_or(Ok(()), |text| writeln!(io::stdout(), "{text}")) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).context("writing to standard output")
            }
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

impl Action {
    fn run(self, state_dir: &Path) -> Result<Option<String>> {
        let mut store = Store::open_existing(state_dir)?;
        match self {
            Self::Tokens { json } => return listing::tokens(&store, json).map(Some),
            Self::Nodes { json } => return listing::nodes(&store, json).map(Some),
            Self::RevokeToken { id } => {
                store.revoke_token(&id)?;
                share(state_dir)?;
                eprintln!("Revoked token {id}. Nodes that enrolled with it stay enrolled.");
            }
            Self::Revoke { nodes } => {
                let nodes = named_nodes(&store, &nodes)?;
                store.revoke(&nodes)?;
                share(state_dir)?;
                eprintln!("Revoked {}.", hostlist::fold(&nodes));
            }
            Self::Release { nodes } => {
                let nodes = named_nodes(&store, &nodes)?;
                store.release(&nodes)?;
                share(state_dir)?;
                eprintln!("Released {}.", hostlist::fold(&nodes));
            }
        }
        Ok(None)
    }
}

fn share(state_dir: &Path) -> Result<()> {
    if is_stopped_head(state_dir) {
        super::note("this head is not running, so the others learn of this only once it does");
    }
    commit_trust(state_dir)
        .context("so far only this head has the change, which it passes on when it can")
}

/// A name that is not known is allowed, to bar it in advance, but may be a typing error.
fn named_nodes(store: &Store, lists: &[String]) -> Result<Vec<NodeName>> {
    let nodes = hostlist::expand(&lists.join(","))?;
    ensure!(!nodes.is_empty(), "the list of nodes is empty");
    let (bindings, rules) = (store.bindings()?, store.rules()?);
    let unknown = hostlist::fold(nodes.iter().filter(|node| {
        let key = Key::of(node);
        key.matches(&bindings).count() == 0 && !rules.verdict(&key).revoked
    }));
    if !unknown.is_empty() {
        eprintln!("warning: not enrolled: {unknown}");
    }
    Ok(nodes)
}
