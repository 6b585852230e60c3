//! Finds the aggregator and the credential, and asks.

use std::{
    cell::RefCell,
    io,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use rustls::pki_types::CertificateDer;
use serde::{Serialize, de::DeserializeOwned};
use topofleet_common::{
    service::Secret,
    wire::tls::{general_provider, read_pem},
};

use super::screen::spinner;
use crate::{
    api::{
        self,
        credential::{ADMIN_TOKEN, AdminToken, TOKEN_FILE_HEADER, reachable},
        model,
    },
    config,
};

const CONNECTING: Duration = Duration::from_secs(10);
/// Long enough for an export of the largest cluster from a busy head node.
const ANSWERING: Duration = Duration::from_secs(110);

/// What every one of these commands takes.
#[derive(Debug, Default, clap::Args)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// The aggregator, or several heads with commas [default: the one on this machine]
    #[arg(long, value_name = "URL", env = "TOPOFLEET_SERVER", help_heading = "Connection")]
    pub server: Option<String>,
    /// The state folder of an aggregator on this machine, where its address and token are
    #[arg(long, value_name = "DIR", help_heading = "Connection")]
    pub state_dir: Option<PathBuf>,
    /// The configuration that names that folder
    #[arg(long, value_name = "FILE", help_heading = "Connection")]
    pub config: Option<PathBuf>,
    /// A token to send, for an aggregator on another machine
    #[arg(
        long,
        value_name = "FILE",
        env = "TOPOFLEET_HTTP_TOKEN_FILE",
        help_heading = "Connection"
    )]
    token_file: Option<PathBuf>,
    /// Trust only these certificate authorities for https://
    #[arg(long, value_name = "FILE", env = "TOPOFLEET_HTTP_CA_FILE", help_heading = "Connection")]
    ca_file: Option<PathBuf>,
}

pub struct Client {
    runtime: tokio::runtime::Runtime,
    http: reqwest::Client,
    /// Ends in `/`.
    server: RefCell<Url>,
    /// The heads to try next, if it accepts no connection.
    others: RefCell<Vec<Url>>,
    token: RefCell<Option<Secret>>,
    /// Whether the token was given, and is not to be looked for.
    token_given: bool,
}

impl Common {
    pub fn of_folder(state_dir: &Path) -> Self {
        Self { state_dir: Some(state_dir.into()), ..Self::default() }
    }

    pub fn configuration(&self) -> Result<config::Config> {
        // The default one need not be readable to someone who only looks.
        match config::Config::load(self.config.as_deref()) {
            Err(error) if self.config.is_some() => Err(error),
            config => Ok(config.unwrap_or_default()),
        }
    }

    pub fn connect(&self) -> Result<Client> {
        let config = self.configuration()?;
        let token_file = self.state_dir.as_ref().unwrap_or(&config.state_dir).join(ADMIN_TOKEN);
        let mut others = Vec::new();
        let server = match (&self.server, AdminToken::read(&token_file)) {
            (Some(list), _) => {
                let parse = |text: &str| parse_server(text.trim(), self.token_file.is_some());
                others = list.split(',').map(parse).collect::<Result<_>>()?;
                others.remove(0)
            }
            (None, Ok(token)) => plain_url(token.address)?,
            // Another aggregator may well listen on the default address.
            (None, Err(error)) if self.state_dir.is_some() => bail!(
                "reading {}: {error}; is an aggregator serving from there? --server names another",
                token_file.display()
            ),
            (None, Err(_)) => plain_url(reachable(config.http.listen))?,
        };
        let client = Client {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            http: http_client(others.iter().chain([&server]), self.ca_file.as_deref())?,
            server: server.into(),
            others: others.into(),
            token: self.token_file.as_deref().map(Secret::read).transpose()?.into(),
            token_given: self.token_file.is_some(),
        };
        if !client.token_given {
            // If this fails and a token turns out to be needed, the server says where it is.
            let _ = client.adopt_token(&token_file);
        }
        Ok(client)
    }
}

fn plain_url(address: SocketAddr) -> Result<Url> {
    Ok(format!("http://{address}/").parse()?)
}

/// A token leaves this machine in plain text only if the operator wrote `http://`.
fn parse_server(text: &str, with_token: bool) -> Result<Url> {
    let parse = |scheme| Url::parse(&format!("{scheme}{}/", text.trim_end_matches('/'))).ok();
    let is_loopback = |url: &Url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    };
    let url = if text.contains("://") {
        parse("")
    } else {
        let plain = parse("http://").filter(|url| !with_token || is_loopback(url));
        // Under a scheme with no port of its own, `:80` is not taken for none.
        let portless = parse("bare://").is_some_and(|url| url.port().is_none());
        plain.or_else(|| parse("https://")).and_then(|mut url| {
            let port = portless.then_some(api::DEFAULT_PORT).or(url.port());
            url.set_port(port).ok().map(|()| url)
        })
    };
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
        .with_context(|| format!("--server {text} is not a URL such as http://127.0.0.1:7421"))
}

