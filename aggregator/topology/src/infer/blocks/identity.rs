//! Decides which remembered block, and so which name, each NVLink domain has.
//!
//! A block has its own domain, and a tray has a home block. A repartition changes neither, so the
//! same domains get the same blocks whatever came between. A domain that wins no block gets a part:
//! a block that is split from its trays' home, and ends with the domain.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use topofleet_common::{DomainId, SmolStr};

use super::Blocks;
use crate::{
    collections::{commonest, grouped},
    model::{
        Layout,
        ledger::{BlockId, BlockOf},
    },
};

/// The domains in order, each with its hosts and those that are only remembered in it.
type Domains = [(DomainId, Vec<usize>)];

/// The block that has each domain as its own, and the first such block of each cluster.
#[derive(Default)]
struct Owners {
    of_domain: HashMap<DomainId, BlockId>,
    of_cluster: HashMap<SmolStr, BlockId>,
}

impl Owners {
    fn new(layout: &Layout) -> Self {
        let mut owners = Self::default();
        for (&id, block) in &layout.blocks {
            for own in block.own_domain().into_iter().chain(&block.first) {
                owners.of_domain.entry(own.clone()).or_insert(id);
                owners.of_cluster.entry(own.cluster.clone()).or_insert(id);
            }
        }
        owners
    }
}

/// A domain's claim to a block, by the trays in it that are at home there.
struct Claim<'a> {
    block: BlockId,
    domain: &'a DomainId,
    /// Of the domain, which is far quicker to compare.
    position: usize,
    trays: usize,
    answering: usize,
    is_own: bool,
    /// The block's trays are taking a new cluster UUID, and those that give no answer will follow.
    renews: bool,
}

