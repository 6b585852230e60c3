//! The aggregator's end of the agents' connections.
//!
//! `quic` moves the packets, `listener` takes handshakes, `admission` decides who a peer is, and
//! `session` carries one agent's reports. Who may use which name and GUID is decided in [`trust`].

mod admission;
mod config;
mod listener;
mod notices;
mod probes;
mod quic;
pub mod relay;
mod session;
mod tls;
pub mod trust;
mod upkeep;

use std::{
    collections::HashMap,
    fmt,
    net::SocketAddr,
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
pub use config::{Args, Config, Site};
use parking_lot::{Mutex, MutexGuard};
pub(crate) use quic::Socket;
use quinn_proto::ServerConfig;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};
use topofleet_common::{
    NodeName,
    wire::{self, CountersReply, CountersRequest, Message, SweepReply, SweepRequest, SweepResult},
};
use topofleet_topology::Finding;
pub use trust::{TokenLimits, backup, create_token};

use self::{
    notices::Notices,
    quic::{Connection, Stream},
    trust::{Authority, Credential, Key, Registry, Store},
};
use crate::Events;

/// A handle on the agents. They are served until [`Fleet::shutdown`], or until the last clone goes.
#[derive(Clone)]
pub struct Fleet {
    shared: Arc<Shared>,
    _running: Arc<Running>,
}

struct Running {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

struct Shared {
    config: Config,
    address: SocketAddr,
    rescans: Notify,
    /// Ends the listener.
    stop: watch::Sender<()>,
    authority: Authority,
    events: Events,
    findings: watch::Sender<Vec<Finding>>,
    store: Arc<tokio::sync::Mutex<Store>>,
    calls: OnceLock<tokio::sync::mpsc::Sender<relay::Call>>,
    state: Mutex<State>,
}

struct State {
    registry: Registry,
    agents: HashMap<Key, Agent>,
    notices: Notices,
    /// For new connections.
    tls: Arc<ServerConfig>,
    stopping: bool,
}

/// A connected agent.
struct Agent {
    node: NodeName,
    connection: Connection,
    credential: Credential,
    /// It is being asked whether it is alive, because another wants its name.
    challenged: bool,
}

impl State {
    fn agent(&self, node: &NodeName) -> Option<&Agent> {
        self.agents.get(&self.registry.key(node))
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn stop(&self) {
        self.state().stopping = true;
        self.stop.send_replace(());
    }
}

impl Fleet {
    /// Makes the certificate authority if there is none, and starts listening.
    pub fn start(config: &Config, state_dir: &Path, events: Events) -> Result<Self> {
        config.validate()?;
        let authority = Authority::open(state_dir)?;
        let (store, rules, bindings) = Store::open_or_set_aside(state_dir)?;
        let mut registry =
            Registry::new(bindings, config.replace_after, config.max_agents, Instant::now());
        registry.set_rules(rules);
        let site = config.site.as_ref().map(tls::SiteFiles::of);
        let tls = tls::server_config(&authority, config.site.as_ref())?;
        let endpoint = listener::bind(config.listen, &authority, tls.clone())?;
        let (stop, stopped) = watch::channel(());
        let shared = Arc::new(Shared {
            config: config.clone(),
            address: endpoint.local_addr()?,
            rescans: Notify::new(),
            stop,
            authority,
            events,
            findings: watch::Sender::default(),
            store: Arc::new(store.into()),
            calls: OnceLock::new(),
            state: Mutex::new(State {
                registry,
                agents: HashMap::new(),
                notices: Notices::default(),
                tls,
                stopping: false,
            }),
        });
        // It outlasts the last handle, to tell the agents.
        tokio::spawn(listener::run(shared.clone(), endpoint, stopped));
        let mut tasks = JoinSet::new();
        tasks.spawn(probes::run(shared.clone()));
        tasks.spawn(upkeep::run(shared.clone(), state_dir.to_owned(), site));
        Ok(Self { shared: shared.clone(), _running: Arc::new(Running { shared, _tasks: tasks }) })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.shared.address
    }

    /// Names the nodes that were cloud instances before the start, each with whether it was
    /// connected. Those that were have `grace` to come back, before others can take their names.
    pub fn recall_rented<'a>(
        &self,
        nodes: impl Iterator<Item = (&'a NodeName, bool)>,
        grace: Duration,
    ) {
        let (registry, now) = (&mut self.shared.state().registry, Instant::now());
        for (node, was_connected) in nodes {
            let key = registry.key(node);
            registry
                .set_rented(&key, if was_connected { now.checked_add(grace) } else { Some(now) });
        }
    }

    pub fn connected_count(&self) -> usize {
        self.shared.state().agents.len()
    }

    pub fn is_connected(&self, node: &NodeName) -> bool {
        self.shared.state().agent(node).is_some()
    }

    /// Each value replaces the last.
    pub fn findings(&self) -> watch::Receiver<Vec<Finding>> {
        self.shared.findings.subscribe()
    }

    /// How many peers have been refused since the start, for each reason.
    pub fn refusals(&self) -> Vec<(&'static str, u64)> {
        self.shared.state().notices.counts()
    }

    /// Asks those of `nodes` that are connected to probe now.
    pub fn probe(&self, nodes: &[NodeName]) {
        let state = self.shared.state();
        let agents = nodes.iter().filter_map(|node| state.agent(node));
        agents.for_each(|agent| probes::ask(&agent.connection));
    }

    pub fn probe_all(&self) {
        self.shared.rescans.notify_one();
    }

    /// The answer returns on the stream that asks, so no other agent can give it. The deadline is
    /// the caller's: dropping the future tells the agent to stop.
    pub async fn sweep(&self, node: &NodeName, request: SweepRequest) -> Result<SweepResult> {
        let connection = self.shared.state().agent(node).map(|agent| agent.connection.clone());
        let connection = connection.with_context(|| format!("{node} is not connected"))?;
        let reply: SweepReply =
            ask(&connection, &request).await.with_context(|| format!("asking {node} to sweep"))?;
        reply.map_err(|cause| anyhow!("{node} could not sweep: {cause:.1000}"))
    }

    /// As [`Self::sweep`], for the counters of switch ports.
    pub async fn counters(&self, node: &NodeName, request: CountersRequest) -> CountersReply {
        let connection = self.shared.state().agent(node).map(|agent| agent.connection.clone());
        let connection = connection.ok_or_else(|| format!("{node} is not connected"))?;
        match ask::<CountersReply>(&connection, &request).await {
            Ok(reply) => reply.map_err(|cause| format!("{node} cannot ask: {cause:.1000}")),
            Err(wire::Error::Ended) => Err(format!("the agent on {node} is too old to ask")),
            Err(error) => Err(format!("asking {node}: {error}")),
        }
    }

    /// Tells the agents, frees the port, and stores what is not stored yet. No event follows.
    pub async fn shutdown(&self) {
        self.shared.stop();
        self.shared.stop.closed().await;
        if let Err(error) = upkeep::with_store(&self.shared, upkeep::write_bindings).await {
            tracing::warn!("{error:#}");
        }
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Fleet({})", self.shared.address)
    }
}

async fn ask<A: Message>(
    connection: &Connection,
    request: &impl Message,
) -> Result<A, wire::Error> {
    let mut stream = Stream::open(connection).await?;
    stream.send(request).await?;
    stream.finish();
    stream.expect().await
}
