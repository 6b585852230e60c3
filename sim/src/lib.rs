//! Cluster models, and the stand-in hardware and servers that they yield. Start at [`Cluster`].
#![forbid(unsafe_code)]

pub mod hardware;
pub mod model;
pub mod servers;

pub use model::{Cluster, Spec};
