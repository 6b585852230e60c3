//! The Lease that lets one aggregator write. Expiry is timed on our own clock, from when we last
//! saw the Lease change, so clocks need not agree.

use std::time::{Duration, SystemTime};

use kube::api::GetParams;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use topofleet_topology::{Finding, kubernetes::MANAGED_BY};

use super::{
    client::{Client, Failure, Object, Resource},
    config::Config,
    findings,
    write::{Action, Write},
};

const VERSION: &str = "coordination.k8s.io/v1";
/// Stopping must not wait for a server that is down.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether this aggregator is the one that writes.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Leadership {
    #[default]
    Unknown,
    /// Writes may start until then.
    Leader(Instant),
    /// Another holds it.
    Standby(Finding),
    Failed(Finding),
}

impl Leadership {
    pub fn is_leader(&self) -> bool {
        matches!(self, Self::Leader(until) if Instant::now() < *until)
    }
}

pub struct Lease {
    client: Client,
    resource: Resource,
    name: String,
    /// `NAMESPACE/NAME`
    pub title: String,
    identity: String,
    duration: Duration,
    pub leadership: watch::Sender<Leadership>,
}

/// A failed request and its verb.
type FailedRequest = (&'static str, Failure);

impl Lease {
    pub fn new(client: &Client, config: &Config) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        // Two aggregators can share a host name.
        let own = || format!("{}_{:08x}", host.to_string_lossy(), fastrand::u32(..));
        Self {
            client: client.clone(),
            resource: Resource::new(VERSION, "leases").within(&config.lease_namespace),
            name: config.name.clone(),
            title: format!("{}/{}", config.lease_namespace, config.name),
            // Heads that take turns through etcd hold it together, so a takeover need not wait for it.
            identity: client.fence.group().map_or_else(own, Into::into),
            duration: config.lease_duration,
            leadership: watch::Sender::default(),
        }
    }

    /// Takes the Lease when it is free, and renews it. Never ends.
    pub async fn run(&self) {
        let mut seen = (String::new(), Instant::now());
        loop {
            let result = timeout(self.duration / 3, self.acquire(&mut seen)).await;
            let late = || Err(("get", Failure::unanswered("the Lease was not renewed in time")));
            let next = match result.unwrap_or_else(|_| late()) {
                Ok(leadership) => Some(leadership),
                Err(_) if self.leadership.borrow().is_leader() => None,
                // Another aggregator was quicker; the next round says which.
                Err((_, failure)) if failure.code == Some(409) => None,
                Err((verb, failure)) => Some(Leadership::Failed(findings::failed(
                    &self.client,
                    verb,
                    &self.resource,
                    &failure,
                ))),
            };
            if let Some(next) = next {
                self.leadership.send_if_modified(|leadership| {
                    let renewal = leadership.is_leader() && next.is_leader();
                    std::mem::replace(leadership, next) != *leadership && !renewal
                });
            }
            sleep(self.duration / 7).await;
        }
    }

    async fn acquire(&self, seen: &mut (String, Instant)) -> Result<Leadership, FailedRequest> {
        let start = Instant::now();
        let now = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as u64,
            "renewTime": now,
        });
        let write = match self.get().await? {
            None => {
                let metadata = json!({"name": self.name, "labels": {MANAGED_BY: self.name}});
                Write::create(
                    json!({"apiVersion": VERSION, "kind": "Lease", "metadata": metadata, "spec": spec}),
                )
            }
            Some(lease) => {
                if seen.0 != lease.metadata.resource_version {
                    *seen = (lease.metadata.resource_version.clone(), Instant::now());
                }
                let holder = lease.spec["holderIdentity"].as_str().unwrap_or_default();
                let term = lease.spec["leaseDurationSeconds"]
                    .as_u64()
                    .map_or(self.duration, Duration::from_secs);
                if holder != self.identity {
                    if !holder.is_empty() && seen.1.elapsed() < term {
                        return Ok(Leadership::Standby(findings::standby(&self.title, holder)));
                    }
                    spec["acquireTime"] = json!(now);
                }
                Self::update(&lease, spec)
            }
        };
        write
            .send(&self.client, &self.resource, false)
            .await
            .map_err(|failure| (write.verb(), failure))?;
        // The last third is for writes in flight to land before another can take over.
        Ok(Leadership::Leader(start + self.duration * 2 / 3))
    }

    /// Lets the next aggregator start at once. Call it when nothing writes any more.
    pub async fn release(&self) {
        let release = async {
            let lease = self.get().await.ok()??;
            (lease.spec["holderIdentity"] == self.identity).then_some(())?;
            let write = Self::update(&lease, json!({"holderIdentity": null}));
            write.send(&self.client, &self.resource, false).await.ok()
        };
        // Failing is harmless: the Lease expires.
        let _ = timeout(RELEASE_TIMEOUT, release).await;
    }

    async fn get(&self) -> Result<Option<Object>, FailedRequest> {
        let request = self.resource.request().get(&self.name, &GetParams::default());
        match self.client.send(request.map_err(|error| ("get", error.into()))?).await {
            Err(failure) if failure.code == Some(404) => Ok(None),
            other => other.map(Some).map_err(|failure| ("get", failure)),
        }
    }

    fn update(lease: &Object, spec: Value) -> Write {
        Write::to(lease, Action::Patch(json!({"spec": spec})))
    }
}
