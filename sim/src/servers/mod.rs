//! Stand-ins for NetQ, NMX, UFM, NetBox and Nautobot, which serve a model over HTTPS on loopback. They follow the
//! vendors' documents and saved replies, and have never been compared with a live server.

mod inventory;
mod listener;
mod netq;
mod nmx;
mod ufm;

use std::{collections::HashMap, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{self, Query},
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
pub use netq::netq_graph;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use topofleet_topology::SourceData;

pub const USER: &str = "ro-user";
pub const PASSWORD: &str = "stand-in-password";
/// The access token of UFM and the inventories.
pub const TOKEN: &str = "stand-in-token";
/// [`USER`] and [`PASSWORD`] as HTTP sends them.
const BASIC: &str = "Basic cm8tdXNlcjpzdGFuZC1pbi1wYXNzd29yZA==";

/// The servers allow less than clients ask for, so that even a small model takes several pages.
const LONGEST_PAGE: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Netq,
    Nmx,
    Ufm,
    Netbox,
    Nautobot,
    /// A site's own JSON, at `/site.json`. It is the example of the documentation.
    Site,
}

/// What a server does to every answer but those of logging in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trouble {
    /// Its message echoes the request's credentials, as careless servers' do.
    Status {
        code: u16,
        retry_after: Option<u32>,
    },
    Slow(Duration),
    Redirect(String),
    /// Success, with this body.
    Body(&'static str),
    /// Success, with half of the body.
    CutShort,
    /// The connection ends half-way through the body.
    HangsUp,
    /// So many MiB of white space follow, with no length announced.
    Padded(usize),
    /// Lists end after their first page.
    LosesPages,
    /// Every page is the first.
    RepeatsPage,
}

/// Stops when it is dropped.
pub struct Server {
    api: Api,
    address: SocketAddr,
    authority: String,
    certificate: String,
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    /// NetQ has a premises for each; the others serve the first.
    data: Vec<Arc<SourceData>>,
    trouble: Option<Trouble>,
    /// NetQ's live tokens, and the premises that each has selected.
    tokens: HashMap<String, Option<usize>>,
    logins: usize,
    requests: usize,
}

struct Request {
    method: Method,
    path: String,
    query: HashMap<String, String>,
    authorization: String,
    body: Value,
}

type Reply = Result<Value, StatusCode>;

