//! One step of the inference: groups the switches next to some items, and gives each item to a
//! group. Items are nodes at first, then the groups of the step before.

use std::cmp::Reverse;

use crate::{
    collections::{Lists, Sets, commonest, count_of, grouped, heaviest, sum_by_key, tally, usual},
    model::ledger::GroupId,
};

/// Each round at least halves the clusters that merge; no real fabric needs more.
const MERGE_ROUNDS: usize = 16;
/// How far an item that is torn looks for one that is not. No rack has more.
const LONGEST_SERIES: usize = 72;

#[derive(Debug, Clone, Default)]
pub struct Item {
    /// Each switch that it could belong to, and its cables to that switch.
    pub edges: Vec<(usize, usize)>,
    /// All its live cables that do not lead down or to a dead end.
    pub cables: usize,
    /// How many it had when it was last whole.
    pub built_with: usize,
    pub parent: Option<GroupId>,
    /// Its name differs from that of the item before only in the last number.
    pub continues_series: bool,
    /// Its group is not in question, so its edges are left out.
    pub settled: bool,
}

#[derive(Debug, Default)]
pub struct Cluster {
    pub switches: Vec<usize>,
    pub items: Vec<usize>,
}

/// Gives each set that is not empty a class, named by its largest set. A set joins that one if they
/// share over half of it. Comparing with one set, not with any member, stops a chain of overlaps
/// from fusing everything.
pub fn classes(sets: &Lists, set_count: usize, element_count: usize) -> Vec<Option<usize>> {
    let mut order: Vec<_> = (0..set_count).filter(|&set| !sets[set].is_empty()).collect();
    order.sort_by_key(|&set| Reverse(sets[set].len()));
    let mut founders_of = vec![Vec::<usize>::new(); element_count];
    let mut class = vec![None; set_count];
    for set in order {
        let shared = tally(sets[set].iter().flat_map(|&element| &founders_of[element]).copied());
        let close =
            shared.into_iter().filter(|&(founder, shared)| shared * 2 > sets[founder].len());
        class[set] = heaviest(close.collect()).map(|(founder, _)| founder).or_else(|| {
            sets[set].iter().for_each(|&element| founders_of[element].push(set));
            Some(set)
        });
    }
    class
}

pub struct Step<'a> {
    pub items: &'a [Item],
    /// The group that each switch is remembered in, at any tier.
    pub homes: &'a [Option<GroupId>],
    pub neighbours: &'a Lists,
}

