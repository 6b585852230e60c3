//! Rails that have so many cables crossed with another rack's that the majority no longer shows their
//! leaf. The tree then gives the rack no leaf for the rail, or the other rack's, or both.

use topofleet_common::SmolStr;

use super::{
    clues::{Clue, around, is_of_family},
    norm::Norm,
    view::View,
};
use crate::collections::{commonest, count_of, grouped, tally};

/// The leaf that one device of a rack belongs in.
struct Correction {
    device: SmolStr,
    leaf: usize,
    /// The leaves that seem to be the rack's only because of this device's cables.
    foreign: Vec<usize>,
}

/// Gives each such rail its own leaf back.
pub fn settle(view: &View, norms: &mut [Norm]) {
    let all = Vec::from_iter((0..norms.len()).map(|at| corrections(view, norms, at)));
    for (norm, corrections) in norms.iter_mut().zip(all) {
        norm.expected.retain(|it| corrections.iter().all(|one| !one.foreign.contains(&it.0)));
        corrections.iter().for_each(|it| norm.assign(view, &it.device, it.leaf));
    }
}

fn corrections(view: &View, norms: &[Norm], at: usize) -> Vec<Correction> {
    let (survey, norm) = (view.survey, &norms[at]);
    let rail_leaves = Vec::from_iter(norm.common_devices().filter_map(|it| it.1.leaf));
    let links = norm.cabled.iter().flat_map(|&host| survey.compute_links(host));
    let away = links.filter(|link| !rail_leaves.contains(&link.switch));
    let away = grouped(away.map(|link| (survey.device(link), link.switch)));
    let peers = around(norms, at).iter().filter(|peer| peer.group != norm.group);
    let found = norm.common_devices().filter_map(|(device, route)| {
        let strays = tally(away.get(device).into_iter().flatten().copied());
        let traded = traded_leaf(view, norm, device, peers.clone());
        if strays.is_empty() && traded.is_none() {
            return None;
        }
        let at_home = view.present(norm.group).filter(|leaf| {
            !rail_leaves.contains(leaf) && survey.links_on(*leaf).any(|link| link.compute)
        });
        let candidates = (strays.iter().map(|it| it.0).chain(route.leaf).chain(at_home))
            .chain(peers.clone().filter_map(|peer| peer.leaf_of(device)));
        let candidates = Vec::from_iter(tally(candidates).into_iter().map(|it| it.0));
        let found = [Clue::Name, Clue::SpinePort]
            .map(|clue| by_analogy(view, norm, device, peers.clone(), &candidates, clue));
        let has_cable = |leaf: &usize| count_of(&strays, leaf) > 0 || route.leaf == Some(*leaf);
        let leaf = match tally(found.into_iter().flatten())[..] {
            // One clue alone may be two leaves that are merely labelled wrongly.
            [(leaf, clues)] => Some(leaf).filter(|leaf| clues > 1 || has_cable(leaf)),
            // No other rack tells. Some cables are wrong in any case, and the names say which.
            [] => traded.filter(has_cable),
            _ => None,
        }?;
        let mostly_its = strays.iter().filter(|it| it.1 * 2 > count_of(&norm.nodes_on, &it.0));
        let foreign = mostly_its.map(|it| it.0).chain(route.leaf).filter(|&other| other != leaf);
        Some(Correction { device: device.clone(), leaf, foreign: foreign.collect() })
    });
    found.collect()
}

/// The candidate that is to the rack's other leaves as most peers' leaf for the device is to theirs.
fn by_analogy<'a>(
    view: &View,
    norm: &Norm,
    device: &SmolStr,
    peers: impl Iterator<Item = &'a Norm> + Clone,
    candidates: &[usize],
    clue: Clue,
) -> Option<usize> {
    let others = other_rails(norm, device);
    let pod = |leaf: usize| {
        let above = view.survey.neighbours[leaf].iter().filter_map(|&it| view.tiers.as_upper[it]);
        commonest(above).map(|it| it.0)
    };
    // Every pod uses the same ports on its own spines.
    let (own_pod, _) = commonest(others.iter().map(|rail| pod(rail.1)))?;
    let candidates = candidates.iter().filter(|&&it| clue == Clue::Name || pod(it) == own_pod);
    let marked = grouped(candidates.filter_map(|&it| Some((clue.mark(view, it)?, it))));
    let marks = peers.clone().flat_map(|peer| {
        others.iter().filter_map(move |&(other, leaf)| {
            clue.by_analogy(view, leaf, [peer.leaf_of(other)?, peer.leaf_of(device)?])
        })
    });
    let (mark, votes) = commonest(marks.filter(|mark| marked.contains_key(mark)))?;
    let [leaf] = marked[&mark][..] else { return None };
    (votes > 2 && votes * 2 >= peers.count() * others.len()).then_some(leaf)
}

fn other_rails<'a>(norm: &'a Norm, device: &SmolStr) -> Vec<(&'a SmolStr, usize)> {
    let others = norm.own_devices().filter(|&other| other != device);
    others.filter_map(|other| Some((other, norm.leaf_of(other)?))).collect()
}

/// Another rack's leaf for a device, if that is named like this rack's other leaves, and this rack's
/// like the other's.
fn traded_leaf<'a>(
    view: &View,
    own: &Norm,
    device: &SmolStr,
    mut peers: impl Iterator<Item = &'a Norm>,
) -> Option<usize> {
    let name = |leaf| Clue::Name.mark(view, leaf);
    let fits = |leaf, norm: &Norm| {
        let others = other_rails(norm, device).into_iter().filter_map(|rail| name(rail.1));
        is_of_family(&name(leaf)?, &Vec::from_iter(others))
    };
    let ours = own.leaf_of(device).filter(|&leaf| fits(leaf, own) == Some(false))?;
    peers.find_map(|peer| {
        let theirs = peer.leaf_of(device)?;
        (fits(theirs, own)? && fits(ours, peer)?).then_some(theirs)
    })
}
