//! Work of the plan before this one that need not be done again.

use std::sync::Arc;

use crate::model::Evidence;

/// The work that a plan has saved. None of it shows in the result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Shortcuts {
    /// It took the survey and the tree over whole.
    pub wiring: bool,
    /// It surveyed only the cables on which an agent has news.
    pub survey: bool,
    /// It left out the leaf groups that are cabled as they are remembered.
    pub leaves: bool,
    /// It kept the tiers above the leaves.
    pub tiers: bool,
}

/// What the evidence has in common with an earlier one.
pub struct Unchanged {
    /// For each of today's agents, its position in the earlier evidence if it has said nothing since.
    agents: Vec<Option<usize>>,
    /// Whether nothing differs but what the agents say, and the cabling plans.
    pub all_but_reports: bool,
}

impl Unchanged {
    pub fn between(earlier: &Evidence, now: &Evidence) -> Self {
        let Evidence { sources, agents, saved_reports, scheduled, name_map, plans: _ } = now;
        let (mut before, mut common) = (earlier.agents.iter().enumerate().peekable(), 0);
        let positions = agents.iter().map(|(name, agent)| {
            while before.next_if(|(_, (other, _))| *other < name).is_some() {}
            let (at, (_, was)) = before.next_if(|(_, (other, _))| *other == name)?;
            common += 1;
            Arc::ptr_eq(was, agent).then_some(at)
        });
        let positions = positions.collect();
        let all_but_reports = (common, common) == (earlier.agents.len(), agents.len())
            && (&earlier.sources, &earlier.saved_reports) == (sources, saved_reports)
            && (&earlier.scheduled, &earlier.name_map) == (scheduled, name_map);
        Self { agents: positions, all_but_reports }
    }
}

/// What one stage made of the earlier evidence, if there was any.
pub struct Reusable<'a, T>(pub Option<(&'a T, &'a Unchanged)>);

impl<'a, T> Reusable<'a, T> {
    pub fn part<P>(&self, of: impl FnOnce(&'a T) -> &'a P) -> Reusable<'a, P> {
        Reusable(self.0.map(|(work, unchanged)| (of(work), unchanged)))
    }

    /// That work, and an unchanged agent's position in it.
    pub fn of_agent(&self, agent: usize) -> Option<(&'a T, usize)> {
        let (work, unchanged) = self.0?;
        Some((work, unchanged.agents[agent]?))
    }

    /// That work, if only reports have changed since.
    pub fn but_for_reports(&self) -> Option<&'a T> {
        self.0.filter(|(_, unchanged)| unchanged.all_but_reports).map(|(work, _)| work)
    }
}
