//! Probes one GPU node and keeps the aggregator told.

pub mod link;
pub mod lldp;
