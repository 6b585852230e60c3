//! Which servers to trust.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use reqwest::ClientBuilder;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use topofleet_common::wire::tls::{general_provider, read_pem, read_roots};

pub(super) enum Trust {
    System,
    File(PathBuf),
    Anyone,
}

impl Trust {
    pub fn new(ca_file: Option<PathBuf>, verify: bool) -> Result<Self> {
        ensure!(verify || ca_file.is_none(), "ca-file is set, but verify-tls is false");
        match ca_file {
            Some(path) => Verifier::read(&path).map(|_| Self::File(path)),
            None => Ok(if verify { Self::System } else { Self::Anyone }),
        }
    }

    /// Reads the file again, so that a renewed certificate needs no restart.
    pub fn apply(&self, client: ClientBuilder) -> Result<ClientBuilder> {
        // reqwest is built without a provider of its own. An error means that one is installed.
        let _ = general_provider().install_default();
        Ok(match self {
            Self::System => client,
            Self::Anyone => client.tls_danger_accept_invalid_certs(true),
            Self::File(path) => client.tls_backend_preconfigured(
                ClientConfig::builder_with_provider(general_provider().into())
                    .with_safe_default_protocol_versions()?
                    .dangerous()
                    .with_custom_certificate_verifier(Arc::new(Verifier::read(path)?))
                    .with_no_client_auth(),
            ),
        })
    }
}

/// The usual checks against the file's authorities, except for a server whose very certificate is in
/// the file. Appliances ship self-signed ones that name no host, which would pass no other check.
#[derive(Debug)]
struct Verifier {
    pinned: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    fn read(path: &Path) -> Result<Self> {
        let (roots, provider) = (read_roots(path)?.into(), general_provider().into());
        let usual = WebPkiServerVerifier::builder_with_provider(roots, provider).build()?;
        Ok(Self { pinned: read_pem(path, "certificate")?, usual })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        offered: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned == offered) {
            return Ok(ServerCertVerified::assertion());
        }
        self.usual.verify_server_cert(offered, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
