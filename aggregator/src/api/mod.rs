//! The HTTP side of the daemon.

mod config;

pub use config::Config;
