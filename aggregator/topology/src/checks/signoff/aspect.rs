//! What a rack is signed off on, and whether the evidence can show it.

use topofleet_common::{NodeName, report::NvmlOutcome};

use crate::{
    checks::{plan::Named, view::View},
    infer::survey::Link,
    model::Kind,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aspect {
    /// Each is there, answers, and has a name and GUIDs of its own.
    Nodes,
    Gpus,
    Nvlink,
    Rails,
    Uplinks,
    Plan,
    Counters,
}

/// What the plans and the counters impact.
pub(super) struct Coverage<'a> {
    pub planned: Named,
    pub is_counted: &'a dyn Fn(&NodeName) -> bool,
}

impl Aspect {
    pub const ALL: [Self; 7] = [
        Self::Nodes,
        Self::Gpus,
        Self::Nvlink,
        Self::Rails,
        Self::Uplinks,
        Self::Plan,
        Self::Counters,
    ];

    /// `None` for a kind that says nothing of the hardware. A fault of the rails that names no node
    /// is one of the uplinks.
    pub(super) fn of(kind: Kind) -> Option<Self> {
        use Kind::*;
        Some(match kind {
            AgentSilent | AmbiguousName | DuplicateName | GuidConflict | NodeAbsent
            | ProbeFailed | UnplacedNode => Self::Nodes,
            MissingGpu | SlowPcie => Self::Gpus,
            DomainShort | DomainStraddlesPods | NvlinkFault => Self::Nvlink,
            Miscabled | MissingAdapter | MissingLink | MissingPlane | MissingSwitch
            | PortInactive | RailSwapped | SlowLink | UnansweredPort => Self::Rails,
            MissingUplink | UnevenUplinks => Self::Uplinks,
            PlanMismatch | PlanMissing => Self::Plan,
            LinkErrors | LinkFlapping => Self::Counters,
            _ => return None,
        })
    }

    pub(super) fn is_checked(self, view: &View, hosts: &[usize], coverage: &Coverage) -> bool {
        let (survey, working) = (view.survey, view.working);
        let of_host = |&host: &usize| {
            let mut links = survey.compute_links(host).peekable();
            match self {
                Self::Nodes => true,
                Self::Gpus => {
                    working.live_nvlink(host).is_some_and(|it| it.outcome == NvmlOutcome::Read)
                }
                Self::Nvlink => working.records[host].domain.is_some(),
                Self::Rails => {
                    // A partial source does not show which cables are missing.
                    let is_whole = |link: &Link| {
                        survey.switches[link.switch].surveyed || view.own_ports(host).is_some()
                    };
                    links.peek().is_some()
                        && links.all(|it| it.rate.megabits().is_some() && is_whole(it))
                }
                Self::Uplinks => {
                    let is_seen =
                        |leaf: usize| survey.switches[leaf].surveyed && view.tiers.total(leaf) > 0;
                    links.peek().is_some() && links.all(|link| is_seen(link.switch))
                }
                Self::Plan => {
                    let Named { hosts, switches } = &coverage.planned;
                    hosts.contains(&host)
                        || (links.peek().is_some() && links.all(|it| switches.contains(&it.switch)))
                }
                Self::Counters => view.live_report(host).is_some_and(|report| {
                    report.monitoring.as_ref().is_some_and(|it| it.counters)
                        && (coverage.is_counted)(&report.node)
                }),
            }
        };
        // A login node on the same leaves has no GPU to check.
        let is_own = |&&host: &&usize| {
            let machines = working.records[host].group.and_then(|group| view.machines.get(&group));
            machines.is_none_or(|it| it.includes(working, host))
        };
        hosts.iter().filter(is_own).all(of_host)
    }
}

/// No finding names a tray that a list of domains merely leaves out.
pub(super) fn trays_without_domain<'a>(view: &View<'a>, hosts: &[usize]) -> Vec<&'a NodeName> {
    let lacks = |&&host: &&usize| {
        let record = &view.working.records[host];
        let machines = record.group.and_then(|group| view.machines.get(&group));
        record.domain.is_none()
            && machines.is_some_and(|it| it.trays && it.includes(view.working, host))
    };
    hosts.iter().filter(lacks).map(|&host| view.name(host)).collect()
}
