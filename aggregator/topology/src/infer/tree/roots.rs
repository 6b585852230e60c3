//! Hangs the groups that no tier took, and gives connected groups one root.

use std::collections::BTreeMap;

use super::Tree;
use crate::{
    collections::{Sets, grouped},
    model::ledger::{GroupId, GroupKind},
};

impl Tree<'_> {
    pub(super) fn close_roots(&mut self) {
        self.release_stale_parents();
        // Each round hangs one more link of a daisy chain, so the groups bound the rounds.
        while self.hang_loose_groups() {}
        self.join_connected_roots();
        self.assume_a_root();
    }

    fn roots(&self) -> Vec<GroupId> {
        let groups = self.layout.groups.iter();
        groups
            .filter(|(_, group)| group.parent.is_none() && group.kind != GroupKind::AssumedRoot)
            .map(|(id, _)| *id)
            .collect()
    }

    fn uplinks_unseen(&self, id: GroupId) -> bool {
        let mut switches = self.present(id).peekable();
        self.group(id).tier == 0
            && switches.peek().is_some()
            && !switches.any(|switch| self.survey.uplinks_known(switch))
    }

    /// An assumed parent goes once the truth is known, and a real one once every cable to it has
    /// been gone for the retention time.
    fn release_stale_parents(&mut self) {
        let stale = |&id: &GroupId| {
            let group = self.group(id);
            if group.parent_assumed {
                return self.present(id).any(|switch| self.survey.uplinks_known(switch));
            }
            let expired = |since| self.clock.retention_over(since);
            let cut_off = || {
                let mut far = self.present(id).flat_map(|switch| &self.survey.neighbours[switch]);
                far.all(|&far| {
                    self.homes[far].is_none_or(|h| self.layout.path(h).any(|up| up == id))
                })
            };
            !self.frozen
                && group.switches.iter().any(|switch| switch.short_since.is_some_and(expired))
                && self.present(id).all(|switch| self.survey.switches[switch].surveyed)
                && cut_off()
        };
        for id in self.layout.groups.keys().copied().filter(stale).collect::<Vec<_>>() {
            self.set_parent(id, None, false);
        }
    }

    /// Hangs each parentless group from the lowest group above all that it is cabled to: a leaf on
    /// another leaf, hosts on a spine, or a leaf whose uplinks go to several pods.
    fn hang_loose_groups(&mut self) -> bool {
        let mut hung = false;
        // The top of the only tree has nothing to hang from, and the most cables to read.
        if self.layout.groups.values().filter(|group| group.parent.is_none()).count() < 2 {
            return hung;
        }
        for id in self.roots() {
            let own = || self.present(id).filter_map(|switch| self.homes[switch]);
            let far = || self.present(id).flat_map(|switch| &self.survey.neighbours[switch]);
            let mut touched: Vec<_> =
                if self.group(id).kind == GroupKind::OnSpines && own().count() > 0 {
                    own().collect()
                } else {
                    far().filter_map(|&far| self.homes[far]).collect()
                };
            touched.sort_unstable();
            touched.dedup();
            touched.retain(|&other| !self.layout.path(other).any(|up| up == id));
            let Some(&first) = touched.first() else { continue };
            let above_all = |&up: &GroupId| {
                self.group(up).tier > self.group(id).tier
                    && self.group(up).kind != GroupKind::AssumedRoot
                    && touched.iter().all(|&other| self.layout.path(other).any(|at| at == up))
            };
            let parent = self.layout.path(first).find(above_all);
            self.set_parent(id, parent, false);
            hung |= parent.is_some();
        }
        hung
    }

    /// For dragonfly+, tori and the like, which have no top tier.
    fn join_connected_roots(&mut self) {
        let roots = self.roots();
        if roots.len() < 2 {
            return;
        }
        let fabrics = self.survey.switches.len();
        let root_of: BTreeMap<_, _> = (self.layout.groups.keys())
            .filter_map(|&id| {
                Some((id, self.layout.path(id).find_map(|up| roots.binary_search(&up).ok())?))
            })
            .collect();
        let mut connected = Sets::new(fabrics + roots.len());
        let mut join = |root, switch: usize| {
            connected.join(fabrics + root, self.survey.switches[switch].fabric)
        };
        for (&id, &root) in &root_of {
            self.present(id).for_each(|switch| join(root, switch));
        }
        // A cable to another group's switch is a fault, and joins nothing.
        for link in self.survey.links.iter().filter(|l| l.compute && self.homes[l.switch].is_none())
        {
            let root = link.host.and_then(|host| root_of.get(&self.places[host]?));
            root.into_iter().for_each(|&root| join(root, link.switch));
        }
        let sets =
            grouped(roots.iter().enumerate().map(|(at, &id)| (connected.find(fabrics + at), id)));
        for members in sets.into_values().filter(|members| members.len() > 1) {
            let tier = members.iter().map(|&id| self.group(id).tier).max().unwrap_or(0);
            // A root with no switches of its own was made here before, and takes newcomers.
            let made_here = |&&id: &&GroupId| {
                self.group(id).switches.is_empty()
                    && members.iter().all(|&m| m == id || self.group(m).tier < self.group(id).tier)
            };
            let root = members.iter().find(made_here).copied();
            let root = root.unwrap_or_else(|| GroupId(self.layout.next_id()));
            self.add_group(root, tier + 1, GroupKind::Cabled);
            for member in members.into_iter().filter(|&member| member != root) {
                self.set_parent(member, Some(root), false);
            }
        }
    }

    /// Leaves whose uplinks nobody has seen go under the one known root, or else share one.
    fn assume_a_root(&mut self) {
        let groups = || self.layout.groups.iter();
        let assumed = groups().find(|(_, g)| g.kind == GroupKind::AssumedRoot).map(|(id, _)| *id);
        let (mut unseen, known): (Vec<_>, Vec<_>) =
            self.roots().into_iter().partition(|&id| self.uplinks_unseen(id));
        unseen.extend(
            groups().filter(|(_, g)| assumed.is_some() && g.parent == assumed).map(|g| g.0),
        );
        if unseen.is_empty() {
            return;
        }
        let root = match known[..] {
            [root] if self.group(root).tier > 0 => root,
            _ => {
                unseen.extend(known.iter().filter(|_| known.len() == 1));
                if unseen.len() < 2 && assumed.is_none() {
                    return;
                }
                assumed.unwrap_or_else(|| GroupId(self.layout.next_id()))
            }
        };
        self.add_group(root, 1, GroupKind::AssumedRoot);
        unseen.into_iter().for_each(|id| self.set_parent(id, Some(root), true));
    }
}
