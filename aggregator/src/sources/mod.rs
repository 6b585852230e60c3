//! Sources of cabling and NVLink domains, other than agents' own reports.

mod files;
mod follower;
pub mod formats;
pub mod ibnetdiscover;
mod inputs;
pub mod remote;
pub mod sweep;
mod tasks;

use std::time::Duration;

pub use files::{FileSource, open};
use futures::{FutureExt, future::BoxFuture};
pub use inputs::Inputs;
pub use tasks::SourceLink;
use topofleet_topology::SourceData;

use crate::core::{Content, SourceId};

/// A table of the configuration that describes one source.
pub trait Table {
    /// What `status` and findings call it.
    fn name(&self) -> String;

    fn id(&self) -> SourceId {
        SourceId::Configured(self.name())
    }

    /// Checks the table, and contacts nothing.
    fn build(&self) -> anyhow::Result<Task>;
}

/// A source that is ready to start. It runs until it is dropped.
pub type Task = Box<dyn FnOnce(SourceLink) -> BoxFuture<'static, ()> + Send>;

fn polled<Data: Into<Content> + Send + 'static>(
    source: impl Fetch<Data>,
    interval: Duration,
) -> anyhow::Result<Task> {
    anyhow::ensure!(interval >= Duration::from_secs(1), "`interval` is under 1s");
    Ok(Box::new(move |link| link.poll(source, interval).boxed()))
}

/// Something that is asked on a timer and on `topofleet rescan`.
pub trait Fetch<Data = SourceData>: Send + 'static {
    /// An empty or cut-short answer is a failure, never a smaller fabric.
    fn fetch(&mut self) -> impl Future<Output = Result<Data, FetchError>> + Send;
}

#[derive(Debug)]
pub struct FetchError {
    pub cause: anyhow::Error,
    /// The least time that the server asked to be left alone for.
    pub retry_after: Option<Duration>,
}
