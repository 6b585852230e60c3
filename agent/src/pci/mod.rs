//! The node's GPUs and adapters in its PCI tree, from sysfs.

#[cfg(test)]
mod captures;
mod links;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use topofleet_common::{
    SmolStr,
    report::{Adapter, Function, LinkLayer, Pci, PortRole, Rdma, RdmaPort, slot},
};

use self::links::Links;
use crate::{
    rdma::{self, READ_DEADLINE, switchdev},
    sysfs::{linked, names, text, vpd},
};

const NVIDIA: u16 = 0x10de;
const MELLANOX: u16 = 0x15b3;
const DATA_DIRECT: u16 = 0x2100;
/// The product data's field that a card's functions share, and that two chips of one board do not.
const CARD_ID: [u8; 2] = *b"V3";
/// A function with one of these drivers is a guest's, or otherwise not for jobs on the host.
const OTHER_DRIVERS: [&str; 3] = ["vfio", "pci-stub", "nouveau"];

/// What does not change while a function is on the bus.
struct Device {
    function: Function,
    role: Role,
    /// For a virtual function, the address of its physical one.
    parent: Option<SmolStr>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Gpu,
    /// A workstation's GPU.
    Display,
    Ethernet,
    InfiniBand,
    DataDirect,
    Other,
}

pub(crate) struct Reader {
    config: rdma::Config,
    bus: PathBuf,
    known: BTreeMap<SmolStr, Device>,
    card_ids: BTreeMap<SmolStr, Option<Vec<u8>>>,
    links: Links,
}

/// Reads the tree once. `None` if that hangs.
pub(crate) async fn read(config: &rdma::Config, rdma: &Rdma) -> Option<Pci> {
    let reading = Reader::new(config.clone()).read_off_thread(rdma.clone());
    tokio::time::timeout(READ_DEADLINE, reading).await.ok().map(|(_, pci)| pci)
}

impl Reader {
    pub fn new(config: rdma::Config) -> Self {
        let (bus, links) = (config.root.join("bus/pci/devices"), Links::default());
        Self { config, bus, known: BTreeMap::new(), card_ids: BTreeMap::new(), links }
    }

