//! The few requests that the engines make, on one slim type for every kind of object.

use std::{
    collections::BTreeMap,
    env,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context as _, anyhow};
use kube::{
    api::ListParams,
    client::AuthError,
    config::{KubeConfigOptions, Kubeconfig},
    core::Request,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use topofleet_topology::kubernetes::Labels;

use super::Config;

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
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: Labels,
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
            other => Self::unanswered(without_secrets(other).root_cause()),
        }
    }
}

/// kube quotes a credential plugin's arguments, environment and output, and findings are public.
fn without_secrets(error: kube::Error) -> anyhow::Error {
    let error = anyhow::Error::new(error);
    match error.chain().find_map(|cause| cause.downcast_ref::<AuthError>()) {
        Some(AuthError::AuthExecRun { status, .. }) => {
            anyhow!("the kubeconfig's credential plugin failed ({status}); run it to see why")
        }
        Some(AuthError::AuthExecParse(_)) => {
            anyhow!("the kubeconfig's credential plugin did not print an ExecCredential")
        }
        _ => error,
    }
}

impl From<kube::core::request::Error> for Failure {
    fn from(error: kube::core::request::Error) -> Self {
        Self::unanswered(error)
    }
}

#[derive(Clone)]
pub struct Client {
    /// The connection and its URL, which [`Self::reload`] replaces.
    server: Arc<Mutex<(kube::Client, String)>>,
    /// For the Lease, and for engines that name no namespace of their own.
    pub namespace: String,
}

impl Client {
    /// Reads the credentials; sends nothing.
    pub async fn new(config: &Config) -> anyhow::Result<Self> {
        let options = KubeConfigOptions { context: config.context.clone(), ..Default::default() };
        let mut settings = match &config.kubeconfig {
            Some(path) => {
                let reading = || format!("reading {}", path.display());
                let text = topofleet_common::text::read_file(path).with_context(reading)?;
                // Only reading from the path resolves the relative paths in the file.
                let file = Kubeconfig::read_from(path).or_else(|_| Kubeconfig::from_yaml(&text));
                // The parser's own message would quote the file, which holds credentials.
                let file = file.ok().context("it is not a kubeconfig").with_context(reading)?;
                kube::Config::from_custom_kubeconfig(file, &options).await.with_context(reading)?
            }
            // A kubeconfig that was asked for must not give way to the pod's own cluster.
            None if config.context.is_some() || env::var_os("KUBECONFIG").is_some() => {
                let file = Kubeconfig::read().ok();
                let file =
                    file.context("$KUBECONFIG, or else ~/.kube/config, is missing or invalid")?;
                kube::Config::from_custom_kubeconfig(file, &options).await?
            }
            None => kube::Config::infer()
                .await
                .ok()
                .context("there is no usable ~/.kube/config, and this is not a pod")?,
        };
        // A head node's web proxy is not the way to its own cluster.
        if ["HTTPS_PROXY", "https_proxy"].iter().any(|name| env::var_os(name).is_some()) {
            settings.proxy_url = None;
        }
        // A hidden retry could outlast the Lease. The writer has its own.
        settings.default_retry = false;
        let url = settings.cluster_url.to_string().trim_end_matches('/').to_owned();
        let namespace = config.namespace.clone().unwrap_or(settings.default_namespace.clone());
        // This waits for the credential plugin, if there is one, and that can hang.
        let connect = move || kube::Client::try_from(settings).map_err(without_secrets);
        let connection = tokio::task::spawn_blocking(connect).await??;
        Ok(Self { server: Arc::new(Mutex::new((connection, url))), namespace })
    }

    /// Reads the credentials again. If they cannot be read, the old ones stay.
    pub async fn reload(&self, config: &Config) {
        if let Ok(new) = Self::new(config).await {
            *self.server() = new.server().clone();
        }
    }

    fn server(&self) -> MutexGuard<'_, (kube::Client, String)> {
        self.server.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn connection(&self) -> kube::Client {
        self.server().0.clone()
    }

    pub fn url(&self) -> String {
        self.server().1.clone()
    }

    pub async fn send<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T, Failure> {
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
