//! Host cables that are dead or missing.

use std::collections::BTreeMap;

use topofleet_common::{Guid, SmolStr, cabling::Port};

use super::{diagnosis::Diagnosis, norm::Norm, remedies, view::View};
use crate::{
    collections::{count_of, grouped, tally, usual},
    model::{End, Finding, Kind, Severity, Subject},
    wording::{agree, counted, hosts, list},
};

/// A cable that a node should have.
struct Gap {
    host: usize,
    device: SmolStr,
    switch: Option<Guid>,
    port: Option<Port>,
    /// It has been seen, so this is no guess from the node's peers.
    certain: bool,
}

/// `lacking` holds the leaves that each cabled node has too few cables to.
pub fn find_gaps(
    view: &View,
    diagnosis: &mut Diagnosis,
    norm: &Norm,
    mut lacking: BTreeMap<usize, Vec<usize>>,
) {
    let mut gaps = Vec::new();
    let mut unclaimed = BTreeMap::new();
    let fitted = usual(norm.cabled.iter().filter_map(|&host| view.fitted_ports(host)));
    for host in view.members[&norm.group].clone() {
        if view.working.records[host].absent_since.is_some() || diagnosis.namesakes.contains(&host)
        {
            continue;
        }
        let mut own = known_gaps(view, host);
        // With under half of the cables, a machine of another name is not even a doubtful case.
        let live = view.survey.compute_links(host).count();
        let is_other = live * 2 < norm.cables && norm.is_smaller_machine(view, host);
        if let Some(leaves) = lacking.remove(&host).filter(|_| !is_other) {
            add_guessed_gaps(view, norm, host, leaves, &mut own);
        }
        own.retain(|gap| !view.lacks_a_plane(host, &gap.device));
        // Its peers may have no agents. Unlike an Ethernet bond, InfiniBand has a port a cable.
        let infiniband =
            !own.is_empty() && view.survey.compute_links(host).any(|link| !link.guid.is_derived());
        let usual = fitted.max(infiniband.then(|| norm.cables_for(view, host)));
        take_lost_adapters(view, diagnosis, host, usual, &mut own);
        drop_ports_that_came_up(view, host, &mut own);
        own.retain(|gap| {
            agent_lacks(view, norm, gap)
                || (is_listed(view, norm, gap)
                    && !is_there_after_all(view, diagnosis, norm, gap, &mut unclaimed))
        });
        gaps.extend(own);
    }
    gaps.retain(|gap| gap.switch.is_none_or(|guid| !diagnosis.missing_switches.contains(&guid)));

    let members = view.members[&norm.group].len();
    let counts = |gap: &Gap| gap.certain || !norm.is_smaller_machine(view, gap.host);
    let affected =
        tally(gaps.iter().filter(|it| counts(it)).filter_map(|it| Some((it.switch?, it.host))));
    let mut uncabled = Vec::new();
    for (guid, failed) in tally(affected.into_iter().map(|((switch, _), _)| switch)) {
        if failed > 2 && failed * 2 > members {
            let lost: Vec<_> =
                gaps.extract_if(.., |it| it.switch == Some(guid) && counts(it)).collect();
            if lost.iter().any(|gap| gap.certain) {
                report_dead_leaf(view, diagnosis, guid, &lost);
            } else {
                uncabled.extend(lost);
            }
        }
    }
    if !uncabled.is_empty() {
        report_uncabled_rails(view, diagnosis, norm, &uncabled);
    }
    for (host, gaps) in grouped(gaps.into_iter().map(|gap| (gap.host, gap))) {
        report_gaps(view, diagnosis, norm, host, &gaps);
    }
}

