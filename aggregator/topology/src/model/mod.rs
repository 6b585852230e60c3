//! The data that goes into the inference, that it remembers, and that comes out.

mod block_sizes;
mod cabling_plan;
mod evidence;
mod finding;
mod kind;
mod layout_parts;
pub(crate) mod ledger;
pub(crate) mod naming;
pub(crate) mod panel;
mod reduce;
pub(crate) mod seed;
pub(crate) mod settings;
mod timers;
mod topology;
mod uplinks;

pub use block_sizes::BlockSizes;
pub use cabling_plan::{
    CablingPlan, Network, PlanBuilder, PlanSource, PlannedCable, PlannedDevice, PlannedEnd,
    Position, Role, WrittenEnd,
};
pub use evidence::{
    Agent, Evidence, ListedInstance, ScheduledNode, Source, SourceData, Tray, TrayKey,
};
pub use finding::{End, Finding, Move, Place, Severity, Subject};
pub use kind::Kind;
pub use layout_parts::LayoutPart;
pub use ledger::{Layout, Ledger, NodeRecord};
pub use seed::{SeedBlock, SeedSwitch, changed_names};
pub use settings::{ComputePorts, DomainScope, GroupName, Nodes, Pattern, Settings};
pub use topology::{Block, Group, Placement, Topology, UNPLACED};
pub use uplinks::{Pull, Uplinks};
