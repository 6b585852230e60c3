//! Lays what connected agents say about their own cables over the sources.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::{HashMap, HashSet};
use topofleet_common::{Guid, NodeName, Timestamp, cabling::Port};

use super::{Claim, Link, Survey, Trunk, claims::Claims};
use crate::{collections::Lists, model::Layout};

/// What stands for the adapter of a node that a site's path places.
fn path_guid(node: &NodeName) -> Guid {
    Guid::of_interface(node.as_str(), "")
}

impl Survey {
    /// Only the `agents` given may have news.
    pub(super) fn merge_attachments(
        &mut self,
        agents: &[usize],
        claims: &Claims,
        saved: &BTreeSet<NodeName>,
        layout: &Layout,
    ) {
        if self.agents.is_empty() {
            return;
        }
        self.drop_refuted(layout);
        self.cut_dead_links();
        let news = self.agents_news(agents, claims);
        if news.is_empty() {
            return;
        }
        self.drop_path_cables(&news);
        let mut disputes = self.refute_paths(&news, saved);
        let by_guid: HashMap<_, _> = news.iter().map(|link| link.guid).zip(0..).collect();
        let by_port: HashMap<_, _> = news.iter().map(|l| (l.switch, l.port)).zip(0..).collect();
        let surveyed_at = self.surveyed_at();
        // A connected agent would have told of any change, so its word is of this very moment.
        let live = |link: &Link| {
            link.origin.is_none() && self.reporter(link).is_some_and(|it| !saved.contains(&it.node))
        };
        let time =
            |link: &Link| if live(link) { Timestamp(u64::MAX) } else { self.witness(link).1 };

        // Two agents on one port: `news` is oldest first, so the map holds the newest.
        let mut stands: Vec<_> = (news.iter().zip(0..))
            .map(|(new, at)| by_port[&(new.switch, new.port)] == at)
            .zip(news.iter().map(|new| time(new) >= surveyed_at[new.switch]))
            .map(|(newest, unrefuted)| newest && unrefuted)
            .collect();
        let rivals = |old: &Link| [by_guid.get(&old.guid), by_port.get(&(old.switch, old.port))];
        for old in &self.links {
            for &at in rivals(old).into_iter().flatten() {
                stands[at] &= time(&news[at]) >= time(old);
            }
            disputes.extend(by_guid.get(&old.guid).map(|&at: &usize| [news[at], *old]));
        }
        let refuted = disputes.iter().filter(|[new, _]| live(new) && stands[by_guid[&new.guid]]);
        let refuted: Vec<_> = refuted.map(|[_, old]| (old.guid, self.plugged_into(old))).collect();
        self.refuted.extend(refuted);
        self.overrule(|_, old| rivals(old).into_iter().flatten().any(|&at| stands[at]));
        let mut has_news = vec![false; self.switches.len()];
        news.iter().for_each(|new| has_news[new.switch] = true);
        let is_taken = |trunk: &Trunk| {
            let ends = (0..2).filter(|&end| has_news[trunk.switches[end]]);
            let mut rivals =
                ends.filter_map(|end| by_port.get(&(trunk.switches[end], trunk.ports[end])));
            rivals.any(|&at| stands[at])
        };
        if self.trunks.iter().any(is_taken) {
            Arc::make_mut(&mut self.trunks).retain(|trunk| !is_taken(trunk));
            self.is_entangled = true;
        }
        self.links.extend(news.iter().zip(stands).filter(|entry| entry.1).map(|entry| entry.0));
        self.disputes = disputes;
    }

    /// Takes out the sources' links that are wrong, and returns them.
    fn overrule(&mut self, is_wrong: impl Fn(&Self, &mut Link) -> bool) -> Vec<Link> {
        let mut links = std::mem::take(&mut self.links);
        let wrong: Vec<_> = links.extract_if(.., |link| is_wrong(self, link)).collect();
        self.overruled.extend(&wrong);
        self.links = links;
        wrong
    }

    fn plugged_into(&self, link: &Link) -> (Guid, Port) {
        (self.switches[link.switch].guid, link.port)
    }

    /// A cable that an agent has contradicted does not come back when the agent falls silent, or
    /// hears nothing on that port, as in a reboot.
    fn drop_refuted(&mut self, layout: &Layout) {
        if layout.refuted.is_empty() {
            return;
        }
        let deaf = self.agents.iter().filter(|agent| agent.heard.is_empty());
        let deaf_paths: HashSet<_> = deaf.map(|agent| path_guid(&agent.node)).collect();
        let stale = self.overrule(|survey, link| {
            let unheard = |Claim { agent, port }| {
                survey.agents[agent as usize].heard.iter().all(|heard| heard.port != port)
            };
            layout.refuted.get(&link.guid) == Some(&survey.plugged_into(link))
                && link.claim.map_or_else(|| deaf_paths.contains(&link.guid), unheard)
        });
        self.refuted = stale.iter().map(|link| (link.guid, self.plugged_into(link))).collect();
    }

