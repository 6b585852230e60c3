//! One connection, as the endpoint's task and its users share it.

use std::{mem, net::SocketAddr, sync::Arc, time::Instant};

use parking_lot::{Mutex, MutexGuard};
use quinn_proto::{ConnectionError, ConnectionHandle, Event, VarInt};
use rustls::pki_types::CertificateDer;
use tokio::sync::{Notify, mpsc};
use topofleet_common::wire::Refusal;

use super::handshake::CHANNEL_BINDING;

/// It is closed when its last clone and stream have gone.
#[derive(Clone)]
pub struct Connection(Arc<Owner>);

struct Owner(Arc<Shared>);

pub(super) struct Shared {
    state: Mutex<State>,
    /// Wakes every user, of which there are one or two, to look again.
    news: Notify,
    pub handle: ConnectionHandle,
    /// Asks the endpoint to send what a user has left.
    queue: mpsc::UnboundedSender<ConnectionHandle>,
}

pub(super) struct State {
    pub protocol: quinn_proto::Connection,
    /// It is in the endpoint's queue, which so holds each connection once.
    pub queued: bool,
    established: bool,
    end: Option<ConnectionError>,
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Tells the users of what has happened.
    pub fn tell(&self, state: &mut State) {
        while let Some(event) = state.protocol.poll() {
            match event {
                Event::Connected => state.established = true,
                Event::ConnectionLost { reason } => _ = state.end.get_or_insert(reason),
                _ => {}
            }
            self.news.notify_waiters();
        }
    }

    /// Ends it for its users, without a word to the peer.
    pub fn abandon(&self) {
        self.state().end.get_or_insert(ConnectionError::LocallyClosed);
        self.news.notify_waiters();
    }

    /// The text goes along, for a peer too old to know the code.
    pub fn close(&self, refusal: Option<Refusal>) {
        let code = refusal.map_or(VarInt::from_u32(0), Refusal::code);
        let text = refusal.map(|refusal| refusal.to_string()).unwrap_or_default();
        self.change(|state| state.protocol.close(Instant::now(), code, text.into()));
        self.abandon();
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        if !mem::replace(&mut state.queued, true) {
            // An endpoint that has gone has closed its connections.
            let _ = self.queue.send(self.handle);
        }
        change(&mut state)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close(None);
    }
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Connection {
    pub(super) fn new(
        protocol: quinn_proto::Connection,
        handle: ConnectionHandle,
        queue: mpsc::UnboundedSender<ConnectionHandle>,
    ) -> Self {
        let state = Mutex::new(State { protocol, queued: false, established: false, end: None });
        Self(Owner(Shared { state, news: Notify::new(), handle, queue }.into()).into())
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// Has the endpoint send whatever `change` leaves to be sent.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.shared().change(change)
    }

    /// Tries `attempt` now and after each event, until it has a result or the connection has ended.
    pub(super) async fn until<T>(
        &self,
        mut attempt: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T, ConnectionError> {
        loop {
            // It hears what happens from here on, so nothing is missed after the attempt.
            let news = self.shared().news.notified();
            if let Some(outcome) =
                self.change(|state| attempt(state).map(Ok).or_else(|| state.end.clone().map(Err)))
            {
                return outcome;
            }
            news.await;
        }
    }

    /// Waits for the end of the handshake.
    pub async fn established(&self) -> Result<(), ConnectionError> {
        self.until(|state| state.established.then_some(())).await
    }

    pub async fn closed(&self) {
        let _ = self.until(|_| None::<()>).await;
    }

    pub fn close(&self, refusal: Refusal) {
        self.shared().close(Some(refusal));
    }

    pub fn remote_address(&self) -> SocketAddr {
        self.shared().state().protocol.remote_address()
    }

    /// A secret that only the two ends of this connection have.
    pub fn binding(&self) -> Option<[u8; 32]> {
        let (state, mut binding) = (self.shared().state(), [0; 32]);
        let session = state.protocol.crypto_session();
        session.export_keying_material(&mut binding, CHANNEL_BINDING, b"").ok().map(|()| binding)
    }

    /// The certificates that the peer showed, its own first.
    pub fn peer_chain(&self) -> Vec<CertificateDer<'static>> {
        let identity = self.shared().state().protocol.crypto_session().peer_identity();
        identity.and_then(|identity| identity.downcast().ok()).map_or_else(Vec::new, |chain| *chain)
    }
}
