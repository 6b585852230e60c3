//! Switches that are remembered and gone, or that a pod lacks beside its peers.

use super::{
    diagnosis::Diagnosis,
    remedies,
    view::{View, remembered_label},
};
use crate::{
    collections::{grouped, tally, usual},
    model::{
        Finding, Kind, Severity,
        ledger::{GroupId, GroupKind},
    },
    wording::{agree, counted, hosts, list},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    lost_switches(view, diagnosis);
    missing_chips(view, diagnosis);
}

fn lost_switches(view: &View, diagnosis: &mut Diagnosis) {
    // Without a complete source, a switch that nobody mentions may be fine.
    if !view.survey.switches.iter().any(|switch| switch.surveyed) {
        return;
    }
    remembered_switches(view, diagnosis);
    let groups = view.working.layout.groups.iter();
    let whole = groups.filter(|(id, group)| {
        group.kind == GroupKind::Cabled
            && !group.switches.is_empty()
            && view.present(**id).any(|switch| view.survey.switches[switch].surveyed)
    });
    let uppers = whole.filter(|(_, group)| group.tier > 0);
    for ids in grouped(uppers.map(|(id, group)| (group.tier, *id))).into_values() {
        lacking_spines(view, diagnosis, &ids);
    }
    stranded_cores(view, diagnosis);
}

/// Dead spines that no count shows, as when each of two pods has lost one.
fn stranded_cores(view: &View, diagnosis: &mut Diagnosis) {
    let tiers = &view.tiers;
    let cores = tiers.stranded.iter().filter_map(|&core| Some((tiers.as_upper[core]?, core)));
    for (family, cores) in grouped(cores) {
        let is_reported = |&spine: &usize| {
            tiers.total(spine) == 0
                || view.homes[spine].is_some_and(|pod| {
                    diagnosis.short_groups.contains(&pod) || diagnosis.has_lost_switch(view, pod)
                })
        };
        if tiers.families[family].lowers.iter().any(is_reported) {
            continue;
        }
        let spines = tally(cores.iter().flat_map(|&core| &view.survey.neighbours[core]).copied());
        let cores = view.labels(cores);
        let message = format!(
            "{} {} only {}, so another pod lacks {}",
            list(cores.clone()),
            agree(cores.len(), "reaches", "reach"),
            list(view.labels(spines.iter().map(|it| it.0))),
            agree(spines.len(), "a spine", "spines"),
        );
        let finding =
            Finding::new(Kind::MissingSwitch, Severity::Warning, message, remedies::SWITCH);
        diagnosis.found.push(finding.with_switches(cores));
    }
}

fn remembered_switches(view: &View, diagnosis: &mut Diagnosis) {
    let layout = &view.working.layout;
    let gone = |id: GroupId| {
        let switches = view.group(id).switches.iter();
        switches.filter(|switch| view.survey.switch(switch.guid).is_none()).collect::<Vec<_>>()
    };
    let dark = |id: GroupId| !gone(id).is_empty() && view.present(id).next().is_none();
    // What hangs from a dead group cannot be seen either, and is the same finding.
    let cause = |id| layout.path(id).skip(1).take_while(|&up| dark(up)).last().unwrap_or(id);
    let groups = layout.groups.iter().filter(|(_, group)| group.kind == GroupKind::Cabled);
    let losses = grouped(groups.flat_map(|(&id, _)| gone(id).into_iter().map(move |s| (id, s))));
    let losses = grouped(
        losses.into_iter().map(|(id, gone)| (if dark(id) { cause(id) } else { id }, (id, gone))),
    );

    let mut found = Vec::new();
    let mut missing = Vec::new();
    for (id, losses) in losses {
        let switches = losses.iter().flat_map(|loss| &loss.1);
        missing.extend(switches.clone().map(|switch| switch.guid));
        let labels: Vec<_> = switches.map(|switch| remembered_label(switch)).collect();
        let nodes = view
            .names(losses.iter().filter_map(|loss| view.members.get(&loss.0)).flatten().copied());
        let left = view.present(id).count();
        let effect = match (left, nodes.is_empty()) {
            (0, true) => "none of its switches is left".to_owned(),
            (0, false) => format!(
                "{} {} cut off or powered down",
                hosts(&nodes),
                agree(nodes.len(), "is", "are")
            ),
            (_, true) => format!("it runs on {}", counted(left, "switch")),
            (_, false) => format!(
                "{} {} on {}",
                hosts(&nodes),
                agree(nodes.len(), "runs", "run"),
                counted(left, "switch")
            ),
        };
        let (group, verb) = (view.group_name(id), agree(labels.len(), "is", "are"));
        let message = format!(
            "{} of group {group} {verb} no longer on the fabric; {effect}",
            list(labels.clone())
        );
        let severity = if left == 0 { Severity::Critical } else { Severity::Warning };
        found.push(
            Finding::new(Kind::MissingSwitch, severity, message, remedies::SWITCH)
                .with_nodes(nodes)
                .with_switches(labels),
        );
    }
    diagnosis.missing_switches.extend(missing);
    diagnosis.found.extend(found);
}

