//! Asks each InfiniBand port for its switch, with as few queries as will do.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;
use topofleet_common::{
    report::{Attachment, Neighbour, RdmaPort},
    service::jitter,
};

use crate::{
    infiniband::{self, Fabric, QueryError},
    rdma::{self, PortId, Snapshot},
    rescan::Wake,
};

/// For a query that failed before any packet left the node.
const RETRY: Duration = Duration::from_secs(30);
/// Catches a renamed switch, and a cable that was moved between two looks at sysfs.
const REFRESH: Duration = Duration::from_secs(600);
/// A switch that refuses a query sends the subnet manager a trap, so silence is met with these waits.
const BACK_OFF: [Duration; 5] = [
    Duration::from_secs(10),
    Duration::from_secs(120),
    Duration::from_secs(1200),
    Duration::from_secs(2 * 3600),
    Duration::from_secs(12 * 3600),
];

/// What the one-hop queries have said, and when each is due again.
#[derive(Default)]
pub(crate) struct Attachments(BTreeMap<PortId, Entry>);

struct Entry {
    /// [`Snapshot::link_count`] when the port was last asked.
    link: u64,
    answer: Result<Attachment, String>,
    unanswered: usize,
    /// `None` while the port is down.
    due: Option<Instant>,
}

impl Attachments {
    /// Asks about the ports that are due, and lists every InfiniBand data port that is up.
    pub async fn update(&mut self, fabric: &Fabric, snapshot: &Snapshot) -> Vec<Neighbour> {
        let ports = &snapshot.rdma.ports;
        self.0.retain(|id, _| ports.iter().any(|port| rdma::id(port) == *id));
        let mut neighbours = Vec::new();
        for port in ports {
            let link = snapshot.link_count(port);
            if !infiniband::can_query(port) {
                self.0.entry(rdma::id(port)).and_modify(|entry| entry.due = None);
                continue;
            }
            if self.is_due(port, link, Instant::now()) {
                let answer = fabric.attachment(ports, port).await;
                self.record(port, link, answer, Instant::now());
            }
            neighbours.extend(self.0.get(&rdma::id(port)).map(|entry| Neighbour {
                device: port.device.clone(),
                port: port.port,
                interface: None,
                attachment: entry.answer.clone(),
            }));
        }
        neighbours
    }

    fn is_due(&self, port: &RdmaPort, link: u64, now: Instant) -> bool {
        let current = |entry: &Entry| entry.link == link && entry.due.is_some_and(|due| due > now);
        !self.0.get(&rdma::id(port)).is_some_and(current)
    }

    fn record(
        &mut self,
        port: &RdmaPort,
        link: u64,
        answer: Result<Attachment, QueryError>,
        now: Instant,
    ) {
        let old = self.0.remove(&rdma::id(port));
        let before = old.as_ref().map_or(0, |old| old.unanswered);
        let (unanswered, wait) = match &answer {
            Ok(_) => (0, REFRESH),
            Err(QueryError::Local(_)) => (0, RETRY),
            Err(QueryError::Remote(_)) => (before + 1, BACK_OFF[before.min(BACK_OFF.len() - 1)]),
        };
        let mut answer = answer.map_err(|error| error.to_string());
        if old.as_ref().is_none_or(|old| old.answer != answer) {
            let RdmaPort { device, port, .. } = port;
            match &answer {
                Ok(far) => {
                    tracing::info!(
                        "{device} port {port} is on {} port {}",
                        far.description,
                        far.port
                    )
                }
                Err(why) => {
                    tracing::info!("cannot ask for the switch of {device} port {port}: {why}")
                }
            }
        }
        // While the link has stayed up, the cable is where it was.
        if let Some(old) = old.filter(|old| old.link == link && old.due.is_some()) {
            answer = answer.or_else(|why| old.answer.map_err(|_| why));
        }
        let due = Some(now + jitter(wait));
        self.0.insert(rdma::id(port), Entry { link, answer, unanswered, due });
    }

    pub fn idle_time(&self) -> Duration {
        let next = self.0.values().filter_map(|entry| entry.due).min();
        next.map_or(REFRESH, |due| due.saturating_duration_since(Instant::now()))
    }

    pub fn hasten(&mut self, wake: Wake) {
        for entry in self.0.values_mut() {
            if wake == Wake::Forced || (wake == Wake::Asked && entry.unanswered == 0) {
                entry.due = entry.due.map(|_| Instant::now());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::Guid;

    use super::*;

    fn silence() -> Result<Attachment, QueryError> {
        Err(QueryError::Remote("no answer".into()))
    }

    #[test]
    fn a_refusing_switch_gets_few_queries_in_a_day() {
        let (port, start) = (RdmaPort::default(), Instant::now());
        let (mut attachments, mut queries) = (Attachments::default(), 0);
        for now in (0..86_400).map(|second| start + Duration::from_secs(second)) {
            attachments.hasten(Wake::Asked);
            if attachments.is_due(&port, 0, now) {
                attachments.record(&port, 0, silence(), now);
                queries += 1;
            }
        }
        assert!((6..=7).contains(&queries), "{queries}");
        let now = start + Duration::from_secs(1);
        assert!(attachments.is_due(&port, 1, now), "a link that came up again is asked");
        attachments.hasten(Wake::Forced);
        assert!(attachments.is_due(&port, 0, Instant::now()));
    }

    #[test]
    fn an_answer_lasts_as_long_as_its_link() {
        let (port, now) = (RdmaPort::default(), Instant::now());
        let far = Attachment { switch: Guid(7), description: "leaf".into(), port: "3".into() };
        let mut attachments = Attachments::default();
        attachments.record(&port, 0, Ok(far.clone()), now);
        attachments.record(&port, 0, silence(), now);
        assert_eq!(attachments.0[&rdma::id(&port)].answer, Ok(far));
        attachments.record(&port, 1, silence(), now);
        assert_eq!(attachments.0[&rdma::id(&port)].answer, Err("no answer".into()));
    }
}
