//! From evidence and the ledger to a topology: the `survey` of the cables, the `tree`, the `blocks`.

mod assemble;
pub(crate) mod blocks;
mod clock;
pub(crate) mod clouds;
pub(crate) mod directory;
mod explain;
mod extent;
pub(crate) mod plan;
mod presence;
mod present;
mod reuse;
mod strangers;
pub(crate) mod survey;
pub(crate) mod tree;
mod wiring;

pub use explain::{FabricSummary, NodeDetail, NodeState, PortDetail};
pub use extent::Extent;
pub use plan::{Hold, TopologyPlan};
pub use reuse::Shortcuts;
pub use strangers::Strangers;
