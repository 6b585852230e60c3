//! One connected agent. There may be 100,000 of these tasks, so each holds little.

use std::{
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{self, timeout_at};
use topofleet_common::{
    NodeName, Timestamp,
    counters::Changes,
    report::{NodeReport, Rdma},
    wire::{self, Frame, Message, Refusal, Renew, SECTION_LIMIT, Welcome},
};

use super::{
    Shared, State,
    admission::End,
    quic::Stream,
    trust::{Credential, Key, PublicKey, now, renew_after},
};
use crate::core::{Counters, Event};

/// How often an agent that claims another's GUID looks whether it has come free.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Session {
    pub shared: Arc<Shared>,
    pub node: NodeName,
    pub key: Key,
    pub credential: Credential,
    pub stream: Stream,
}

/// Ports that were reported, but not all passed on.
struct Contested {
    reported: Arc<Rdma>,
    passed: Arc<Rdma>,
}

impl Session {
    pub fn spawn(mut self, expires: Timestamp) {
        tokio::spawn(async move {
            let Err(end) = self.serve(expires).await;
            if let End::Refused(refusal, detail) = end {
                let connection = self.stream.connection();
                connection.close(refusal);
                let (peer, node) = (connection.remote_address(), Some(&self.node));
                self.shared.state().notices.refused(refusal, peer, node, detail.as_deref());
            }
            self.leave().await;
        });
    }

    async fn serve(&mut self, expires: Timestamp) -> Result<Infallible, End> {
        let renew_after = (self.credential != Credential::Site)
            .then(|| renew_after(expires, self.shared.config.certificate_lifetime));
        Box::pin(self.stream.send(&Welcome { renew_after })).await?;
        let mut expiry = deadline(expires);
        let mut allowance = Allowance::new(Instant::now());
        let mut contested: Option<Contested> = None;
        loop {
            let wake = if contested.is_some() { time::Instant::now() + RECHECK } else { expiry };
            let frame = timeout_at(wake, pin!(self.stream.next(SECTION_LIMIT))).await.ok();
            if time::Instant::now() >= expiry {
                return Err(End::Refused(Refusal::Certificate, Some("it has expired".into())));
            }
            // Boxed, because an agent spends nearly all of its time waiting above.
            Box::pin(self.take(frame.transpose()?, &mut allowance, &mut contested, &mut expiry))
                .await?;
        }
    }

    /// Passes on, as one event, a frame and those that arrived with it.
    async fn take(
        &mut self,
        mut next: Option<Frame>,
        allowance: &mut Allowance,
        contested: &mut Option<Contested>,
        expiry: &mut time::Instant,
    ) -> Result<(), End> {
        let mut report = NodeReport::new(self.node.clone());
        let mut counted = Vec::new();
        while let Some(frame) = next {
            allowance.spend(frame.body.len(), Instant::now())?;
            if frame.tag == Renew::TAG {
                *expiry = deadline(self.renew(frame.decode()?).await?);
            } else if frame.tag == Changes::TAG {
                counted.push(frame.decode()?);
            } else {
                // What it does not know is from a newer agent, and skipped.
                wire::apply_section(&frame, &mut report)?;
            }
            next = self.stream.buffered(SECTION_LIMIT)?;
        }

        self.pass_report(report, contested).await?;
        for changes in counted {
            let event = Event::Counted(Counters::Agent(self.node.clone(), changes));
            self.shared.events.send(event).await.map_err(|_| End::Lost)?;
        }
        Ok(())
    }

