//! Works out what is wrong, with no cabling plan: by comparing each part with its peers, and with
//! what the ledger remembers of it. One cause makes one finding.

mod absence;
mod clouds;
mod clues;
mod crossed_rails;
mod diagnosis;
mod domains;
mod gaps;
mod gpus;
mod identity;
mod machines;
mod name_map;
mod norm;
mod nvlink;
mod placement;
mod plan;
mod ports;
mod racks;
mod rail_order;
mod rails;
mod remedies;
mod replug;
mod signoff;
mod sources;
mod speeds;
mod switches;
mod tiers;
mod unanswered;
mod unnamed;
mod uplinks;
mod view;

use diagnosis::Diagnosis;
pub use signoff::{Aspect, Capacity, Failure, GroupUplinks, RackSignoff, Signoff, Task};
use view::View;

use crate::{infer::TopologyPlan, model::Finding};

/// The order matters: a missing switch or a shared name explains what later checks would report.
const CHECKS: &[fn(&View, &mut Diagnosis)] = &[
    switches::check,
    identity::check,
    rails::check,
    unnamed::check,
    name_map::check,
    absence::check,
    unanswered::check,
    uplinks::check,
    speeds::check,
    nvlink::check,
    ports::check,
    gpus::check,
    domains::check,
    sources::check,
    placement::check,
    clouds::check,
    plan::check,
];

impl TopologyPlan {
    /// Everything wrong with the cabling, the domains, the agents and the sources, worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let view = View::new(self);
        let mut diagnosis =
            Diagnosis { found: self.working.remarks.clone(), ..Diagnosis::default() };
        CHECKS.iter().for_each(|check| check(&view, &mut diagnosis));
        Finding::collate(&mut diagnosis.found);
        diagnosis.found
    }
}
