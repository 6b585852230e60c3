//! Host cables that are in the wrong switch, judged by what the other nodes of the group do.

use std::{cmp::Reverse, collections::BTreeMap};

use topofleet_common::natural_order;

use super::{
    crossed_rails,
    diagnosis::Diagnosis,
    gaps::find_gaps,
    norm::{Norm, Rail, norm_of, rails_of},
    racks, rail_order, remedies,
    replug::{Stray, untangle},
    view::View,
};
use crate::{
    collections::{count_of, grouped, sum_by_key, tally},
    infer::survey::Link,
    model::{End, Finding, Kind, Severity, ledger::GroupKind},
    wording::list,
};

struct Misplaced<'a> {
    norm: &'a Norm,
    host: usize,
    link: &'a Link,
    belongs: usize,
    rail: Option<Rail>,
}

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let groups = view.members.keys().filter(|&&id| view.group(id).kind == GroupKind::Cabled);
    let mut norms: Vec<_> = groups.map(|&id| norm_of(view, id)).collect();
    racks::complete(view, diagnosis, &mut norms);
    crossed_rails::settle(view, &mut norms);
    rail_order::settle(view, &mut norms);
    let mut misplaced = Vec::new();
    let mut shortfalls = Vec::new();
    for norm in &norms {
        let judged = norm.cabled.iter().filter(|host| !diagnosis.namesakes.contains(host));
        let lacking = judged.map(|&host| (host, find_misplaced(view, norm, host, &mut misplaced)));
        shortfalls.push(BTreeMap::from_iter(lacking));
    }
    let mut misplaced = without_storage(view, misplaced, norms.len());
    let partners = Vec::from_iter(misplaced.iter().filter_map(|it| lone_partner(view, &norms, it)));
    for partner in partners {
        if misplaced.iter().all(|known| !std::ptr::eq(known.link, partner.link)) {
            misplaced.push(partner);
        }
    }
    report(view, diagnosis, &misplaced);
    for (norm, lacking) in norms.iter().zip(shortfalls) {
        find_gaps(view, diagnosis, norm, lacking);
    }
}

/// Finds a node's cables that are off their rails, pairs its surplus ones with the leaves that it
/// lacks, and returns the leaves left over.
fn find_misplaced<'a>(
    view: &View<'a>,
    norm: &'a Norm,
    host: usize,
    found: &mut Vec<Misplaced<'a>>,
) -> Vec<usize> {
    let survey = view.survey;
    let mut own = off_rail(view, norm, host);
    let leaf_of = |link: &Link| {
        own.iter().find(|it| std::ptr::eq(it.link, link)).map_or(link.switch, |it| it.belongs)
    };
    let mut has = tally(survey.compute_links(host).map(leaf_of));
    let short = |&(leaf, cables): &(usize, usize)| {
        std::iter::repeat_n(leaf, cables.saturating_sub(count_of(&has, &leaf)))
    };
    let mut lacking: Vec<_> = norm.expected.iter().flat_map(short).collect();
    if !lacking.is_empty() {
        lacking.sort_by_key(|leaf| Reverse(count_of(&norm.nodes_on, leaf)));
        let rest = survey.compute_links(host).filter(|link| leaf_of(link) == link.switch);
        let mut rest: Vec<_> = rest.collect();
        let usual_port = norm.usual_port(view, host);
        rest.sort_by_key(|link| Some(link.port) == usual_port);
        for link in rest {
            if let Some(cables) = has.iter_mut().find(|it| it.0 == link.switch)
                && cables.1 > count_of(&norm.expected, &link.switch)
                && let Some((at, rail)) = leaf_for_surplus(view, norm, host, link, &lacking)
            {
                cables.1 -= 1;
                own.push(Misplaced { norm, host, link, belongs: lacking.remove(at), rail });
            }
        }
    }
    in_storage_switch(view, norm, host, &mut own);
    lacking.retain(|leaf| own.iter().all(|it| it.link.compute || it.belongs != *leaf));
    found.append(&mut own);
    lacking
}

