//! The identities that Oracle gives an instance and a pod, each as a token for a key of our own.

use std::{
    env,
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use reqwest::Method;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rsa::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use topofleet_common::service::Secret;

use super::identity::{COMMERCIAL_REALM, Identity};
use crate::sources::remote::{
    cloud::{
        Config,
        credentials::metadata,
        pages::{retried, send_retrying},
        rsa_key::RsaKey,
    },
    http::{Reply, Server, Session},
    off_thread,
    tls::Trust,
};

const METADATA: (&str, &str) = ("Authorization", "Bearer Oracle");
const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Where OKE's control plane gives pods their tokens.
const OKE_PORT: u16 = 12250;

pub async fn find(config: &Config, session: &Session) -> Result<Identity> {
    match env::var("KUBERNETES_SERVICE_HOST") {
        Ok(host) if env::var_os("OCI_RESOURCE_PRINCIPAL_VERSION").is_some() => {
            of_pod(config, &host).await
        }
        _ => of_instance(config, session).await,
    }
}

async fn of_pod(config: &Config, host: &str) -> Result<Identity> {
    let file = |variable: &str, name: &str| {
        env::var_os(variable).map_or(PathBuf::from(POD_ACCOUNT).join(name), Into::into)
    };
    let own = Secret::read(&file("OCI_KUBERNETES_SERVICE_ACCOUNT_TOKEN_PATH", "token"))?;
    let trust = Trust::new(Some(file("OCI_KUBERNETES_SERVICE_ACCOUNT_CERT_PATH", "ca.crt")), true)?;
    let url = config
        .auth_url
        .clone()
        .unwrap_or(format!("https://{host}:{OKE_PORT}/resourcePrincipalSessionTokens"));
    let cluster = Server::new(&url, trust, config.timeout, config.reply_limit_mib)?.open()?;
    cluster.hide(&own);
    let (key, public_key) = off_thread(new_key).await?;
    let body = json!({"podKey": BASE64_STANDARD.encode(public_key)});
    let request = || Ok(cluster.request(Method::POST, &url)?.bearer_auth(own.expose()).json(&body));
    let granted =
        BASE64_STANDARD.decode(send_retrying(&cluster, request).await?.text().trim_matches('"'));
    let granted: Value = serde_json::from_slice(&granted.unwrap_or_default()).unwrap_or_default();
    let token = granted["token"].as_str().context("the cluster gives no token")?;
    let region = config.region.clone().or(env::var("OCI_RESOURCE_PRINCIPAL_REGION").ok());
    with_token(
        token.trim_start_matches("ST$"),
        key,
        None,
        region.map(|region| format!("{region}.{COMMERCIAL_REALM}")),
    )
}

/// Has the instance's certificate vouch for a new key, for which Oracle then gives a token.
async fn of_instance(config: &Config, session: &Session) -> Result<Identity> {
    let page = |path| metadata(config, session, path, METADATA);
    let der = |reply: Reply| {
        CertificateDer::from_pem_slice(&reply.body).context("the metadata holds no certificate")
    };
    let leaf = der(page("/opc/v2/identity/cert.pem").await?)?;
    let intermediate = der(page("/opc/v2/identity/intermediate.pem").await?)?;
    let key = RsaKey::from_pem(&page("/opc/v2/identity/key.pem").await?.text())?;
    let place: Value = page("/opc/v2/instance/regionInfo").await?.json()?;
    let realm = place["realmDomainComponent"].as_str().unwrap_or(COMMERCIAL_REALM);
    let own_region = place["regionIdentifier"].as_str();

    let tenancy = tenancy_of(&leaf).context("the instance's certificate names no tenancy")?;
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &leaf);
    let fingerprint: Vec<_> = hash.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    let key_id = Secret::new(format!("{tenancy}/fed-x509/{}", fingerprint.join(":")));
    let domain = |region: Option<&str>| region.map(|region| format!("{region}.{realm}"));
    let instance = Identity { tenancy, expires: None, domain: domain(own_region), key_id, key };

    let (key, public_key) = off_thread(new_key).await?;
    let body = json!({
        "certificate": BASE64_STANDARD.encode(&leaf),
        "publicKey": BASE64_STANDARD.encode(public_key),
        "intermediateCertificates": [BASE64_STANDARD.encode(&intermediate)],
    });
    let url = match &config.auth_url {
        Some(url) => url.clone(),
        None => instance.service("auth")? + "/v1/x509",
    };
    let attempt =
        || async { instance.send(session, session.request(Method::POST, &url)?.json(&body)).await };
    let granted: Value = retried(attempt).await?.json()?;
    let token = granted["token"].as_str().context("the identity service gives no token")?;
    with_token(token, key, Some(instance.tenancy), domain(config.region.as_deref().or(own_region)))
}

fn with_token(
    token: &str,
    key: RsaKey,
    tenancy: Option<String>,
    domain: Option<String>,
) -> Result<Identity> {
    let claims =
        token.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
    let claims: Value = serde_json::from_slice(&claims.unwrap_or_default()).unwrap_or_default();
    let tenancy = tenancy
        .or_else(|| claims.get("res_tenant").or(claims.get("tenant"))?.as_str().map(Into::into));
    Ok(Identity {
        tenancy: tenancy.context("the token names no tenancy")?,
        expires: claims["exp"]
            .as_u64()
            .and_then(|end| UNIX_EPOCH.checked_add(Duration::from_secs(end))),
        domain,
        key_id: Secret::new(format!("ST${token}")),
        key,
    })
}

fn tenancy_of(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let after = |prefix: &str| {
        let mut parts = certificate.subject().iter_attributes();
        parts.find_map(|part| part.as_str().ok()?.strip_prefix(prefix).map(String::from))
    };
    after("opc-tenant:").or_else(|| after("opc-identity:"))
}

/// A key, and its public half in DER. ring, which signs with it, cannot make one.
fn new_key() -> Result<(RsaKey, Vec<u8>)> {
    let key = rsa::PrivateKey::new(&mut rand::rng(), 2048)?;
    let public = key.to_public_key().to_public_key_der()?;
    Ok((RsaKey::from_pem(&key.to_pkcs8_pem(LineEnding::LF)?)?, public.into_vec()))
}
