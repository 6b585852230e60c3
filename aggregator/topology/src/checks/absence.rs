//! Nodes and agents that have stopped answering.

use topofleet_common::cabling::Port;

use super::{diagnosis::Diagnosis, remedies, view::View};
use crate::{
    collections::grouped,
    infer::{clouds::Run, plan::SILENCE_GRACE},
    model::{Finding, Kind, Severity},
    wording::{agree, hosts},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    silent_agents(view, diagnosis);
    absent_nodes(view, diagnosis);
    unread_ports(view, diagnosis);
}

fn silent_agents(view: &View, diagnosis: &mut Diagnosis) {
    let is_stopped = |host| view.working.run_of(host) == Some(Run::Stopped);
    let since = |host: usize| view.survey.agent(host)?.silent_since.filter(|_| !is_stopped(host));
    let silent =
        |host: &usize| since(*host).is_some_and(|at| view.working.now.since(at) >= SILENCE_GRACE);
    for batch in diagnosis.by_rack(view, view.scheduled().filter(silent)) {
        let nodes = view.names(batch);
        let message = format!(
            "the {} of {} {} silent; the last report stands",
            agree(nodes.len(), "agent", "agents"),
            hosts(&nodes),
            agree(nodes.len(), "is", "are"),
        );
        let remedy = "If the node is up, run `topofleet-agent check` on it. If it is gone for good, \
             run `topofleet forget`.";
        diagnosis.found.push(
            Finding::new(Kind::AgentSilent, Severity::Warning, message, remedy).with_nodes(nodes),
        );
    }
}

/// For a node with an agent, its silence is the finding.
fn absent_nodes(view: &View, diagnosis: &mut Diagnosis) {
    let records = &view.working.records;
    let absent = |&host: &usize| {
        records[host].absent_since.is_some()
            && records[host].group.is_some()
            && view.survey.agent(host).is_none()
            && view.working.run_of(host).is_none()
    };
    // A node that hangs keeps its links.
    let (hung, absent): (Vec<_>, Vec<_>) = view
        .scheduled()
        .filter(absent)
        .partition(|&host| remembered_ports(view, host).any(|at| view.unanswered.contains(&at)));
    for host in hung {
        diagnosis.owners.extend(remembered_ports(view, host).map(|at| (at, host)));
    }
    for batch in diagnosis.by_rack(view, absent.into_iter()) {
        let nodes = view.names(batch.iter().copied());
        let finding = match &records[batch[0]].cables[..] {
            [cable] if batch.len() == 1 => {
                let (switch, port) =
                    (view.label_of(cable.switch), view.port_name(batch[0], cable.port));
                let message = format!(
                    "{}'s only cable, to {switch} port {port}, is dead, or the node is off",
                    nodes[0]
                );
                let finding = Finding::new(
                    Kind::MissingLink,
                    Severity::Warning,
                    message,
                    remedies::DEAD_CABLE,
                )
                .with_switches([switch])
                .about([view.lost_cable(
                    batch[0],
                    &cable.device,
                    Some(cable.switch),
                    Some(cable.port),
                )]);
                remedies::with_repairs(finding)
            }
            _ => {
                let lack = match batch.iter().any(|&host| !records[host].cables.is_empty()) {
                    true => "no live cable, as when powered off",
                    false => "no place in any source now",
                };
                let verb = agree(nodes.len(), "has", "have");
                let message = format!("{} {verb} {lack}", hosts(&nodes));
                let remedy = "A node keeps its place for the retention time. If it is gone for good, \
                     run `topofleet forget`.";
                Finding::new(Kind::NodeAbsent, Severity::Warning, message, remedy)
            }
        };
        diagnosis.found.push(finding.with_nodes(nodes));
    }
}

fn remembered_ports<'a>(
    view: &View<'a>,
    host: usize,
) -> impl Iterator<Item = (usize, Port)> + use<'a> {
    let (survey, cables) = (view.survey, view.working.records[host].cables.iter());
    cables.filter_map(|cable| Some((survey.switch(cable.switch)?, cable.port)))
}

fn unread_ports(view: &View, diagnosis: &mut Diagnosis) {
    let error = |host| Some((view.survey.live_agent(host)?.rdma()?.errors.first()?, host));
    for (error, batch) in grouped(view.scheduled().filter_map(error)) {
        let nodes = view.names(batch);
        let message = format!("not every RDMA port of {} could be read: {error}", hosts(&nodes));
        diagnosis.found.push(
            Finding::new(Kind::ProbeFailed, Severity::Warning, message, remedies::AGENT)
                .with_nodes(nodes),
        );
    }
}
