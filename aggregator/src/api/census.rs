//! The counts that take a pass over the cluster. They are made once for a snapshot, if asked for.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{
    model::{self, AgentState, Health},
    view::View,
};

/// Agents name their own versions, so the list, which is also a metric's label, needs a bound.
const MOST_VERSIONS: usize = 8;
const LONGEST_VERSION: usize = 40;

#[derive(Debug)]
pub struct Census {
    pub nodes: model::NodeCounts,
    pub agents: model::Agents,
    pub findings: model::FindingCounts,
    pub fabrics: Vec<model::Fabric>,
}

impl View<'_> {
    pub fn census(&self) -> Arc<Census> {
        let mut kept = self.app.census.lock();
        match &*kept {
            Some((generation, census)) if *generation == self.snapshot.generation => census.clone(),
            _ => kept.insert((self.snapshot.generation, Arc::new(self.take_census()))).1.clone(),
        }
    }

    fn take_census(&self) -> Census {
        let plan = &self.snapshot.plan;
        let (topology, health) = (&plan.topology, self.node_health());
        let mut nodes = model::NodeCounts { total: topology.nodes.len(), ..Default::default() };
        for (name, place) in &topology.nodes {
            nodes.unplaced += usize::from(!topology.is_placed(place));
            *match health.of(name) {
                Health::Ok => &mut nodes.ok,
                Health::Info => &mut nodes.info,
                Health::Warning => &mut nodes.warning,
                Health::Critical => &mut nodes.critical,
            } += 1;
        }
        let fabrics = plan.fabrics().into_iter().map(|fabric| model::Fabric {
            name: fabric.name,
            switches: fabric.switches,
            nodes: fabric.nodes,
            compute: fabric.compute,
        });
        let (agents, findings) = (self.count_agents(), self.count_findings());
        Census { nodes, agents, findings, fabrics: fabrics.collect() }
    }

    fn count_agents(&self) -> model::Agents {
        let (plan, connected) = (&self.snapshot.plan, &self.snapshot.connected);
        let known = &plan.evidence().agents;
        let mut tally = BTreeMap::<_, usize>::new();
        for host in known.values().filter_map(|agent| agent.report.host.as_ref()) {
            *tally.entry(host.agent_version.as_str()).or_default() += 1;
        }
        let mut commonest: Vec<_> = tally.into_iter().collect();
        commonest.sort_by_key(|&(_, count)| Reverse(count));
        let mut versions = BTreeMap::new();
        for (rank, (version, count)) in commonest.into_iter().enumerate() {
            let shown = rank < MOST_VERSIONS
                && version.len() <= LONGEST_VERSION
                && version.bytes().all(|byte| byte.is_ascii_graphic());
            *versions.entry(if shown { version } else { "other" }.to_owned()).or_default() += count;
        }
        let silent = known.keys().filter(|name| self.agent_state(Some(name)) == AgentState::Silent);
        model::Agents {
            connected: connected.len(),
            silent: silent.count(),
            never_seen: plan.node_states().filter(|node| node.agent.is_none()).count(),
            versions,
        }
    }

    fn count_findings(&self) -> model::FindingCounts {
        let mut tally = BTreeMap::<_, usize>::new();
        for finding in self.audible() {
            *tally.entry((Reverse(Health::from(finding.severity)), &finding.kind)).or_default() +=
                1;
        }
        let kinds: Vec<_> = tally
            .into_iter()
            .map(|((Reverse(severity), kind), count)| model::KindCount {
                kind: kind.to_string(),
                severity,
                count,
            })
            .collect();
        let [_, info, warning, critical] = Health::ALL.map(|severity| {
            kinds.iter().filter(|kind| kind.severity == severity).map(|kind| kind.count).sum()
        });
        let silenced = self.snapshot.findings.len() - info - warning - critical;
        model::FindingCounts { critical, warning, info, silenced, kinds }
    }
}
