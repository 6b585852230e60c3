//! Takes new peers, within the bounds on those that have not yet said who they are.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use quinn_proto::{
    ConnectionId, ConnectionIdGenerator, EndpointConfig, Incoming, InvalidCid,
    RandomConnectionIdGenerator, ServerConfig,
};
use ring::hmac;
use tokio::sync::watch;
use topofleet_common::wire::Refusal;

use super::{Shared, admission, quic::Endpoint, trust::Authority};

/// Peers being admitted at once. Each holds about 50 KiB.
const ARRIVALS: usize = 512;
/// Enough to keep the cores busy when a whole fleet is behind one address.
const ARRIVALS_PER_ADDRESS: usize = 128;
/// Past this many, a peer first proves its address, so that forged ones cannot fill the rest.
const UNPROVEN_ARRIVALS: usize = 64;

pub fn bind(
    address: SocketAddr,
    authority: &Authority,
    server: Arc<ServerConfig>,
) -> Result<Endpoint> {
    // With both keys the same after a restart, an agent's next packet gets an answer that makes it
    // reconnect at once. Such an answer is smaller than its cause, so it needs no rate limit.
    let mut settings = EndpointConfig::new(Arc::new(authority.derive_key("stateless reset")));
    let key = authority.derive_key("connection id");
    settings.cid_generator(move || Box::new(SignedIds(key.clone())));
    settings.min_reset_interval(Duration::ZERO);
    Endpoint::bind(address, settings, server)
        .with_context(|| format!("listening for agents on UDP {address}"))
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
        self.0.lock()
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

/// `stop` closes once the peers have been told, and the port is free.
pub async fn run(shared: Arc<Shared>, mut endpoint: Endpoint, mut stop: watch::Receiver<()>) {
    let arrivals = Arrivals::default();
    loop {
        tokio::select! {
            biased;
            _ = stop.changed() => return endpoint.close(),
            new = endpoint.turn() => for incoming in new {
                receive(&shared, &mut endpoint, &arrivals, incoming);
            },
        }
    }
}

fn receive(shared: &Arc<Shared>, endpoint: &mut Endpoint, arrivals: &Arrivals, incoming: Incoming) {
    let peer = incoming.remote_address();
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    let Some(slot) = arrivals.enter(peer.ip()) else {
        endpoint.refuse(incoming);
        return shared.state().notices.count(Refusal::Busy);
    };
    if arrivals.counts().total > UNPROVEN_ARRIVALS && !incoming.remote_address_validated() {
        return endpoint.retry(incoming);
    }
    let server = shared.state().tls.clone();
    tokio::spawn(admission::run(shared.clone(), endpoint.accept(incoming, server), peer, slot));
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
