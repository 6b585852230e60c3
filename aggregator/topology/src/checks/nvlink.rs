//! Trays that are unhealthy or out of their domain.

use topofleet_common::{DomainAnswer, report::NvmlOutcome};

use super::{diagnosis::Diagnosis, remedies, view::View};
use crate::{
    collections::{count_of, grouped, tally},
    model::{Finding, Kind, Severity, ledger::GroupId},
    wording::{hosts, list},
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let records = &view.working.records;
    let in_domain = tally(
        view.scheduled().filter(|&h| records[h].domain.is_some()).filter_map(|h| records[h].group),
    );
    let faults =
        view.scheduled().filter_map(|host| Some((fault_of(view, host, &in_domain)?, host)));
    for ((kind, severity, what), batch) in grouped(faults) {
        for batch in diagnosis.by_rack(view, batch.into_iter()) {
            let nodes = view.names(batch);
            let remedy = if kind == Kind::ProbeFailed { remedies::AGENT } else { remedies::NVLINK };
            let finding =
                Finding::new(kind, severity, format!("{}: {what}", hosts(&nodes)), remedy);
            diagnosis.found.push(finding.with_nodes(nodes));
        }
    }
}

/// `in_domain` counts the nodes of each leaf group that have a domain.
fn fault_of(
    view: &View,
    host: usize,
    in_domain: &[(GroupId, usize)],
) -> Option<(Kind, Severity, String)> {
    let record = &view.working.records[host];
    let said = view.working.answers.of_host[host].as_ref()?;
    if said.domain().is_some() && !view.working.has_gpu_fault(host) {
        return None;
    }
    let nvlink = view.working.live_nvlink(host);
    if said.source.is_none() && nvlink.is_none() {
        return None;
    }
    let faults = nvlink.map(|nvlink| nvlink.faults()).unwrap_or_default();
    let detail = nvlink.and_then(|nvlink| nvlink.detail.clone()).into_iter().chain(faults.clone());
    let detail = Some(list(detail))
        .filter(|text| !text.is_empty())
        .map(|text| format!(" ({text})"))
        .unwrap_or_default();
    // On a rack of NVL72 trays, the one without a domain is a fault; among HGX nodes it is not.
    let peers = record.group.map_or(0, |group| count_of(in_domain, &group));
    let expected = record.group.is_some_and(|group| {
        let like = view.members[&group]
            .iter()
            .filter(|&&peer| view.working.records[peer].domain.is_some());
        peers * 2 > view.members[&group].len()
            && like.take(4).any(|&peer| view.model(peer) == view.model(host))
    });
    let fault = |severity, what| Some((Kind::NvlinkFault, severity, what));
    match (&said.answer, &record.lost_domain) {
        (DomainAnswer::Member(_), _) => fault(Severity::Warning, list(faults)),
        (DomainAnswer::NoDomain(why), Some((domain, _))) if record.domain.is_some() => fault(
            Severity::Warning,
            format!(
                "{why}{detail}; after five minutes of this it leaves the block of domain {domain}"
            ),
        ),
        (DomainAnswer::NoDomain(why) | DomainAnswer::Unknown(why), Some((domain, _))) => fault(
            Severity::Critical,
            format!("{why}{detail}; it has left the block of domain {domain}"),
        ),
        (DomainAnswer::NoDomain(why), None) => {
            let broken = !faults.is_empty() || nvlink.is_some_and(|nvlink| nvlink.gpus_disagree());
            let severity = if broken { Severity::Critical } else { Severity::Warning };
            let note = if expected { ", unlike most nodes of its group" } else { "" };
            (broken || expected)
                .then(|| (Kind::NvlinkFault, severity, format!("{why}{detail}{note}")))
        }
        (DomainAnswer::Unknown(why), None) => {
            let outcome = nvlink.map(|nvlink| nvlink.outcome);
            let broken = matches!(
                outcome,
                Some(NvmlOutcome::TimedOut | NvmlOutcome::Failed | NvmlOutcome::DriverMismatch)
            );
            let stays = if record.domain.is_some() { "; its block stays" } else { "" };
            let what = format!("{why}{detail}{stays}");
            match outcome {
                Some(NvmlOutcome::Paused) => Some((Kind::ProbeFailed, Severity::Info, what)),
                _ if broken || expected || record.domain.is_some() || !faults.is_empty() => {
                    fault(Severity::Warning, what)
                }
                // A machine without GPUs has no driver either.
                _ => outcome.map(|_| (Kind::ProbeFailed, Severity::Info, what)),
            }
        }
    }
}
