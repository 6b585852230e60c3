//! Who may read, who may command, and keeping other sites' pages out.

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use axum::{
    extract::{ConnectInfo, Request},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use topofleet_common::service::{PRIVATE, Secret, write_if_changed};

use super::{
    App, Config, Shared,
    credential::{ADMIN_TOKEN, AdminToken, READ_TOKEN, TOKEN_FILE_HEADER, random_secret},
    error::{Error, Reply},
    listener::Peer,
};

/// Nothing limits guessing but a token's length.
const SHORTEST_TOKEN: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Anyone,
    Reader,
    Administrator,
}

/// Marks a request that this head or another has already let in.
#[derive(Debug, Clone, Copy)]
pub struct Admitted(pub Role);

pub struct Access {
    tokens: Vec<(Secret, Role)>,
    reading_needs: Role,
    allowed_hosts: Vec<String>,
    admin_token_file: PathBuf,
}

impl Access {
    /// By the number that each has between heads.
    pub const ROLES: [Role; 3] = [Role::Anyone, Role::Reader, Role::Administrator];

    pub fn new(config: &Config, state_dir: &Path, address: SocketAddr) -> Result<Self> {
        let mut tokens = Vec::new();
        if let Some(path) = &config.admin_token_file {
            tokens.push((read_token(path)?, Role::Administrator));
        }
        if let Some(path) = &config.read_token_file {
            tokens.push((read_token(path)?, Role::Reader));
        } else {
            match generated_token(&state_dir.join(READ_TOKEN)) {
                Ok(token) => tokens.push((token, Role::Reader)),
                Err(error) if config.reading_needs_token() => return Err(error),
                // A full disk must not stop the start for a token that few callers need.
                Err(error) => tracing::warn!("{error:#}"),
            }
        }

        let admin_token_file = std::path::absolute(state_dir.join(ADMIN_TOKEN))?;
        tokens.push((AdminToken::renew(&admin_token_file, address)?.secret, Role::Administrator));

        let reading_needs = if config.reading_needs_token() { Role::Reader } else { Role::Anyone };
        let mut allowed_hosts = config.allowed_hosts.clone();
        allowed_hosts.push("localhost".into());
        Ok(Self { tokens, reading_needs, allowed_hosts, admin_token_file })
    }

    fn admit(&self, headers: &HeaderMap, needed: Role) -> Reply<Role> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let host = text("host");
        let own_origin = |origin: &str| origin.split_once("://").map(|parts| parts.1) == host;
        if text("origin").is_some_and(|origin| host.is_none() || !own_origin(origin))
            || text("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
        {
            return Err(Error::new(StatusCode::FORBIDDEN, "pages of other sites may not ask"));
        }

        let offered = text("authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let held = |(token, _): &&(Secret, Role)| offered.is_some_and(|text| token.matches(text));
        let role = self.tokens.iter().filter(held).map(|(_, role)| *role).max();
        match (role.unwrap_or(Role::Anyone), needed) {
            // A site can point its own name at this address, and its page is then of the same origin.
            (Role::Anyone, Role::Anyone) if !host.is_none_or(|host| self.knows(host)) => {
                let message = "this host name is not in `allowed-hosts` under [http]; \
                               add it there, use the address, or send a token";
                Err(Error::new(StatusCode::FORBIDDEN, message))
            }
            (role, needed) if role >= needed => Ok(role),
            (Role::Reader, _) => {
                let message = "this token only reads; changes need the administrator's";
                Err(Error::new(StatusCode::FORBIDDEN, message))
            }
            (_, needed) => {
                let message = match (offered, needed) {
                    (Some(_), _) => "the token is not accepted",
                    (None, Role::Administrator) => "this needs the administrator's token",
                    (None, _) => "this needs a token",
                };
                Err(Error::new(StatusCode::UNAUTHORIZED, message))
            }
        }
    }

    fn knows(&self, authority: &str) -> bool {
        let host = match authority.strip_prefix('[') {
            Some(rest) => rest.split(']').next(),
            None => authority.split(':').next(),
        };
        let host = host.unwrap_or_default().trim_end_matches('.');
        host.parse::<IpAddr>().is_ok()
            || self.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(host))
    }

    fn refuse(&self, refusal: Error, request: &Request) -> Response {
        let mut response = refusal.into_response();
        if response.status() == StatusCode::UNAUTHORIZED {
            let headers = response.headers_mut();
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            let path = self.admin_token_file.as_os_str().as_encoded_bytes();
            if let Some(ConnectInfo(Peer { local: true, .. })) = request.extensions().get()
                && let Ok(path) = HeaderValue::from_bytes(path)
            {
                headers.insert(TOKEN_FILE_HEADER, path);
            }
        }
        response
    }
}

async fn guard(app: &App, needed: Role, mut request: Request, next: Next) -> Response {
    let role = match request.extensions().get() {
        Some(&Admitted(role)) => Ok(role),
        None => app.access.admit(request.headers(), needed),
    };
    let role = match role {
        Ok(role) => role,
        Err(refusal) => return app.access.refuse(refusal, &request),
    };
    request.extensions_mut().insert(role);
    match app.front.as_ref().filter(|_| !app.leads()) {
        Some(front) => front.dispatch(role, request, next).await.into_response(),
        None => next.run(request).await,
    }
}

fn generated_token(path: &Path) -> Result<Secret> {
    if !path.exists() {
        write_if_changed(path, format!("{}\n", random_secret()?).as_bytes(), PRIVATE)?;
    }
    read_token(path)
}

pub(super) fn read_token(path: &Path) -> Result<Secret> {
    let token = Secret::read(path)?;
    let text = token.expose();
    ensure!(
        text.len() >= SHORTEST_TOKEN && text.bytes().all(|byte| byte.is_ascii_graphic()),
        "reading {}: a token is one word of {SHORTEST_TOKEN} or more ASCII characters; \
         `openssl rand -hex 32` makes one",
        path.display()
    );
    Ok(token)
}

pub async fn readers(app: Shared, request: Request, next: Next) -> Response {
    guard(&app, app.access.reading_needs, request, next).await
}

pub async fn token_holders(app: Shared, request: Request, next: Next) -> Response {
    guard(&app, Role::Reader, request, next).await
}

pub async fn administrators(
    app: Shared,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let command = format!("{} {}", request.method(), request.uri().path());
    let response = guard(&app, Role::Administrator, request, next).await;
    if response.status().is_success() && app.leads() {
        tracing::info!("{command} by the administrator at {}", peer.address);
    }
    response
}

/// The page may load only its own files, and no other site may frame or embed any reply.
pub async fn confine_browsers(mut response: Response) -> Response {
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                  connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    for (name, value) in [
        ("content-security-policy", policy),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
