//! Takes a peer from its handshake to a certificate, a session or a refusal.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use quinn_proto::ConnectionError;
use tokio::time::{timeout, timeout_at};
use topofleet_common::{
    NodeName, Timestamp,
    wire::{
        self, CONTROL_LIMIT, Enrol, Hardware, Hello, Message, Ping, Refusal, Welcome, tls::Facts,
    },
};

use super::{
    Agent, Shared, ask,
    listener::Slot,
    quic::{Connection, Stream},
    relay::{Call, Knock},
    session::Session,
    trust::{Credential, PublicKey, now},
    upkeep,
};
use crate::core::Event;

/// For the handshake and the first frame together. It allows for three lost packets.
const DEADLINE: Duration = Duration::from_secs(10);
/// A live agent answers in milliseconds; this is how long a restarted one waits for its name.
const CHALLENGE: Duration = Duration::from_secs(2);

/// Why a connection ends.
pub enum End {
    Refused(Refusal, Option<String>),
    Lost,
}

impl From<Refusal> for End {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal, None)
    }
}

impl From<wire::Error> for End {
    fn from(error: wire::Error) -> Self {
        match error {
            wire::Error::Lost(_) | wire::Error::Ended => Self::Lost,
            error => Self::Refused(Refusal::Malformed, Some(error.to_string())),
        }
    }
}

impl From<anyhow::Error> for End {
    fn from(error: anyhow::Error) -> Self {
        Self::Refused(Refusal::Busy, Some(format!("{error:#}")))
    }
}

pub async fn run(
    shared: Arc<Shared>,
    accepted: Result<Connection, ConnectionError>,
    peer: SocketAddr,
    slot: Slot,
) {
    let deadline = tokio::time::Instant::now() + DEADLINE;
    let refuse = |refusal, node: Option<&NodeName>, detail: Option<String>| {
        shared.state().notices.refused(refusal, peer, node, detail.as_deref());
    };
    let handshake = async {
        let connection = accepted?;
        connection.established().await.map(|()| connection)
    };
    let connection = match timeout_at(deadline, handshake).await {
        Ok(Ok(connection)) => connection,
        Ok(Err(ConnectionError::TransportError(error))) => {
            return refuse(Refusal::Certificate, None, Some(error.reason));
        }
        Ok(Err(error)) => return tracing::debug!("{peer} gave up its handshake: {error}"),
        Err(_) => return refuse(Refusal::Slow, None, None),
    };
    let mut arrival = Arrival { shared: &shared, connection, peer, slot: Some(slot), node: None };
    let outcome = timeout_at(deadline, arrival.admit()).await;
    if let Err(End::Refused(refusal, detail)) = outcome.unwrap_or(Err(Refusal::Slow.into())) {
        arrival.connection.close(refusal);
        refuse(refusal, arrival.node.as_ref(), detail);
    }
}

struct Arrival<'a> {
    shared: &'a Arc<Shared>,
    connection: Connection,
    peer: SocketAddr,
    slot: Option<Slot>,
    /// The name that it gave.
    node: Option<NodeName>,
}

