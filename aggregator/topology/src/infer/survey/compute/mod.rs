//! Which host cables count towards the tree: those of the fabric that the GPUs use.
//!
//! Each node votes on its fabrics, and each kind of machine goes by the majority of its nodes. A
//! remembered answer gives way only to a fabric that is new, or to the nodes' own PCI trees, so
//! that no fault can change it.

mod ballot;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use topofleet_common::{Guid, SmolStr};

use self::ballot::Votes;
use super::{Link, Survey, Switch};
use crate::{
    collections::{commonest, grouped},
    model::{
        Layout, NodeRecord,
        ledger::CableRecord,
        settings::{ComputePorts, Pattern},
    },
};

/// Raised when the rules change so that answers which are remembered must be weighed again.
const RULES: u8 = 1;
/// Starts the kind of a machine whose GPUs are known. No node's name has a space.
const GPU_KIND: &str = "GPU ";

/// What the ledger holds about most of a fabric's switches.
#[derive(Clone, Copy, PartialEq)]
enum Remembered {
    Compute,
    /// It is for compute, but not to this kind of machine.
    PassedOver,
    Other,
    New,
}

impl Remembered {
    fn may_be_compute(self) -> bool {
        matches!(self, Self::Compute | Self::New)
    }
}

/// What the vote adds to the ledger, and what it left open.
#[derive(Debug, Default)]
pub struct Choice {
    /// No setting selects the ports.
    inferred: bool,
    /// Fabrics that are for compute, and were remembered as not.
    overruled: BTreeSet<usize>,
    /// New fabrics that are set aside until there is something to compare them with.
    undecided: BTreeSet<usize>,
    /// For a kind of machine, a leaf of a compute fabric and whether that kind uses it.
    shared: BTreeSet<(SmolStr, Guid, bool)>,
    /// Hosts that count several networks, because nothing tells which is for their GPUs.
    pub unsure: Vec<usize>,
}

/// Whether a kind of machine uses a fabric. `all` has the votes of every kind.
fn decide(kind: &str, own: &Votes, all: &Votes, known: Remembered) -> bool {
    let has_gpus = kind.starts_with(GPU_KIND);
    if own.most(own.proven) || own.most(own.disproven) {
        own.most(own.proven)
    } else if known == Remembered::Other {
        (own.most(own.overruling) && own.most(own.choosing)) || all.most(all.overruling)
    } else if own.most(own.passed_over) {
        false
    } else if own.most(own.choosing) && (has_gpus || own.hosts > 1) {
        !own.most(own.beaten)
    } else {
        has_gpus || !all.most(all.beaten)
    }
}

impl Survey {
    pub(super) fn choose_compute(
        &mut self,
        selection: &ComputePorts,
        layout: &Layout,
        records: &[NodeRecord],
    ) {
        let scheduled = |link: &Link| link.host.is_some_and(|host| self.hosts[host].scheduled);
        let mut fabrics = vec![false; self.switches.len()];
        let chosen: Vec<_> = if selection.is_inferred() {
            let mut known = self.known_fabrics(layout);
            let undecided = self.undecided_fabrics(&known, records);
            undecided.iter().for_each(|&fabric| known[fabric] = Remembered::Other);
            fabrics = known.iter().map(|known| known.may_be_compute()).collect();
            let no_choice = self.switches.iter().all(|switch| switch.fabric == 0)
                && fabrics.first() != Some(&false)
                && layout.passed_over.is_empty()
                && self.links.iter().all(|link| link.rail != Some(false));
            let (chosen, choice) = match no_choice {
                true => (self.links.iter().map(scheduled).collect(), Choice::default()),
                false => self.vote(&known, layout, records, &mut fabrics),
            };
            self.choice = Choice { inferred: true, undecided, ..choice };
            chosen
        } else {
            self.links.iter().map(|link| scheduled(link) && self.selects(selection, link)).collect()
        };
        for (link, compute) in self.links.iter_mut().zip(chosen) {
            link.compute = compute;
            fabrics[self.switches[link.switch].fabric] |= compute;
        }
        self.switches.iter_mut().for_each(|switch| switch.compute = fabrics[switch.fabric]);
    }

