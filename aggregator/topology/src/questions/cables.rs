//! Cables that should be there and are not, the findings on a cable, and who depends on one.

use topofleet_common::{Guid, NodeName, SmolStr, Timestamp};

use super::{SwitchCable, branches::label};
use crate::{
    infer::{TopologyPlan, directory::Directory},
    model::{End, Finding, Kind},
};

/// A node's cable that is not in sight.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LostCable {
    /// Empty if nothing names the adapter.
    pub device: SmolStr,
    pub guid: Option<Guid>,
    /// Its port is empty if any free one would do.
    pub far: End,
    pub dead_since: Option<Timestamp>,
}

/// Whether two accounts, either of which may lack an end or a port, are of one cable.
pub fn same_cable(one: &[End], other: &[End]) -> bool {
    let (fewer, more) = if one.len() <= other.len() { (one, other) } else { (other, one) };
    let fits = |a: &End, b: &End| {
        a.device == b.device && (a.port == b.port || a.port.is_empty() || b.port.is_empty())
    };
    fewer.iter().any(|end| !end.port.is_empty() && more.contains(end))
        && fewer.iter().all(|end| more.iter().any(|it| fits(end, it)))
}

fn absent_cables(findings: &[Finding]) -> impl Iterator<Item = &[End]> {
    use Kind::{MissingLink, MissingSwitch, MissingUplink, PlanMissing};
    let is_absence = |it: &&Finding| {
        matches!(it.cause(), MissingLink | MissingSwitch | MissingUplink | PlanMissing)
    };
    findings.iter().filter(is_absence).flat_map(Finding::cables)
}

impl TopologyPlan {
    /// Those that the ledger remembers, and those that only a finding knows from the node's peers or
    /// from a cabling plan.
    pub fn lost_cables(&self, node: &NodeName, findings: &[Finding]) -> Vec<LostCable> {
        let (survey, layout) = (&*self.working.survey, &self.working.layout);
        let Some(host) = survey.host(node) else { return Vec::new() };
        let live = survey.links_of(host);
        let is_live =
            |device: &str| !device.is_empty() && live.clone().any(|it| survey.device(it) == device);
        let records = self.working.records[host].cables.iter();
        let gone = records.filter(|record| live.clone().all(|link| link.guid != record.guid));
        // The members of a bond share a name, so an Ethernet cable is known by its identity alone.
        let gone = gone.filter(|record| record.guid.is_derived() || !is_live(&record.device));
        let mut lost = Vec::from_iter(gone.map(|record| {
            let mut remembered = layout.groups.values().flat_map(|group| &group.switches);
            let switch = (survey.switch(record.switch).map(|at| survey.switch_label(at)))
                .or_else(|| Some(label(survey, remembered.find(|it| it.guid == record.switch)?)))
                .unwrap_or_else(|| record.switch.to_string());
            let named = record.port_name.as_deref().map(SmolStr::new);
            LostCable {
                device: record.device.clone(),
                guid: Some(record.guid).filter(|guid| !guid.is_derived()),
                far: End::new(switch, named.unwrap_or_else(|| survey.port_name(record.port))),
                dead_since: record.dead_since,
            }
        }));
        for ends in absent_cables(findings) {
            let [own, far] = ends else { continue };
            let is_known = |it: &LostCable| match own.port.is_empty() {
                true => it.far.device == far.device,
                false => it.device == own.port,
            };
            if own.device == node.as_str() && !is_live(&own.port) && !lost.iter().any(is_known) {
                let (device, far) = (own.port.clone(), far.clone());
                lost.push(LostCable { device, guid: None, far, dead_since: None });
            }
        }
        lost
    }

    /// The cables that findings say a switch lacks, where they know its port.
    pub fn cables_lacking(&self, switch: &str, findings: &[Finding]) -> Vec<SwitchCable> {
        let branches = self.branches();
        let lacking = absent_cables(findings).filter_map(|ends| {
            let own = ends.iter().position(|end| end.device == switch && !end.port.is_empty())?;
            let far = ends.get(usize::from(own == 0))?.clone();
            let direction = branches.direction_by_name(switch, &far.device);
            Some(SwitchCable { port: ends[own].port.to_string(), far, direction, rate: None })
        });
        lacking.collect()
    }

    /// The node at its end, or those under the lower of its two switches.
    pub fn nodes_behind(&self, cable: &[End]) -> Vec<&NodeName> {
        let branches = self.branches();
        let devices = cable.iter().map(|end| &*end.device);
        if devices.clone().all(|device| branches.named.contains_key(device)) {
            return branches.union(branches.lowest(devices));
        }
        let node = cable.first().and_then(|end| self.spelling_of(&end.device.parse().ok()?));
        Vec::from_iter(node)
    }

    /// What a switch's panel says beside a port, if its model is known.
    pub fn panel_label(&self, end: &End) -> Option<SmolStr> {
        let directory = Directory::new(&self.working.survey, self.evidence());
        directory.label(directory.labelled(&end.device)?, &end.port)
    }

    /// The nodes' ports with such a GUID, cabled or not, or whose adapter has one.
    pub fn ports_with_guid(&self, is_it: impl Fn(Guid) -> bool) -> Vec<(&NodeName, SmolStr, Guid)> {
        let (survey, mut found) = (&*self.working.survey, Vec::new());
        for (at, host) in survey.hosts.iter().enumerate().filter(|(_, host)| host.scheduled) {
            let live = survey.links_of(at).flat_map(|link| {
                let adapter = survey.endpoint(link).map(|endpoint| endpoint.node_guid);
                [Some(link.guid), adapter].map(|guid| (survey.device(link), guid))
            });
            let fitted = host.agent.into_iter().flat_map(|agent| survey.ports_of(agent));
            let remembered = self.working.records[at].cables.iter();
            let all = live
                .chain(fitted.map(|port| (port.device.clone(), port.guid)))
                .chain(remembered.map(|cable| (cable.device.clone(), Some(cable.guid))));
            let first = found.len();
            for (device, guid) in all {
                if let Some(guid) = guid.filter(|&guid| !guid.is_derived() && is_it(guid))
                    && found[first..].iter().all(|(_, known, _)| *known != device)
                {
                    found.push((&host.name, device, guid));
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cable_is_known_by_a_port_and_never_by_one_that_another_has_taken() {
        let cable = |ends: &[(&str, &str)]| Vec::from_iter(ends.iter().map(|e| End::new(e.0, e.1)));
        let whole = cable(&[("n1", "mlx5_0"), ("leaf", "7")]);
        for (other, same) in [
            (cable(&[("leaf", "7"), ("n1", "mlx5_0")]), true),
            (cable(&[("n1", "mlx5_0")]), true),
            (cable(&[("n1", ""), ("leaf", "7")]), true),
            (cable(&[("n1", "mlx5_0"), ("leaf", "")]), true),
            (cable(&[("n1", ""), ("leaf", "")]), false),
            (cable(&[("n2", "mlx5_0"), ("leaf", "7")]), false),
            (cable(&[("n1", "mlx5_0"), ("leaf", "8")]), false),
        ] {
            assert_eq!([same_cable(&whole, &other), same_cable(&other, &whole)], [same; 2]);
        }
    }
}
