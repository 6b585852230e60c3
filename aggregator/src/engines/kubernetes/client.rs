//! The few requests that the engines make, on one slim type for every kind of object.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::{api::ListParams, core::Request};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;
use topofleet_topology::kubernetes::Labels;

use super::{
    config::Config,
    credentials::{Connection, connect},
};
use crate::fence::Fence;

/// Longer than an admission webhook may take by default, so that its own error is what we report.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// kubectl's page: about 4 MB of real Nodes' metadata.
const PAGE: u32 = 500;

pub type HttpRequest = axum::http::Request<Vec<u8>>;

/// What we read of any object. `managedFields` and `status`, most of the bytes, are never built.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Value,
    pub data: Labels,
    pub binary_data: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub resource_version: String,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// By name.
pub type Objects = BTreeMap<String, Object>;

impl Object {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn matches(&self, selector: &Labels) -> bool {
        selector.iter().all(|(key, value)| self.label(key) == Some(value))
    }
}

/// A collection of objects.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Resource {
    /// Such as `v1` or `kai.scheduler/v1alpha1`.
    pub version: &'static str,
    pub plural: &'static str,
    pub namespace: Option<String>,
    pub label_selector: Option<String>,
    pub field_selector: Option<String>,
}

impl Resource {
    pub fn new(version: &'static str, plural: &'static str) -> Self {
        Self { version, plural, ..Self::default() }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// A Node's status lists its images and is never needed, so only its metadata is asked for.
    pub fn is_nodes(&self) -> bool {
        self.plural == "nodes"
    }

    pub fn is_custom(&self) -> bool {
        self.version != "v1" && self.plural != "leases"
    }

    /// As RBAC and kubectl spell it, such as `topologies.kai.scheduler`.
    pub fn name(&self) -> String {
        match self.version.split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural),
            None => self.plural.into(),
        }
    }

    pub fn request(&self) -> Request {
        let root = if self.version.contains('/') { "apis" } else { "api" };
        let scope = self.namespace.as_ref().map(|name| format!("/namespaces/{name}"));
        Request::new(format!(
            "/{root}/{}{}/{}",
            self.version,
            scope.unwrap_or_default(),
            self.plural
        ))
    }
}

/// A request that did not succeed.
#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    pub message: String,
}

impl Failure {
    pub fn unanswered(message: impl ToString) -> Self {
        Self { code: None, message: message.to_string() }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                // A proxy in front of the server can answer with a whole page.
                Self {
                    code: Some(status.code),
                    message: status.message.chars().take(500).collect(),
                }
            }
            other => Self::unanswered(anyhow::Error::new(other).root_cause()),
        }
    }
}

impl From<kube::core::request::Error> for Failure {
    fn from(error: kube::core::request::Error) -> Self {
        Self::unanswered(error)
    }
}

#[derive(Clone)]
pub struct Client {
    server: Arc<Mutex<Connection>>,
    /// For what names no namespace of its own.
    pub namespace: String,
    pub fence: Fence,
}

impl Client {
    /// Reads the credentials; sends nothing.
    pub async fn new(config: &Config) -> anyhow::Result<Self> {
        let connection = connect(config).await?;
        let namespace = config.namespace.as_ref().unwrap_or(&connection.namespace).clone();
        Ok(Self { server: Arc::new(connection.into()), namespace, fence: Fence::default() })
    }

    pub fn behind(self, fence: Fence) -> Self {
        Self { fence, ..self }
    }

    /// Reads the credentials again. If they cannot be read, the old ones stay.
    pub async fn reload(&self, config: &Config) -> anyhow::Result<()> {
        *self.server() = connect(config).await?;
        Ok(())
    }

    fn server(&self) -> MutexGuard<'_, Connection> {
        self.server.lock()
    }

    pub fn needs_renewal(&self) -> bool {
        self.server().renew_at.is_some_and(|at| at <= Instant::now())
    }

    pub fn connection(&self) -> kube::Client {
        self.server().client.clone()
    }

    pub fn url(&self) -> String {
        self.server().url.clone()
    }

    pub async fn send<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T, Failure> {
        self.fence.check().map_err(Failure::unanswered)?;
        let answer =
            tokio::time::timeout(REQUEST_TIMEOUT, self.connection().request_text(request)).await;
        let text = answer.map_err(|_| Failure::unanswered("no answer in 30 s"))??;
        serde_json::from_str(&text).map_err(Failure::unanswered)
    }

    /// The objects as they are now, each passed through `trim`, and the version to watch from.
    pub async fn list(
        &self,
        resource: &Resource,
        trim: &(dyn Fn(&mut Object) + Send + Sync),
    ) -> Result<(Objects, String), Failure> {
        #[derive(Deserialize)]
        struct Page {
            metadata: kube::core::ListMeta,
            items: Option<Vec<Object>>,
        }

        let mut params = ListParams {
            label_selector: resource.label_selector.clone(),
            field_selector: resource.field_selector.clone(),
            ..ListParams::default().limit(PAGE)
        };
        let mut objects = Objects::new();
        // The server lets a list be continued for only a few minutes.
        loop {
            let request = match resource.is_nodes() {
                true => resource.request().list_metadata(&params),
                false => resource.request().list(&params),
            };
            let page: Page = self.send(request?).await?;
            for mut object in page.items.into_iter().flatten() {
                trim(&mut object);
                objects.insert(object.metadata.name.clone(), object);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((objects, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }
}
