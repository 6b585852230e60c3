//! One write to one object, and the rate limit on them all.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::client::{Client, Failure, Object, Resource};

const FIELD_MANAGER: &str = "topofleet";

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
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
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

    pub fn describe(&self, resource: &Resource) -> String {
        let body = match &self.action {
            Action::Create(object) => object.get("spec").or(object.get("data")),
            Action::Patch(patch) => Some(patch),
            Action::Delete => None,
        };
        // A ConfigMap or a HyperNode can run to a megabyte.
        let body: String =
            body.map(|body| format!(" {body}").chars().take(600).collect()).unwrap_or_default();
        format!("{} {}/{}{body}", self.verb(), resource.name(), self.name)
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
                let mut patch = patch.clone();
                if resource.is_nodes() {
                    at.patch_metadata(&self.name, &params, &Patch::Merge(patch))
                } else {
                    patch["metadata"]["resourceVersion"] = json!(self.version);
                    at.patch(&self.name, &params, &Patch::Merge(patch))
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

/// Spaces the writes of all engines. After a lull, a tenth of a second's worth go at once.
pub struct RateLimit {
    gap: Duration,
    next: Mutex<Instant>,
}

impl RateLimit {
    const BURST: Duration = Duration::from_millis(100);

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
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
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
        let (limit, now) = (RateLimit::new(50), Instant::now());
        let waits: Vec<_> = (0..9).map(|_| (limit.book(now) - now).as_millis()).collect();
        assert_eq!(waits, [0, 0, 0, 0, 0, 0, 20, 40, 60]);
        let later = now + Duration::from_secs(60);
        assert_eq!((0..9).filter(|_| limit.book(later) == later).count(), 6);
    }
}
