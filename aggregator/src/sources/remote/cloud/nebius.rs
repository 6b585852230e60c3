//! Nebius: the instances of one project, over gRPC.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use topofleet_common::{report::Instance, service::Secret};
use topofleet_topology::ListedInstance;

use super::{
    Config,
    credentials::{Grant, Token, bearer, metadata},
    pages::{Pages, listed, retried, send_retrying},
    rsa_key::RsaKey,
};
use crate::sources::remote::http::Session;

const LIST: &str = "nebius.compute.v1.InstanceService/List";
const EXCHANGE: &str = "https://auth.eu.nebius.com/oauth2/token/exchange";
const METADATA: (&str, &str) = ("Metadata", "true");
/// Of `InstanceStatus.state`. An instance that is being updated runs on.
const RUNNING: [i32; 2] = [2, 4];

// The fields that are read of nebius.compute.v1's messages.

#[derive(Message)]
struct ListRequest {
    #[prost(string, tag = "1")]
    parent_id: String,
    #[prost(int64, tag = "2")]
    page_size: i64,
    #[prost(string, tag = "3")]
    page_token: String,
}

#[derive(Message)]
struct ListReply {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Machine>,
    #[prost(string, tag = "2")]
    next_page_token: String,
}

#[derive(Message)]
struct Machine {
    #[prost(message, required, tag = "1")]
    metadata: Resource,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Resource {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "3")]
    name: String,
}

#[derive(Message)]
struct Spec {
    #[prost(message, required, tag = "3")]
    gpu_cluster: Resource,
    #[prost(string, tag = "20")]
    hostname: String,
    #[prost(string, tag = "21")]
    nvl_instance_group_id: String,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    state: i32,
    #[prost(message, required, tag = "10")]
    infiniband_topology_path: TopologyPath,
}

#[derive(Message)]
struct TopologyPath {
    #[prost(string, repeated, tag = "1")]
    path: Vec<String>,
}

pub async fn list(
    config: &Config,
    session: &Session,
    held: &mut Option<Token>,
) -> Result<Vec<ListedInstance>> {
    let token = bearer(config, session, held, new_token(config, session)).await?;
    let project = project(config, session).await.context("`project` is not set")?;
    let mut pages = Pages::new();
    while let Some(page_token) = pages.token() {
        let request = ListRequest { parent_id: project.clone(), page_size: 200, page_token };
        let reply = retried(|| call(session, &token, &request)).await?;
        let machines = reply.items.into_iter().map(|it| (it.metadata.id.clone(), it));
        pages.add(machines, Some(reply.next_page_token))?;
    }
    let running = pages.finish()?.filter(|(_, it)| RUNNING.contains(&it.status.state));
    let instances = running.map(|(id, Machine { metadata, spec, status })| {
        let path = status.infiniband_topology_path.path;
        let instance =
            Instance::nebius(&id, &spec.gpu_cluster.id, &path, &spec.nvl_instance_group_id);
        listed(instance, [&spec.hostname, &metadata.name, &id])
    });
    Ok(instances.collect())
}

/// A message is framed by a zero, for no compression, and its length.
async fn call(session: &Session, token: &Secret, request: &ListRequest) -> Result<ListReply> {
    let length = u32::try_from(request.encoded_len())?.to_be_bytes();
    let request = session
        .request(Method::POST, LIST)?
        .bearer_auth(token.expose())
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body([&[0][..], &length, &request.encode_to_vec()].concat());
    let reply = session.send(request.build()?).await?;
    let code =
        reply.header("grpc-status").context("the reply is cut short, or is not gRPC; check url")?;
    if code != "0" {
        let status = match code {
            "5" => StatusCode::NOT_FOUND,
            "7" => StatusCode::FORBIDDEN,
            "8" => StatusCode::TOO_MANY_REQUESTS,
            "13" | "14" => StatusCode::SERVICE_UNAVAILABLE,
            "16" => StatusCode::UNAUTHORIZED,
            _ => StatusCode::BAD_REQUEST,
        };
        let message =
            percent_encoding::percent_decode_str(reply.header("grpc-message").unwrap_or_default());
        let detail = format!("gRPC status {code}: {}", message.decode_utf8_lossy());
        return Err(session.refuse(status, detail)).context(LIST);
    }
    let Some((&[0, a, b, c, d], message)) = reply.body.split_first_chunk::<5>() else {
        bail!("{LIST}: the reply holds no message");
    };
    ensure!(
        message.len() == u32::from_be_bytes([a, b, c, d]) as usize,
        "{LIST}: the reply is cut short"
    );
    ListReply::decode(message).context(LIST)
}

async fn project(config: &Config, session: &Session) -> Result<String> {
    if let Some(project) = &config.project {
        return Ok(project.clone());
    }
    let own: Value = metadata(config, session, "/v1/instance-data", METADATA).await?.json()?;
    Ok(own["parent_id"].as_str().context("the metadata names none")?.into())
}

/// What `nebius iam auth-public-key generate` writes.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct CredentialsFile {
    subject_credentials: ServiceAccount,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct ServiceAccount {
    private_key: String,
    kid: String,
    sub: String,
}

async fn new_token(config: &Config, session: &Session) -> Result<Token> {
    let Some(path) = &config.credentials_file else {
        return Ok(metadata(config, session, "/v1/iam/sa/token", METADATA)
            .await?
            .json::<Grant>()?
            .into());
    };
    let assertion =
        assertion(&Secret::read(path)?).with_context(|| format!("reading {}", path.display()))?;
    session.hide(&assertion);
    let form = serde_urlencoded::to_string([
        ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
        ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
        ("subject_token", assertion.expose()),
        ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
    ])?;
    let request = || {
        let request =
            session.request(Method::POST, config.auth_url.as_deref().unwrap_or(EXCHANGE))?;
        Ok(request.header("content-type", "application/x-www-form-urlencoded").body(form.clone()))
    };
    Ok(send_retrying(session, request).await?.json::<Grant>()?.into())
}

/// A JWT of five minutes, by which a service account proves that it has its key.
fn assertion(file: &Secret) -> Result<Secret> {
    let file = serde_json::from_str::<CredentialsFile>(file.expose()).ok();
    let account = file
        .context("it has no subject-credentials with a private-key, kid and sub")?
        .subject_credentials;
    let now = UNIX_EPOCH.elapsed()?.as_secs();
    let parts = [
        json!({"alg": "RS256", "typ": "JWT", "kid": account.kid}),
        json!({"iss": account.sub, "sub": account.sub, "iat": now, "exp": now + 300}),
    ];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = RsaKey::from_pem(&account.private_key)?.sign(signed.as_bytes())?;
    Ok(Secret::new(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))))
}
