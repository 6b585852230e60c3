//! A node's RDMA ports, and the switch behind each.

use serde::{Deserialize, Serialize};

use crate::{Guid, Rate, SmolStr};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rdma {
    pub ports: Vec<RdmaPort>,
    /// What could not be read. `ports` may then be incomplete.
    pub errors: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaPort {
    pub device: SmolStr,
    pub port: u8,
    pub role: PortRole,
    pub link_layer: LinkLayer,
    pub node_guid: Option<Guid>,
    pub port_guid: Option<Guid>,
    pub lid: Option<u16>,
    pub sm_lid: Option<u16>,
    pub state: PortState,
    pub physical_state: PhysicalState,
    pub rate: Rate,
    pub pci_address: Option<SmolStr>,
    /// The network interface on this port.
    pub interface: Option<SmolStr>,
}

/// `mlx5_0`, or `mlx4_0:2` for a second port.
pub fn device_name(device: &str, port: u8) -> SmolStr {
    if port > 1 { format!("{device}:{port}").into() } else { device.into() }
}

impl RdmaPort {
    pub fn name(&self) -> SmolStr {
        device_name(&self.device, self.port)
    }

    /// For people. A device in switchdev mode spans a PCI function for each plane, and the node's
    /// tools know those by their interfaces.
    pub fn label(&self, all: &Rdma) -> String {
        let is_twin = |it: &Self| it.device == self.device && it.pci_address != self.pci_address;
        match self.interface.as_ref().filter(|_| all.ports.iter().any(is_twin)) {
            Some(interface) => format!("{} (the plane on {interface})", self.device),
            None => self.name().into(),
        }
    }

    /// Whether this is a port of the `smiN` device that stands for `whole`.
    pub fn is_plane_of(&self, whole: &Self) -> bool {
        let shares = |own: Option<Guid>, theirs| own.is_some() && own == theirs;
        self.role == PortRole::Plane
            && (shares(self.port_guid, whole.port_guid) || shares(self.node_guid, whole.node_guid))
    }

    pub fn can_sweep(&self) -> bool {
        (self.role, self.link_layer) == (PortRole::Data, LinkLayer::InfiniBand) && self.is_up()
    }

    /// Whether the link has trained, with or without a subnet manager.
    pub fn is_up(&self) -> bool {
        matches!(self.state, PortState::Init | PortState::Armed | PortState::Active)
    }
}

/// Only `Data` ports shape the topology.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PortRole {
    #[default]
    Data,
    /// A ConnectX-8 `smiN` port, which repeats a data port's GUID.
    Plane,
    /// Manages the NVLink switches of an HGX board.
    NvlinkBridge,
    VirtualFunction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    #[default]
    Unknown,
    InfiniBand,
    Ethernet,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PortState {
    #[default]
    Unknown,
    Down,
    Init,
    Armed,
    Active,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PhysicalState {
    #[default]
    Unknown,
    Sleep,
    Polling,
    Disabled,
    Training,
    LinkUp,
    ErrorRecovery,
    Test,
}

/// From a one-hop query on InfiniBand, and from LLDP on Ethernet.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbours {
    pub ports: Vec<Neighbour>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "NeighbourFields", try_from = "NeighbourFields")]
pub struct Neighbour {
    /// With `port`, names an [`RdmaPort`]. The members of a bond share both.
    pub device: SmolStr,
    pub port: u8,
    /// The physical interface, on Ethernet.
    pub interface: Option<SmolStr>,
    /// The far end, or why it is not known.
    pub attachment: Result<Attachment, String>,
}

/// A [`Neighbour`] as it is written: with an `error` beside the fact, as a GPU has.
#[derive(Serialize, Deserialize)]
struct NeighbourFields {
    device: SmolStr,
    port: u8,
    interface: Option<SmolStr>,
    attachment: Option<Attachment>,
    error: Option<String>,
}

impl From<Neighbour> for NeighbourFields {
    fn from(Neighbour { device, port, interface, attachment }: Neighbour) -> Self {
        let (attachment, error) = match attachment {
            Ok(attachment) => (Some(attachment), None),
            Err(error) => (None, Some(error)),
        };
        Self { device, port, interface, attachment, error }
    }
}

impl TryFrom<NeighbourFields> for Neighbour {
    type Error = &'static str;

    fn try_from(fields: NeighbourFields) -> Result<Self, Self::Error> {
        let NeighbourFields { device, port, interface, attachment, error } = fields;
        let attachment = match (attachment, error) {
            (Some(attachment), None) => Ok(attachment),
            (None, Some(error)) => Err(error),
            _ => return Err("a neighbour has either an `attachment` or an `error`"),
        };
        Ok(Self { device, port, interface, attachment })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// As in [`crate::cabling::Switch::guid`].
    pub switch: Guid,
    /// Untrusted text.
    pub description: SmolStr,
    /// The switch port's number or name.
    pub port: SmolStr,
}

/// What LLDP says of the neighbours beyond their names, which need not differ.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lldp {
    pub chassis: Vec<ChassisId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChassisId {
    /// With `switch`, names a [`Neighbour`] and its attachment.
    pub interface: SmolStr,
    pub switch: Guid,
    /// Untrusted text, usually a MAC address.
    pub id: SmolStr,
}
