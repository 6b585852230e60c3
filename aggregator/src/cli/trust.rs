//! The commands that manage tokens and certificates. They work on the state folder, whether or not
//! an aggregator is running on it.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;
use topofleet_common::{Guid, NodeName, SmolStr, Timestamp, natural_order, service::printable};
use topofleet_topology::hostlist;

use crate::fleet::trust::{Key, Store, TokenLimits, create_token, now, token_id};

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
    /// Disconnect nodes, and refuse them until they are released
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
                Some(create_token(&folder(place)?, &limits)?.reveal())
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
            Self::Tokens { json } => return list_tokens(&store, json).map(Some),
            Self::Nodes { json } => return list_nodes(&store, json).map(Some),
            Self::RevokeToken { id } => {
                store.revoke_token(&id)?;
                eprintln!("Revoked token {id}. Nodes that enrolled with it stay enrolled.");
            }
            Self::Revoke { nodes } => {
                let nodes = named_nodes(&store, &nodes)?;
                store.revoke(&nodes)?;
                eprintln!("Revoked {}.", hostlist::fold(&nodes));
            }
            Self::Release { nodes } => {
                let nodes = named_nodes(&store, &nodes)?;
                store.release(&nodes)?;
                eprintln!("Released {}.", hostlist::fold(&nodes));
            }
        }
        Ok(None)
    }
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

/// In RFC 3339, which ends with the year 9999.
fn date(at: Timestamp) -> String {
    let span = at.since(Timestamp(0)).min(Duration::from_secs(253_402_300_799));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + span).to_string()
}

fn listing<R: Serialize, const N: usize>(
    name: &str,
    rows: &[R],
    json: bool,
    header: [&str; N],
    cells: impl Fn(&R) -> [Option<String>; N],
) -> Result<String> {
    if json {
        return Ok(serde_json::to_string_pretty(&BTreeMap::from([(name, rows)]))?);
    }
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    for row in rows {
        table
            .add_row(cells(row).map(|cell| printable(cell.as_deref().unwrap_or("-")).into_owned()));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    Ok(table.trim_fmt())
}

fn list_tokens(store: &Store, json: bool) -> Result<String> {
    #[derive(Serialize)]
    struct Row {
        id: String,
        state: &'static str,
        created: String,
        expires: Option<String>,
        nodes: Option<String>,
        comment: Option<String>,
    }

    let mut tokens: Vec<_> = store.rules()?.tokens.into_iter().collect();
    tokens.sort_by_key(|(_, token)| token.created);
    let rows = tokens.into_iter().map(|(secret, token)| Row {
        id: token_id(secret),
        state: match (token.revoked, token.has_expired(now())) {
            (true, _) => "revoked",
            (false, true) => "expired",
            (false, false) => "valid",
        },
        created: date(token.created),
        expires: token.expires.map(date),
        nodes: token.nodes,
        comment: token.comment,
    });
    let header = ["ID", "STATE", "CREATED", "EXPIRES", "NODES", "COMMENT"];
    listing("tokens", &rows.collect::<Vec<_>>(), json, header, |row| {
        [
            Some(row.id.clone()),
            Some(row.state.into()),
            Some(row.created.clone()),
            row.expires.clone(),
            row.nodes.clone(),
            row.comment.clone(),
        ]
    })
}

fn list_nodes(store: &Store, json: bool) -> Result<String> {
    #[derive(Serialize)]
    struct Row {
        node: NodeName,
        state: &'static str,
        enrolled: Option<String>,
        expires: Option<String>,
        guids: Vec<Guid>,
        dmi_uuid: Option<SmolStr>,
    }

    let rules = store.rules()?;
    let bound = store.bindings()?.into_iter();
    let bound = bound.filter(|(key, binding)| binding.generation > rules.verdict(key).through);
    let enrolled = bound.map(|(key, binding)| Row {
        node: key.name().clone(),
        state: if binding.expires > now() { "enrolled" } else { "expired" },
        enrolled: Some(date(Timestamp(binding.generation))),
        expires: Some(date(binding.expires)),
        guids: binding.held,
        dmi_uuid: binding.hardware.dmi_uuid,
    });
    let revoked =
        rules.verdicts.iter().filter(|(_, verdict)| verdict.revoked).map(|(key, _)| Row {
            node: key.name().clone(),
            state: "revoked",
            enrolled: None,
            expires: None,
            guids: Vec::new(),
            dmi_uuid: None,
        });
    let mut rows: Vec<_> = enrolled.chain(revoked).collect();
    rows.sort_by(|a, b| natural_order(a.node.as_str(), b.node.as_str()));
    listing("nodes", &rows, json, ["NODE", "STATE", "ENROLLED", "EXPIRES", "GUIDS"], |row| {
        [
            Some(row.node.to_string()),
            Some(row.state.into()),
            row.enrolled.clone(),
            row.expires.clone(),
            Some(row.guids.len().to_string()),
        ]
    })
}
