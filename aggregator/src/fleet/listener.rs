//! The UDP socket, and the bounds on peers that have not yet said who they are.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt::RcvBufForce};
use quinn::{ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig, TokioRuntime};
use quinn_proto::{InvalidCid, RandomConnectionIdGenerator};
use ring::hmac;
use socket2::{Domain, Socket, Type};
use topofleet_common::wire::Refusal;

use super::{Config, Shared, admission, tls, trust::Authority};

/// Holds the burst of a fleet that reconnects.
const SOCKET_BUFFER: usize = 4 << 20;
/// Peers being admitted at once. Each holds about 50 KiB.
const ARRIVALS: usize = 512;
/// Enough to keep the cores busy when a whole fleet is behind one address.
const ARRIVALS_PER_ADDRESS: usize = 128;
/// Past this many, a peer first proves its address, so that forged ones cannot fill the rest.
const UNPROVEN_ARRIVALS: usize = 64;

pub fn bind(config: &Config, authority: &Authority) -> Result<Endpoint> {
    let server = tls::server_config(authority, config.site.as_ref())?;
    // With both keys the same after a restart, an agent's next packet gets an answer that makes it
    // reconnect at once. Such an answer is smaller than its cause, so it needs no rate limit.
    let mut settings = EndpointConfig::new(Arc::new(authority.derive_key("stateless reset")));
    let key = authority.derive_key("connection id");
    settings.cid_generator(move || Box::new(SignedIds(key.clone())));
    settings.min_reset_interval(Duration::ZERO);
    socket(config.listen)
        .and_then(|socket| Endpoint::new(settings, Some(server), socket, Arc::new(TokioRuntime)))
        .with_context(|| format!("listening for agents on UDP {}", config.listen))
}

fn socket(mut address: SocketAddr) -> io::Result<UdpSocket> {
    let open = |address| Socket::new(Domain::for_address(address), Type::DGRAM, None);
    let socket = match open(address) {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
            open(address)?
        }
        opened => opened?,
    };
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    if setsockopt(&socket, RcvBufForce, &SOCKET_BUFFER).is_err() {
        socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    }
    if socket.recv_buffer_size()? < SOCKET_BUFFER {
        tracing::info!(
            "the UDP receive buffer is small; for thousands of agents, set the sysctl \
             net.core.rmem_max to {SOCKET_BUFFER}"
        );
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// Random connection IDs that carry a signature, so that stray packets get no answer. quinn's own
/// have 24 random bits: in a large fleet some from before a restart would match new connections, and
/// their agents would wait for a timeout.
struct SignedIds(hmac::Key);

impl SignedIds {
    const RANDOM: usize = 7;
    const LENGTH: usize = 11;

    fn sign(&self, random: &[u8]) -> ConnectionId {
        let signed = [random, hmac::sign(&self.0, random).as_ref()].concat();
        ConnectionId::new(&signed[..Self::LENGTH])
    }
}

impl ConnectionIdGenerator for SignedIds {
    fn generate_cid(&mut self) -> ConnectionId {
        self.sign(&RandomConnectionIdGenerator::new(Self::RANDOM).generate_cid())
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        let random = id.get(..Self::RANDOM).ok_or(InvalidCid)?;
        if self.sign(random) == *id { Ok(()) } else { Err(InvalidCid) }
    }

    fn cid_len(&self) -> usize {
        Self::LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

#[derive(Clone, Default)]
struct Arrivals(Arc<Mutex<Counts>>);

/// One peer's place among those being admitted.
pub struct Slot(Arrivals, IpAddr);

impl Arrivals {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn enter(&self, address: IpAddr) -> Option<Slot> {
        let mut counts = self.counts();
        if counts.total >= ARRIVALS
            || counts.by_address.get(&address) >= Some(&ARRIVALS_PER_ADDRESS)
        {
            return None;
        }
        counts.total += 1;
        *counts.by_address.entry(address).or_default() += 1;
        Some(Slot(self.clone(), address))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut counts = self.0.counts();
        counts.total -= 1;
        if let Some(others) = counts.by_address.remove(&self.1).filter(|&count| count > 1) {
            counts.by_address.insert(self.1, others - 1);
        }
    }
}

pub async fn run(shared: Arc<Shared>) {
    let arrivals = Arrivals::default();
    while let Some(incoming) = shared.endpoint.accept().await {
        let peer = incoming.remote_address();
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        match arrivals.enter(peer.ip()) {
            None => {
                incoming.refuse();
                shared.state().notices.count(Refusal::Busy);
            }
            Some(_)
                if arrivals.counts().total > UNPROVEN_ARRIVALS
                    && !incoming.remote_address_validated() =>
            {
                // This fails only for an address that is already proven.
                let _ = incoming.retry();
            }
            Some(slot) => drop(tokio::spawn(admission::run(shared.clone(), incoming, peer, slot))),
        }
        // quinn's queue never makes a task yield, and a flood must not starve the others.
        tokio::task::coop::consume_budget().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_slot() {
        let arrivals = Arrivals::default();
        let fill = |host| -> Vec<Slot> {
            (0..1000).map_while(|_| arrivals.enter([10, 0, 0, host].into())).collect()
        };
        let held: Vec<_> = (1..=5).map(fill).collect();
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [128, 128, 128, 128, 0]);
        drop(held);
        let counts = arrivals.counts();
        assert!(counts.total == 0 && counts.by_address.is_empty());
    }

    #[test]
    fn only_ids_signed_with_the_same_key_are_recognised() {
        let ids = |key: &[u8]| SignedIds(hmac::Key::new(hmac::HMAC_SHA256, key));
        let id = ids(b"ours").generate_cid();
        assert!(ids(b"ours").validate(&id).is_ok());
        assert!(ids(b"theirs").validate(&id).is_err());
        assert!(ids(b"ours").validate(&ConnectionId::new(&id[..3])).is_err());
    }
}