/// The cables that the ledger remembers, and those that only the agent knows to be down.
fn known_gaps(view: &View, host: usize) -> Vec<Gap> {
    let cables = &view.working.records[host].cables;
    let dead = cables.iter().filter(|cable| cable.dead_since.is_some());
    let dead = dead.map(|cable| (cable.device.clone(), cable.switch, cable.port));
    let cut = view.survey.cut_links_of(host).filter(|link| {
        view.homes[link.switch].is_some() && cables.iter().all(|cable| cable.guid != link.guid)
    });
    let cut = cut
        .map(|link| (view.survey.device(link), view.survey.switches[link.switch].guid, link.port));
    let gap = |(device, switch, port)| {
        let is_open = view.survey.switch(switch).is_none_or(|leaf| is_open(view, leaf, port));
        Gap { host, device, switch: Some(switch), port: is_open.then_some(port), certain: true }
    };
    dead.chain(cut).map(gap).collect()
}

/// Whether a port can be that of a missing cable, since no other node or switch is in it.
fn is_open(view: &View, leaf: usize, port: Port) -> bool {
    view.is_free(leaf, port) || view.survey.links_on(leaf).any(|it| it.port == port && it.unnamed)
}

fn add_guessed_gaps(
    view: &View,
    norm: &Norm,
    host: usize,
    leaves: Vec<usize>,
    gaps: &mut Vec<Gap>,
) {
    let survey = view.survey;
    let links = survey.compute_links(host);
    // A rail's device that is in a storage switch is miscabled, not missing.
    let astray = survey
        .links_of(host)
        .filter(|link| !link.compute && norm.common_devices().any(|d| *d.0 == survey.device(link)));
    let short = norm
        .cables_for(view, host)
        .saturating_sub(links.clone().count() + astray.count() + gaps.len());
    let mut devices: Vec<_> = links.clone().map(|link| survey.device(link)).collect();
    devices.extend(gaps.iter().map(|gap| gap.device.clone()));
    let named_alike = devices.iter().all(|own| norm.common_devices().any(|other| other.0 == own));
    let port = norm.usual_port(view, host);
    let known: Vec<_> = gaps.iter().filter_map(|gap| survey.switch(gap.switch?)).collect();
    let mut leaves = leaves.into_iter().filter(|leaf| !known.contains(leaf));
    for _ in 0..short {
        let leaf = leaves.next();
        let unused = |device: &&SmolStr| named_alike && !devices.contains(device);
        let device = match leaf {
            Some(leaf) => norm.devices_on(leaf).find(unused),
            None => norm.common_devices().map(|entry| entry.0).find(unused),
        };
        let device = device.or_else(|| norm.own_devices().find(unused).filter(|_| short == 1));
        let device = device.cloned().unwrap_or_default();
        devices.push(device.clone());
        let free = |&port: &Port| leaf.is_some_and(|leaf| is_open(view, leaf, port));
        let switch = leaf.map(|leaf| survey.switches[leaf].guid);
        gaps.push(Gap { host, device, switch, port: port.filter(free), certain: false });
    }
}

/// An agent that cannot query the fabric still knows better than an earlier source which ports are up.
fn drop_ports_that_came_up(view: &View, host: usize, gaps: &mut Vec<Gap>) {
    if gaps.is_empty() {
        return;
    }
    let up = view.ports_newer_than_sources(host);
    let ports = view.own_ports(host).unwrap_or_default();
    // The ledger can have an old tray's cables by the names in a dump, such as `HCA-1`.
    let mut remembered = view.working.records[host].cables.iter();
    let is_new_machine = up.iter().filter(|port| port.rail != Some(false)).count() * 2 > gaps.len()
        && view.survey.compute_links(host).next().is_none()
        && remembered.all(|cable| ports.iter().all(|port| port.guid != Some(cable.guid)));
    gaps.retain(|gap| match ports.iter().any(|port| port.device == gap.device) {
        true => up.iter().all(|port| port.device != gap.device),
        false => !is_new_machine,
    });
}

/// Only a complete source, or else the node's own agent, can show that a cable is absent.
fn is_listed(view: &View, norm: &Norm, gap: &Gap) -> bool {
    let surveyed = |switch: usize| view.survey.switches[switch].surveyed;
    match gap.switch.and_then(|guid| view.survey.switch(guid)) {
        Some(switch) => surveyed(switch),
        None => view.present(norm.group).any(surveyed),
    }
}

