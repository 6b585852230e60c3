//! All that the quarantine decides from.

use std::sync::Arc;

use topofleet_common::Timestamp;
use topofleet_topology::{Finding, TopologyPlan};

use crate::core::{Inventory, Settings, Silence};

pub struct Inputs<'a> {
    pub settings: &'a Settings,
    pub plan: &'a Arc<TopologyPlan>,
    pub findings: &'a [Finding],
    pub silences: &'a [Silence],
    pub inventory: &'a Inventory,
    /// Why no time counts, and no node is drained or released.
    pub paused: Option<String>,
    /// Whether the plan has all the evidence that has arrived.
    pub settled: bool,
    pub can_store: bool,
    pub now: Timestamp,
}
