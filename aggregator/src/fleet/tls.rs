//! The aggregator's TLS settings, from its own authority and a site's.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use quinn_proto::ServerConfig;
use rustls::{
    RootCertStore,
    pki_types::UnixTime,
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
        danger::ClientCertVerifier,
    },
    sign::CertifiedKey,
};
use topofleet_common::wire::{self, ALPN, Fingerprint, Refusal, tls};

use super::{
    Site,
    quic::{Connection, Handshakes},
    trust::Authority,
};

/// Agents ask for less, from their keep-alive interval, and the shorter time holds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(200);
/// First packets that wait for the listener. More are dropped unread, and their senders try again.
const WAITING: usize = 1024;

#[derive(Debug)]
struct Certificates {
    built_in: Arc<CertifiedKey>,
    site: Option<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let site = self.site.as_ref().filter(|_| hello.server_name() != Some(tls::BUILT_IN_NAME));
        Some(site.unwrap_or(&self.built_in).clone())
    }
}

/// A peer with no certificate gets through the handshake, and may then do nothing but enrol.
fn verifier(mut roots: RootCertStore, site: Option<&Site>) -> Result<Arc<dyn ClientCertVerifier>> {
    let mut lists = Vec::new();
    let crl_file = site.and_then(|site| site.crl_file.as_ref());
    if let Some(site) = site {
        roots.roots.extend(tls::read_roots(&site.ca_file)?.roots);
    }
    if let Some(path) = crl_file {
        lists = tls::read_pem(path, "revocation list")?;
    }
    let built = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider().clone())
        .clear_root_hint_subjects()
        .with_crls(lists)
        // The site's list says nothing about the aggregator's own certificates.
        .allow_unknown_revocation_status()
        .allow_unauthenticated()
        .build();
    match crl_file {
        Some(path) => built.with_context(|| format!("reading {}", path.display())),
        None => Ok(built?),
    }
}

fn site_key(site: &Site) -> Result<Arc<CertifiedKey>> {
    Ok(tls::read_certified_key(&site.certificate_file, &site.key_file)?.into())
}

/// Checks again the certificates of agents that connected before the site's files changed.
pub fn recheck(site: &Site, agents: impl IntoIterator<Item = Connection>) -> Result<()> {
    let verifier = verifier(RootCertStore::empty(), Some(site))?;
    for connection in agents {
        let chain = connection.peer_chain();
        let valid = chain.split_first().is_some_and(|(leaf, issuers)| {
            verifier.verify_client_cert(leaf, issuers, UnixTime::now()).is_ok()
        });
        if !valid {
            connection.close(Refusal::Certificate);
        }
    }
    Ok(())
}

pub fn validate(site: &Site) -> Result<()> {
    verifier(RootCertStore::empty(), Some(site))?;
    site_key(site).map(drop)
}

pub fn server_config(authority: &Authority, site: Option<&Site>) -> Result<Arc<ServerConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.certificate().clone())?;
    let certificates = Certificates {
        built_in: authority.server_key()?.into(),
        site: site.map(site_key).transpose()?,
    };
    let mut config = rustls::ServerConfig::builder_with_provider(tls::provider().clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(verifier(roots, site)?)
        .with_cert_resolver(Arc::new(certificates));
    config.alpn_protocols = vec![ALPN.to_vec()];
    // No resumption, so that each connection's certificate is checked anew.
    config.send_tls13_tickets = 0;
    config.session_storage = Arc::new(NoServerSessionStorage {});

    let mut config = ServerConfig::with_crypto(Arc::new(Handshakes::new(config)?));
    config
        .transport_config(Arc::new(wire::transport(1, IDLE_TIMEOUT)))
        .max_incoming(WAITING)
        .incoming_buffer_size(16 << 10)
        .incoming_buffer_size_total(4 << 20);
    Ok(config.into())
}

/// Tells when any of a site's files has changed.
#[derive(PartialEq, Eq)]
pub struct SiteFiles(Vec<Option<Fingerprint>>);

impl SiteFiles {
    pub fn of(site: &Site) -> Self {
        let paths = [&site.ca_file, &site.certificate_file, &site.key_file];
        let paths = paths.into_iter().chain(&site.crl_file);
        Self(paths.map(|path| fs::read(path).ok().map(|bytes| Fingerprint::of(&bytes))).collect())
    }
}
