//! Carries datagrams between the socket and the connections, and keeps their timers.

use std::{
    collections::{BTreeSet, HashMap},
    io, mem,
    net::SocketAddr,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use quinn::udp::RecvMeta;
use quinn_proto::{
    ConnectionError, ConnectionHandle, DatagramEvent, EcnCodepoint, EndpointConfig, EndpointEvent,
    Incoming, ServerConfig,
};
use tokio::{sync::mpsc, task::yield_now, time::sleep_until};
use topofleet_common::wire::Refusal;

use super::{
    connection::{Connection, Shared, State},
    handshake::VERSION,
    socket::Socket,
};

/// The most timers and queued connections of one turn, so that they starve nothing else.
const TURN: usize = 32;
/// More, since what is sent brings several answers, and each that waits too long is sent again.
const READS: usize = 4 * TURN;
/// The most that the kernel joins into one read.
const LONGEST_READ: usize = 64 << 10;

/// Nothing moves unless [`Self::turn`] is called.
pub struct Endpoint {
    socket: Socket,
    protocol: quinn_proto::Endpoint,
    peers: HashMap<ConnectionHandle, Peer>,
    timers: BTreeSet<(Instant, ConnectionHandle)>,
    /// The connections that their users have changed.
    queued: mpsc::UnboundedReceiver<ConnectionHandle>,
    queue: mpsc::UnboundedSender<ConnectionHandle>,
    read: Vec<u8>,
    written: Vec<u8>,
    /// The last turn left work, so the next would not wait.
    is_behind: bool,
}

struct Peer {
    shared: Arc<Shared>,
    /// Its entry in the timers.
    due: Option<Instant>,
}

impl Endpoint {
    pub fn bind(
        address: SocketAddr,
        mut settings: EndpointConfig,
        server: Arc<ServerConfig>,
    ) -> io::Result<Self> {
        settings.supported_versions(vec![VERSION]);
        let (queue, queued) = mpsc::unbounded_channel();
        Ok(Self {
            socket: Socket::bind(address)?,
            protocol: quinn_proto::Endpoint::new(settings.into(), Some(server), false, None),
            peers: HashMap::new(),
            timers: BTreeSet::new(),
            queued,
            queue,
            read: vec![0; LONGEST_READ],
            written: Vec::new(),
            is_behind: false,
        })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Waits for work, and does some. Returns the new peers, each of which must be accepted, refused
    /// or asked to retry. Safe to cancel.
    pub async fn turn(&mut self) -> Vec<Incoming> {
        if mem::take(&mut self.is_behind) {
            yield_now().await;
        }
        let (mut queued, due) = (Vec::new(), self.timers.first().map(|timer| timer.0));
        tokio::select! {
            biased;
            _ = self.queued.recv_many(&mut queued, TURN) => {}
            () = self.socket.readable() => {}
            () = sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
        }
        self.is_behind = queued.len() == TURN;
        for handle in queued {
            self.drive(handle, |state| state.queued = false);
        }

        let (mut arrivals, mut read) = (Vec::new(), mem::take(&mut self.read));
        self.is_behind |= (0..READS).all(|_| {
            let Some(meta) = self.socket.receive(&mut read) else { return false };
            for datagram in read[..meta.len].chunks(meta.stride.max(1)) {
                arrivals.extend(self.contain(|this| this.take(datagram, &meta)).flatten());
            }
            true
        });
        self.read = read;

        let now = Instant::now();
        let expired = self.timers.iter().take_while(|timer| timer.0 <= now).take(TURN);
        let expired: Vec<_> = expired.map(|timer| timer.1).collect();
        self.is_behind |= expired.len() == TURN;
        for handle in expired {
            self.drive(handle, |state| state.protocol.handle_timeout(now));
        }
        arrivals
    }

    /// `None` if `work` panics. Anyone can send a first packet, and one that finds a bug must not
    /// leave the aggregator running but deaf.
    fn contain<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self))).ok();
        self.written.clear();
        outcome
    }

    fn take(&mut self, datagram: &[u8], meta: &RecvMeta) -> Option<Incoming> {
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let (now, written) = (Instant::now(), &mut self.written);
        match self.protocol.handle(now, meta.addr, meta.dst_ip, ecn, datagram.into(), written)? {
            DatagramEvent::NewConnection(incoming) => return Some(incoming),
            DatagramEvent::Response(answer) => self.socket.send(&answer, written),
            DatagramEvent::ConnectionEvent(handle, event) => {
                self.drive(handle, |state| state.protocol.handle_event(event));
            }
        }
        None
    }

    /// Gives a connection its `input`, and carries out all that follows.
    pub(super) fn drive(&mut self, handle: ConnectionHandle, input: impl FnOnce(&mut State)) {
        let Some(peer) = self.peers.get_mut(&handle) else { return };
        if let Some(due) = peer.due.take() {
            self.timers.remove(&(due, handle));
        }
        let step = || {
            let state = &mut *peer.shared.state();
            input(state);
            loop {
                if let Some(event) = state.protocol.poll_endpoint_events() {
                    // The endpoint hears of the end once, below.
                    if !event.is_drained()
                        && let Some(answer) = self.protocol.handle_event(handle, event)
                    {
                        state.protocol.handle_event(answer);
                    }
                } else if let Some(transmit) =
                    state.protocol.poll_transmit(Instant::now(), 1, &mut self.written)
                {
                    self.socket.send(&transmit, &mut self.written);
                } else {
                    break;
                }
            }
            peer.shared.tell(state);
            peer.due = state.protocol.poll_timeout();
            state.protocol.is_drained()
        };
        // A packet that finds a bug ends its own connection, and not the whole fleet's.
        if catch_unwind(AssertUnwindSafe(step)).unwrap_or(true) {
            peer.shared.abandon();
            self.peers.remove(&handle);
            self.protocol.handle_event(handle, EndpointEvent::drained());
            self.written.clear();
        } else {
            self.timers.extend(peer.due.map(|due| (due, handle)));
        }
    }

    /// Starts the handshake, under the TLS settings in `server`.
    pub fn accept(
        &mut self,
        incoming: Incoming,
        server: Arc<ServerConfig>,
    ) -> Result<Connection, ConnectionError> {
        self.contain(|this| this.answer_hello(incoming, server))
            .unwrap_or(Err(ConnectionError::LocallyClosed))
    }

    fn answer_hello(
        &mut self,
        incoming: Incoming,
        server: Arc<ServerConfig>,
    ) -> Result<Connection, ConnectionError> {
        match self.protocol.accept(incoming, Instant::now(), &mut self.written, Some(server)) {
            Ok((handle, protocol)) => {
                let connection = Connection::new(protocol, handle, self.queue.clone());
                self.peers.insert(handle, Peer { shared: connection.shared().clone(), due: None });
                self.drive(handle, |_| {});
                Ok(connection)
            }
            Err(error) => {
                if let Some(answer) = error.response {
                    self.socket.send(&answer, &mut self.written);
                }
                Err(error.cause)
            }
        }
    }

    pub fn refuse(&mut self, incoming: Incoming) {
        let answer = self.protocol.refuse(incoming, &mut self.written);
        self.socket.send(&answer, &mut self.written);
    }

    /// Has the peer prove its address, and come again.
    pub fn retry(&mut self, incoming: Incoming) {
        match self.protocol.retry(incoming, &mut self.written) {
            Ok(answer) => self.socket.send(&answer, &mut self.written),
            Err(error) => self.refuse(error.into_incoming()),
        }
    }

    /// Tells every peer that we are stopping. One that misses it finds out at its next keep-alive.
    pub fn close(mut self) {
        for handle in self.peers.keys().copied().collect::<Vec<_>>() {
            self.peers[&handle].shared.close(Some(Refusal::Stopping));
            self.drive(handle, |_| {});
        }
    }
}