impl Step<'_> {
    /// The clusters that won an item.
    pub fn run(&self) -> Vec<Cluster> {
        let count = self.homes.len();
        let edges = self.items.iter().enumerate();
        let edges = edges.flat_map(|(at, item)| item.edges.iter().map(move |edge| (edge.0, at)));
        let items_on = Lists::new(count, edges);
        let mut class = classes(&items_on, count, self.items.len());

        let mut clusters = self.assign(&class, &items_on);
        for _ in 0..MERGE_ROUNDS {
            let Some(mut merged) = self.merges(&class, &clusters) else { break };
            class.iter_mut().flatten().for_each(|class| *class = merged.find(*class));
            clusters = self.assign(&class, &items_on);
        }
        self.absorb_leftovers(&class, &items_on, &mut clusters);
        clusters.into_iter().filter(|cluster| !cluster.items.is_empty()).collect()
    }

    fn remembered(&self, cluster: &Cluster) -> Option<GroupId> {
        commonest(cluster.switches.iter().filter_map(|&switch| self.homes[switch])).map(|c| c.0)
    }

    /// Gives each item to the class with most of its cables. Indexed by class.
    fn assign(&self, class: &[Option<usize>], items_on: &Lists) -> Vec<Cluster> {
        let mut clusters: Vec<_> = class.iter().map(|_| Cluster::default()).collect();
        for (switch, class) in class.iter().enumerate() {
            class.iter().for_each(|&class| clusters[class].switches.push(switch));
        }
        let remembered: Vec<_> = clusters.iter().map(|cluster| self.remembered(cluster)).collect();
        let favourites = |item| {
            let mut counts = by_class(item, class);
            let most = counts.iter().map(|entry| entry.1).max();
            counts.retain(|entry| Some(entry.1) == most);
            counts
        };
        let only = |item| match favourites(item)[..] {
            [(class, _)] => Some(class),
            _ => None,
        };
        let sure = self.items.iter().map(|item| Some(item).filter(|it| !it.settled).and_then(only));
        let sure: Vec<_> = sure.collect();
        for (at, class) in sure.iter().enumerate() {
            class.iter().for_each(|&class| clusters[class].items.push(at));
        }
        // A settled item is sure of a class that takes no part.
        let sure = |at: usize| sure.get(at)?.or(self.items[at].settled.then_some(usize::MAX));
        let is_torn = |(at, item): &(usize, &Item)| !item.edges.is_empty() && sure(*at).is_none();
        // A node with half of its cables crossed reads the same either way round. With no memory, the
        // items next in name order are the best guess, and then the class that is short of one.
        for (at, item) in self.items.iter().enumerate().filter(is_torn) {
            let parent = item.parent;
            let before = (0..at).rev().take_while(|&it| self.items[it + 1].continues_series);
            let after =
                (at + 1..self.items.len()).take_while(|&it| self.items[it].continues_series);
            let in_series = [
                before.take(LONGEST_SERIES).find_map(sure),
                after.take(LONGEST_SERIES).find_map(sure),
            ];
            let best = favourites(item).iter().map(|entry| entry.0).max_by_key(|&class| {
                let familiar = parent.is_some() && remembered[class] == parent;
                let beside = [at.wrapping_sub(1), at + 1]
                    .into_iter()
                    .filter(|&next| sure(next) == Some(class));
                let started = !clusters[class].items.is_empty();
                let room = items_on[class].len().saturating_sub(clusters[class].items.len());
                let kin = in_series.iter().filter(|&&it| it == Some(class)).count();
                (familiar, kin, beside.count(), started, room, Reverse(class))
            });
            best.into_iter().for_each(|class| clusters[class].items.push(at));
        }
        clusters
    }

    /// Merges a cluster into the neighbour that takes over a third of its items' cables. `None` if
    /// there is no such pair.
    fn merges(&self, class: &[Option<usize>], clusters: &[Cluster]) -> Option<Sets> {
        let mut merged = None;
        for (own, cluster) in clusters.iter().enumerate().filter(|(_, c)| !c.items.is_empty()) {
            let items = || cluster.items.iter().map(|&item| &self.items[item]);
            let elsewhere = items().flat_map(|item| &item.edges).filter_map(|&(switch, cables)| {
                class[switch].filter(|&class| class != own).map(|class| (class, cables))
            });
            let Some((other, cables)) = heaviest(sum_by_key(elsewhere)) else { continue };
            // Dead cables count, or one more of them could tip the balance.
            let whole = usual(items().map(|item| item.cables)).unwrap_or(0);
            let total: usize = items().map(|item| item.cables.max(whole)).sum();
            let apart = match (self.remembered(cluster), self.remembered(&clusters[other])) {
                (Some(a), Some(b)) => a != b,
                _ => false,
            };
            if cables * 3 > total && !apart {
                merged.get_or_insert_with(|| Sets::new(class.len())).join(own, other);
            }
        }
        merged
    }

    /// A switch that won nothing, such as a leaf with most of its cables dead, joins the cluster of
    /// most of its items. One that is cabled to that cluster is of a higher tier, and stays free.
    fn absorb_leftovers(
        &self,
        class: &[Option<usize>],
        items_on: &Lists,
        clusters: &mut [Cluster],
    ) {
        let mut owner = vec![None; self.items.len()];
        for (class, cluster) in clusters.iter().enumerate() {
            cluster.items.iter().for_each(|&item| owner[item] = Some(class));
        }
        let leftovers = clusters.iter().filter(|cluster| cluster.items.is_empty());
        let joins = leftovers.flat_map(|cluster| &cluster.switches).filter_map(|&switch| {
            let (target, items) = commonest(items_on[switch].iter().filter_map(|&at| owner[at]))?;
            let home = self.homes[switch];
            // One or two cables that are missing from the cluster have strayed into a spare switch.
            let inside = |&at: &usize| count_of(&by_class(&self.items[at], class), &target);
            let strayed = || {
                let whole = usual(clusters[target].items.iter().map(inside));
                items_on[switch].len() < 3
                    && items_on[switch].iter().all(|at| Some(inside(at)) < whole)
            };
            let fits = items * 2 > items_on[switch].len()
                && if home.is_some() {
                    home == self.remembered(&clusters[target])
                } else {
                    !strayed()
                }
                && !self.neighbours[switch].iter().any(|&far| class[far] == Some(target));
            fits.then_some((target, switch))
        });
        for (target, switches) in grouped(joins) {
            clusters[target].switches.extend(switches);
            clusters[target].switches.sort_unstable();
        }
    }
}

fn by_class(item: &Item, class: &[Option<usize>]) -> Vec<(usize, usize)> {
    sum_by_key(item.edges.iter().filter_map(|&(switch, cables)| Some((class[switch]?, cables))))
}