    /// A connected agent knows the state and the rate of its ports better than any source.
    fn cut_dead_links(&mut self) {
        self.cut_links = self.overrule(|survey, link| {
            let connected = survey.reporter(link).is_some_and(|agent| agent.silent_since.is_none());
            let Some(port) = survey.data_port(link).filter(|_| connected) else { return false };
            if !port.down && port.rate.megabits().is_some() {
                link.rate = port.rate;
            }
            port.down
        });
    }

    pub fn is_path(&self, link: &Link) -> bool {
        self.endpoint(link).is_some_and(|it| link.port == Port::of_name(&it.description))
    }

    /// A site's path knows no port, and names one after the node. An agent that hears the same
    /// switch tells of that very cable: it is neither a second one nor a contradiction.
    fn drop_path_cables(&mut self, news: &[Link]) {
        let mut heard = HashSet::default();
        for new in news {
            let path = self.reporter(new).map(|agent| path_guid(&agent.node));
            heard.extend(path.into_iter().chain([new.guid]).map(|guid| (new.switch, guid)));
        }
        self.overrule(|survey, old| heard.contains(&(old.switch, old.guid)) && survey.is_path(old));
    }

    /// Drops and returns the paths of nodes whose agents hear only other leaves that paths lead to.
    fn refute_paths(&mut self, news: &[Link], saved: &BTreeSet<NodeName>) -> Vec<[Link; 2]> {
        let unclaimed = self.links.iter().filter(|it| it.claim.is_none() && it.guid.is_derived());
        let leaves: HashSet<_> =
            unclaimed.filter(|it| self.is_path(it)).map(|link| link.switch).collect();
        let elsewhere = news.iter().filter(|new| leaves.contains(&new.switch)).filter_map(|new| {
            let agent = self.reporter(new).filter(|agent| !saved.contains(&agent.node))?;
            Some((path_guid(&agent.node), *new))
        });
        let elsewhere: HashMap<_, _> = elsewhere.collect();
        let stale = self.overrule(|_, old| elsewhere.contains_key(&old.guid)).into_iter();
        let disputes: Vec<_> = stale.map(|old| [elsewhere[&old.guid], old]).collect();
        for [_, old] in &disputes {
            self.refuted.insert(old.guid, self.plugged_into(old));
        }
        disputes
    }

    /// The cables that agents report and no source shows, oldest first.
    fn agents_news(&mut self, agents: &[usize], claims: &Claims) -> Vec<Link> {
        let claimed = self.links.iter().enumerate();
        let claimed = claimed.filter_map(|(at, link)| Some((link.claim?.agent as usize, at)));
        let shown = Lists::new(self.agents.len(), claimed);
        let mut news = Vec::new();
        let mut port_names = std::mem::take(&mut self.port_names);
        for &index in agents {
            let agent = &self.agents[index];
            for heard in &agent.heard {
                let claim = Claim { agent: index as u32, port: heard.port };
                let (switch, port) = self.socket(heard);
                let switch = self.switch_index[&switch];
                let mut links = shown[index].iter().map(|&at| &self.links[at]);
                let same = links.find(|link| (link.switch, link.port) == (switch, port));
                self.dissents[index] |= same.is_none_or(|link| link.claim != Some(claim));
                if same.is_some() {
                    continue;
                }
                let Some((neighbour, attachment)) = agent.details(heard) else { continue };
                let own = &self.ports_of(index)[heard.port as usize];
                let guid = match (&neighbour.interface, own.guid) {
                    (Some(interface), _) => Guid::of_interface(agent.node.as_str(), interface),
                    (None, Some(guid)) if claims.get(&guid) == Some(&claim) => guid,
                    // Another node has that GUID, and this one may not move its cable.
                    _ => continue,
                };
                if port.number().is_none() {
                    port_names.entry(port).or_insert_with(|| attachment.port.clone());
                }
                let (rate, claim) = (own.rate, Some(claim));
                news.push(Link { guid, switch, port, rate, claim, ..Link::default() });
            }
        }
        self.port_names = port_names;
        news.sort_by_key(|link| self.witness(link).1);
        news
    }

    /// When a complete source last listed each switch's host cables. Never on Ethernet, where LLDP
    /// keeps listening and so outlasts a source's silence.
    fn surveyed_at(&self) -> Vec<Timestamp> {
        let mut times = vec![Timestamp(0); self.switches.len()];
        for (_, source) in self.sources.iter().rev() {
            let cabling = &source.data.cabling;
            let whole = !cabling.partial && !cabling.endpoints.is_empty();
            let guids = cabling.switches.iter().map(|switch| switch.guid);
            for switch in guids
                .filter(|guid| whole && !guid.is_derived())
                .filter_map(|guid| self.switch(guid))
            {
                times[switch] = source.observed_at;
            }
        }
        times
    }
}