    /// Fails if the agent may no longer speak for its node.
    async fn pass_report(
        &mut self,
        mut report: NodeReport,
        contested: &mut Option<Contested>,
    ) -> Result<(), End> {
        let permit = self.shared.events.reserve().await.map_err(|_| End::Lost)?;
        let mut state = self.shared.state();
        if !self.is_current(&state) {
            return Err(End::Lost);
        }
        state.registry.check(&self.node, self.credential)?;
        if let Some(host) = &report.host {
            state.registry.set_dmi_uuid(&self.key, host.dmi_uuid.as_deref());
        }
        if let Some(cloud) = &report.cloud {
            state.registry.set_rented(&self.key, cloud.instance.is_some().then(Instant::now));
        }
        let before = contested.take();
        let fresh = report.rdma.take();
        if let Some(reported) = fresh.clone().or(before.as_ref().map(|old| old.reported.clone())) {
            let (passed, conflicts) = state.registry.claim(&self.key, &reported, Instant::now());
            state.notices.set_conflicts(&self.key, conflicts);
            if fresh.is_some() || before.is_some_and(|old| old.passed != passed) {
                report.rdma = Some(passed.clone());
            }
            if !Arc::ptr_eq(&passed, &reported) {
                *contested = Some(Contested { reported, passed });
            }
        }
        // The report may have shown a machine that is revoked under another name.
        state.registry.check(&self.node, self.credential)?;
        if report != NodeReport::new(self.node.clone()) {
            permit.send(Event::AgentReported(report));
        }
        Ok(())
    }

    async fn renew(&mut self, request: Renew) -> Result<Timestamp, End> {
        let Credential::Enrolled { generation } = self.credential else {
            return Err(wire::Error::Unexpected(Renew::TAG).into());
        };
        let public_key = PublicKey::new(request.public_key)?;
        self.shared.state().registry.check(&self.node, self.credential)?;
        let lifetime = self.shared.config.certificate_lifetime;
        let (issued, expires) =
            self.shared.authority.issue(&self.node, generation, &public_key, lifetime)?;
        self.shared.state().registry.extend(&self.key, expires);
        self.stream.send(&issued).await?;
        Ok(expires)
    }

    /// False once another connection has the name.
    fn is_current(&self, state: &State) -> bool {
        state
            .agents
            .get(&self.key)
            .is_some_and(|agent| agent.connection == *self.stream.connection())
    }

    async fn leave(&self) {
        let permit = Box::pin(self.shared.events.reserve()).await;
        let mut state = self.shared.state();
        if self.is_current(&state) {
            tracing::debug!("{} disconnected", self.node);
            state.agents.remove(&self.key);
            state.registry.disconnect(&self.key, Instant::now());
            state.notices.set_conflicts(&self.key, Vec::new());
            if let (Ok(permit), false) = (permit, state.stopping) {
                permit.send(Event::AgentDisconnected(self.node.clone()));
            }
        }
    }
}

/// On the monotonic clock, so that a jump of the date drops nobody.
fn deadline(expires: Timestamp) -> time::Instant {
    time::Instant::now() + expires.since(now())
}

/// A token bucket. A frame costs one token, and one more for each 4 KiB.
struct Allowance {
    tokens: f32,
    at: Instant,
}

impl Allowance {
    /// An agent sends at most 30 sections a second, and 15 changes of its counters.
    const PER_SECOND: f32 = 50.0;
    /// Twice a report whose sections are all as large as they may be.
    const BURST: f32 = 400.0;

    fn new(at: Instant) -> Self {
        Self { tokens: Self::BURST, at }
    }

    fn spend(&mut self, bytes: usize, now: Instant) -> Result<(), Refusal> {
        let earned = now.duration_since(self.at).as_secs_f32() * Self::PER_SECOND;
        self.tokens = (self.tokens + earned).min(Self::BURST) - (1 + bytes / 4096) as f32;
        self.at = now;
        if self.tokens < 0.0 { Err(Refusal::Flood) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_honest_agent_stays_within_its_allowance_and_a_flood_does_not() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        let at = |frame: u32| start + Duration::from_millis(33) * frame;
        assert!(
            (0..10_000).all(|frame| allowance
                .spend(4000 + 1000 * (frame as usize % 2), at(frame))
                .is_ok())
        );
        let accepted = (0..10_000).take_while(|_| allowance.spend(10, at(20_000)).is_ok()).count();
        assert_eq!(accepted, 400);
    }
}
