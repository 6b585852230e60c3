//! Chooses `BlockSizes`.
//!
//! Slurm rounds a job up to the next size, and runs it only inside one aligned group of that size,
//! in as few groups of the size below as its node count allows. It does not fall back. So where
//! every group of some size has padding, jobs just under that size are refused on an idle cluster.

use std::ops::RangeInclusive;

use crate::{Finding, Kind, Severity, slurm::BlockSizes};

const SIZES: Kind = Kind::new("slurm-block-sizes");

/// One block, in file order.
pub(super) struct Slot {
    pub nodes: usize,
    pub kind: SlotKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SlotKind {
    Domain,
    LeafGroup,
    Unplaced,
}

/// Doubles from the base to the whole cluster, less the sizes that would make Slurm refuse jobs.
pub(super) fn sizes(
    blocks: &[Slot],
    base: usize,
    explicit: Option<&[usize]>,
    findings: &mut Vec<Finding>,
) -> Vec<usize> {
    // A job for NVLink racks is not helped by a block of other nodes that could hold it.
    let main = blocks.iter().filter(|block| block.nodes > 0).map(|block| block.kind).min();
    let counts = blocks.iter().map(|block| if Some(block.kind) == main { block.nodes } else { 0 });
    // In whole base blocks, so that a missing tray changes nothing.
    let slots: Vec<_> = counts.map(|count| (count + base / 2) / base).collect();
    let in_nodes =
        |factors: &[usize]| factors.iter().map(|factor| factor * base).collect::<Vec<_>>();
    if let Some(sizes) = explicit {
        let factors: Vec<_> = sizes.iter().map(|size| size / base).collect();
        if let Some(jobs) = describe(&refused(&slots, &factors), base) {
            let message = format!(
                "With the block sizes {}, Slurm refuses jobs of {jobs} nodes that have no --segment",
                list(sizes)
            );
            let remedy = "Have such jobs use --segment, or leave the block sizes to topofleet.";
            findings.push(Finding::new(SIZES, Severity::Info, message, remedy));
        }
        return sizes.to_vec();
    }

    let needed =
        slots.len().max(blocks.iter().map(|block| block.nodes).sum::<usize>().div_ceil(base));
    let top = needed.next_power_of_two().min(BlockSizes::MAX_FACTOR);
    let full: Vec<_> = (0..=top.ilog2()).map(|level| 1 << level).collect();
    let Some(jobs) = describe(&refused(&slots, &full), base) else { return in_nodes(&full) };
    let mut factors = full.clone();
    while factors.len() > 2 && !refused(&slots, &factors).is_empty() {
        factors.remove(factors.len() - 2);
    }
    if factors != full {
        let full = list(&in_nodes(&full));
        let message = format!(
            "The block sizes are {}, so jobs are not kept within pods: with {full}, Slurm would \
             refuse jobs of {jobs} nodes that have no --segment",
            list(&in_nodes(&factors))
        );
        let remedy = format!("If such jobs always use --segment, set the block sizes to {full}.");
        findings.push(Finding::new(SIZES, Severity::Info, message, remedy));
    }
    in_nodes(&factors)
}

/// The job sizes that fit the cluster and that Slurm refuses. All sizes are in base blocks.
fn refused(slots: &[usize], factors: &[usize]) -> Vec<RangeInclusive<usize>> {
    let total = slots.iter().sum::<usize>();
    let mut ranges = Vec::<RangeInclusive<usize>>::new();
    let mut below = 0;
    for factor in factors.iter().copied().map(Some).chain([None]) {
        let part = below.max(1);
        // The most that one group offers from its best 1, 2, 3... parts.
        let mut best = Vec::new();
        for group in slots.chunks(factor.unwrap_or(usize::MAX)) {
            // Above the last size, Slurm overlooks a last part that is short of slots.
            let parts = group.chunks(part).filter(|slots| factor.is_some() || slots.len() == part);
            let mut parts: Vec<usize> = parts.map(|slots| slots.iter().sum()).collect();
            parts.sort_unstable();
            best.resize(best.len().max(parts.len()), 0);
            let mut sum = 0;
            for most in &mut best {
                sum += parts.pop().unwrap_or(0);
                *most = sum.max(*most);
            }
        }
        let offered =
            |job: usize| best.get(job.div_ceil(part) - 1).or(best.last()).map_or(0, |n| *n);
        for job in
            (below + 1..=factor.unwrap_or(total).min(total)).filter(|&job| offered(job) < job)
        {
            let first =
                ranges.pop_if(|last| last.end() + 1 == job).map_or(job, |last| *last.start());
            ranges.push(first..=job);
        }
        below = factor.unwrap_or(total);
    }
    ranges
}

fn describe(ranges: &[RangeInclusive<usize>], base: usize) -> Option<String> {
    let words = |jobs: &RangeInclusive<_>| {
        format!("{}-{}", (jobs.start() - 1) * base + 1, jobs.end() * base)
    };
    let more = if ranges.len() > 6 { ", ..." } else { "" };
    let shown: Vec<_> = ranges.iter().take(6).map(words).collect();
    (!shown.is_empty()).then(|| shown.join(", ") + more)
}

pub(super) fn list(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}
