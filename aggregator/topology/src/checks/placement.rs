//! What the topology itself leaves open: unplaced nodes, assumptions and holds.

use super::{diagnosis::Diagnosis, view::View};
use crate::{
    infer::{Hold, blocks::misaligned, plan::Working},
    model::{Finding, Kind, Severity},
    wording::{agree, counted, hosts, list},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let Working { layout, records, places, .. } = view.working;
    unplaced_nodes(view, diagnosis);
    hold(view, diagnosis);
    unsure_of_compute(view, diagnosis);

    let assumed = layout.groups.iter().filter(|(_, group)| group.parent_assumed);
    let assumed: Vec<_> = assumed.map(|(id, _)| view.group_name(*id).clone()).collect();
    if !assumed.is_empty() {
        let message = format!(
            "nothing has seen the uplinks of {}, so one root is assumed above",
            list(assumed)
        );
        let remedy = "Add a source that sees the switches above the leaves, so that pods can be told \
             apart.";
        diagnosis.found.push(Finding::new(Kind::AssumedRoot, Severity::Info, message, remedy));
    }
    if misaligned(layout, records, places) {
        let message = "the blocks have outgrown their order: Slurm's larger blocks no longer follow \
             the pods";
        let remedy = "Run `topofleet repack` at a quiet time. It reorders the blocks and keeps their \
             names.";
        diagnosis.found.push(Finding::new(Kind::BlocksMisaligned, Severity::Info, message, remedy));
    }
}

fn unplaced_nodes(view: &View, diagnosis: &mut Diagnosis) {
    let Working { places, off_fabric, .. } = view.working;
    let unplaced =
        view.scheduled().filter(|host| places[*host].is_none() && !off_fabric.contains(host));
    let unplaced = unplaced.filter(|&host| !view.working.is_explained_by_cloud(host));
    let (elsewhere, unseen): (Vec<_>, Vec<_>) =
        unplaced.partition(|&host| view.survey.links_of(host).next().is_some());
    // With no list of nodes, storage servers are here too, and rightly have no place.
    let listed = view.working.evidence.scheduled.is_some();
    for (batch, why, warn) in [
        (unseen, "no cable in sight", true),
        (elsewhere, "cables only outside the compute fabric", listed),
    ] {
        if batch.is_empty() {
            continue;
        }
        let nodes = view.names(batch);
        let message = format!(
            "{} {} {why}, and {} in the group `unplaced`",
            hosts(&nodes),
            agree(nodes.len(), "has", "have"),
            agree(nodes.len(), "is", "are")
        );
        let remedy = "Start topofleet-agent on the node and check its cables, or add it to \
             `pin` or `off-fabric` in [topology]. Meanwhile it gets no labels, and Slurm takes `unplaced` for a real \
             leaf: give it a higher Weight there, or a partition of its own.";
        let severity = if warn { Severity::Warning } else { Severity::Info };
        diagnosis
            .found
            .push(Finding::new(Kind::UnplacedNode, severity, message, remedy).with_nodes(nodes));
    }
}

fn hold(view: &View, diagnosis: &mut Diagnosis) {
    let (message, nodes) = match &view.plan.hold {
        Some(Hold::FirstPublication { located, scheduled }) => (
            format!(
                "nothing is published yet: only {located} of {} {} located",
                counted(*scheduled, "node"),
                agree(*scheduled, "is", "are")
            ),
            Vec::new(),
        ),
        Some(Hold::Moves { nodes }) => (
            format!(
                "{} moved within minutes, so {} still shown in the old place",
                counted(nodes.len(), "node"),
                agree(nodes.len(), "it is", "they are")
            ),
            nodes.clone(),
        ),
        None => return,
    };
    let remedy = match view.plan.hold {
        Some(Hold::FirstPublication { located: 0, .. }) => {
            "Start the agents or add a source, and check that the scheduler's names for the \
             nodes match the hosts'."
        }
        _ => "Check that the evidence is right, then run `topofleet approve`.",
    };
    diagnosis.found.push(
        Finding::new(Kind::ApprovalNeeded, Severity::Warning, message, remedy).with_nodes(nodes),
    );
}

/// It names no node, since none is at fault.
fn unsure_of_compute(view: &View, diagnosis: &mut Diagnosis) {
    let unsure = &view.survey.choice.unsure;
    let Some(&first) = unsure.first() else { return };
    let links = view.survey.compute_links(first);
    let mut cables: Vec<_> =
        links.map(|it| format!("{} in {}", view.adapter(first, it), view.socket(it))).collect();
    cables.sort();
    let message = format!(
        "nothing tells which of their networks the GPUs of {} use, so all shape the tree: {}",
        hosts(view.names(unsure.iter().copied())),
        list(cables)
    );
    let remedy = "Name the GPUs' ports in the setting `topology.compute.devices`, or their switches in \
         `topology.compute.switches`.";
    diagnosis.found.push(Finding::new(
        Kind::ComputeFabricUnsure,
        Severity::Warning,
        message,
        remedy,
    ));
}
