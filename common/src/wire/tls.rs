//! The TLS set-up that both ends share, and the agent's check of the aggregator.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::Duration,
};

use quinn::crypto::rustls::QuicClientConfig;
use rustls::{
    CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::extensions::GeneralName;

use super::{ALPN, Fingerprint};
use crate::Timestamp;

/// The server name by which an agent asks for the certificate of the aggregator's own authority.
pub const BUILT_IN_NAME: &str = "topofleet.invalid";

/// Every algorithm that ring has, for TLS with other programs.
#[allow(deprecated, reason = "for lacking post-quantum key exchange, which docs/security.md says")]
pub fn general_provider() -> CryptoProvider {
    ring::default_provider()
}

/// X25519 alone: it is the cheapest key exchange, and a restart means one for every agent.
pub fn provider() -> &'static Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        Arc::new(CryptoProvider {
            cipher_suites: vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![ring::kx_group::X25519],
            ..general_provider()
        })
    });
    &PROVIDER
}

/// With no `identity`, good only for enrolment.
pub fn client(
    verifier: Arc<dyn ServerCertVerifier>,
    identity: Option<Arc<CertifiedKey>>,
) -> Result<quinn::ClientConfig, rustls::Error> {
    let builder = rustls::ClientConfig::builder_with_provider(provider().clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match identity {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![ALPN.to_vec()];
    config.resumption = Resumption::disabled();
    let config = QuicClientConfig::try_from(config)
        .map_err(|error| rustls::Error::General(error.to_string()))?;
    let mut config = quinn::ClientConfig::new(Arc::new(config));
    config.token_store(Arc::new(quinn::NoneTokenStore));
    Ok(config)
}

/// Accepts a server certificate, from any address, if the authority with this fingerprint made it.
#[derive(Debug)]
pub struct Pinned(pub Fingerprint);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let authority = chain.iter().find(|link| Fingerprint::of(link) == self.0);
        let mut roots = RootCertStore::empty();
        roots.add(authority.ok_or(CertificateError::UnknownIssuer)?.clone())?;
        // These certificates never expire, and a node may boot with its clock at 1970.
        let in_2025 = UnixTime::since_unix_epoch(Duration::from_secs(1_750_000_000));
        // This also demands the server-only key usage, so that no agent can pose as the aggregator.
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(leaf)?,
            &roots,
            &[],
            in_2025,
            provider().signature_verification_algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &provider().signature_verification_algorithms;
        rustls::crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

/// The certificates that the other end showed, its own first.
pub fn peer_chain(connection: &quinn::Connection) -> Vec<CertificateDer<'static>> {
    let chain = connection.peer_identity().and_then(|identity| identity.downcast().ok());
    chain.map_or_else(Vec::new, |chain| *chain)
}

/// What a certificate says. Reading it verifies nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Facts {
    /// Its DNS names, or its common name if it has none.
    pub names: Vec<String>,
    pub subject: Vec<u8>,
    pub issuer: Vec<u8>,
    pub serial: Vec<u8>,
    pub expires: Timestamp,
}

impl Facts {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let alternatives = parsed.subject_alternative_name().ok()?;
        let mut names: Vec<String> = alternatives
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(
                |name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None },
            )
            .map(String::from)
            .collect();
        if names.is_empty() {
            let common = parsed.subject().iter_common_name();
            names.extend(common.filter_map(|name| name.as_str().ok()).map(String::from));
        }
        let seconds = u64::try_from(parsed.validity().not_after.timestamp()).unwrap_or(0);
        Some(Self {
            names,
            subject: parsed.subject().as_raw().to_vec(),
            issuer: parsed.issuer().as_raw().to_vec(),
            serial: parsed.raw_serial().to_vec(),
            expires: Timestamp(0) + Duration::from_secs(seconds),
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("reading {}: {cause}", path.display())]
pub struct FileError {
    path: PathBuf,
    cause: String,
}

impl FileError {
    fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Every PEM block of one type, of which there is at least one. `what` names the type in errors.
pub fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, FileError> {
    let text =
        crate::text::read_file(path).map_err(|error: io::Error| FileError::new(path, error))?;
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<T>, _>>() {
        Ok(blocks) if !blocks.is_empty() => Ok(blocks),
        Ok(_) => Err(FileError::new(path, format!("it holds no {what} in PEM form"))),
        // The parser's own message can quote part of a key.
        Err(_) => Err(FileError::new(path, "a PEM block is cut short or damaged")),
    }
}

pub fn read_roots(path: &Path) -> Result<RootCertStore, FileError> {
    let mut roots = RootCertStore::empty();
    for certificate in read_pem(path, "certificate")? {
        roots.add(certificate).map_err(|error| FileError::new(path, error))?;
    }
    Ok(roots)
}

/// A certificate chain with its key, checked to belong together.
pub fn read_certified_key(certificate: &Path, key: &Path) -> Result<CertifiedKey, FileError> {
    let chain = read_pem(certificate, "certificate")?;
    let private = read_pem::<PrivateKeyDer>(key, "unencrypted private key")?.swap_remove(0);
    CertifiedKey::from_der(chain, private, provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => {
            FileError::new(key, format!("it is not the key of {}", certificate.display()))
        }
        rustls::Error::InvalidCertificate(_) => FileError::new(certificate, error),
        _ => FileError::new(key, error),
    })
}

/// One certificate in PEM form.
pub fn certificate_pem(certificate: &[u8]) -> String {
    use base64::Engine;
    let encode = |line| base64::engine::general_purpose::STANDARD.encode(line) + "\n";
    let lines: String = certificate.chunks(48).map(encode).collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
