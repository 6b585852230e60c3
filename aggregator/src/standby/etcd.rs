//! The few requests that topofleet makes of etcd, through the JSON gateway that every member has.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::{Mutex, MutexGuard};
use reqwest::{Certificate, Client, Identity, Url, header::AUTHORIZATION, redirect};
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use topofleet_common::{
    service::Secret,
    wire::tls::{general_provider, read_certified_key, read_pem},
};

use super::Config;

/// For one member. A healthy one answers in milliseconds, and a lease must outlast several tries.
const READING: Duration = Duration::from_secs(1);
/// A write waits for the disks of most members.
const WRITING: Duration = Duration::from_secs(2);
const DOWNLOADING: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Etcd {
    config: Config,
    members: Vec<Url>,
    session: Mutex<Session>,
}

#[derive(Debug, Clone)]
struct Session {
    http: Client,
    /// The one that answered last.
    member: usize,
    token: Option<Secret>,
}

#[derive(Debug)]
pub struct Pair {
    pub key: String,
    pub value: Vec<u8>,
    pub lease: i64,
}

#[derive(Debug)]
pub struct Page {
    pub pairs: Vec<Pair>,
    pub more: bool,
    /// etcd's own.
    pub revision: i64,
}

fn encoded(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn decoded(value: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(value.as_str().unwrap_or_default())?)
}

/// The gateway writes a number as text, and leaves out a zero.
fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// The keys that start with `folder` and a slash.
pub fn under(folder: &str) -> Range<String> {
    format!("{folder}/")..format!("{folder}0")
}

/// A condition: the key has this value, or with `None` it is absent.
pub fn holds(key: &str, value: Option<&[u8]>) -> Value {
    match value {
        Some(value) => json!({"key": encoded(key), "target": "VALUE", "value": encoded(value)}),
        None => json!({"key": encoded(key), "target": "CREATE", "create_revision": "0"}),
    }
}

/// The lease 0 is none.
pub fn put(key: &str, value: &[u8], lease: i64) -> Value {
    json!({"request_put": {"key": encoded(key), "value": encoded(value), "lease": lease.to_string()}})
}

pub fn delete(keys: Range<String>) -> Value {
    json!({"request_delete_range": {"key": encoded(keys.start), "range_end": encoded(keys.end)}})
}

pub fn only(key: &str) -> Range<String> {
    key.into()..format!("{key}\0")
}

/// Reads the certificates' files, so that a new client takes up renewed ones.
fn client(config: &Config, members: &[Url]) -> Result<Client> {
    let _ = general_provider().install_default();
    let mut builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).http1_only();
    if let Some(path) = &config.ca_file {
        let roots = read_pem::<CertificateDer<'_>>(path, "certificate")?;
        builder = builder.tls_certs_only(roots.iter().flat_map(|it| Certificate::from_der(it)));
    } else if members.iter().all(|url| url.scheme() == "http") {
        builder = builder.tls_certs_only([]);
    }
    if let Some((certificate, key)) = config.certificate_file.as_ref().zip(config.key_file.as_ref())
    {
        // Its errors name the file, and tell of a key that is not the certificate's.
        read_certified_key(certificate, key)?;
        let [certificate, key] = [Secret::read(certificate)?, Secret::read(key)?];
        let both = format!("{}\n{}\n", certificate.expose(), key.expose());
        builder = builder.identity(Identity::from_pem(both.as_bytes())?);
    }
    builder.build().context("setting up HTTPS; `ca-file` names etcd's authority")
}

impl Etcd {
    /// Contacts nothing.
    pub fn new(config: &Config) -> Result<Self> {
        config.password_file.as_deref().map(Secret::read).transpose()?;
        let members = config.urls()?;
        let session = Session { http: client(config, &members)?, member: 0, token: None };
        Ok(Self { config: config.clone(), members, session: session.into() })
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock()
    }

    /// Tries each member once. So a request may take effect although this fails, or twice.
    async fn call(&self, route: &str, body: Value, patience: Duration) -> Result<Value> {
        let (mut session, mut failures) = (self.session().clone(), Vec::new());
        for _ in &self.members {
            let had_token = session.token.is_some();
            let mut answer = self.ask(&mut session, route, &body, patience).await;
            if had_token && session.token.is_none() {
                answer = self.ask(&mut session, route, &body, patience).await;
            }
            match answer {
                Ok(answer) => {
                    *self.session() = session;
                    return Ok(answer);
                }
                Err(cause) => {
                    let url = self.members[session.member].origin().ascii_serialization();
                    failures.push(format!("{url}: {cause:#}"));
                }
            }
            session.member = (session.member + 1) % self.members.len();
            self.session().member = session.member;
        }
        if let Ok(http) = client(&self.config, &self.members) {
            self.session().http = http;
        }
        // Sorted, so that the same causes always read the same.
        failures.sort();
        bail!("etcd cannot be used ({})", failures.join("; "))
    }

