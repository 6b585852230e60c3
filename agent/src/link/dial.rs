//! Finds the aggregator address that answers.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use quinn::{ClientConfig, Connection, Endpoint, TransportConfig};
use rustls::pki_types::ServerName;
use tokio::{
    net::lookup_host,
    task::JoinSet,
    time::{sleep, timeout},
};
use topofleet_common::wire::{self, DEFAULT_PORT, tls::BUILT_IN_NAME};

use super::{Config, Failure, OPEN_REQUESTS};

/// Allows four tries of a lost first packet.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// The head start that each address has on the next.
const STAGGER: Duration = Duration::from_millis(500);
/// More addresses than this under one name are not all head nodes.
const ADDRESSES_PER_NAME: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq)]
struct Address {
    host: String,
    port: u16,
}

impl Address {
    fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let (host, port) = if let Ok(address) = text.parse::<SocketAddr>() {
            (address.ip().to_string(), address.port())
        } else if let Ok(address) = bare.parse::<IpAddr>() {
            (address.to_string(), DEFAULT_PORT)
        } else if let Some((host, port)) = text.split_once(':') {
            (host.into(), port.parse().ok()?)
        } else {
            (text.into(), DEFAULT_PORT)
        };
        (port != 0 && ServerName::try_from(host.as_str()).is_ok()).then_some(Self { host, port })
    }
}

/// How one attempt sets up TLS.
#[derive(Clone)]
pub struct Tls {
    pub config: ClientConfig,
    /// The aggregator's certificate must name the host that is dialled.
    pub site: bool,
}

#[derive(Debug)]
pub struct Network {
    addresses: Vec<Address>,
    transport: Arc<TransportConfig>,
    /// For IPv4 and IPv6, each bound when first needed.
    endpoints: Mutex<[Option<Endpoint>; 2]>,
}

enum Step {
    Resolved(Address, Vec<SocketAddr>),
    Connected(Connection),
}

impl Network {
    pub fn new(config: &Config) -> Result<Self> {
        ensure!(
            !config.aggregators.is_empty(),
            "no aggregator is named: give --aggregator HOST:PORT, or set link.aggregators"
        );
        ensure!(
            (Duration::from_millis(100)..=Duration::from_secs(60)).contains(&config.keep_alive),
            "link.keep-alive must be between 100ms and 60s"
        );
        let parse = |text: &String| {
            Address::parse(text)
                .with_context(|| format!("aggregator {text:?} is not HOST or HOST:PORT"))
        };
        // Three lost keep-alives, and time to resend the last.
        let mut transport =
            wire::transport(OPEN_REQUESTS, 3 * config.keep_alive + Duration::from_secs(5));
        transport.keep_alive_interval(Some(config.keep_alive));
        Ok(Self {
            addresses: config.aggregators.iter().map(parse).collect::<Result<_>>()?,
            transport: Arc::new(transport),
            endpoints: Mutex::default(),
        })
    }

    /// Looks every name up anew and races the handshakes, starting from the `turn`th name.
    pub async fn dial(self: &Arc<Self>, mut tls: Tls, turn: usize) -> Result<Connection, Failure> {
        tls.config.transport_config(self.transport.clone());
        let mut steps = JoinSet::new();
        let names = self.addresses.iter().cycle().skip(turn % self.addresses.len());
        for (place, address) in (0..).zip(names.take(self.addresses.len())) {
            steps.spawn(resolve(address.clone(), STAGGER * place));
        }
        let mut failures = Vec::new();
        while let Some(step) = steps.join_next().await {
            match step.unwrap_or_else(|error| Err(Failure::new(error))) {
                Ok(Step::Connected(connection)) => return Ok(connection),
                Ok(Step::Resolved(address, peers)) => {
                    let name = if tls.site { address.host.as_str() } else { BUILT_IN_NAME };
                    for (place, peer) in (0..).zip(peers) {
                        let config = tls.config.clone();
                        steps.spawn(self.clone().connect(
                            config,
                            peer,
                            name.into(),
                            STAGGER * place,
                        ));
                    }
                }
                Err(failure) => failures.push(failure),
            }
        }
        Err(Failure::all(failures))
    }

    async fn connect(
        self: Arc<Self>,
        config: ClientConfig,
        peer: SocketAddr,
        name: String,
        delay: Duration,
    ) -> Result<Step, Failure> {
        sleep(delay).await;
        let endpoint = self
            .endpoint(peer)
            .map_err(|error| Failure::new(format!("{peer}: opening a UDP socket: {error}")))?;
        let connecting = endpoint
            .connect_with(config, peer, &name)
            .map_err(|error| Failure::new(format!("{peer}: {error}")))?;
        match timeout(DEADLINE, connecting).await {
            Ok(Ok(connection)) => Ok(Step::Connected(connection)),
            Ok(Err(quinn::ConnectionError::TimedOut)) | Err(_) => Err(Failure::new(format!(
                "{peer}: no answer; is the aggregator running, and UDP port {} open?",
                peer.port()
            ))),
            Ok(Err(error)) => Err(Failure::at(peer, error)),
        }
    }

    fn endpoint(&self, peer: SocketAddr) -> io::Result<Endpoint> {
        let mut endpoints = self.endpoints.lock();
        let (slot, any): (_, IpAddr) = match peer {
            SocketAddr::V4(_) => (&mut endpoints[0], Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (&mut endpoints[1], Ipv6Addr::UNSPECIFIED.into()),
        };
        match slot {
            Some(endpoint) => Ok(endpoint.clone()),
            None => Ok(slot.insert(Endpoint::client((any, 0).into())?).clone()),
        }
    }
}

async fn resolve(address: Address, delay: Duration) -> Result<Step, Failure> {
    sleep(delay).await;
    let found = timeout(DEADLINE, lookup_host((address.host.as_str(), address.port))).await;
    let peers: Vec<_> = found
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .map_err(|error| Failure::new(format!("{}: {error}", address.host)))?
        .take(ADDRESSES_PER_NAME)
        .collect();
    Ok(Step::Resolved(address, peers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_the_usual_forms() {
        for (text, host, port) in [
            ("head", "head", 7421),
            ("head.example.org:9", "head.example.org", 9),
            ("10.0.0.1", "10.0.0.1", 7421),
            ("fd00::1", "fd00::1", 7421),
            ("[fd00::1]", "fd00::1", 7421),
            ("[fd00::1]:9", "fd00::1", 9),
        ] {
            assert_eq!(Address::parse(text), Some(Address { host: host.into(), port }));
        }
        for text in ["", ":9", "head:", "head:0", "head:70000", "https://head:9", "a b"] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }
}