fn agent_lacks(view: &View, norm: &Norm, gap: &Gap) -> bool {
    view.own_ports(gap.host).is_some_and(|ports| {
        let mut up = ports.iter().filter(|port| !port.down);
        match gap.device.is_empty() {
            true => {
                up.filter(|port| port.rail != Some(false)).count() < norm.cables_for(view, gap.host)
            }
            false => up.all(|port| port.device != gap.device),
        }
    })
}

/// Takes out the gaps for which the node has no port, and reports them as lost adapters. It counts
/// ports and ignores names, since the adapter after a lost one gets its name at boot.
fn take_lost_adapters(
    view: &View,
    diagnosis: &mut Diagnosis,
    host: usize,
    usual: Option<usize>,
    gaps: &mut Vec<Gap>,
) {
    let (Some(fitted), Some(ports)) = (view.fitted_ports(host), view.own_ports(host)) else {
        return;
    };
    let is_down = |gap: &Gap| ports.iter().any(|it| it.down && it.device == gap.device);
    let Some(usual) = usual.filter(|&usual| usual > fitted) else { return };
    let is_shown = |gap: &Gap| {
        let leaf = gap.switch.and_then(|guid| view.survey.switch(guid));
        let mut links = leaf.into_iter().flat_map(|leaf| view.survey.links_on(leaf));
        links.any(|link| link.unnamed && gap.port.is_none_or(|port| port == link.port))
    };
    // A machine with half as many is of another build, unless it is known to have had them.
    let is_lost =
        |gap: &mut Gap| !is_down(gap) && (gap.certain || fitted * 2 > usual || is_shown(gap));
    let lost: Vec<_> = gaps.extract_if(.., is_lost).collect();
    if lost.is_empty() {
        return;
    }
    diagnosis.vacated.extend(lost.iter().filter_map(|gap| gap.switch.zip(gap.port)));
    let message = format!(
        "{} has {fitted} RDMA ports where its peers have {usual}, and lacks {}",
        view.name(host),
        list(lost.iter().map(|gap| describe(view, gap)))
    );
    let finding = Finding::new(Kind::MissingAdapter, Severity::Warning, message, remedies::ADAPTER);
    let ports = lost.iter().map(|gap| Subject::Port(End::new(view.name(host), gap.device.clone())));
    diagnosis.found.push(finding.with_nodes(view.names([host])).about(ports));
}

/// `mlx5_2 to leaf03 port 7`.
fn describe(view: &View, gap: &Gap) -> String {
    let device = if gap.device.is_empty() { "one" } else { &gap.device };
    let device = view.port_label(gap.host, device);
    let switch = gap.switch.map(|guid| format!(" to {}", view.label_of(guid)));
    let guess = if gap.certain { "" } else { ", probably" };
    let port = gap.port.map(|port| format!("{guess} port {}", view.port_name(gap.host, port)));
    format!("{device}{}{}", switch.unwrap_or_default(), port.unwrap_or_default())
}

/// Whether the leaf has an adapter that gave no name, or no answer, where this node's should be. For
/// a gap with no known port, `unclaimed` counts each leaf's unnamed adapters that no node has been given.
fn is_there_after_all(
    view: &View,
    diagnosis: &mut Diagnosis,
    norm: &Norm,
    gap: &Gap,
    unclaimed: &mut BTreeMap<usize, usize>,
) -> bool {
    let survey = view.survey;
    let Some(leaf) = gap.switch.and_then(|guid| survey.switch(guid)) else { return false };
    let unnamed = |leaf| survey.links_on(leaf).filter(|link| link.unnamed);
    if let Some(port) = gap.port {
        let there =
            view.unanswered.contains(&(leaf, port)) || unnamed(leaf).any(|link| link.port == port);
        let is_known = gap.certain || !norm.is_smaller_machine(view, gap.host);
        diagnosis.owners.extend((there && is_known).then_some(((leaf, port), gap.host)));
        return there;
    }
    // A node with no names at all has one on every leaf.
    let left = unclaimed.entry(leaf).or_insert_with(|| {
        let others = view.present(norm.group).filter(|&other| other != leaf);
        let fewest = others.map(|other| unnamed(other).count()).min();
        unnamed(leaf).count().saturating_sub(fewest.unwrap_or(0))
    });
    let there = *left > 0;
    *left -= usize::from(there);
    there
}

