//! Works out what is wrong, from a plan.

use std::time::Duration;

use crate::{Finding, Kind, Plan, Severity};

/// An agent and a source may differ for this long before it is a finding: sweeps take time.
pub const DISPUTE_GRACE: Duration = Duration::from_secs(10 * 60);

pub fn ignored_setting(message: String) -> Finding {
    let remedy = "Correct or remove the entry; `topofleet nodes` lists the groups.";
    Finding::new(Kind::new("setting-ignored"), Severity::Warning, message, remedy)
}

impl Plan {
    /// Everything wrong with the cabling, the domains, the agents and the sources, worst first.
    pub fn findings(&self) -> Vec<Finding> {
        self.working.remarks.clone()
    }
}
