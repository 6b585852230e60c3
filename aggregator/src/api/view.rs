//! One snapshot, in the API's terms.

use std::{collections::HashMap, sync::Arc};

use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::{
    End, Finding, Hold, hostlist, picture::worst_findings, same_cable, wording::counted,
};

use super::{
    App, Setup,
    access::Role,
    asked::Place,
    model::{self, AgentState, Health, Time},
};
use crate::core::{Silence, Snapshot};

pub struct View<'a> {
    pub app: &'a App,
    pub snapshot: Arc<Snapshot>,
    pub config: Arc<Setup>,
}

/// Each node's worst finding that counts. One that is cut off from the others is critical.
pub struct NodeHealth<'a>(HashMap<&'a NodeName, Health>);

impl NodeHealth<'_> {
    pub fn of(&self, node: &NodeName) -> Health {
        self.0.get(node).copied().unwrap_or(Health::Ok)
    }
}

impl<'a> View<'a> {
    pub fn of(app: &'a App) -> Self {
        Self { app, snapshot: app.handle.snapshot(), config: app.config.borrow().clone() }
    }

    pub fn time(&self, time: Timestamp) -> Time {
        self.app.handle.clock.to_wall(time).into()
    }

    /// The findings that are not silenced.
    pub fn audible(&self) -> impl Iterator<Item = &Finding> {
        self.snapshot.findings.iter().filter(|finding| !self.snapshot.is_silenced(finding))
    }

    /// The findings that blame a cable, silenced ones too.
    pub fn findings_on(&self, cable: &[End]) -> impl Iterator<Item = &Finding> {
        let findings = self.snapshot.findings.iter();
        findings.filter(|finding| finding.cables().any(|ends| same_cable(ends, cable)))
    }

    /// A silence stops the alarm, and does not make a sick node fit for a job.
    pub fn counts(&self, finding: &Finding) -> bool {
        finding.is_sickness() || !self.snapshot.is_silenced(finding)
    }

