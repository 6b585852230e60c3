//! What a plan knows of nodes that come and go with a cloud's instances.

use std::collections::{BTreeMap, BTreeSet};

use topofleet_common::{NodeName, report::Instance};

use super::{
    plan::{TopologyPlan, Working},
    survey::Survey,
};
use crate::model::{Layout, Ledger, NodeRecord, Topology};

/// Why a cloud's node is where it is, or has no place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Run {
    /// Its agent is connected, or a source lists it.
    Running,
    /// Nothing sees it, which in a cloud is no fault.
    Stopped,
}

/// `None` for a host that is not known to be a cloud's.
pub fn run_of(survey: &Survey, layout: &Layout, record: &NodeRecord, host: usize) -> Option<Run> {
    let instances = &survey.instances;
    let was_seen = instances.of(host).is_some() || layout.cloud_key(record).is_some();
    // A list that fails, as an empty one does, is older than an agent's silence.
    let source = instances.of(host).and_then(|seen| seen.source);
    let is_outdated = survey.agent(host).is_some()
        && source.is_some_and(|at| survey.sources[at].1.error.is_some());
    if (instances.is_listed(host) && !is_outdated) || survey.live_agent(host).is_some() {
        return was_seen.then_some(Run::Running);
    }
    let would_be_listed = || {
        !instances.listed_models.is_empty()
            && record.cables.is_empty()
            && instances.listed_models.contains(&survey.model(host))
    };
    let stopped = (was_seen || instances.on_demand.contains(&host) || would_be_listed())
        && survey.links_of(host).next().is_none()
        && instances.namesakes.iter().all(|(namesake, _)| *namesake != host);
    stopped.then_some(Run::Stopped)
}

impl Working {
    pub fn run_of(&self, host: usize) -> Option<Run> {
        run_of(&self.survey, &self.layout, &self.records[host], host)
    }

    /// Whether a finding about its cloud says why it has no place.
    pub fn is_explained_by_cloud(&self, host: usize) -> bool {
        let agent = self.survey.live_agent(host);
        self.run_of(host).is_some()
            || agent.is_some_and(|agent| agent.cloud().is_some())
            || self.survey.instances.namesakes.iter().any(|(namesake, _)| *namesake == host)
    }

    /// Whether its group is a cloud's.
    pub fn is_in_cloud(&self, host: usize) -> bool {
        self.layout.cloud_key(&self.records[host]).is_some()
    }

    /// `None` for a host whose place no cloud explains.
    pub(super) fn cloud_reason(&self, host: usize) -> Option<String> {
        let (run, seen) = (self.run_of(host)?, self.survey.instances.of(host));
        if self.places[host].is_none() {
            return Some(match (run, seen) {
                (Run::Running, Some(seen)) => {
                    format!("its cloud gives no place for {}", called(&seen.instance))
                }
                _ => "its instance is not running".into(),
            });
        }
        if !self.is_in_cloud(host) || self.places[host] != self.records[host].group {
            return None;
        }
        let Some(seen) = seen.filter(|it| run == Run::Running && !it.instance.path.is_empty())
        else {
            return Some("remembered: its cloud gives no place for it now".into());
        };
        let giver = seen.source.map_or("its metadata", |at| &self.survey.sources[at].0);
        let tiers =
            seen.instance.path.iter().map(|id| if id.is_empty() { "?" } else { id.as_str() });
        let tiers: Vec<_> = tiers.collect();
        Some(format!("{giver} puts {} in {}", called(&seen.instance), tiers.join(" / ")))
    }
}

fn called(instance: &Instance) -> String {
    instance.id.as_ref().map_or("it".into(), |id| format!("instance {id}"))
}

impl TopologyPlan {
    /// How many nodes of `before` have left the list of nodes because their instances have ended.
    pub fn scaled_in(&self, before: &Ledger) -> usize {
        let Working { survey, records, .. } = &self.working;
        if survey.hosts.iter().all(|host| host.scheduled) {
            return 0;
        }
        let ended = |name: &NodeName| {
            survey
                .host(name)
                .is_some_and(|host| !survey.hosts[host].scheduled && records[host].is_blank())
        };
        before.nodes.iter().filter(|(name, it)| before.layout.is_rented(it) && ended(name)).count()
    }

    /// Whether `published` locates only instances of a cloud, and none of them runs any more.
    pub fn is_scaled_to_zero(&self, published: &Topology, before: &Ledger) -> bool {
        let has_stopped = |name: &NodeName| {
            let run = self.working.survey.host(name).and_then(|host| self.working.run_of(host));
            before.nodes.get(name).is_some_and(|it| before.layout.is_rented(it))
                && run != Some(Run::Running)
        };
        let located = published.nodes.iter();
        let mut located =
            located.filter(|(_, it)| published.is_placed(it) || it.domain.is_some()).peekable();
        located.peek().is_some() && located.all(|(name, _)| has_stopped(name))
    }

    /// The node that each instance is, by the instance's ID. `None` for one that has a place and
    /// no node.
    pub fn instances(&self) -> BTreeMap<&str, Option<&NodeName>> {
        let Working { survey, records, .. } = &self.working;
        let listed = survey.sources.iter().flat_map(|(_, source)| &source.data.instances);
        let listed = listed.filter(|listed| !listed.instance.path.is_empty());
        let listed = listed.filter_map(|listed| Some((listed.instance.id.as_deref()?, None)));
        let hosts = survey.hosts.iter().zip(records).filter(|(host, _)| host.scheduled);
        let nodes =
            hosts.filter_map(|(host, it)| Some((it.instance.as_deref()?, Some(&host.name))));
        listed.chain(nodes).collect()
    }

    /// The clouds whose metadata agents report, such as `gcp`.
    pub fn metadata_services(&self) -> BTreeSet<&str> {
        let agents = self.working.survey.agents.iter();
        agents.filter_map(|agent| Some(agent.instance()?.scope.as_str())).collect()
    }
}
