//! Encrypts what is kept in etcd, so that whoever can read or write etcd can neither read nor forge it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use topofleet_common::{service::Secret, wire::Fingerprint};

/// Nothing slows guessing down for someone who has a copy of etcd.
const SHORTEST_SECRET: usize = 32;
const SALT: usize = 32;

#[derive(Debug)]
pub struct Seal(hmac::Key);

impl Seal {
    pub fn read(path: &Path) -> Result<Self> {
        let secret = Secret::read(path)?;
        ensure!(
            secret.expose().len() >= SHORTEST_SECRET,
            "reading {}: the secret needs {SHORTEST_SECRET} or more characters; \
             `openssl rand -hex 32` makes one",
            path.display()
        );
        Ok(Self::new(secret.expose()))
    }

    fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    /// The same for all who have the secret, and it gives nothing of that away.
    pub fn public_name(&self, purpose: &str) -> String {
        let signed = hmac::sign(&self.0, format!("the public name of {purpose}").as_bytes());
        format!("{:.16}", Fingerprint::of(signed.as_ref()))
    }

    /// Each value has a key of its own, so no number of them wears the secret out.
    fn cipher(&self, salt: &[u8]) -> Result<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&self.0, salt).as_ref());
        let key = key.map_err(|_| anyhow!("the key has the wrong length"))?;
        Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }

    /// The value opens only under the same `key` of etcd's. No two results are the same.
    pub fn close(&self, key: &str, plain: &[u8]) -> Result<Vec<u8>> {
        let (salt, mut bytes) = (rand::random::<[u8; SALT]>(), plain.to_vec());
        let (cipher, nonce) = self.cipher(&salt)?;
        let sealed = cipher.seal_in_place_append_tag(nonce, Aad::from(key), &mut bytes);
        sealed.map_err(|_| anyhow!("{key} is too long to encrypt"))?;
        Ok([&salt, &bytes[..]].concat())
    }

    pub fn open(&self, key: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let open = || {
            let (salt, bytes) = sealed.split_at_checked(SALT)?;
            let (cipher, nonce) = self.cipher(salt).ok()?;
            Some(cipher.open_in_place(nonce, Aad::from(key), &mut bytes.to_vec()).ok()?.to_vec())
        };
        open().with_context(|| {
            format!("{key} cannot be decrypted; is `secret-file` the same on every head?")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_whole_under_its_own_key_and_with_the_secret() {
        let (ours, theirs) = (Seal::new("ours"), Seal::new("theirs"));
        let sealed = ours.close("/a", b"gb001-01").unwrap();
        assert_eq!(ours.open("/a", &sealed).unwrap(), b"gb001-01");
        assert!(!sealed.windows(5).any(|part| part == b"gb001"));
        assert_ne!(ours.close("/a", b"gb001-01").unwrap(), sealed);
        assert!(ours.open("/b", &sealed).is_err() && theirs.open("/a", &sealed).is_err());
        assert!((0..sealed.len()).all(|cut| ours.open("/a", &sealed[..cut]).is_err()));
    }
}
