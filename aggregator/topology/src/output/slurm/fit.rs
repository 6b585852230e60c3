//! Slurm's rule for fitting a job into blocks.
//!
//! A job is rounded up to the next listed size, and runs only inside one aligned group of that
//! size. There it may touch only as many groups of the listed size below as its node count needs.
//! Slurm does not fall back, so padding, short racks and drained trays each stop some sizes.

use std::ops::RangeInclusive;

/// Job sizes in nodes, rising.
pub type Jobs = Vec<RangeInclusive<usize>>;

/// The sizes that Slurm refuses though there are nodes enough. `free` is what each block can give,
/// in file order.
pub fn refused(free: &[usize], sizes: &[usize]) -> Jobs {
    let Some(&base @ 1..) = sizes.first() else { return Jobs::new() };
    let widths = sizes.iter().map(|size| size / base);
    let bands = [0].into_iter().chain(widths.clone()).zip(widths.map(Some).chain([None]));
    let mut jobs = Jobs::new();
    for range in bands.flat_map(|(below, width)| refused_between(free, base, below, width)) {
        let before = jobs.pop_if(|last| last.end() + 1 == *range.start());
        jobs.push(*before.as_ref().unwrap_or(&range).start()..=*range.end());
    }
    jobs
}

/// The same, for the jobs between two neighbouring sizes, which are given in blocks. `None` is for
/// jobs above the last size.
pub(super) fn refused_between(
    free: &[usize],
    base: usize,
    below: usize,
    width: Option<usize>,
) -> Jobs {
    let part = below.max(1);
    let span = width.unwrap_or(free.len()).max(1);
    let mut scratch = Vec::new();
    let group = |blocks| Group::new(blocks, part, width.is_some(), &mut scratch);
    let mut groups: Vec<_> = free.chunks(span).map(group).collect();
    // Slurm takes the smallest group that seems large enough, and of equals the last.
    groups.reverse();
    groups.sort_by_key(|group| group.nodes);
    let largest = free.iter().sum::<usize>().min(width.map_or(usize::MAX, |width| width * base));
    let (step, mut jobs) = (part * base, Jobs::new());
    for parts in below / part + 1..=largest.div_ceil(step) {
        let (mut placed, last) = ((parts - 1) * step, largest.min(parts * step));
        for group in &groups {
            let seems =
                group.offers.get(parts - 1).or(group.offers.last()).map_or(0, |&n| last.min(n));
            // A job that may use the whole group is not placed part by part.
            let gives = if parts * part == span { seems } else { group.stalls_after };
            if placed.max(gives) < seems {
                jobs.push(placed.max(gives) + 1..=seems);
            }
            placed = placed.max(seems);
        }
        jobs.push(placed + 1..=last);
        jobs.pop_if(|range| range.is_empty());
    }
    jobs
}

/// Aligned blocks, in parts of the listed size below.
struct Group {
    nodes: usize,
    /// What its best 1, 2, 3... parts hold.
    offers: Vec<usize>,
    /// Slurm fills part after part, the largest first, and gives up at a block with no node.
    /// It then tries with fewer nodes, which can get a job past by luck. That is not counted on.
    stalls_after: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    nodes: usize,
    /// One of its blocks has no node.
    has_gap: bool,
    is_short: bool,
}

impl Group {
    /// `parts` only saves an allocation.
    fn new(blocks: &[usize], part: usize, is_listed: bool, parts: &mut Vec<Part>) -> Self {
        parts.extend(blocks.chunks(part).map(|blocks| Part {
            nodes: blocks.iter().sum(),
            has_gap: blocks.contains(&0),
            is_short: blocks.len() < part,
        }));
        parts.sort_unstable();
        let (mut nodes, mut offers, mut stall) = (0, Vec::with_capacity(parts.len()), None);
        for Part { nodes: size, has_gap, is_short } in parts.drain(..).rev() {
            nodes += size;
            stall = stall.or(has_gap.then_some(nodes));
            // Above the last size, Slurm overlooks a last part that is short of blocks.
            if is_listed || !is_short {
                offers.push(offers.last().unwrap_or(&0) + size);
            }
        }
        Self { nodes, offers, stalls_after: stall.unwrap_or(nodes) }
    }
}

/// The largest `--segment` with which a job runs. Every version takes one up to the base size.
pub fn segment(free: &[usize], base: usize, job: usize) -> Option<usize> {
    let fits = |size: usize| free.iter().map(|nodes| nodes / size).sum::<usize>() >= job / size;
    (1..=base.min(job)).rev().find(|&size| job.is_multiple_of(size) && fits(size))
}

/// `36, 69-72`, cut short where it would drown a message.
pub fn describe(jobs: &[RangeInclusive<usize>]) -> String {
    const MOST: usize = 6;
    let words = jobs.iter().take(MOST).map(|range| match (range.start(), range.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    });
    words.chain((jobs.len() > MOST).then(|| "...".into())).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drained_trays_stop_what_slurmctld_was_seen_to_refuse() {
        let free = [17, 18, 18, 18].repeat(4);
        for (sizes, expected) in [
            (&[18][..], "234, 251-252, 268-270"),
            (&[18, 36], "180, 215-216, 250-252"),
            (&[18, 36, 72], "72, 143-144, 214-216"),
            (&[18, 36, 72, 144, 288], "72, 143-144"),
        ] {
            assert_eq!(describe(&refused(&free, sizes)), expected);
        }
        assert_eq!(segment(&free, 18, 234), Some(9));
    }

    #[test]
    fn a_ragged_last_group_and_small_blocks_cap_a_job() {
        assert_eq!(refused(&[4; 5], &[4, 8]), [17..=20]);
        assert_eq!(refused(&[4; 5], &[4, 8, 16, 32]), []);
        assert_eq!(refused(&[8; 4], &[18]), [9..=32]);
        assert_eq!(refused(&[], &[18]), []);
        assert_eq!(refused(&[4, 0, 1, 2, 1, 1], &[2, 4, 16]), [5..=9]);
    }
}
