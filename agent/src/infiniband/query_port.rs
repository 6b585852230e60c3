//! Finds the device through which a port's fabric can be queried.

use std::path::Path;

use nix::errno::Errno;
use topofleet_common::{SmolStr, report::RdmaPort};

use super::{pma, smp, umad::Umad};
use crate::{
    rdma::lacks_smi,
    sysfs::{names, text},
};

/// A device and port through which queries are sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueryPort {
    pub device: SmolStr,
    pub port: u8,
}

impl QueryPort {
    /// A ConnectX-8 port is queried through its plane device. Each plane leads to another switch
    /// chip, so every node uses the first and no other: they must all describe the same one.
    pub fn of(port: &RdmaPort, all: &[RdmaPort]) -> Result<Self, String> {
        let planes = all.iter().filter(|other| other.is_plane_of(port));
        let chosen = planes.min_by_key(|plane| plane.port).unwrap_or(port);
        if !chosen.is_up() {
            return Err(format!("{} port {} is down", chosen.device, chosen.port));
        }
        Ok(Self { device: chosen.device.clone(), port: chosen.port })
    }

    /// The N of `umadN` has nothing to do with the device's own number.
    fn umad_name(&self, sysfs_root: &Path) -> Option<String> {
        let class = sysfs_root.join("class/infiniband_mad");
        names(&class).ok()?.into_iter().find(|name| {
            let read = |file| text(&class.join(name).join(file)).unwrap_or_default();
            // Opening the `issmN` beside it would announce this node as a subnet manager.
            name.starts_with("umad")
                && read("ibdev") == self.device
                && read("port").parse() == Ok(self.port)
        })
    }

    /// Whether it is a port with planes, for which no `smiN` device has been made.
    pub fn needs_smi(&self, sysfs_root: &Path) -> bool {
        let Self { device, port } = self;
        lacks_smi(&sysfs_root.join(format!("class/infiniband/{device}/ports/{port}")))
    }

    pub fn open(&self, sysfs_root: &Path, device_dir: &Path, m_key: u64) -> Result<Umad, String> {
        self.open_umad(sysfs_root, device_dir, smp::CLASS, m_key).map_err(|why| {
            match self.needs_smi(sysfs_root) {
                true => format!(
                    "{} takes queries only through an smi device, and has none; make it with \
                     `topofleet-agent make-smi`, as root",
                    self.device
                ),
                false => why,
            }
        })
    }

    pub fn open_for_counters(&self, root: &Path, device_dir: &Path) -> Result<pma::Port, String> {
        let umad = self.open_umad(root, device_dir, pma::CLASS, 0)?;
        Ok(pma::Port { umad, key_index: self.key_index(root) })
    }

    /// Where the port has the default partition's key: as a full member, or else as a limited one.
    fn key_index(&self, sysfs_root: &Path) -> u16 {
        let Self { device, port } = self;
        let table = sysfs_root.join(format!("class/infiniband/{device}/ports/{port}/pkeys"));
        let find = |key: &str| {
            let keys = (0..=u16::MAX).map_while(|at| text(&table.join(at.to_string())).ok());
            keys.zip(0..=u16::MAX).find(|(held, _)| held == key).map(|(_, at)| at)
        };
        find("0xffff").or_else(|| find("0x7fff")).unwrap_or(0)
    }

    fn open_umad(
        &self,
        sysfs_root: &Path,
        device_dir: &Path,
        class: u8,
        m_key: u64,
    ) -> Result<Umad, String> {
        let name = self.umad_name(sysfs_root).ok_or("it has no umad device; is ib_umad loaded?")?;
        let path = device_dir.join(name);
        Umad::open(&path, class, m_key).map_err(|errno| {
            let (path, cause) = (path.display(), errno.desc());
            match errno {
                Errno::EACCES | Errno::EPERM => {
                    format!("opening {path}: {cause}; the agent needs to read and write it")
                }
                Errno::ENOENT => format!("opening {path}: {cause}; a container must be given it"),
                Errno::EPROTONOSUPPORT => format!(
                    "{} has no subnet management interface: it is a virtual function, or \
                     behind an SMP firewall",
                    self.device
                ),
                _ => format!("opening {path}: {cause}"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use topofleet_common::{
        Guid,
        report::{PortRole, PortState},
    };

    use super::*;

    fn port(device: &str, port: u8, role: PortRole, guid: u64) -> RdmaPort {
        let (device, port_guid) = (device.into(), Some(Guid(guid)));
        RdmaPort { device, port, role, port_guid, state: PortState::Active, ..RdmaPort::default() }
    }

    #[test]
    fn a_planed_port_is_asked_through_its_first_plane_only() {
        let mut ports =
            vec![port("mlx5_0", 1, PortRole::Data, 7), port("mlx5_1", 1, PortRole::Data, 8)];
        ports.extend([2, 1, 3].map(|plane| port("smi0", plane, PortRole::Plane, 7)));
        assert_eq!(
            QueryPort::of(&ports[0], &ports),
            Ok(QueryPort { device: "smi0".into(), port: 1 })
        );
        assert_eq!(
            QueryPort::of(&ports[1], &ports),
            Ok(QueryPort { device: "mlx5_1".into(), port: 1 })
        );
        ports[3].state = PortState::Down;
        assert_eq!(QueryPort::of(&ports[0], &ports), Err("smi0 port 1 is down".into()));
    }

    #[test]
    fn the_default_partitions_key_is_found_wherever_it_is() {
        let (root, via) = (tempfile::tempdir().unwrap(), QueryPort { device: "d".into(), port: 1 });
        let table = root.path().join("class/infiniband/d/ports/1/pkeys");
        fs::create_dir_all(&table).unwrap();
        let found = [(0, "0x8001"), (1, "0x7fff"), (2, "0xffff")].map(|(at, key)| {
            fs::write(table.join(at.to_string()), format!("{key}\n")).unwrap();
            via.key_index(root.path())
        });
        assert_eq!(found, [0, 1, 2]);
    }

    #[test]
    fn the_umad_device_is_looked_up_and_issm_never_chosen() {
        let root = tempfile::tempdir().unwrap();
        for (name, device) in [("issm3", "mlx5_0"), ("umad0", "mlx5_3"), ("umad3", "mlx5_0")] {
            let folder = root.path().join("class/infiniband_mad").join(name);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("ibdev"), format!("{device}\n")).unwrap();
            fs::write(folder.join("port"), "1\n").unwrap();
        }
        let open = |port| {
            QueryPort { device: "mlx5_0".into(), port }.open(root.path(), root.path(), 0).err()
        };
        assert!(open(1).unwrap().contains("/umad3: No such file"));
        assert!(open(2).unwrap().contains("is ib_umad loaded?"));
    }
}
