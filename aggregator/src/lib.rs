//! The aggregator: a pure [`core`], and the I/O around it. Start at [`serve`].
#![forbid(unsafe_code)]

pub mod api;
pub mod cli;
pub mod clock;
pub mod config;
pub mod core;
pub mod engines;
pub mod export;
pub mod fence;
pub mod fleet;
pub mod serve;
pub mod sources;
pub mod standby;
pub mod store;

/// How agents, sources and engines reach the core.
pub type Events = tokio::sync::mpsc::Sender<core::Event>;
