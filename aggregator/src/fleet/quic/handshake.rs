//! Joins rustls to QUIC, and frees its state when the handshake is over.
//!
//! QUIC encrypts its own packets, so after that it needs only the secrets for new keys. quinn's own
//! session keeps all of rustls's buffers and keys, which are 4 KiB for each agent.

use std::{any::Any, sync::Arc};

use quinn_proto::{
    ConnectionId, Side, TransportError, TransportErrorCode,
    crypto::{
        self, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, UnsupportedVersion,
        rustls::{NoInitialCipherSuite, QuicServerConfig},
    },
    transport_parameters::TransportParameters,
};
use rustls::{
    pki_types::CertificateDer,
    quic::{Connection, KeyChange, Secrets, ServerConnection, Space, Version},
};

/// The only version of QUIC that agents have spoken.
pub(super) const VERSION: u32 = 1;
/// The exporter's label for a secret that both ends of one connection share, from RFC 9266.
pub const CHANNEL_BINDING: &[u8] = b"EXPORTER-Channel-Binding";

pub struct Handshakes {
    tls: Arc<rustls::ServerConfig>,
    /// Protects the packets that come before TLS has keys.
    first_packets: QuicServerConfig,
}

impl Handshakes {
    pub fn new(tls: rustls::ServerConfig) -> Result<Self, NoInitialCipherSuite> {
        let tls = Arc::new(tls);
        Ok(Self { first_packets: tls.clone().try_into()?, tls })
    }
}

impl crypto::ServerConfig for Handshakes {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.first_packets.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.first_packets.retry_tag(version, id, packet)
    }

    fn start_session(
        self: Arc<Self>,
        _: u32,
        ours: &TransportParameters,
    ) -> Box<dyn crypto::Session> {
        let mut parameters = Vec::new();
        ours.write(&mut parameters);
        let tls = ServerConnection::new(self.tls.clone(), Version::V1, parameters);
        let tls = tls.expect("the settings have a cipher suite for QUIC, as `new` has checked");
        Box::new(Session {
            server: self,
            phase: Phase::Running(Box::new(tls.into())),
            secrets: None,
        })
    }
}

struct Session {
    server: Arc<Handshakes>,
    phase: Phase,
    secrets: Option<Secrets>,
}

enum Phase {
    Running(Box<Connection>),
    /// rustls has verified the peer's last message.
    Done {
        chain: Vec<CertificateDer<'static>>,
        binding: Option<[u8; 32]>,
    },
}

fn packet_keys<K: PacketKey + 'static>(local: K, remote: K) -> KeyPair<Box<dyn PacketKey>> {
    KeyPair { local: Box::new(local), remote: Box::new(remote) }
}

fn failure(alert: Option<rustls::AlertDescription>, reason: String) -> TransportError {
    let code = alert.map(|alert| TransportErrorCode::crypto(alert.into()));
    TransportError {
        code: code.unwrap_or(TransportErrorCode::PROTOCOL_VIOLATION),
        frame: None,
        reason,
    }
}

impl crypto::Session for Session {
    fn initial_keys(&self, id: &ConnectionId, _: Side) -> Keys {
        crypto::ServerConfig::initial_keys(&*self.server, VERSION, id)
            .expect("quinn speaks version 1")
    }

    fn is_handshaking(&self) -> bool {
        matches!(&self.phase, Phase::Running(tls) if tls.is_handshaking())
    }

    fn read_handshake(&mut self, bytes: &[u8]) -> Result<bool, TransportError> {
        let Phase::Running(tls) = &mut self.phase else {
            return Err(failure(None, "a TLS message follows the handshake".into()));
        };
        // A server gets all its keys from the peer's hello, and QUIC then takes no more first packets.
        let space = if self.secrets.is_some() { Space::Handshake } else { Space::Initial };
        tls.read_hs_in_space(bytes, space)
            .map(|()| false)
            .map_err(|error| failure(tls.alert(), error.to_string()))
    }

    fn write_handshake(&mut self, bytes: &mut Vec<u8>) -> Option<Keys> {
        let Phase::Running(tls) = &mut self.phase else { return None };
        let change = tls.write_hs(bytes);
        if !tls.is_handshaking() {
            let chain = tls.peer_certificates().unwrap_or_default().to_vec();
            let binding = tls.export_keying_material([0; 32], CHANNEL_BINDING, None).ok();
            self.phase = Phase::Done { chain, binding };
        }
        let rustls::quic::Keys { local, remote } = match change? {
            KeyChange::Handshake { keys } => keys,
            KeyChange::OneRtt { keys, next } => {
                self.secrets = Some(next);
                keys
            }
        };
        let header =
            KeyPair { local: Box::new(local.header) as _, remote: Box::new(remote.header) as _ };
        Some(Keys { header, packet: packet_keys(local.packet, remote.packet) })
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        let Phase::Running(tls) = &self.phase else { return Ok(None) };
        let read = |mut bytes| TransportParameters::read(Side::Server, &mut bytes);
        Ok(tls.quic_transport_parameters().map(read).transpose()?)
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        let next = self.secrets.as_mut()?.next_packet_keys();
        Some(packet_keys(next.local, next.remote))
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        let Phase::Done { chain, .. } = &self.phase else { return None };
        Some(Box::new(chain.clone()))
    }

    /// Only the channel binding is kept.
    fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        match (&self.phase, label, context) {
            (Phase::Done { binding: Some(binding), .. }, CHANNEL_BINDING, [])
                if output.len() == binding.len() =>
            {
                output.copy_from_slice(binding);
                Ok(())
            }
            _ => Err(ExportKeyingMaterialError),
        }
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        None
    }

    /// No session is resumed, so no data comes early.
    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        None
    }

    fn early_data_accepted(&self) -> Option<bool> {
        None
    }

    /// Only a client is asked to retry.
    fn is_valid_retry(&self, _: &ConnectionId, _: &[u8], _: &[u8]) -> bool {
        false
    }
}
