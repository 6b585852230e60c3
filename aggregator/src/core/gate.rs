//! The reasons not to publish a plan.

use topofleet_common::{NodeName, report::RdmaPort};
use topofleet_topology::{Finding, Hold, Kind, Ledger, Severity, Topology, TopologyPlan};

use super::{Content, Inventory, Settings, SourceId};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Withheld {
    /// These sources are still being read for the first time.
    Starting(Vec<String>),
    /// It is not known which nodes to schedule.
    NoNodeList,
    /// The plan would replace a topology with nothing.
    Empty,
    /// The same, because a cloud's instances have all ended, which is no fault.
    ScaledToZero,
    /// The first publication would lack these sources.
    Unheard(Vec<String>),
    /// The database was lost, and agents may still be on their way back.
    Recovering,
    /// The database and its checkpoint were lost, so nothing says what was published.
    Forgotten,
    /// The database is a backup, and these have not been heard since.
    Restored(Vec<String>),
    /// A tray would leave its domain on its agent's word from before the restart.
    Reconnecting,
    /// The list of nodes, which may be half written, has lost many of those that are published.
    Shrunk { lost: usize, published: usize },
    /// The first publication would lack the domains of this source, which names no known node.
    Unmatched(String),
    /// The plan's own hold, which is among its findings.
    FewLocated { located: usize, scheduled: usize },
}

impl Withheld {
    pub(super) fn approvable(&self) -> bool {
        !matches!(
            self,
            Self::Starting(_)
                | Self::Reconnecting
                | Self::NoNodeList
                | Self::Empty
                | Self::ScaledToZero
                | Self::FewLocated { located: 0, .. }
        )
    }

    pub(super) fn reason(&self) -> String {
        match self {
            Self::Starting(sources) => format!("reading {} for the first time", sources.join(", ")),
            Self::NoNodeList => "the list of nodes to schedule has not been read".into(),
            Self::Empty => "no source or agent locates any node to schedule".into(),
            Self::ScaledToZero => "every instance that had a place has stopped or left".into(),
            Self::Unheard(sources) => format!("nothing has been read from {}", sources.join(", ")),
            Self::Recovering => "the database was lost, and agents are still reconnecting".into(),
            Self::Forgotten => "the record of what was published has been lost".into(),
            Self::Restored(awaited) => {
                format!("the state is a backup's, and awaits word from {}", awaited.join(", "))
            }
            Self::Reconnecting => "agents are still reconnecting".into(),
            Self::Shrunk { lost, published } => {
                format!("the list of nodes has lost {lost} of its {published}")
            }
            Self::Unmatched(source) => format!("{source} names no known node"),
            Self::FewLocated { located, scheduled } => {
                format!("only {located} of {scheduled} nodes are located")
            }
        }
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        let remedy = match self {
            Self::Starting(_) | Self::Reconnecting | Self::FewLocated { .. } => {
                return None;
            }
            Self::Shrunk { .. } => {
                "Mend the list; or, if they are meant to go, check `topofleet diff` and run `topofleet approve`."
            }
            Self::Unmatched(_) => {
                "Give it the nodes' names as `topofleet nodes` lists them, or publish without it by `topofleet approve`."
            }
            Self::NoNodeList => {
                "Mend the file or the engine that `topofleet status` shows as failed."
            }
            Self::Empty => {
                "Start the agents or add a source, and check that the names of the nodes to schedule match the hosts'."
            }
            Self::ScaledToZero => {
                "Nothing, if the cluster has scaled to zero. Otherwise check the list of nodes, or kubernetes.node-selector."
            }
            Self::Unheard(_) => {
                "Mend what `topofleet status` shows as failed, or publish without it by `topofleet approve`."
            }
            Self::Recovering => {
                "Wait for the restart grace to end, or check `topofleet diff` and run `topofleet approve`."
            }
            Self::Restored(_) => {
                "Mend the sources and let the agents reconnect; or check `topofleet diff FILE` with the scheduler's file, and run `topofleet approve`."
            }
            Self::Forgotten => {
                "Restore a backup; or wait for the agents, check `topofleet diff FILE` with the scheduler's file, and run `topofleet approve`."
            }
        };
        let message = format!("nothing new is published: {}", self.reason());
        let severity = if *self == Self::ScaledToZero { Severity::Info } else { Severity::Warning };
        Some(Finding::new(Kind::PublicationWithheld, severity, message, remedy))
    }
}

/// Whether a list of nodes has lost too many at once to be believed.
pub fn is_sudden_loss(lost: usize, of: usize) -> bool {
    lost >= 3 && lost * 4 > of
}

