//! Finds the physical interfaces under each RDMA port, through bonds, VLANs and virtual functions.

use std::{
    fs,
    path::{Path, PathBuf},
};

use topofleet_common::{
    natural_order,
    report::{LinkLayer, PortRole, PortState, RdmaPort},
};

use crate::sysfs;

/// A macvlan on a VLAN on a bond of virtual functions is five deep.
const DEEPEST: usize = 8;

pub(super) struct Cable<'a> {
    pub port: &'a RdmaPort,
    pub interface: String,
    /// What stands on it, where lldpd may have been told to listen instead.
    pub above: Vec<String>,
    /// Otherwise it only shares the port's PCI function: it is a further plane if a switch is heard
    /// on it, and else a representor.
    pub certain: bool,
}

/// Each physical interface of the Ethernet ports that are up, once. A virtual function yields to
/// its physical function's own port.
pub(super) fn cables<'a>(root: &Path, ports: &'a [RdmaPort]) -> Vec<Cable<'a>> {
    let net = Net(root.join("class/net"));
    let mut found = Vec::new();
    let live =
        |port: &&RdmaPort| port.link_layer == LinkLayer::Ethernet && port.state != PortState::Down;
    // lldpd remembers the neighbour of a port that has gone down, which is no other port's cable.
    let is_free = |name: &&String| ports.iter().all(|it| it.interface.as_deref() != Some(name));
    for port in ports.iter().filter(live) {
        let Some(interface) = port.interface.as_deref() else { continue };
        let function = names(&root.join("class/infiniband").join(&*port.device).join("device/net"));
        let mut physical = Vec::new();
        net.descend(net.bond_of(interface, &port.device), &mut Vec::new(), &mut physical);
        let rank = |certain: bool, interface: &String| {
            (port.role == PortRole::VirtualFunction, !certain, !function.contains(interface))
        };
        let certain = physical.into_iter().map(|(interface, above)| (interface, above, true));
        let possible =
            function.iter().filter(is_free).map(|interface| (interface.clone(), Vec::new(), false));
        for (interface, above, certain) in certain.chain(possible) {
            found.push((rank(certain, &interface), Cable { port, interface, above, certain }));
        }
    }
    found.sort_by(|(one, a), (other, b)| {
        natural_order(&a.interface, &b.interface).then(one.cmp(other))
    });
    found.dedup_by(|(_, later), (_, kept)| later.interface == kept.interface);
    found.sort_by(|(_, a), (_, b)| natural_order(&a.port.device, &b.port.device));
    found.into_iter().map(|(_, cable)| cable).collect()
}

/// The interfaces that are certainly cables, whether their ports are up or not.
pub(crate) fn physical_interfaces<'a>(
    root: &Path,
    ports: impl Iterator<Item = &'a RdmaPort>,
) -> Vec<(RdmaPort, String)> {
    let ports: Vec<_> =
        ports.map(|port| RdmaPort { state: PortState::Active, ..port.clone() }).collect();
    let certain = cables(root, &ports).into_iter().filter(|cable| cable.certain);
    certain.map(|cable| (cable.port.clone(), cable.interface)).collect()
}

/// `/sys/class/net`.
struct Net(PathBuf);

impl Net {
    /// A bonded device, such as `mlx5_bond_0`, may be known by just one member of its bond.
    fn bond_of(&self, interface: &str, device: &str) -> String {
        let bond = sysfs::linked(&self.0.join(interface).join("master")).map(String::from);
        bond.filter(|bond| device.contains("bond") && self.0.join(bond).join("bonding").is_dir())
            .unwrap_or_else(|| interface.into())
    }

    fn descend(
        &self,
        interface: String,
        above: &mut Vec<String>,
        physical: &mut Vec<(String, Vec<String>)>,
    ) {
        let folder = self.0.join(&interface);
        let entries = names(&folder);
        let mut lower: Vec<_> = entries
            .iter()
            .filter_map(|name| name.strip_prefix("lower_"))
            .map(String::from)
            .collect();
        if lower.is_empty() {
            // In switchdev mode the physical function also holds representors, named `pf0vf1`.
            let is_uplink = |name: &String| {
                let label = fs::read_to_string(self.0.join(name).join("phys_port_name"));
                !label.is_ok_and(|label| label.contains("pf"))
            };
            lower.extend(names(&folder.join("device/physfn/net")).into_iter().filter(is_uplink));
        }
        if lower.is_empty() || above.len() == DEEPEST {
            return physical.push((interface, above.clone()));
        }
        above.push(interface);
        for next in lower {
            if !above.contains(&next) {
                self.descend(next, above, physical);
            }
        }
        above.pop();
    }
}

/// A folder that cannot be read has no entries: most of these exist only on some interfaces.
fn names(folder: &Path) -> Vec<String> {
    sysfs::names(folder).unwrap_or_default()
}
