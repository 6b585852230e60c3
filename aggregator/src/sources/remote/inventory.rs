//! NetBox and Nautobot, whose REST APIs share their lists of devices, interfaces and cables.

use std::{collections::HashSet, num::NonZeroU16, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::{Deserialize, de::DeserializeOwned};
use topofleet_common::service::Secret;
use topofleet_topology::SourceData;

use super::{
    MOST_ENTRIES, REPLY_LIMIT_MIB,
    http::{Authorization, Server, Session},
    off_thread,
    tls::Trust,
};
use crate::{
    core::{Content, SourceId},
    sources::{
        Fetch, FetchError, Table, Task,
        formats::inventory::{Entry, Lists},
        polled,
    },
};

/// A large site's interfaces take these servers minutes to list.
const INTERVAL: Duration = Duration::from_secs(15 * 60);
const TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// One `[[netbox]]` table.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Netbox(Config);

/// One `[[nautobot]]` table.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Nautobot(Config);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    name: Option<String>,
    url: String,
    token_file: Option<PathBuf>,
    #[serde(rename = "as")]
    purpose: Purpose,
    sites: Vec<String>,
    roles: Vec<String>,
    switch_roles: Vec<String>,
    ca_file: Option<PathBuf>,
    verify_tls: bool,
    #[serde(with = "humantime_serde")]
    interval: Duration,
    #[serde(with = "humantime_serde")]
    timeout: Duration,
    page_size: NonZeroU16,
    reply_limit_mib: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Purpose {
    Plan,
    Source,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            url: String::new(),
            token_file: None,
            // Records are often wrong, and a plan cannot misplace a node.
            purpose: Purpose::Plan,
            sites: Vec::new(),
            roles: Vec::new(),
            switch_roles: Vec::new(),
            ca_file: None,
            verify_tls: true,
            interval: INTERVAL,
            timeout: TIMEOUT,
            page_size: const { NonZeroU16::new(1000).expect("not zero") },
            reply_limit_mib: REPLY_LIMIT_MIB,
        }
    }
}

/// What the two servers spell differently.
pub struct Dialect {
    name: &'static str,
    site: &'static str,
    devices: &'static str,
    interfaces: &'static str,
    leaving: &'static str,
}

pub const NETBOX: Dialect = Dialect {
    name: "netbox",
    site: "site",
    devices: "ordering=id&exclude=config_context&fields=id,name,rack,position,role",
    interfaces: "ordering=id&cabled=true&fields=id,name,device,cable,type,mgmt_only,\
        connected_endpoints,connected_endpoints_type,connected_endpoints_reachable",
    leaving: "ordering=id&status=decommissioning&fields=id",
};

pub const NAUTOBOT: Dialect = Dialect {
    name: "nautobot",
    site: "location",
    devices: "depth=1",
    interfaces: "has_cable=true",
    leaving: "status=Decommissioning",
};

macro_rules! table {
    ($table:ty, $dialect:expr) => {
        impl Table for $table {
            fn name(&self) -> String {
                self.0.name.clone().unwrap_or_else(|| $dialect.name.into())
            }

            fn id(&self) -> SourceId {
                match self.0.purpose {
                    Purpose::Plan => SourceId::Plan(self.name()),
                    Purpose::Source => SourceId::Configured(self.name()),
                }
            }

            fn build(&self) -> Result<Task> {
                polled(Source::new(self.0.clone(), $dialect)?, self.0.interval)
            }
        }
    };
}
table!(Netbox, NETBOX);
table!(Nautobot, NAUTOBOT);

pub struct Source {
    config: Config,
    dialect: Dialect,
    server: Server,
}

/// Its `next` is not read: it can lead to another host, which must not get the token.
#[derive(Deserialize)]
struct Page<T> {
    count: usize,
    results: Vec<Entry<T>>,
}

impl Config {
    /// Read for each fetch, so that a new token needs no restart.
    fn token(&self) -> Result<Secret> {
        Secret::read(self.token_file.as_ref().context("token-file is not set")?)
    }
}

impl Source {
    pub fn new(config: Config, dialect: Dialect) -> Result<Self> {
        let trust = Trust::new(config.ca_file.clone(), config.verify_tls)?;
        let root = config.url.trim_end_matches('/').trim_end_matches("/api");
        let server = Server::new(root, trust, config.timeout, config.reply_limit_mib)?;
        config.token()?;
        Ok(Self { config, dialect, server })
    }

    async fn read(&self) -> Result<Content> {
        let Self { config, dialect, server } = self;
        let (session, token) = (server.open()?, config.token()?);
        let scheme = if token.expose().starts_with("nbt_") { "Bearer" } else { "Token" };
        let account = session.token(scheme, &token)?;
        let sites = config.sites.iter().map(|site| (dialect.site, site));
        let sites = Url::parse_with_params("about:", sites)?;
        let within = |query: &str| match sites.query().unwrap_or_default() {
            "" => query.to_owned(),
            sites => format!("{query}&{sites}"),
        };
        let lists = Lists {
            devices: self.list(&session, &account, "devices", &within(dialect.devices)).await?,
            interfaces: (self.list(&session, &account, "interfaces", &within(dialect.interfaces)))
                .await?,
            leaving: self.list(&session, &account, "cables", dialect.leaving).await?,
            roles: config.roles.clone(),
            switch_roles: config.switch_roles.clone(),
        };
        ensure!(
            !lists.devices.is_empty() && !lists.interfaces.is_empty(),
            "it lists no device or no cabled interface; check `sites`, and what the token may view"
        );
        let purpose = config.purpose;
        off_thread(move || match purpose {
            Purpose::Plan => Ok(lists.plan()?.into()),
            Purpose::Source => Ok(SourceData::from(lists.cabling()?).into()),
        })
        .await
    }

    async fn list<T: DeserializeOwned + Send + 'static>(
        &self,
        session: &Session,
        account: &Authorization,
        name: &str,
        query: &str,
    ) -> Result<Vec<Entry<T>>> {
        let (mut all, mut ids, mut total) = (Vec::new(), HashSet::new(), None);
        while total.is_none_or(|total| all.len() < total) {
            let (limit, offset) = (self.config.page_size, all.len());
            let path = format!("api/dcim/{name}/?{query}&limit={limit}&offset={offset}");
            let Page::<T> { count, results } = session.get(&path, account).await?;
            ensure!(count <= MOST_ENTRIES, "it has over {MOST_ENTRIES} {name}; set `sites`");
            ensure!(
                *total.get_or_insert(count) == count,
                "its {name} changed while they were read"
            );
            let listed = offset + results.len();
            ensure!(
                listed == count || (offset < listed && listed < count),
                "it counts {count} {name} but lists {listed}"
            );
            let is_new = results.iter().all(|entry| ids.insert(entry.id.clone()));
            ensure!(is_new, "a page of its {name} repeats an earlier one");
            all.extend(results);
        }
        Ok(all)
    }
}

impl Fetch<Content> for Source {
    async fn fetch(&mut self) -> Result<Content, FetchError> {
        Ok(self.read().await?)
    }
}
