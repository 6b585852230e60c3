//! Chooses `BlockSizes`.
//!
//! Each size above the base keeps jobs together, and makes Slurm refuse some once trays are
//! drained. A refused job is the worse, so the list is the one that refuses least, and keeping jobs
//! within pods only breaks ties.

use super::slots::{Holds, Slot};
use crate::{
    model::{Finding, Kind, Severity, Topology},
    output::slurm::{
        BlockSizes,
        fit::{self, Jobs},
        render::Input,
    },
    wording::commas,
};

/// The percentages of nodes drained that a list is tried with, and what each counts for. A job that
/// an idle cluster refuses never runs.
const DRAINED: [(usize, i64); 3] = [(0, 4), (1, 1), (2, 1)];

/// What all the sizes from any `n` to `2n` count for together, roughly.
const OCTAVE: i64 = 1 << 24;
/// A power of two of nodes or of whole racks is what people run.
const COMMON: i64 = 4 * OCTAVE;
/// So is the whole cluster, which accepts it and ranks it.
const WHOLE: i64 = 4 * COMMON;

pub(super) fn choose(
    input: &Input,
    slots: &[Slot],
    base: usize,
    explicit: Option<&[usize]>,
    findings: &mut Vec<Finding>,
) -> Vec<usize> {
    let kinds = kinds_of_node(input, slots);
    let sizes = explicit.map_or_else(|| best(input, slots, &kinds, base, findings), Vec::from);
    let refusals = kinds.iter().map(|free| fit::refused(free, &sizes));
    if let Some(jobs) = refusals.take(2).find(|jobs| !jobs.is_empty()) {
        let message = format!(
            "With the block sizes {}, Slurm refuses jobs of {} nodes that have no --segment",
            commas(&sizes),
            fit::describe(&jobs)
        );
        let remedy = "`topofleet slurm preview` gives the --segment that runs each.";
        findings.push(Finding::new(Kind::SlurmBlockSizes, Severity::Info, message, remedy));
    }
    sizes
}

/// What each block holds of the racks, of the servers, and of both. A job mostly wants one kind,
/// and is not helped by a block of the other that could hold it.
fn kinds_of_node(input: &Input, slots: &[Slot]) -> Vec<Vec<usize>> {
    // A skeleton must not change as pods come and go.
    let count = |slot: &Slot| if input.options.skeleton { slot.weight } else { slot.members.len() };
    let kinds = [&[Holds::Rack][..], &[Holds::Servers], &[Holds::Rack, Holds::Servers]];
    let of = |kind: &[Holds]| -> Vec<_> {
        slots.iter().map(|slot| if kind.contains(&slot.kind) { count(slot) } else { 0 }).collect()
    };
    let mut kinds = Vec::from(kinds.map(of));
    kinds.retain(|free| free.iter().any(|&nodes| nodes > 0));
    kinds.dedup();
    kinds
}

