//! What the aggregator decides. Inputs and the time go in, and effects come out.
//!
//! Nothing here touches a disk, a socket, a thread or a clock. The daemon and the simulation drive
//! [`State`]; the commands that work on files drive its [`Planner`].

mod alarms;
mod causes;
mod commands;
pub mod drains;
mod gate;
mod hook;
mod ids;
mod input;
mod inventory;
mod journal;
mod links;
mod parts;
mod planner;
pub mod quarantine;
mod record;
mod review;
mod settings;
mod settle;
mod snapshot;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod unconfirmed;

pub use commands::{Command, CommandError, Outcome};
pub use gate::{is_sudden_loss, locates_a_node};
pub use ids::{EngineId, FabricId, Scheduler, SourceId};
pub use input::{Effect, EngineStatus, Event, Input, Reporter, SlurmTarget, StoreFailure};
pub use inventory::{Content, Inventory, Reading, Unsaved};
pub use journal::{Episode, JournalChanges, StoredJournal};
pub use links::{Counters, LinkHistories, UnsavedLinks};
pub use planner::{Edit, Planner, Seed};
pub use record::{Checkpoint, Commit, Controls, Entry, Freeze, Mishap, Revision, Silence, Stored};
pub use settings::Settings;
pub use settle::Timing;
pub use snapshot::{EngineState, Snapshot, SourceState};
pub use state::State;
