//! What is plugged into each switch port, and the cables of every machine, scheduled or not.

use std::sync::OnceLock;

use foldhash::{HashMap, HashMapExt};
use topofleet_common::{Guid, NodeName, SmolStr, cabling::Port};

use crate::{
    checks::view::View,
    collections::Lists,
    infer::{directory::Directory, survey::Survey},
    model::{End, Network},
};

pub type Socket = (usize, Port);

/// What a cable leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plug {
    Socket(Socket),
    /// The adapter of one of the survey's links.
    Adapter(usize),
}

pub struct Fabric<'a> {
    pub view: &'a View<'a>,
    pub survey: &'a Survey,
    pub directory: &'a Directory<'a>,
    /// The networks that a complete source shows.
    pub surveyed: Vec<Network>,
    /// The cable in each switch port. Cables are numbered: the links, the trunks, then the loops.
    sockets: HashMap<(u32, Port), u32>,
    loops: Vec<(usize, [Port; 2])>,
    /// The machines that are no hosts of the survey. Their numbers follow the hosts'.
    outsiders: Vec<NodeName>,
    outsider_keys: HashMap<SmolStr, usize>,
    /// By link.
    owners: Vec<Option<usize>>,
    links: Lists,
    guids: OnceLock<HashMap<Guid, usize>>,
}

impl<'a> Fabric<'a> {
    pub fn new(view: &'a View<'a>, directory: &'a Directory<'a>) -> Self {
        let survey = view.survey;
        let mut sockets = HashMap::with_capacity(survey.links.len() + 2 * survey.trunks.len());
        sockets.extend(survey.links.iter().map(|link| (link.switch as u32, link.port)).zip(0..));
        for (trunk, cable) in survey.trunks.iter().zip(survey.links.len() as u32..) {
            sockets.extend([0, 1].map(|at| ((trunk.switches[at] as u32, trunk.ports[at]), cable)));
        }
        let loops = Vec::from_iter(view.loops.iter().copied());
        let first_loop = (survey.links.len() + survey.trunks.len()) as u32;
        for (&(switch, ports), cable) in loops.iter().zip(first_loop..) {
            sockets.extend(ports.map(|port| ((switch as u32, port), cable)));
        }
        let (mut outsiders, mut outsider_keys) = (Vec::new(), HashMap::default());
        let owners = survey.links.iter().map(|link| {
            link.host.or_else(|| {
                let name: NodeName = survey.owner_name(link)?.parse().ok()?;
                Some(*outsider_keys.entry(name.key()).or_insert_with(|| {
                    outsiders.push(name);
                    survey.hosts.len() + outsiders.len() - 1
                }))
            })
        });
        let owners: Vec<_> = owners.collect();
        let owned = owners.iter().zip(0..).filter_map(|(owner, link)| Some(((*owner)?, link)));
        let links = Lists::new(survey.hosts.len() + outsiders.len(), owned);
        let mut surveyed = vec![Network::InfiniBand, Network::Ethernet];
        surveyed.retain(|&network| {
            let is_ethernet = network == Network::Ethernet;
            survey.switches.iter().any(|it| it.surveyed && it.guid.is_derived() == is_ethernet)
        });
        let guids = OnceLock::new();
        Self {
            view,
            survey,
            directory,
            surveyed,
            sockets,
            loops,
            outsiders,
            outsider_keys,
            owners,
            links,
            guids,
        }
    }

    pub fn cable_count(&self) -> usize {
        self.survey.links.len() + self.survey.trunks.len() + self.loops.len()
    }

    pub fn plugs(&self, cable: usize) -> [Plug; 2] {
        let Survey { links, trunks, .. } = self.survey;
        if let Some(link) = links.get(cable) {
            [Plug::Adapter(cable), Plug::Socket((link.switch, link.port))]
        } else if let Some(trunk) = trunks.get(cable - links.len()) {
            [0, 1].map(|at| Plug::Socket((trunk.switches[at], trunk.ports[at])))
        } else {
            let (switch, ports) = self.loops[cable - links.len() - trunks.len()];
            ports.map(|port| Plug::Socket((switch, port)))
        }
    }

    /// The cable at a plug, and its other end.
    pub fn far(&self, plug: Plug) -> Option<(usize, Plug)> {
        let cable = match plug {
            Plug::Socket((switch, port)) => *self.sockets.get(&(switch as u32, port))? as usize,
            Plug::Adapter(link) => link,
        };
        let [one, other] = self.plugs(cable);
        Some((cable, if one == plug { other } else { one }))
    }

    pub fn machine(&self, name: &NodeName) -> Option<usize> {
        let outsider = || self.outsider_keys.get(&name.key()).copied();
        self.survey.host(name).or_else(|| outsider().filter(|&at| self.name(at).fits(name)))
    }

    pub fn name(&self, machine: usize) -> &NodeName {
        let hosts = &self.survey.hosts;
        hosts.get(machine).map_or_else(|| &self.outsiders[machine - hosts.len()], |host| &host.name)
    }

    /// A machine's index among the survey's hosts, unless it is an outsider.
    pub fn host(&self, machine: usize) -> Option<usize> {
        (machine < self.survey.hosts.len()).then_some(machine)
    }

    pub fn owner(&self, link: usize) -> Option<usize> {
        self.owners[link]
    }

    pub fn links_of(&self, machine: usize) -> &[usize] {
        &self.links[machine]
    }

    pub fn link_with(&self, guid: Guid) -> Option<usize> {
        let all = || self.survey.links.iter().map(|link| link.guid).zip(0..).collect();
        self.guids.get_or_init(all).get(&guid).copied()
    }

    /// Whether a link's adapter has this RDMA device, network interface or PCI address.
    pub fn is_called(&self, link: usize, name: &str) -> bool {
        let link = &self.survey.links[link];
        let by_agent = || {
            let Some(port) = self.survey.rdma_port(link) else { return false };
            let mut names = port.interface.iter().chain(&port.pci_address);
            names.any(|it| it.eq_ignore_ascii_case(name))
        };
        self.survey.device(link).eq_ignore_ascii_case(name) || by_agent()
    }

    pub fn link_called(&self, machine: usize, name: &str) -> Option<usize> {
        self.links_of(machine).iter().copied().find(|&link| self.is_called(link, name))
    }

    /// As findings name it. A GUID stands in for a name that an adapter lacks.
    pub fn end(&self, plug: Plug) -> End {
        let survey = self.survey;
        match plug {
            Plug::Socket((switch, port)) => {
                End::new(survey.switch_label(switch), survey.port_name(port))
            }
            Plug::Adapter(at) => {
                let (link, device) = (&survey.links[at], survey.device(&survey.links[at]));
                match self.owner(at).map(|machine| self.name(machine)) {
                    Some(name) if !device.is_empty() => End::new(name, device),
                    Some(name) => End::new(name, link.guid.to_string()),
                    None => End::new(link.guid.to_string(), ""),
                }
            }
        }
    }
}