    pub fn node_health(&self) -> NodeHealth<'_> {
        let counted = self.snapshot.findings.iter().filter(|finding| self.counts(finding));
        let worst = worst_findings(counted).into_iter();
        let own = worst.map(|(node, finding)| (node, finding.severity.into()));
        let cut_off = self.snapshot.plan.nodes_cut_off(&self.snapshot.findings);
        NodeHealth(own.chain(cut_off.into_iter().map(|node| (node, Health::Critical))).collect())
    }

    pub fn finding(&self, finding: &Finding) -> model::Finding {
        let mut shown = model::Finding::from(finding);
        let silences = self.snapshot.silences.iter().filter(|silence| silence.matches(finding));
        // A silence can list every node, and cover a finding of each, so only this one's are shown.
        shown.silence = silences.max_by_key(|silence| silence.expires_at).map(|silence| {
            let nodes = if silence.nodes.is_empty() { &[][..] } else { &finding.nodes };
            let switches = if silence.switches.is_empty() { &[][..] } else { &finding.switches };
            self.silence_of(silence, nodes, switches)
        });
        shown.since = self.snapshot.began.get(&shown.id).map(|&time| self.time(time));
        shown
    }

    /// [`Self::finding`], for a question about some nodes.
    pub fn finding_at(&self, finding: &Finding, place: Place) -> model::Finding {
        model::Finding { above: place != Place::On, ..self.finding(finding) }
    }

    pub fn silence(&self, silence: &Silence) -> model::Silence {
        self.silence_of(silence, &silence.nodes, &silence.switches)
    }

    fn silence_of(
        &self,
        silence: &Silence,
        nodes: &[NodeName],
        switches: &[String],
    ) -> model::Silence {
        model::Silence {
            id: silence.id,
            kind: silence.kind.clone(),
            hostlist: hostlist::fold(nodes),
            switches: switches.into(),
            about: silence.subjects.iter().flatten().map(ToString::to_string).collect(),
            reason: silence.reason.clone(),
            created_at: self.time(silence.created_at),
            expires_at: self.time(silence.expires_at),
        }
    }

    /// `agent` is the name under which a node's agent reports, if one ever has.
    pub fn agent_state(&self, agent: Option<&NodeName>) -> AgentState {
        let never_left = |agent| {
            let known = self.snapshot.plan.evidence().agents.get(agent);
            known.is_some_and(|known| known.silent_since.is_none())
        };
        match agent {
            Some(agent) if self.snapshot.connected.contains_key(agent) => AgentState::Connected,
            Some(agent) if self.config.reads_reports && never_left(agent) => AgentState::FromFile,
            Some(_) => AgentState::Silent,
            None => AgentState::NeverSeen,
        }
    }

    pub fn status(&self, role: Role) -> model::Status {
        let (snapshot, census) = (&*self.snapshot, self.census());
        let topology = &snapshot.plan.topology;
        let hold = snapshot.awaiting_approval.then(|| self.hold());
        let worst = census.findings.kinds.first().map_or(Health::Ok, |kind| kind.severity);
        let sources = snapshot.sources.iter().map(|(name, source)| model::Source {
            name: name.to_string(),
            observed_at: source.observed_at.map(|time| self.time(time)),
            error: source.error.clone(),
            detail: source.detail.clone().filter(|_| role >= Role::Reader),
        });
        let engines = snapshot.engines.iter().map(|(name, engine)| model::Engine {
            name: name.to_string(),
            ok: engine.status.ok || engine.at.is_none(),
            applied: engine.status.applied,
            summary: engine.at.map_or("no result yet".into(), |_| engine.status.summary.clone()),
            reported_at: engine.at.map(|time| self.time(time)),
        });
        model::Status {
            health: if hold.is_some() || !snapshot.ready {
                worst.max(Health::Warning)
            } else {
                worst
            },
            ready: snapshot.ready,
            version: env!("CARGO_PKG_VERSION").into(),
            now: self.time(self.app.handle.clock.now()),
            started_at: self.time(snapshot.started_at),
            generation: snapshot.generation,
            revision: snapshot.published.as_ref().map(|revision| model::Published {
                number: revision.number,
                published_at: self.time(snapshot.published_at.unwrap_or(snapshot.started_at)),
            }),
            withheld: snapshot.withheld.clone(),
            hold,
            frozen: snapshot.frozen.as_ref().map(|freeze| model::Freeze {
                since: self.time(freeze.since),
                reason: freeze.reason.clone(),
            }),
            quarantine: snapshot.quarantine.as_ref().into(),
            standby: self.standby(),
            nodes: census.nodes.clone(),
            leaf_groups: (topology.groups.iter())
                .filter(|group| group.children.is_empty())
                .filter(|group| group.name != topofleet_topology::UNPLACED)
                .count(),
            domains: topology.blocks.iter().filter(|block| block.domain.is_some()).count(),
            block_size: topology.block_size,
            agents: census.agents.clone(),
            findings: census.findings.clone(),
            fabrics: census.fabrics.clone(),
            sources: sources.collect(),
            engines: engines.collect(),
        }
    }

    fn hold(&self) -> model::Hold {
        let (message, nodes) = match &self.snapshot.plan.hold {
            Some(Hold::FirstPublication { located, scheduled }) => {
                let count = format!("only {located} of {}", counted(*scheduled, "node"));
                (format!("The first publication awaits approval: {count} can be located."), &[][..])
            }
            Some(Hold::Moves { nodes }) => {
                let count = counted(nodes.len(), "node");
                (format!("Moving {count} in the tree awaits approval."), &nodes[..])
            }
            None => {
                let why = self.snapshot.withheld.as_deref().unwrap_or("it needs a second look");
                (format!("The next topology awaits approval: {why}."), &[][..])
            }
        };
        model::Hold { message, hostlist: hostlist::fold(nodes) }
    }
}
