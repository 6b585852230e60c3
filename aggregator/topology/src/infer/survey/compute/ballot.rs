//! One node's view of the fabrics that it is cabled to.

use std::cmp::Reverse;

use topofleet_common::{Rate, Speed};

use super::Remembered;
use crate::{
    collections::{grouped, usual},
    infer::survey::{Link, Survey},
};

/// A machine with this many like cables is built for jobs, even if nothing shows its GPUs.
const MANY_RAILS: usize = 4;

/// What nodes say about one fabric. Each field counts nodes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Votes {
    pub hosts: usize,
    /// Their PCI trees show that their GPUs use it, or that they use other adapters.
    pub proven: usize,
    pub disproven: usize,
    /// They are built for jobs, and have another fabric to compare it with.
    pub choosing: usize,
    /// They have a better one, and the ledger has no answer for one of the two.
    pub beaten: usize,
    /// They find it the best, and have a say although the ledger has an answer.
    pub overruling: usize,
    /// The ledger says that their kind does not use it.
    pub passed_over: usize,
    pub tied: usize,
}

impl Votes {
    pub fn add(&mut self, other: &Self) {
        self.hosts += other.hosts;
        self.proven += other.proven;
        self.disproven += other.disproven;
        self.choosing += other.choosing;
        self.beaten += other.beaten;
        self.overruling += other.overruling;
        self.passed_over += other.passed_over;
        self.tied += other.tied;
    }

    pub fn most(&self, count: usize) -> bool {
        count * 2 > self.hosts
    }
}

/// What is alike for all the nodes on a leaf switch, so that no one bad cable shows in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Leaf {
    /// The nodes on it that have a choice of fabrics.
    pub hosts: usize,
    pub megabits: Option<u32>,
}

/// A dump can show one plane of an XDR port, which has four.
fn whole_rate(rate: Rate) -> Option<u32> {
    if rate.speed == Speed::Xdr { Rate { lanes: 4, ..rate } } else { rate }.megabits()
}

/// A node's cables to one fabric.
struct Share {
    fabric: usize,
    known: Remembered,
    /// Shares of one build are rails on separate subnets, and count together.
    build: Build,
    /// The nodes on its leaf.
    width: usize,
    /// Whether the node's PCI tree makes any of them a rail, if it tells.
    rail: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Build {
    megabits: usize,
    cables: usize,
    ethernet: bool,
}

/// The bandwidth of like shares together, and their cables if those are many.
type Strength = (usize, usize);

/// Rails join the same nodes. A like share whose leaf joins many more is another network.
fn strengths(shares: &[&Share]) -> Vec<(Strength, Vec<usize>)> {
    let mut networks = Vec::new();
    for (build, mut like) in grouped(shares.iter().map(|share| (share.build, *share))) {
        like.sort_by_key(|share| share.width);
        let middle = like[(like.len() - 1) / 2].width;
        let rails = like.partition_point(|it| it.width * 2 < middle * 3 || it.width < middle + 2);
        for network in [&like[..rails], &like[rails..]].into_iter().filter(|it| !it.is_empty()) {
            let cables = Some(build.cables * network.len()).filter(|&cables| cables >= MANY_RAILS);
            let strength = (build.megabits * network.len(), cables.unwrap_or(0));
            networks.push((strength, network.iter().map(|share| share.fabric).collect()));
        }
    }
    networks.sort_by_key(|network| Reverse(network.0));
    networks
}

impl Survey {
    /// By switch. `lost` has the switch of each cable that a node is remembered with and lacks.
    pub(super) fn leaves(&self, voters: &[usize], lost: &[Vec<usize>]) -> Vec<Leaf> {
        let mut leaves = vec![Leaf::default(); self.switches.len()];
        let mut counted = vec![usize::MAX; self.switches.len()];
        let mut rates = vec![Vec::new(); self.switches.len()];
        for &host in voters {
            let switches = self.links_of(host).map(|link| link.switch);
            let switches = switches.chain(lost[host].iter().copied());
            let mut fabrics = switches.clone().map(|switch| self.switches[switch].fabric);
            if fabrics.next().is_none_or(|first| fabrics.all(|other| other == first)) {
                continue;
            }
            for switch in switches {
                leaves[switch].hosts +=
                    usize::from(std::mem::replace(&mut counted[switch], host) != host);
            }
            self.links_of(host).for_each(|link| rates[link.switch].extend(whole_rate(link.rate)));
        }
        leaves.iter_mut().zip(rates).for_each(|(leaf, rates)| leaf.megabits = usual(rates));
        leaves
    }

