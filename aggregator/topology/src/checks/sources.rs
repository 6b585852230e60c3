//! Sources that have failed, that the agents contradict, or that name no known node.

use super::{diagnosis::Diagnosis, view::View};
use crate::{
    collections::grouped,
    infer::{Strangers, plan::DISPUTE_GRACE},
    model::{Finding, Kind, Severity, Subject},
    wording::{hosts, list},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    failed_sources(view, diagnosis);
    disputed_cables(view, diagnosis);
    disputed_domains(view, diagnosis);
    unknown_names(view, diagnosis);
}

fn failed_sources(view: &View, diagnosis: &mut Diagnosis) {
    for (name, source) in &view.survey.sources {
        let empty = source.data.cabling.switches.is_empty()
            && source.data.trays.is_empty()
            && source.data.instances.is_empty();
        let message = match &source.error {
            Some(error) if empty => format!("{name} failed: {error}"),
            Some(error) => format!("{name} failed, and its last good data stands: {error}"),
            None if source.data.cabling.partial => format!(
                "{name} shows only part of its fabric, so missing cables are not reported \
                 from it"
            ),
            None => continue,
        };
        let severity = if source.error.is_some() { Severity::Warning } else { Severity::Info };
        let remedy = "Mend the source, then run `topofleet rescan`.";
        diagnosis.found.push(
            Finding::new(Kind::SourceFailed, severity, message, remedy)
                .about([Subject::Source(name.into())]),
        );
    }
}

fn disputed_cables(view: &View, diagnosis: &mut Diagnosis) {
    let survey = view.survey;
    let lasting = survey.disputes.iter().filter_map(|[own, other]| {
        let agent = survey.reporter(own)?;
        let host = survey.host(&agent.node).filter(|&host| survey.hosts[host].scheduled)?;
        let lasting = view.working.now.since(agent.ports_changed_at) >= DISPUTE_GRACE;
        lasting.then(|| (survey.witness(other).0, (host, own, other)))
    });
    for (source, mut cables) in grouped(lasting) {
        cables.sort_by_key(|(host, own, _)| (*host, own.guid));
        let each = cables.iter().map(|(host, own, other)| {
            format!(
                "{} is in {} (not {})",
                view.adapter(*host, own),
                view.socket(own),
                view.socket(other)
            )
        });
        let message = format!(
            "agents contradict {source}: they say that {}; a connected agent's word counts",
            list(each)
        );
        let remedy = "Refresh the source, then run `topofleet rescan`.";
        let finding = Finding::new(Kind::SourceDisagrees, Severity::Warning, message, remedy)
            .with_nodes(view.names(cables.iter().map(|cable| cable.0)))
            .with_switches(
                view.labels(cables.iter().flat_map(|cable| [cable.1.switch, cable.2.switch])),
            )
            .about([Subject::Source(source.into())]);
        diagnosis.found.push(finding);
    }
}

fn disputed_domains(view: &View, diagnosis: &mut Diagnosis) {
    let answers = &view.working.answers;
    let scheduled =
        answers.contradicted.iter().filter(|(host, _)| view.survey.hosts[*host].scheduled);
    for ((source, domain), batch) in
        grouped(scheduled.map(|(host, said)| ((said.source, said.domain()), *host)))
    {
        let source = source.map_or("a source", |at| &view.survey.sources[at].0);
        let place =
            domain.map_or("no NVLink domain".into(), |domain| format!("NVLink domain {domain}"));
        let nodes = view.names(batch);
        let message = format!(
            "{source} puts {} in {place}, and NVML does not; NVML's answer counts",
            hosts(&nodes)
        );
        let remedy = "Refresh the source. If it is right, the GPUs need a reset to join their new \
             partition.";
        diagnosis.found.push(
            Finding::new(Kind::SourceDisagrees, Severity::Warning, message, remedy)
                .with_nodes(nodes)
                .about([Subject::Source(source.into())]),
        );
    }
}

/// A name that fits no node is a mistyped one only if some node lacks an answer.
fn unknown_names(view: &View, diagnosis: &mut Diagnosis) {
    for Strangers { source, names, only } in view.plan.strangers() {
        let unanswered =
            view.scheduled().filter(|&host| view.working.answers.of_host[host].is_none());
        let unanswered = view.names(unanswered);
        let mut message =
            format!("{source} gives a domain to {}, and no node has such a name", hosts(names));
        if !unanswered.is_empty() {
            message += &format!("; nothing tells the domain of {}", hosts(&unanswered));
        }
        let severity =
            if only || !unanswered.is_empty() { Severity::Warning } else { Severity::Info };
        let remedy =
            "Correct the names in the source. A node that is off or not yet cabled needs nothing.";
        let finding = Finding::new(Kind::UnknownName, severity, message, remedy);
        diagnosis.found.push(finding.about([Subject::Source(source.into())]));
    }
}
