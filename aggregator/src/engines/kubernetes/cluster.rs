//! The connection to one Kubernetes cluster, with its Nodes, its Lease and its rate limit.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use topofleet_topology::kubernetes::is_topograph_key;

use super::{
    client::{Client, Object, Resource},
    config::{Config, Mode},
    lease::Lease,
    mirror::Mirror,
    ownership::{OwnedKeys, SLINKY_SPEC},
    write::RateLimit,
};
use crate::core::{Freeze, Revision};

/// What the engines share.
pub struct Cluster {
    pub config: Config,
    pub client: Client,
    pub nodes: Mirror,
    pub lease: Lease,
    pub rate_limit: RateLimit,
    pub revisions: watch::Receiver<Option<Arc<Revision>>>,
    pub freeze: watch::Receiver<Option<Freeze>>,
}

impl Cluster {
    pub fn new(
        config: Config,
        client: Client,
        revisions: watch::Receiver<Option<Arc<Revision>>>,
        freeze: watch::Receiver<Option<Freeze>>,
    ) -> Arc<Self> {
        let (nodes, lease) = (node_mirror(&config), Lease::new(&client, &config));
        let rate_limit = RateLimit::new(config.writes_per_second);
        Arc::new(Self { config, client, nodes, lease, rate_limit, revisions, freeze })
    }

    /// Whether a write that was planned from this revision may still start.
    pub fn may_write(&self, dry_run: bool, revision: Option<u64>) -> bool {
        let latest = self.revisions.borrow().as_ref().map(|latest| latest.number);
        (revision.is_none() || revision == latest)
            && (dry_run || self.lease.leadership.borrow().is_leader())
            && matches!(self.nodes.state().health, Some(Ok(_)))
    }

    /// The rest after a comparison of all Nodes. It grows with their number, so that Nodes that
    /// never stop changing cost a small share of a core.
    pub fn pause(&self) -> Duration {
        Duration::from_micros(100 * (1000 + self.nodes.state().objects.len() as u64))
    }
}

/// Keeps of each Node only what some engine reads.
fn node_mirror(config: &Config) -> Mirror {
    let config = config.clone();
    let (labels, annotations) = (OwnedKeys::labels(&config), OwnedKeys::annotations(&config));
    let sources: Vec<String> = config.source_labels().map(str::to_owned).collect();
    let trim = move |node: &mut Object| {
        let owned: Vec<String> = labels.owned(node).map(str::to_owned).collect();
        node.metadata.labels.retain(|key, _| {
            // Other owners' HyperNodes can select Nodes by any label.
            config.volcano.mode != Mode::Off
                || config.keys.contains(key)
                || is_topograph_key(key)
                || owned.contains(key)
                || config.node_selector.contains_key(key)
                || sources.contains(key)
        });
        let kept = [&labels.record, &annotations.record, SLINKY_SPEC];
        node.metadata.annotations.retain(|key, _| kept.contains(&key.as_str()));
    };
    Mirror::new(vec![Resource::new("v1", "nodes")], Arc::new(trim))
}
