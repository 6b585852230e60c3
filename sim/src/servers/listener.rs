//! A TLS listener on a free loopback port, with an authority of its own.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use axum::serve::Listener;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use topofleet_common::wire::tls::general_provider;

/// Handshakes run one at a time, so a silent client must not hold up the next for good.
const HANDSHAKE: Duration = Duration::from_secs(30);

pub(super) struct Tls(TcpListener, TlsAcceptor);

impl Tls {
    /// With the authority's and the server's certificates, in PEM.
    pub async fn bind() -> Result<(Self, String, String)> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "topofleet-sim");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        let own = CertificateParams::new([Ipv4Addr::LOCALHOST.to_string()])?
            .signed_by(&key, &authority)?;
        let config = ServerConfig::builder_with_provider(general_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![own.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        Ok((Self(socket, Arc::new(config).into()), authority.pem(), own.pem()))
    }
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.0).await;
            if stream.set_nodelay(true).is_ok()
                && let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE, self.1.accept(stream)).await
            {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
