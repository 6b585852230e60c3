//! Why an attempt or a connection failed, in words that say what to do.

use std::{fmt::Display, net::SocketAddr};

use quinn::{ConnectionError, TransportErrorCode};
use rustls::AlertDescription;
use topofleet_common::wire::{self, Refusal};

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    text: String,
    /// Enrolling again may cure it.
    pub stale_certificate: bool,
}

impl Failure {
    pub fn new(text: impl Display) -> Self {
        Self { text: format!("{text:#}"), stale_certificate: false }
    }

    pub fn at(peer: SocketAddr, error: impl Into<wire::Error>) -> Self {
        let (cause, stale_certificate) = match error.into() {
            wire::Error::Lost(error) => explain(&error),
            error => (error.to_string(), false),
        };
        Self { text: format!("{peer}: {cause}"), stale_certificate }
    }

    /// Sorted, so that the same causes always read the same.
    pub fn all(mut failures: Vec<Self>) -> Self {
        failures.sort_by(|a, b| a.text.cmp(&b.text));
        let texts: Vec<_> = failures.iter().map(|failure| failure.text.as_str()).collect();
        let stale_certificate = failures.iter().any(|failure| failure.stale_certificate);
        Self { text: texts.join("; "), stale_certificate }
    }
}

fn alert(code: TransportErrorCode) -> Option<AlertDescription> {
    u8::try_from(u64::from(code).checked_sub(0x100)?).ok().map(AlertDescription::from)
}

fn explain(error: &ConnectionError) -> (String, bool) {
    if let Some(refusal) = Refusal::of(error) {
        let remedy = match refusal {
            Refusal::NameTaken => "; if this one replaces it, run `topofleet trust release NODE`",
            Refusal::Revoked => "; `topofleet trust release NODE` lets it back in",
            Refusal::TokenUnknown | Refusal::TokenExpired | Refusal::TokenRevoked => {
                "; `topofleet token` prints a new one"
            }
            _ => "",
        };
        let stale =
            matches!(refusal, Refusal::Certificate | Refusal::WrongName | Refusal::Superseded);
        return (format!("{refusal}{remedy}"), stale);
    }
    match error {
        ConnectionError::Reset => ("the aggregator has restarted".into(), false),
        ConnectionError::TimedOut => ("the aggregator stopped answering".into(), false),
        ConnectionError::TransportError(ours) => match alert(ours.code) {
            Some(AlertDescription::UnknownCA) => {
                ("its certificate is from another authority than this node trusts".into(), true)
            }
            Some(_) => (ours.reason.clone(), false),
            None => (error.to_string(), false),
        },
        ConnectionError::ConnectionClosed(theirs) => match alert(theirs.error_code) {
            Some(AlertDescription::NoApplicationProtocol) => {
                ("it speaks another version of the protocol".into(), false)
            }
            Some(_) => {
                let reason = String::from_utf8_lossy(&theirs.reason);
                (format!("it refuses the TLS handshake: {reason}"), true)
            }
            None if theirs.error_code == TransportErrorCode::CONNECTION_REFUSED => {
                (Refusal::Busy.to_string(), false)
            }
            None => (error.to_string(), false),
        },
        _ => (error.to_string(), false),
    }
}
