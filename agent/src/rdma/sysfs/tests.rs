use std::{fs, os::unix::fs::symlink};

use topofleet_common::{
    Guid, Rate, Speed,
    report::{PhysicalState, PortState},
};

use super::*;

struct Tree(tempfile::TempDir);

impl Tree {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn put(&self, path: &str, value: &str) {
        let path = self.0.path().join("class/infiniband").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    }

    fn port(&self, device: &str, port: u8, pci: &str, guid: u16, cap_mask: &str) {
        for (file, value) in [
            ("state", "4: ACTIVE"),
            ("link_layer", "InfiniBand"),
            ("cap_mask", cap_mask),
            ("gids/0", &format!("fe80:0000:0000:0000:0002:c903:0000:{guid:04x}")),
        ] {
            self.put(&format!("{device}/ports/{port}/{file}"), value);
        }
        let function = self.0.path().join("devices").join(pci);
        fs::create_dir_all(&function).unwrap();
        if port == 1 {
            let link = self.0.path().join("class/infiniband").join(device).join("device");
            symlink(function, link).unwrap();
        }
    }

    fn reader(&self) -> Reader {
        Reader::new(Config { root: self.0.path().into(), ..Config::default() })
    }
}

#[test]
fn a_port_reads_in_full() {
    let tree = Tree::new();
    tree.port("mlx5_0", 1, "0000:18:00.0", 0xb1, "0xa751e848");
    tree.put("mlx5_0/node_guid", "0002:c903:0000:00b0");
    tree.put("mlx5_0/device/net/ib0/dev_port", "0");
    for (file, value) in [
        ("lid", "0x287"),
        ("sm_lid", "0xffff"),
        ("phys_state", "5: LinkUp"),
        ("rate", "800 Gb/sec (4X XDR)"),
    ] {
        tree.put(&format!("mlx5_0/ports/1/{file}"), value);
    }
    let port = RdmaPort {
        device: "mlx5_0".into(),
        port: 1,
        role: PortRole::Data,
        link_layer: LinkLayer::InfiniBand,
        node_guid: Some(Guid(0x2_c903_0000_00b0)),
        port_guid: Some(Guid(0x2_c903_0000_00b1)),
        lid: Some(0x287),
        sm_lid: None,
        state: PortState::Active,
        physical_state: PhysicalState::LinkUp,
        rate: Rate { lanes: 4, speed: Speed::Xdr },
        pci_address: Some("0000:18:00.0".into()),
        interface: Some("ib0".into()),
    };
    assert_eq!(tree.reader().read(), Rdma { ports: vec![port], errors: vec![] });
}

#[test]
fn planes_bridges_and_virtual_functions_are_told_from_data_ports() {
    let tree = Tree::new();
    tree.port("mlx5_0", 1, "0000:03:00.0", 1, "0xa751ec48");
    tree.port("mlx5_1", 1, "0000:05:00.0", 2, "0xa751e848");
    tree.port("mlx5_2", 1, "0000:05:00.1", 3, "0xa751e848");
    tree.put("mlx5_2/device/vpd", "\u{82}ConnectX-7 VA MLX:MN=MLNX:SMDL=SW_MNG");
    tree.port("mlx5_3", 1, "0000:03:00.2", 4, "0xa751ec48");
    tree.put("mlx5_3/device/physfn", "");
    tree.port("renamed", 1, "0000:03:00.0", 1, "0xa751e848");
    tree.port("renamed", 2, "0000:03:00.0", 1, "0xa751e848");
    tree.port("smi1", 1, "0000:04:00.0", 5, "");
    let roles: Vec<_> = tree.reader().read().ports.iter().map(|port| port.role).collect();
    use PortRole::{Data, NvlinkBridge, Plane, VirtualFunction};
    assert_eq!(roles, [Data, NvlinkBridge, NvlinkBridge, Plane, Plane, Plane, VirtualFunction]);
}

#[test]
fn a_bridge_is_known_once_its_product_data_can_be_opened() {
    let tree = Tree::new();
    tree.port("mlx5_0", 1, "0000:05:00.0", 1, "");
    let mut reader = tree.reader();
    assert_eq!(reader.read().ports[0].role, PortRole::Data);
    tree.put("mlx5_0/device/vpd", "SMDL=SW_MNG");
    assert_eq!(reader.read().ports[0].role, PortRole::NvlinkBridge);
    tree.put("mlx5_0/device/vpd", "");
    assert_eq!(reader.read().ports[0].role, PortRole::NvlinkBridge, "it is read only once");
}

#[test]
fn the_quick_look_sees_states_and_devices() {
    let tree = Tree::new();
    let mut reader = tree.reader();
    assert_eq!(reader.read(), Rdma::default(), "no RDMA driver is no error");
    tree.port("mlx5_0", 1, "0000:03:00.0", 1, "");
    assert!(reader.has_changed());
    reader.read();
    assert!(!reader.has_changed());
    tree.put("mlx5_0/ports/1/state", "1: DOWN");
    assert!(reader.has_changed());
}

#[test]
fn one_bad_file_spoils_only_itself_and_devices_can_be_ignored() {
    let tree = Tree::new();
    tree.port("mlx5_0", 1, "0000:03:00.0", 1, "");
    tree.put("mlx5_0/ports/1/rate/inside", "");
    tree.put("mlx5_0/ports/1/gids/0", "fe80:0000:0000:000\u{e9}0:");
    tree.port("mlx5_1", 1, "0000:04:00.0", 2, "");
    let mut reader = tree.reader();
    reader.config.ignore = vec!["0000:04:00.0".into()];
    let Rdma { ports, errors } = reader.read();
    assert!(matches!(&ports[..], [port] if port.state == PortState::Active));
    assert!(matches!(&errors[..], [error] if error.contains("mlx5_0/ports/1/rate")), "{errors:?}");
}

#[test]
fn rates_read_in_every_spelling() {
    for (text, shown) in [
        ("2.5 Gb/sec (1X SDR)", "1xSDR"),
        ("10 Gb/sec (4X)", "4xSDR"),
        ("40 Gb/sec (4X FDR10)", "4xFDR10"),
        ("1600 Gb/sec (4X GDR)", "4x???"),
        ("", "0x???"),
    ] {
        assert_eq!(rate(text).to_string(), shown);
    }
}

#[test]
#[ignore = "needs the captures: tests/peers/captures/run"]
fn captured_trees_read_without_error() {
    let shared = std::env::var_os("TOPOFLEET_SHARED").expect("TOPOFLEET_SHARED names the captures");
    for (name, ports) in [("gpud-h100", 9), ("hwloc-32em64t", 1), ("node_exporter", 3)] {
        let root = Path::new(&shared).join("data/sysfs").join(name);
        let rdma = Reader::new(Config { root, ..Config::default() }).read();
        assert_eq!((rdma.ports.len(), rdma.errors), (ports, vec![]), "{name}");
        assert!(rdma.ports.iter().all(|port| port.rate.megabits().is_some()), "{name}");
    }
}