    /// Whether each link counts. `fabrics` is left true for those that count with no link to show.
    fn vote(
        &self,
        known: &[Remembered],
        layout: &Layout,
        records: &[NodeRecord],
        fabrics: &mut [bool],
    ) -> (Vec<bool>, Choice) {
        let voters: Vec<_> = (0..self.hosts.len()).filter(|&at| self.hosts[at].scheduled).collect();
        let (kinds, lost) = (self.kinds(), self.lost_cables(records));
        let leaves = self.leaves(&voters, &lost);
        let fabric = |link: &Link| self.switches[link.switch].fabric;
        let mut of_kind = HashMap::<(&str, usize), Votes>::default();
        let mut of_all = vec![Votes::default(); known.len()];
        let mut torn = Vec::new();
        for &host in &voters {
            let passed_over = layout.passed_over.get(&kinds[host]);
            let known = |link: &Link| match known[fabric(link)] {
                Remembered::Other => Remembered::Other,
                _ if passed_over
                    .is_some_and(|it| it.contains(&self.switches[link.switch].guid)) =>
                {
                    Remembered::PassedOver
                }
                known => known,
            };
            let intact = self.missing_cables(host, &records[host]).next().is_none();
            let afresh = layout.compute_rules < RULES && intact;
            for (fabric, vote) in self.ballot(host, &leaves, known, afresh, intact) {
                of_kind.entry((&kinds[host], fabric)).or_default().add(&vote);
                of_all[fabric].add(&vote);
                torn.extend((vote.tied > 0).then_some((host, fabric)));
            }
        }
        let uses = |host: usize, fabric: usize| {
            let own = &of_kind[&(kinds[host].as_str(), fabric)];
            decide(&kinds[host], own, &of_all[fabric], known[fabric])
        };
        let counts = |link: &Link| {
            link.host.is_some_and(|host| self.hosts[host].scheduled && uses(host, fabric(link)))
        };
        let chosen: Vec<_> = self.links.iter().map(counts).collect();

        (0..known.len()).for_each(|at| fabrics[at] &= of_all[at].hosts == 0);
        // The machines that use it may all be off.
        for (host, switches) in lost.iter().enumerate() {
            for at in switches.iter().map(|&switch| self.switches[switch].fabric) {
                let rejected = of_kind.contains_key(&(kinds[host].as_str(), at)) && !uses(host, at);
                fabrics[at] |= known[at] == Remembered::Compute && !rejected;
            }
        }
        let used = self.links.iter().zip(&chosen).filter(|(_, chosen)| **chosen);
        used.for_each(|(link, _)| fabrics[fabric(link)] = true);

        let mut choice = Choice::default();
        choice
            .overruled
            .extend((0..known.len()).filter(|&at| fabrics[at] && known[at] == Remembered::Other));
        for (link, &chosen) in self.links.iter().zip(&chosen) {
            let Some(host) = link.host.filter(|&host| self.hosts[host].scheduled) else { continue };
            if fabrics[fabric(link)] && (!chosen || layout.passed_over.contains_key(&kinds[host])) {
                choice.shared.insert((
                    kinds[host].clone(),
                    self.switches[link.switch].guid,
                    chosen,
                ));
            }
        }
        torn.retain(|&(host, fabric)| {
            let own = &of_kind[&(kinds[host].as_str(), fabric)];
            own.most(own.tied) && uses(host, fabric)
        });
        let torn = grouped(torn).into_iter().filter(|(_, fabrics)| fabrics.len() > 1);
        choice.unsure = torn.map(|(host, _)| host).collect();
        (chosen, choice)
    }

    /// Each host's kind of machine: its model of GPU, or that of the hosts named like it, or else
    /// its name without the digits.
    fn kinds(&self) -> Vec<SmolStr> {
        let names: Vec<_> = (0..self.hosts.len()).map(|host| self.model(host)).collect();
        let rails = |host: usize| self.agent(host)?.rails;
        let told =
            (0..names.len()).filter_map(|host| Some((&names[host], rails(host)?.gpu_model?)));
        let usual: BTreeMap<_, _> =
            grouped(told).into_iter().map(|(name, models)| (name, commonest(models))).collect();
        let kind = |(host, name): (usize, &SmolStr)| {
            let borrowed = || Some(usual.get(name).copied()??.0);
            let model = rails(host).map_or_else(borrowed, |rails| rails.gpu_model);
            model.map_or_else(|| name.clone(), |model| format!("{GPU_KIND}{model:04x}").into())
        };
        names.iter().enumerate().map(kind).collect()
    }

    /// For each host, the switch of each compute cable that it is remembered with and lacks.
    fn lost_cables(&self, records: &[NodeRecord]) -> Vec<Vec<usize>> {
        let lost = |(host, record)| {
            self.missing_cables(host, record)
                .filter_map(|cable| self.switch(cable.switch))
                .collect()
        };
        records.iter().enumerate().map(lost).collect()
    }