/// What a size refuses depends only on the size below it, so the best list is a shortest path.
fn best(
    input: &Input,
    slots: &[Slot],
    kinds: &[Vec<usize>],
    base: usize,
    findings: &mut Vec<Finding>,
) -> Vec<usize> {
    let nodes: usize = slots.iter().map(|slot| slot.weight.max(slot.members.len())).sum();
    let blocks = slots.len().max(nodes.div_ceil(base));
    let top = blocks.next_power_of_two().min(BlockSizes::MAX_FACTOR).ilog2() as usize;
    let trials = kinds.iter().flat_map(|free| {
        let whole = free.iter().sum::<usize>();
        DRAINED.map(|(percent, weight)| (drained(free, percent), whole, weight))
    });
    let trials: Vec<_> = trials.collect();
    let local = local_levels(input.topology, slots, top);
    // As a job of a rack's size stays in a rack, one of a larger domain's size stays in a domain.
    let runs = slots.iter().filter(|slot| slot.weight > 0).map(|slot| slot.run);
    let domain = runs
        .filter(|racks| racks.is_power_of_two())
        .max()
        .map_or(0, |racks| racks.ilog2() as usize);

    let mut paths = vec![(0, vec![base])];
    for level in 1..=top {
        let first = if level > domain { domain } else { 0 };
        let mut cheapest = (i64::MAX, 0);
        // A step from far below is the slowest to try, so it comes last, and is given up once it
        // cannot win.
        for below in (first..level).rev() {
            let mut sum = paths[below].0;
            for (free, whole, weight) in &trials {
                if sum <= cheapest.0 {
                    let jobs = fit::refused_between(free, base, 1 << below, Some(1 << level));
                    sum += weight * cost(&jobs, base, *whole);
                }
            }
            cheapest = cheapest.min((sum, below));
        }
        let (cost, below) = cheapest;
        let tie = if local.contains(&level) { -1 } else { 1 };
        paths.push((cost + tie, [&paths[below].1[..], &[base << level]].concat()));
    }
    let sizes = paths.swap_remove(top).1;

    let mut pods = sizes.clone();
    pods.extend(local.iter().map(|level| base << level));
    pods.sort_unstable();
    pods.dedup();
    let refusals =
        trials.iter().map(|(free, ..)| fit::refused(free, &pods)).zip(DRAINED.iter().cycle());
    if let Some((jobs, (percent, _))) =
        refusals.filter(|_| pods != sizes).find(|(jobs, _)| !jobs.is_empty())
    {
        let when = if *percent == 0 {
            String::new()
        } else {
            format!(" once {percent}% of nodes are drained")
        };
        let (sizes, pods, jobs) = (commas(&sizes), commas(&pods), fit::describe(&jobs));
        let message = format!(
            "The block sizes are {sizes}, so large jobs are not kept within pods: with {pods}, \
             Slurm would refuse jobs of {jobs} nodes{when}"
        );
        let remedy = format!("If such jobs always use --segment, set the block sizes to {pods}.");
        findings.push(Finding::new(Kind::SlurmBlockSizes, Severity::Info, message, remedy));
    }
    sizes
}

/// Spread evenly, which leaves the fewest groups whole.
fn drained(free: &[usize], percent: usize) -> Vec<usize> {
    let total = free.iter().sum::<usize>().max(1);
    let count = (total * percent).div_ceil(100);
    let among_first = |nodes: usize| (nodes * count).div_ceil(total);
    let mut before = 0;
    let left = free.iter().map(|&nodes| {
        before += nodes;
        nodes - (among_first(before) - among_first(before - nodes))
    });
    left.collect()
}

fn cost(jobs: &Jobs, base: usize, whole: usize) -> i64 {
    let costs = jobs.iter().map(|range| {
        let (first, last) = (*range.start(), *range.end());
        // Whole racks count for as much together as all other sizes.
        let racks = last / base - (first - 1) / base;
        let mut cost = OCTAVE * (last - first + 1 + racks * base) as i64 / last as i64;
        let (nodes, racks) = (first.next_power_of_two(), first.div_ceil(base).next_power_of_two());
        cost += COMMON * (i64::from(nodes <= last) + i64::from(racks * base <= last));
        cost + WHOLE * i64::from(last == whole)
    });
    costs.sum()
}

/// The levels whose groups are under a lower switch than the next level's are.
fn local_levels(topology: &Topology, slots: &[Slot], top: usize) -> Vec<usize> {
    let main = slots.iter().map(Slot::holds).min();
    let path =
        |group| std::iter::successors(Some(group), |&at: &usize| topology.groups.get(at)?.parent);
    let above =
        |a, b| path(a).find(|&group| path(b).any(|other| other == group)).unwrap_or(usize::MAX);
    let mut spans: Vec<_> =
        slots.iter().map(|slot| slot.leaf.filter(|_| Some(slot.holds()) == main)).collect();
    let mut levels = Vec::new();
    for level in 0..top {
        let joined = spans.chunks(2).map(|pair| pair.iter().flatten().copied().reduce(above));
        let joined: Vec<_> = joined.collect();
        let rises =
            |(pair, up): (&[Option<usize>], &Option<usize>)| pair.iter().all(|half| half != up);
        if level > 0 && spans.chunks(2).zip(&joined).any(rises) {
            levels.push(level);
        }
        spans = joined;
    }
    levels
}
