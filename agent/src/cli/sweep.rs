//! `sweep`: every fabric that this node is on, once each, as one dump.

use std::{process::ExitCode, time::Instant};

use anyhow::{Result, bail, ensure};
use topofleet_common::{Guid, cabling::Cabling, ibnetdiscover};

use super::{note, print};
use crate::{Config, infiniband, rdma};

pub async fn run(config: &Config, device: Option<&str>) -> Result<ExitCode> {
    config.validate()?;
    let (fabric, rdma) = (config.fabric(), rdma::read(&config.sysfs).await);
    let chosen: Vec<_> = (rdma.ports.iter().filter(|port| infiniband::can_query(port)))
        .filter(|port| device.is_none_or(|device| port.device == device))
        .collect();
    let (owner, root) = (device.unwrap_or("this node"), config.sysfs.root.display());
    ensure!(!chosen.is_empty(), "{owner} has no InfiniBand data port that is up, going by {root}");

    let (mut all, mut errors) = (Cabling::default(), Vec::new());
    for port in chosen {
        let has = |guid: Guid| all.switches.iter().any(|switch| switch.guid == guid);
        if all.endpoints.iter().any(|endpoint| Some(endpoint.guid) == port.port_guid) {
            continue;
        }
        let start = Instant::now();
        match fabric.sweep_from(&rdma.ports, port, Vec::new()).await {
            // The same fabric again, in which an earlier sweep missed this port.
            Ok(result) if result.cabling.switches.iter().any(|switch| has(switch.guid)) => {}
            Ok(result) => {
                note(&infiniband::summary(port, &result, start.elapsed()));
                all.switches.extend(result.cabling.switches);
                all.endpoints.extend(result.cabling.endpoints);
                all.trunks.extend(result.cabling.trunks);
                all.partial |= result.cabling.partial;
            }
            Err(error) => errors.push((port, format!("{error:#}"))),
        }
    }
    if let (true, Some((_, error))) = (all.switches.is_empty(), errors.first()) {
        bail!("{error}");
    }
    for (port, error) in errors {
        if !all.endpoints.iter().any(|endpoint| Some(endpoint.guid) == port.port_guid) {
            note(&error);
            all.partial = true;
        }
    }
    print(|out| ibnetdiscover::write(&all, out))?;
    Ok(ExitCode::from(u8::from(all.partial)))
}
