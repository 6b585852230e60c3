//! The endpoint against quinn's own client, as an agent uses it.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use quinn_proto::{ConnectionError, EndpointConfig, Incoming, ServerConfig};
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{
    join,
    net::UdpSocket,
    time::{sleep, timeout},
};
use topofleet_common::{
    Guid,
    wire::{self, Fingerprint, FrameReader, Message, Ping, Refusal, SweepRequest, tls},
};

use super::{Connection, Endpoint, Handshakes, Stream, handshake::CHANNEL_BINDING};
use crate::fleet::{tls::server_config, trust::Authority};

const PATIENCE: Duration = Duration::from_secs(60);

struct Rig {
    endpoint: Endpoint,
    server: Arc<ServerConfig>,
    client: quinn::ClientConfig,
}

impl Rig {
    fn new() -> Self {
        Self::at((Ipv4Addr::LOCALHOST, 0).into())
    }

    fn at(address: SocketAddr) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let authority = Authority::open(folder.path()).unwrap();
        let server = server_config(&authority, None).unwrap();
        let pinned = tls::Pinned(Fingerprint::of(authority.certificate()));
        let mut client = tls::client(Arc::new(pinned), None).unwrap();
        client.transport_config(wire::transport(1, PATIENCE).into());
        let endpoint = Endpoint::bind(address, EndpointConfig::default(), server.clone()).unwrap();
        Self { endpoint, server, client }
    }

    fn address(&self) -> SocketAddr {
        self.endpoint.local_addr().unwrap()
    }

    /// Keeps the endpoint turning until `work` is done.
    async fn serve<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(timeout(PATIENCE, work));
        loop {
            tokio::select! {
                done = &mut work => return done.unwrap(),
                late = self.endpoint.turn() => late.into_iter().for_each(|it| self.endpoint.refuse(it)),
            }
        }
    }

    /// A new peer's first packet, and its end.
    async fn arrive(&mut self, to: SocketAddr) -> (Incoming, quinn::Connecting) {
        let from = quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let theirs = from.connect_with(self.client.clone(), to, tls::BUILT_IN_NAME).unwrap();
        loop {
            if let Some(incoming) = self.endpoint.turn().await.pop() {
                return (incoming, theirs);
            }
        }
    }

    /// Our end and the peer's.
    async fn connect(&mut self, to: SocketAddr) -> (Connection, quinn::Connection) {
        let (incoming, theirs) = self.arrive(to).await;
        let ours = self.endpoint.accept(incoming, self.server.clone()).unwrap();
        let (established, theirs) = self.serve(async { join!(ours.established(), theirs) }).await;
        established.unwrap();
        (ours, theirs.unwrap())
    }

    /// Sends `message`, and has the peer send it back.
    async fn echo<M: Message>(
        &mut self,
        (ours, theirs): &(Connection, quinn::Connection),
        message: &M,
    ) -> M {
        let ask = async {
            let mut stream = Stream::open(ours).await.unwrap();
            stream.send(message).await.unwrap();
            stream.expect().await.unwrap()
        };
        let answer = async {
            let (mut writer, reader) = theirs.accept_bi().await.unwrap();
            let heard: M = FrameReader::new(reader).expect().await.unwrap();
            wire::send(&mut writer, &heard).await.unwrap();
        };
        self.serve(async { join!(ask, answer).0 }).await
    }
}

/// An address that leads to `server`, and loses a tenth of the datagrams each way.
async fn lossy_path(server: SocketAddr) -> SocketAddr {
    let relay = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = relay.local_addr().unwrap();
    tokio::spawn(async move {
        let (mut random, mut client, mut bytes) = (fastrand::Rng::with_seed(1), server, [0; 2048]);
        while let Ok((length, from)) = relay.recv_from(&mut bytes).await {
            client = if from == server { client } else { from };
            if random.u8(..10) > 0 {
                let to = if from == server { client } else { server };
                relay.send_to(&bytes[..length], to).await.unwrap();
            }
        }
    });
    address
}

#[tokio::test]
async fn a_message_larger_than_every_window_crosses_a_lossy_path_both_ways() {
    let mut rig = Rig::new();
    let ends = rig.connect(lossy_path(rig.address()).await).await;
    let skip = (0..1500).map(|switch| (Guid(switch), (0..200).collect())).collect();
    let request = SweepRequest { port: Guid(1), skip };
    assert_eq!(rig.echo(&ends, &request).await, request);
}