fn http_client<'a>(
    mut servers: impl Iterator<Item = &'a Url>,
    ca_file: Option<&Path>,
) -> Result<reqwest::Client> {
    let _ = general_provider().install_default();
    // A proxy or a redirect would be shown the token.
    let mut builder = (reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none()))
        .connect_timeout(CONNECTING)
        .timeout(ANSWERING);
    if let Some(path) = ca_file {
        let roots = read_pem::<CertificateDer<'_>>(path, "certificate")?;
        let roots: Vec<_> = roots.iter().flat_map(|root| Certificate::from_der(root)).collect();
        builder = builder.tls_certs_only(roots);
    } else if servers.all(|server| server.scheme() == "http") {
        // Spares reading the system's roots, which a container may not even have.
        builder = builder.tls_certs_only([]);
    }
    builder.build().context("setting up HTTPS; --ca-file names the authority to trust")
}

impl Client {
    pub fn get<T: DeserializeOwned>(&self, route: &str, query: &impl Serialize) -> Result<T> {
        self.decode(&self.fetch(Method::GET, route, |request| request.query(query))?)
    }

    pub fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        self.decode(&self.fetch(Method::POST, route, |request| request.json(body))?)
    }

    pub fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|error| {
            let server = self.server.borrow();
            anyhow!("{server} does not answer as this release of topofleet does: {error}")
        })
    }

    /// The body of a route under `/api/v1/`.
    pub fn fetch(
        &self,
        method: Method,
        route: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Vec<u8>> {
        let _progress = spinner("waiting for the aggregator");
        let send = || loop {
            let url = format!("{}api/v1/{route}", self.server.borrow());
            let mut request = complete(self.http.request(method.clone(), url));
            if let Some(token) = &*self.token.borrow() {
                request = request.bearer_auth(token.expose());
            }
            match self.runtime.block_on(async { request.send().await }) {
                // Nothing has been sent, so no command is given twice.
                Err(error) if error.is_connect() && !self.others.borrow().is_empty() => {
                    self.server.replace(self.others.borrow_mut().remove(0));
                    self.token.borrow_mut().take_if(|_| !self.token_given);
                }
                sent => return sent.map_err(|error| self.unreachable(error)),
            }
        };
        let mut reply = send()?;
        if reply.status() == StatusCode::UNAUTHORIZED && !self.token_given {
            self.follow_hint(&reply)?;
            reply = send()?;
        }
        // `status` says so itself.
        if reply.headers().contains_key(api::NO_LEADER_HEADER) && route != "status" {
            crate::cli::note(
                "no leader answers, so this is the last stored state; see `topofleet status`",
            );
        }
        let status = reply.status();
        let body = self.runtime.block_on(reply.bytes()).map_err(|error| self.unreachable(error))?;
        if status.is_success() {
            return Ok(body.into());
        }
        match serde_json::from_slice(&body) {
            Ok(model::Error { error }) => bail!(error),
            Err(_) if status == StatusCode::URI_TOO_LONG => {
                bail!("the hostlist is too long; fold it")
            }
            Err(_) => {
                bail!("{} answers {status}; is it topofleet's HTTP port?", self.server.borrow())
            }
        }
    }

    fn follow_hint(&self, refusal: &Response) -> Result<()> {
        let hint = refusal.headers().get(TOKEN_FILE_HEADER);
        let hint = hint.and_then(|path| str::from_utf8(path.as_bytes()).ok()).map(Path::new);
        let Some(path) = hint.filter(|path| path.ends_with(ADMIN_TOKEN)) else {
            bail!("{} needs a token; give it with --token-file", self.server.borrow());
        };
        self.adopt_token(path).map_err(|error| {
            anyhow!(
                "this needs the token in {}: {error}; use sudo on the head node, or --token-file",
                path.display()
            )
        })
    }

    /// Takes a token only for the address that it was made for.
    fn adopt_token(&self, path: &Path) -> io::Result<()> {
        let AdminToken { secret, address } = AdminToken::read(path)?;
        let mut server = self.server.borrow_mut();
        let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let same_host = host.parse::<IpAddr>().is_ok_and(|ip| ip == address.ip())
            || (host == "localhost" && server.scheme() == "http" && address.ip().is_loopback());
        if !same_host || server.port_or_known_default() != Some(address.port()) {
            return Err(io::Error::other(format!("it is for --server http://{address}")));
        }
        // `localhost` is two addresses, and someone else may hold the other.
        let _ = server.set_ip_host(address.ip());
        self.token.replace(Some(secret));
        Ok(())
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        let timed_out = error.is_timeout();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let advice = if cause.contains("certificate") {
            "--ca-file names the authority to trust"
        } else if timed_out {
            "it may be stuck or firewalled; see `journalctl -u topofleet-aggregator`"
        } else {
            "is `topofleet serve` running there? --server names another address"
        };
        anyhow!("asking {}: {cause}; {advice}", self.server.borrow())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_for_another_machine_gets_tls_unless_the_url_says_otherwise() {
        for (text, with_token, expected) in [
            ("head.invalid:7421", true, "https://head.invalid:7421/"),
            ("head.invalid:7421", false, "http://head.invalid:7421/"),
            ("http://head.invalid:7421", true, "http://head.invalid:7421/"),
            ("localhost:7421", true, "http://localhost:7421/"),
            ("head.invalid", true, "https://head.invalid:7421/"),
            ("head.invalid:80", false, "http://head.invalid/"),
            ("https://head.invalid/topofleet", true, "https://head.invalid/topofleet/"),
            ("[::1]:7421", true, "http://[::1]:7421/"),
        ] {
            assert_eq!(parse_server(text, with_token).unwrap().as_str(), expected);
        }
    }
}
