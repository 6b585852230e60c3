//! Probes one GPU node and keeps the aggregator told.

mod agent;
pub mod cli;
mod cloud;
mod config;
mod counters;
mod health;
pub mod heap;
mod host;
pub mod infiniband;
mod limits;
pub mod link;
pub mod lldp;
mod neighbours;
pub mod nvml;
mod pci;
mod rdma;
mod rescan;
mod sysfs;

pub use agent::{Agent, report};
pub use config::Config;
pub use rescan::Rescan;
