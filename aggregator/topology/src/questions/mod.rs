//! What operators ask of a plan: who is under a fault or a switch, what a job's traffic crossed, and
//! which parts are new.

mod branches;
mod cables;
mod domains;
mod replacements;
mod span;
mod suspects;
mod switch;
mod uplinks;

pub use branches::Branches;
pub use cables::{LostCable, same_cable};
pub use replacements::{MissingParts, Part, PartId, Replacement, replaced_by_agents, replaced_in};
pub use span::{Level, Span, spans};
pub use suspects::{Exposure, Likelihood};
pub use switch::{Direction, Loss, SwitchCable, SwitchDetail};
