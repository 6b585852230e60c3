//! reqsign finds Google's and AWS's credentials. This makes it use our HTTP client, our reader of
//! secret files, and ring.

use std::{fmt, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use axum::{body::Bytes, http};
use parking_lot::Mutex;
use reqsign_core::{
    Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential, crypto::CryptoProvider,
};
use ring::{digest, hmac};
use topofleet_common::service::Secret;

use super::rsa_key::RsaKey;
use crate::sources::remote::http::Session;

/// A request's words of this length may be tokens, and no message shows them.
const SHORTEST_TOKEN: usize = 24;

/// The credential that a provider finds.
pub async fn find<P: ProvideCredential>(
    session: &Arc<Session>,
    provider: P,
) -> Result<P::Credential> {
    let host = Host { session: session.clone(), failure: Arc::default() };
    let context =
        signing().with_env(OsEnv).with_file_read(host.clone()).with_http_send(host.clone());
    let found = provider.provide_credential(&context).await;
    let failure = host.failure.lock().take();
    match (found, failure) {
        (Ok(Some(credential)), _) => Ok(credential),
        (_, Some(cause)) => Err(cause),
        // Its causes can quote a file.
        (Err(error), None) => Err(anyhow!("{error}")),
        (Ok(None), None) => Err(anyhow!("none are found; set `credentials-file`")),
    }
}

/// Enough to sign a request.
pub fn signing() -> Context {
    Context::new().with_crypto(Ring)
}

#[derive(Clone)]
struct Host {
    session: Arc<Session>,
    /// Of the first request that failed, since reqsign drops the cause.
    failure: Arc<Mutex<Option<anyhow::Error>>>,
}

impl fmt::Debug for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Host")
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let text = Secret::read(Path::new(path))
            .map_err(|cause| Error::config_invalid(format!("{cause:#}")))?;
        self.session.hide(&text);
        Ok(text.expose().into())
    }
}

impl HttpSend for Host {
    async fn http_send(
        &self,
        request: http::Request<Bytes>,
    ) -> reqsign_core::Result<http::Response<Bytes>> {
        let headers = request.headers().values().map(|value| value.as_bytes());
        for text in headers.chain([&request.body()[..]]).map(String::from_utf8_lossy) {
            let words =
                text.split(['&', '=', '"', ' ']).filter(|word| word.len() >= SHORTEST_TOKEN);
            words.for_each(|word| self.session.hide(&Secret::new(word)));
        }
        let sent = async { self.session.send(request.try_into()?).await };
        sent.await.map(|reply| http::Response::new(reply.body.into())).map_err(
            |cause: anyhow::Error| {
                let error = Error::unexpected(format!("{cause:#}"));
                self.failure.lock().get_or_insert(cause);
                error
            },
        )
    }
}

#[derive(Debug)]
struct Ring;

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(|_| Error::unexpected("a digest has another length"))
}

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(
        &self,
        pem: &[u8],
        message: &[u8],
    ) -> reqsign_core::Result<Vec<u8>> {
        let signature =
            RsaKey::from_pem(&String::from_utf8_lossy(pem)).and_then(|key| key.sign(message));
        signature.map_err(|cause| Error::credential_invalid(cause.to_string()))
    }
}
