//! From what is known and remembered to a plan, for the daemon and the commands alike.

use std::{
    collections::{BTreeSet, HashMap},
    mem::discriminant,
    sync::Arc,
};

use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::{Agent, Ledger, Settings, TopologyPlan, hostlist};

use super::{Content, Inventory, SourceId};

#[derive(Debug, Default)]
pub struct Planner {
    pub inventory: Inventory,
    pub ledger: Arc<Ledger>,
}

/// A site's present topology file.
#[derive(Debug, Clone)]
pub struct Seed {
    pub name: String,
    pub ledger: Arc<Ledger>,
}

/// What an operator can change in the ledger.
#[derive(Debug, Clone)]
pub enum Edit {
    /// Lets the next plan pass its hold.
    Approve,
    Repack,
    /// All of them, or none if one is unknown.
    Forget(Vec<NodeName>),
}

/// The way back from an edit that could not be stored.
#[derive(Debug)]
pub struct Undo {
    ledger: Arc<Ledger>,
    agents: Vec<(NodeName, Arc<Agent>)>,
}

impl Planner {
    /// Starts a ledger that is still empty from the seed. Otherwise says if the seed was missed.
    pub fn seed(&mut self, Seed { name, ledger }: &Seed) -> Result<(), String> {
        if self.is_new() {
            self.ledger = ledger.clone();
        } else if self.ledger.missed(ledger) {
            return Err(format!(
                "the seed {name} came too late: its names and block sizes are not used, because the ledger already has names"
            ));
        }
        Ok(())
    }

    pub fn is_new(&self) -> bool {
        *self.ledger == Ledger::default()
    }

    /// Files that are given together are of one moment, so that they add up. A list of nodes or of
    /// names replaces one that is stored.
    pub fn read_together(&mut self, files: Vec<(SourceId, Content)>, now: Timestamp) {
        for (source, content) in files {
            let is_list = matches!(content, Content::Nodes(_) | Content::NameMap(_));
            let replaced = |held: &Content| is_list && discriminant(held) == discriminant(&content);
            self.inventory
                .retain_sources(|other, held| *other != source && !held.is_some_and(replaced));
            self.inventory.take_reading(source, content, now);
        }
    }

    /// `previous` only saves work.
    pub fn plan(
        &self,
        settings: &Settings,
        previous: Option<&TopologyPlan>,
        now: Timestamp,
    ) -> TopologyPlan {
        TopologyPlan::after(previous, self.inventory.evidence(), settings, &self.ledger, now)
    }

    /// `latest` knows the nodes' other names. The report of an agent that `is_connected` stays,
    /// since it would not send it again.
    pub fn edit(
        &mut self,
        edit: &Edit,
        latest: &TopologyPlan,
        is_connected: impl Fn(&NodeName) -> bool,
    ) -> Result<Undo, String> {
        let (mut ledger, mut agents) = (Ledger::clone(&self.ledger), Vec::new());
        match edit {
            Edit::Approve => ledger.approve(),
            Edit::Repack => ledger.repack(),
            Edit::Forget(nodes) => agents = self.forget(&mut ledger, nodes, latest)?,
        }
        let gone = agents.iter().filter(|agent| !is_connected(agent));
        let agents = gone.filter_map(|agent| self.inventory.remove_agent(agent)).collect();
        Ok(Undo { ledger: std::mem::replace(&mut self.ledger, ledger.into()), agents })
    }

    pub(super) fn undo(&mut self, Undo { ledger, agents }: Undo) {
        self.ledger = ledger;
        self.inventory.put_back(agents);
    }

    /// Returns the nodes' agents.
    fn forget(
        &self,
        ledger: &mut Ledger,
        nodes: &[NodeName],
        latest: &TopologyPlan,
    ) -> Result<Vec<NodeName>, String> {
        let known = self.inventory.agents();
        let by_key: HashMap<_, _> = known.keys().map(|name| (name.key(), name)).collect();
        let (mut agents, mut unknown) = (Vec::new(), Vec::new());
        for node in nodes.iter().collect::<BTreeSet<_>>() {
            let scheduled = latest.node(node.as_str());
            let agent = (known.contains_key(node).then(|| node.clone()))
                .or_else(|| scheduled.as_ref()?.agent.clone())
                .or_else(|| by_key.get(&node.key()).copied().filter(|it| it.fits(node)).cloned());
            let remembered =
                ledger.forget(node) || scheduled.is_some_and(|it| ledger.forget(&it.name));
            if !remembered && agent.is_none() {
                unknown.push(node);
            }
            agents.extend(agent);
        }
        match unknown.is_empty() {
            true => Ok(agents),
            false => Err(format!(
                "nothing is remembered of {}, so no node was forgotten",
                hostlist::fold(unknown)
            )),
        }
    }
}
