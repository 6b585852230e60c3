//! The aggregator: the I/O around `topofleet-topology`.
#![forbid(unsafe_code)]

pub mod api;
pub mod cli;
pub mod engines;
pub mod event;
pub mod fleet;
pub mod sources;
