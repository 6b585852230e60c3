//! Adapters in switchdev mode. Their RDMA ports are representors, which say nothing of a cable and
//! cost a firmware command each. The cables are the interfaces labelled `p0`, `p1` and so on.

use std::path::{Path, PathBuf};

use topofleet_common::report::{LinkLayer, PhysicalState, PortState, RdmaPort, slot};

use super::values::{ethernet_rate, guid};
use crate::sysfs::{names, text};

pub(crate) struct Uplink {
    /// The N of `pN`.
    plane: u8,
    address: String,
    interface: String,
    folder: PathBuf,
}

/// By plane. `None` unless the RDMA device in this folder is in switchdev mode.
pub(crate) fn uplinks(device: &Path) -> Option<Vec<Uplink>> {
    let ports = names(&device.join("ports")).ok().filter(|ports| ports.len() > 1)?;
    let last = device.join("ports").join(ports.last()?);
    let gid = text(&last.join("gids/0")).ok().and_then(|gid| guid(gid.get(20..)?));
    if gid.is_some() || text(&last.join("link_layer")).ok()? != "Ethernet" {
        return None;
    }
    let function = device.join("device").canonicalize().ok()?;
    let (bus, own) = (function.parent()?, function.file_name()?.to_str()?);
    let switch_id = |uplink: &Uplink| text(&uplink.folder.join("phys_switch_id")).ok();
    let mut uplinks = uplinks_of(bus, own);
    let switch = switch_id(uplinks.first()?)?;
    // One device spans the card's other functions, unless they have devices of their own.
    for other in names(bus).ok()?.iter().filter(|it| *it != own && slot(it) == slot(own)) {
        if names(&bus.join(other).join("infiniband")).unwrap_or_default().is_empty() {
            uplinks.extend(uplinks_of(bus, other));
        }
    }
    uplinks.retain(|uplink| switch_id(uplink).as_ref() == Some(&switch));
    uplinks.sort_by_key(|uplink| uplink.plane);
    Some(uplinks)
}

fn uplinks_of(bus: &Path, address: &str) -> Vec<Uplink> {
    let net = bus.join(address).join("net");
    let uplink = |interface: String| {
        let folder = net.join(&interface);
        let plane = text(&folder.join("phys_port_name")).ok()?.strip_prefix('p')?.parse().ok()?;
        Some(Uplink { plane, address: address.into(), interface, folder })
    };
    names(&net).unwrap_or_default().into_iter().filter_map(uplink).collect()
}

impl Uplink {
    /// As a port of its device, and the file to poll with what it held.
    pub(super) fn read(self) -> (RdmaPort, (PathBuf, Option<String>)) {
        let path = self.folder.join("operstate");
        let held = text(&path).ok();
        let (state, physical_state, speed) = match held.as_deref() {
            Some("up") => {
                (PortState::Active, PhysicalState::LinkUp, text(&self.folder.join("speed")).ok())
            }
            _ => (PortState::Down, PhysicalState::Disabled, None),
        };
        let port = RdmaPort {
            port: self.plane.saturating_add(1),
            link_layer: LinkLayer::Ethernet,
            state,
            physical_state,
            rate: ethernet_rate(&speed.unwrap_or_default()),
            pci_address: Some(self.address.into()),
            interface: Some(self.interface.into()),
            ..RdmaPort::default()
        };
        (port, (path, held))
    }
}
