//! Rails that a whole leaf group lacks, beside the groups of like machines.

use std::{cmp::Reverse, collections::BTreeMap};

use topofleet_common::SmolStr;

use super::{
    clues::Clue, diagnosis::Diagnosis, norm::Norm, remedies, uplinks::cabled_like, view::View,
};
use crate::{
    collections::{commonest, count_of, grouped, tally, usual},
    model::{Finding, Kind, Severity, ledger::GroupId},
    wording::{agree, counted, hosts, list},
};

/// If the leaf for such a rail is there, adds the rail to the group's norm, so that its cables are
/// reported as missing. Otherwise reports the leaf.
pub fn complete(view: &View, diagnosis: &mut Diagnosis, norms: &mut [Norm]) {
    let survey = view.survey;
    let surveyed = |norm: &Norm| view.present(norm.group).any(|at| survey.switches[at].surveyed);
    let judged = (0..norms.len()).filter(|&at| surveyed(&norms[at]) && norms[at].cables > 0);
    let judged: Vec<_> = judged.collect();
    let mut cut_off = vec![0; norms.len()];
    let kinds = grouped(judged.iter().map(|&at| (view.machines[&norms[at].group].kind, at)));
    for alike in kinds.into_values() {
        let counts = tally(alike.iter().map(|&at| norms[at].cables));
        let found = alike.iter().filter_map(|&at| {
            let peer = fuller_peer(view, norms, &alike, &counts, &norms[at])?;
            Some((at, lacking_rails(view, &norms[at], peer)))
        });
        for (at, rails) in found.collect::<Vec<_>>() {
            for (device, leaf) in rails {
                if survey.switches[leaf].compute {
                    norms[at].add_rail(view, &device, leaf);
                } else {
                    report_cut_off_leaf(view, diagnosis, &norms[at], leaf);
                    cut_off[at] += 1;
                }
            }
        }
    }
    let profile = |&at: &usize| {
        let norm = &norms[at];
        let added = norm.expected.iter().filter(|it| view.homes[it.0] != Some(norm.group));
        let leaves = view.group(norm.group).switches.len() + added.count();
        (norm, (leaves + cut_off[at], norm.cables + cut_off[at]))
    };
    lacking_leaves(view, diagnosis, &Vec::from_iter(judged.iter().map(profile)));
}

/// A group with more rails, preferably in the same pod. `counts` tallies the rails of `alike`.
fn fuller_peer<'a>(
    view: &View,
    norms: &'a [Norm],
    alike: &[usize],
    counts: &[(usize, usize)],
    own: &Norm,
) -> Option<&'a Norm> {
    let &(rails, groups) =
        counts.iter().filter(|it| it.0 > own.cables).max_by_key(|it| (it.1, it.0))?;
    let fitted = usual(own.cabled.iter().filter_map(|&host| view.fitted_ports(host)));
    let pod = |norm: &Norm| view.group(norm.group).parent;
    let peers = alike.iter().map(|&at| &norms[at]).filter(|peer| peer.cables == rails);
    // Servers with fewer ports can be named like the rest, but more of them share a leaf.
    let plausible = view.machines[&own.group].trays
        || (groups >= count_of(counts, &own.cables)
            && peers.clone().any(|peer| peer.cabled.len() >= own.cabled.len()));
    let peer = peers.min_by_key(|peer| {
        let (leaves, nodes) = (Reverse(peer.expected.len()), Reverse(peer.cabled.len()));
        (!is_named_like(own, peer), leaves, pod(peer) != pod(own), nodes)
    });
    peer.filter(|_| plausible && fitted.is_none_or(|ports| ports >= rails))
}

fn is_named_like(own: &Norm, peer: &Norm) -> bool {
    own.own_devices().all(|device| peer.own_devices().any(|theirs| theirs == device))
}

/// Where most of a rack lacks most rails, the tree makes another group of the whole nodes, on the
/// other leaves. Gives that group.
fn rest_of_rack(view: &View, own: &Norm, peer: &Norm) -> Option<GroupId> {
    let hosts = view.present(own.group).flat_map(|leaf| view.survey.links_on(leaf));
    let hosts = tally(hosts.filter(|link| link.compute).filter_map(|link| link.host));
    let groups = hosts.into_iter().filter_map(|(host, _)| view.working.records[host].group);
    let (group, nodes) = commonest(groups.filter(|&group| group != own.group))?;
    let machines = &view.machines[&own.group];
    let fits = view.machines.get(&group)?.kind == machines.kind
        && nodes == view.cabled(group).len()
        && (machines.trays || own.cabled.len() + nodes <= peer.cabled.len());
    fits.then_some(group)
}

