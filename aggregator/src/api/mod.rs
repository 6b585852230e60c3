//! The HTTP side of the daemon: health, metrics, the JSON API, Topograph's API and the web page.
//! It reads the core's snapshots and passes commands on, and decides nothing itself.

mod access;
mod asked;
mod backlog;
mod census;
mod commands;
mod config;
pub mod credential;
mod error;
mod findings;
mod front;
mod handle;
mod history;
mod jobs;
mod links;
mod listener;
mod metrics;
pub mod model;
mod names;
mod node;
mod nodes;
mod offenders;
mod page;
mod quarantine;
mod queries;
mod routes;
mod signoff;
mod standby;
mod switches;
mod tls;
mod topograph;
mod view;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
pub use config::{Config, DEFAULT_PORT};
pub use front::{Front, NO_LEADER_HEADER};
pub use handle::{Handle, Request};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
};
use tokio_util::sync::CancellationToken;

use self::{access::Access, error::Reply, listener::Listener, view::View};
use crate::{
    core::{self, EngineId},
    engines::{kubernetes, slurm},
};

/// Replies that grow with the cluster are built this many at a time, which bounds their memory and
/// leaves cores for planning.
const LARGE_REPLIES: usize = 2;
/// How long requests in flight may delay the daemon's exit.
const LAST_REPLIES: Duration = Duration::from_secs(2);

/// What answers depend on in the rest of the configuration.
#[derive(Debug, Default)]
pub struct Setup {
    /// Each published file, with its engine.
    pub files: Vec<(EngineId, PathBuf)>,
    pub slurm: slurm::Config,
    pub kubernetes: kubernetes::Config,
    pub kubernetes_is_on: bool,
    /// Each source, under each name that a request of Topograph's may give, with its parameters.
    pub providers: Vec<(String, serde_json::Value)>,
    pub trim_tiers: usize,
    /// Whether agents' reports come from files too.
    pub reads_reports: bool,
    /// For a head that answers from its stored copy.
    pub core: Arc<core::Settings>,
}

/// As the last reload left it.
type Current = watch::Receiver<Arc<Setup>>;

/// A bound socket, with its credentials in place.
pub struct Server {
    listener: Listener,
    address: SocketAddr,
    access: Arc<Access>,
}

impl Server {
    /// Writes this run's `admin-token`, so the caller must own the state folder.
    pub async fn bind(config: &Config, state_dir: &Path) -> Result<Self> {
        config.validate()?;
        let tls = tls::Tls::configured(config)?;
        let socket = TcpListener::bind(config.listen).await.with_context(|| {
            format!("listening for HTTP on {} (--http names another address)", config.listen)
        })?;
        let address = socket.local_addr()?;
        let access = Access::new(config, state_dir, address)?.into();
        Ok(Self { listener: Listener::new(socket, tls, config.allow_plaintext), address, access })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn routes(&self, config: Current) -> front::Routes {
        let access = self.access.clone();
        Box::new(move |handle, front| {
            App::router(handle, Some(front), config.clone(), access.clone())
        })
    }

    pub async fn run(
        self,
        handle: Handle,
        front: Option<Arc<Front>>,
        config: Current,
        stop: CancellationToken,
    ) {
        let router = App::router(handle, front, config, self.access);
        let service = router.into_make_service_with_connect_info::<listener::Peer>();
        let serving = axum::serve(self.listener, service)
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        let overdue = async {
            stop.cancelled().await;
            tokio::time::sleep(LAST_REPLIES).await;
        };
        tokio::select! {
            _ = serving => {}
            () = overdue => {}
        }
    }
}

/// What every request shares.
struct App {
    handle: Handle,
    config: Current,
    access: Arc<Access>,
    /// `None` on a single head.
    front: Option<Arc<Front>>,
    /// Callers take turns, so that they cannot load slurmctld.
    asking_slurm: tokio::sync::Mutex<()>,
    /// The counts of the latest snapshot that anyone asked about, by its generation.
    census: Mutex<Option<(u64, Arc<census::Census>)>>,
    requests: Mutex<topograph::Requests>,
    large_replies: Arc<Semaphore>,
}

type Shared = axum::extract::State<Arc<App>>;

impl App {
    fn router(
        handle: Handle,
        front: Option<Arc<Front>>,
        config: Current,
        access: Arc<Access>,
    ) -> axum::Router {
        routes::router(&Arc::new(Self {
            handle,
            config,
            access,
            front,
            asking_slurm: Default::default(),
            census: Mutex::default(),
            requests: Mutex::default(),
            large_replies: Arc::new(Semaphore::new(LARGE_REPLIES)),
        }))
    }

    /// Reads the latest snapshot, off the threads that serve agents.
    async fn read<T: Send + 'static>(
        self: Arc<Self>,
        read: impl FnOnce(&View<'_>) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        let work = tokio::task::spawn_blocking(move || read(&View::of(&self)));
        work.await.map_err(anyhow::Error::from)?
    }

    /// [`Self::read`], in turn with other large replies.
    async fn read_large<T: Send + 'static>(
        self: Arc<Self>,
        read: impl FnOnce(&View<'_>) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        let turn = self.large_replies.clone().acquire_owned().await;
        // The work goes on if its caller hangs up, so it is the work that holds the turn.
        self.read(move |view| {
            let _turn = turn;
            read(view)
        })
        .await
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The first `bytes` of the content's SHA-256, in hex.
fn fingerprint(content: &[u8], bytes: usize) -> String {
    hex(&ring::digest::digest(&ring::digest::SHA256, content).as_ref()[..bytes])
}
