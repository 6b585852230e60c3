//! Bearer tokens, and the metadata service that gives an instance its identity.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;
use topofleet_common::service::Secret;

use super::{Config, pages::send_retrying};
use crate::sources::remote::http::{Reply, Session};

/// Longer than a fetch takes.
const MARGIN: Duration = Duration::from_secs(5 * 60);

#[derive(Clone)]
pub struct Token {
    pub secret: Secret,
    /// `None` for one that is asked for again at each fetch.
    pub expires: Option<SystemTime>,
}

/// What a token service answers.
#[derive(Deserialize)]
pub struct Grant {
    access_token: String,
    expires_in: Option<u32>,
}

impl From<Grant> for Token {
    fn from(grant: Grant) -> Self {
        let expires =
            grant.expires_in.map(|left| SystemTime::now() + Duration::from_secs(left.into()));
        Self { secret: Secret::new(grant.access_token), expires }
    }
}

pub fn is_fresh(expires: Option<SystemTime>) -> bool {
    expires.is_some_and(|end| SystemTime::now() + MARGIN < end)
}

/// The token of `token-file`, else the one that is `held` while it lasts, else a `new` one.
pub async fn bearer(
    config: &Config,
    session: &Session,
    held: &mut Option<Token>,
    new: impl Future<Output = Result<Token>>,
) -> Result<Secret> {
    let secret = match (&config.token_file, held.as_ref().filter(|it| is_fresh(it.expires))) {
        (Some(path), _) => Secret::read(path)?,
        (None, Some(token)) => token.secret.clone(),
        (None, None) => held.insert(new.await.context("getting a token")?).secret.clone(),
    };
    session.hide(&secret);
    Ok(secret)
}

/// One page of the metadata service, which wants a `header` to prove that it is meant.
pub async fn metadata(
    config: &Config,
    session: &Session,
    path: &str,
    header: (&str, &str),
) -> Result<Reply> {
    let url = format!("{}{path}", config.metadata()?);
    send_retrying(session, || Ok(session.request(Method::GET, &url)?.header(header.0, header.1)))
        .await
}
