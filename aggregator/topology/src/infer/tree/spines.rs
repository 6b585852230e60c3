//! Tells spines that carry a few hosts from leaves.

use super::majority::Cluster;
use crate::{collections::tally, infer::survey::Survey};

/// For each cluster of host-bearing switches, whether it is really of a higher tier: it has far
/// fewer hosts for each such neighbour than those neighbours have, and they are not cabled to each
/// other as in a torus.
pub fn looks_like_spines(clusters: &[&Cluster], survey: &Survey) -> Vec<bool> {
    let mut cluster_of = vec![None; survey.switches.len()];
    for (at, cluster) in clusters.iter().enumerate() {
        cluster.switches.iter().for_each(|&switch| cluster_of[switch] = Some(at));
    }
    let beside: Vec<Vec<_>> = (clusters.iter().enumerate())
        .map(|(at, cluster)| {
            let far = cluster.switches.iter().flat_map(|&switch| &survey.neighbours[switch]);
            let others = far.filter_map(|&far| cluster_of[far]).filter(|&other| other != at);
            tally(others).into_iter().map(|(other, _)| other).collect()
        })
        .collect();
    if beside.iter().all(Vec::is_empty) {
        return vec![false; clusters.len()];
    }
    let mut adapters = vec![0; clusters.len()];
    survey.links.iter().filter_map(|link| cluster_of[link.switch]).for_each(|at| adapters[at] += 1);

    let sparser =
        |a: usize, b: usize| 2 * adapters[a] * beside[b].len() <= adapters[b] * beside[a].len();
    let candidate: Vec<_> = (0..clusters.len())
        .map(|at| {
            beside[at].iter().filter(|&&other| sparser(at, other)).count() * 2 > beside[at].len()
        })
        .collect();
    let leaves = |at: usize| beside[at].iter().copied().filter(|&other| !candidate[other]);
    (0..clusters.len())
        .map(|at| {
            let apart = leaves(at).filter(|&leaf| leaves(leaf).next().is_none()).count();
            candidate[at] && apart * 2 > leaves(at).count()
        })
        .collect()
}
