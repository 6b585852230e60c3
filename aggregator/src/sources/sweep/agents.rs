//! What connected agents say about their InfiniBand ports, and how that spares a sweep work.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use topofleet_common::{
    Guid, NodeName,
    cabling::{Cabling, Endpoint, Port, SwitchPort},
    report::{Neighbours, NodeReport, Rdma, RdmaPort},
    wire::{Message, SweepRequest},
};

#[derive(Debug, Default)]
pub struct Sections {
    rdma: Option<Arc<Rdma>>,
    neighbours: Option<Arc<Neighbours>>,
    rented: bool,
}

impl From<&NodeReport> for Sections {
    fn from(report: &NodeReport) -> Self {
        let rented = report.instance().is_some();
        Self { rdma: report.rdma.clone(), neighbours: report.neighbours.clone(), rented }
    }
}

/// An InfiniBand data port that is up.
pub struct LivePort<'a> {
    pub guid: Guid,
    /// `None` if its agent cannot ask. It may still sweep, with ibnetdiscover.
    pub attached: Option<SwitchPort>,
    details: &'a RdmaPort,
}

impl LivePort<'_> {
    /// What a sweep of its fabric would list.
    pub fn landmark(&self) -> Guid {
        self.attached.map_or(self.guid, |at| at.switch)
    }
}

impl Sections {
    fn ports(&self) -> impl Iterator<Item = &RdmaPort> {
        self.rdma.iter().flat_map(|rdma| &rdma.ports)
    }

    pub fn live_ports(&self) -> impl Iterator<Item = LivePort<'_>> {
        self.ports().filter(|port| port.can_sweep()).filter_map(|details| {
            let mut neighbours = self.neighbours.as_ref()?.ports.iter();
            let far =
                neighbours.find(|far| far.port == details.port && far.device == details.device)?;
            let attached = far.attachment.as_ref().ok();
            let attached =
                attached.map(|at| SwitchPort { switch: at.switch, port: Port::of_name(&at.port) });
            // A cloud that hides a port's switch allows no sweep either, and that is no fault.
            let guid = details.port_guid.filter(|_| attached.is_some() || !self.rented)?;
            Some(LivePort { guid, attached, details })
        })
    }

    /// The port as a sweep would have listed it.
    pub fn endpoint(&self, node: &NodeName, port: &LivePort) -> Option<Endpoint> {
        let details = port.details;
        let node_guid = details.node_guid.unwrap_or(port.guid);
        Some(Endpoint {
            attached: port.attached?,
            guid: port.guid,
            node_guid,
            description: format!("{node} {}", details.device).into(),
            port: details.port,
            lid: details.lid.unwrap_or_default(),
            // A sweep sees the planes of a port one by one, each at its own rate.
            rate: self.ports().find(|other| other.is_plane_of(details)).unwrap_or(details).rate,
            ..Endpoint::default()
        })
    }
}

/// The bytes of a request that hosts' ports may take, which leaves room for the silent ports.
const SKIP_BYTES: usize = SweepRequest::LIMIT / 8 * 7;
/// At most, for a switch's GUID and its number of ports.
const BYTES_A_SWITCH: usize = 12;

/// The host ports that a sweep was told to skip, in order of switch and port.
#[derive(Debug, Default)]
pub struct Skipped(Vec<Endpoint>);

impl Skipped {
    /// A switch port that two agents claim is left for the sweep to look at, and so are those that
    /// do not fit a request, as when 100,000 nodes have eight rails.
    pub fn new(mut claims: Vec<Endpoint>) -> Self {
        claims.sort_unstable_by_key(|claim| claim.attached);
        let same = |pair: &&[Endpoint]| pair[0].attached == pair[1].attached;
        let disputed: HashSet<_> =
            claims.windows(2).filter(same).map(|pair| pair[0].attached).collect();
        claims.retain(|claim| !disputed.contains(&claim.attached) && claim.attached.port.0 <= 255);
        let mut room = SKIP_BYTES;
        let switches = claims.chunk_by(|a, b| a.attached.switch == b.attached.switch);
        let fitting = switches.map_while(|ports| {
            room = room.checked_sub(BYTES_A_SWITCH + ports.len())?;
            Some(ports.len())
        });
        claims.truncate(fitting.sum());
        Self(claims)
    }

    /// These and the `silent` ports, as a request names them.
    pub fn list(&self, silent: &[SwitchPort]) -> Vec<(Guid, Vec<u8>)> {
        let mut by_switch = BTreeMap::<_, Vec<_>>::new();
        for at in self.0.iter().map(|claim| &claim.attached).chain(silent) {
            by_switch.entry(at.switch).or_default().extend(u8::try_from(at.port.0));
        }
        by_switch.into_iter().collect()
    }

    /// Completes a result. What the sweep saw for itself wins.
    pub fn put_back(self, cabling: &mut Cabling) {
        super::fabrics::add_unseen(cabling, self.0, []);
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::report::{Cloud, Instance, LinkLayer, Neighbour, PortState};

    use super::*;

    #[test]
    fn a_request_fits_its_frame_however_many_ports_the_agents_report() {
        let at = |switch, port| SwitchPort { switch: Guid(u64::MAX - switch), port: Port(port) };
        let claim = |switch| Endpoint { attached: at(switch, 1), ..Endpoint::default() };
        let silent: Vec<_> = (100_000..104_096).map(|switch| at(switch, 2)).collect();
        let skip = Skipped::new((0..100_000).map(claim).collect()).list(&silent);
        assert!(skip.len() > 70_000);
        topofleet_common::wire::encode(&SweepRequest { port: Guid(u64::MAX), skip }).unwrap();
    }

    #[test]
    fn a_cloud_instance_that_cannot_see_its_switch_is_not_asked_to_sweep() {
        let (link_layer, state) = (LinkLayer::InfiniBand, PortState::Active);
        let port = RdmaPort { link_layer, state, port_guid: Some(Guid(1)), ..RdmaPort::default() };
        let far = Neighbour {
            device: "".into(),
            port: 0,
            interface: None,
            attachment: Err("refused".into()),
        };
        let mut report = NodeReport::new("n1".parse().unwrap());
        report.rdma = Some(Rdma { ports: vec![port], errors: vec![] }.into());
        report.neighbours = Some(Neighbours { ports: vec![far] }.into());
        assert_eq!(Sections::from(&report).live_ports().count(), 1);
        report.cloud = Some(Cloud { instance: Some(Instance::default()), error: None }.into());
        assert_eq!(Sections::from(&report).live_ports().count(), 0);
    }
}