    fn missing_cables<'a>(
        &self,
        host: usize,
        record: &'a NodeRecord,
    ) -> impl Iterator<Item = &'a CableRecord> {
        let mut live = self.links_of(host).map(|link| link.guid).peekable();
        // Both lists are in the order of GUIDs.
        record.cables.iter().filter(move |cable| {
            while live.next_if(|guid| *guid < cable.guid).is_some() {}
            live.peek() != Some(&cable.guid)
        })
    }

    /// The new fabrics that would win only because the nodes' own is out of sight, as in a dump of
    /// the storage fabric alone. Most of their known nodes lack compute cables, and reach them
    /// through other adapters, of which they have no more.
    fn undecided_fabrics(&self, known: &[Remembered], records: &[NodeRecord]) -> BTreeSet<usize> {
        let fabric = |link: &Link| self.switches[link.switch].fabric;
        if self.switches.iter().all(|switch| known[switch.fabric] != Remembered::New) {
            return BTreeSet::new();
        }
        let mut votes = Vec::new();
        for (host, cables) in records.iter().map(|record| &record.cables).enumerate() {
            // A site's path names no adapter, so any may be the one that it meant.
            if cables.iter().all(|cable| cable.device.is_empty() && cable.guid.is_derived()) {
                continue;
            }
            let is_new = |link: &&Link| known[fabric(link)] == Remembered::New;
            let new = self.links_of(host).filter(is_new).map(|link| (fabric(link), link));
            let familiar = |link: &&Link| {
                let device = self.device(link);
                let same_device = |other: &SmolStr| !device.is_empty() && *other == device;
                cables.iter().any(|cable| cable.guid == link.guid || same_device(&cable.device))
            };
            for (fabric, links) in grouped(new) {
                let lacks = self.missing_cables(host, &records[host]).next().is_some();
                let doubts = lacks && links.len() <= cables.len() && !links.iter().any(familiar);
                votes.push((fabric, doubts));
            }
        }
        let most =
            |votes: &[bool]| votes.iter().filter(|doubts| **doubts).count() * 2 > votes.len();
        grouped(votes).into_iter().filter(|(_, votes)| most(votes)).map(|it| it.0).collect()
    }

    /// Whether a switch has been found to be of a front-end or storage network.
    pub fn is_set_aside(&self, switch: &Switch) -> bool {
        self.choice.inferred && !switch.compute
    }

    /// Puts this survey's answers in the next ledger.
    pub fn remember_compute(&self, layout: &mut Layout) {
        layout.compute_rules = RULES;
        if !self.choice.inferred {
            layout.other_switches.clear();
            return layout.passed_over.clear();
        }
        for switch in self.switches.iter().filter(|it| !self.choice.undecided.contains(&it.fabric))
        {
            if !switch.compute {
                layout.other_switches.insert(switch.guid);
            } else if self.choice.overruled.contains(&switch.fabric) {
                layout.other_switches.remove(&switch.guid);
            }
        }
        for (kind, leaf, used) in &self.choice.shared {
            let leaves = layout.passed_over.entry(kind.clone()).or_default();
            if *used {
                leaves.remove(leaf)
            } else {
                leaves.insert(*leaf)
            };
        }
        layout.passed_over.retain(|_, leaves| !leaves.is_empty());
    }

    fn selects(&self, selection: &ComputePorts, link: &Link) -> bool {
        let any = |patterns: &[Pattern], text: &str| patterns.iter().any(|p| p.matches(text));
        let port = self.rdma_port(link);
        let device = self.device(link);
        any(&selection.switches, &self.switches[link.switch].name)
            || any(&selection.devices, &device)
            || device.split_once(':').is_some_and(|(card, _)| any(&selection.devices, card))
            || port.and_then(|p| p.interface.as_ref()).is_some_and(|i| any(&selection.devices, i))
            || port
                .and_then(|p| p.pci_address.as_ref())
                .is_some_and(|a| any(&selection.pci_addresses, a))
    }

    fn known_fabrics(&self, layout: &Layout) -> Vec<Remembered> {
        let in_tree = layout.groups.values().flat_map(|group| &group.switches);
        let in_tree: HashSet<_> = in_tree.map(|switch| switch.guid).collect();
        let mut counts = vec![(0, 0); self.switches.len()];
        for switch in &self.switches {
            if layout.other_switches.contains(&switch.guid) {
                counts[switch.fabric].1 += 1;
            } else if in_tree.contains(&switch.guid) {
                counts[switch.fabric].0 += 1;
            }
        }
        let verdict = |(compute, other)| match (compute, other) {
            (0, 0) => Remembered::New,
            _ if other > compute => Remembered::Other,
            _ => Remembered::Compute,
        };
        counts.into_iter().map(verdict).collect()
    }
}
