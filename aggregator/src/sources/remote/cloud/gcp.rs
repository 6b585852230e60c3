//! Google Cloud: the instances of one project.

use std::{
    collections::BTreeMap,
    env,
    path::PathBuf,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use reqsign_google::{FileCredentialProvider, ServiceAccountTokenCredentialProvider};
use reqwest::Method;
use serde::Deserialize;
use topofleet_common::{report::Instance, service::Secret};
use topofleet_topology::ListedInstance;

use super::{
    Config,
    config::is_plain,
    credentials::{Grant, Token, bearer, metadata},
    pages::{Pages, listed, page, send_retrying},
    reqsign,
};
use crate::sources::remote::http::Session;

const SCOPE: &str = "https://www.googleapis.com/auth/compute.readonly";
const FLAVOR: (&str, &str) = ("Metadata-Flavor", "Google");
/// A whole instance takes about 10 KiB.
const FIELDS: &str = "id,name,hostname,status,machineType,resourceStatus/physicalHostTopology";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<Items> {
    items: Option<Items>,
    next_page_token: Option<String>,
    #[serde(default)]
    unreachables: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Zone {
    instances: Vec<Machine>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Machine {
    id: String,
    name: String,
    hostname: Option<String>,
    status: String,
    machine_type: String,
    resource_status: Option<ResourceStatus>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceStatus {
    physical_host_topology: Option<Place>,
}

#[derive(Default, Deserialize)]
struct Place {
    cluster: Option<String>,
    block: Option<String>,
    #[serde(alias = "subBlock")]
    subblock: Option<String>,
}

/// What reqsign does not read of a credentials file.
#[derive(Default, Deserialize)]
struct Account {
    project_id: Option<String>,
    token_uri: Option<String>,
}

pub async fn list(
    config: &Config,
    session: &Arc<Session>,
    held: &mut Option<Token>,
) -> Result<Vec<ListedInstance>> {
    let token = bearer(config, session, held, new_token(config, session)).await?;
    let project = project(config, session).await.context("`project` is not set")?;
    // A zone is a region and one more part, as in us-east5-a.
    let region = config.region();
    let is_zone = region.matches('-').count() > 1;
    let (path, fields) = match is_zone {
        true => (format!("zones/{region}/instances"), format!("nextPageToken,items({FIELDS})")),
        false => (
            "aggregated/instances".into(),
            format!("nextPageToken,unreachables,items/*/instances({FIELDS})"),
        ),
    };
    let path = format!("compute/v1/projects/{project}/{path}");
    let is_wanted = |zone: &str| {
        region.is_empty()
            || zone.rsplit('/').next().is_some_and(|name| name.starts_with(&format!("{region}-")))
    };
    let mut pages = Pages::new();
    while let Some(at) = pages.token() {
        let request = || {
            let request = session.request(Method::GET, &path)?.bearer_auth(token.expose());
            Ok(request.query(&[("fields", &fields)]).query(&page("pageToken", &at)))
        };
        let reply = send_retrying(session, request).await?;
        let (machines, next) = if is_zone {
            let page: Page<Vec<Machine>> = reply.json()?;
            (page.items.unwrap_or_default(), page.next_page_token)
        } else {
            let page: Page<BTreeMap<String, Zone>> = reply.json()?;
            let missed = page.unreachables.iter().filter(|zone| is_wanted(zone)).count();
            ensure!(
                missed == 0,
                "the list is incomplete: Google could not reach {missed} of its zones"
            );
            let zones = page.items.into_iter().flatten().filter(|(name, _)| is_wanted(name));
            (zones.flat_map(|(_, zone)| zone.instances).collect(), page.next_page_token)
        };
        pages.add(machines.into_iter().map(|machine| (machine.id.clone(), machine)), next)?;
    }
    let running = pages.finish()?.filter(|(_, machine)| machine.status == "RUNNING");
    let instances = running.map(|(id, machine)| {
        let place =
            machine.resource_status.and_then(|it| it.physical_host_topology).unwrap_or_default();
        let path = [&place.cluster, &place.block, &place.subblock]
            .map(|id| id.as_deref().unwrap_or_default());
        listed(
            Instance::gcp(&id, &machine.machine_type, path),
            [&machine.name].into_iter().chain(&machine.hostname),
        )
    });
    Ok(instances.collect())
}

/// The table's, or else the one that Google's own libraries would take.
fn credentials_file(config: &Config) -> Option<PathBuf> {
    let named = env::var_os("GOOGLE_APPLICATION_CREDENTIALS").filter(|path| !path.is_empty());
    let usual = || {
        let path = env::home_dir()?.join(".config/gcloud/application_default_credentials.json");
        path.is_file().then_some(path)
    };
    config.credentials_file.clone().or(named.map(Into::into)).or_else(usual)
}

fn account(config: &Config) -> Result<Account> {
    let Some(path) = credentials_file(config) else { return Ok(Account::default()) };
    let account = serde_json::from_str(Secret::read(&path)?.expose()).ok();
    account.with_context(|| {
        format!("reading {}: it is not a JSON file of Google's credentials", path.display())
    })
}

async fn project(config: &Config, session: &Session) -> Result<String> {
    if let Some(project) = &config.project {
        return Ok(project.clone());
    }
    let project = match account(config)?.project_id {
        Some(project) => project,
        None => metadata(config, session, "/computeMetadata/v1/project/project-id", FLAVOR)
            .await?
            .text(),
    };
    ensure!(is_plain(&project), "the credentials name no project");
    Ok(project)
}

async fn new_token(config: &Config, session: &Arc<Session>) -> Result<Token> {
    let Some(path) = credentials_file(config) else {
        let path = "/computeMetadata/v1/instance/service-accounts/default/token";
        return Ok(metadata(config, session, path, FLAVOR).await?.json::<Grant>()?.into());
    };
    let token_url = config.auth_url.clone().or(account(config)?.token_uri);
    let mut found =
        reqsign::find(session, FileCredentialProvider::new(path.to_string_lossy())).await?;
    if let Some(key) = found.service_account.take() {
        let mut exchange = ServiceAccountTokenCredentialProvider::new(key).with_scope(SCOPE);
        if let Some(url) = token_url {
            ensure!(url.starts_with("https://"), "the key's token_uri must start with https://");
            exchange = exchange.with_token_uri(url)?;
        }
        found = reqsign::find(session, exchange).await?;
    }
    let token = found.token.context("the credentials give no token")?;
    let expires = token
        .expires_at
        .map(|end| UNIX_EPOCH + Duration::from_secs(end.as_second().unsigned_abs()));
    Ok(Token { secret: Secret::new(token.access_token), expires })
}
