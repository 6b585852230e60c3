//! The one HTTPS client of all fabric managers and clouds. It verifies the server, follows no redirect,
//! bounds time and size, passes on `Retry-After`, and keeps credentials out of its errors.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use reqwest::{
    Body, Client, Method, Request, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, LOCATION, RETRY_AFTER},
    redirect,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
use topofleet_common::service::Secret;

use super::{off_thread, tls::Trust};
use crate::sources::FetchError;

/// A server that takes longer to accept a connection is down.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A mistaken `Retry-After` must not silence a source for days.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Enough of an error's body for its message.
const ERROR_BODY: usize = 16 << 10;

pub(super) struct Server {
    base: Url,
    trust: Trust,
    timeout: Duration,
    reply_limit: usize,
    http2: bool,
}

/// A successful answer.
pub(super) struct Reply {
    /// With the trailers.
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).trim().into()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        parse(&self.body)
    }
}

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("the server answers {status}{detail}")]
pub(super) struct Refusal {
    status: StatusCode,
    detail: String,
    retry_after: Option<Duration>,
    /// Google tells a rate limit by a 403 with this reason.
    rate_limited: bool,
}

impl Refusal {
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether the same request may soon succeed.
    pub fn is_transient(&self) -> bool {
        self.rate_limited || matches!(self.status.as_u16(), 409 | 429 | 500 | 502..=504)
    }

    pub fn is_of_credentials(error: &anyhow::Error) -> bool {
        let status = error.downcast_ref::<Self>().map(|refusal| refusal.status);
        matches!(status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }
}

impl Server {
    pub fn new(url: &str, trust: Trust, timeout: Duration, reply_limit_mib: u16) -> Result<Self> {
        ensure!(!url.is_empty(), "url is not set");
        // It is not quoted, since it may hold a password.
        let mut base = Url::parse(url).context("url is not of the form https://HOST[:PORT]")?;
        ensure!(base.scheme() == "https", "url must start with https://");
        ensure!(
            base.username().is_empty() && base.password().is_none() && base.query().is_none(),
            "url must hold no credentials or query; set username and password-file"
        );
        ensure!(
            !timeout.is_zero() && reply_limit_mib > 0,
            "timeout and reply-limit-mib cannot be 0"
        );
        base.set_path(&format!("{}/", base.path().trim_end_matches('/')));
        if matches!(trust, Trust::Anyone) {
            tracing::warn!("verify-tls is false: whoever answers at {base} gets the credentials");
        }
        Ok(Self {
            base,
            trust,
            timeout,
            reply_limit: usize::from(reply_limit_mib) << 20,
            http2: false,
        })
    }

    /// Offers HTTP/2, which gRPC needs.
    pub fn with_http2(self) -> Self {
        Self { http2: true, ..self }
    }

    /// Starts the requests of one fetch, and its deadline.
    pub fn open(&self) -> Result<Session> {
        let client = Client::builder()
            .user_agent(concat!("topofleet/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT);
        Ok(Session {
            client: self.trust.apply(client, self.http2)?.build().context("setting up TLS")?,
            base: self.base.clone(),
            started: Instant::now(),
            timeout: self.timeout,
            reply_limit: self.reply_limit,
            secrets: Mutex::default(),
        })
    }
}

impl From<anyhow::Error> for FetchError {
    fn from(cause: anyhow::Error) -> Self {
        let retry_after = cause.downcast_ref().and_then(|refusal: &Refusal| refusal.retry_after);
        Self { cause, retry_after }
    }
}

pub(super) struct Session {
    client: Client,
    base: Url,
    started: Instant,
    timeout: Duration,
    reply_limit: usize,
    /// Servers echo what they were sent, so these are struck from whatever of theirs is quoted.
    secrets: Mutex<Vec<Secret>>,
}

/// The value of an `Authorization` header.
pub(super) struct Authorization(HeaderValue);

impl Session {
    pub fn hide(&self, secret: &Secret) {
        self.secrets.lock().push(secret.clone());
    }

    pub fn token(&self, scheme: &str, token: &Secret) -> Result<Authorization> {
        self.hide(token);
        let header = HeaderValue::try_from(format!("{scheme} {}", token.expose()));
        let mut header = header.context("the token has characters that HTTP cannot carry")?;
        header.set_sensitive(true);
        Ok(Authorization(header))
    }

    pub fn basic(&self, (username, password): (&str, Secret)) -> Result<Authorization> {
        let pair = BASE64_STANDARD.encode(format!("{username}:{}", password.expose()));
        let header = self.token("Basic", &Secret::new(pair));
        self.hide(&password);
        header
    }

    pub async fn get<T>(&self, path: &str, authorization: &Authorization) -> Result<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        self.json(self.client.get(self.base.join(path)?), Some(authorization)).await
    }

    pub async fn post<T>(
        &self,
        path: &str,
        authorization: Option<&Authorization>,
        body: &Value,
    ) -> Result<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        self.json(self.client.post(self.base.join(path)?).json(body), authorization).await
    }

    async fn json<T>(
        &self,
        request: RequestBuilder,
        authorization: Option<&Authorization>,
    ) -> Result<T>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let mut request = request.header(ACCEPT, "application/json").build()?;
        request.headers_mut().extend(authorization.map(|value| (AUTHORIZATION, value.0.clone())));
        let what = format!("{} {}", request.method(), request.url());
        let reply = self.send(request).await?;
        off_thread(move || reply.json()).await.context(what)
    }

    /// `target` is a path below the server's URL, or a whole URL.
    pub fn request(&self, method: Method, target: &str) -> Result<RequestBuilder> {
        Ok(self.client.request(method, self.base.join(target)?))
    }

