//! Makes the core's snapshots visible: to readers, to the engines, and to systemd.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::sync::watch;
use topofleet_common::service::systemd;
use topofleet_topology::wording::counted;

use crate::core::{Freeze, Scheduler, Snapshot, drains::Orders};

pub struct Screen {
    pub snapshots: watch::Sender<Arc<Snapshot>>,
    pub freeze: watch::Sender<Option<Freeze>>,
    pub orders: watch::Sender<BTreeMap<Scheduler, Orders>>,
    pub plan_duration: Duration,
}

impl Screen {
    pub fn new(first: Snapshot) -> Self {
        Self {
            freeze: watch::Sender::new(first.frozen.clone()),
            snapshots: watch::Sender::new(first.into()),
            orders: watch::Sender::default(),
            plan_duration: Duration::ZERO,
        }
    }

    pub fn show(&mut self, snapshot: Snapshot) {
        let last = self.snapshots.borrow().clone();
        if snapshot.shows_the_same_as(&last) {
            return;
        }
        systemd::status(&status_line(&snapshot));
        if snapshot.frozen != last.frozen {
            self.freeze.send_replace(snapshot.frozen.clone());
        }
        if snapshot.quarantine.orders != last.quarantine.orders {
            self.orders.send_replace(snapshot.quarantine.orders.clone());
        }
        let (generation, plan_duration) = (last.generation + 1, self.plan_duration);
        self.snapshots.send_replace(Arc::new(Snapshot { generation, plan_duration, ..snapshot }));
    }
}

fn status_line(snapshot: &Snapshot) -> String {
    let state = match (&snapshot.frozen, &snapshot.withheld, &snapshot.published) {
        (Some(freeze), ..) => format!("frozen ({})", freeze.reason),
        (_, Some(reason), _) => format!("waiting: {reason}"),
        (.., Some(revision)) => format!("revision {}", revision.number),
        _ => "starting".into(),
    };
    let (agents, findings) = (snapshot.connected.len(), snapshot.findings.len());
    format!("{state}; {}; {}", counted(agents, "agent"), counted(findings, "finding"))
}
