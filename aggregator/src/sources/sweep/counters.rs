//! After a sweep, has the same agent read the counters of the fabric's switch ports.
//!
//! The last totals are kept here, so that another agent can take over without a gap.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use topofleet_common::{
    Guid,
    cabling::{self, Cabling, EndpointKind, Port, SwitchPort},
    counters::{Meter, Totals},
    wire::{CountersRequest, SwitchCounters, SwitchToRead},
};
use topofleet_topology::health::Round;

/// A refused query can cost the subnet manager a trap, so such a fabric is left alone this long.
const REFUSED_FOR: Duration = Duration::from_secs(3600);
/// The highest unicast LID.
const LAST_LID: u16 = 0xbfff;

/// One fabric's switches. Times count from any fixed moment.
#[derive(Debug, Default)]
pub struct Meters {
    switches: BTreeMap<Guid, Switch>,
    refused_at: Option<Duration>,
}

#[derive(Debug, Default)]
struct Switch {
    lid: u16,
    sum: Option<Totals>,
    /// The ports that were read with that sum. It says nothing of any other.
    summed: Vec<u8>,
    /// Also those that are down just now, as a flapping one often is. There are 20 for each node of
    /// three tiers, and a map would double their memory.
    ports: Vec<(u8, Meter)>,
}

impl Switch {
    fn meter(&mut self, port: u8) -> &mut Meter {
        let at = self.ports.binary_search_by_key(&port, |held| held.0).unwrap_or_else(|at| {
            self.ports.insert(at, (port, Meter::default()));
            at
        });
        &mut self.ports[at].1
    }
}

/// The switches that can be asked, with their cabled ports. The chips of an XDR switch share a LID,
/// and nothing tells which of them would answer.
fn targets(cabling: &Cabling) -> Vec<(Guid, SwitchToRead)> {
    let mut ports = HashMap::<Guid, Vec<u8>>::new();
    let hosts = cabling.endpoints.iter().filter(|it| it.kind == EndpointKind::Adapter);
    let trunks = cabling.trunks.iter().flat_map(|trunk| trunk.ends);
    for at in trunks.chain(hosts.map(|endpoint| endpoint.attached)) {
        let number = u8::try_from(at.port.0).ok().filter(|port| (1..u8::MAX).contains(port));
        ports.entry(at.switch).or_default().extend(number);
    }
    let mut holders = HashMap::<u16, usize>::new();
    cabling.switches.iter().for_each(|switch| *holders.entry(switch.lid).or_default() += 1);
    let own = cabling.switches.iter().filter(|it| (1..=LAST_LID).contains(&it.lid));
    let target = |switch: &cabling::Switch| {
        let mut ports = ports.remove(&switch.guid)?;
        ports.sort_unstable();
        ports.dedup();
        Some((switch.guid, SwitchToRead { lid: switch.lid, ports, sum: None }))
    };
    own.filter(|switch| holders[&switch.lid] == 1).filter_map(target).collect()
}

impl Meters {
    pub fn is_resting(&self, now: Duration) -> bool {
        self.refused_at.is_some_and(|at| now < at + REFUSED_FOR)
    }

    pub fn end_rest(&mut self) {
        self.refused_at = None;
    }

    /// `ask` hands some of the switches to the agent, and says when it answered.
    pub async fn read<F: Future<Output = Result<(Vec<SwitchCounters>, Duration), String>>>(
        &mut self,
        cabling: &Cabling,
        ask: impl Fn(Vec<SwitchToRead>) -> F,
    ) -> Result<Round, String> {
        let listed = super::fabrics::switch_set(cabling);
        self.switches.retain(|guid, _| listed.contains(guid));
        let (mut targets, mut round) = (targets(cabling), Round::default());
        if targets.is_empty() {
            return Err(
                "no switch has a LID of its own, as before a subnet manager has run, or on \
                        XDR"
                .into(),
            );
        }
        for some in targets.chunks_mut(CountersRequest::MOST_SWITCHES) {
            for (guid, wanted) in some.iter_mut() {
                let known = self.switches.get(guid).filter(|known| known.lid == wanted.lid);
                let is_whole = |it: &&Switch| wanted.ports.iter().all(|at| it.summed.contains(at));
                wanted.sum = known.filter(is_whole).and_then(|known| known.sum);
            }
            let (found, at) = match ask(some.iter().map(|it| it.1.clone()).collect()).await {
                Ok(answer) => answer,
                // What has been read is news that will not come again.
                Err(_) if !round.switches.is_empty() => break,
                Err(why) => return Err(why),
            };
            for ((guid, wanted), found) in some.iter().zip(found) {
                self.take(*guid, wanted, found, at, &mut round);
            }
            if round.switches.is_empty() {
                self.refused_at = Some(at);
                return Err(
                    "no switch answers; the fabric's partition keys or PM keys may forbid it"
                        .into(),
                );
            }
        }
        Ok(round)
    }

