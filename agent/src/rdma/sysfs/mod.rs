//! Reads `class/infiniband`. Drivers differ in which files they offer, so an absent one is no error.

pub(crate) mod switchdev;
mod values;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use nix::errno::Errno;
use topofleet_common::{
    SmolStr,
    report::{LinkLayer, PortRole, Rdma, RdmaPort, slot},
};

use self::values::{guid, hex, lid, physical_state, port_state, rate};
use super::Config;
use crate::sysfs::{linked, names, text, vpd};

/// Keeps the section small on a node with a thousand virtual functions, which are what is left out.
const MOST_PORTS: usize = 256;
/// Enough to name a cause; a broken tree would otherwise repeat it for every file.
const MOST_ERRORS: usize = 16;
/// In `cap_mask`: subnet management goes through another device.
const SM_DISABLED: u64 = 0x400;
/// In the vital product data of some function of an NVLink management bridge.
const BRIDGE_MARK: &[u8] = b"SMDL=SW_MNG";

pub(super) struct Reader {
    config: Config,
    devices: Vec<String>,
    /// The file that has each data port's state, and what it held.
    states: Vec<(PathBuf, Option<String>)>,
    /// Whether a PCI function has [`BRIDGE_MARK`]. Reading that can take seconds, so it is done once.
    marked: BTreeMap<SmolStr, bool>,
}

impl Reader {
    pub fn new(config: Config) -> Self {
        Self { config, devices: Vec::new(), states: Vec::new(), marked: BTreeMap::new() }
    }

    fn class(&self) -> PathBuf {
        self.config.root.join("class/infiniband")
    }

    /// Whether a device has come or gone, or a data port changed state, since the last read.
    pub fn has_changed(&self) -> bool {
        self.states.iter().any(|(path, state)| text(path).ok() != *state)
            || names(&self.class()).unwrap_or_default() != self.devices
    }

    pub fn read(&mut self) -> Rdma {
        let mut files = Files::default();
        self.devices = files.names(&self.class());
        self.states.clear();
        let mut found = Vec::new();
        for name in self.devices.clone() {
            self.read_device(&name, &mut files, &mut found);
        }
        let roles: Vec<_> = found.iter().map(|port| self.role(port, &found)).collect();
        let mut ports: Vec<_> = found
            .into_iter()
            .zip(roles)
            .map(|((port, _), role)| RdmaPort { role, ..port })
            .collect();
        ports.sort_by_key(|port| port.role == PortRole::VirtualFunction);
        ports.truncate(MOST_PORTS);
        files.errors.truncate(MOST_ERRORS);
        Rdma { ports, errors: files.errors }
    }

    /// Adds each port, and whether it has [`SM_DISABLED`].
    fn read_device(&mut self, name: &str, files: &mut Files, found: &mut Vec<(RdmaPort, bool)>) {
        let device = self.class().join(name);
        let pci_address = pci_address(&device.join("device"));
        let named =
            |entry: &String| entry == name || Some(entry.as_str()) == pci_address.as_deref();
        if self.config.ignore.iter().any(named) {
            return;
        }
        let is_virtual = device.join("device/physfn").symlink_metadata().is_ok();
        let node_guid = files.text(&device.join("node_guid")).and_then(|text| guid(&text));
        if let Some(uplinks) = switchdev::uplinks(&device) {
            for uplink in uplinks {
                let (port, state) = uplink.read();
                self.states.push(state);
                found.push((RdmaPort { device: name.into(), node_guid, ..port }, false));
            }
            return;
        }
        for entry in files.names(&device.join("ports")) {
            let Ok(number) = entry.parse() else { continue };
            let folder = device.join("ports").join(entry);
            let mut read = |file| files.text(&folder.join(file));
            let state = read("state");
            if !is_virtual {
                self.states.push((folder.join("state"), state.clone()));
            }
            let mut read = |file| read(file).unwrap_or_default();
            let link_layer = match read("link_layer").as_str() {
                "InfiniBand" => LinkLayer::InfiniBand,
                "Ethernet" => LinkLayer::Ethernet,
                _ => LinkLayer::Unknown,
            };
            let mut port = RdmaPort {
                device: name.into(),
                port: number,
                role: if is_virtual { PortRole::VirtualFunction } else { PortRole::Data },
                link_layer,
                node_guid,
                // The subnet prefix comes first.
                port_guid: read("gids/0").get(20..).and_then(guid),
                state: port_state(&state.unwrap_or_default()),
                physical_state: physical_state(&read("phys_state")),
                rate: rate(&read("rate")),
                pci_address: pci_address.clone(),
                interface: interface(&device, &folder, number),
                ..RdmaPort::default()
            };
            let mut sm_disabled = false;
            if link_layer == LinkLayer::InfiniBand {
                (port.lid, port.sm_lid) = (lid(&read("lid")), lid(&read("sm_lid")));
                sm_disabled = lacks_smi(&folder);
                if let Some(address) = pci_address.clone().filter(|_| !is_virtual)
                    && !self.marked.contains_key(&address)
                    && let Some(marked) = has_bridge_mark(&device)
                {
                    self.marked.insert(address, marked);
                }
            }
            found.push((port, sm_disabled));
        }
    }

