//! A `[[cloud]]` table of the configuration.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;
use serde::Deserialize;
use topofleet_common::service::Secret;

use crate::sources::remote::{INTERVAL, REPLY_LIMIT_MIB, TIMEOUT};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Aws,
    Gcp,
    #[serde(alias = "lambdai")]
    Lambda,
    Nebius,
    Nscale,
    Oci,
}

impl fmt::Display for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub provider: Provider,
    /// What `status` and findings call this source.
    pub name: Option<String>,
    /// Each of these three replaces the cloud's own address.
    pub url: Option<String>,
    pub auth_url: Option<String>,
    pub metadata_url: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// Each of these two is a path, or the name of a systemd credential.
    pub token_file: Option<PathBuf>,
    /// In the form that the cloud's own tools read.
    pub credentials_file: Option<PathBuf>,
    pub profile: Option<String>,
    pub region: Option<String>,
    pub project: Option<String>,
    pub workspace: Option<String>,
    pub organization: Option<String>,
    pub compartment: Option<String>,
    #[serde(default = "interval", with = "humantime_serde")]
    pub interval: Duration,
    /// For all the requests of one fetch.
    #[serde(default = "timeout", with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(default = "reply_limit_mib")]
    pub reply_limit_mib: u16,
}

fn interval() -> Duration {
    INTERVAL
}

fn timeout() -> Duration {
    TIMEOUT
}

fn reply_limit_mib() -> u16 {
    REPLY_LIMIT_MIB
}

/// Whether text can stand in a host name, a path or a header as it is.
pub(super) fn is_plain(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}

impl Config {
    /// It contacts nothing.
    pub(super) fn validate(&self) -> Result<()> {
        use Provider::*;
        let provider = self.provider;
        // Each key, whether it is set, the providers that take it, and those that need it.
        let keys: [(_, _, &[Provider], &[Provider]); 11] = [
            ("url", self.url.is_some(), &[provider], &[Nscale]),
            ("auth-url", self.auth_url.is_some(), &[Aws, Gcp, Nebius, Oci], &[]),
            ("metadata-url", self.metadata_url.is_some(), &[Aws, Gcp, Nebius, Oci], &[]),
            ("token-file", self.token_file.is_some(), &[Gcp, Lambda, Nebius, Nscale], &[Nscale]),
            ("credentials-file", self.credentials_file.is_some(), &[Aws, Gcp, Nebius, Oci], &[]),
            ("profile", self.profile.is_some(), &[Aws, Oci], &[]),
            ("region", self.region.is_some(), &[provider], &[Aws, Lambda, Nscale]),
            ("project", self.project.is_some(), &[Gcp, Nebius], &[]),
            ("workspace", self.workspace.is_some(), &[Lambda], &[Lambda]),
            ("organization", self.organization.is_some(), &[Nscale], &[Nscale]),
            ("compartment", self.compartment.is_some(), &[Oci], &[]),
        ];
        for (key, is_set, takers, needers) in keys {
            ensure!(!is_set || takers.contains(&provider), "`{key}` means nothing for {provider}");
            ensure!(
                is_set || !needers.contains(&provider),
                "`{key}` is not set, and {provider} needs it"
            );
        }
        for (key, id) in [
            ("region", &self.region),
            ("project", &self.project),
            ("workspace", &self.workspace),
            ("organization", &self.organization),
            ("compartment", &self.compartment),
        ] {
            ensure!(
                id.as_deref().is_none_or(is_plain),
                "`{key}` is not an ID; it takes letters, digits and - _ . :"
            );
        }
        for (key, url, scheme) in
            [("auth-url", &self.auth_url, "https"), ("metadata-url", &self.metadata_url, "http")]
        {
            let fits = |url: Url| {
                url.scheme() == scheme && url.username().is_empty() && url.password().is_none()
            };
            let fits = url.as_deref().is_none_or(|url| Url::parse(url).is_ok_and(fits));
            ensure!(fits, "`{key}` is not of the form {scheme}://HOST[:PORT]");
        }
        match (&self.token_file, &self.credentials_file) {
            (Some(_), Some(_)) => {
                bail!("`token-file` and `credentials-file` are both set; keep one")
            }
            (Some(path), None) | (None, Some(path)) => Secret::read(path).map(drop),
            (None, None) => Ok(()),
        }
    }

    /// Empty if it is not set.
    pub(super) fn region(&self) -> &str {
        self.region.as_deref().unwrap_or_default()
    }

    pub fn api_url(&self) -> String {
        let region = self.region();
        self.url.clone().unwrap_or_else(|| match self.provider {
            Provider::Aws if region.starts_with("cn-") => {
                format!("https://ec2.{region}.amazonaws.com.cn")
            }
            Provider::Aws => format!("https://ec2.{region}.amazonaws.com"),
            Provider::Gcp => "https://compute.googleapis.com".into(),
            Provider::Lambda => "https://cloud.lambda.ai".into(),
            Provider::Nebius => "https://compute.api.nebius.cloud".into(),
            Provider::Nscale => String::new(),
            // Its requests name their region's host, which the credentials may choose.
            Provider::Oci => "https://oraclecloud.com".into(),
        })
    }

    /// The metadata service. With a `url`, it must be named too, so that the instance's credentials
    /// are never sent to a site's own server by accident.
    pub(super) fn metadata(&self) -> Result<&str> {
        let own = self.url.is_none().then_some(match self.provider {
            Provider::Gcp => "http://metadata.google.internal",
            Provider::Nebius => "http://metadata.nebius.internal",
            _ => "http://169.254.169.254",
        });
        let chosen = self.metadata_url.as_deref().map(|url| url.trim_end_matches('/'));
        chosen.or(own).context(
            "with a `url`, the instance's metadata is asked only if `metadata-url` is set too",
        )
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::service::config::parse;

    use super::*;

    fn table(text: &str) -> Result<Config> {
        parse::<Config>(text, "a.toml").and_then(|config| config.validate().map(|()| config))
    }

    #[test]
    fn a_table_that_cannot_work_is_refused_by_its_key() {
        for (text, cause) in [
            ("region = 'r'", "provider"),
            ("provider = 'azure'", "gcp"),
            ("provider = 'aws'", "`region` is not set"),
            ("provider = 'aws'\nregion = 'example.org/'", "`region` is not an ID"),
            ("provider = 'gcp'\nworkspace = 'w'", "`workspace` means nothing for gcp"),
            (
                "provider = 'gcp'\nauth-url = 'http://127.0.0.1'",
                "`auth-url` is not of the form https",
            ),
            ("provider = 'gcp'\ntoken-file = '/a'\ncredentials-file = '/b'", "keep one"),
            ("provider = 'oci'\ncredentials-file = '/nonexistent/config'", "/nonexistent/config"),
        ] {
            let error = format!("{:#}", table(text).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    /// The addresses are only compared.
    #[test]
    fn a_clouds_own_addresses_are_used_together_or_not_at_all() {
        let china = table("provider = 'aws'\nregion = 'cn-north-1'").unwrap();
        assert_eq!(china.api_url(), "https://ec2.cn-north-1.amazonaws.com.cn");
        assert_eq!(china.metadata().unwrap(), "http://169.254.169.254");
        assert!(table("provider = 'gcp'\nurl = 'https://127.0.0.1'").unwrap().metadata().is_err());
    }
}
