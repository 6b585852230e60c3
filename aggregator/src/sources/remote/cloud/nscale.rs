//! Nscale: the servers of one organization and region, from Radar. They have no names.

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;
use topofleet_common::{report::Instance, service::Secret};
use topofleet_topology::ListedInstance;

use super::{
    Config,
    pages::{Pages, listed, send_retrying},
};
use crate::sources::remote::http::Session;

#[derive(Deserialize)]
struct Page {
    results: Vec<Server>,
}

#[derive(Deserialize)]
struct Server {
    #[serde(alias = "instance_id")]
    server_id: String,
    /// Widest first.
    network_node_path: Option<Vec<String>>,
    block_id: Option<String>,
}

pub async fn list(config: &Config, session: &Session) -> Result<Vec<ListedInstance>> {
    let token = Secret::read(config.token_file.as_ref().context("`token-file` is not set")?)?;
    session.hide(&token);
    let (organization, region) =
        (config.organization.as_deref().unwrap_or_default(), config.region());
    let mut pages = Pages::new();
    while pages.token().is_some() {
        let offset = pages.count();
        let request = || {
            let request = session.request(Method::GET, "v2/topology")?.bearer_auth(token.expose());
            let request = request.header("X-Organization", organization).header("X-Region", region);
            Ok(request.query(&[("limit", 100), ("offset", offset)]))
        };
        let Page { results } = send_retrying(session, request).await?.json()?;
        // Only an empty page is the end, since the server may give fewer than were asked for.
        let next = (!results.is_empty()).then(|| offset.to_string());
        pages.add(results.into_iter().map(|it| (it.server_id.clone(), it)), next)?;
    }
    let instances = pages.finish()?.map(|(id, it)| {
        let domain =
            it.block_id.filter(|block| !block.is_empty()).map(|block| format!("{region}-{block}"));
        let path = it.network_node_path.unwrap_or_default();
        listed(
            Instance::new(&format!("nscale/{region}"), &id, path, &domain.unwrap_or_default()),
            [],
        )
    });
    Ok(instances.collect())
}
