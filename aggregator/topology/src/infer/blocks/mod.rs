//! Gives each node a block: its NVLink domain's, or else its leaf group's.

mod answers;
mod clouds;
mod gpus;
mod identity;
mod names;
mod slots;

use std::time::Duration;

pub use answers::Answers;
use foldhash::{HashMap, HashSet};
pub use slots::misaligned;
use topofleet_common::{DomainAnswer, DomainId, SmolStr};

use crate::{
    collections::{count_of, tally},
    infer::{clock::Clock, survey::Survey},
    model::{
        Layout, NodeRecord,
        ledger::{BlockId, BlockOf, GroupId},
    },
};

/// A fabric manager's restart takes trays out of their domain for less than this.
pub const NO_DOMAIN_GRACE: Duration = Duration::from_secs(5 * 60);

pub struct Blocks<'a> {
    pub survey: &'a Survey,
    pub layout: &'a mut Layout,
    pub records: &'a mut [NodeRecord],
    pub answers: &'a Answers,
    /// Each host's leaf group, pins applied.
    pub places: &'a [Option<GroupId>],
}

pub struct Outcome {
    /// The blocks in file order, with `None` for padding.
    pub order: Vec<Option<BlockId>>,
    /// This and the next are hosts that the daemon has work for.
    pub peers_to_probe: Vec<usize>,
    pub left_domain: Vec<usize>,
}

