//! The site's certificate for HTTPS, read again whenever its files change.

use std::{fs, path::PathBuf, sync::Arc, time::SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use rustls::{ServerConfig, sign::SingleCertAndKey};
use tokio_rustls::TlsAcceptor;
use topofleet_common::wire::tls::{general_provider, read_certified_key};

use super::Config;

type Modified = [Option<SystemTime>; 2];

pub struct Tls {
    /// The certificate chain and the key.
    files: [PathBuf; 2],
    loaded: Mutex<(Modified, TlsAcceptor)>,
}

impl Tls {
    pub fn configured(config: &Config) -> Result<Option<Self>> {
        let Some(files) = config.tls_certificate_file.clone().zip(config.tls_key_file.clone())
        else {
            return Ok(None);
        };
        let files = files.into();
        Ok(Some(Self { loaded: Mutex::new((modified(&files), load(&files)?)), files }))
    }

    /// A renewal that is broken or half done leaves the last good pair in use.
    pub fn acceptor(&self) -> TlsAcceptor {
        let (mut loaded, now) = (self.loaded.lock(), modified(&self.files));
        if std::mem::replace(&mut loaded.0, now) != now {
            match load(&self.files) {
                Ok(acceptor) => loaded.1 = acceptor,
                Err(error) => tracing::warn!("{error:#}; HTTPS keeps its last good certificate"),
            }
        }
        loaded.1.clone()
    }
}

fn modified(files: &[PathBuf; 2]) -> Modified {
    files.each_ref().map(|path| fs::metadata(path).and_then(|file| file.modified()).ok())
}

fn load([certificate, key]: &[PathBuf; 2]) -> Result<TlsAcceptor> {
    let identity = SingleCertAndKey::from(read_certified_key(certificate, key)?);
    let config = ServerConfig::builder_with_provider(general_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(identity));
    Ok(Arc::new(config).into())
}