/// A node's cables whose devices belong in other leaves. Where its devices may be named otherwise
/// than its peers', only those count that are in each other's leaves.
fn off_rail<'a>(view: &View<'a>, norm: &'a Norm, host: usize) -> Vec<Misplaced<'a>> {
    let off = view.survey.compute_links(host).filter_map(|link| {
        let (rail, belongs) = norm.rail(view.survey, link).filter(|it| it.1 != link.switch)?;
        Some(Misplaced { norm, host, link, belongs, rail: Some(rail) })
    });
    let mut off: Vec<_> = off.collect();
    if off.is_empty() || is_named_alike(view, norm, host, &off) {
        return off;
    }
    while let Some(loose) = off.iter().position(|one| {
        off.iter().all(|other| other.link.switch != one.belongs)
            || off.iter().all(|other| other.belongs != one.link.switch)
    }) {
        off.remove(loose);
    }
    off
}

/// Whether a node's devices have the same names as its peers'. They do not if an adapter was missing
/// at boot, since each later one then gets the name before its own.
fn is_named_alike(view: &View, norm: &Norm, host: usize, off: &[Misplaced]) -> bool {
    let survey = view.survey;
    let links = survey.compute_links(host);
    let is_common = |link: &Link| rails_of(survey, link).any(|rail| norm.rails[&rail].common);
    let last = norm.own_devices().max_by(|a, b| natural_order(a, b));
    let is_shifted = |it: &Misplaced| {
        let later = |device| natural_order(device, &survey.device(it.link)).is_gt();
        matches!(it.rail, Some(Rail::Device(_)))
            && norm.devices_on(it.link.switch).any(|device| later(device.as_str()))
    };
    let remembered = view.working.records[host].cables.iter().map(|cable| &cable.device);
    let fitted = view.own_ports(host).into_iter().flatten().map(|port| &port.device);
    let has_last = remembered.chain(fitted).any(|device| Some(device) == last);
    let shifted = !has_last && off.iter().any(is_shifted);
    let count = links.clone().count();
    let built_alike =
        count >= norm.cables || (count * 2 > norm.cables && view.model(host) == norm.model);
    built_alike && !shifted && links.into_iter().all(is_common)
}

/// Which of the leaves that a node lacks is the one for a cable that it has too many of.
fn leaf_for_surplus(
    view: &View,
    norm: &Norm,
    host: usize,
    link: &Link,
    lacking: &[usize],
) -> Option<(usize, Option<Rail>)> {
    let survey = view.survey;
    if let Some((rail, leaf)) = norm.rail(survey, link) {
        return Some((lacking.iter().position(|&other| other == leaf)?, Some(rail)));
    }
    // With no name to go by, only a node that has all its cables is suspect.
    let complete = survey.compute_links(host).count() >= norm.cables_for(view, host);
    let is_storage = |rail| {
        let route = &norm.rails[&rail];
        route.common && !route.at_home && norm.cabled.len() > 3
    };
    let nodes_on = |leaf| count_of(&norm.nodes_on, leaf);
    let wanted = nodes_on(lacking.first()?);
    let suspect = match view.homes[link.switch] == Some(norm.group) {
        true => wanted > 2 && wanted * 3 >= norm.cabled.len() * 2,
        false => nodes_on(&link.switch) == 1 || nodes_on(&link.switch) * 3 < norm.cabled.len(),
    };
    (complete && suspect && !rails_of(survey, link).any(is_storage)).then_some((0, None))
}

/// A compute port in a storage switch, perhaps with the storage port in its place.
fn in_storage_switch<'a>(
    view: &View<'a>,
    norm: &'a Norm,
    host: usize,
    own: &mut Vec<Misplaced<'a>>,
) {
    let survey = view.survey;
    let on_rail = |link: &&Link| norm.rail(survey, link).is_some_and(|rail| rail.1 == link.switch);
    let in_place = survey.compute_links(host).filter(on_rail);
    for link in survey.links_of(host).filter(|link| !link.compute) {
        if let Some((rail, belongs)) = norm.rail(survey, link)
            && in_place.clone().count() + 1 == norm.cables_for(view, host)
            && in_place.clone().all(|other| other.switch != belongs)
        {
            own.push(Misplaced { norm, host, link, belongs, rail: Some(rail) });
            let usurper = survey.compute_links(host).find(|other| other.switch == belongs);
            let back =
                |other| Misplaced { norm, host, link: other, belongs: link.switch, rail: None };
            own.extend(usurper.filter(|it| norm.rail(survey, it).is_none()).map(back));
        }
    }
}

