//! What a rack is signed off on, and whether the evidence can show it.

use foldhash::HashSet;
use topofleet_common::{NodeName, report::NvmlOutcome};

use crate::{checks::view::View, infer::survey::Link, model::Kind};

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

/// What the plans and the counters reach.
pub(super) struct Coverage<'a> {
    planned: HashSet<String>,
    is_counted: &'a dyn Fn(&NodeName) -> bool,
}

impl<'a> Coverage<'a> {
    pub fn new(view: &View, is_counted: &'a dyn Fn(&NodeName) -> bool) -> Self {
        let devices = view.working.evidence.plans.values().flat_map(|source| &source.plan.devices);
        Self { planned: devices.map(|device| short_name(&device.name)).collect(), is_counted }
    }
}

/// `gpu01` for `GPU01.hall mlx5_0`, and `leaf03` for `MF0;leaf03:MQM9700/U1`.
fn short_name(text: &str) -> String {
    text.trim_start_matches("MF0;").split([' ', '.', ':']).next().unwrap_or(text).to_lowercase()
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
                    let leaf = |link: &Link| short_name(&survey.switches[link.switch].name);
                    coverage.planned.contains(&short_name(view.name(host).as_str()))
                        || (links.peek().is_some()
                            && links.all(|it| coverage.planned.contains(&leaf(it))))
                }
                Self::Counters => view.live_report(host).is_some_and(|report| {
                    report.monitoring.as_ref().is_some_and(|it| it.counters)
                        && (coverage.is_counted)(&report.node)
                }),
            }
        };
        let is_own = |&&host: &&usize| {
            let machines = working.records[host].group.and_then(|group| view.machines.get(&group));
            machines.is_none_or(|it| it.includes(working, host))
        };
        // A login node on the same leaves has no GPU to check.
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
