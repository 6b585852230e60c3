//! Builds cabling for sources that know switches, hosts and ports by name.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use topofleet_common::{
    Guid, Rate,
    cabling::{Cabling, Endpoint, Switch, SwitchPort, Trunk},
    ethernet::switch_guid,
};

/// A cable that is given twice, or from both ends, is kept once.
#[derive(Default)]
pub(super) struct Builder {
    cabling: Cabling,
    switches: HashMap<Guid, usize>,
    trunks: HashSet<[SwitchPort; 2]>,
    endpoints: HashSet<(Guid, SwitchPort)>,
}

impl Builder {
    /// A switch is known by its name without the domain, as agents hear it over LLDP, unless it has
    /// a `guid` of its own.
    pub fn port(&mut self, switch: &str, guid: Option<Guid>, port: &str) -> Result<SwitchPort> {
        let (switch, port) = (switch.trim(), port.trim());
        ensure!(!switch.is_empty(), "a switch has no name");
        let guid = guid.unwrap_or_else(|| switch_guid(switch));
        let switches = &mut self.cabling.switches;
        let at = *self.switches.entry(guid).or_insert_with(|| {
            switches.push(Switch { guid, description: switch.into(), ..Switch::default() });
            switches.len() - 1
        });
        let known = &switches[at].description;
        ensure!(
            known.eq_ignore_ascii_case(switch) || !known.contains('.') || !switch.contains('.'),
            "switches {known:?} and {switch:?} cannot be told apart: what follows a dot does not count"
        );
        Ok(SwitchPort { switch: guid, port: self.cabling.named_port(port) })
    }

    pub fn trunk(&mut self, mut ends: [SwitchPort; 2], rate: Rate) {
        ends.sort();
        if self.trunks.insert(ends) {
            self.cabling.trunks.push(Trunk { ends, rate });
        }
    }

    /// `interface` is empty where the source names none.
    pub fn endpoint(
        &mut self,
        host: &str,
        interface: &str,
        guid: Option<Guid>,
        attached: SwitchPort,
        rate: Rate,
    ) {
        let guid = guid.unwrap_or_else(|| Guid::of_interface(host, interface));
        if self.endpoints.insert((guid, attached)) {
            let description = format!("{host} {interface}").trim_end().into();
            let cabled = Endpoint { port: 1, attached, rate, ..Endpoint::default() };
            self.cabling.endpoints.push(Endpoint { guid, node_guid: guid, description, ..cabled });
        }
    }

    pub fn finish(self) -> Cabling {
        self.cabling
    }
}
