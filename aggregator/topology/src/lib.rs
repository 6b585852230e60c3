//! Evidence, a ledger and the time go in; a tree, blocks, findings and the next ledger come out.
//! Nothing here does I/O or reads a clock. Start at [`TopologyPlan::new`].
#![forbid(unsafe_code)]

mod checks;
mod collections;
pub mod health;
pub mod hostlist;
mod infer;
mod model;
mod output;
mod questions;
pub mod wording;

pub use checks::*;
pub use infer::*;
pub use model::*;
pub use output::*;
pub use questions::*;
