//! Puts the items of one tier into the groups of the next.

use std::{borrow::Cow, cell::LazyCell};

use topofleet_common::parallel;

use super::{
    Tree, homes,
    majority::{Cluster, Item, Step},
    matching::match_groups,
    spines::looks_like_spines,
};
use crate::{
    collections::{Counter, Sets, grouped, sum_by_key, tally},
    model::{
        NodeRecord,
        ledger::{GroupId, GroupKind},
    },
};

/// An edge is thin beside one with this many times its cables.
const THIN: usize = 3;

/// Takes out the edges that are thin beside the others at both their ends, and gives their switches.
/// A step counts items and not cables, so among few items one stray cable would join two leaves, or
/// put a switch in the wrong pod.
fn take_thin_edges(items: &mut [Item], switches: usize) -> Vec<usize> {
    let mut thickest = vec![0; switches];
    for &(switch, cables) in items.iter().flat_map(|item| &item.edges) {
        thickest[switch] = cables.max(thickest[switch]);
    }
    let mut strayed_into = Vec::new();
    for item in items {
        let own = item.edges.iter().map(|edge| edge.1).max().unwrap_or(0);
        let thin = item.edges.extract_if(.., |edge| edge.1 * THIN <= own.min(thickest[edge.0]));
        strayed_into.extend(thin.map(|edge| edge.0));
    }
    strayed_into
}

