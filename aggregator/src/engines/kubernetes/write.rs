//! One write to one object, and the rate limit on them all.

use std::{fmt, time::Duration};

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::client::{Client, Failure, Object, Resource, name_of};

pub const FIELD_MANAGER: &str = "topofleet";

#[derive(Debug, Clone, PartialEq, Hash)]
pub enum Action {
    Create(Value),
    /// A merge patch, which unlike server-side apply can never create its object.
    Patch(Value),
    Delete,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    pub name: String,
    /// The resourceVersion that was compared.
    pub version: String,
    pub action: Action,
}

impl Write {
    pub fn create(object: Value) -> Self {
        let name = name_of(&object).to_owned();
        Self { name, version: String::new(), action: Action::Create(object) }
    }

    pub fn to(object: &Object, action: Action) -> Self {
        let metadata = &object.metadata;
        Self { name: metadata.name.clone(), version: metadata.resource_version.clone(), action }
    }

    pub fn verb(&self) -> &'static str {
        match self.action {
            Action::Create(_) => "create",
            Action::Patch(_) => "patch",
            Action::Delete => "delete",
        }
    }

    /// Fails with 409 if the object has changed since it was compared, unless it is a Node, whose
    /// kubelet changes it all the time. Returns the object, unless it was deleted.
    pub async fn send(
        &self,
        client: &Client,
        resource: &Resource,
        dry_run: bool,
    ) -> Result<Option<Object>, Failure> {
        let (at, field_manager) = (resource.request(), Some(FIELD_MANAGER.to_owned()));
        let request = match &self.action {
            Action::Create(object) => {
                at.create(&PostParams { dry_run, field_manager }, object.to_string().into_bytes())
            }
            Action::Patch(patch) => {
                let params = PatchParams { dry_run, field_manager, ..PatchParams::default() };
                if resource.is_nodes() {
                    at.patch_metadata(&self.name, &params, &Patch::Merge(patch))
                } else {
                    let mut patch = patch.clone();
                    patch["metadata"]["resourceVersion"] = json!(self.version);
                    at.patch(&self.name, &params, &Patch::Merge(&patch))
                }
            }
            Action::Delete => {
                let resource_version = Some(self.version.clone());
                let preconditions = Some(Preconditions { resource_version, uid: None });
                at.delete(
                    &self.name,
                    &DeleteParams { dry_run, preconditions, ..Default::default() },
                )
            }
        };
        let object: Object = client.send(request?).await?;
        // A finalizer keeps a deleted object in being.
        let gone = self.action == Action::Delete && object.metadata.deletion_timestamp.is_none();
        Ok((!gone).then_some(object))
    }
}

/// A write, and the name of its resource. It prints as one line for an operator.
pub struct Change(pub String, pub Write);

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(resource, write) = self;
        write!(out, "{} {resource}/{}", write.verb(), write.name)?;
        let body = match &write.action {
            Action::Create(object) => object.get("spec").or(object.get("data")),
            Action::Patch(patch) => Some(patch),
            Action::Delete => None,
        };
        // A ConfigMap or a HyperNode can run to a megabyte.
        body.map_or(Ok(()), |body| write!(out, " {:.600}", body.to_string()))
    }
}

/// Spaces the writes of all engines. After a lull, a second's worth go at once.
pub struct RateLimit {
    gap: Duration,
    next: Mutex<Instant>,
}

impl RateLimit {
    const BURST: Duration = Duration::from_secs(1);

    pub fn new(per_second: u32) -> Self {
        Self { gap: Duration::from_secs(1) / per_second.max(1), next: Mutex::new(Instant::now()) }
    }

    pub async fn wait(&self) {
        let now = Instant::now();
        let slot = self.book(now);
        if slot > now {
            sleep_until(slot).await;
        }
    }

    /// When a write that is ready now may start.
    fn book(&self, now: Instant) -> Instant {
        let mut next = self.next.lock();
        let slot = now.max(*next);
        *next = slot + self.gap;
        slot.checked_sub(Self::BURST).map_or(now, |early| early.max(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_beyond_the_burst_are_spaced_evenly() {
        let (limit, now) = (RateLimit::new(5), Instant::now());
        let waits: Vec<_> = (0..9).map(|_| (limit.book(now) - now).as_millis()).collect();
        assert_eq!(waits, [0, 0, 0, 0, 0, 0, 200, 400, 600]);
        let later = now + Duration::from_secs(60);
        assert_eq!((0..9).filter(|_| limit.book(later) == later).count(), 6);
    }
}
