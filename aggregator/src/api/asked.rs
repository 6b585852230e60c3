//! The nodes and the times that a question is about.

use std::{collections::HashMap, ops::RangeInclusive};

use topofleet_common::{NodeName, NodeSet, Timestamp};
use topofleet_topology::{Branches, Finding, hostlist};

use super::{
    error::{Error, Reply},
    model::Moment,
};
use crate::core::Episode;

/// Hostlists repeat from one episode to the next, and a cluster has fewer groups than this.
const MOST_REMEMBERED: usize = 10_000;

pub fn expand(hostlist: &str) -> Reply<Vec<NodeName>> {
    hostlist::expand(hostlist).map_err(Error::bad)
}

pub fn times(since: Option<Moment>, until: Option<Moment>) -> Reply<RangeInclusive<Timestamp>> {
    let times =
        since.map_or(Timestamp(0), |it| it.0)..=until.map_or(Timestamp(u64::MAX), |it| it.0);
    if times.is_empty() { Err(Error::bad("`since` is later than `until`")) } else { Ok(times) }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// It names one of the nodes.
    On,
    /// It is on the uplinks over some of them, and their traffic to the others crosses those.
    Between,
    /// It is on the uplinks over all of them.
    Above,
}

pub struct Nodes {
    names: NodeSet,
    len: usize,
    /// How many of them are in each hostlist that has been met.
    counted: HashMap<String, usize>,
}

impl Nodes {
    pub fn new(nodes: impl IntoIterator<Item = NodeName>) -> Self {
        let names = NodeSet::from_iter(nodes);
        Self { len: names.count(), names, counted: HashMap::new() }
    }

    pub fn parse(hostlist: Option<&str>) -> Reply<Option<Self>> {
        Ok(hostlist.map(expand).transpose()?.map(Self::new))
    }

    pub fn has(&self, node: &NodeName) -> bool {
        self.names.has(node)
    }

    pub fn has_any(&self, nodes: &[NodeName]) -> bool {
        nodes.iter().any(|node| self.has(node))
    }

    pub fn count_in(&mut self, list: &str) -> usize {
        if let Some(&count) = self.counted.get(list) {
            return count;
        }
        let count = hostlist::expand(list).iter().flatten().filter(|node| self.has(node)).count();
        if self.counted.len() < MOST_REMEMBERED {
            self.counted.insert(list.into(), count);
        }
        count
    }

    /// Where a present finding is, if it concerns these nodes.
    pub fn place(&self, finding: &Finding, branches: &Branches) -> Option<Place> {
        let count = |branch: &[&NodeName]| branch.iter().filter(|node| self.has(node)).count();
        self.judge(finding, branches.below(finding).into_iter().map(count).collect())
    }

    /// As the cluster was cabled when it began.
    pub fn place_then(&mut self, episode: &Episode) -> Option<Place> {
        let counts = episode.branches.iter().map(|branch| self.count_in(branch)).collect();
        self.judge(&episode.finding, counts)
    }

    fn judge(&self, finding: &Finding, in_branches: Vec<usize>) -> Option<Place> {
        if self.has_any(&finding.nodes) {
            return Some(Place::On);
        }
        let fewest = in_branches.into_iter().filter(|&count| count > 0).min()?;
        Some(if fewest < self.len { Place::Between } else { Place::Above })
    }
}