/// A pod with fewer spines than most pods, whose switches below have fewer uplinks too.
fn lacking_spines(view: &View, diagnosis: &mut Diagnosis, ids: &[GroupId]) {
    let profile = |id: GroupId| {
        let far = view.present(id).flat_map(|switch| &view.survey.neighbours[switch]);
        let below = far.filter(|&&far| {
            view.homes[far].is_some_and(|home| view.group(home).parent == Some(id))
        });
        let uplinks = tally(below).into_iter().map(|(_, cables)| cables);
        (
            view.group(id).switches.len(),
            usual(uplinks.clone()).unwrap_or(0),
            uplinks.min().unwrap_or(0),
        )
    };
    let profiles: Vec<_> = ids.iter().map(|&id| profile(id)).collect();
    let Some((spines, uplinks)) = usual(profiles.iter().map(|p| (p.0, p.1))) else { return };
    let most = profiles.iter().filter(|p| (p.0, p.1) == (spines, uplinks)).count() * 2 >= ids.len();
    for (&id, own) in ids.iter().zip(profiles) {
        let known = view.present(id).count() < own.0;
        // Under a root without switches, groups of one tier need not be of one kind.
        let comparable =
            view.group(id).parent.is_some_and(|up| !view.group(up).switches.is_empty());
        if most && own.0 < spines && own.0 * 2 > spines && own.2 < uplinks && comparable && !known {
            let message = format!(
                "group {} has {} where the other groups of its tier have {spines}",
                view.group_name(id),
                counted(own.0, "switch"),
            );
            let finding =
                Finding::new(Kind::MissingSwitch, Severity::Warning, message, remedies::SWITCH);
            diagnosis.found.push(finding.with_switches(view.labels(view.present(id))));
            diagnosis.short_groups.insert(id);
        }
    }
}

/// A chip is a plane of every cable on its switch.
fn missing_chips(view: &View, diagnosis: &mut Diagnosis) {
    let survey = view.survey;
    let planar = (0..survey.switches.len()).filter_map(|at| Some((at, survey.planes(at)?)));
    let Some(whole) = usual(planar.clone().map(|(_, chips)| chips)) else { return };
    for (switch, chips) in planar.filter(|&(_, chips)| chips < whole) {
        let lanes = survey.trunks_of(switch).map(|(.., rate)| rate.lanes);
        let lanes = lanes.chain(survey.links_on(switch).map(|link| link.rate.lanes));
        // A model with fewer chips has whole cables all the same.
        if usual(lanes).is_some_and(|lanes| usize::from(lanes) >= whole) {
            continue;
        }
        let label = survey.switch_label(switch);
        let message = format!(
            "{label} has {chips} of its {whole} chips, so each of its cables lacks a plane"
        );
        let nodes = survey.links_on(switch).filter(|it| it.compute).filter_map(|it| it.host);
        let finding =
            Finding::new(Kind::MissingSwitch, Severity::Warning, message, remedies::SWITCH);
        diagnosis.found.push(finding.with_nodes(view.names(nodes)).with_switches([label]));
        diagnosis.short_of_chips.insert(switch);
    }
}
