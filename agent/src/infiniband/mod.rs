//! Asks an InfiniBand fabric how it is cabled: the switch behind one port, or the whole subnet.
//! It also reads the error counters of switch ports.

#[cfg(test)]
mod fake;
mod fallback;
mod pma;
mod pump;
mod query_port;
pub mod smp;
#[cfg(test)]
mod tests;
mod umad;
mod walk;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::oneshot;
use topofleet_common::{
    Guid,
    report::{Attachment, LinkLayer, PortRole, PortState, RdmaPort},
    service::Secret,
    wire::{CountersReply, CountersRequest, SweepRequest, SweepResult},
};

use self::{query_port::QueryPort, walk::Walk};
use crate::limits::within;

const TURNED_OFF: &str = "fabric queries are turned off";
/// Queries for counters a second. They share a lane with the jobs' traffic, and are in no hurry.
const COUNTERS_RATE: u32 = 2000;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// False: no packet is ever sent to the fabric, and no fallback is run.
    pub queries: bool,
    pub m_key_file: Option<PathBuf>,
    pub device_dir: PathBuf,
    /// The most queries in flight.
    pub window: u8,
    /// The most queries a second.
    pub rate: u32,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub retries: u8,
    #[serde(with = "humantime_serde")]
    pub sweep_timeout: Duration,
    /// Empty: no fallback.
    pub fallback_command: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            queries: true,
            m_key_file: None,
            device_dir: "/dev/infiniband".into(),
            window: 8,
            rate: 50_000,
            timeout: Duration::from_millis(200),
            retries: 2,
            sweep_timeout: Duration::from_secs(120),
            fallback_command: vec!["ibnetdiscover".into()],
        }
    }
}

impl Config {
    pub(crate) fn validate(&self) -> Result<()> {
        // Management packets have no flow control, so a wide window only loses them.
        ensure!((1..=64).contains(&self.window), "`infiniband.window` must be from 1 to 64");
        ensure!(self.rate > 0, "`infiniband.rate` must be at least 1");
        ensure!(self.retries <= 7, "`infiniband.retries` must be at most 7");
        within("infiniband.timeout", self.timeout, "1ms", "10s")?;
        within("infiniband.sweep-timeout", self.sweep_timeout, "1s", "1h")?;
        self.m_key().map(drop)
    }

    fn for_counters(&self) -> Self {
        Self { rate: self.rate.min(COUNTERS_RATE), ..self.clone() }
    }

    /// Read at each use, so that a new key needs no restart.
    fn m_key(&self) -> Result<u64> {
        let Some(path) = self.m_key_file.as_ref().filter(|_| self.queries) else { return Ok(0) };
        let secret = Secret::read(path)?;
        let key = match secret.expose().to_ascii_lowercase().strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16),
            None => secret.expose().parse(),
        };
        let expected = "a 64-bit number, in decimal or with 0x in hex";
        key.map_err(|_| anyhow!("reading {}: an M_Key is {expected}", path.display()))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    /// No packet reached the fabric.
    #[error("{0}")]
    Local(String),
    #[error("{0}")]
    Remote(String),
}

/// RoCE ports, planes, NVLink bridges and a host's virtual functions are never queried for themselves.
pub(crate) fn can_query(port: &RdmaPort) -> bool {
    port.role == PortRole::Data && port.link_layer == LinkLayer::InfiniBand && port.is_up()
}

/// The InfiniBand devices that have planes, and no `smiN` device through which to query them.
pub(crate) fn lacking_smi<'a>(sysfs_root: &Path, all: &'a [RdmaPort]) -> Vec<&'a str> {
    let lacks = |port: &&RdmaPort| {
        (port.role, port.link_layer) == (PortRole::Data, LinkLayer::InfiniBand)
            && !all.iter().any(|other| other.is_plane_of(port))
            && QueryPort { device: port.device.clone(), port: port.port }.needs_smi(sysfs_root)
    };
    let mut devices: Vec<_> = all.iter().filter(lacks).map(|port| port.device.as_str()).collect();
    devices.dedup();
    devices
}

/// The fabrics behind this node's ports.
#[derive(Clone)]
pub(crate) struct Fabric(Arc<Shared>);

struct Shared {
    config: Config,
    sysfs_root: PathBuf,
    /// One walk at a time, so that the window and the rate hold for the node as a whole.
    turn: Mutex<()>,
}

impl Fabric {
    pub fn new(config: Config, sysfs_root: PathBuf) -> Self {
        Self(Arc::new(Shared { config, sysfs_root, turn: Mutex::new(()) }))
    }

    fn query_port(&self, all: &[RdmaPort], port: &RdmaPort) -> Result<QueryPort, QueryError> {
        let via =
            if self.0.config.queries { QueryPort::of(port, all) } else { Err(TURNED_OFF.into()) };
        via.map_err(QueryError::Local)
    }

