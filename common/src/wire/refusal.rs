//! Why a connection was closed. The numbers are QUIC application error codes, and frozen.

use quinn::{ConnectionError, VarInt};

macro_rules! refusals {
    ($($code:literal $variant:ident $label:literal $text:literal)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
        pub enum Refusal {
            $(#[error($text)] $variant = $code,)*
        }

        impl Refusal {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// A stable name for metrics.
            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }
        }
    };
}

refusals! {
    1 Stopping "stopping" "the aggregator is stopping"
    2 Busy "busy" "the aggregator is busy"
    3 Malformed "malformed" "the peer broke the protocol"
    4 Flood "flood" "the peer sends too much"
    5 Slow "slow" "the peer took too long to say who it is"
    6 Certificate "certificate" "the peer has no valid certificate"
    7 WrongName "wrong-name" "the certificate is for another name"
    8 Superseded "superseded" "the name has been released or enrolled again since this certificate"
    9 Revoked "revoked" "the node is revoked"
    10 NameInUse "name-in-use" "a running agent already has this name"
    11 NameTaken "name-taken" "the name is bound to another machine"
    12 TokenUnknown "token-unknown" "the join token is not known"
    13 TokenExpired "token-expired" "the join token has expired"
    14 TokenRevoked "token-revoked" "the join token is revoked"
    15 TokenScope "token-scope" "the join token is limited to other nodes"
    16 Full "full" "the aggregator knows as many nodes as fleet.max-agents allows"
    17 RevokedMachine "revoked-machine" "the machine is revoked under another name"
    18 TrustLost "trust-lost" "the aggregator has lost its list of revoked nodes, and admits none"
}

impl Refusal {
    pub fn code(self) -> VarInt {
        VarInt::from_u32(self as u32)
    }

    /// The refusal that a peer closed with.
    pub fn of(error: &ConnectionError) -> Option<Self> {
        let ConnectionError::ApplicationClosed(close) = error else { return None };
        Self::ALL.iter().copied().find(|refusal| refusal.code() == close.error_code)
    }
}
