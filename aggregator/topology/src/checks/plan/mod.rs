//! Compares the fabric with the site's cabling plans.
//!
//! `rows` joins the plans, and `fabric` indexes what is plugged in. `devices`, `labels` and
//! `adapters` work out what the plans' names mean, and `compare` finds the cables that differ.
//! `mismatches` and `missing` make one finding of each cause, which `overlap` keeps the peer checks
//! from telling again.

mod adapters;
mod compare;
mod devices;
mod fabric;
mod fault;
mod labels;
mod mismatches;
mod missing;
mod overlap;
mod places;
mod remarks;
mod rows;

use topofleet_common::parallel;

use super::{diagnosis::Diagnosis, view::View};
use crate::{
    infer::{TopologyPlan, directory::Directory},
    model::Finding,
};

/// With or without a plan, it also gives every finding the panel labels of its ports.
pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let (evidence, found) = (&view.working.evidence, &mut diagnosis.found);
    if evidence.plans.is_empty() && found.iter().all(|finding| finding.ends().next().is_none()) {
        return;
    }
    let directory = Directory::new(view.survey, evidence);
    let mut places = places::Places::new(&directory);
    found.extend(remarks::failed_plans(evidence));
    if evidence.plans.values().any(|source| !source.plan.cables.is_empty()) {
        let (rows, fabric) = parallel::both(
            view.survey.hosts.len(),
            || rows::Rows::new(evidence),
            || fabric::Fabric::new(view, &directory),
        );
        let (mut faults, verdicts, notes) = compare::compare(&fabric, &rows, &mut places);
        overlap::leave_to_peers(view, found, &mut faults);
        let mut own = missing::findings(&faults, &places);
        own.extend(mismatches::findings(&faults, found, &places));
        overlap::drop_repeats(&fabric, &faults, &verdicts, &places, &mut own, found);
        found.extend(own);
        found.extend(remarks::findings(&notes, &places));
    }
    found.extend(remarks::left_out(evidence));
    found.iter_mut().for_each(|finding| places.annotate(finding));
}

impl TopologyPlan {
    /// Gives panel labels to findings that no check has made.
    pub fn label_ports(&self, findings: &mut [Finding]) {
        if !findings.is_empty() {
            let directory = Directory::new(&self.working.survey, &self.working.evidence);
            let places = places::Places::new(&directory);
            findings.iter_mut().for_each(|finding| places.annotate(finding));
        }
    }
}
