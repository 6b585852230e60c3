//! What is remembered of each node's presence and cables.

use crate::{
    infer::{
        clock::Clock,
        survey::{Link, Survey},
    },
    model::{
        Layout, NodeRecord,
        ledger::{CableRecord, Cables},
    },
};

/// Brings a record up to date with what is in sight. False once the node has been absent for the
/// retention time, which leaves the record blank. `listed`: a scheduler supplies the nodes.
pub fn update(
    record: &mut NodeRecord,
    host: usize,
    survey: &Survey,
    layout: &Layout,
    clock: &Clock,
    listed: bool,
) -> bool {
    // Nothing is missed of a node that only a list of domains has ever named.
    let in_sight = survey.links_of(host).next().is_some()
        || survey.live_agent(host).is_some()
        || survey.instances.is_listed(host)
        || (record.has_only_a_domain()
            && survey.agent(host).is_none()
            && listed
            && !layout.is_rented(record));
    if in_sight && survey.hosts[host].scheduled {
        if record.absent_since.is_some() {
            record.absent_since = None;
        }
    } else if !in_sight && !survey.hosts[host].scheduled && layout.is_rented(record) {
        // The next instance of that name will be somewhere else.
        *record = NodeRecord::default();
        return false;
    } else if !record.is_blank() {
        if clock.retention_over(*record.absent_since.get_or_insert(clock.now)) {
            *record = NodeRecord::default();
            return false;
        }
        return true;
    } else if survey
        .agent(host)
        .and_then(|agent| agent.silent_since)
        .is_some_and(|at| clock.retention_over(at))
    {
        return false;
    }
    update_cables(record, host, survey, clock);
    true
}

fn update_cables(record: &mut NodeRecord, host: usize, survey: &Survey, clock: &Clock) {
    let live = survey.compute_links(host);
    let at = |link: &Link| (survey.switches[link.switch].guid, link.port);
    let unchanged = |(cable, link): (&CableRecord, &Link)| {
        cable.guid == link.guid
            && (cable.switch, cable.port) == at(link)
            && cable.dead_since.is_none()
            && survey.data_port(link).is_none_or(|port| port.device == cable.device)
    };
    if live.clone().count() == record.cables.len()
        && record.cables.iter().zip(live.clone()).all(unchanged)
    {
        return;
    }

    let old = |link: &Link| record.cables.iter().find(|cable| cable.guid == link.guid);
    let mut cables = Vec::with_capacity(live.clone().count());
    cables.extend(live.map(|link| {
        let (switch, port) = at(link);
        let mut device = survey.device(link);
        if let Some(old) = old(link).filter(|_| device.is_empty()) {
            device = old.device.clone();
        }
        let port_name = port.number().is_none().then(|| survey.port_name(port).as_str().into());
        CableRecord { guid: link.guid, device, switch, port, port_name, dead_since: None }
    }));
    let gone = |cable: &&CableRecord| survey.links_of(host).all(|link| link.guid != cable.guid);
    let mut dead: Vec<_> = record.cables.iter().filter(gone).cloned().collect();
    // A new GUID replaces a dead one: at best that of the same switch or the same device.
    for new in cables.iter().filter(|new| record.cables.iter().all(|old| old.guid != new.guid)) {
        let likeness = |old: &CableRecord| (old.switch == new.switch, old.device == new.device);
        if let Some(closest) = (0..dead.len()).max_by_key(|&at| likeness(&dead[at])) {
            dead.remove(closest);
        }
    }
    dead.retain_mut(|cable| !clock.retention_over(*cable.dead_since.get_or_insert(clock.now)));
    cables.extend(dead);
    cables.sort_by_key(|cable| cable.guid);
    if *record.cables != *cables {
        record.cables = Cables(cables.into());
    }
}