    pub async fn send(&self, request: Request) -> Result<Reply> {
        let what = format!("{} {}", request.method(), request.url());
        let exchange = async {
            let response = self.client.execute(request).await.map_err(transport)?;
            if !response.status().is_success() {
                return Err(self.refusal(response).await.into());
            }
            read(response, self.reply_limit).await
        };
        let left = self.timeout.saturating_sub(self.started.elapsed());
        let late = |_| Err(anyhow!("no whole answer within the timeout of {:?}", self.timeout));
        tokio::time::timeout(left, exchange).await.unwrap_or_else(late).context(what)
    }

    async fn refusal(&self, response: Response) -> Refusal {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let status = response.status();
        let retry_after = header(RETRY_AFTER).and_then(|text| pause(text, SystemTime::now()));
        let target = header(LOCATION).and_then(|text| self.base.join(text).ok());
        let (detail, rate_limited) = match target.filter(|_| status.is_redirection()) {
            Some(target) => {
                let origin = target.origin().ascii_serialization();
                (format!("it points to {origin}, and redirects are not followed"), false)
            }
            None => {
                let reply = read(response, ERROR_BODY).await;
                let text = reply.map(|reply| reply.text()).unwrap_or_default();
                (message(&text).unwrap_or_default(), text.contains("ateLimitExceeded\""))
            }
        };
        Refusal { retry_after, rate_limited, ..self.refuse(status, detail) }
    }

    /// A refusal that quotes the server, without what it was sent in secret.
    pub fn refuse(&self, status: StatusCode, mut detail: String) -> Refusal {
        for secret in self.secrets.lock().iter() {
            let escaped = Value::from(secret.expose()).to_string();
            detail = detail
                .replace(secret.expose(), "***")
                .replace(&escaped[1..escaped.len() - 1], "***");
        }
        let detail: String =
            detail.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let detail = if detail.is_empty() { detail } else { format!(": {detail}") };
        Refusal { status, detail, retry_after: None, rate_limited: false }
    }
}

/// The message in an error's body, which is JSON, or XML from AWS.
fn message(body: &str) -> Option<String> {
    let element = |name| Some(body.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let Ok(reply) = serde_json::from_str::<Value>(body) else {
        return Some(format!("{}: {}", element("Code")?, element("Message").unwrap_or_default()));
    };
    let paths = ["/description", "/message", "/error_description", "/error/message", "/error"];
    paths.iter().find_map(|path| reply.pointer(path)?.as_str()).map(Into::into)
}

/// The root cause alone: the layers above it say only that a request failed.
fn transport(error: reqwest::Error) -> anyhow::Error {
    let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
    let untrusted = cause.contains("invalid peer certificate");
    anyhow!(
        "{cause}{}",
        if untrusted { "; put its authority or its own certificate in ca-file" } else { "" }
    )
}

async fn read(response: Response, limit: usize) -> Result<Reply> {
    let mut reply = Reply { headers: response.headers().clone(), body: Vec::new() };
    let mut length = response.content_length().unwrap_or(0);
    let mut frames = Body::from(response);
    while length <= limit as u64 {
        let Some(frame) = frames.frame().await else { return Ok(reply) };
        match frame.map_err(transport).context("the reply is cut short")?.into_data() {
            Ok(chunk) => reply.body.extend_from_slice(&chunk),
            Err(frame) => reply.headers.extend(frame.into_trailers().unwrap_or_default()),
        }
        length = reply.body.len() as u64;
    }
    bail!("the reply is over reply-limit-mib ({} MiB)", limit >> 20)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let start = bytes.trim_ascii_start();
    ensure!(!start.is_empty(), "the reply is empty");
    ensure!(!start.starts_with(b"<"), "the reply is a web page, not JSON; check url");
    serde_json::from_slice(bytes).map_err(|error| {
        // serde quotes a string that it did not expect, which could be a token.
        let cause = error.to_string();
        match (cause.split_once('"'), cause.rsplit_once('"')) {
            _ if error.is_eof() => anyhow!("the reply is cut short"),
            (Some((head, _)), Some((_, tail))) => {
                anyhow!("unexpected reply: {}{tail}", head.trim_end())
            }
            _ => anyhow!("unexpected reply: {cause}"),
        }
    })
}

/// `Retry-After` is seconds, or a date such as `Sun, 06 Nov 1994 08:49:37 GMT`.
fn pause(header: &str, now: SystemTime) -> Option<Duration> {
    let date = || {
        let then = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        SystemTime::from(then).duration_since(now).ok()
    };
    Some(header.parse().ok().map(Duration::from_secs).or_else(date)?.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_bounded() {
        let now = humantime::parse_rfc3339("1994-11-06T08:49:00Z").unwrap();
        let seconds = |header| pause(header, now).map(|pause| pause.as_secs());
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("Sun, 06 Nov 1994 08:49:37 GMT"), Some(37));
        assert_eq!(seconds("18446744073709551615"), Some(3600));
        assert_eq!((seconds("Sat, 05 Nov 1994 08:49:37 GMT"), seconds("soon")), (None, None));
    }

    #[test]
    fn an_unexpected_reply_is_not_quoted() {
        let error = parse::<Vec<u8>>(b"\"s3cret\"").unwrap_err().to_string();
        assert!(
            error.contains("string, expected a sequence") && !error.contains("s3cret"),
            "{error}"
        );
    }

    #[test]
    fn urls_that_would_expose_credentials_are_refused() {
        for url in ["http://localhost", "https://admin:s3cret@localhost", "admin:s3cret@localhost"]
        {
            let server = Server::new(url, Trust::System, Duration::from_secs(1), 1);
            assert!(!format!("{:#}", server.err().unwrap()).contains("s3cret"));
        }
    }
}