impl Server {
    pub async fn start(api: Api, data: Arc<SourceData>) -> Result<Self> {
        let (listener, authority, certificate) = listener::Tls::bind().await?;
        let address = axum::serve::Listener::local_addr(&listener)?;
        let state = Arc::new(Mutex::new(State { data: vec![data], ..State::default() }));
        let router = Router::new().fallback(answer).with_state((api, state.clone()));
        let task = tokio::spawn(async {
            if let Err(error) = axum::serve(listener, router).await {
                tracing::error!("a stand-in server has stopped: {error}");
            }
        });
        Ok(Self { api, address, authority, certificate, state, task })
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// Of an authority that is made for each server. It has signed for 127.0.0.1 only.
    pub fn ca_pem(&self) -> &str {
        &self.authority
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    /// The kind of table that reads this server, such as `netq`.
    pub fn kind(&self) -> String {
        format!("{:?}", self.api).to_lowercase()
    }

    /// Saves the password and the authority in `folder`, and returns the TOML keys that use them.
    pub fn settings(&self, folder: &Path) -> Result<String> {
        let path = |suffix| folder.join(format!("{}.{suffix}", self.kind()));
        std::fs::write(path("pem"), &self.authority)?;
        if matches!(self.api, Api::Netbox | Api::Nautobot | Api::Site) {
            std::fs::write(path("token"), TOKEN)?;
            let keys =
                json!({"url": self.url(), "token-file": path("token"), "ca-file": path("pem")});
            return Ok(toml::to_string(&keys)?);
        }
        std::fs::write(path("password"), PASSWORD)?;
        let keys = json!({"url": self.url(), "username": USER, "password-file": path("password"), "ca-file": path("pem")});
        Ok(toml::to_string(&keys)?)
    }

    pub fn set(&self, data: Arc<SourceData>) {
        self.state.lock().data[0] = data;
    }

    /// Gives NetQ one more premises, `site2` and so on. Its first is `site1`.
    pub fn add_premises(&self, data: Arc<SourceData>) {
        self.state.lock().data.push(data);
    }

    pub fn misbehave(&self, trouble: Option<Trouble>) {
        self.state.lock().trouble = trouble;
    }

    pub fn expire_tokens(&self) {
        self.state.lock().tokens.clear();
    }

    /// Those that succeeded.
    pub fn logins(&self) -> usize {
        self.state.lock().logins
    }

    pub fn requests(&self) -> usize {
        self.state.lock().requests
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Request {
    fn number(&self, key: &str) -> Option<usize> {
        self.query.get(key)?.parse().ok()
    }
}

impl State {
    fn page(&self, all: Vec<Value>, offset: usize, limit: usize) -> Vec<Value> {
        let offset = match self.trouble {
            Some(Trouble::LosesPages) if offset > 0 => all.len(),
            Some(Trouble::RepeatsPage) => 0,
            _ => offset,
        };
        all.into_iter().skip(offset).take(limit).collect()
    }
}

fn site(request: &Request) -> Reply {
    if request.authorization != format!("Bearer {TOKEN}") {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let example = serde_json::from_str(include_str!("../../../docs/site.example.json")).ok();
    example.filter(|_| request.path == "/site.json").ok_or(StatusCode::NOT_FOUND)
}

async fn answer(
    extract::State((api, state)): extract::State<(Api, Arc<Mutex<State>>)>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let request = Request {
        method,
        path: uri.path().into(),
        query,
        authorization: authorization.unwrap_or_default().into(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let (reply, trouble) = {
        let mut state = state.lock();
        state.requests += 1;
        let reply = match api {
            Api::Netq => netq::answer(&mut state, &request),
            Api::Nmx => nmx::answer(&state, &request),
            Api::Ufm => ufm::answer(&state, &request),
            Api::Netbox | Api::Nautobot => inventory::answer(api, &state, &request),
            Api::Site => site(&request),
        };
        (reply, state.trouble.clone().filter(|_| !request.path.contains("/auth/")))
    };
    let refusal = |status: StatusCode| {
        let sent = format!("{} {}", request.authorization, request.body["password"]);
        (
            status,
            Json(
                json!({"httpErrorCode": status.as_u16(), "description": format!("refused {sent}")}),
            ),
        )
    };
    let mut text = match reply {
        Ok(value) => value.to_string().into_bytes(),
        Err(status) => return refusal(status).into_response(),
    };
    let unmeasured = |text: Vec<u8>| Body::from_stream(Body::from(text).into_data_stream());
    match trouble {
        Some(Trouble::Status { code, retry_after }) => {
            let status = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
            let pause = retry_after.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]);
            return (pause, refusal(status)).into_response();
        }
        Some(Trouble::Redirect(url)) => {
            return (StatusCode::TEMPORARY_REDIRECT, [(header::LOCATION, url + &request.path)])
                .into_response();
        }
        Some(Trouble::HangsUp) => {
            return ([(header::CONTENT_LENGTH, 2 * text.len())], unmeasured(text)).into_response();
        }
        Some(Trouble::Padded(mebibytes)) => {
            text.resize(text.len() + (mebibytes << 20), b' ');
            return unmeasured(text).into_response();
        }
        Some(Trouble::Slow(delay)) => tokio::time::sleep(delay).await,
        Some(Trouble::Body(body)) => text = body.into(),
        Some(Trouble::CutShort) => text.truncate(text.len() / 2),
        Some(Trouble::LosesPages | Trouble::RepeatsPage) | None => {}
    }
    ([(header::CONTENT_TYPE, "application/json")], text).into_response()
}
