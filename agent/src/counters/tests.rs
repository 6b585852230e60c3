use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;
use topofleet_common::{
    Guid,
    counters::Rise,
    report::{LinkLayer, PortRole, PortState, RdmaPort},
};

use super::*;

struct Node {
    root: TempDir,
    rdma: Rdma,
    reader: Reader,
    seen: LinkDowns,
}

impl Node {
    fn new(ports: &[(&str, PortRole, Option<&str>)]) -> Self {
        let port = |&(device, role, interface): &(&str, PortRole, Option<&str>)| RdmaPort {
            device: device.into(),
            port: 1,
            role,
            link_layer: interface.map_or(LinkLayer::InfiniBand, |_| LinkLayer::Ethernet),
            port_guid: Some(Guid(device.bytes().last().unwrap().into())),
            state: PortState::Active,
            interface: interface.map(Into::into),
            ..RdmaPort::default()
        };
        let root = TempDir::new().unwrap();
        let rdma = Rdma { ports: ports.iter().map(port).collect(), errors: Vec::new() };
        Self { reader: Reader::new(root.path()), root, rdma, seen: LinkDowns::default() }
    }

    fn write(&self, path: &str, value: impl ToString) {
        let path = self.root.path().join("class").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, value.to_string() + "\n").unwrap();
    }

    fn count(&self, device: &str, file: &str, value: impl ToString) {
        self.write(&format!("infiniband/{device}/ports/1/counters/{file}"), value);
    }

    /// Each port, or interface, with its rises.
    fn read(&mut self) -> Vec<(String, [u32; 6])> {
        let downs = std::mem::take(&mut self.seen.counts);
        let told = |(port, rise): (LocalPort, Rise)| match port {
            LocalPort::Rdma { name, interface } => (interface.unwrap_or(name).into(), rise.counts),
            LocalPort::Nvlink { .. } => unreachable!(),
        };
        self.reader.read(&self.rdma, &downs, Duration::ZERO).into_iter().map(told).collect()
    }
}

#[test]
fn planes_count_for_their_port_and_bridges_and_congestion_for_nothing() {
    use PortRole::{Data, NvlinkBridge, Plane};
    let mut node = Node::new(&[
        ("mlx5_0", Data, None),
        ("smi0", Plane, None),
        ("mlx5_1", NvlinkBridge, None),
        ("mlx5_2", Data, None),
    ]);
    let told = [1, 2].map(|round| {
        node.count("mlx5_0", "link_downed", round);
        node.count("smi0", "link_downed", round);
        node.count("smi0", "symbol_error", 70 * round);
        node.count("mlx5_1", "symbol_error", 70 * round);
        node.count("mlx5_2", "port_xmit_discards", 70 * round);
        node.count("mlx5_2", "symbol_error", "N/A (no PMA)");
        node.read()
    });
    assert_eq!(told, [vec![], vec![("mlx5_0".into(), [70, 0, 0, 0, 0, 1])]]);
}

#[test]
fn each_member_of_a_bond_is_a_cable_also_while_the_port_is_down() {
    let mut node = Node::new(&[("mlx5_bond_0", PortRole::Data, Some("bond0"))]);
    node.write("net/bond0/carrier_down_count", 0);
    for member in ["eth0", "eth1"] {
        symlink(member, node.root.path().join(format!("class/net/bond0/lower_{member}"))).unwrap();
    }
    let told = [1, 3].map(|round| {
        node.write("net/eth0/statistics/rx_crc_errors", 10 * round);
        node.write("net/eth1/carrier_changes", 2 * round + 1);
        let told = node.read();
        node.rdma.ports[0].state = PortState::Down;
        told
    });
    assert_eq!(
        told[1],
        [("eth0".into(), [0, 20, 0, 0, 0, 0]), ("eth1".into(), [0, 0, 0, 0, 0, 2])]
    );
}

#[test]
fn errors_of_a_link_that_trains_long_after_its_drop_are_not_told() {
    let mut node =
        Node::new(&[("mlx5_0", PortRole::Data, None), ("mlx5_bond_0", PortRole::Data, Some("b"))]);
    node.write("net/b/operstate", "up");
    for member in ["eth0", "eth1"] {
        symlink(member, node.root.path().join(format!("class/net/b/lower_{member}"))).unwrap();
    }
    let (up, down) = (["4: ACTIVE", "up"], ["1: DOWN", "down"]);
    let readings = [(up, 0, 0), (down, 1, 0), (down, 1, 3000), (up, 1, 9000), (up, 1, 9007)];
    let told = readings.map(|([state, operstate], drops, errors)| {
        node.write("infiniband/mlx5_0/ports/1/state", state);
        node.count("mlx5_0", "link_downed", drops);
        node.count("mlx5_0", "port_rcv_errors", errors);
        node.write("net/eth1/operstate", operstate);
        node.write("net/eth1/carrier_down_count", drops);
        node.write("net/eth1/statistics/rx_crc_errors", errors);
        node.read()
    });
    let both = |counts| vec![("mlx5_0".to_owned(), counts), ("eth1".to_owned(), counts)];
    assert_eq!(told, [vec![], both([0, 0, 0, 0, 0, 1]), vec![], vec![], both([0, 7, 0, 0, 0, 0])]);
}

#[test]
fn a_ports_state_stands_in_for_a_full_count_of_flaps() {
    let mut node = Node::new(&[("mlx5_0", PortRole::Data, None), ("mlx5_1", PortRole::Data, None)]);
    node.count("mlx5_0", "link_downed", 255);
    node.count("mlx5_1", "link_downed", 3);
    node.read();
    for state in [PortState::Active, PortState::Down, PortState::Init, PortState::Down] {
        node.rdma.ports.iter_mut().for_each(|port| port.state = state);
        node.seen.follow(&node.rdma);
    }
    assert_eq!(node.read(), [("mlx5_0".into(), [0, 0, 0, 0, 0, 2])]);
    assert_eq!(full(node.root.path(), &node.rdma), ["mlx5_0 link_downed"]);
}

#[tokio::test]
async fn frames_that_fail_with_no_symbol_error_are_not_this_cables() {
    let mut symbol_errors = ethtool::SymbolErrors::default();
    let mut attribute = async |statistics: &str| {
        let mut rise = Rise { counts: [0, 40, 0, 0, 0, 0], ..Rise::default() };
        let words = ["sh", "-c", &format!("printf '{statistics}'")].map(String::from);
        symbol_errors.attribute(&words, &"eth0".into(), &mut rise).await;
        [Counter::Symbol, Counter::Receive].map(|counter| rise.of(counter))
    };
    let mlx5 =
        |errors| format!("  rx_corrected_bits_phy: 9{errors}\n  rx_symbol_err_phy: {errors}");
    assert_eq!(attribute(&mlx5(7)).await, [0, 0]);
    assert_eq!(attribute(&mlx5(7)).await, [0, 0]);
    assert_eq!(attribute(&mlx5(900)).await, [40, 40]);
    assert_eq!(attribute("  rx_packets: 5").await, [0, 40], "another driver cannot tell");
}
