//! Cables between switches that are missing, uneven or in the wrong pod.

mod compare;
mod cut_off;
mod report;
mod strays;

pub use cut_off::cabled_like;
use foldhash::HashSet;

use super::{diagnosis::Diagnosis, remedies, view::View};
use crate::{
    collections::grouped,
    infer::tree::uplink_counts,
    model::{Finding, Kind, Severity, ledger::GroupKind},
    wording::list,
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let (survey, tiers) = (view.survey, &view.tiers);
    let mut reported = HashSet::from_iter(cut_off::check(view, diagnosis));
    let straddlers = straddlers(view);
    let mut deviations = Vec::new();
    for family in &tiers.families {
        if family.group.is_some_and(|group| diagnosis.short_groups.contains(&group))
            || !family.uppers.iter().any(|&switch| survey.switches[switch].surveyed)
        {
            continue;
        }
        // Whatever hangs from another leaf, or was never looked at, has no uplinks to judge.
        let is_judged = |&switch: &usize| {
            let leads_only_down =
                || survey.neighbours[switch].iter().all(|&far| tiers.leads_up(far, switch));
            survey.switches[switch].surveyed
                && !straddlers.contains(&switch)
                && !reported.contains(&switch)
                && (tiers.total(switch) > 0 || leads_only_down())
        };
        let lowers: Vec<_> = family.lowers.iter().copied().filter(is_judged).collect();
        let mut found = compare::compare(view, family, &lowers);
        if family.group.is_some_and(|group| diagnosis.has_lost_switch(view, group)) {
            found.deviations.retain(|deviation| !deviation.short.is_empty());
            found.short_planes.clear();
        }
        for plane in found.short_planes {
            diagnosis.found.push(report::short_plane(view, family, &plane));
            reported.extend(plane);
        }
        deviations.append(&mut found.deviations);
    }
    reported.extend(deviations.iter().map(|deviation| deviation.switch));
    deviations.sort_by_key(|deviation| (tiers.tier(deviation.switch), deviation.switch));
    strays::check(view, diagnosis, &mut deviations, &straddlers);
    report::missing_uplinks(view, diagnosis, deviations);
    remembered_uplinks(view, diagnosis, &reported);
}

/// Where many switches reach into a second pod, as on a director's line cards, that is the design.
/// Crossed cables are one here and one there.
fn straddlers(view: &View) -> HashSet<usize> {
    let tiers = &view.tiers;
    let hung =
        (0..tiers.as_lower.len()).filter(|&at| tiers.as_lower[at].and(view.homes[at]).is_some());
    let foreign = |at: usize| {
        view.survey.neighbours[at].iter().filter(|&&far| strays::is_foreign(view, at, far)).count()
    };
    let straddlers: HashSet<_> = hung.clone().filter(|&at| foreign(at) > 0).collect();
    let leaves = hung.filter(|&at| tiers.tier(at) == Some(0)).count();
    let several = straddlers.iter().filter(|&&at| foreign(at) > 1).count();
    let many = straddlers.len() > 2 && straddlers.len() * 5 >= leaves;
    let by_design = many && (several * 2 >= straddlers.len() || straddlers.len() * 2 > leaves);
    if by_design { straddlers } else { HashSet::default() }
}

/// Losses that no comparison shows: every switch lost alike, or the fabric has no top tier.
fn remembered_uplinks(view: &View, diagnosis: &mut Diagnosis, reported: &HashSet<usize>) {
    let survey = view.survey;
    let groups = view.working.layout.groups.iter();
    let hung = groups.filter(|(_, group)| group.kind == GroupKind::Cabled && !group.parent_assumed);
    let families = grouped(hung.filter_map(|(id, group)| Some((group.parent?, *id))));
    let live = uplink_counts(&view.working.layout, survey, &view.homes);
    for (&parent, children) in &families {
        let family = || children.iter().chain([&parent]);
        let lateral = view.group(parent).switches.is_empty();
        let mut suspects = family().filter(|&&id| lateral || id == parent);
        let surveyed = family()
            .flat_map(|&id| view.present(id))
            .any(|switch| survey.switches[switch].surveyed);
        if !surveyed || suspects.any(|&id| diagnosis.has_lost_switch(view, id)) {
            continue;
        }
        let records = children
            .iter()
            .flat_map(|&id| &view.group(id).switches)
            .filter(|r| r.short_since.is_some());
        let short =
            records.filter_map(|record| Some((survey.switch(record.guid)?, record.uplinks)));
        let short: Vec<_> = short.filter(|(switch, _)| !reported.contains(switch)).collect();
        if short.is_empty() {
            continue;
        }
        let each = short.iter().map(|&(switch, had)| {
            format!("{} has {} of its {had} uplinks", survey.switch_label(switch), live[switch])
        });
        let cut_off = short.iter().any(|&(switch, _)| live[switch] == 0);
        let severity = if cut_off { Severity::Critical } else { Severity::Warning };
        let finding = Finding::new(Kind::MissingUplink, severity, list(each), remedies::UPLINK);
        diagnosis
            .found
            .push(finding.with_switches(view.labels(short.into_iter().map(|entry| entry.0))));
    }
}
