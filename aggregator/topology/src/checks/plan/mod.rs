//! Compares the fabric with the site's cabling plans.
//!
//! `rows` joins the plans, and `fabric` indexes what is plugged in. `targets` works out what the
//! plans' names mean, with `devices`, `labels` and `adapters`. `in_place` finds the rows that hold, and
//! `differences` describes the rest. `mismatches` and `missing` make one finding for each cause, and
//! `overlap` drops the findings of the other checks that say the same.

mod adapters;
mod devices;
mod differences;
mod fabric;
mod fault;
mod in_place;
mod labels;
mod mismatches;
mod missing;
mod overlap;
mod places;
mod remarks;
mod rows;
mod targets;

use foldhash::HashSet;
use topofleet_common::parallel;

use self::devices::Device;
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
        let mut notes = remarks::Notes::default();
        let targets = targets::Targets::new(&fabric, &rows, &mut notes);
        targets.locate(&mut places);
        let (in_place, rest) = in_place::InPlace::find(&targets);
        let mut faults = differences::describe(&targets, &in_place, rest, &mut places, &mut notes);
        overlap::leave_to_peers(view, found, &mut faults);
        let mut own = missing::findings(&faults, &places);
        own.extend(mismatches::findings(&faults, found, &places));
        overlap::drop_repeats(&fabric, &faults, &in_place, &places, &mut own, found);
        found.extend(own);
        found.extend(remarks::findings(&notes, &places));
    }
    found.extend(remarks::left_out(evidence));
    found.iter_mut().for_each(|finding| places.annotate(finding));
}

/// The hosts and the switches in sight that any plan names.
#[derive(Default)]
pub struct Named {
    pub hosts: HashSet<usize>,
    pub switches: HashSet<usize>,
}

impl Named {
    pub fn new(view: &View) -> Self {
        let (evidence, mut named) = (&view.working.evidence, Self::default());
        if evidence.plans.is_empty() {
            return named;
        }
        let directory = Directory::new(view.survey, evidence);
        let fabric = fabric::Fabric::new(view, &directory);
        for planned in evidence.plans.values().flat_map(|source| &source.plan.devices) {
            match devices::in_sight(&fabric, planned) {
                Some(Device::Host(host)) => named.hosts.extend(host.machine),
                Some(Device::Switch { at, .. }) => _ = named.switches.insert(at),
                _ => {}
            }
        }
        named
    }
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