    fn role(&self, (port, sm_disabled): &(RdmaPort, bool), all: &[(RdmaPort, bool)]) -> PortRole {
        if port.role != PortRole::Data || port.link_layer != LinkLayer::InfiniBand {
            return port.role;
        }
        let own_slot = port.pci_address.as_deref().map(slot);
        let is_bridge =
            |(address, marked): (&SmolStr, &bool)| *marked && Some(slot(address)) == own_slot;
        // udev may rename `smiN`, so it is also known by standing in for a twin.
        let is_twin = |(other, disabled): &(RdmaPort, bool)| {
            *disabled && other.port_guid.is_some() && other.port_guid == port.port_guid
        };
        let named_smi = port.device.strip_prefix("smi").is_some_and(|n| n.parse::<u16>().is_ok());
        if self.marked.iter().any(is_bridge) {
            PortRole::NvlinkBridge
        } else if named_smi || (!sm_disabled && all.iter().any(is_twin)) {
            PortRole::Plane
        } else {
            PortRole::Data
        }
    }
}

/// Reads files, and notes each failure that is not an attribute's ordinary way of having no value.
#[derive(Default)]
struct Files {
    errors: Vec<String>,
}

impl Files {
    fn text(&mut self, path: &Path) -> Option<String> {
        text(path).inspect_err(|error| self.note(path, error)).ok()
    }

    fn names(&mut self, path: &Path) -> Vec<String> {
        names(path).inspect_err(|error| self.note(path, error)).unwrap_or_default()
    }

    fn note(&mut self, path: &Path, error: &io::Error) {
        use Errno::{EINVAL, ENODATA, ENODEV, ENOENT, ENOTDIR, EOPNOTSUPP};
        let errno = error.raw_os_error().map(Errno::from_raw);
        if !matches!(errno, Some(ENOENT | ENOTDIR | EINVAL | ENODATA | ENODEV | EOPNOTSUPP)) {
            self.errors.push(format!("reading {}: {error}", path.display()));
        }
    }
}

fn pci_address(device: &Path) -> Option<SmolStr> {
    let announced = || {
        let event = text(&device.join("uevent")).ok()?;
        event.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME=")).map(SmolStr::new)
    };
    let is_address = |name: &SmolStr| name.matches(':').count() == 2 && name.contains('.');
    linked(device).filter(is_address).or_else(announced)
}

/// Whether subnet management for the port in this folder goes through another device.
pub(crate) fn lacks_smi(port: &Path) -> bool {
    let mask = text(&port.join("cap_mask")).ok().and_then(|mask| hex(&mask));
    mask.is_some_and(|mask| mask & SM_DISABLED != 0)
}

fn has_bridge_mark(device: &Path) -> Option<bool> {
    let data = vpd::read(&device.join("device"))?;
    Some(data.windows(BRIDGE_MARK.len()).any(|window| window == BRIDGE_MARK))
}

/// RoCE names its interface beside the GID. IPoIB's is the function's interface for that port.
fn interface(device: &Path, port: &Path, number: u8) -> Option<SmolStr> {
    let named = text(&port.join("gid_attrs/ndevs/0")).ok().filter(|name| !name.is_empty());
    let net = device.join("device/net");
    let on_port = |name: &String| {
        let index = text(&net.join(name).join("dev_port")).ok().and_then(|n| n.parse().ok());
        Some(index.unwrap_or(0_u16)) == u16::from(number).checked_sub(1)
    };
    named.or_else(|| names(&net).ok()?.into_iter().find(on_port)).map(Into::into)
}

#[cfg(test)]
mod tests;
