//! What the checks have found so far, and the causes that later ones need not report again.

use foldhash::{HashMap, HashSet};
use topofleet_common::{Guid, cabling::Port};

use super::view::View;
use crate::{
    collections::grouped,
    model::{Finding, ledger::GroupId},
};

/// When more groups than this are affected, the cause is not in any of them.
const MOST_GROUPS: usize = 8;

#[derive(Default)]
pub struct Diagnosis {
    pub found: Vec<Finding>,
    pub missing_switches: HashSet<Guid>,
    /// XDR switches that have lost a chip, and so a plane of every cable.
    pub short_of_chips: HashSet<usize>,
    /// Switch ports whose adapter is gone from its node, although an older source may show it.
    pub vacated: HashSet<(Guid, Port)>,
    /// Switch ports whose adapter gave no name or no answer, each with the host that lacks that cable.
    pub owners: HashMap<(usize, Port), usize>,
    /// Upper groups that lack a switch beside their peers.
    pub short_groups: HashSet<GroupId>,
    /// Hosts whose name several machines use.
    pub namesakes: HashSet<usize>,
}

impl Diagnosis {
    /// Whether one of the group's remembered switches has been reported missing.
    pub fn has_lost_switch(&self, view: &View, group: GroupId) -> bool {
        view.group(group).switches.iter().any(|it| self.missing_switches.contains(&it.guid))
    }

    /// Splits hosts by leaf group, unless too many groups are affected. Hosts behind dead switches
    /// are left out.
    pub fn by_rack(&self, view: &View, hosts: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
        let cut_off = |host: &usize| {
            let cables = &view.working.records[*host].cables;
            !cables.is_empty()
                && cables.iter().all(|cable| self.missing_switches.contains(&cable.switch))
        };
        let hosts = hosts.filter(|host| !cut_off(host));
        let racks = grouped(hosts.map(|host| (view.working.records[host].group, host)));
        let racks: Vec<_> = racks.into_values().collect();
        if racks.len() > MOST_GROUPS { vec![racks.concat()] } else { racks }
    }
}
