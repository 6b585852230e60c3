//! A name map that has none of the cluster's GUIDs.

use topofleet_common::Guid;

use super::{diagnosis::Diagnosis, view::View};
use crate::{
    infer::TopologyPlan,
    model::{Evidence, Finding, Kind, Severity, Subject},
    wording::counted,
};

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    diagnosis.found.extend(view.plan.unmatched_name_map());
}

impl TopologyPlan {
    /// It is judged only once some source shows a whole fabric.
    pub fn unmatched_name_map(&self) -> Option<Finding> {
        let evidence = self.evidence();
        let mut cablings = evidence.sources.values().map(|source| &source.data.cabling);
        if evidence.name_map.is_empty()
            || cablings.all(|cabling| cabling.partial || cabling.switches.is_empty())
            || guids(evidence).any(|guid| evidence.name_map.contains_key(&guid))
        {
            return None;
        }
        let listed = counted(evidence.name_map.len(), "GUID");
        let message =
            format!("the name map has {listed}, and no adapter or switch has any of them");
        let remedy = "Check that the map is this cluster's, and that it has port or node GUIDs.";
        let finding = Finding::new(Kind::UnknownName, Severity::Warning, message, remedy);
        Some(finding.about([Subject::Setting("inputs.node-name-map".into())]))
    }
}

/// A sweep skips the ports that agents report, so theirs count too.
fn guids(evidence: &Evidence) -> impl Iterator<Item = Guid> {
    let cabled = evidence.sources.values().flat_map(|source| {
        let cabling = &source.data.cabling;
        let adapters = cabling.endpoints.iter().flat_map(|it| [it.guid, it.node_guid]);
        cabling.switches.iter().map(|switch| switch.guid).chain(adapters)
    });
    let reports = evidence.agents.values().filter_map(|agent| agent.report.rdma.as_ref());
    let ports = reports.flat_map(|rdma| &rdma.ports);
    cabled.chain(ports.flat_map(|port| [port.port_guid, port.node_guid]).flatten())
}