    pub async fn attachment(
        &self,
        all: &[RdmaPort],
        port: &RdmaPort,
    ) -> Result<Attachment, QueryError> {
        let via = self.query_port(all, port)?;
        let (walk, _) = self.walk(Walk::one_hop(via.port), via).await?;
        walk.attachment().map_err(QueryError::Remote)
    }

    pub async fn sweep(&self, all: &[RdmaPort], request: SweepRequest) -> Result<SweepResult> {
        let port = all.iter().find(|port| can_query(port) && port.port_guid == Some(request.port));
        let port = port.with_context(|| format!("its port {} is not up", request.port))?;
        let start = Instant::now();
        let result = self.sweep_from(all, port, request.skip).await;
        match &result {
            Ok(result) => tracing::info!("{}", summary(port, result, start.elapsed())),
            Err(error) => tracing::warn!("{error:#}"),
        }
        result
    }

    /// Dropping the future ends the sweep.
    pub async fn sweep_from(
        &self,
        all: &[RdmaPort],
        port: &RdmaPort,
        skip: Vec<(Guid, Vec<u8>)>,
    ) -> Result<SweepResult> {
        let doing = format!("sweeping from {} port {}", port.device, port.port);
        let via = self.query_port(all, port).context(doing.clone())?;
        let why = match self.walk(Walk::new(via.port, skip), via.clone()).await {
            Ok((walk, queries)) => match walk.attachment() {
                Ok(_) => return Ok(walk.finish(queries)),
                Err(why) => why,
            },
            Err(error) => error.to_string(),
        };
        if self.0.config.fallback_command.is_empty() {
            bail!("{doing}: {why}");
        }
        let result = fallback::sweep(&self.0.config, &via).await;
        let result = result.with_context(|| format!("{doing}: {why}; and the fallback"))?;
        tracing::warn!("{doing}: {why}; ran ibnetdiscover instead");
        Ok(result)
    }

    /// Dropping the future ends the reading.
    pub async fn counters(&self, all: &[RdmaPort], request: CountersRequest) -> CountersReply {
        if !self.0.config.queries {
            return Err(TURNED_OFF.into());
        }
        let port = all.iter().find(|port| can_query(port) && port.port_guid == Some(request.port));
        let port = port.filter(|port| port.state == PortState::Active);
        let port = port.ok_or("its port is not active; these queries need a subnet manager")?;
        // Only subnet management goes through a plane's device.
        let via = QueryPort { device: port.device.clone(), port: port.port };
        self.in_turn(move |Shared { config, sysfs_root, .. }, cancelled| {
            let mut wire = via.open_for_counters(sysfs_root, &config.device_dir)?;
            let mut reading = pma::Reading::new(request.switches);
            pump::run(&mut reading, &mut wire, &config.for_counters(), cancelled)
                .map_err(|error| format!("querying through {}: {error}", via.device))?;
            Ok(reading.finish())
        })
        .await
    }

    async fn walk(&self, mut walk: Walk, via: QueryPort) -> Result<(Walk, u32), QueryError> {
        let walked = self.in_turn(move |Shared { config, sysfs_root, .. }, cancelled| {
            let m_key = config.m_key().map_err(|error| format!("{error:#}"))?;
            let mut umad = via.open(sysfs_root, &config.device_dir, m_key)?;
            let queries = pump::run(&mut walk, &mut umad, config, cancelled)
                .map_err(|error| format!("querying through {}: {error}", via.device))?;
            Ok((walk, queries))
        });
        walked.await.map_err(QueryError::Local)
    }

    /// Runs `work` on a thread, once no other is querying. It can ask whether its caller has gone.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared, &dyn Fn() -> bool) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let (shared, (reply, answer)) = (self.0.clone(), oneshot::channel());
        tokio::task::spawn_blocking(move || {
            let _turn = shared.turn.lock();
            let result = work(&shared, &|| reply.is_closed());
            let _ = reply.send(result);
        });
        answer.await.unwrap_or_else(|_| Err("the query was dropped".into()))
    }
}

/// One line for a log or a terminal.
pub(crate) fn summary(port: &RdmaPort, result: &SweepResult, took: Duration) -> String {
    let SweepResult { cabling, queries, problems, skipped, .. } = result;
    let (switches, cables) =
        (cabling.switches.len(), cabling.trunks.len() + cabling.endpoints.len());
    let means = if *skipped { format!("{queries} queries") } else { "ibnetdiscover".into() };
    let state = match problems.is_empty() {
        true => "complete".into(),
        false => format!("incomplete: {}", problems.join("; ")),
    };
    format!(
        "swept from {} port {}: {switches} switches and {cables} cables, with {means} in {took:.2?}; {state}",
        port.device, port.port
    )
}
