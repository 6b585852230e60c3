//! Which agent each port GUID belongs to.

use std::collections::{BTreeMap, hash_map::Entry};

use foldhash::{HashMap, HashMapExt};
use topofleet_common::{Guid, NodeName};

use super::{Claim, Survey};
use crate::model::Ledger;

pub(super) type Claims = HashMap<Guid, Claim>;

/// A GUID that several agents report.
#[derive(Debug)]
pub struct Contest {
    pub guid: Guid,
    pub claimants: Vec<NodeName>,
    /// The node that had it first. With none, the GUID places nobody.
    pub keeper: Option<NodeName>,
}

impl Survey {
    pub(super) fn claim_guids(&mut self, agents: &[usize], ledger: &Ledger) -> Claims {
        let ports = agents.iter().map(|&agent| self.ports_of(agent).len());
        let mut claims = Claims::with_capacity(ports.sum());
        let mut contested = BTreeMap::<Guid, Vec<Claim>>::new();
        let current = agents.iter().filter(|agent| !self.successors.contains_key(agent));
        for index in current.map(|&agent| agent as u32) {
            for (position, port) in (0..).zip(self.ports_of(index as usize)) {
                let claim = Claim { agent: index, port: position };
                match port.guid.map(|guid| claims.entry(guid)) {
                    Some(Entry::Vacant(free)) => drop(free.insert(claim)),
                    Some(Entry::Occupied(held)) if held.get().agent != index => {
                        contested
                            .entry(*held.key())
                            .or_insert_with(|| vec![*held.get()])
                            .push(claim);
                    }
                    _ => {}
                }
            }
        }
        if contested.is_empty() {
            return claims;
        }
        self.is_entangled = true;
        let holders: HashMap<_, _> = (ledger.nodes.iter())
            .flat_map(|(node, record)| record.cables.iter().map(move |cable| (cable.guid, node)))
            .filter(|(guid, _)| contested.contains_key(guid))
            .collect();
        for (guid, rivals) in contested {
            let node = |claim: &Claim| self.agents[claim.agent as usize].node.clone();
            // An adapter that has moved to another node leaves a silent agent's report behind.
            let connected =
                |claim: &&Claim| self.agents[claim.agent as usize].silent_since.is_none();
            if let [only] = rivals.iter().filter(connected).collect::<Vec<_>>()[..] {
                claims.insert(guid, *only);
                continue;
            }
            let holder = holders.get(&guid);
            let keeper = rivals.iter().find(|rival| holder.is_some_and(|it| it.fits(&node(rival))));
            match keeper {
                Some(keeper) => claims.insert(guid, *keeper),
                None => claims.remove(&guid),
            };
            let claimants = rivals.iter().map(node).collect();
            self.contests.push(Contest { guid, claimants, keeper: keeper.map(node) });
        }
        claims
    }
}
