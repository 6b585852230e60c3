//! The aggregator: the I/O around `topofleet-topology`. Start at [`serve`], then [`reconcile`].
#![forbid(unsafe_code)]

pub mod api;
pub mod cli;
pub mod clock;
pub mod config;
pub mod engines;
pub mod event;
pub mod export;
pub mod fleet;
pub mod known;
pub mod reconcile;
pub mod serve;
pub mod sources;
pub mod store;