    fn shares(
        &self,
        host: usize,
        leaves: &[Leaf],
        known: impl Fn(&Link) -> Remembered,
    ) -> Vec<Share> {
        // Where a speed is unknown, cables are counted instead.
        let rated = self.links_of(host).all(|link| leaves[link.switch].megabits.is_some());
        let mut shares = Vec::<Share>::new();
        for link in self.links_of(host) {
            let (fabric, leaf) = (self.switches[link.switch].fabric, leaves[link.switch]);
            let rail = link.rail;
            let at = shares.iter().position(|share| share.fabric == fabric).unwrap_or_else(|| {
                let build = Build { megabits: 0, cables: 0, ethernet: link.guid.is_derived() };
                shares.push(Share { fabric, known: known(link), build, width: 0, rail });
                shares.len() - 1
            });
            let share = &mut shares[at];
            share.build.megabits += leaf.megabits.filter(|_| rated).unwrap_or(1) as usize;
            share.build.cables += 1;
            share.width = share.width.max(leaf.hosts);
            share.rail =
                if share.rail == rail { rail } else { share.rail.max(rail).filter(|it| *it) };
        }
        shares
    }

    /// A node's vote on each of its fabrics. With `afresh`, the ledger's answers do not bind it.
    /// Unless it is `intact`, with every cable that it had, what is left may only look like rails.
    pub(super) fn ballot(
        &self,
        host: usize,
        leaves: &[Leaf],
        known: impl Fn(&Link) -> Remembered,
        afresh: bool,
        intact: bool,
    ) -> Vec<(usize, Votes)> {
        let shares = self.shares(host, leaves, known);
        let rails = self.agent(host).and_then(|agent| agent.rails).unwrap_or_default();
        let is_rail = |link: &&Link| link.rail == Some(true);
        // With every rail in sight, no fault can be what decides.
        let whole = rails.even && self.links_of(host).filter(is_rail).count() >= rails.ports;
        let disproven = |share: &Share| share.rail == Some(false) && rails.up;
        let paired = |share: &Share| share.rail == Some(true) && rails.paired;

        let heard =
            |share: &&Share| !disproven(share) && (share.known.may_be_compute() || afresh || whole);
        let networks = strengths(&shares.iter().filter(heard).collect::<Vec<_>>());
        let top = networks.first().map(|network| network.0);
        let best = networks.iter().filter(|network| Some(network.0) == top);
        let is_best = |share: &Share| best.clone().any(|it| it.1.contains(&share.fabric));
        let news = shares.iter().any(|share| share.known == Remembered::New && is_best(share));
        let for_jobs = rails.gpu_model.is_some() || top.is_some_and(|(_, cables)| cables > 0);

        let vote = |share: &Share| {
            let tied = is_best(share) && best.clone().count() > 1 && !paired(share);
            let wins = is_best(share) && !tied;
            let proven = (intact || share.known != Remembered::Other)
                && (paired(share) || (whole && wins && share.rail == Some(true)));
            let open = afresh || news || share.known == Remembered::New;
            Votes {
                hosts: 1,
                proven: proven.into(),
                disproven: disproven(share).into(),
                choosing: (for_jobs && shares.len() > 1).into(),
                beaten: (open && !proven && !is_best(share)).into(),
                overruling: (proven || (afresh && wins && shares.len() > 1)).into(),
                passed_over: (share.known == Remembered::PassedOver).into(),
                tied: tied.into(),
            }
        };
        shares.iter().map(|share| (share.fabric, vote(share))).collect()
    }
}
