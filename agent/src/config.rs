//! The agent's settings: one TOML table for each module that has any.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use topofleet_common::NodeName;

use crate::{cloud, counters, host, infiniband, limits::within, link, lldp, nvml, rdma};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// `None`: the host name.
    pub node_name: Option<NodeName>,
    pub link: link::Config,
    pub sysfs: rdma::Config,
    pub counters: counters::Config,
    pub nvml: nvml::Config,
    pub infiniband: infiniband::Config,
    pub lldp: lldp::Config,
    pub cloud: cloud::Config,
}

impl Config {
    /// Checks the probes' settings. The link checks its own.
    pub fn validate(&self) -> Result<()> {
        self.sysfs.validate()?;
        within("counters.interval", self.counters.interval, "100ms", "10m")?;
        within("nvml.interval", self.nvml.interval, "100ms", "1day")?;
        within("nvml.timeout", self.nvml.timeout, "100ms", "1h")?;
        within("lldp.timeout", self.lldp.timeout, "100ms", "1h")?;
        self.cloud.validate()?;
        self.infiniband.validate()
    }

    pub(crate) fn fabric(&self) -> infiniband::Fabric {
        infiniband::Fabric::new(self.infiniband.clone(), self.sysfs.root.clone())
    }

    pub(crate) fn prober(&self) -> nvml::Prober {
        nvml::Prober::new(self.nvml.clone(), self.link.state_dir.as_deref())
    }

    pub fn node_name(&self) -> Result<NodeName> {
        match &self.node_name {
            Some(name) => Ok(name.clone()),
            None => host::name().parse().context("the host name will not do; give --node-name"),
        }
    }

    /// [`Self::node_name`], unless it is the one that every node of an unfinished image has.
    pub(crate) fn enrolled_name(&self) -> Result<NodeName> {
        let node = self.node_name()?;
        ensure!(
            self.node_name.is_some() || node.key() != "localhost",
            "the host name is {node}, which names no node; set it, or give --node-name"
        );
        Ok(node)
    }
}