    /// Product data and configuration space can take seconds to read.
    pub async fn read_off_thread(mut self, rdma: Rdma) -> (Self, Pci) {
        let config = self.config.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let pci = self.read(&rdma);
            (self, pci)
        });
        reading.await.unwrap_or_else(|_| (Self::new(config), Pci::default()))
    }

    fn read(&mut self, rdma: &Rdma) -> Pci {
        let mut before = std::mem::take(&mut self.known);
        for address in names(&self.bus).unwrap_or_default() {
            let device = before.remove(&*address).or_else(|| read_device(&self.bus, &address));
            self.known.extend(device.map(|device| (address.into(), device)));
        }
        // A card can be replaced while the node runs.
        self.card_ids.retain(|address, _| self.known.contains_key(address));

        let mut gpus = self.functions(Role::Gpu);
        if gpus.is_empty() {
            gpus = self.functions(Role::Display);
        }
        let mut adapters = self.adapters(rdma);
        self.join_data_direct(&mut adapters);
        let cards = adapters.iter().flat_map(|it| it.data_direct.iter().chain([&it.function]));
        let links = self.links.read(&self.bus, &self.known, gpus.iter().chain(cards));
        Pci { gpus, adapters, links }
    }

    fn is_for_jobs(&self, device: &Device) -> bool {
        let driver = linked(&self.bus.join(&*device.function.address).join("driver"));
        device.parent.is_none()
            && !driver.is_some_and(|name| OTHER_DRIVERS.iter().any(|other| name.contains(other)))
    }

    fn functions(&self, role: Role) -> Vec<Function> {
        let chosen = self.known.values().filter(|it| it.role == role && self.is_for_jobs(it));
        chosen.map(|device| device.function.clone()).collect()
    }

    fn adapters(&self, rdma: &Rdma) -> Vec<Adapter> {
        let is_network = |device: &&Device| {
            let address = Some(&device.function.address);
            let network = matches!(device.role, Role::Ethernet | Role::InfiniBand);
            ((network && device.function.vendor_id == MELLANOX)
                || rdma.ports.iter().any(|port| port.pci_address.as_ref() == address))
                && self.is_for_jobs(device)
        };
        let functions: Vec<_> = self.known.values().filter(is_network).collect();
        let cards =
            functions.chunk_by(|a, b| slot(&a.function.address) == slot(&b.function.address));
        cards.filter_map(|card| self.adapter(card, rdma)).collect()
    }

    /// `None` for an NVLink bridge, and for a card that the settings leave out.
    fn adapter(&self, card: &[&Device], rdma: &Rdma) -> Option<Adapter> {
        let mut adapter = Adapter {
            function: card[0].function.clone(),
            functions: card.len() as u8,
            infiniband: card[0].role == Role::InfiniBand,
            ..Adapter::default()
        };
        let on_card = |address: Option<&SmolStr>| {
            card.iter().any(|device| Some(&device.function.address) == address)
        };
        let Some(port) = adapter.ports(rdma).next() else {
            let is_bridge = |port: &RdmaPort| {
                port.role == PortRole::NvlinkBridge && on_card(port.pci_address.as_ref())
            };
            let left_out = card.iter().any(|device| self.is_ignored(&device.function.address));
            return (!left_out && !rdma.ports.iter().any(is_bridge)).then_some(adapter);
        };
        adapter.infiniband |= port.link_layer == LinkLayer::InfiniBand;
        let folder = self.config.root.join("class/infiniband").join(&*port.device);
        adapter.switchdev = switchdev::uplinks(&folder).map(|_| {
            let own = self.known.values().filter(|device| on_card(device.parent.as_ref()));
            own.map(|device| device.function.address.clone()).collect()
        });
        Some(adapter)
    }

    fn is_ignored(&self, address: &str) -> bool {
        let devices = names(&self.bus.join(address).join("infiniband")).unwrap_or_default();
        self.config.ignore.iter().any(|entry| entry == address || devices.contains(entry))
    }

    /// Neither the order of addresses nor serial numbers pair them: on a GB300 the pairs cross.
    fn join_data_direct(&mut self, adapters: &mut [Adapter]) {
        for direct in self.functions(Role::DataDirect) {
            let Some(id) = self.card_id(&direct) else { continue };
            let mut same =
                adapters.iter_mut().filter(|it| self.card_id(&it.function) == Some(id.clone()));
            if let (Some(adapter), None) = (same.next(), same.next()) {
                adapter.data_direct = Some(direct);
            }
        }
    }

    fn card_id(&mut self, function: &Function) -> Option<Vec<u8>> {
        let address = &function.address;
        if function.vendor_id == MELLANOX && !self.card_ids.contains_key(address) {
            let data = vpd::read(&self.bus.join(&**address))?;
            self.card_ids.insert(address.clone(), vpd::field(&data, CARD_ID).map(Vec::from));
        }
        self.card_ids.get(address)?.clone()
    }
}

/// Whether the node has a Data Direct function whose product data this user may not read.
pub(crate) fn hides_pairs(config: &rdma::Config) -> bool {
    let bus = config.root.join("bus/pci/devices");
    names(&bus).unwrap_or_default().iter().any(|address| {
        read_device(&bus, address).is_some_and(|device| device.role == Role::DataDirect)
            && fs::File::open(bus.join(address).join("vpd")).is_err()
    })
}

fn read_device(bus: &Path, address: &str) -> Option<Device> {
    let folder = bus.join(address);
    let target = fs::read_link(&folder).ok()?;
    let steps: Vec<_> = target.parent()?.iter().filter_map(|step| step.to_str()).collect();
    // Under Hyper-V and Intel's VMD, the host bridge comes deep in the path.
    let top = steps.iter().rposition(|step| step.starts_with("pci") && step.contains(':'))?;
    let read = |file| text(&folder.join(file)).unwrap_or_default();
    let number = |file| u32::from_str_radix(read(file).trim_start_matches("0x"), 16).unwrap_or(0);
    let (vendor_id, device_id) = (number("vendor") as u16, number("device") as u16);
    let role = match (vendor_id, number("class") >> 8) {
        (NVIDIA, 0x0302) => Role::Gpu,
        (NVIDIA, 0x0300) => Role::Display,
        (MELLANOX, _) if device_id == DATA_DIRECT => Role::DataDirect,
        (_, 0x0200) => Role::Ethernet,
        (_, 0x0207 | 0x0c06) => Role::InfiniBand,
        _ => Role::Other,
    };
    let function = Function {
        address: address.into(),
        vendor_id,
        device_id,
        host_bridge: steps[top].into(),
        bridges: steps[top + 1..].iter().map(|&step| step.into()).collect(),
        numa_node: read("numa_node").parse().ok(),
    };
    Some(Device { function, role, parent: linked(&folder.join("physfn")) })
}