/// Drops the cables of storage ports. Storage leaves cut across groups, so most groups have several
/// cables of such a device in another's leaf, and no cable comes the other way.
fn without_storage<'a>(view: &View, all: Vec<Misplaced<'a>>, groups: usize) -> Vec<Misplaced<'a>> {
    let by_group = tally(all.iter().filter_map(|one| Some((one.rail.clone()?, one.norm.group))));
    let widespread = by_group.into_iter().filter(|entry| entry.1 > 1);
    let widespread = sum_by_key(widespread.map(|((rail, _), _)| (rail, 1)));
    let pair =
        |one: &Misplaced| (one.link.switch.min(one.belongs), one.link.switch.max(one.belongs));
    let is_fault = |cables: &Vec<Misplaced>| {
        let first = &cables[0];
        let crossed = cables.iter().any(|one| one.belongs != first.belongs);
        let within = view.homes[first.link.switch] == Some(first.norm.group)
            && count_of(&first.norm.nodes_on, &first.link.switch) * 3 > first.norm.cabled.len() * 2;
        let affected = first.rail.as_ref().map_or(0, |rail| count_of(&widespread, rail));
        crossed || within || affected * 2 < groups || (affected < 2 && cables.len() < 4)
    };
    let pairs = grouped(all.into_iter().map(|one| (pair(&one), one)));
    pairs.into_values().filter(is_fault).flatten().collect()
}

/// The other half of an exchange, where nothing else shows it: the node is alone on its leaf, or is
/// placed by its only cable.
fn lone_partner<'a>(
    view: &View<'a>,
    norms: &'a [Norm],
    stray: &Misplaced,
) -> Option<Misplaced<'a>> {
    let (survey, belongs) = (view.survey, stray.link.switch);
    let norm = &norms[norms.binary_search_by_key(&view.homes[belongs]?, |it| it.group).ok()?];
    if let [host] = norm.cabled[..]
        && norm.expected.len() == 1
        && norm.group != stray.norm.group
        && let [link] =
            Vec::from_iter(survey.compute_links(host).filter(|it| it.switch != belongs))[..]
        && link.switch == stray.belongs
    {
        return Some(Misplaced { norm, host, link, belongs, rail: None });
    }
    let port = stray.norm.usual_port(view, stray.host)?;
    let link = survey.links_on(stray.belongs).find(|link| link.port == port && link.compute)?;
    let host = link.host.filter(|&host| survey.compute_links(host).count() == 1)?;
    let is_of_them = norm.model == view.model(host) && norm.model != stray.norm.model;
    (norm.cables == 1 && is_of_them).then_some(Misplaced { norm, host, link, belongs, rail: None })
}

fn report(view: &View, diagnosis: &mut Diagnosis, all: &[Misplaced]) {
    let stray = |one: &Misplaced| Stray {
        fixed: End::new(view.name(one.host), view.survey.device(one.link)),
        switch: one.link.switch,
        port: one.link.port,
        belongs: one.belongs,
        usual_port: one.norm.usual_port(view, one.host),
    };
    for batch in untangle(view, &Vec::from_iter(all.iter().map(stray))) {
        let (cables, moves): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|(at, work)| (&all[at], work)).unzip();
        let each = cables.iter().map(|one| {
            let (adapter, socket) = (view.adapter(one.host, one.link), view.socket(one.link));
            format!("{adapter} is in {socket} instead of {}", view.survey.switch_label(one.belongs))
        });
        let mut faults: Vec<_> = each.collect();
        faults.sort();
        let within = cables.iter().all(|one| one.norm.expects(one.link.switch));
        let (kind, why) = match within {
            true => (Kind::RailSwapped, "where its peers have that rail"),
            false => (Kind::Miscabled, "where the rest of its own group is cabled"),
        };
        let message = format!("{}, {why}", list(faults));
        let finding = Finding::new(kind, Severity::Warning, message, remedies::replug(&moves))
            .with_nodes(view.names(cables.iter().map(|one| one.host)))
            .with_switches(
                view.labels(cables.iter().flat_map(|one| [one.link.switch, one.belongs])),
            )
            .about(cables.iter().map(|one| view.cable(one.host, one.link)));
        diagnosis.found.push(finding.with_moves(moves));
    }
}
