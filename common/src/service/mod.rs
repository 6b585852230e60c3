//! What both daemons need from their host.

mod backoff;
pub mod command;
pub mod config;
mod file;
pub mod log;
pub mod manual;
mod secret;
mod signals;
pub mod systemd;

pub use backoff::{Backoff, backoff, jitter};
pub use file::{
    PRIVATE, PUBLIC, create_private_dir, mode_of_copy, write_if_allowed, write_if_changed,
};
pub use log::{printable, printable_json};
pub use secret::Secret;
pub use signals::{Signal, Signals};
