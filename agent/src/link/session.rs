//! One connection: the greeting, the stream of sections, renewal, and the aggregator's requests.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use quinn::{Connection, RecvStream, SendStream};
use rcgen::KeyPair;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use topofleet_common::{
    NodeName,
    counters::Changes,
    report::NodeReport,
    service::jitter,
    wire::{
        self, CountersRequest, Enrol, FrameReader, Hardware, Hello, Issued, Message, Ping, Probe,
        Renew, SECTION_LIMIT, SweepRequest, Welcome, tls,
    },
};

use super::{
    Credentials, Failure, Request,
    dial::{DEADLINE, Network, Tls},
    identity::{new_key, pinned},
};

/// Keeps a node that changes without pause well under the aggregator's limit on frames.
const REPORT_GAP: Duration = Duration::from_millis(200);

pub struct Session {
    connection: Connection,
    writer: SendStream,
    reader: FrameReader,
    renew_after: Option<Duration>,
}

/// Connects, enrolling first if there is no certificate or the aggregator no longer takes it.
pub async fn open(
    network: &Arc<Network>,
    credentials: &mut Credentials,
    report: NodeReport,
    turn: usize,
) -> Result<Session, Failure> {
    let hello = Hello { node: report.node.clone(), trial: false };
    if let Some(tls) = credentials.tls().map_err(Failure::new)? {
        match greet(network, tls, turn, &hello).await {
            Err(failure) if failure.stale_certificate && credentials.can_enrol() => {}
            other => return other,
        }
    }
    enrol(network, credentials, &report, turn).await?;
    let tls = credentials.tls().and_then(|tls| tls.context("enrolment left no certificate"));
    greet(network, tls.map_err(Failure::new)?, turn, &hello).await
}

/// Tries the credentials without changing anything.
pub async fn trial(
    network: &Arc<Network>,
    credentials: &Credentials,
    node: &NodeName,
) -> Result<String, Failure> {
    if let Some(tls) = credentials.tls().map_err(Failure::new)? {
        let session = greet(network, tls, 0, &Hello { node: node.clone(), trial: true }).await?;
        return Ok(format!("{} accepts the certificate of {node}", session.aggregator()));
    }
    let tls = credentials.token().and_then(|token| pinned(token.authority, None));
    let peer = network.dial(tls.map_err(Failure::new)?, 0).await?.remote_address();
    Ok(format!("{peer} is the aggregator that the token names; {node} has not enrolled yet"))
}

/// Opens the agent's stream with `message`, and reads the answer.
async fn exchange<A: Message>(
    connection: &Connection,
    message: &impl Message,
) -> Result<(SendStream, FrameReader, A), Failure> {
    let talk = async {
        let (mut writer, reader) = connection.open_bi().await?;
        let mut reader = FrameReader::new(reader);
        wire::send(&mut writer, message).await?;
        let answer = reader.expect().await?;
        Ok::<_, wire::Error>((writer, reader, answer))
    };
    let peer = connection.remote_address();
    match timeout(DEADLINE, talk).await {
        Ok(outcome) => outcome.map_err(|error| Failure::at(peer, error)),
        Err(_) => Err(Failure::at(peer, quinn::ConnectionError::TimedOut)),
    }
}

async fn greet(
    network: &Arc<Network>,
    tls: Tls,
    turn: usize,
    hello: &Hello,
) -> Result<Session, Failure> {
    let connection = network.dial(tls, turn).await?;
    let (writer, reader, Welcome { renew_after }) = exchange(&connection, hello).await?;
    Ok(Session { connection, writer, reader, renew_after })
}

async fn enrol(
    network: &Arc<Network>,
    credentials: &mut Credentials,
    report: &NodeReport,
    turn: usize,
) -> Result<(), Failure> {
    let token = credentials.token().map_err(Failure::new)?;
    let tls = pinned(token.authority, None).map_err(Failure::new)?;
    let connection = network.dial(tls, turn).await?;
    let key = new_key().map_err(Failure::new)?;
    let request = Enrol {
        node: report.node.clone(),
        secret: token.secret,
        public_key: key.public_key_raw().to_vec(),
        hardware: Hardware::of(report),
    };
    let (_, _, Issued { certificate, .. }) = exchange(&connection, &request).await?;
    let chain = tls::peer_chain(&connection);
    drop(connection);
    credentials.adopt(key, certificate, &chain, token.authority).await.map_err(Failure::new)?;
    tracing::info!("enrolled as {}", report.node);
    Ok(())
}

impl Session {
    pub fn aggregator(&self) -> SocketAddr {
        self.connection.remote_address()
    }

