//! Brings a survey up to date with new reports, by merging again only the cables that they can touch.
//!
//! An agent that agrees with the sources and has said nothing since adds nothing to them, and its
//! links change only if another agent hears their switch ports. The rest go through the same steps
//! as in a whole survey, and are then put back among those that were kept.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Link, Survey};
use crate::model::{Evidence, Layout, Ledger, NodeRecord};

impl Survey {
    /// As [`Self::merge_all`], for evidence that differs from `old`'s in nothing but reports.
    /// `None` if those change which switches, trunks or hosts there are, or whose a GUID is.
    pub(super) fn amend(
        &mut self,
        old: &Self,
        evidence: &Evidence,
        ledger: &Ledger,
    ) -> Option<Vec<NodeRecord>> {
        let has_spoken = |at: usize| !Arc::ptr_eq(&self.agents[at], &old.agents[at]);
        let agents: Vec<_> =
            (0..self.agents.len()).filter(|&at| old.dissents[at] || has_spoken(at)).collect();
        // With most of the agents to hear, there is nothing to save.
        let is_local = agents.len() * 2 < self.agents.len()
            && !old.is_entangled
            && self.successors == old.successors
            && agents.iter().all(|&at| self.agents[at].is_same_machine(&old.agents[at]));
        if !is_local {
            return None;
        }
        (self.name_map, self.listed) = (old.name_map.clone(), old.listed.clone());
        (self.chips, self.planes) = (old.chips.clone(), old.planes.clone());
        (self.sources, self.trunks) = (old.sources.clone(), old.trunks.clone());
        (self.neighbours, self.loops) = (old.neighbours.clone(), old.loops.clone());
        self.hear_switches(&agents);
        if !self.switches.iter().map(|it| it.guid).eq(old.switches.iter().map(|it| it.guid)) {
            return None;
        }
        self.switches.iter_mut().zip(&old.switches).for_each(|(new, old)| new.fabric = old.fabric);

        let is_open = self.open_links(&old.links, &agents, &ledger.layout);
        let open = old.links.iter().zip(&is_open).filter(|(_, open)| **open).map(|(link, _)| link);
        self.links = open.chain(&old.overruled).filter_map(|link| self.as_shown(link)).collect();
        self.links.sort_unstable_by_key(|link| link.origin);
        let claims = self.claim_guids(&agents, ledger);
        self.merge_attachments(&agents, &claims, &evidence.saved_reports, &ledger.layout);
        if self.is_entangled {
            return None;
        }
        let records = self.identify_hosts_as(old, ledger)?;

        let mut merged = std::mem::take(&mut self.links).into_iter().peekable();
        self.links.reserve_exact(old.links.len() + merged.len());
        for (kept, _) in old.links.iter().zip(is_open).filter(|(_, open)| !open) {
            let is_before = |link: &Link| link.origin.is_some() && link.origin < kept.origin;
            while let Some(link) = merged.next_if(is_before) {
                self.links.push(link);
            }
            self.links.push(*kept);
        }
        self.links.extend(merged);
        self.is_amended = true;
        Some(records)
    }

    /// For each link, whether these agents or the ledger can change it.
    fn open_links(&self, links: &[Link], agents: &[usize], layout: &Layout) -> Vec<bool> {
        let heard = agents.iter().flat_map(|&agent| &self.agents[agent].heard);
        let sockets = heard.map(|heard| self.socket(heard)).chain(layout.refuted.values().copied());
        let sockets =
            sockets.filter_map(|(guid, port)| Some((*self.switch_index.get(&guid)?, port)));
        let sockets: HashSet<_> = sockets.collect();
        let mut on_switch = vec![false; self.switches.len()];
        sockets.iter().for_each(|&(switch, _)| on_switch[switch] = true);
        let mut is_heard = vec![false; self.agents.len()];
        agents.iter().for_each(|&agent| is_heard[agent] = true);
        // A derived GUID comes from a name, which another agent can report too.
        let is_open = |link: &Link| {
            link.claim.is_none_or(|claim| is_heard[claim.agent as usize])
                || link.guid.is_derived()
                || (on_switch[link.switch] && sockets.contains(&(link.switch, link.port)))
        };
        links.iter().map(is_open).collect()
    }

    /// A link as its source shows it. `None` for one that only an agent reported.
    fn as_shown(&self, link: &Link) -> Option<Link> {
        let Link { guid, switch, port, origin, claim, .. } = *link;
        let rate = self.endpoint(link)?.rate;
        Some(Link { guid, switch, port, rate, origin, claim, ..Link::default() })
    }
}
