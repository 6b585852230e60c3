//! The work order: one task for each cable, and one for each fault that is in no cable.

use std::cmp::Ordering;

use foldhash::HashMap;
use topofleet_common::{SmolStr, natural_order};

use super::blame::Blame;
use crate::model::{End, Finding, Move};

#[derive(Debug)]
pub struct Task<'a> {
    /// The plan's name for the rack in which the work is, or else the leaf group's. Empty above the leaves.
    pub rack: SmolStr,
    pub finding: &'a Finding,
    pub step: Option<Move>,
    /// The task that takes a plug out of the port which this one needs.
    pub freed_by: Option<usize>,
}

/// Each finding comes with a leaf group that it fails.
pub fn in_rack_order<'a>(blame: &Blame, faults: &[(&'a Finding, Option<usize>)]) -> Vec<Task<'a>> {
    let name = |group: Option<usize>| Some(blame.topology.groups[group?].name.clone());
    let mut tasks = Vec::new();
    for &(finding, group) in faults {
        let rack_of = |step: &Move| {
            let ends = [Some(place_of_work(step)), Some(step.fixed()), step.to()];
            let ends = ends.into_iter().flatten();
            let planned = |end| Some(finding.place(end)?.rack.clone()).filter(|it| !it.is_empty());
            let rack = ends.clone().find_map(planned);
            let groups = ends.filter_map(|end| blame.group_of(&end.device));
            rack.or_else(|| name(groups.min_by_key(|&group| !blame.is_rack(group))))
        };
        let repair = |ends: &[End]| {
            Some(Move::Mend { fixed: ends.first()?.clone(), far: ends.get(1).cloned() })
        };
        let steps = match finding.moves.is_empty() {
            true => finding.cables().filter_map(repair).collect(),
            false => finding.moves.clone(),
        };
        if steps.is_empty() {
            let own = group.filter(|_| !finding.nodes.is_empty() || finding.switches.is_empty());
            tasks.push(Task {
                rack: name(own).unwrap_or_default(),
                finding,
                step: None,
                freed_by: None,
            });
        }
        for step in steps {
            let rack = rack_of(&step).unwrap_or_default();
            tasks.push(Task { rack, finding, step: Some(step), freed_by: None });
        }
    }
    tasks.sort_by(order);
    let vacated = tasks.iter().enumerate().filter_map(|(at, task)| match &task.step {
        Some(Move::Replug { from, .. } | Move::Remove { from, .. }) => Some((from.clone(), at)),
        _ => None,
    });
    let vacated: HashMap<_, _> = vacated.collect();
    for task in &mut tasks {
        if let Some(Move::Replug { to, .. } | Move::Connect { to: Some(to), .. }) = &task.step {
            task.freed_by = vacated.get(to).copied();
        }
    }
    tasks
}

/// Where the technician starts: at the plug to take out, or else at the end that is known.
fn place_of_work(step: &Move) -> &End {
    match step {
        Move::Replug { from, .. } | Move::Remove { from, .. } => from,
        Move::Connect { fixed, .. } | Move::Mend { fixed, .. } => fixed,
    }
}

fn order(a: &Task, b: &Task) -> Ordering {
    let [one, other] = [a, b].map(|task| task.step.as_ref().map(place_of_work));
    let within = match one.zip(other) {
        Some((a, b)) => {
            natural_order(&a.device, &b.device).then_with(|| natural_order(&a.port, &b.port))
        }
        // A dead switch or tray comes before the cables that it hides.
        None => one.is_some().cmp(&other.is_some()),
    };
    (a.rack.is_empty().cmp(&b.rack.is_empty()))
        .then_with(|| natural_order(&a.rack, &b.rack))
        .then(within)
}
