//! How the daemon's state is read, and commands are given.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use tokio::sync::{mpsc, oneshot, watch};
use topofleet_topology::Finding;

use crate::{
    clock::Clock,
    core::{Command, CommandError, Input, Outcome, Reporter, Snapshot},
    fleet::Fleet,
    store::Store,
};

/// An input, and where to say that it has been stored and that a snapshot shows its effect.
pub type Request = (Input, oneshot::Sender<Outcome>);

#[derive(Clone)]
pub struct Handle {
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub requests: mpsc::Sender<Request>,
    /// The clock of a snapshot's times. Show them through [`Clock::to_wall`].
    pub clock: Clock,
    /// `None` for the stored copy of a head that does not lead.
    pub fleet: Option<Fleet>,
    pub state_dir: PathBuf,
}

impl Handle {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    pub async fn command(&self, command: Command) -> Outcome {
        self.send(Input::Command(command)).await
    }

    /// The core refuses them only when it has ended, and then nobody would read them.
    pub async fn report(&self, reporter: Reporter, findings: Vec<Finding>) {
        let _ = self.send(Input::Findings(reporter, findings)).await;
    }

    pub async fn send(&self, input: Input) -> Outcome {
        let (reply, answer) = oneshot::channel();
        // A failed send drops `reply`, which the wait below reports.
        let _ = self.requests.send((input, reply)).await;
        answer.await.map_err(|_| CommandError::Failed("the aggregator is stopping".into()))?
    }

    /// A connection of its own, so that no number of readers can hold up a publication. It blocks.
    pub fn store(&self) -> Result<Store> {
        Store::read_only(&self.state_dir)
    }
}
