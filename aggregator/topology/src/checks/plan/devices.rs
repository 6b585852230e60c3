//! Which switch or machine each name in the plans means.

use foldhash::{HashMap, HashSet};
use topofleet_common::{Guid, NodeName, SmolStr, cabling::Port, ethernet::is_switch_port};

use super::{
    fabric::{Fabric, Plug, Socket},
    rows::{Rows, Side, WrittenPort},
};
use crate::{
    collections::{commonest, grouped},
    infer::{directory::guid_in, survey::description},
    model::{
        PlannedDevice, Role,
        naming::has_digit,
        panel::{Label, Panel},
    },
};

/// Each round matches one more tier of nameless switches by their neighbours.
const MOST_TIERS: usize = 5;
/// A device with a higher port number than this is no host.
const MOST_ADAPTERS: u32 = 16;

#[derive(Debug, Clone, PartialEq)]
pub enum Device {
    /// `slot` is for a plan that names one chip of a director.
    Switch {
        at: usize,
        slot: SmolStr,
    },
    /// One whose chips are switches of their own.
    Director,
    AbsentSwitch,
    Host(Host),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Host {
    /// `None` where the plan gives only a place, such as `Server 1`, so that any adapter will do.
    pub name: Option<NodeName>,
    pub machine: Option<usize>,
    /// From a name like `gpu01 mlx5_0`.
    pub adapter: SmolStr,
    /// Of an adapter that the plan knows by nothing else.
    pub guid: Option<Guid>,
}

impl Device {
    pub fn is_switch(&self) -> bool {
        !matches!(self, Self::Host(_))
    }
}

/// What the name of one series has in common: `gpu-` for `GPU12-3`.
pub fn series(name: &str) -> SmolStr {
    let short = name.split('.').next().unwrap_or(name).chars();
    short.filter(|it| !it.is_ascii_digit()).map(|it| it.to_ascii_lowercase()).collect()
}

pub fn resolve(fabric: &Fabric, rows: &Rows) -> Vec<Device> {
    let known: Vec<_> = rows.devices.iter().map(|device| in_sight(fabric, device)).collect();
    if known.iter().all(Option::is_some) {
        return known.into_iter().flatten().collect();
    }
    let roles = roles(fabric, rows, &known);
    let devices = known.into_iter().zip(roles).zip(&rows.devices);
    let devices = devices.map(|((known, role), planned)| {
        known.unwrap_or_else(|| match role {
            Role::Switch => Device::AbsentSwitch,
            Role::Host => Device::Host(host(&planned.name)),
        })
    });
    devices.collect()
}

fn host(text: &str) -> Host {
    if let Some(guid) = guid_in(text) {
        return Host { guid: Some(guid), ..Host::default() };
    }
    let named = description::host_and_device(text)
        .filter(|(name, rest)| !description::is_placeholder(name) && !is_position(name, rest));
    match named {
        Some((name, rest)) => {
            Host { name: name.parse().ok(), adapter: rest.into(), ..Host::default() }
        }
        None => Host::default(),
    }
}

/// `Server 1 IB Port 1`, and not `login HCA-1`.
fn is_position(first: &str, rest: &str) -> bool {
    !has_digit(first) && rest.starts_with(|next: char| next.is_ascii_digit())
}

pub fn in_sight(fabric: &Fabric, device: &PlannedDevice) -> Option<Device> {
    let (directory, text) = (fabric.directory, &*device.name);
    let switch = |at, slot| Device::Switch { at, slot };
    if device.role != Some(Role::Host) {
        let by_guid = device.guid.and_then(|guid| fabric.survey.switch(guid));
        let by_name = || directory.find(text).or_else(|| chip(fabric, text));
        if let Some(at) = by_guid.or_else(by_name) {
            return Some(switch(at, SmolStr::default()));
        }
        let name = description::chassis_name(text);
        if let Some(at) = directory.find(&name).filter(|_| !name.is_empty()) {
            return Some(switch(at, description::slot(text)));
        } else if directory.is_director(text) {
            return Some(Device::Director);
        }
    }
    let mut host = host(text);
    host.machine = host.name.as_ref().and_then(|name| fabric.machine(name));
    let seen = host.machine.is_some() || host.guid.is_some_and(|it| fabric.link_with(it).is_some());
    (seen && device.role != Some(Role::Switch)).then_some(Device::Host(host))
}

/// The switch with this whole description.
fn chip(fabric: &Fabric, text: &str) -> Option<usize> {
    text.starts_with("MF0;").then(|| fabric.directory.find(&description::switch_name(text)))?
}

fn role_by_label(written: &WrittenPort) -> Option<Role> {
    const ADAPTERS: [&str; 8] = ["mlx", "hca", "ib", "en", "eth", "rail", "rdma", "nic"];
    let starts =
        |it: &&str| written.text.get(..it.len()).is_some_and(|s| s.eq_ignore_ascii_case(it));
    match &written.label {
        Label::Numbers(numbers) if numbers.len() == 1 && numbers[0] <= MOST_ADAPTERS => None,
        Label::Text if !is_switch_port(written.text) => {
            ADAPTERS.iter().any(starts).then_some(Role::Host)
        }
        _ => Some(Role::Switch),
    }
}

/// Of a device that is not in sight: by the plan's word, its ports, its name, or what it is cabled to.
fn roles(fabric: &Fabric, rows: &Rows, known: &[Option<Device>]) -> Vec<Role> {
    let role = |device: &Device| if device.is_switch() { Role::Switch } else { Role::Host };
    let told = known.iter().zip(&rows.devices).map(|(known, planned)| {
        let described = planned.name.starts_with("MF0;").then_some(Role::Switch);
        known.as_ref().map(role).or(planned.role).or(described)
    });
    let mut roles: Vec<_> = told.collect();
    let mut cables = vec![0_usize; roles.len()];
    for (own, _) in rows.sides() {
        cables[own.device()] += 1;
        if roles[own.device()].is_none() {
            roles[own.device()] = role_by_label(&rows.labels[own.label()]);
        }
    }
    let switches = fabric.survey.switches.iter().map(|it| (series(&it.name), Role::Switch));
    let hosts = fabric.survey.hosts.iter().map(|it| (series(it.name.as_str()), Role::Host));
    let by_series: HashMap<_, _> = switches.chain(hosts).collect();
    for (role, planned) in roles.iter_mut().zip(&rows.devices).filter(|it| it.0.is_none()) {
        *role = by_series.get(&series(&planned.name)).copied();
    }
    let mut guessed = roles.clone();
    for (own, far) in rows.sides().filter(|(own, _)| roles[own.device()].is_none()) {
        let outnumbers = cables[own.device()] > cables[far.device()];
        if roles[far.device()].map_or(outnumbers, |role| role == Role::Host) {
            guessed[own.device()] = Some(Role::Switch);
        }
    }
    guessed.into_iter().map(|role| role.unwrap_or(Role::Host)).collect()
}

/// Takes a switch that no plan names for an absent one, if most of that one's cables are in it, each
/// in its planned port. `plug` gives an end that is in sight. Returns the devices that it matched.
pub fn match_by_neighbours(
    fabric: &Fabric,
    rows: &Rows,
    devices: &mut [Device],
    plug: impl Fn(&[Device], Side) -> Option<Plug>,
) -> Vec<usize> {
    let mut matched = Vec::new();
    for _ in 0..MOST_TIERS {
        if !devices.contains(&Device::AbsentSwitch) {
            break;
        }
        let named = devices.iter().filter_map(|device| match device {
            Device::Switch { at, .. } => Some(*at),
            _ => None,
        });
        let mut taken: HashSet<_> = named.collect();
        let absent = rows.sides().filter(|(own, _)| devices[own.device()] == Device::AbsentSwitch);
        let votes = absent.filter_map(|(own, other)| match fabric.far(plug(devices, other)?)?.1 {
            Plug::Socket(socket) => {
                let agrees = can_be(fabric, &rows.labels[own.label()], socket);
                Some((own.device(), agrees.then_some(socket.0)))
            }
            Plug::Adapter(_) => None,
        });
        let before = matched.len();
        for (device, votes) in grouped(votes) {
            let Some((at, count)) = commonest(votes.iter().flatten().copied()) else { continue };
            // One cable proves nothing against a name.
            let enough = count > 2 || fabric.survey.switches[at].name.is_empty();
            if enough && count * 2 > votes.len() && taken.insert(at) {
                devices[device] = Device::Switch { at, slot: SmolStr::default() };
                matched.push(device);
            }
        }
        if matched.len() == before {
            break;
        }
    }
    matched
}

fn can_be(fabric: &Fabric, written: &WrittenPort, (switch, port): Socket) -> bool {
    match fabric.directory.models[switch].panel {
        Panel::Named => Port::of_name(written.text) == port,
        panel => panel.readings(&written.label).ports.contains(&Some(port.0)),
    }
}
