//! The key and certificate that the agent shows: its own, from enrolment, or the site's.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::{client::WebPkiServerVerifier, pki_types::CertificateDer, sign::CertifiedKey};
use topofleet_common::{
    service::{PRIVATE, Secret, create_private_dir, write_if_changed},
    wire::{
        Fingerprint, JoinToken,
        tls::{self, Pinned},
    },
};

use super::{Config, dial::Tls};

pub fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).context("making a key")
}

struct Enrolled {
    key: Arc<CertifiedKey>,
    authority: Fingerprint,
}

impl Enrolled {
    /// The file holds the key, the certificate and the authority's certificate.
    fn read(path: &Path) -> Result<Self> {
        let mut key = tls::read_certified_key(path, path)?;
        ensure!(key.cert.len() == 2, "reading {}: it is cut short", path.display());
        let authority = Fingerprint::of(&key.cert.remove(1));
        Ok(Self { key: Arc::new(key), authority })
    }
}

pub struct Credentials {
    config: Arc<Config>,
    enrolled: Option<Enrolled>,
    /// Why the stored identity cannot be used.
    damage: Option<anyhow::Error>,
}

impl Credentials {
    pub fn load(config: Arc<Config>) -> Self {
        let mut credentials = Self { config, enrolled: None, damage: None };
        if let Some(path) = credentials.path().filter(|path| path.try_exists().unwrap_or(true)) {
            match Enrolled::read(&path) {
                Ok(enrolled) => credentials.enrolled = Some(enrolled),
                Err(error) => credentials.damage = Some(error),
            }
        }
        credentials
    }

    fn path(&self) -> Option<PathBuf> {
        Some(self.config.state_dir.as_ref()?.join("identity.pem"))
    }

    /// Fails unless there is a certificate, or a token to get one with.
    pub fn validate(self) -> Result<()> {
        if self.tls()?.is_some() {
            return Ok(());
        }
        match (self.token(), self.damage) {
            (Ok(_), None) => Ok(()),
            (Ok(_), Some(damage)) => {
                tracing::warn!("{damage:#}; the node needs to enrol again");
                Ok(())
            }
            (Err(error), None) => Err(error),
            (Err(error), Some(damage)) => Err(error.context(format!("{damage:#}"))),
        }
    }

    pub fn can_enrol(&self) -> bool {
        self.config.token_file.is_some() && self.config.certificate_file.is_none()
    }

    /// Read at each use, so that a new token needs no restart.
    pub fn token(&self) -> Result<JoinToken> {
        let path = self.config.token_file.as_ref().context(
            "the node is not enrolled: give --token-file FILE, with the output of `topofleet token`",
        )?;
        let token = Secret::read(path)?.expose().parse();
        token.with_context(|| format!("reading {}", path.display()))
    }

    /// `None` before enrolment. A site's files are read at each use, so that it can renew them.
    pub fn tls(&self) -> Result<Option<Tls>> {
        match (&self.config.ca_file, &self.config.certificate_file, &self.config.key_file) {
            (Some(authority), Some(certificate), Some(key)) => {
                let key = Arc::new(tls::read_certified_key(certificate, key)?);
                let roots = Arc::new(tls::read_roots(authority)?);
                let verifier =
                    WebPkiServerVerifier::builder_with_provider(roots, tls::provider().clone());
                Ok(Some(Tls { config: tls::client(verifier.build()?, Some(key))?, site: true }))
            }
            (None, None, None) => {
                let own = self.enrolled.as_ref();
                own.map(|own| pinned(own.authority, Some(own.key.clone()))).transpose()
            }
            _ => bail!("a site's certificate needs all of ca-file, certificate-file and key-file"),
        }
    }

    /// Takes a new certificate into use. `chain` is what the aggregator that issued it showed.
    pub async fn adopt(
        &mut self,
        key: KeyPair,
        certificate: Vec<u8>,
        chain: &[CertificateDer<'static>],
        authority: Fingerprint,
    ) -> Result<()> {
        let issuer = chain.iter().find(|link| Fingerprint::of(link) == authority);
        let pem = key.serialize_pem()
            + &tls::certificate_pem(&certificate)
            + &tls::certificate_pem(issuer.context("the aggregator showed no authority")?);
        let key = CertifiedKey::from_der(vec![certificate.into()], key.into(), tls::provider())
            .context("checking the new certificate")?;
        self.enrolled = Some(Enrolled { key: Arc::new(key), authority });

        if let (Some(folder), Some(path)) = (self.config.state_dir.clone(), self.path()) {
            let saved = tokio::task::spawn_blocking(move || {
                create_private_dir(&folder)?;
                write_if_changed(&path, pem.as_bytes(), PRIVATE)
            });
            if let Err(error) = saved.await? {
                tracing::warn!("{error:#}; the certificate will last only until the agent stops");
            }
        }
        Ok(())
    }

    pub fn authority(&self) -> Option<Fingerprint> {
        self.enrolled.as_ref().map(|own| own.authority)
    }
}

/// Trusts only the aggregator's own authority.
pub fn pinned(authority: Fingerprint, key: Option<Arc<CertifiedKey>>) -> Result<Tls> {
    Ok(Tls { config: tls::client(Arc::new(Pinned(authority)), key)?, site: false })
}
