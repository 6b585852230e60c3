//! Carries a standby's questions to the leader, through the port that agents use.
//!
//! So no other port need be open, and no certificate set up: both ends have the same authority.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use quinn::{Connection, Endpoint};
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::{net::lookup_host, sync::mpsc, time::timeout};
use topofleet_common::wire::{self, CONTROL_LIMIT, Frame, Message, Refusal, tls};

use super::{
    Fleet, Shared,
    quic::{CHANNEL_BINDING, Stream},
    trust::Authority,
};

/// A leader that runs answers a handshake in milliseconds.
const CONNECTING: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(10);
/// More than the export of the largest cluster.
const LONGEST_ANSWER: usize = 2 << 30;
/// Questions that wait for their turn.
const WAITING: usize = 64;

/// The first frame: the connection's own secret, signed with a key that only the heads have.
#[derive(Serialize, Deserialize)]
pub(super) struct Knock(Vec<u8>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Question {
    Http(HttpRequest),
    /// Tokens and verdicts, to be merged and committed.
    Decisions(String),
}

/// One that the standby has already let in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HttpRequest {
    pub method: String,
    pub uri: String,
    pub headers: Vec<(String, Vec<u8>)>,
    pub body: Vec<u8>,
    pub caller: SocketAddr,
    pub role: u8,
}

/// The body follows its frame, to the end of the stream.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(String, Vec<u8>)>,
    #[serde(skip)]
    pub body: Vec<u8>,
}

// Agents' tags are below 256.
impl Message for Knock {
    const TAG: u16 = 256;
    const LIMIT: usize = CONTROL_LIMIT;
}

impl Message for Question {
    const TAG: u16 = 257;
    /// Holds a verdict on every node of the largest cluster.
    const LIMIT: usize = 64 << 20;
}

impl Message for Answer {
    const TAG: u16 = 258;
    const LIMIT: usize = 64 << 10;
}

fn key(authority: &Authority) -> hmac::Key {
    authority.derive_key("standby")
}

/// A standby that has proved itself, on the leader's side.
pub struct Call(Stream);

impl Call {
    pub(super) fn admit(
        shared: &Shared,
        Knock(proof): Knock,
        stream: Stream,
    ) -> Result<(), Refusal> {
        let secret = stream.connection().binding().ok_or(Refusal::Certificate)?;
        hmac::verify(&key(&shared.authority), &secret, &proof).map_err(|_| Refusal::Certificate)?;
        let calls = shared.calls.get().ok_or(Refusal::Busy)?;
        calls.try_send(Self(stream)).map_err(|_| Refusal::Busy)
    }

    pub async fn answer<F: Future<Output = Answer>>(self, ask: impl FnOnce(Question) -> F) {
        let Self(mut stream) = self;
        let Ok(question) = stream.expect().await else { return };
        let answer = ask(question).await;
        // A standby that has gone needs no answer.
        if stream.send(&answer).await.is_ok() && stream.write(&answer.body).await.is_ok() {
            stream.finish();
            stream.connection().closed().await;
        }
    }
}

impl Fleet {
    /// Until this is called, once, standbys are turned away.
    pub fn calls(&self) -> mpsc::Receiver<Call> {
        let (sender, calls) = mpsc::channel(WAITING);
        let _ = self.shared.calls.set(sender);
        calls
    }
}

/// A connection to the leader, for one question.
pub struct Line {
    connection: Connection,
    knock: Knock,
}

impl Line {
    /// If this fails, the leader has been asked nothing.
    pub async fn open(state_dir: &Path, address: &str) -> Result<Self> {
        let authority = Authority::open(state_dir)?;
        let mut config = tls::client(Arc::new(tls::Pinned(authority.fingerprint())), None)?;
        let mut transport = wire::transport(0, IDLE);
        transport.keep_alive_interval(Some(IDLE / 4));
        config.transport_config(transport.into());
        let connect = async {
            let peer = lookup_host(address).await?.next().context("the name has no address")?;
            let any: SocketAddr = match peer {
                SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
                SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
            };
            let connecting = Endpoint::client(any)?.connect_with(config, peer, tls::BUILT_IN_NAME);
            anyhow::Ok(connecting?.await?)
        };
        let connection = timeout(CONNECTING, connect).await.map_err(|_| anyhow!("no answer"))??;
        let mut secret = [0; 32];
        let exported = connection.export_keying_material(&mut secret, CHANNEL_BINDING, b"");
        exported.map_err(|_| anyhow!("the handshake left no secret"))?;
        let knock = Knock(hmac::sign(&key(&authority), &secret).as_ref().into());
        Ok(Self { connection, knock })
    }

    pub async fn ask(self, question: &Question) -> Result<Answer> {
        let (mut writer, mut reader) = self.connection.open_bi().await?;
        wire::send(&mut writer, &self.knock).await?;
        wire::send(&mut writer, question).await?;
        let mut body = reader.read_to_end(LONGEST_ANSWER).await?;
        let (frame, size) = Frame::split(&body, Answer::LIMIT)?.ok_or(wire::Error::Ended)?;
        body.drain(..size);
        Ok(Answer { body, ..frame.decode()? })
    }
}