/// Adds the nodes that lack these cables, and the cables as work to do.
fn with_cables(view: &View, finding: Finding, gaps: &[Gap]) -> Finding {
    let finding = finding
        .with_nodes(view.names(gaps.iter().map(|gap| gap.host)))
        .with_switches(gaps.iter().filter_map(|gap| Some(view.label_of(gap.switch?))))
        .about(gaps.iter().map(|gap| view.lost_cable(gap.host, &gap.device, gap.switch, gap.port)));
    if finding.severity > Severity::Info { remedies::with_repairs(finding) } else { finding }
}

/// Leaves that are there, and that most nodes of the group have never been seen in.
fn report_uncabled_rails(view: &View, diagnosis: &mut Diagnosis, norm: &Norm, gaps: &[Gap]) {
    let rails = tally(gaps.iter().filter_map(|gap| Some((&gap.device, gap.switch?))));
    let rails = rails.iter().map(|&((device, leaf), _)| {
        format!("{} to {}", if device.is_empty() { "one" } else { device }, view.label_of(leaf))
    });
    let nodes = tally(gaps.iter().map(|gap| gap.host)).into_iter().map(|it| it.0);
    let message = format!(
        "{} of group {} lack {}, where their peers have {} each: {}",
        hosts(view.names(nodes)),
        view.group_name(norm.group),
        counted(gaps.len(), "cable"),
        norm.cables,
        list(rails)
    );
    let remedy = "Cable these rails. If they are cabled, look at the leaves' ports with \
         `iblinkinfo`, and at the adapters with `ibstat`.";
    let finding = Finding::new(Kind::MissingLink, Severity::Warning, message, remedy);
    diagnosis.found.push(with_cables(view, finding, gaps));
}

fn report_dead_leaf(view: &View, diagnosis: &mut Diagnosis, guid: Guid, lost: &[Gap]) {
    let (label, nodes) = (view.label_of(guid), view.names(lost.iter().map(|gap| gap.host)));
    let message = format!(
        "{label} has lost {}, to {}; the switch is the likely cause",
        counted(lost.len(), "cable"),
        hosts(&nodes)
    );
    let finding = Finding::new(Kind::MissingSwitch, Severity::Warning, message, remedies::SWITCH);
    diagnosis.found.push(with_cables(view, finding, lost));
    diagnosis.missing_switches.insert(guid);
}

fn report_gaps(view: &View, diagnosis: &mut Diagnosis, norm: &Norm, host: usize, gaps: &[Gap]) {
    let survey = view.survey;
    let unlocated = view.unlocated_ports(host).into_iter().filter(|port| {
        norm.own_devices().any(|device| *device == port.device)
            && gaps.iter().all(|gap| gap.device != port.device)
    });
    let live = survey.compute_links(host).count() + unlocated.count();
    let certain = gaps.iter().all(|gap| gap.certain);
    let peers = gaps.iter().filter_map(|gap| survey.switch(gap.switch?));
    let why = match peers.map(|leaf| count_of(&norm.nodes_on, &leaf)).min() {
        _ if certain => format!("{} there before", agree(gaps.len(), "it was", "they were")),
        Some(peers) => format!(
            "{} of its group {} there",
            counted(peers, "other node"),
            agree(peers, "is", "are")
        ),
        None => format!("the other nodes of its group have {}", norm.cables_for(view, host)),
    };
    let message = format!(
        "{} has {live} of its {} cables and lacks {}: {why}",
        view.name(host),
        live + gaps.len(),
        list(gaps.iter().map(|gap| describe(view, gap))),
    );
    let severity = match live {
        0 => Severity::Critical,
        _ if gaps.iter().all(|gap| !gap.certain) && norm.is_smaller_machine(view, host) => {
            Severity::Info
        }
        _ => Severity::Warning,
    };
    let finding = Finding::new(Kind::MissingLink, severity, message, remedies::DEAD_CABLE);
    diagnosis.found.push(with_cables(view, finding, gaps));
}