    /// Returns when the connection has failed.
    pub async fn run(
        mut self,
        credentials: &mut Credentials,
        report: &mut watch::Receiver<NodeReport>,
        changes: &mut mpsc::Receiver<Changes>,
        requests: &mpsc::Sender<Request>,
    ) -> Failure {
        let (peer, connection) = (self.aggregator(), self.connection.clone());
        tokio::select! {
            Err(failure) = self.stream(credentials, report, changes) => failure,
            error = take_requests(&connection, requests) => Failure::at(peer, error),
        }
    }

    async fn stream(
        &mut self,
        credentials: &mut Credentials,
        report: &mut watch::Receiver<NodeReport>,
        changes: &mut mpsc::Receiver<Changes>,
    ) -> Result<std::convert::Infallible, Failure> {
        let peer = self.aggregator();
        let lost = |error: wire::Error| Failure::at(peer, error);
        let mut sent = NodeReport::new(report.borrow().node.clone());
        report.mark_changed();
        let mut renewal = Box::pin(sleep(self.renew_after.map_or(Duration::MAX, jitter)));
        let mut next_key: Option<Box<KeyPair>> = None;
        loop {
            tokio::select! {
                Ok(()) = report.changed() => {
                    let (bytes, errors) = wire::encode_changes(&report.borrow_and_update(), &mut sent);
                    for error in errors {
                        tracing::warn!("a section of the report is not sent: {error}");
                    }
                    if !bytes.is_empty() {
                        self.writer.write_all(&bytes).await.map_err(|error| lost(error.into()))?;
                        sleep(REPORT_GAP).await;
                    }
                }
                Some(changes) = changes.recv() => {
                    Box::pin(wire::send(&mut self.writer, &changes)).await.map_err(lost)?;
                }
                () = &mut renewal, if next_key.is_none() => {
                    let key = next_key.insert(new_key().map_err(Failure::new)?.into());
                    let request = Renew { public_key: key.public_key_raw().to_vec() };
                    wire::send(&mut self.writer, &request).await.map_err(lost)?;
                }
                frame = self.reader.next(SECTION_LIMIT) => {
                    let frame = frame.map_err(lost)?;
                    if let Some(key) = next_key.take_if(|_| frame.tag == Issued::TAG)
                        && let Some(authority) = credentials.authority()
                    {
                        let Issued { certificate, renew_after } = frame.decode().map_err(lost)?;
                        let chain = tls::peer_chain(&self.connection);
                        let adopted = credentials.adopt(*key, certificate, &chain, authority);
                        Box::pin(adopted).await.map_err(Failure::new)?;
                        tracing::info!("renewed the certificate");
                        renewal.set(sleep(jitter(renew_after).max(Duration::from_secs(1))));
                    }
                }
            }
        }
    }
}

async fn take_requests(
    connection: &Connection,
    requests: &mpsc::Sender<Request>,
) -> quinn::ConnectionError {
    let mut answering = JoinSet::new();
    loop {
        tokio::select! {
            streams = connection.accept_bi() => match streams {
                Ok((writer, reader)) => drop(answering.spawn(answer(writer, reader, requests.clone()))),
                Err(error) => return error,
            },
            Some(_) = answering.join_next() => {}
        }
    }
}

/// Ending the stream unanswered is how a request from a newer aggregator is declined.
async fn answer(
    mut writer: SendStream,
    reader: RecvStream,
    requests: mpsc::Sender<Request>,
) -> Result<(), wire::Error> {
    let frame = FrameReader::new(reader).next(SweepRequest::LIMIT).await?;
    match frame.tag {
        Ping::TAG => wire::send(&mut writer, &Ping).await?,
        // A queue is only ever full of earlier probes, which will do for this one.
        Probe::TAG => drop(requests.try_send(Request::Probe)),
        SweepRequest::TAG => {
            let (reply, result) = oneshot::channel();
            let request = Request::Sweep { request: frame.decode()?, reply };
            relay(writer, &requests, request, result).await?;
        }
        CountersRequest::TAG => {
            let (reply, result) = oneshot::channel();
            let request = Request::Counters { request: frame.decode()?, reply };
            relay(writer, &requests, request, result).await?;
        }
        _ => {}
    }
    Ok(())
}

/// Hands a request to the agent, and its result to the aggregator if that still waits.
async fn relay<T>(
    mut writer: SendStream,
    requests: &mpsc::Sender<Request>,
    request: Request,
    result: oneshot::Receiver<Result<T, String>>,
) -> Result<(), wire::Error>
where
    Result<T, String>: Message + Send + 'static,
{
    let done = async {
        let _ = requests.send(request).await;
        result.await.unwrap_or_else(|_| Err("the agent declined".into()))
    };
    let result = tokio::select! {
        result = done => result,
        _ = writer.stopped() => return Ok(()),
    };
    wire::send_reply(&mut writer, result).await
}
