//! Evidence, a ledger and the time go in; a tree, blocks, findings and the next ledger come out.
//! Nothing here does I/O or reads a clock. Start at [`Plan::new`].
#![forbid(unsafe_code)]

pub mod diff;
mod evidence;
mod explain;
mod finding;
pub mod hostlist;
pub mod kubernetes;
mod ledger;
pub mod picture;
mod plan;
mod settings;
pub mod slurm;
mod topology;

pub use evidence::{Agent, Evidence, ScheduledNode, Source, SourceData, Tray, TrayKey};
pub use explain::{FabricSummary, NodeDetail, PortDetail};
pub use finding::{Finding, Kind, Severity};
pub use ledger::{Layout, Ledger, NodeRecord, SeedBlock, SeedSwitch};
pub use plan::{Hold, Plan};
pub use settings::Settings;
pub use topology::{Block, Group, Placement, Topology, UNPLACED};