#[tokio::test]
async fn keys_are_renewed_and_the_binding_is_known_after_the_handshake_is_freed() {
    let mut rig = Rig::new();
    let ends = rig.connect(rig.address()).await;
    for _ in 0..3 {
        rig.echo(&ends, &Ping).await;
        // Long enough for the last keys to be dropped, without which there are no new ones.
        rig.serve(sleep(Duration::from_millis(300))).await;
        ends.1.force_key_update();
    }
    rig.echo(&ends, &Ping).await;

    let (mut ours, mut theirs) = ([0; 32], [1; 32]);
    let state = ends.0.shared().state();
    state
        .protocol
        .crypto_session()
        .export_keying_material(&mut ours, CHANNEL_BINDING, b"")
        .unwrap();
    ends.1.export_keying_material(&mut theirs, CHANNEL_BINDING, b"").unwrap();
    assert_eq!(ours, theirs);
}

#[tokio::test]
async fn a_dropped_stream_stops_the_peer_and_makes_room_for_the_next() {
    let mut rig = Rig::new();
    let ends = rig.connect(rig.address()).await;
    Stream::open(&ends.0).await.unwrap().send(&Ping).await.unwrap();
    let stopped = rig.serve(async { ends.1.accept_bi().await.unwrap().0.stopped().await }).await;
    assert!(stopped.unwrap().is_some());
    // The peer allows one stream at a time.
    for _ in 0..3 {
        rig.echo(&ends, &Ping).await;
    }
}

#[tokio::test]
async fn the_last_handle_closes_a_connection_and_nothing_of_it_is_kept() {
    let mut rig = Rig::new();
    let (ours, theirs) = rig.connect(rig.address()).await;
    let kept = Arc::downgrade(ours.shared());
    drop(ours);
    assert!(matches!(rig.serve(theirs.closed()).await, ConnectionError::ApplicationClosed(_)));
    rig.serve(async {
        while kept.strong_count() > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_silent_peer_times_out() {
    let mut rig = Rig::new();
    rig.client.transport_config(wire::transport(1, Duration::from_secs(1)).into());
    let (ours, _theirs) = rig.connect(rig.address()).await;
    let waited = rig.serve(Stream::accept(&ours)).await;
    assert!(matches!(waited, Err(wire::Error::Lost(ConnectionError::TimedOut))));
}

#[tokio::test]
async fn a_bug_in_one_connection_leaves_the_others_alone() {
    let mut rig = Rig::new();
    let (broken, _theirs) = rig.connect(rig.address()).await;
    let sound = rig.connect(rig.address()).await;
    rig.endpoint.drive(broken.shared().handle, |_| panic!("a bug"));
    rig.serve(broken.closed()).await;
    rig.echo(&sound, &Ping).await;
}

#[derive(Debug)]
struct Bug;

impl ResolvesServerCert for Bug {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        panic!("a bug")
    }
}

#[tokio::test]
async fn a_bug_that_a_first_packet_finds_leaves_the_endpoint_serving() {
    let mut rig = Rig::new();
    let earlier = rig.connect(rig.address()).await;
    let settings = rustls::ServerConfig::builder_with_provider(tls::provider().clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Bug));
    let broken = ServerConfig::with_crypto(Arc::new(Handshakes::new(settings).unwrap()));
    let (incoming, _theirs) = rig.arrive(rig.address()).await;
    let accepted = rig.endpoint.accept(incoming, Arc::new(broken));
    assert!(matches!(accepted, Err(ConnectionError::LocallyClosed)));
    let later = rig.connect(rig.address()).await;
    rig.echo(&earlier, &Ping).await;
    rig.echo(&later, &Ping).await;
}

#[tokio::test]
async fn an_answer_comes_from_the_address_that_the_peer_wrote_to() {
    let mut rig = Rig::at((Ipv6Addr::UNSPECIFIED, 0).into());
    // The kernel would choose 127.0.0.1, whose packets the peer ignores.
    let second = SocketAddr::from(([127, 0, 0, 5], rig.address().port()));
    let ends = rig.connect(second).await;
    rig.echo(&ends, &Ping).await;
}

#[tokio::test]
async fn an_endpoint_that_closes_tells_both_ends_and_frees_its_port() {
    let mut rig = Rig::new();
    let address = rig.address();
    let (ours, theirs) = rig.connect(address).await;
    rig.echo(&(ours.clone(), theirs.clone()), &Ping).await;
    rig.endpoint.close();
    std::net::UdpSocket::bind(address).unwrap();
    let (_, why) =
        timeout(PATIENCE, async { join!(ours.closed(), theirs.closed()) }).await.unwrap();
    assert_eq!(Refusal::of(&why), Some(Refusal::Stopping));
}
