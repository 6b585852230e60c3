//! Cluster models and stand-in hardware.

pub mod servers;