impl Blocks<'_> {
    /// `movers` changed their domain in this plan.
    pub(super) fn assign_domains(&mut self, movers: &[usize]) {
        let records = self.records.iter().zip(0..);
        let domains = grouped(records.filter_map(|(it, host)| Some((it.domain.as_ref()?, host))));
        let domains: Vec<_> = domains.into_iter().map(|(id, hosts)| (id.clone(), hosts)).collect();
        let owners = Owners::new(self.layout);
        self.move_homes(&domains, &owners);
        let mut blocks = elect(self.claims(&domains, &owners, movers), domains.len());
        self.hand_over(&blocks, &domains, &owners);

        let speaks =
            |host: usize| self.answered(host).is_some() || self.records[host].block.is_none();
        let heard = |hosts: &[usize]| hosts.iter().any(|&h| self.is_scheduled(h) && speaks(h));
        let heard: Vec<_> = (0..domains.len()).filter(|&at| heard(&domains[at].1)).collect();
        self.add_parts(&domains, &heard, &mut blocks);
        for at in heard {
            let ((domain, hosts), Some(id)) = (&domains[at], blocks[at]) else { continue };
            let is_whole = self.layout.blocks[&id].split_from.is_none();
            for &host in hosts {
                // A tray with no answer goes with its domain, unless its block has a new UUID.
                let renewed = |old| {
                    self.layout.blocks[&old].domain().is_some_and(|it| it.cluster != domain.cluster)
                };
                let stays = || {
                    self.answered(host).is_none() && self.records[host].block.is_some_and(renewed)
                };
                let record = &self.records[host];
                let home = record.home.or(is_whole.then_some(id));
                let changes = match record.block == Some(id) {
                    true => record.home != home,
                    false => self.is_scheduled(host) && !stays(),
                };
                if changes {
                    (self.records[host].block, self.records[host].home) = (Some(id), home);
                }
            }
        }
    }

    /// A tray that is in another block's own domain, or in another rack's cluster, has moved there.
    /// The last trays to leave a block keep it as their home, so that it is there if they return.
    fn move_homes(&mut self, domains: &Domains, owners: &Owners) {
        let mut moves = Vec::new();
        for (domain, hosts) in domains {
            let owner = owners.of_domain.get(domain).copied();
            let rack = owners.of_cluster.get(&domain.cluster).copied();
            let foreign = |home| self.own_cluster(home) != Some(&domain.cluster);
            for &host in hosts {
                let home = self.records[host].home;
                let new = owner.or_else(|| rack.filter(|_| home.is_some_and(foreign)));
                moves.extend(new.filter(|&new| Some(new) != home).map(|new| (host, home, new)));
            }
        }
        if moves.is_empty() {
            return;
        }
        moves.iter().for_each(|&(host, ..)| self.records[host].home = None);
        let lived_in: HashSet<_> = self.records.iter().filter_map(|record| record.home).collect();
        for (host, old, new) in moves {
            self.records[host].home = old.filter(|old| !lived_in.contains(old)).or(Some(new));
        }
    }

    fn own_cluster(&self, block: BlockId) -> Option<&SmolStr> {
        Some(&self.layout.blocks[&block].own_domain()?.cluster)
    }

    /// A block's own domain claims no other, and nor does a domain in another rack's cluster.
    fn claims<'d>(
        &self,
        domains: &'d Domains,
        owners: &Owners,
        movers: &[usize],
    ) -> Vec<Claim<'d>> {
        let mut claims = Vec::new();
        for (position, (domain, hosts)) in domains.iter().enumerate() {
            let owner = owners.of_domain.get(domain).copied();
            let homes = hosts.iter().filter_map(|&h| Some((owner.or(self.records[h].home)?, h)));
            for (block, hosts) in grouped(homes) {
                let foreign = self.own_cluster(block) != Some(&domain.cluster);
                if foreign && owner.is_none() && owners.of_cluster.contains_key(&domain.cluster) {
                    continue;
                }
                let under_way = || {
                    self.layout.blocks[&block].domain() == Some(domain)
                        || hosts.iter().any(|host| movers.binary_search(host).is_ok())
                };
                claims.push(Claim {
                    block,
                    domain,
                    position,
                    trays: hosts.len(),
                    answering: hosts.iter().filter(|&&host| self.answered(host).is_some()).count(),
                    is_own: owner.is_some(),
                    renews: foreign && under_way(),
                });
            }
        }
        claims
    }

    /// A new cluster UUID becomes the block's own once no tray has the old one. A new clique never does.
    fn hand_over(&mut self, won: &[Option<BlockId>], domains: &Domains, owners: &Owners) {
        let clusters: HashSet<_> = domains.iter().map(|(domain, _)| &domain.cluster).collect();
        let mut adopted = HashSet::default();
        for ((domain, _), id) in domains.iter().zip(won) {
            let Some(block) = id.and_then(|id| self.layout.blocks.get_mut(&id)) else { continue };
            let Some(mut own) = block.own_domain().cloned() else { continue };
            if !clusters.contains(&own.cluster)
                && !owners.of_cluster.contains_key(&domain.cluster)
                && adopted.insert((&domain.cluster, own.clique))
            {
                block.first.get_or_insert_with(|| own.clone());
                own.cluster = domain.cluster.clone();
            }
            block.own = (own != *domain).then_some(own);
            block.of = BlockOf::Domain(domain.clone());
        }
    }

    /// Gives a block to each domain that has won none. One of mostly new trays is no part of another.
    fn add_parts(&mut self, domains: &Domains, heard: &[usize], blocks: &mut [Option<BlockId>]) {
        let is_heard =
            |domain: &DomainId| heard.binary_search_by(|&at| domains[at].0.cmp(domain)).is_ok();
        let (mut in_use, mut vacant) = (HashMap::default(), HashMap::default());
        for (&id, block) in &self.layout.blocks {
            match block.domain().zip(block.split_from) {
                Some((domain, _)) if is_heard(domain) => in_use.insert(domain.clone(), id),
                // It goes on under its rack's new UUID.
                Some((domain, origin)) => vacant.insert((origin, domain.clique), id),
                None => None,
            };
        }
        for &at in heard {
            let ((domain, hosts), None) = (&domains[at], blocks[at]) else { continue };
            let homes = hosts.iter().filter_map(|&host| self.records[host].home);
            let origin = commonest(homes.clone()).filter(|_| homes.count() * 2 >= hosts.len());
            let origin = origin.map(|(origin, _)| origin);
            let of = BlockOf::Domain(domain.clone());
            let known = in_use.get(domain).copied();
            let known = known.or_else(|| vacant.remove(&(origin?, domain.clique)));
            let id = known.unwrap_or_else(|| self.layout.add_block(of.clone()));
            let block = self.layout.blocks.entry(id);
            block.and_modify(|block| (block.of, block.split_from) = (of, origin));
            blocks[at] = Some(id);
        }
    }
}

/// Each domain's block, for the strongest claims first. A tie goes to a block's own domain, and then to the lowest.
fn elect(claims: Vec<Claim<'_>>, domains: usize) -> Vec<Option<BlockId>> {
    let mut ranked = Vec::new();
    for mut rivals in grouped(claims.into_iter().map(|claim| (claim.block, claim))).into_values() {
        rivals.sort_by_key(|claim| Reverse((claim.trays, claim.is_own)));
        let best = &rivals[0];
        let heir = rivals.iter().position(|claim| {
            claim.renews
                && claim.domain.cluster != best.domain.cluster
                && claim.trays > best.answering
        });
        let most = best.trays;
        heir.into_iter().for_each(|heir| rivals[heir].trays = most + 1);
        ranked.append(&mut rivals);
    }
    ranked.sort_by_key(|claim| (Reverse((claim.trays, claim.is_own)), claim.position, claim.block));
    let (mut won, mut taken) = (vec![None; domains], HashSet::default());
    for Claim { block, position, .. } in ranked {
        if won[position].is_none() && taken.insert(block) {
            won[position] = Some(block);
        }
    }
    won
}