/// The devices that only the peer has on a leaf, each with the leaf that is there for it.
fn lacking_rails(view: &View, own: &Norm, peer: &Norm) -> Vec<(SmolStr, usize)> {
    let survey = view.survey;
    let rest = rest_of_rack(view, own, peer);
    let mut nodes = own.cabled.clone();
    nodes.extend(rest.into_iter().flat_map(|group| view.cabled(group)));
    let is_own = |host: Option<usize>| host.is_some_and(|it| nodes.contains(&it));
    let is_unused = |&leaf: &usize| {
        (!own.expects(leaf) || count_of(&own.nodes_on, &leaf) * 2 < own.cabled.len())
            && view.homes[leaf].is_none_or(|home| home == own.group || Some(home) == rest)
            && survey.links_on(leaf).filter(|it| !it.unnamed && !is_own(it.host)).count() < 3
    };
    let family = view.present(own.group).find_map(|leaf| view.tiers.as_lower[leaf]);
    let beside = family.iter().flat_map(|&at| &view.tiers.families[at].lowers).copied();
    let unused: Vec<_> = beside.filter(is_unused).collect();
    let anchors = own.own_devices().filter_map(|it| Some((own.leaf_of(it)?, peer.leaf_of(it)?)));
    let anchors: Vec<_> = anchors.collect();

    let by_analogy = |theirs: usize| {
        let fitting = |clues: &[Clue], &(ours, from): &(usize, usize)| {
            let marks =
                clues.iter().map(|clue| Some((clue, clue.by_analogy(view, ours, [from, theirs])?)));
            let marks = marks.collect::<Option<Vec<_>>>()?;
            let mut fits = unused.iter().filter(|&&leaf| {
                marks.iter().all(|(clue, mark)| clue.mark(view, leaf).as_ref() == Some(mark))
            });
            fits.next().copied().filter(|_| fits.next().is_none())
        };
        [&[Clue::Name][..], &[Clue::SpinePort, Clue::Plane]].into_iter().find_map(|clues| {
            let votes = commonest(anchors.iter().filter_map(|anchor| fitting(clues, anchor)));
            votes.map(|it| it.0)
        })
    };
    let by_cables = |device: &SmolStr| {
        let links = nodes.iter().flat_map(|&host| survey.links_of(host));
        let links = links.filter(|link| survey.device(link) == *device);
        let (leaf, cables) = commonest(links.map(|link| link.switch))?;
        let cut_off = survey.switches[leaf].surveyed && survey.neighbours[leaf].is_empty();
        let enough = cables > 1 || (rest.is_some() && view.homes[leaf] == rest);
        (enough && is_unused(&leaf) && (cut_off || unused.contains(&leaf))).then_some(leaf)
    };
    if !is_named_like(own, peer) {
        return Vec::new();
    }
    let lacking = peer.own_devices().filter(|it| own.common_devices().all(|ours| ours.0 != *it));
    let found = lacking.filter_map(|device| {
        let leaf = by_cables(device).or_else(|| by_analogy(peer.leaf_of(device)?))?;
        Some((device.clone(), leaf))
    });
    found.take(peer.cables - own.cables).collect()
}

/// A leaf with no uplink is a fabric of its own, which the survey takes for a storage network.
fn report_cut_off_leaf(view: &View, diagnosis: &mut Diagnosis, norm: &Norm, leaf: usize) {
    let label = view.survey.switch_label(leaf);
    let message = format!(
        "{label} has no uplink, where the other leaves of group {} have",
        view.group_name(norm.group)
    );
    let siblings = Vec::from_iter(view.present(norm.group));
    let finding = Finding::new(Kind::MissingUplink, Severity::Critical, message, remedies::UPLINK);
    let finding = remedies::with_work(finding, cabled_like(view, leaf, &siblings));
    diagnosis
        .found
        .push(finding.with_nodes(view.names(norm.cabled.clone())).with_switches([label]));
}

/// Each group comes with its leaves and rails. Groups of other machines can have fewer by design, so
/// they are compared only if they have over half as many.
fn lacking_leaves(view: &View, diagnosis: &mut Diagnosis, groups: &[(&Norm, (usize, usize))]) {
    let kind = |norm: &Norm| view.machines[&norm.group].kind;
    let everywhere = tally(groups.iter().map(|group| group.1));
    let by_kind = grouped(groups.iter().map(|(norm, size)| (kind(norm), *size)));
    let by_kind =
        BTreeMap::from_iter(by_kind.into_iter().map(|(kind, sizes)| (kind, tally(sizes))));
    for &(norm, own) in groups {
        let alike = by_kind[&kind(norm)].iter().map(|entry| entry.1).sum::<usize>() > 1;
        let peers = if alike { &by_kind[&kind(norm)] } else { &everywhere };
        let Some(&((leaves, rails), others)) = peers.iter().max_by_key(|entry| (entry.1, entry.0))
        else {
            continue;
        };
        let outnumbered = alike && others > count_of(peers, &own);
        let trays = view.machines[&norm.group].trays;
        let close = own.0 * 2 > leaves || (outnumbered && (trays || own.0 + 1 == leaves));
        let known = view.present(norm.group).count() < view.group(norm.group).switches.len();
        if own.0 >= leaves || own.1 >= rails || !close || known {
            continue;
        }
        let nodes = view.names(norm.cabled.iter().copied());
        let present = view.labels(view.present(norm.group));
        let message = format!(
            "group {} lacks {}{}: {} {} {} each, on {}, where the nodes of {} have {rails}",
            view.group_name(norm.group),
            counted(leaves - own.0, "leaf switch"),
            lacking_devices(norm, groups.iter().map(|group| group.0), leaves - own.0),
            hosts(&nodes),
            agree(nodes.len(), "has", "have"),
            counted(own.1, "cable"),
            list(present.clone()),
            counted(others, "other group"),
        );
        let finding =
            Finding::new(Kind::MissingSwitch, Severity::Warning, message, remedies::SWITCH);
        diagnosis.found.push(finding.with_nodes(nodes).with_switches(present));
    }
}

/// ` (for mlx5_2)`, if another group names its devices alike and has just that many more.
fn lacking_devices<'a>(
    own: &Norm,
    groups: impl Iterator<Item = &'a Norm>,
    lacking: usize,
) -> String {
    let devices = |norm: &Norm| Vec::from_iter(norm.common_devices().map(|it| it.0.clone()));
    let own = devices(own);
    let alike = |other: &Vec<_>| {
        other.len() == own.len() + lacking && own.iter().all(|device| other.contains(device))
    };
    let other = groups.map(devices).find(alike);
    let extra = other.map(|other| list(other.into_iter().filter(|device| !own.contains(device))));
    extra.map(|devices| format!(" (for {devices})")).unwrap_or_default()
}