/// Whether anything is known of where any node is.
pub fn locates_a_node(topology: &Topology) -> bool {
    topology.nodes.values().any(|place| topology.locates(place))
}

/// What a plan is judged by.
pub(super) struct Gate<'a> {
    pub settings: &'a Settings,
    pub inventory: &'a Inventory,
    pub ledger: &'a Ledger,
    pub published: Option<&'a Topology>,
    /// Whether a source that has never answered still holds up the others.
    pub starting: bool,
    /// Whether the database was lost.
    pub recovering: bool,
    /// Whether agents have not had their time to come back since the start.
    pub in_grace: bool,
    /// Why the stored state cannot be trusted yet.
    pub unconfirmed: Option<Withheld>,
}

impl Gate<'_> {
    /// Reasons that `approve` cannot pass come first.
    pub(super) fn judge(&self, plan: &TopologyPlan, approved: bool) -> Option<Withheld> {
        let Self { settings, inventory, published, .. } = *self;
        let schedulers: Vec<_> = settings.schedulers().filter(|_| !settings.lists_nodes).collect();
        let needed = settings.sources.iter().filter(|it| !it.is_plan()).chain(&schedulers);
        let unheard = needed.filter(|source| !inventory.readings().contains_key(*source));
        let pending = unheard.clone().filter(|source| !inventory.errors().contains_key(*source));
        let (pending, unheard): (Vec<_>, Vec<_>) = (
            pending.map(SourceId::to_string).collect(),
            unheard.map(SourceId::to_string).collect(),
        );

        let lacks_list = match settings.lists_nodes {
            true => {
                !inventory.readings().values().any(|held| matches!(held.content, Content::Nodes(_)))
            }
            false => !schedulers.is_empty() && plan.evidence().scheduled.is_none(),
        };
        let lost_all = published.is_some_and(locates_a_node) && !locates_a_node(&plan.topology);

        if !pending.is_empty() && self.starting {
            Some(Withheld::Starting(pending))
        } else if lacks_list {
            Some(Withheld::NoNodeList)
        } else if plan.topology.nodes.is_empty() || lost_all {
            let is_idle = published.is_some_and(|it| plan.is_scaled_to_zero(it, self.ledger));
            Some(if is_idle { Withheld::ScaledToZero } else { Withheld::Empty })
        } else if self.unconfirmed.is_some() && !approved {
            self.unconfirmed.clone()
        } else if let Some(published) = published {
            self.judge_change(plan, published, approved)
        } else if !approved && !unheard.is_empty() {
            Some(Withheld::Unheard(unheard))
        } else if let Some(source) = plan.source_of_strangers().filter(|_| !approved) {
            Some(Withheld::Unmatched(source.into()))
        } else if let Some(Hold::FirstPublication { located, scheduled }) = plan.hold {
            Some(Withheld::FewLocated { located, scheduled })
        } else {
            None
        }
    }

    /// Whether a first revision would lack what the agents' first sweep is about to show.
    pub(super) fn awaits_sweep(&self, plan: &TopologyPlan) -> bool {
        let Self { settings, inventory, published, .. } = *self;
        let mut heard = inventory.readings().keys().chain(inventory.errors().keys());
        let sections = inventory.agents().values().filter_map(|agent| agent.report.rdma.as_ref());
        published.is_none()
            && settings.sweeps
            && !plan.knows_tiers()
            && !heard.any(|source| matches!(source, SourceId::Sweep(_)))
            && sections.flat_map(|rdma| &rdma.ports).any(RdmaPort::can_sweep)
    }

    fn judge_change(
        &self,
        plan: &TopologyPlan,
        published: &Topology,
        approved: bool,
    ) -> Option<Withheld> {
        let is_awaited = |node: &NodeName| {
            let agent = plan.node(node.as_str()).and_then(|detail| detail.agent);
            agent.is_some_and(|agent| self.inventory.awaited().contains(&agent))
        };
        let (before, after) = (published.nodes.len(), plan.topology.nodes.len());
        if self.in_grace && plan.left_domain.iter().any(is_awaited) {
            Some(Withheld::Reconnecting)
        } else if approved {
            None
        } else if self.recovering && self.in_grace && plan.topology != *published {
            Some(Withheld::Recovering)
        } else {
            let lost = before.saturating_sub(after + plan.scaled_in(self.ledger));
            let sudden = self.settings.list_is_a_file && is_sudden_loss(lost, before);
            sudden.then_some(Withheld::Shrunk { lost, published: before })
        }
    }
}
