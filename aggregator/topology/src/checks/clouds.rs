//! Cloud nodes that have no place, or that have stopped. Most of that is how a cloud works, and no fault.

use super::{diagnosis::Diagnosis, remedies, view::View};
use crate::{
    collections::grouped,
    infer::{clouds::Run, plan::SILENCE_GRACE},
    model::{Finding, Kind, Severity},
    wording::{agree, hosts, list},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    failed_metadata(view, diagnosis);
    namesakes(view, diagnosis);
    let working = view.working;
    let states = view.scheduled().filter(|host| !working.off_fabric.contains(host));
    let states = states
        .filter_map(|host| Some(((working.run_of(host)?, working.places[host].is_some()), host)));
    for (state, batch) in grouped(states) {
        let (kind, what, remedy) = match state {
            (Run::Running, true) => continue,
            (Run::Running, false) => (
                Kind::UnplacedNode,
                "no place from the cloud, and in the group `unplaced`",
                "Nothing, for a machine type that has none. Otherwise check the cloud's section of \
                 clouds.md: AWS and Nscale need a [[cloud]] source.",
            ),
            (Run::Stopped, false) => (
                Kind::UnplacedNode,
                "no running instance, and in the group `unplaced`",
                "Nothing, if it is powered down. Otherwise check that its name is its instance's, or \
                 start topofleet-agent on it.",
            ),
            (Run::Stopped, true) => (
                Kind::NodeAbsent,
                "out of sight, as when an instance is stopped; the last place stands",
                "Nothing, if it is powered down: it takes its new place when it starts. Otherwise run \
                 `topofleet-agent check` on it.",
            ),
        };
        let since = |host: usize| view.survey.agent(host)?.silent_since;
        let is_a_blip =
            |host: &usize| since(*host).is_some_and(|at| working.now.since(at) < SILENCE_GRACE);
        let nodes = view
            .names(batch.into_iter().filter(|host| kind != Kind::NodeAbsent || !is_a_blip(host)));
        if !nodes.is_empty() {
            let message = format!("{}: {what}", hosts(&nodes));
            diagnosis
                .found
                .push(Finding::new(kind, Severity::Info, message, remedy).with_nodes(nodes));
        }
    }
}

fn failed_metadata(view: &View, diagnosis: &mut Diagnosis) {
    let error = |host| Some((view.survey.live_agent(host)?.cloud()?.error.as_ref()?, host));
    for (error, batch) in grouped(view.scheduled().filter_map(error)) {
        let nodes = view.names(batch);
        let message = format!(
            "the {} of {} cannot read {} cloud's metadata: {error}",
            agree(nodes.len(), "agent", "agents"),
            hosts(&nodes),
            agree(nodes.len(), "its", "their"),
        );
        // Not a failed probe, which would mark a node as unfit for jobs.
        let finding = Finding::new(Kind::SourceFailed, Severity::Warning, message, remedies::AGENT);
        diagnosis.found.push(finding.with_nodes(nodes));
    }
}

fn namesakes(view: &View, diagnosis: &mut Diagnosis) {
    let namesakes = view.survey.instances.namesakes.iter();
    for (host, ids) in namesakes.filter(|(host, _)| view.survey.hosts[*host].scheduled) {
        let message = format!(
            "the instances {} are all called {}, and topofleet does not guess between them",
            list(ids.iter().cloned()),
            view.name(*host)
        );
        let remedy = "Rename all but one, or run topofleet-agent with [cloud] on the right one.";
        let finding = Finding::new(Kind::AmbiguousName, Severity::Warning, message, remedy);
        diagnosis.found.push(finding.with_nodes(view.names([*host])));
    }
}