impl Tree<'_> {
    pub(super) fn place_nodes(&mut self, records: &[NodeRecord]) {
        let leaf_homes = homes(&self.layout, self.survey, |group| group.tier == 0);
        let sound = self.sound_leaves(&leaf_homes);
        let mut items = vec![Item::default(); records.len()];
        let series = |host: usize| {
            self.survey.hosts[host].name.as_str().trim_end_matches(|it: char| it.is_ascii_digit())
        };
        parallel::each(&mut items, |host, item| {
            if self.clouds.contains_key(&host) {
                return;
            }
            let settled = sound.hold(host);
            let links = (!settled).then(|| self.survey.compute_links(host));
            let edges = tally(links.into_iter().flatten().map(|link| link.switch));
            *item = Item {
                cables: edges.iter().map(|edge| edge.1).sum(),
                edges,
                built_with: records[host].cables.len(),
                parent: self.places[host],
                continues_series: host > 0 && series(host - 1) == series(host),
                settled,
            };
        });
        let any_home: Vec<_> = leaf_homes.iter().zip(&self.homes).map(|(a, b)| a.or(*b)).collect();
        let mut bundles = Cow::Borrowed(&items[..]);
        if items.iter().any(|it| it.edges.len() > 1 && it.edges.iter().any(|edge| edge.1 >= THIN)) {
            take_thin_edges(bundles.to_mut(), self.homes.len());
        }
        let step = Step { items: &bundles, homes: &any_home, neighbours: &self.survey.neighbours };
        let clusters = step.run();

        // Only new switches are judged by their looks.
        let looks = LazyCell::new(|| {
            let all: Vec<_> = clusters.iter().chain(&sound.clusters).collect();
            looks_like_spines(&all, self.survey)
        });
        let kind = |(at, cluster): (usize, &Cluster)| {
            let known = cluster.switches.iter().any(|&switch| self.homes[switch].is_some());
            let spine = cluster.switches.iter().any(|&switch| self.is_remembered_spine(switch));
            if spine || (!known && looks[at]) { GroupKind::OnSpines } else { GroupKind::Cabled }
        };
        let kinds: Vec<_> = clusters.iter().enumerate().map(kind).collect();
        self.places = self.settle(0, &items, &clusters, &kinds, leaf_homes);
    }

    /// Whether a switch is of an upper tier, and still has a lower one cabled to it.
    fn is_remembered_spine(&self, switch: usize) -> bool {
        let tier = |switch: usize| self.homes[switch].map(|id| self.group(id).tier);
        tier(switch).filter(|&own| own > 0).is_some_and(|own| {
            self.survey.neighbours[switch].iter().any(|&far| tier(far).is_some_and(|t| t < own))
        })
    }

    /// False if there is no group at this tier or above.
    pub(super) fn place_groups(&mut self, tier: usize) -> bool {
        let groups = self.layout.groups.iter();
        let ids: Vec<_> = groups
            .filter(|(_, group)| group.tier == tier && group.kind == GroupKind::Cabled)
            .map(|(id, _)| *id)
            .collect();
        if ids.len() < 2 {
            return self.layout.groups.values().any(|group| group.tier > tier);
        }
        let items = self.group_items(tier, &ids);
        let bundles = self.without_strays(tier, &items);
        let step =
            Step { items: &bundles, homes: &self.homes, neighbours: &self.survey.neighbours };
        let clusters = step.run();
        let kinds = vec![GroupKind::Cabled; clusters.len()];
        let upper_homes = homes(&self.layout, self.survey, |group| group.tier == tier + 1);
        let parents = self.settle(tier + 1, &items, &clusters, &kinds, upper_homes);
        for (id, parent) in ids.into_iter().zip(parents).filter(|(_, parent)| parent.is_some()) {
            self.set_parent(id, parent, false);
        }
        true
    }

    /// Groups count whether or not their nodes are up, so a rack that is off shapes nothing anew.
    fn group_items(&self, tier: usize, ids: &[GroupId]) -> Vec<Item> {
        let neighbours = &self.survey.neighbours;
        let free: Vec<_> = self
            .homes
            .iter()
            .map(|home| home.is_none_or(|id| self.group(id).tier > tier))
            .collect();
        let item_above = |id| self.layout.path(id).find_map(|id| ids.binary_search(&id).ok());
        let owner: Vec<_> = self.homes.iter().map(|home| home.and_then(item_above)).collect();

        // Free switches that lead to no second item are dead ends: empty leaves, or storage.
        let mut regions = Sets::new(free.len());
        for &[a, b] in self.survey.trunks.iter().map(|trunk| &trunk.switches) {
            if free[a] && free[b] {
                regions.join(a, b);
            }
        }
        let region: Vec<_> = (0..free.len()).map(|switch| regions.find(switch)).collect();
        let far_ends = |id| self.present(id).flat_map(|switch| &neighbours[switch]).copied();
        let mut first_item = vec![None; free.len()];
        let mut through = vec![false; free.len()];
        for &id in ids {
            for far in far_ends(id).filter(|&far| free[far]) {
                through[region[far]] |= *first_item[region[far]].get_or_insert(id) != id;
            }
        }

        let mut counter = Counter::new(free.len());
        let item = |(at, &id): (usize, &GroupId)| {
            let group = self.group(id);
            let edges =
                counter.tally(far_ends(id).filter(|&far| free[far] && through[region[far]]));
            let sideways = far_ends(id).filter(|&far| !free[far] && owner[far] != Some(at)).count();
            Item {
                cables: edges.iter().map(|edge| edge.1).sum::<usize>() + sideways,
                edges,
                built_with: group.switches.iter().map(|switch| switch.uplinks).sum(),
                parent: group.parent.filter(|_| !group.parent_assumed),
                ..Item::default()
            }
        };
        ids.iter().enumerate().map(item).collect()
    }

    /// Leaves out the thin edges, and the empty leaves that those would make cores of.
    fn without_strays(&self, tier: usize, items: &[Item]) -> Vec<Item> {
        let (mut items, mut kept) = (items.to_vec(), vec![0; self.homes.len()]);
        let mut strayed_into = take_thin_edges(&mut items, self.homes.len());
        items.iter().flat_map(|item| &item.edges).for_each(|edge| kept[edge.0] += 1);
        let is_below = |&far: &usize| self.homes[far].is_some_and(|id| self.group(id).tier <= tier);
        strayed_into.retain(|&at| kept[at] == 1 && self.survey.neighbours[at].iter().all(is_below));
        items.iter_mut().for_each(|item| item.edges.retain(|edge| !strayed_into.contains(&edge.0)));
        items
    }

    /// Turns clusters into groups of `tier`, and returns each item's. `homes` are that tier's.
    fn settle(
        &mut self,
        tier: usize,
        items: &[Item],
        clusters: &[Cluster],
        kinds: &[GroupKind],
        mut homes: Vec<Option<GroupId>>,
    ) -> Vec<Option<GroupId>> {
        let eligible =
            |id| self.group(id).tier == tier && self.group(id).kind != GroupKind::AssumedRoot;
        let lost = |id| self.group(id).switches.len() - self.present(id).count();
        let matched = match_groups(clusters, items, &homes, eligible, lost);
        let last_id = self.layout.last_id;
        let ids: Vec<_> =
            matched.iter().map(|id| id.unwrap_or_else(|| GroupId(self.layout.next_id()))).collect();

        let mut parents: Vec<_> = items.iter().map(|item| item.parent).collect();
        let mut assigned = vec![None; items.len()];
        for (cluster, &id) in clusters.iter().zip(&ids) {
            cluster.items.iter().for_each(|&item| assigned[item] = Some(id));
            // One crossed cable is all that it takes for a lone item to seem to own a switch.
            let takes_over = !self.frozen && cluster.items.len() > 1;
            for &switch in &cluster.switches {
                homes[switch] = homes[switch].filter(|_| !takes_over).or(Some(id));
            }
        }
        let mut won = foldhash::HashSet::default();
        for ((item, parent), assigned) in items.iter().zip(&mut parents).zip(assigned) {
            if item.settled {
                continue;
            }
            let votes = item.edges.iter().filter_map(|&(at, cables)| Some((homes[at]?, cables)));
            let rank = |&(id, cables): &(GroupId, usize)| (cables, Some(id) == assigned);
            let Some((best, cables)) = sum_by_key(votes).into_iter().max_by_key(rank) else {
                self.unanimous &= item.cables == 0;
                continue;
            };
            // A group with no clear parent is hung higher up afterwards; a node cannot be.
            let clear = tier == 0 || cables * 2 > item.cables;
            let moves = match item.parent {
                Some(_) => !self.frozen && cables * 2 > item.cables.max(item.built_with),
                None => clear,
            };
            if moves {
                *parent = Some(best);
            }
            won.extend(parent.filter(|&parent| clear && parent == best));
            self.unanimous &= cables == item.cables && *parent == Some(best);
        }

        let pieces = grouped(ids.iter().zip(0..).filter(|(id, _)| won.contains(*id)));
        if pieces.keys().all(|id| id.0 <= last_id) {
            // Clusters that came to nothing must not make the ledger differ.
            self.layout.last_id = last_id;
        }
        for (&id, pieces) in pieces {
            self.add_group(id, tier, kinds[pieces[0]]);
            let switches = pieces.iter().flat_map(|&at: &usize| &clusters[at].switches).copied();
            let switches: Vec<_> = switches.filter(|&switch| homes[switch] == Some(id)).collect();
            self.rehome(id, &switches);
        }
        parents
    }
}
