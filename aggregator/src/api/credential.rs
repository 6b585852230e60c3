//! The administrator's token, which the daemon writes and the command line finds.
//!
//! It is `SECRET@ADDRESS`, new at each start. The command line sends a token that it found by
//! itself only to the address inside it, so no other server can coax it out, and one that takes the
//! port while the daemon is down gets a token that will never work again.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use anyhow::{Result, anyhow};
use ring::rand::{SystemRandom, generate};
use topofleet_common::service::Secret;

/// In the state folder.
pub const ADMIN_TOKEN: &str = "admin-token";
pub const READ_TOKEN: &str = "read-token";
/// Tells a refused caller on the same machine where the administrator's token is.
pub const TOKEN_FILE_HEADER: &str = "topofleet-token-file";

const SECRET_BYTES: usize = 32;

pub(super) fn random_secret() -> Result<String> {
    let bytes = generate::<[u8; SECRET_BYTES]>(&SystemRandom::new());
    Ok(super::hex(&bytes.map_err(|_| anyhow!("the system gives no random numbers"))?.expose()))
}

#[derive(Debug, Clone)]
pub struct AdminToken {
    /// The whole text, as it is sent.
    pub secret: Secret,
    /// Where this machine reaches the daemon that wrote it.
    pub address: SocketAddr,
}

impl AdminToken {
    pub(super) fn new(listening: SocketAddr) -> Result<Self> {
        let address = reachable(listening);
        Ok(Self { secret: Secret::new(format!("{}@{address}", random_secret()?)), address })
    }

    /// Refuses any file that the daemon did not write as a token.
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut text = String::new();
        if fs::metadata(path)?.is_file() {
            File::open(path)?.take(256).read_to_string(&mut text)?;
        }
        let (secret, address) = text.trim().split_once('@').unwrap_or_default();
        let is_secret =
            secret.len() == 2 * SECRET_BYTES && secret.bytes().all(|byte| byte.is_ascii_hexdigit());
        match address.parse() {
            Ok(address) if is_secret => Ok(Self { secret: Secret::new(text.trim()), address }),
            _ => Err(io::Error::other("it is not an administrator's token")),
        }
    }
}

/// The address at which this machine reaches a socket that listens on `address`.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        let v6 = address.is_ipv6();
        address.set_ip(if v6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() });
    }
    address
}
