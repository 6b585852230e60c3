//! What each scheduler last said of its nodes, under the topology's names for them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use topofleet_common::NodeName;
use topofleet_topology::{Kind, TopologyPlan};

use crate::core::{
    Scheduler,
    drains::{Service, Services},
};

#[derive(Debug, Clone)]
pub(super) struct Listing {
    pub scheduler: Scheduler,
    pub name: NodeName,
    pub service: Service,
}

#[derive(Debug, Default)]
pub(super) struct Roster {
    reports: BTreeMap<Scheduler, Services>,
    /// By the topology's spelling, as of `indexed`.
    listings: HashMap<NodeName, Vec<Listing>>,
    indexed: Weak<TopologyPlan>,
    /// The nodes that carry the mark in any scheduler.
    pub quarantined: BTreeMap<NodeName, Kind>,
}

impl Roster {
    pub(super) fn take(&mut self, scheduler: Scheduler, services: Services) {
        self.reports.insert(scheduler, services);
        self.indexed = Weak::new();
    }

    pub(super) fn index(&mut self, plan: &Arc<TopologyPlan>) {
        if self.indexed.ptr_eq(&Arc::downgrade(plan)) {
            return;
        }
        self.indexed = Arc::downgrade(plan);
        self.listings.clear();
        self.quarantined.clear();
        for (&scheduler, services) in &self.reports {
            for (name, &service) in services {
                let node = plan.spelling_of(name).unwrap_or(name);
                let listing = Listing { scheduler, name: name.clone(), service };
                self.listings.entry(node.clone()).or_default().push(listing);
                if let Service::Quarantined(kind) = service {
                    self.quarantined.insert(node.clone(), kind);
                }
            }
        }
    }

    pub(super) fn has_heard(&self, schedulers: &[Scheduler]) -> bool {
        schedulers.iter().all(|scheduler| self.reports.contains_key(scheduler))
    }

    /// Whether others have taken it out of every scheduler that lists it.
    pub(super) fn is_out_of_service(&self, node: &NodeName) -> bool {
        let listings = self.of(node);
        !listings.is_empty() && listings.iter().all(|it| it.service == Service::OutOfService)
    }

    pub(super) fn of(&self, node: &NodeName) -> &[Listing] {
        self.listings.get(node).map_or(&[], Vec::as_slice)
    }
}
