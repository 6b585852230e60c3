//! The files that count a cable's errors. A file that cannot be read is a counter that is not there.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use topofleet_common::{
    SmolStr,
    counters::{Counter, LocalPort, Meter, Rise, Totals},
    report::{LinkLayer, PortRole, Rdma, RdmaPort},
};

use crate::{lldp::physical_interfaces, sysfs::text};

/// The link's going down is read last, so that it is never behind the errors that it causes.
const FILES: [(Counter, &str); 5] = [
    (Counter::Symbol, "symbol_error"),
    (Counter::Receive, "port_rcv_errors"),
    (Counter::Recovery, "link_error_recovery"),
    (Counter::Integrity, "local_link_integrity_errors"),
    (Counter::Downed, "link_downed"),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Folder {
    /// An RDMA port's `counters`.
    Port(PathBuf),
    /// An Ethernet interface's own.
    Interface(PathBuf),
}

impl Folder {
    /// Read here, because the report omits a bond's members and damps a flapping port.
    fn is_up(&self) -> bool {
        let state = match self {
            Self::Port(counters) => counters.with_file_name("state"),
            Self::Interface(folder) => folder.join("operstate"),
        };
        !text(&state).is_ok_and(|state| state.to_ascii_lowercase().ends_with("down"))
    }

    fn read(&self) -> Totals {
        let (Self::Port(folder) | Self::Interface(folder)) = self;
        let wide = |file: &str| text(&folder.join(file)).ok()?.parse::<u64>().ok();
        let read = |file: &str| wide(file).map(|total| total as u32);
        let mut totals = Totals::default();
        if let Self::Port(_) = self {
            FILES.iter().for_each(|&(counter, file)| totals.counts[counter as usize] = read(file));
            totals.passed_on = read("port_rcv_remote_physical_errors");
            totals.overruns = read("excessive_buffer_overrun_errors");
            totals.narrow = true;
        } else {
            totals.counts[Counter::Receive as usize] = read("statistics/rx_crc_errors");
            // Before Linux 4.16 there is only the sum of ups and downs.
            totals.counts[Counter::Downed as usize] =
                read("carrier_down_count").or_else(|| Some(read("carrier_changes")? / 2));
        }
        totals
    }
}

/// Each cable's port, and the folders that count for it. An NVLink bridge has none, because reading
/// its counters floods the kernel's log.
fn folders(root: &Path, rdma: &Rdma) -> Vec<(LocalPort, Vec<Folder>)> {
    let own = |RdmaPort { device, port, .. }: &RdmaPort| {
        Folder::Port(root.join(format!("class/infiniband/{device}/ports/{port}/counters")))
    };
    let data = rdma.ports.iter().filter(|port| port.role == PortRole::Data);
    let mut found = Vec::new();
    for port in data.clone().filter(|port| port.link_layer == LinkLayer::InfiniBand) {
        let planes = rdma.ports.iter().filter(|other| other.is_plane_of(port));
        let folders = [port].into_iter().chain(planes).map(own).collect();
        found.push((LocalPort::Rdma { name: port.name(), interface: None }, folders));
    }
    let interfaces = physical_interfaces(root, data);
    for (port, interface) in &interfaces {
        let mut folders = vec![Folder::Interface(root.join("class/net").join(interface))];
        // The RDMA port of a bond counts for no one cable, and in switchdev mode it is a representor.
        let is_bond = interfaces.iter().filter(|(other, _)| other == port).count() > 1;
        folders.extend((!is_bond && port.port_guid.is_some()).then(|| own(port)));
        let interface = Some(interface.into());
        found.push((LocalPort::Rdma { name: port.name(), interface }, folders));
    }
    found
}

/// The files of the counters that have stopped at their maximum.
pub(crate) fn full(root: &Path, rdma: &Rdma) -> Vec<String> {
    let mut full = Vec::new();
    for (port, folders) in folders(root, rdma) {
        let LocalPort::Rdma { name, .. } = port else { continue };
        let totals: Vec<_> = folders.iter().map(Folder::read).collect();
        let files =
            FILES.iter().filter(|(counter, _)| totals.iter().any(|it| it.is_full(*counter)));
        full.extend(files.map(|(_, file)| format!("{name} {file}")));
    }
    full
}

pub(super) struct Reader {
    root: PathBuf,
    /// What `ports` was worked out from.
    rdma: Rdma,
    ports: Vec<(LocalPort, Vec<Folder>)>,
    meters: BTreeMap<Folder, Meter>,
    read_at: Duration,
}

impl Reader {
    pub fn new(root: &Path) -> Self {
        let (rdma, ports, meters, read_at) = Default::default();
        Self { root: root.into(), rdma, ports, meters, read_at }
    }

    /// `seen_down` has how often each port's state has shown it going down since the last read.
    pub fn read(
        &mut self,
        rdma: &Rdma,
        seen_down: &BTreeMap<SmolStr, u32>,
        at: Duration,
    ) -> Vec<(LocalPort, Rise)> {
        if self.rdma != *rdma {
            (self.ports, self.rdma) = (folders(&self.root, rdma), rdma.clone());
            self.meters.retain(|known, _| self.ports.iter().any(|(_, its)| its.contains(known)));
        }
        let span = at.saturating_sub(std::mem::replace(&mut self.read_at, at));
        let mut changes = Vec::new();
        for (port, folders) in &self.ports {
            let LocalPort::Rdma { name, .. } = port else { continue };
            let rises = folders.iter().filter_map(|folder| {
                let meter = self.meters.entry(folder.clone()).or_default();
                let was_full = meter.last().is_full(Counter::Downed);
                let mut rise = meter.read_port(folder.is_up(), folder.read(), at);
                if let Some(&downs) = seen_down.get(name).filter(|_| was_full) {
                    let rise = rise.get_or_insert(Rise { span, ..Rise::default() });
                    rise.counts[Counter::Downed as usize] = downs;
                }
                // Drops are then counted from the port's state, so that counter never counts as full.
                rise.iter_mut().for_each(|rise| rise.full[Counter::Downed as usize] = false);
                rise
            });
            changes.extend(rises.reduce(Rise::join).map(|rise| (port.clone(), rise)));
        }
        changes
    }
}
