//! Lambda: the instances of one workspace and region.

use std::{collections::HashMap, env, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use topofleet_common::{report::Instance, service::Secret};
use topofleet_topology::ListedInstance;

use super::{
    Config,
    credentials::{Grant, Token, bearer},
    pages::{Pages, listed, page, send_retrying},
};
use crate::sources::remote::http::Session;

/// Lambda allows about one request a second.
const PACE: Duration = Duration::from_secs(1);
const POD_TOKEN: &str = "/var/run/secrets/lambda.ai/serviceaccount/token";

#[derive(Deserialize)]
struct Answer<T> {
    data: T,
    page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Topology {
    id: String,
    /// Closest first.
    network_path: Option<Vec<Hop>>,
    /// Its form is not published, so no form is a failure.
    #[serde(default)]
    nvlink: Value,
}

#[derive(Deserialize)]
struct Hop {
    id: Option<String>,
}

#[derive(Deserialize)]
struct Machine {
    id: String,
    hostname: Option<String>,
    name: Option<String>,
    private_ip: Option<String>,
}

pub async fn list(
    config: &Config,
    session: &Session,
    held: &mut Option<Token>,
) -> Result<Vec<ListedInstance>> {
    let token = bearer(config, session, held, workload_token(session)).await?;
    let get = |path| anyhow::Ok(session.request(Method::GET, path)?.bearer_auth(token.expose()));
    let (workspace, region) = (config.workspace.as_deref().unwrap_or_default(), config.region());
    let query = [("workspace_id", workspace), ("region", region), ("page_size", "200")];
    let mut pages = Pages::new();
    while let Some(at) = pages.token() {
        let request =
            || Ok(get("api/v1/topology/instance")?.query(&query).query(&page("page_token", &at)));
        let answer: Answer<Vec<Topology>> = send_retrying(session, request).await?.json()?;
        pages.add(answer.data.into_iter().map(|it| (it.id.clone(), it)), answer.page_token)?;
        sleep(PACE).await;
    }
    let topologies = pages.finish()?;

    let machines: Answer<Vec<Machine>> =
        send_retrying(session, || get("api/v1/instances")).await?.json()?;
    let names = machines
        .data
        .into_iter()
        .map(|it| (it.id.clone(), [it.hostname, it.name, it.private_ip, Some(it.id)]));
    let names: HashMap<_, _> = names.collect();
    let instances = topologies.map(|(id, it)| {
        let path =
            it.network_path.into_iter().flatten().rev().map(|hop| hop.id.unwrap_or_default());
        let domain =
            domain(&it.nvlink).map(|domain| format!("{region}-{domain}")).unwrap_or_default();
        let instance = Instance::new(&format!("lambda/{region}"), &id, path, &domain);
        listed(instance, names.get(&id).into_iter().flatten().flatten())
    });
    Ok(instances.collect())
}

fn domain(nvlink: &Value) -> Option<String> {
    let part = |key: &str| match &nvlink[key] {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    let domain = part("domain_id")?;
    Some(part("clique_id").map_or(domain.clone(), |clique| format!("{domain}.{clique}")))
}

/// Trades the pod's token, which is read each time because Kubernetes replaces it.
async fn workload_token(session: &Session) -> Result<Token> {
    let identity = env::var("LAMBDA_IDENTITY_LRN").or_else(|_| env::var("LAMBDA_ROLE_LRN")).ok();
    let identity = identity.context("`token-file` is not set, and nor is LAMBDA_IDENTITY_LRN")?;
    let path =
        env::var_os("LAMBDA_WORKLOAD_IDENTITY_TOKEN_FILE").map_or(POD_TOKEN.into(), PathBuf::from);
    let own = Secret::read(&path)?;
    session.hide(&own);
    let body = json!({"token": own.expose(), "identity_lrn": identity});
    let request = || Ok(session.request(Method::POST, "api/v1/oidc/token")?.json(&body));
    Ok(send_retrying(session, request).await?.json::<Answer<Grant>>()?.data.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_of_an_unknown_form_is_none() {
        assert_eq!(domain(&json!({"domain_id": "d", "clique_id": 7})).unwrap(), "d.7");
        for odd in [json!(null), json!("d"), json!([1]), json!({"domain_id": {}, "clique_id": 7})] {
            assert_eq!(domain(&odd), None);
        }
    }
}