impl Arrival<'_> {
    async fn admit(&mut self) -> Result<(), End> {
        let mut stream = Stream::accept(&self.connection).await?;
        let first = stream.next(CONTROL_LIMIT).await?;
        if first.tag == Knock::TAG {
            return Ok(Call::admit(self.shared, first.decode()?, stream)?);
        }
        if first.tag == Enrol::TAG {
            self.enrol(first.decode()?, &stream).await?;
        } else {
            let Hello { node, trial } = first.decode()?;
            self.node = Some(node.clone());
            let (credential, expires) = self.identify(&node)?;
            self.shared.state().registry.check(&node, credential)?;
            if !trial {
                return self.connect(node, credential, expires, stream).await;
            }
            stream.send(&Welcome { renew_after: None }).await?;
        }
        // Closing first could lose the answer.
        self.connection.closed().await;
        Ok(())
    }

    /// TLS has verified the certificate; this checks that it is for `node`.
    fn identify(&self, node: &NodeName) -> Result<(Credential, Timestamp), End> {
        let chain = self.connection.peer_chain();
        let facts = chain.first().and_then(|leaf| Facts::of(leaf)).ok_or(Refusal::Certificate)?;
        let credential = self.shared.authority.credential(&facts);
        let domain = self.shared.config.site.as_ref().and_then(|site| site.domain.as_deref());
        let covers = |name: &String| match credential {
            Credential::Enrolled { .. } => name.eq_ignore_ascii_case(node.as_str()),
            Credential::Site => site_name_covers(name, node, domain),
        };
        if !facts.names.iter().any(covers) {
            let detail = format!("it names {:.200}", facts.names.join(", "));
            return Err(End::Refused(Refusal::WrongName, Some(detail)));
        }
        Ok((credential, facts.expires))
    }

    async fn enrol(&mut self, request: Enrol, stream: &Stream) -> Result<(), End> {
        let (shared, node) = (self.shared, &request.node);
        self.node = Some(node.clone());
        let token = request.secret.fingerprint();
        if !shared.state().registry.rules().tokens.contains_key(&token) {
            // It may be a moment old. A store that fails is reported by the upkeep.
            let _ = upkeep::with_store(shared, upkeep::read_rules).await;
        }
        shared.state().registry.rules().check_token(token, node, now())?;
        let public_key = PublicKey::new(request.public_key)?;
        let hardware = Hardware::new(request.hardware.guids, request.hardware.dmi_uuid.as_deref());
        shared.state().registry.may_enrol(node, &hardware, Instant::now())?;
        self.challenge_holder(node).await?;

        let lifetime = shared.config.certificate_lifetime;
        let generation = {
            let mut state = shared.state();
            let generation =
                state.registry.enrol(node, hardware, lifetime, now(), Instant::now())?;
            if let Some(holder) = state.agent(node) {
                holder.connection.close(Refusal::Superseded);
            }
            state.notices.enrolled(node, self.peer, token);
            generation
        };
        let (issued, _) = shared.authority.issue(node, generation, &public_key, lifetime)?;
        Ok(stream.send(&issued).await?)
    }

    /// Fails if a live agent has the name. One that crashed stays connected until it times out.
    async fn challenge_holder(&mut self, node: &NodeName) -> Result<(), Refusal> {
        let (key, holder) = {
            let mut state = self.shared.state();
            let key = state.registry.key(node);
            let Some(holder) = state.agents.get_mut(&key) else { return Ok(()) };
            if std::mem::replace(&mut holder.challenged, true) {
                return Err(Refusal::Busy);
            }
            (key, holder.connection.clone())
        };
        // One wait for each name is bound enough, and a fleet that restarts must not queue for it.
        self.slot = None;
        let shared = self.shared.clone();
        // A task of its own, so that the mark is cleared even if this one runs out of time.
        let alive = tokio::spawn(async move {
            let answer = timeout(CHALLENGE, ask::<Ping>(&holder, &Ping)).await;
            if let Some(holder) = shared.state().agents.get_mut(&key) {
                holder.challenged = false;
            }
            matches!(answer, Ok(Ok(Ping)))
        });
        if alive.await.unwrap_or(true) { Err(Refusal::NameInUse) } else { Ok(()) }
    }

    async fn connect(
        &mut self,
        node: NodeName,
        credential: Credential,
        expires: Timestamp,
        stream: Stream,
    ) -> Result<(), End> {
        self.challenge_holder(&node).await?;
        // Events are sent under the lock, so that one node's never overtake each other.
        let permit = self.shared.events.reserve().await.map_err(|_| Refusal::Stopping)?;
        let mut state = self.shared.state();
        if state.stopping {
            return Err(End::Lost);
        }
        let key = state.registry.connect(&node, credential, expires, now())?;
        let connection = self.connection.clone();
        let agent = Agent { node: node.clone(), connection, credential, challenged: false };
        if let Some(former) = state.agents.insert(key.clone(), agent) {
            former.connection.close(Refusal::NameInUse);
        }
        state.notices.admitted(&node);
        tracing::debug!("{node} connected from {}", self.peer);
        permit.send(Event::AgentConnected { node: node.clone(), address: self.peer });

        let shared = self.shared.clone();
        // A new task, which does not carry the memory of the handshake for as long as it runs.
        Session { shared, node, key, credential, stream }.spawn(expires);
        Ok(())
    }
}

/// A site's certificate is for each of its names, in full or without the domain.
fn site_name_covers(name: &str, node: &NodeName, domain: Option<&str>) -> bool {
    let Ok(name) = name.parse::<NodeName>() else { return false };
    let suffix = name.as_str().split_once('.').map_or("", |(_, suffix)| suffix);
    domain.is_none_or(|domain| suffix.eq_ignore_ascii_case(domain.trim_matches('.')))
        && [name.as_str(), &name.key()].iter().any(|form| form.eq_ignore_ascii_case(node.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_certificate_covers_its_own_names_only() {
        for (name, node, domain, expected) in [
            ("n1.gpu.example.org", "N1", None, true),
            ("n1.gpu.example.org", "n1.gpu.example.org", Some("GPU.example.org."), true),
            ("n1.office.example.org", "n1", Some("gpu.example.org"), false),
            ("n1", "n1", Some("gpu.example.org"), false),
            ("n1.gpu.example.org", "n1.other", None, false),
            ("n10", "n1", None, false),
            ("*.gpu.example.org", "n1.gpu.example.org", None, false),
        ] {
            assert_eq!(site_name_covers(name, &node.parse().unwrap(), domain), expected, "{name}");
        }
    }
}
