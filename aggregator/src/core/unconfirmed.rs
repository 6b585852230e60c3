//! After a database is restored or lost, the stored revision may be older than what the schedulers
//! have. No engine is then given a revision until a new one is made from current evidence.

use super::{Inventory, Mishap, gate::Withheld};

/// Once the restart grace has ended, one agent in this many may stay away, as one node in this many
/// may be missing from a first publication.
const ONE_ABSENT_IN: usize = 20;

#[derive(Debug)]
pub(super) struct Unconfirmed {
    mishap: Mishap,
    may_stay_away: usize,
}

impl Unconfirmed {
    pub(super) fn new(mishap: Mishap, inventory: &Inventory) -> Self {
        Self { mishap, may_stay_away: inventory.awaited().len() / ONE_ABSENT_IN }
    }

    /// `None` once a plan would rest on what is true now.
    pub(super) fn reason(&self, inventory: &Inventory, in_grace: bool) -> Option<Withheld> {
        if self.mishap == Mishap::Forgotten {
            return Some(Withheld::Forgotten);
        }
        let unread = inventory.readings().keys().filter(|id| inventory.confirmed_at(id).is_none());
        let mut awaited: Vec<_> =
            unread.filter(|id| !id.is_plan()).map(ToString::to_string).collect();
        if inventory.awaited().len() > if in_grace { 0 } else { self.may_stay_away } {
            awaited.push(topofleet_topology::wording::counted(inventory.awaited().len(), "agent"));
        }
        (!awaited.is_empty()).then_some(Withheld::Restored(awaited))
    }
}