    async fn ask(
        &self,
        session: &mut Session,
        route: &str,
        body: &Value,
        patience: Duration,
    ) -> Result<Value> {
        if let (None, Some(path)) = (&session.token, &self.config.password_file) {
            let user = json!({"name": self.config.user, "password": Secret::read(path)?.expose()});
            let answer = self.post(session, "auth/authenticate", &user, WRITING).await?;
            session.token = answer["token"].as_str().map(Secret::new);
        }
        self.post(session, route, body, patience).await
    }

    /// Drops a token that has expired.
    async fn post(
        &self,
        session: &mut Session,
        route: &str,
        body: &Value,
        patience: Duration,
    ) -> Result<Value> {
        let url = format!("{}v3/{route}", self.members[session.member]);
        let mut request = session.http.post(url).json(body).timeout(patience);
        if let Some(token) = &session.token {
            request = request.header(AUTHORIZATION, token.expose());
        }
        let exchange = async {
            let reply = request.send().await?;
            reqwest::Result::Ok((reply.status(), reply.bytes().await?))
        };
        let (status, bytes) = exchange.await.map_err(|error| match error.is_timeout() {
            true => anyhow!("no answer"),
            false => anyhow!("{}", anyhow::Error::new(error).root_cause()),
        })?;
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() && answer.is_object() && answer["error"].is_null() {
            return Ok(answer);
        }
        let message = answer["message"].as_str().or(answer["error"]["message"].as_str());
        // A token is also void once any user or role has changed.
        if message.is_some_and(|it| it.contains("auth token") || it.contains("auth store")) {
            session.token = None;
        }
        let text = String::from_utf8_lossy(&bytes);
        match message {
            Some(message) => bail!("{message}"),
            None => bail!(
                "it answers {status}, and not as etcd 3.4 or later does: {:.120}",
                text.trim()
            ),
        }
    }

    /// Whether all `conditions` held, so that `operations` took effect.
    pub async fn transact(&self, conditions: Vec<Value>, operations: Vec<Value>) -> Result<bool> {
        let body = json!({"compare": conditions, "success": operations});
        Ok(self.call("kv/txn", body, WRITING).await?["succeeded"] == true)
    }

    /// A few small values.
    pub async fn read(&self, keys: Range<String>) -> Result<Page> {
        self.range(keys, 0, READING).await
    }

    /// The first `limit` values, which may be large.
    pub async fn download(&self, keys: Range<String>, limit: usize) -> Result<Page> {
        self.range(keys, limit, DOWNLOADING).await
    }

    async fn range(&self, keys: Range<String>, limit: usize, patience: Duration) -> Result<Page> {
        let (key, end) = (encoded(keys.start), encoded(keys.end));
        let body = json!({"key": key, "range_end": end, "limit": limit.to_string()});
        let answer = self.call("kv/range", body, patience).await?;
        let pairs = answer["kvs"].as_array().into_iter().flatten().map(|pair| {
            let key = String::from_utf8_lossy(&decoded(&pair["key"])?).into();
            Ok(Pair { key, value: decoded(&pair["value"])?, lease: number(&pair["lease"]) })
        });
        let (more, revision) = (answer["more"] == true, number(&answer["header"]["revision"]));
        Ok(Page { pairs: pairs.collect::<Result<_>>()?, more, revision })
    }

    pub async fn grant(&self, time: Duration) -> Result<i64> {
        let body = json!({"TTL": time.as_secs().to_string()});
        Ok(number(&self.call("lease/grant", body, WRITING).await?["ID"]))
    }

    /// False if the lease is over.
    pub async fn renew(&self, lease: i64) -> Result<bool> {
        let answer =
            self.call("lease/keepalive", json!({"ID": lease.to_string()}), READING).await?;
        Ok(number(&answer["result"]["TTL"]) > 0)
    }

    /// In whole seconds, rounded down. `None` if the lease is gone.
    pub async fn time_left(&self, lease: i64) -> Result<Option<Duration>> {
        let answer =
            self.call("lease/timetolive", json!({"ID": lease.to_string()}), READING).await?;
        Ok(number(&answer["TTL"]).try_into().ok().map(Duration::from_secs))
    }

    /// Frees what was replaced or deleted before a revision of etcd's.
    pub async fn compact(&self, revision: i64) -> Result<()> {
        match self.call("kv/compaction", json!({"revision": revision.to_string()}), WRITING).await {
            Err(error) if !error.to_string().contains("has been compacted") => Err(error),
            _ => Ok(()),
        }
    }
}
