//! `topofleet switch`.

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use topofleet_topology::wording::counted;

use super::{
    client::Common,
    findings,
    screen::{BOLD, PLAIN, Screen, brief, or_dash, style},
};
use crate::api::model::{Health, Switch};

#[derive(Debug, clap::Args)]
pub struct One {
    /// Its name in any case, or its GUID
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    /// Print only the nodes that depend on it, for scontrol or pdsh
    #[arg(long, conflicts_with = "json")]
    hostlist: bool,
    #[command(flatten)]
    common: Common,
}

impl One {
    pub fn run(self) -> Result<()> {
        // A switch's name is any text.
        let name = utf8_percent_encode(&self.name, NON_ALPHANUMERIC);
        let switch: Switch = self.common.connect()?.get(&format!("switches/{name}"), &())?;
        self.common.print(&switch, |screen, switch| match self.hostlist {
            true if switch.nodes.is_empty() => eprintln!("No node depends on it."),
            true => screen.line(PLAIN, &switch.hostlist),
            false => describe(screen, switch),
        })
    }
}

fn describe(screen: &mut Screen, switch: &Switch) {
    let (health, state, label, verb) = match switch.up {
        true => (Health::Ok, "up", "If off", "would lose"),
        false => (Health::Critical, "not on the fabric", "Lost", "lost"),
    };
    screen.put(BOLD, format!("{}: ", switch.name)).line(style(health), state);
    screen.gap();
    if let Some(guid) = &switch.guid {
        screen.fact("GUID", PLAIN, guid);
    }
    let place = match (&switch.group, switch.tier) {
        (Some(group), Some(0)) => format!("{group}, as a leaf"),
        (Some(group), Some(tier)) => format!("{group}, {} above the leaves", counted(tier, "tier")),
        _ => "none: it is not in the tree".into(),
    };
    screen.fact("Group", PLAIN, place);
    match switch.nodes.len() {
        0 => screen.fact("Nodes", PLAIN, "none of those that are scheduled depends on it"),
        count => screen.fact("Nodes", PLAIN, format!("{count}: {}", brief(&switch.hostlist))),
    }
    for (at, loss) in switch.losses.iter().enumerate() {
        let tone = if loss.cut_off { style(Health::Critical) } else { PLAIN };
        let text = format!("{} {verb} {}", brief(&loss.hostlist), loss.what);
        screen.fact(if at == 0 { label } else { "" }, tone, text);
    }
    if switch.lost_switch_cables > 0 {
        let lost = counted(switch.lost_switch_cables, "cable");
        screen.fact("Missing", style(Health::Warning), format!("{lost} to other switches"));
    }
    if !switch.cables.is_empty() {
        let rows = switch.cables.iter().map(|cable| {
            let row = [
                cable.port.clone(),
                cable.leads.clone(),
                cable.far.device.clone(),
                or_dash(Some(&cable.far.port).filter(|port| !port.is_empty())),
                if cable.up { or_dash(cable.rate.as_ref()) } else { "no link".into() },
            ];
            (if cable.up { PLAIN } else { style(Health::Warning) }, row)
        });
        screen.gap();
        screen.table(["PORT", "LEADS", "TO", "ITS PORT", "RATE"], rows);
    }
    screen.gap();
    switch.findings.iter().for_each(|finding| findings::describe(screen, finding));
}
