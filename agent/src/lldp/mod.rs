//! The switch behind each RoCE port, as lldpd has heard it.

mod heard;
mod interfaces;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
pub use heard::{Heard, parse, switch};
use serde::Deserialize;
use topofleet_common::{
    report::{ChassisId, Lldp, Neighbour, RdmaPort},
    service::command::{self, Limits},
};

use self::interfaces::Cable;
pub(crate) use self::interfaces::physical_interfaces;

/// A neighbour takes about 3 KiB, and a node with many virtual functions has hundreds.
const MOST_OUTPUT: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// Prints lldpd's neighbours as `json0` or `json`. Empty: LLDP is not used.
    pub command: Vec<String>,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        let command = ["lldpctl", "-f", "json0"].map(String::from).into();
        Self { command, timeout: Duration::from_secs(10) }
    }
}

/// One entry for each cable of the Ethernet ports that are up. Interfaces without RDMA, which is
/// most management links, are never looked at.
pub async fn neighbours(
    config: &Config,
    sysfs_root: &Path,
    ports: &[RdmaPort],
) -> (Vec<Neighbour>, Lldp) {
    let (mut neighbours, mut lldp) = (Vec::new(), Lldp::default());
    let cables = interfaces::cables(sysfs_root, ports);
    if cables.is_empty() || config.command.is_empty() {
        return (neighbours, lldp);
    }
    let heard = listen(config).await.map_err(|error| format!("{error:#}"));
    for Cable { port, interface, above, certain } in cables {
        let switch = |heard| switch(heard, std::iter::once(&interface).chain(&above));
        let switch = heard.as_deref().map_err(String::clone).and_then(switch);
        if let Ok(Heard { attachment, chassis_id: Some(id), .. }) = switch {
            let (interface, switch) = (interface.as_str().into(), attachment.switch);
            lldp.chassis.push(ChassisId { interface, switch, id: id.clone() });
        }
        if certain || switch.is_ok() {
            neighbours.push(Neighbour {
                device: port.device.clone(),
                port: port.port,
                interface: Some(interface.into()),
                attachment: switch.map(|heard| heard.attachment.clone()),
            });
        }
    }
    (neighbours, lldp)
}

async fn listen(config: &Config) -> Result<Vec<Heard>> {
    let limits = Limits { deadline: config.timeout, output: MOST_OUTPUT };
    let output = command::run(&mut command::from_words(&config.command)?, limits).await;
    let printed = output.and_then(command::Output::success).context("cannot ask lldpd")?;
    parse(&printed).with_context(|| format!("reading the output of {}", config.command[0]))
}

#[cfg(test)]
mod tests;
