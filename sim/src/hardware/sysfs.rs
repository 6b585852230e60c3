//! A node's sysfs tree, as far as RDMA and the machine's identity go.

use std::{fs, io, os::unix::fs::symlink, path::Path};

use topofleet_common::{
    Guid,
    report::{LinkLayer, NodeReport, PortState, RdmaPort},
};

use super::replace;
use crate::model::Node;

pub fn write(node: &Node, report: &NodeReport, root: &Path) -> io::Result<()> {
    let dmi_uuid = node.host().dmi_uuid.unwrap_or_default();
    write_lines(&root.join("class/dmi/id"), [("product_uuid", dmi_uuid.to_string())])?;
    for (rail, port) in report.rdma.iter().flat_map(|rdma| &rdma.ports).enumerate() {
        let device = root.join("class/infiniband").join(&*port.device);
        let guid = colons(port.node_guid);
        write_lines(&device.join("ports/1"), port_files(port))?;
        write_lines(
            &device,
            [
                ("node_guid", guid.clone()),
                ("sys_image_guid", guid),
                ("node_type", "1: CA".into()),
                ("node_desc", node.description(rail).into()),
            ],
        )?;
        write_pci_function(port, root, &device)?;
    }
    Ok(())
}

fn port_files(port: &RdmaPort) -> [(&'static str, String); 8] {
    let (state, physical_state) = match port.state {
        PortState::Active => ("4: ACTIVE", "5: LinkUp"),
        _ => ("1: DOWN", "2: Polling"),
    };
    let (link_layer, no_lid, capabilities) = match port.link_layer {
        LinkLayer::Ethernet => ("Ethernet", 0, "0x00010000"),
        _ => ("InfiniBand", 0xffff, "0xa751e848"),
    };
    let gigabits = port.rate.megabits().unwrap_or_default() / 1000;
    [
        ("lid", format!("{:#x}", port.lid.unwrap_or(no_lid))),
        ("sm_lid", format!("{:#x}", port.sm_lid.unwrap_or_default())),
        ("state", state.into()),
        ("phys_state", physical_state.into()),
        ("rate", format!("{gigabits} Gb/sec ({}X {})", port.rate.lanes, port.rate.speed.name())),
        ("link_layer", link_layer.into()),
        ("cap_mask", capabilities.into()),
        ("gids/0", format!("fe80:0000:0000:0000:{}", colons(port.port_guid))),
    ]
}

/// The PCI function that both the RDMA device and its network interface link to.
fn write_pci_function(port: &RdmaPort, root: &Path, device: &Path) -> io::Result<()> {
    let (Some(address), Some(interface)) = (&port.pci_address, &port.interface) else {
        return Ok(());
    };
    let function = format!("devices/pci0000:00/{address}");
    let uevent = format!("DRIVER=mlx5_core\nPCI_ID=15B3:1021\nPCI_SLOT_NAME={address}");
    let dev_port = format!("net/{interface}/dev_port");
    write_lines(&root.join(&function), [("uevent", uevent), (&dev_port, "0".into())])?;
    if port.link_layer == LinkLayer::Ethernet {
        write_lines(device, [("ports/1/gid_attrs/ndevs/0", interface.to_string())])?;
    }
    for folder in [device, &root.join("class/net").join(&**interface)] {
        let link = folder.join("device");
        if !link.is_symlink() {
            fs::create_dir_all(folder)?;
            symlink(Path::new("../../..").join(&function), link)?;
        }
    }
    Ok(())
}

fn write_lines<const N: usize>(folder: &Path, files: [(&str, String); N]) -> io::Result<()> {
    files
        .into_iter()
        .try_for_each(|(name, line)| replace(&folder.join(name), (line + "\n").as_bytes()))
}

fn colons(guid: Option<Guid>) -> String {
    let hex = format!("{:016x}", guid.unwrap_or_default().0);
    [&hex[..4], &hex[4..8], &hex[8..12], &hex[12..]].join(":")
}
