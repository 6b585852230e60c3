//! What a node's lines add up to, and the mistakes that only the whole file shows.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use topofleet_common::{ClusterUuid, DomainAnswer, DomainId, SmolStr, text::excerpt};
use topofleet_topology::hostlist;

#[derive(Clone, Copy)]
pub(super) enum Answer<'a> {
    Domain(ClusterUuid, u32),
    /// `nvidia-smi -q` has these two on lines of their own.
    Cluster(ClusterUuid),
    Clique(u32),
    NotAvailable,
    Complaint(&'a str),
    Nothing,
}

#[derive(Default)]
pub(super) struct Answers {
    /// The first domain, and whether there was another.
    domain: Option<(ClusterUuid, u32)>,
    pub several: bool,
    all_zero: bool,
    half: (Option<ClusterUuid>, Option<u32>),
    not_available: bool,
    complaint: Option<SmolStr>,
}

impl Answers {
    pub fn add(&mut self, answer: Answer) {
        match answer {
            Answer::Domain(cluster, _) if cluster == ClusterUuid::default() => self.all_zero = true,
            Answer::Domain(cluster, clique) => {
                self.several |= *self.domain.get_or_insert((cluster, clique)) != (cluster, clique);
            }
            Answer::Cluster(cluster) => self.half.0 = Some(cluster),
            Answer::Clique(clique) => self.half.1 = Some(clique),
            Answer::NotAvailable => (self.not_available, self.half) = (true, (None, None)),
            // The node's own words say more than the exit code that follows them.
            Answer::Complaint(text) if text.contains("exit code") && self.complaint.is_some() => {}
            Answer::Complaint(text) if !text.is_empty() => {
                self.complaint = Some(excerpt(text).into())
            }
            Answer::Complaint(_) | Answer::Nothing => {}
        }
        if let (Some(cluster), Some(clique)) = self.half {
            self.half = (None, None);
            self.add(Answer::Domain(cluster, clique));
        }
    }

    /// Adds the answers of another hostlist that has the node.
    pub fn merge(&mut self, other: &Self) {
        let answer = [
            other.domain.map(|(cluster, clique)| Answer::Domain(cluster, clique)),
            other.half.0.map(Answer::Cluster),
            other.half.1.map(Answer::Clique),
            other.complaint.as_deref().map(Answer::Complaint),
        ];
        answer.into_iter().flatten().for_each(|answer| self.add(answer));
        self.several |= other.several;
        self.all_zero |= other.all_zero;
        self.not_available |= other.not_available;
    }

    pub fn has_answered(&self) -> bool {
        self.domain.is_some() || self.all_zero || self.not_available
    }

    /// As for an agent's report, one GPU without an answer does not take a node out of its domain.
    pub fn verdict(self) -> Result<DomainAnswer> {
        let reason = SmolStr::new_static;
        Ok(match self.domain.and_then(|(cluster, clique)| DomainId::new(cluster, clique)) {
            _ if self.several => {
                DomainAnswer::NoDomain(reason("its GPUs are in different domains"))
            }
            Some(domain) => DomainAnswer::Member(domain),
            // A GPU that is still registering says this too, so it is no definite answer.
            None if self.not_available => DomainAnswer::Unknown(reason("nvidia-smi says N/A")),
            None if self.all_zero => {
                DomainAnswer::NoDomain(reason("its GPUs report no multi-node domain"))
            }
            None if self.half != (None, None) => {
                bail!("it has only one of ClusterUUID and CliqueId; was the file cut short?")
            }
            None => DomainAnswer::Unknown(self.complaint.unwrap_or(reason("it gave no answer"))),
        })
    }
}

#[derive(Default)]
pub(super) struct Tally {
    domains: HashMap<(ClusterUuid, u32), Mentions>,
    last_line: usize,
}

/// Where a domain is given.
struct Mentions {
    /// Once for each node of each line.
    mentions: usize,
    last_line: usize,
    /// The hostlist, as long as it is one node alone.
    only: Option<usize>,
}

impl Tally {
    pub fn count(&mut self, line: usize, answer: Answer, list: usize, nodes: usize) {
        self.last_line = line;
        if let Answer::Domain(cluster, clique) = answer
            && self.domains.len() < hostlist::MAX_NAMES
        {
            let first = Mentions { mentions: 0, last_line: line, only: Some(list) };
            let seen = self.domains.entry((cluster, clique)).or_insert(first);
            let only = seen.only.filter(|&only| only == list && nodes == 1);
            *seen = Mentions { mentions: seen.mentions + nodes, last_line: line, only };
        }
    }

    /// How many domains there are, if none has a second node.
    pub fn lone_domains(&self) -> Option<usize> {
        self.domains.values().all(|seen| seen.only.is_some()).then_some(self.domains.len())
    }

    pub fn clusters(&self) -> usize {
        self.domains.keys().map(|(cluster, _)| cluster).collect::<HashSet<_>>().len()
    }

    /// Looks at each domain of a single node for a typo or a cut that made it out of another.
    pub fn check(&self, unended: bool) -> Result<()> {
        let mut clusters = HashMap::<_, usize>::new();
        for (&(cluster, _), seen) in &self.domains {
            *clusters.entry(u128::from_be_bytes(cluster.0)).or_default() += seen.mentions;
        }
        let mut single: Vec<_> = self
            .domains
            .iter()
            .filter(|(_, seen)| seen.only.is_some())
            .map(|(domain, seen)| (seen.last_line, *domain, seen.mentions))
            .collect();
        single.sort_unstable();
        let most = clusters.values().copied().max().unwrap_or(0);
        for (line, (cluster, clique), mentions) in single {
            let longer = |&(other, whole): &(ClusterUuid, u32)| {
                other == cluster
                    && whole > clique
                    && whole.to_string().starts_with(&clique.to_string())
            };
            ensure!(
                !(unended
                    && mentions == 1
                    && line == self.last_line
                    && self.domains.keys().any(longer)),
                "line {line}: it ends early; was the file cut short?"
            );
            let own = u128::from_be_bytes(cluster.0);
            let commoner = |other: &u128| {
                *other != 0 && clusters.get(other).is_some_and(|&count| count > mentions)
            };
            if most > mentions
                && own != 0
                && clusters[&own] == mentions
                && let Some(meant) = typos(own).find(commoner)
            {
                bail!(
                    "line {line}: {cluster} is nearly {}, which other lines have; is it mistyped?",
                    ClusterUuid(meant.to_be_bytes())
                );
            }
        }
        Ok(())
    }
}

/// Each number with one hex digit changed, or two neighbours exchanged. Real UUIDs are random, and
/// so differ in most of their digits.
fn typos(number: u128) -> impl Iterator<Item = u128> {
    (0..128).step_by(4).flat_map(move |shift| {
        let between = ((number >> shift) ^ (number >> shift >> 4)) & 0xf;
        (1..16).chain([between * 0x11]).map(move |change: u128| number ^ (change << shift))
    })
}
