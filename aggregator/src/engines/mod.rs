//! Engines carry a numbered topology to a scheduler. Each is a task with an [`EngineLink`], so one
//! that hangs or fails holds up no other.

pub mod file;
pub mod kubernetes;
pub mod slurm;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::BoxFuture;
use tokio::sync::watch;
use topofleet_topology::{ScheduledNode, slurm::Cluster};

use crate::{
    Events,
    clock::wall_time,
    core::{
        Content, EngineId, EngineStatus, Event, Freeze, Revision, Scheduler, SourceId,
        drains::{Orders, Services},
    },
    fence::Fence,
};

/// An engine as it is configured.
pub trait Engine {
    fn id(&self) -> EngineId;

    /// A source that it feeds, besides its scheduler's nodes.
    fn source(&self) -> Option<SourceId> {
        None
    }

    /// Ends when the daemon stops.
    fn run(self: Box<Self>, link: EngineLink) -> BoxFuture<'static, ()>;
}

#[derive(Debug, Clone)]
pub struct EngineLink {
    pub id: EngineId,
    /// `None` until there is something to publish. Closed when the daemon stops.
    pub revisions: watch::Receiver<Option<Arc<Revision>>>,
    pub freeze: watch::Receiver<Option<Freeze>>,
    /// What the quarantine asks of each scheduler.
    pub orders: watch::Receiver<BTreeMap<Scheduler, Orders>>,
    pub events: Events,
    /// To be asked just before each write.
    pub fence: Fence,
    /// What slurm.conf said when a file was last published, before the start.
    pub last_cluster: Option<Arc<Cluster>>,
}

impl EngineLink {
    /// Whether a file that another release wrote is to stay.
    pub fn keeps_file(&self) -> bool {
        self.freeze.borrow().as_ref().is_some_and(Freeze::outlasted_an_upgrade)
    }

    pub async fn report(&self, status: EngineStatus) {
        self.send(Event::Engine { engine: self.id.clone(), status }).await;
    }

    /// The whole list of a scheduler's nodes. Several schedulers' lists add up.
    pub async fn report_nodes(&self, nodes: Vec<ScheduledNode>) {
        if let EngineId::Scheduler(scheduler) = self.id {
            self.report_reading(
                SourceId::NodesOf(scheduler),
                Content::SchedulerNodes(nodes.into()),
            )
            .await;
        }
    }

    /// `None` while no node of its scheduler may be drained or released.
    pub fn current_orders(&mut self) -> Option<Orders> {
        let EngineId::Scheduler(scheduler) = self.id else { return None };
        self.orders.borrow_and_update().get(&scheduler).cloned()
    }

    pub async fn report_services(&self, services: Services) {
        if let EngineId::Scheduler(scheduler) = self.id {
            self.send(Event::Services(scheduler, services)).await;
        }
    }

    pub async fn report_reading(&self, source: SourceId, content: Content) {
        self.send(Event::SourceRead { source, content, at: wall_time() }).await;
    }

    async fn send(&self, event: Event) {
        // The core is gone only when the daemon stops, which `revisions` shows.
        let _ = self.events.send(event).await;
    }
}
