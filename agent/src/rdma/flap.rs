//! Reports a flapping port as down until it is steady, so that its changes neither flood the
//! aggregator nor delay those of other ports.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use topofleet_common::report::RdmaPort;

use super::{PortId, id};

/// One bounce is up to four changes (down, training, init, active), so three bounces pass freely.
const FREE_CHANGES: u32 = 12;
/// A port earns one change back in this time, and is released once it has been steady as long.
const CALM: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Damper(BTreeMap<PortId, History>);

struct History {
    reading: RdmaPort,
    changed_at: Instant,
    /// When the changes so far will have been earned back.
    paid_at: Instant,
    held: Option<RdmaPort>,
}

impl Damper {
    /// Replaces each flapping port with its first reading that was down.
    pub fn apply(&mut self, ports: &mut [RdmaPort], now: Instant) {
        let present = |known: &PortId| ports.iter().any(|port| id(port) == *known);
        self.0.retain(|known, history| history.paid_at > now || present(known));
        for port in ports {
            let history = self.0.entry(id(port)).or_insert_with(|| History {
                reading: port.clone(),
                changed_at: now,
                paid_at: now,
                held: None,
            });
            if history.reading != *port {
                history.change(port, now);
            } else if now >= history.changed_at + CALM && history.held.take().is_some() {
                tracing::info!("{} port {} is steady again", port.device, port.port);
            }
            if let Some(held) = &history.held {
                port.clone_from(held);
            }
        }
    }
}

impl History {
    fn change(&mut self, port: &RdmaPort, now: Instant) {
        let (limit, owed) = (now + CALM * FREE_CHANGES, self.paid_at.max(now) + CALM);
        (self.reading, self.changed_at, self.paid_at) = (port.clone(), now, owed.min(limit));
        match &self.held {
            None if owed > limit => {
                let RdmaPort { device, port: number, .. } = port;
                tracing::warn!("{device} port {number} flaps; it is held until it is steady");
                self.held = Some(port.clone());
            }
            Some(held) if held.is_up() && !port.is_up() => self.held = Some(port.clone()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::report::PortState::{Active, Down};

    use super::*;

    #[test]
    fn a_flapping_port_is_shown_down_until_it_is_steady() {
        let (mut damper, start) = (Damper::default(), Instant::now());
        let mut shown = Vec::new();
        for tick in 0..1900 {
            let flapping = if tick < 1800 && tick % 2 == 1 { Down } else { Active };
            let other = if tick < 900 { Active } else { Down };
            let mut ports = [(1, flapping), (2, other)].map(|(port, state)| RdmaPort {
                port,
                state,
                ..RdmaPort::default()
            });
            damper.apply(&mut ports, start + Duration::from_secs(2 * tick));
            assert_eq!(ports[1].state, other, "another port's news is not delayed");
            shown.push(ports[0].state);
        }
        assert_eq!(shown[..4], [Active, Down, Active, Down]);
        assert!(shown[16..1829].iter().all(|&state| state == Down));
        assert_eq!(shown[1830], Active);
    }
}
