//! The join token: which aggregator to trust, and the secret that it asks for.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "tf1";

/// A SHA-256 hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
        Self(hash)
    }
}

/// In hex. A precision shortens it.
impl fmt::Display for Fingerprint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0.map(|byte| format!("{byte:02x}")).concat())
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenSecret(pub [u8; 24]);

impl TokenSecret {
    /// What the aggregator stores in the secret's place.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0)
    }
}

impl fmt::Debug for TokenSecret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("TokenSecret(..)")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinToken {
    /// Of the certificate authority's certificate.
    pub authority: Fingerprint,
    pub secret: TokenSecret,
}

impl JoinToken {
    /// The text of a token file.
    pub fn reveal(&self) -> String {
        format!("{PREFIX}.{}.{}", BASE64.encode(self.authority.0), BASE64.encode(self.secret.0))
    }
}

/// Never quotes the text, which may be most of a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidToken {
    #[error("this is not a join token, which starts with \"tf1.\"; `topofleet token` prints one")]
    Foreign,
    #[error("the join token is cut short or altered; copy it again")]
    Damaged,
}

impl FromStr for JoinToken {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        fn bytes<const N: usize>(text: &str) -> Result<[u8; N], InvalidToken> {
            let decoded = BASE64.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
            decoded.ok_or(InvalidToken::Damaged)
        }

        let Some((PREFIX, rest)) = text.trim().split_once('.') else {
            return Err(InvalidToken::Foreign);
        };
        let (authority, secret) = rest.split_once('.').ok_or(InvalidToken::Damaged)?;
        Ok(Self { authority: Fingerprint(bytes(authority)?), secret: TokenSecret(bytes(secret)?) })
    }
}
