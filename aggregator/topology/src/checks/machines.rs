//! Which leaf groups hold like machines, and so should be cabled alike.

use std::collections::BTreeMap;

use topofleet_common::SmolStr;

use crate::{collections::commonest, infer::plan::Working, model::ledger::GroupId};

/// What most nodes of a leaf group are.
#[derive(Clone)]
pub struct Machines {
    /// Groups whose machines seem alike have the same number.
    pub kind: usize,
    /// They are in NVLink domains.
    pub trays: bool,
    model: SmolStr,
    /// PCI device ids, if anything gives them.
    pub adapter: Option<u16>,
    gpu: Option<u16>,
}

impl Machines {
    fn of(working: &Working, hosts: &[usize]) -> Self {
        let survey = &working.survey;
        let links = hosts.iter().flat_map(|&host| survey.compute_links(host));
        let adapters = links.filter_map(|link| Some(survey.endpoint(link)?.device_id));
        let gpus = hosts.iter().filter_map(|&host| {
            let report = &working.evidence.agents.get(&survey.agent(host)?.node)?.report;
            Some(report.pci.as_ref()?.gpus.first()?.device_id)
        });
        let in_domains = hosts.iter().filter(|&&host| working.records[host].domain.is_some());
        Self {
            kind: 0,
            trays: in_domains.count() * 2 > hosts.len(),
            model: commonest(hosts.iter().map(|&host| survey.model(host))).unwrap_or_default().0,
            adapter: commonest(adapters.filter(|&id| id != 0)).map(|it| it.0),
            gpu: commonest(gpus).map(|it| it.0),
        }
    }

    /// Whether a node of the group is one of them, and not a login node on the same leaves.
    pub fn includes(&self, working: &Working, host: usize) -> bool {
        (self.trays && working.records[host].domain.is_some())
            || working.survey.model(host) == self.model
    }

    /// Trays are often named after their racks, so their names need not match.
    fn is_like(&self, other: &Self) -> bool {
        let agree = |one: Option<u16>, other| one.zip(other).is_none_or(|(a, b)| a == b);
        (self.model == other.model || (self.trays && other.trays))
            && agree(self.adapter, other.adapter)
            && agree(self.gpu, other.gpu)
    }
}

pub fn by_group(
    working: &Working,
    members: &BTreeMap<GroupId, Vec<usize>>,
) -> BTreeMap<GroupId, Machines> {
    let mut kinds = Vec::<Machines>::new();
    let classed = members.iter().map(|(&id, hosts)| {
        let own = Machines::of(working, hosts);
        let kind = kinds.iter().position(|other| other.is_like(&own)).unwrap_or_else(|| {
            kinds.push(own.clone());
            kinds.len() - 1
        });
        (id, Machines { kind, ..own })
    });
    classed.collect()
}
