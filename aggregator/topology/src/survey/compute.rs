//! Which host cables count towards the tree.

use foldhash::HashSet;

use super::{Link, Survey};
use crate::{
    Layout,
    collections::sum_by_key,
    settings::{ComputePorts, Pattern},
};

/// What the ledger holds about most of a fabric's switches.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Compute,
    Other,
    New,
}

impl Survey {
    pub(super) fn choose_compute(&mut self, selection: &ComputePorts, layout: &Layout) {
        let scheduled = |link: &Link| link.host.is_some_and(|host| self.hosts[host].scheduled);
        let mut fabrics = vec![false; self.switches.len()];
        let chosen: Vec<_> = if selection.is_inferred() {
            fabrics = self.compute_fabrics(layout);
            let on_compute = |link: &Link| fabrics[self.switches[link.switch].fabric];
            self.links.iter().map(|link| scheduled(link) && on_compute(link)).collect()
        } else {
            self.links.iter().map(|link| scheduled(link) && self.selects(selection, link)).collect()
        };
        for (link, compute) in self.links.iter_mut().zip(chosen) {
            link.compute = compute;
            fabrics[self.switches[link.switch].fabric] |= compute;
        }
        self.switches.iter_mut().for_each(|switch| switch.compute = fabrics[switch.fabric]);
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

    /// A fabric is for compute unless most of its nodes get more bandwidth elsewhere. A remembered
    /// answer gives way only to a fabric that is new, so that no fault can change it.
    fn compute_fabrics(&self, layout: &Layout) -> Vec<bool> {
        let known = self.known_fabrics(layout);
        let mut margin = vec![0_isize; self.switches.len()];
        let several = self.switches.iter().any(|switch| switch.fabric != 0);
        for host in (0..self.hosts.len()).filter(|&host| several && self.hosts[host].scheduled) {
            let links = self.links_of(host).map(|link| (self.switches[link.switch].fabric, link));
            let links = links.filter(|(fabric, _)| known[*fabric] != Known::Other);
            // Where a speed is unknown, cables are counted instead.
            let rated = links.clone().all(|(_, link)| link.rate.megabits().is_some());
            let weight = |link: &Link| link.rate.megabits().filter(|_| rated).unwrap_or(1) as usize;
            let shares = sum_by_key(links.map(|(fabric, link)| (fabric, weight(link))));
            // Rails that are separate subnets give equal shares, and count together.
            let strength = |share| (shares.iter().filter(|s| s.1 == share).count() * share, share);
            for &(fabric, share) in &shares {
                let beaten = shares.iter().any(|&(rival, theirs)| {
                    strength(theirs) > strength(share)
                        && (known[fabric] == Known::New || known[rival] == Known::New)
                });
                margin[fabric] += if beaten { -1 } else { 1 };
            }
        }
        known
            .iter()
            .zip(margin)
            .map(|(known, margin)| *known != Known::Other && margin >= 0)
            .collect()
    }

    fn known_fabrics(&self, layout: &Layout) -> Vec<Known> {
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
            (0, 0) => Known::New,
            _ if other > compute => Known::Other,
            _ => Known::Compute,
        };
        counts.into_iter().map(verdict).collect()
    }
}
