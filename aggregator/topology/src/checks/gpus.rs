//! Nodes with fewer GPUs than their bus or their peers, or whose GPUs are slow to register.

use std::collections::BTreeMap;

use foldhash::HashSet;
use topofleet_common::report::{NodeReport, NvmlOutcome};

use super::{diagnosis::Diagnosis, remedies, view::View};
use crate::{
    collections::{grouped, usual},
    model::{Finding, Kind, Severity},
    wording::{counted, hosts},
};

const REMEDY: &str = "Drain the node, and look for the GPU with `lspci` and for an Xid in the kernel log. \
     Power-cycle the node; then have the GPU or the tray replaced.";

/// Comes after the check of NVLink, and adds what that has not explained.
pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let reports: Vec<_> = view.working.evidence.agents.values().map(|it| &it.report).collect();
    let report = |host: usize| -> Option<&NodeReport> {
        view.survey.live_agent(host).and(view.survey.hosts[host].agent).map(|at| reports[at])
    };
    let answers =
        view.scheduled().filter_map(|host| Some((host, report(host)?.nvlink.as_deref()?)));
    let product =
        |host: usize| report(host)?.nvlink.as_ref()?.gpus.iter().find_map(|it| it.name.as_ref());
    let registered: HashSet<_> = answers
        .clone()
        .filter(|(_, it)| it.has_registered())
        .map(|(host, _)| product(host))
        .collect();
    let reported: HashSet<_> = diagnosis
        .found
        .iter()
        .filter(|it| it.kind == Kind::NvlinkFault)
        .flat_map(|it| &it.nodes)
        .collect();

    let counted_gpus = answers
        .clone()
        .filter(|(_, it)| matches!(it.outcome, NvmlOutcome::Read | NvmlOutcome::NoGpu));
    // Servers of one rack can differ by design, and the trays of a domain cannot.
    let peers = grouped(counted_gpus.map(|(host, nvlink)| {
        let record = &view.working.records[host];
        let cluster = record.domain.as_ref().map(|domain| &domain.cluster);
        let build = || (record.group, view.model(host), record.cables.len());
        ((cluster, cluster.is_none().then(build)), (host, nvlink.gpus.len()))
    }));
    let mut short = BTreeMap::new();
    for ((cluster, _), peers) in peers {
        let counts = peers.iter().map(|peer| peer.1);
        let whole = if cluster.is_some() { counts.max() } else { usual(counts) }.unwrap_or(0);
        let Some(&(model, _)) = peers.iter().find(|peer| peer.1 == whole) else { continue };
        for &(host, count) in peers.iter().filter(|peer| peer.1 < whole) {
            if product(host).is_none_or(|own| Some(own) == product(model)) {
                short.insert(
                    host,
                    format!("{}, where its peers have {whole}", counted(count, "GPU")),
                );
            }
        }
    }
    let mut faults = Vec::new();
    for (host, nvlink) in answers {
        let on_the_bus = report(host).and_then(|it| nvlink.shortfall(it.pci.as_ref()?));
        let explained = nvlink.gpus.is_empty() && reported.contains(view.name(host));
        if let Some(what) = on_the_bus.or(short.remove(&host)).filter(|_| !explained) {
            faults.push(((Kind::MissingGpu, what, REMEDY), host));
        }
        if nvlink.is_registering()
            && registered.contains(&product(host))
            && !reported.contains(view.name(host))
        {
            let what = "its GPUs have not registered with the fabric manager, as its peers' have";
            faults.push(((Kind::NvlinkFault, what.into(), remedies::NVLINK), host));
        }
    }
    for ((kind, what, remedy), all) in grouped(faults) {
        for batch in diagnosis.by_rack(view, all.into_iter()) {
            let nodes = view.names(batch);
            let message = format!("{}: {what}", hosts(&nodes));
            let finding = Finding::new(kind, Severity::Warning, message, remedy);
            diagnosis.found.push(finding.with_nodes(nodes));
        }
    }
}