impl Blocks<'_> {
    pub fn update(&mut self, clock: &Clock) -> Outcome {
        let ids: HashSet<_> = self.layout.blocks.keys().copied().collect();
        for record in self.records.iter_mut() {
            let kept = [record.block, record.home].map(|id| id.filter(|id| ids.contains(id)));
            if kept != [record.block, record.home] {
                [record.block, record.home] = kept;
            }
        }
        // A ledger of format 1 may have been stored during a partition, and without homes.
        let blocks = &self.layout.blocks;
        if blocks.values().any(|block| block.split_from.is_some())
            && self.records.iter().all(|record| record.home.is_none())
        {
            for record in self.records.iter_mut() {
                let block = record.block.filter(|id| blocks[id].domain().is_some());
                let origin = |id| blocks[&id].split_from.filter(|it| blocks.contains_key(it));
                record.home = block.map(|id| origin(id).unwrap_or(id));
            }
        }
        let before: Vec<_> = self.records.iter().map(|record| record.block).collect();
        let mut left_domain = Vec::new();
        let mut movers = Vec::new();
        for host in self.scheduled().filter(|&host| self.has_news(host)).collect::<Vec<_>>() {
            let old = self.records[host].domain.clone();
            self.take_answer(host, clock);
            match (old, &self.records[host].domain) {
                (Some(_), None) => left_domain.push(host),
                (Some(old), Some(new)) if old != *new => movers.push(host),
                _ => {}
            }
        }
        self.assign_domains(&movers);
        self.assign_leaves();
        self.measure();
        self.name_blocks();
        let order = self.give_slots();

        let stirred = movers.iter().flat_map(|&host| [before[host], self.records[host].block]);
        let stirred: HashSet<_> = stirred.flatten().collect();
        let is_peer = |host: &usize| {
            self.records[*host].block.is_some_and(|block| stirred.contains(&block))
                && movers.binary_search(host).is_err()
                && self.survey.live_agent(*host).is_some()
        };
        Outcome { order, peers_to_probe: self.scheduled().filter(is_peer).collect(), left_domain }
    }

    fn scheduled(&self) -> impl Iterator<Item = usize> {
        (0..self.records.len()).filter(|&host| self.is_scheduled(host))
    }

    fn is_scheduled(&self, host: usize) -> bool {
        self.survey.hosts[host].scheduled
    }

    /// The domain that a host names today, as opposed to one that it is remembered in.
    fn answered(&self, host: usize) -> Option<&DomainId> {
        self.answers.of_host[host].as_ref()?.domain()
    }

    /// The rack of a host that is in a domain.
    fn chassis(&self, host: usize) -> Option<&SmolStr> {
        let serial = self.answers.location(self.survey, host).map(|at| &at.chassis_serial);
        // A serial outlasts a probe that fails, and a site's name ends with its entry.
        let remembered = || self.survey.agent(host).and(self.records[host].chassis.as_ref());
        self.answers.sub_domains.get(&host).or(serial).or_else(remembered)
    }

    /// Whether a host's answer can change its record.
    fn has_news(&self, host: usize) -> bool {
        let record = &self.records[host];
        record.lost_domain.is_some()
            || match self.answers.of_host[host].as_ref().map(|it| &it.answer) {
                Some(DomainAnswer::Member(domain)) => {
                    record.domain.as_ref() != Some(domain)
                        || record.chassis.as_ref() != self.chassis(host)
                }
                Some(DomainAnswer::NoDomain(_)) => record.domain.is_some(),
                Some(DomainAnswer::Unknown(_)) | None => false,
            }
    }

    fn take_answer(&mut self, host: usize, clock: &Clock) {
        let chassis = self.chassis(host).cloned();
        let record = &mut *self.records[host];
        match (self.answers.of_host[host].as_ref().map(|a| &a.answer), &record.domain) {
            (Some(DomainAnswer::Member(domain)), _) => {
                (record.domain, record.chassis) = (Some(domain.clone()), chassis);
                record.lost_domain = None;
            }
            (Some(DomainAnswer::NoDomain(_)), Some(domain)) => {
                let (_, since) = record.lost_domain.get_or_insert((domain.clone(), clock.now));
                if clock.over(*since, NO_DOMAIN_GRACE) {
                    record.domain = None;
                }
            }
            // The five minutes must be unbroken.
            (_, Some(_)) => record.lost_domain = None,
            (_, None) => drop(record.lost_domain.take_if(|lost| clock.retention_over(lost.1))),
        }
    }

    /// Gives the hosts that have no domain the blocks of their leaf groups.
    fn assign_leaves(&mut self) {
        let blocks = self.layout.blocks.iter().filter(|(_, block)| block.domain().is_none());
        let mut ids: HashMap<_, _> = blocks.map(|(id, block)| (block.of.clone(), *id)).collect();
        let hosts = self.scheduled().filter(|&host| self.records[host].domain.is_none());
        for host in hosts.collect::<Vec<_>>() {
            let block = self.places[host].map(|leaf| {
                let id = ids.entry(BlockOf::Leaf(leaf));
                *id.or_insert_with_key(|of| self.layout.add_block(of.clone()))
            });
            if self.records[host].block != block {
                self.records[host].block = block;
            }
        }
    }

    /// Sizes the blocks, and drops those that are no node's. Only a tray that answers adds to a
    /// size, or a replaced tray's ghost would make a rack of 19. Only one that has gone elsewhere
    /// takes from it, so no fault does.
    fn measure(&mut self) {
        let records = &*self.records;
        let here = |host: &usize| match records[*host].domain {
            Some(_) => self.answered(*host).is_some(),
            None => records[*host].absent_since.is_none(),
        };
        let present = tally(self.scheduled().filter(here).filter_map(|host| records[host].block));
        let members = tally(records.iter().filter_map(|record| record.block));
        let fallen = records.iter().filter(|it| it.domain.is_none() && it.lost_domain.is_some());
        let fallen = tally(fallen.filter_map(|record| record.home));
        let homes = tally(records.iter().filter_map(|record| record.home));
        self.layout.blocks.retain(|id, block| {
            block.peak = match count_of(&members, id) {
                0 => 0,
                members => {
                    let built = block.peak.min(members + count_of(&fallen, id));
                    built.max(count_of(&present, id)).max(1)
                }
            };
            block.peak > 0 || count_of(&homes, id) > 0
        });
    }
}
