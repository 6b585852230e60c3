//! Several heads that take turns, through etcd.
//!
//! Each has a state folder of its own. The leader's store commits to etcd before it commits to its
//! database ([`log`]), and the others apply those commits to theirs ([`follower`]). So a takeover is
//! an ordinary start. etcd alone decides who leads, and a [`crate::fence::Fence`] stops a head whose
//! lease is over.

mod board;
mod choice;
mod config;
mod etcd;
mod folder;
mod follower;
mod leader;
mod lease;
mod log;
mod position;
mod seal;
mod seat;
mod tidy;
mod view;

pub use config::Config;
pub use follower::Follower;
pub use leader::Term;
pub use view::{Link, Order, Role, View};

/// Also reads the secret and the certificates. It contacts nothing.
pub fn validate(config: &Config) -> anyhow::Result<()> {
    board::Board::new(config).map(drop)
}