    fn take(
        &mut self,
        guid: Guid,
        wanted: &SwitchToRead,
        found: SwitchCounters,
        at: Duration,
        round: &mut Round,
    ) {
        let switch = self.switches.entry(guid).or_default();
        // While LIDs were being changed, another switch may have answered.
        if switch.lid != wanted.lid {
            *switch = Switch { lid: wanted.lid, ..Switch::default() };
        }
        match found {
            SwitchCounters::Unanswered => return,
            SwitchCounters::Unchanged => {
                let asked = switch.ports.iter_mut().filter(|(port, _)| wanted.ports.contains(port));
                asked.for_each(|(_, meter)| meter.confirm(at));
            }
            SwitchCounters::Read { sum, ports } => {
                (switch.sum, switch.summed) = (sum, wanted.ports.clone());
                switch.ports.reserve_exact(wanted.ports.len().saturating_sub(switch.ports.len()));
                for (port, totals) in ports.into_iter().filter(|it| wanted.ports.contains(&it.0)) {
                    let rise = switch.meter(port).read(totals, at);
                    let place = SwitchPort { switch: guid, port: Port(port.into()) };
                    round.rises.extend(rise.map(|rise| (place, rise)));
                }
            }
        }
        round.switches.push(guid);
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::ready};

    use futures::FutureExt;
    use topofleet_common::cabling::Trunk;

    use super::*;

    /// A chain of switches, each with the LID of its number.
    fn chain(count: u16) -> Cabling {
        let at = |switch: u16, port| SwitchPort { switch: Guid(switch.into()), port: Port(port) };
        let switch =
            |lid: u16| cabling::Switch { guid: Guid(lid.into()), lid, ..Default::default() };
        let trunk = |lid| Trunk { ends: [at(lid, 2), at(lid + 1, 1)], rate: Default::default() };
        let (switches, trunks) =
            ((1..=count).map(switch).collect(), (1..count).map(trunk).collect());
        Cabling { switches, trunks, ..Cabling::default() }
    }

    /// Every port has gone down so often. Returns the number of rises, and of ports asked.
    fn read(meters: &mut Meters, cabling: &Cabling, downs: u32) -> (usize, usize) {
        let totals = Totals { counts: [Some(downs); 6], ..Totals::default() };
        let asked = Cell::new(0);
        let answer = |wanted: SwitchToRead| {
            if wanted.sum == Some(totals) {
                return SwitchCounters::Unchanged;
            }
            asked.set(asked.get() + wanted.ports.len());
            let ports = wanted.ports.iter().map(|&port| (port, totals)).collect();
            SwitchCounters::Read { sum: Some(totals), ports }
        };
        let ask = |some: Vec<_>| {
            assert!(some.len() <= CountersRequest::MOST_SWITCHES);
            ready(Ok((some.into_iter().map(answer).collect(), Duration::ZERO)))
        };
        let round = meters.read(cabling, ask).now_or_never().unwrap().unwrap();
        (round.rises.len(), asked.get())
    }

    #[test]
    fn only_changes_are_told_and_a_port_that_was_down_is_read_when_it_returns() {
        let (mut meters, whole) = (Meters::default(), chain(100));
        assert_eq!(read(&mut meters, &whole, 40), (0, 198));
        assert_eq!(read(&mut meters, &whole, 40), (0, 0));
        let mut cut = whole.clone();
        cut.trunks.remove(50);
        assert_eq!(read(&mut meters, &cut, 41), (196, 196));
        assert_eq!(read(&mut meters, &cut, 41), (0, 0));
        assert_eq!(read(&mut meters, &whole, 41), (2, 4));
    }

    #[test]
    fn chips_that_share_a_lid_are_not_asked() {
        let mut cabling = chain(4);
        cabling.switches[1].lid = 1;
        assert_eq!(read(&mut Meters::default(), &cabling, 0), (0, 3));
    }

    #[test]
    fn a_fabric_that_refuses_is_asked_once_and_left_alone() {
        let (mut meters, requests) = (Meters::default(), Cell::new(0));
        let refuse = |some: Vec<_>| {
            requests.set(requests.get() + 1);
            ready(Ok((vec![SwitchCounters::Unanswered; some.len()], Duration::ZERO)))
        };
        let refusal = meters.read(&chain(1000), refuse).now_or_never().unwrap().unwrap_err();
        assert!(refusal.contains("keys") && requests.get() == 1);
        assert!(meters.is_resting(REFUSED_FOR / 2) && !meters.is_resting(REFUSED_FOR));
    }
}
