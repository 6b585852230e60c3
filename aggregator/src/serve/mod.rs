//! The daemon: its HTTP server, its configuration, and the parts that run while it leads.

mod driver;
mod notify;
mod rehearsal;
mod running;
mod screen;
mod sources;
mod turns;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, anyhow};
pub use rehearsal::rehearse;
pub use sources::Sources;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::{JoinSet, spawn_blocking},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use topofleet_topology::{Finding, Kind, Severity};

use self::{
    running::{Reload, Running},
    turns::Turns,
};
use crate::{
    api::{self, Front, Handle},
    config::Config,
    fence::Fence,
    fleet,
    standby::Follower,
    store::{Role, SharedStore, Store},
};

/// A running aggregator. It sets up neither logging nor signals.
pub struct Daemon {
    config: watch::Sender<Arc<Config>>,
    /// As it was given, where the running one has the port that the kernel chose.
    listen: SocketAddr,
    setup: watch::Sender<Arc<api::Setup>>,
    /// What the last good reload could not apply.
    restart_needed: Option<Finding>,
    handle: Handle,
    agents_address: SocketAddr,
    http_address: SocketAddr,
    reloads: mpsc::Sender<Reload>,
    /// The HTTP server, and all the rest.
    tasks: JoinSet<Result<()>>,
    stop: DropGuard,
}

impl Daemon {
    pub async fn start(mut config: Config) -> Result<Self> {
        config.validate()?;
        let (sources, folder, listen) =
            (Sources::new(&config)?, config.state_dir.clone(), config.fleet.listen);
        let has_standby = config.standby.is_some();
        let open = move || match has_standby {
            true => {
                Store::open_checked(&folder, Role::Head).map(|store| (store, Default::default()))
            }
            false => Store::open_or_recover(&folder),
        };
        let (store, stored) = spawn_blocking(open).await??;
        let (store, server) =
            (SharedStore::new(store), api::Server::bind(&config.http, &config.state_dir).await?);
        if has_standby {
            // Every term must have the same port, and a head that cannot have it is no standby.
            let bound = fleet::Socket::bind(listen).and_then(|socket| socket.local_addr());
            let bound = bound.with_context(|| format!("listening for agents on UDP {listen}"))?;
            config.fleet.listen.set_port(bound.port());
        }

        let config = Arc::new(config);
        let (current, setup) =
            (watch::Sender::new(config.clone()), watch::Sender::new(Arc::new(config.for_api())));
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        let (reloads, inbox) = mpsc::channel(1);
        let (handle, front, agents_address) = if let Some(standby) = &config.standby {
            let (follower, link) =
                Follower::new(standby, store.clone(), &config.state_dir, config.fleet.listen)?;
            let (front, handle) = Front::new(link, &server, &config.state_dir, setup.subscribe());
            let (config, stop) = (current.subscribe(), stop.clone());
            let turns =
                Turns { follower, front: front.clone(), store, config, reloads: inbox, stop };
            tasks.spawn(turns.run(sources));
            (handle, Some(front), current.borrow().fleet.listen)
        } else {
            let running =
                Running::start(current.subscribe(), sources, (store, stored), Fence::default())
                    .await?;
            let (handle, address) = (running.handle.clone(), running.fleet.local_addr());
            tasks.spawn(run_alone(running, inbox, stop.clone()));
            (handle, None, address)
        };
        let http_address = server.address();
        let serving = server.run(handle.clone(), front, setup.subscribe(), stop.clone());
        tasks.spawn(async {
            serving.await;
            Ok(())
        });
        Ok(Self {
            config: current,
            listen,
            setup,
            restart_needed: None,
            handle,
            agents_address,
            http_address,
            reloads,
            tasks,
            stop: stop.drop_guard(),
        })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn agents_address(&self) -> SocketAddr {
        self.agents_address
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// Applies what is safe of a configuration that was read again. Any error keeps the old one.
    pub async fn reload(&mut self, config: Result<Config>) {
        let running = self.config.borrow().clone();
        let prepared = config.and_then(|mut config| {
            config.validate()?;
            if config.fleet.listen == self.listen {
                config.fleet.listen = running.fleet.listen;
            }
            let unapplied = config.keep_fixed_parts(&running);
            Ok((Sources::new(&config)?.without_stdin(), Arc::new(config), unapplied))
        });
        let (sources, failure) = match prepared {
            Ok((sources, config, unapplied)) => {
                let message = format!("a reload cannot change {}", unapplied.join(", "));
                self.restart_needed = (!unapplied.is_empty())
                    .then(|| warning(Kind::RestartNeeded, message, "Restart the aggregator."));
                self.setup.send_replace(config.for_api().into());
                self.config.send_replace(config);
                (Some(sources), None)
            }
            Err(error) => {
                let message = format!("the old configuration is still in force: {error:#}");
                let remedy = "Mend the file, check it with `topofleet validate`, and reload again.";
                (None, Some(warning(Kind::ReloadFailed, message, remedy)))
            }
        };
        let (is_good, (done, applied)) = (sources.is_some(), oneshot::channel());
        let findings = failure.into_iter().chain(self.restart_needed.clone()).collect();
        // The other end is gone only after a bug, which `failure` reports.
        let _ = self.reloads.send(Reload { sources, findings, _done: done }).await;
        let _ = applied.await;
        if is_good {
            tracing::info!("reloaded the configuration");
        }
    }

    /// Ends only if a part has died of a bug, which a restart may get past.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            Some(Ok(Ok(()))) | None => anyhow!("the HTTP server ended"),
        }
    }

    /// Stores what is pending, and frees the state folder.
    pub async fn stop(mut self) {
        drop(self.stop);
        while self.tasks.join_next().await.is_some() {}
    }
}

async fn run_alone(
    mut running: Running,
    mut reloads: mpsc::Receiver<Reload>,
    stop: CancellationToken,
) -> Result<()> {
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            bug = running.failure() => return Err(bug),
            Some(reload) = reloads.recv() => running.reload(reload).await,
        }
    }
    running.stop().await;
    Ok(())
}

fn warning(kind: Kind, message: String, remedy: &str) -> Finding {
    tracing::error!("{message}");
    Finding::new(kind, Severity::Warning, message, remedy)
}
