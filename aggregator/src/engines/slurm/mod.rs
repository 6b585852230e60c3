//! Keeps a live Slurm current.
//!
//! The daemon owns one folder, which Slurm's configuration links to. Reading from Slurm needs no
//! privilege, so the daemon does all but the hook and the commands that change Slurm, which [`applier`] can
//! run in another process, as SlurmUser.

pub mod applier;
mod attempt;
mod config;
mod drains;
mod engine;
mod files;
mod folder;
pub mod job;
pub mod link;
mod mark;
mod paths;
mod publisher;
mod report;
mod scontrol;
mod site;
mod states;
mod window;

pub use config::{Apply, Config};
pub use drains::release_all;
pub use engine::run;
pub use files::{included_files, read_conf, read_topology, topology_in};
pub use paths::present_file;
pub use scontrol::Scontrol;
pub use site::preflight;
