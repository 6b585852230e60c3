//! Whether the evidence about a node is current. A finding's presence alone does not tell: it also
//! goes when its node is switched off, and it stays when its source fails.

use std::collections::{BTreeMap, BTreeSet};

use topofleet_common::{
    NodeName, Timestamp,
    report::{PhysicalState, Rdma, RdmaPort},
};
use topofleet_topology::{Finding, Kind, NodeDetail, Subject};

use super::inputs::Inputs;
use crate::core::Content;

pub(super) struct Freshness<'a> {
    inputs: &'a Inputs<'a>,
    /// The sources whose data is an old one, because they fail, are stale, or have not been read
    /// since the start.
    outdated: BTreeMap<String, &'a Content>,
    partial: BTreeSet<String>,
}

impl<'a> Freshness<'a> {
    pub(super) fn new(inputs: &'a Inputs<'a>) -> Self {
        let inventory = inputs.inventory;
        let stale = inputs.findings.iter().filter(|finding| finding.kind == Kind::SourceStale);
        let stale: Vec<_> = stale.flat_map(|finding| &finding.subjects).collect();
        let (mut outdated, mut partial) = (BTreeMap::new(), BTreeSet::new());
        for (source, reading) in inventory.readings() {
            let name = source.to_string();
            if matches!(&reading.content, Content::Fabric(data) if data.cabling.partial) {
                partial.insert(name.clone());
            }
            if inventory.errors().contains_key(source)
                || inventory.confirmed_at(source).is_none()
                || stale.contains(&&Subject::Source(name.as_str().into()))
            {
                outdated.insert(name, &reading.content);
            }
        }
        Self { inputs, outdated, partial }
    }

    /// Why a finding that this node has had since `began` may be out of date.
    pub(super) fn fault_unconfirmed(
        &self,
        node: &NodeName,
        finding: &Finding,
        began: Timestamp,
    ) -> Option<String> {
        let Inputs { inventory, settings, plan, .. } = self.inputs;
        // One sweep can catch a node as it boots, so a second must show the same fault.
        let mut unrepeated = inventory
            .readings()
            .iter()
            .filter(|(source, _)| {
                settings.measures(source) && inventory.confirmed_at(source) <= Some(began)
            })
            .peekable();
        // A fault of the whole cluster names every node, and looking each up is slow.
        if self.outdated.is_empty() && inventory.awaited().is_empty() && unrepeated.peek().is_none()
        {
            return None;
        }
        let detail = plan.node(node.as_str())?;
        // A source can go on lacking a cable after the node's port has come back.
        let is_down = |port: &RdmaPort| {
            let mut ends = finding.cables().flatten();
            port.physical_state != PhysicalState::LinkUp
                && ends.any(|end| end.device == node.as_str() && end.port == port.name())
        };
        let agrees =
            |rdma: &Rdma| finding.cause() != Kind::MissingLink || rdma.ports.iter().any(is_down);
        if self.live_ports(&detail).is_some_and(agrees) {
            return None;
        }
        self.stale_evidence(&detail, finding.cause()).or_else(|| {
            let (source, _) = unrepeated.find(|(source, reading)| {
                self.rests_on(&detail, finding.cause(), &source.to_string(), &reading.content)
            })?;
            Some(format!("{source} has seen the fault only once"))
        })
    }

    /// Why a fault of this kind could be there with no finding.
    pub(super) fn recovery_unconfirmed(&self, node: &NodeName, kind: Kind) -> Option<String> {
        let Some(detail) = self.inputs.plan.node(node.as_str()) else {
            return Some("it is not in the topology".into());
        };
        let agent = detail.agent.as_ref().and_then(|it| self.inputs.plan.evidence().agents.get(it));
        let is_unprobed = |finding: &Finding| {
            finding.kind == Kind::ProbeFailed && finding.nodes.contains(&detail.name)
        };
        let partial = detail.ports.iter().find(|port| self.partial.contains(&port.source));
        if detail.absent_since.is_some() {
            Some("nothing sees the node".into())
        } else if agent.is_some_and(|agent| agent.silent_since.is_some()) {
            Some("its agent is silent".into())
        } else if is_of_gpus(kind) && self.inputs.findings.iter().any(is_unprobed) {
            Some("its agent cannot read its GPUs".into())
        } else if let Some(port) = partial.filter(|_| kind == Kind::MissingLink && agent.is_none())
        {
            Some(format!("{} shows only part of its fabric", port.source))
        } else {
            self.stale_evidence(&detail, kind).filter(|_| self.live_ports(&detail).is_none())
        }
    }

    /// What its agent sees now, which wins over every source.
    fn live_ports(&self, detail: &NodeDetail) -> Option<&Rdma> {
        let (evidence, name) = (self.inputs.plan.evidence(), detail.agent.as_ref()?);
        let is_old =
            self.inputs.inventory.awaited().contains(name) || evidence.saved_reports.contains(name);
        let agent = evidence.agents.get(name).filter(|it| !is_old && it.silent_since.is_none())?;
        agent.report.rdma.as_deref()
    }

    fn stale_evidence(&self, detail: &NodeDetail, kind: Kind) -> Option<String> {
        if detail.agent.as_ref().is_some_and(|it| self.inputs.inventory.awaited().contains(it)) {
            return Some("its agent has not reported since the start".into());
        }
        let mut outdated = self.outdated.iter();
        let (source, _) = outdated.find(|(name, it)| self.rests_on(detail, kind, name, it))?;
        Some(format!("{source} has no current data"))
    }

    /// Whether a finding of this kind on this node would rest on the source.
    fn rests_on(&self, detail: &NodeDetail, kind: Kind, source: &str, content: &Content) -> bool {
        let saved_reports = &self.inputs.plan.evidence().saved_reports;
        let mut cabled = detail.ports.iter().filter(|port| port.attached.is_some()).peekable();
        match content {
            Content::Reports(_) => {
                detail.agent.as_ref().is_some_and(|it| saved_reports.contains(it))
            }
            Content::Fabric(_) if is_of_gpus(kind) => {
                detail.domain_answer.as_ref().is_some_and(|(_, giver)| giver == source)
            }
            Content::Fabric(data) if cabled.peek().is_none() => !data.cabling.switches.is_empty(),
            _ => cabled.any(|port| port.source == source),
        }
    }
}

fn is_of_gpus(kind: Kind) -> bool {
    matches!(kind, Kind::NvlinkFault | Kind::MissingGpu)
}
