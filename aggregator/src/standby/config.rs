//! The `[standby]` table.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::Deserialize;
use topofleet_common::wire::DEFAULT_PORT;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The client URLs of etcd's members.
    pub etcd: Vec<String>,
    /// The same on every head. All that is kept in etcd is encrypted with it.
    pub secret_file: PathBuf,
    /// The authority of etcd's certificates, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate for etcd.
    pub certificate_file: Option<PathBuf>,
    /// That certificate's private key.
    pub key_file: Option<PathBuf>,
    /// For an etcd that has users.
    pub user: Option<String>,
    /// That user's password.
    pub password_file: Option<PathBuf>,
    /// Starts each key, so that clusters can share an etcd.
    #[serde(default = "default_prefix")]
    pub prefix: String,
    /// This head's. By default the host's name, and the agents' port if that is not the usual one.
    pub name: Option<String>,
    /// `HOST:PORT`, where the other heads reach this one's port for agents. By default it is found.
    pub address: Option<String>,
    /// The only head that may begin with an empty state folder and an empty etcd. By default any may.
    pub first: Option<String>,
    /// How long a leader that has gone silent keeps its place.
    #[serde(default = "default_lease", with = "humantime_serde")]
    pub lease: Duration,
    /// How long etcd keeps values that have been replaced, whoever wrote them.
    #[serde(default = "default_compact_after", with = "humantime_serde")]
    pub compact_after: Duration,
}

fn default_prefix() -> String {
    "/topofleet".into()
}

/// With the time to notice and to start, a takeover then fits in 15 s, also if etcd has to elect
/// a leader of its own meanwhile.
fn default_lease() -> Duration {
    Duration::from_secs(7)
}

/// Twice the time that Kubernetes keeps, whose etcd this may be.
fn default_compact_after() -> Duration {
    Duration::from_secs(600)
}

impl Config {
    pub(super) fn check_values(&self) -> Result<()> {
        let urls = self.urls()?;
        ensure!(
            (4..=60).contains(&self.lease.as_secs()) && self.lease.subsec_nanos() == 0,
            "`lease` must be whole seconds, from 4s to 60s"
        );
        ensure!(self.compact_after.as_secs() > 0, "`compact-after` is under 1s");
        ensure!(!self.prefix.trim_matches('/').is_empty(), "`prefix` is empty");
        ensure!(self.name.as_ref().is_none_or(|it| !it.trim().is_empty()), "`name` is empty");
        let has_port =
            |it: &String| it.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
        ensure!(self.address.as_ref().is_none_or(has_port), "`address` is not HOST:PORT");
        ensure!(
            self.certificate_file.is_some() == self.key_file.is_some(),
            "`certificate-file` and `key-file` go together; set both or neither"
        );
        ensure!(
            self.user.is_some() == self.password_file.is_some(),
            "`user` and `password-file` go together; set both or neither"
        );
        for url in urls.iter().filter(|url| url.scheme() == "http") {
            ensure!(
                self.ca_file.is_none() && self.key_file.is_none(),
                "{url} would not use the certificates; write https://"
            );
            let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
            let is_local =
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            ensure!(is_local || self.user.is_none(), "a password goes to {url} only over https://");
        }
        Ok(())
    }

    pub(super) fn urls(&self) -> Result<Vec<Url>> {
        ensure!(!self.etcd.is_empty(), "`etcd` names no member");
        let parse = |(number, text): (usize, &String)| {
            let url = Url::parse(text).ok().filter(|url| {
                matches!(url.scheme(), "http" | "https")
                    && (url.username(), url.password(), url.path()) == ("", None, "/")
                    && !text.contains(',')
            });
            // It is not quoted, since it may hold a password.
            url.with_context(|| {
                format!("entry {number} of `etcd` is not one URL such as https://etcd1:2379")
            })
        };
        (1..).zip(&self.etcd).map(parse).collect()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let optional = [&self.ca_file, &self.certificate_file, &self.key_file, &self.password_file];
        optional.into_iter().flatten().chain([&self.secret_file])
    }

    pub(super) fn name_on(&self, agents: SocketAddr) -> String {
        self.name.clone().unwrap_or_else(|| match agents.port() {
            DEFAULT_PORT => host_name(),
            port => format!("{}:{port}", host_name()),
        })
    }

    /// Every head reaches etcd, so the address that this one does that from is the best guess. It
    /// blocks, to look names up, and sends nothing.
    pub(super) fn address_on(&self, agents: SocketAddr) -> String {
        let source = |member: SocketAddr| {
            let any = if member.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
            let socket = UdpSocket::bind(any).ok()?;
            socket.connect(member).ok()?;
            Some(socket.local_addr().ok()?.ip()).filter(|ip| !ip.is_loopback())
        };
        let towards_etcd = || {
            let urls = self.urls().ok()?;
            urls.iter().flat_map(|url| url.socket_addrs(|| None)).flatten().find_map(source)
        };
        self.address.clone().unwrap_or_else(|| {
            match Some(agents.ip()).filter(|ip| !ip.is_unspecified()).or_else(towards_etcd) {
                Some(ip) => SocketAddr::new(ip, agents.port()).to_string(),
                None => format!("{}:{}", host_name(), agents.port()),
            }
        })
    }

    /// How long after it asked for a renewal a leader may write. The rest of the lease is for
    /// writes that are on their way, and for clocks that differ in speed.
    pub(super) fn write_time(&self) -> Duration {
        self.lease * 3 / 4
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_cannot_work_is_refused_with_its_cause() {
        for (lines, cause) in [
            ("etcd = []", "names no member"),
            ("etcd = ['etcd1:2379']", "entry 1 of `etcd`"),
            ("etcd = ['http://a', 'https://me:s3cret@b']", "entry 2 of `etcd`"),
            ("etcd = ['http://a:2379,http://b:2379']", "is not one URL"),
            ("etcd = ['http://a']\nca-file = 'ca'", "write https://"),
            ("etcd = ['http://a']\nuser = 'u'\npassword-file = 'p'", "only over https://"),
            ("etcd = ['https://a']\nkey-file = 'k'", "go together"),
            ("etcd = ['https://a']\nlease = '4500ms'", "whole seconds"),
            ("etcd = ['https://a']\naddress = 'head1'", "HOST:PORT"),
        ] {
            let config: Config = toml::from_str(&format!("secret-file = 's'\n{lines}")).unwrap();
            let error = config.check_values().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("s3cret"), "{lines}: {error}");
        }
    }
}
