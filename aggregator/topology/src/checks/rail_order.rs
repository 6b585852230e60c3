//! Which leaf is for which rail. A rack's own majority says, unless it is the majority that is wrong.

use topofleet_common::{SmolStr, natural_order};

use super::{
    clues::{Clue, around, spacing},
    norm::Norm,
    view::View,
};
use crate::collections::commonest;

/// A leaf group with one leaf for each rail.
struct Rack {
    norm: usize,
    /// In natural order.
    devices: Vec<SmolStr>,
    /// For each clue that tells its leaves apart, the leaves in that order.
    leaves: [Option<Vec<usize>>; 3],
    /// For each clue, the device that most nodes have on each of those.
    orders: [Option<Vec<SmolStr>>; 3],
    /// For each clue, the steps from one of those leaves to the next.
    spacings: [Vec<Vec<i64>>; 3],
}

/// The leaf of each device, as one clue has it.
struct Proposal {
    clue: Clue,
    leaves: Vec<(SmolStr, usize)>,
    /// The racks that have this order, and their leaves spaced alike. Another rack's leaf among
    /// a rack's own would sort out of turn.
    peers: usize,
    followers: usize,
}

pub fn settle(view: &View, norms: &mut [Norm]) {
    let racks = Vec::from_iter((0..norms.len()).filter_map(|at| rack(view, norms, at)));
    let mut confirmed = vec![false; norms.len()];
    for (at, rack) in racks.iter().enumerate() {
        let near = around(&racks, at);
        let all = Clue::ALL.iter().filter_map(|&clue| propose(view, norms, rack, near, clue));
        let all: Vec<_> = all.collect();
        let Some(first) = all.first().filter(|it| all.iter().all(|p| p.leaves == it.leaves)) else {
            continue;
        };
        // With no node to go by, one clue may be a rack that is merely labelled otherwise.
        let strong = all.len() > 1 || first.clue == Clue::Plane;
        if first.followers > 0 || (strong && all.iter().all(|it| it.peers > 1)) {
            confirmed[rack.norm] = true;
            for (device, leaf) in &first.leaves {
                norms[rack.norm].assign(view, device, *leaf);
            }
        }
    }
    // Where ports are plugged in no particular order, the fabric has no rails to swap.
    let doubtful = norms.iter().zip(&confirmed).filter(|it| !it.1);
    let strays: usize = doubtful.map(|(norm, _)| off_rail(view, norm)).sum();
    let unordered = strays > 2 && strays * 3 >= norms.iter().map(|it| it.cabled.len()).sum();
    for (norm, confirmed) in norms.iter_mut().zip(confirmed) {
        if unordered && !confirmed {
            norm.rails.values_mut().for_each(|rail| rail.leaf = None);
        }
    }
}

/// The nodes with a cable in another rail's leaf of their own group.
fn off_rail(view: &View, norm: &Norm) -> usize {
    let is_off = |&&host: &&usize| {
        view.survey.compute_links(host).any(|link| {
            norm.expects(link.switch)
                && norm.rail(view.survey, link).is_some_and(|rail| rail.1 != link.switch)
        })
    };
    norm.cabled.iter().filter(is_off).count()
}

fn rack(view: &View, norms: &[Norm], at: usize) -> Option<Rack> {
    let norm = &norms[at];
    let mut devices = Vec::from_iter(norm.own_devices().cloned());
    devices.sort_by(|a, b| natural_order(a, b));
    if devices.len() < 2 || devices.len() != norm.expected.len() {
        return None;
    }
    let mut spacings = <[Vec<Vec<i64>>; 3]>::default();
    let leaves = Clue::ALL.map(|clue| {
        let marked = norm.expected.iter().map(|&(leaf, _)| Some((clue.mark(view, leaf)?, leaf)));
        let mut marked = marked.collect::<Option<Vec<_>>>()?;
        marked.sort();
        spacings[clue as usize].extend(marked.windows(2).map(|it| spacing(&it[0].0, &it[1].0)));
        let distinct = marked.windows(2).all(|pair| pair[0].0 != pair[1].0);
        distinct.then(|| Vec::from_iter(marked.into_iter().map(|it| it.1)))
    });
    let orders = leaves.each_ref().map(|leaves| {
        leaves.as_ref()?.iter().map(|&leaf| norm.devices_on(leaf).next().cloned()).collect()
    });
    Some(Rack { norm: at, devices, leaves, orders, spacings })
}

/// `None` unless so much agrees with the clue that chance would do it once in 24 times at most.
fn propose(view: &View, norms: &[Norm], own: &Rack, near: &[Rack], clue: Clue) -> Option<Proposal> {
    let norm = &norms[own.norm];
    let leaves = own.leaves[clue as usize].as_ref()?;
    let pod = |rack: &Rack| view.group(norms[rack.norm].group).parent;
    let peers = near.iter().filter(|peer| peer.norm != own.norm);
    let peers = peers.filter(|peer| clue != Clue::Plane || pod(peer) == pod(own));
    let orders = peers.filter_map(|peer| {
        let order = peer.orders[clue as usize].as_ref()?.iter();
        let order = Vec::from_iter(order.filter(|device| own.devices.contains(device)));
        let alike = peer.spacings[clue as usize] == own.spacings[clue as usize];
        (order.len() == own.devices.len()).then_some((order, alike))
    });
    let (orders, alike): (Vec<_>, Vec<_>) = orders.unzip();
    let natural = Vec::from_iter(&own.devices);
    let (order, peers) = commonest(&orders).unwrap_or((&natural, 0));
    let leaves = Vec::from_iter(order.iter().map(|&it| it.clone()).zip(leaves.iter().copied()));

    let follows = |&&host: &&usize| {
        view.survey.compute_links(host).all(|link| {
            let device = view.survey.device(link);
            leaves.iter().all(|(own, leaf)| *own != device || *leaf == link.switch)
        })
    };
    let followers = norm.cabled.iter().filter(follows).count();
    let counted = peers + usize::from(*order == natural && clue != Clue::Plane);
    let backed = counted + usize::from(followers > 1 && followers * 4 >= norm.cabled.len());
    let trusted = match order.len() {
        2 => peers * 10 >= orders.len() * 9 && counted > 4,
        rails => {
            (peers * 2 > orders.len() || orders.is_empty()) && backed >= 2 + usize::from(rails == 3)
        }
    };
    let peers = orders.iter().zip(alike).filter(|it| it.0 == order && it.1).count();
    let mut leaves = leaves;
    leaves.sort();
    trusted.then_some(Proposal { clue, leaves, peers, followers })
}
