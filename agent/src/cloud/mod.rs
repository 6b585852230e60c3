//! This instance's place in its cloud, from the metadata service.

mod http;
mod providers;

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde::Deserialize;
use topofleet_common::{
    report::Cloud,
    service::{Backoff, jitter},
};

use self::http::{Address, Service};
use crate::{limits::within, rescan::Listener};

/// A place is often given only some seconds after an instance starts.
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// However often the aggregator asks. Nebius allows ten requests a second, for all programs.
const REST: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// `None`: no metadata service is ever asked.
    pub provider: Option<Provider>,
    /// In place of the provider's own address.
    pub metadata_url: Option<Address>,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { provider: None, metadata_url: None, interval: Duration::from_secs(120) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provider {
    Gcp,
    Oci,
    Nebius,
    Nscale,
    Aws,
    Azure,
    /// The one that the firmware names, if any.
    Auto,
}

/// A file of `class/dmi/id`, and what it holds in each cloud.
const FIRMWARE: [(&str, &str, Provider); 5] = [
    ("product_name", "Google Compute Engine", Provider::Gcp),
    ("chassis_asset_tag", "OracleCloud.com", Provider::Oci),
    ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77", Provider::Azure),
    ("sys_vendor", "Amazon EC2", Provider::Aws),
    ("sys_vendor", "Nebius", Provider::Nebius),
];

impl Config {
    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.provider.is_some() || self.metadata_url.is_none(),
            "`cloud.metadata-url` is set, but `cloud.provider` is not"
        );
        within("cloud.interval", self.interval, "1s", "1day")
    }

    /// The service to ask, which a node on premises does not have. It contacts nothing.
    fn service(&self, sysfs_root: &Path) -> Option<(Provider, Service)> {
        let says = |file: &str, text: &str| {
            let found = fs::read_to_string(sysfs_root.join("class/dmi/id").join(file));
            found.is_ok_and(|found| found.starts_with(text))
        };
        let provider = match self.provider? {
            Provider::Auto => FIRMWARE.iter().find(|(file, text, _)| says(file, text))?.2,
            named => named,
        };
        let own = || {
            Address::of_host(match provider {
                Provider::Gcp => "metadata.google.internal",
                Provider::Nebius => "metadata.nebius.internal",
                _ => "169.254.169.254",
            })
        };
        Some((provider, Service(self.metadata_url.clone().unwrap_or_else(own))))
    }
}

/// Asks once. `None` on a node that has no service to ask.
pub async fn read(config: &Config, sysfs_root: &Path) -> Option<Cloud> {
    let (provider, service) = config.service(sysfs_root)?;
    Some(match providers::read(provider, &service).await {
        Ok(instance) => Cloud { instance: Some(instance), error: None },
        Err(error) => Cloud { instance: None, error: Some(format!("{error:#}")) },
    })
}

/// Gives each answer to `publish`, which says whether it was new. Never ends.
pub(crate) async fn watch(
    config: &Config,
    sysfs_root: &Path,
    mut rescans: Listener,
    publish: impl Fn(Cloud) -> bool,
) {
    let (mut backoff, mut last) = (Backoff::new(FIRST_RETRY, config.interval), None);
    while let Some(mut cloud) = read(config, sysfs_root).await {
        let pause = match &cloud.instance {
            Some(instance) if !instance.path.is_empty() => {
                backoff.reset();
                jitter(config.interval)
            }
            _ => backoff.next_delay(),
        };
        cloud.instance = cloud.instance.or(last);
        last = cloud.instance.clone();
        let (summary, failed) = (summary(&cloud), cloud.error.is_some());
        match publish(cloud) {
            true if failed => tracing::warn!("cloud: {summary}"),
            true => tracing::info!("cloud: {summary}"),
            false => {}
        }
        tokio::time::sleep(REST).await;
        rescans.wait(pause.saturating_sub(REST)).await;
    }
    // There is no service to ask, so withdraw what an earlier configuration reported.
    publish(Cloud::default());
    std::future::pending().await
}

pub fn summary(cloud: &Cloud) -> String {
    let Some(instance) = cloud.instance.as_ref().filter(|_| cloud.error.is_none()) else {
        return cloud.error.clone().unwrap_or_default();
    };
    let tiers: Vec<_> =
        instance.path.iter().map(|id| if id.is_empty() { "?" } else { id.as_str() }).collect();
    let place = match tiers.is_empty() {
        true => "whose metadata gives no place".into(),
        false => format!("in {}", tiers.join(" / ")),
    };
    format!("{} instance {}, {place}", instance.scope, instance.id.as_deref().unwrap_or("?"))
}

#[cfg(test)]
mod tests {
    use topofleet_common::service::config::parse;

    use super::*;

    /// Only the choice is looked at, and nothing is asked.
    fn chosen(settings: &str, firmware: &[(&str, &str)]) -> Option<(Provider, String)> {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("class/dmi/id");
        fs::create_dir_all(&folder).unwrap();
        firmware.iter().for_each(|(file, text)| fs::write(folder.join(file), text).unwrap());
        let (provider, service) = parse::<Config>(settings, "").unwrap().service(root.path())?;
        Some((provider, service.0.to_string()))
    }

    #[test]
    fn a_service_is_asked_only_if_the_settings_name_it_or_leave_it_to_the_firmware() {
        let google = [("product_name", "Google Compute Engine\n")];
        assert_eq!(chosen("", &google), None);
        assert_eq!(chosen("provider = 'auto'", &[("product_name", "PowerEdge XE9680\n")]), None);
        assert_eq!(
            chosen("provider = 'auto'", &google),
            Some((Provider::Gcp, "http://metadata.google.internal".into()))
        );
        assert_eq!(
            chosen("provider = 'auto'", &[("chassis_asset_tag", "OracleCloud.com\n")]),
            Some((Provider::Oci, "http://169.254.169.254".into()))
        );
        assert_eq!(
            chosen("provider = 'nscale'\nmetadata-url = 'http://[::1]:8/a/'", &google),
            Some((Provider::Nscale, "http://[::1]:8/a".into()))
        );
    }

    #[test]
    fn unusable_settings_are_refused_with_the_cause() {
        for (text, cause) in [
            ("provider = 'google'", "gcp"),
            ("metadata-url = 'http://127.0.0.1:1'", "`cloud.provider` is not"),
            ("provider = 'gcp'\nmetadata-url = 'https://127.0.0.1'", "http://HOST"),
            ("provider = 'gcp'\nmetadata-url = 'http://127.0.0.1:x'", "http://HOST"),
            ("provider = 'gcp'\nmetadata-url = \"http://127.0.0.1/\\r\\nA: b\"", "http://HOST"),
            ("provider = 'gcp'\ninterval = '0s'", "cloud.interval"),
        ] {
            let error = parse::<Config>(text, "").and_then(|config| config.validate()).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{text}: {error:#}");
        }
    }
}
