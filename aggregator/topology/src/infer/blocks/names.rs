//! Names the blocks that are new.

use topofleet_common::Guid;

use super::Blocks;
use crate::{
    collections::{commonest, grouped},
    infer::survey::Host,
    model::{
        ledger::BlockOf,
        naming::{self, Names, Wishes},
        seed::SeedIndex,
    },
};

impl Blocks<'_> {
    pub(super) fn name_blocks(&mut self) {
        let blocks = &self.layout.blocks;
        let nameless = blocks.iter().filter(|(_, block)| block.name.is_empty());
        let nameless: Vec<_> = nameless.map(|(id, _)| *id).collect();
        if nameless.is_empty() {
            return;
        }
        let members = self.scheduled().filter_map(|host| Some((self.records[host].block?, host)));
        let members = grouped(members.filter(|(id, _)| nameless.binary_search(id).is_ok()));
        let ids: Vec<_> = members.keys().collect();
        let seeds = SeedIndex::new(&self.layout.seed.blocks);
        let any_domain = blocks.values().any(|block| block.domain().is_some());

        let wishes = ids.iter().map(|id| {
            let hosts = &members[id];
            let nodes: Vec<_> = hosts.iter().map(|&host| &self.survey.hosts[host].name).collect();
            let seed = seeds.name_for(0, &nodes);
            let leaf = commonest(hosts.iter().filter_map(|&host| self.places[host]));
            let leaf = leaf.map(|(leaf, _)| self.layout.groups[&leaf].name.clone());
            let BlockOf::Domain(domain) = &blocks[id].of else {
                let suffix = if any_domain { "-no-nvlink" } else { "" };
                let fallback = format!("{}{suffix}", leaf.unwrap_or_default());
                return Wishes { preferred: [seed, None, None, None], fallback };
            };
            let clique = domain.clique.map(|clique| format!("-{clique}")).unwrap_or_default();
            let origin = blocks[id].split_from.and_then(|origin| blocks.get(&origin));
            let part = origin.map(|origin| format!("{}{clique}", origin.name).into());
            // A cloud's nodes come and go, so they lend a block no name.
            let rented = hosts.iter().any(|&host| self.layout.is_rented(&self.records[host]));
            let cluster = match domain.cluster.parse::<topofleet_common::ClusterUuid>() {
                Ok(_) => format!("nvl-{}", domain.cluster.chars().take(8).collect::<String>()),
                Err(_) if rented => format!("nvl-{:08x}", Guid::of_name(&domain.cluster).0 as u32),
                Err(_) => domain.cluster.to_string(),
            };
            let [rack, leaf] = [naming::from_nodes(&nodes), leaf].map(|it| it.filter(|_| !rented));
            Wishes { preferred: [seed, part, rack, leaf], fallback: cluster + &clique }
        });
        let wishes: Vec<_> = wishes.collect();
        let share_out = |hosts: &[Host]| {
            let taken = Names::new(hosts.iter().map(|host| &host.name));
            taken.with(blocks.values().map(|block| &block.name)).share_out(&wishes)
        };
        // Listing every node's name is slow, and seldom matters.
        let mut names = share_out(&[]);
        if names.iter().any(|name| self.survey.may_name_a_host(name)) {
            names = share_out(&self.survey.hosts);
        }
        for (id, name) in ids.iter().zip(names) {
            self.layout.blocks.entry(**id).and_modify(|block| block.name = name);
        }
    }
}
