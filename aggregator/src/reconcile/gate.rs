//! The reasons not to publish a plan.

use topofleet_common::Timestamp;
use topofleet_topology::{Finding, Hold, Kind, Plan, Severity, Topology};

use super::Reconciler;
use crate::{known::Known, store};

const PUBLICATION_WITHHELD: Kind = Kind::new("publication-withheld");

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Objection {
    /// These sources are still being read for the first time.
    Starting(Vec<String>),
    /// It is not known which nodes to schedule.
    NoNodeList,
    /// The plan would replace a topology with nothing.
    Empty,
    /// The first publication would lack these sources.
    Unheard(Vec<String>),
    /// The database was lost, and agents may still be on their way back.
    Recovering,
    /// The database and its spare were lost, so nothing says what was published.
    Forgotten,
    /// The plan's own hold, which is among its findings.
    FewLocated { located: usize, scheduled: usize },
}

impl Objection {
    pub(super) fn approvable(&self) -> bool {
        !matches!(
            self,
            Self::Starting(_)
                | Self::NoNodeList
                | Self::Empty
                | Self::FewLocated { located: 0, .. }
        )
    }

    pub(super) fn reason(&self) -> String {
        match self {
            Self::Starting(sources) => format!("reading {} for the first time", sources.join(", ")),
            Self::NoNodeList => "the list of nodes to schedule has not been read".into(),
            Self::Empty => "no source or agent locates any node to schedule".into(),
            Self::Unheard(sources) => format!("nothing has been read from {}", sources.join(", ")),
            Self::Recovering => "the database was lost, and agents are still reconnecting".into(),
            Self::Forgotten => "the record of what was published has been lost".into(),
            Self::FewLocated { located, scheduled } => {
                format!("only {located} of {scheduled} nodes are located")
            }
        }
    }

    pub(super) fn finding(&self) -> Option<Finding> {
        let remedy = match self {
            Self::Starting(_) | Self::FewLocated { .. } => return None,
            Self::NoNodeList => {
                "Mend the file or the engine that `topofleet status` shows as failed."
            }
            Self::Empty => {
                "Start the agents or add a source, and check that the names of the nodes to schedule match the hosts'."
            }
            Self::Unheard(_) => {
                "Mend what `topofleet status` shows as failed, or publish without it by `topofleet approve`."
            }
            Self::Recovering => {
                "Wait for the restart grace to end, or check `topofleet diff` and run `topofleet approve`."
            }
            Self::Forgotten => {
                "Restore a backup; or wait for the agents, compare the plan with the scheduler's file, and run `topofleet approve`."
            }
        };
        let message = format!("nothing new is published: {}", self.reason());
        Some(Finding::new(PUBLICATION_WITHHELD, Severity::Warning, message, remedy))
    }
}

/// Whether anything is known of where any node is.
pub fn locates_a_node(topology: &Topology) -> bool {
    topology.nodes.values().any(|place| topology.is_placed(place) || place.domain.is_some())
}

impl Reconciler {
    /// After this, a source that has never answered no longer holds up the others.
    pub(super) fn starting_ends(&self) -> Timestamp {
        self.configured_at + self.config.settle.longest
    }

    /// Those that `approve` cannot pass come first.
    pub(super) fn objection(
        &self,
        plan: &Plan,
        now: Timestamp,
        approved: bool,
    ) -> Option<Objection> {
        let Known { readings, errors, .. } = &self.known;
        let schedulers: Vec<_> =
            self.config.schedulers().into_iter().map(Known::scheduler).collect();
        let given_list = self.config.inputs.names_nodes();
        let needed = self.sources.iter().chain(schedulers.iter().filter(|_| !given_list));
        let unheard: Vec<_> =
            needed.filter(|name| !readings.contains_key(*name)).cloned().collect();
        let pending: Vec<_> =
            unheard.iter().filter(|name| !errors.contains_key(*name)).cloned().collect();
        let published = self.published.as_ref().map(|(revision, _)| &revision.topology);

        let has_given_list =
            || readings.values().any(|held| matches!(held.input, crate::known::Input::Nodes(_)));
        let lacks_list = match given_list {
            true => !has_given_list(),
            false => !schedulers.is_empty() && plan.evidence().scheduled.is_none(),
        };
        let lost_all = published.is_some_and(locates_a_node) && !locates_a_node(&plan.topology);

        if !pending.is_empty() && now < self.starting_ends() {
            Some(Objection::Starting(pending))
        } else if lacks_list {
            Some(Objection::NoNodeList)
        } else if plan.topology.nodes.is_empty() || lost_all {
            Some(Objection::Empty)
        } else if let Some(published) = published {
            let waits = self.recovering && self.grace_ends.is_some() && plan.topology != *published;
            (waits && !approved).then_some(Objection::Recovering)
        } else if !approved && !store::damaged_copies(&self.config.state_dir).is_empty() {
            Some(Objection::Forgotten)
        } else if !approved && !unheard.is_empty() {
            Some(Objection::Unheard(unheard))
        } else if let Some(Hold::FirstPublication { located, scheduled }) = plan.hold {
            Some(Objection::FewLocated { located, scheduled })
        } else {
            None
        }
    }
}
