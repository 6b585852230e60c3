//! A sign-off for a terminal, a spreadsheet or paper.

mod page;

use anyhow::Result;
use topofleet_topology::wording::counted;

use super::{
    client::Common,
    screen::{BOLD, FAINT, PLAIN, Screen, print_bytes, style},
    work_order,
};
use crate::api::model::{GroupSignoff, Health, Signoff, UplinkCapacity, UplinkComparison};

/// Of one rack in a terminal. The work order has them all.
const MOST_FAILURES: usize = 5;

const RACK_COLUMNS: [&str; 10] =
    ["Rack", "Result", "Size", "Nodes", "GPUs", "NVLink", "Rails", "Uplinks", "Plan", "Counters"];
const UPLINK_COLUMNS: [&str; 7] =
    ["Group", "Tier", "Cables", "Gbit/s", "Peers' cables", "Peers' Gbit/s", "Share"];
const UNCHECKED: &str = "A dash is a check that the evidence does not cover.";

#[derive(Debug, clap::Args)]
#[group(id = "signoff_form", multiple = false, conflicts_with = "json")]
pub struct Form {
    /// Print the work order as CSV
    #[arg(long)]
    csv: bool,
    /// Print the results and the work order as a page for paper
    #[arg(long)]
    html: bool,
    /// Print only the nodes that are ready
    #[arg(long)]
    hostlist: bool,
}

impl Form {
    pub fn print(&self, common: &Common, signoff: &Signoff) -> Result<()> {
        if self.csv {
            work_order::print_tasks(&signoff.work)
        } else if self.html {
            print_bytes(page::html(signoff)?.as_bytes())
        } else if self.hostlist {
            let end = if signoff.ready.is_empty() { "" } else { "\n" };
            print_bytes(format!("{}{end}", signoff.ready_hostlist).as_bytes())
        } else {
            common.print(signoff, describe)
        }
    }
}

fn describe(screen: &mut Screen, signoff: &Signoff) {
    let tone = |pass: bool| if pass { PLAIN } else { style(Health::Warning) };
    let rows = signoff.groups.iter().map(|group| (tone(group.pass), rack_row(group)));
    screen.table(RACK_COLUMNS.map(str::to_uppercase).each_ref().map(String::as_str), rows);
    if has_unchecked(signoff) {
        screen.line(FAINT, UNCHECKED);
    }
    screen.gap();
    if !signoff.uplinks.is_empty() {
        let rows = signoff
            .uplinks
            .iter()
            .map(|it| (tone(share(it).is_none_or(|it| it >= 100)), uplink_row(it)));
        screen.table(UPLINK_COLUMNS.map(str::to_uppercase).each_ref().map(String::as_str), rows);
        screen.gap();
    }
    let failed = signoff.groups.iter().map(|group| (&*group.name, &group.failures));
    let failed = failed.chain([("Elsewhere", &signoff.elsewhere)]);
    // A fault above the leaves fails every rack beneath it.
    let mut told = foldhash::HashSet::default();
    for (name, failures) in failed {
        let news = Vec::from_iter(failures.iter().filter(|failure| told.insert(&failure.message)));
        if news.is_empty() {
            continue;
        }
        screen.line(BOLD, name);
        for failure in news.iter().take(MOST_FAILURES) {
            let check = failure.check.as_deref().unwrap_or_default();
            screen.put(FAINT, format!("  {check:<9}")).line(PLAIN, &failure.message);
        }
        if news.len() > MOST_FAILURES {
            screen.line(FAINT, format!("  and {} more", news.len() - MOST_FAILURES));
        }
        screen.gap();
    }
    screen.fact(
        "Ready",
        PLAIN,
        if signoff.ready.is_empty() { "none" } else { &signoff.ready_hostlist },
    );
    if !signoff.work.is_empty() {
        let steps = counted(signoff.work.len(), "step");
        screen.fact("Work", PLAIN, format!("{steps}, which --csv and --html list"));
    }
    let health = if signoff.pass { Health::Ok } else { Health::Warning };
    screen.line(style(health).bold(), summary(signoff));
}

fn summary(signoff: &Signoff) -> String {
    let racks = signoff.groups.iter().filter(|group| group.name != topofleet_topology::UNPLACED);
    let passed = racks.clone().filter(|group| group.pass).count();
    let nodes = signoff.groups.iter().map(|group| group.nodes.len()).sum();
    let elsewhere = match signoff.elsewhere.len() {
        0 => String::new(),
        faults => format!(", {} elsewhere", counted(faults, "fault")),
    };
    format!(
        "{}: {passed} of {} passed, {} of {} ready{elsewhere}",
        if signoff.pass { "PASS" } else { "FAIL" },
        counted(racks.count(), "rack"),
        signoff.ready.len(),
        counted(nodes, "node"),
    )
}

fn has_unchecked(signoff: &Signoff) -> bool {
    signoff.groups.iter().flat_map(|group| &group.checks).any(|check| check.pass.is_none())
}

fn rack_row(group: &GroupSignoff) -> [String; RACK_COLUMNS.len()] {
    let word = |pass: Option<bool>| pass.map_or("-", |pass| if pass { "pass" } else { "FAIL" });
    RACK_COLUMNS.map(|column| match column {
        "Rack" => group.name.clone(),
        "Result" => word(Some(group.pass)).into(),
        "Size" => group.nodes.len().to_string(),
        _ => {
            let check = group.checks.iter().find(|check| check.name.eq_ignore_ascii_case(column));
            word(check.and_then(|check| check.pass)).into()
        }
    })
}

/// Its percentage of its peers' bandwidth, or of their cables where rates are not known.
fn share(UplinkComparison { own, peers, .. }: &UplinkComparison) -> Option<u64> {
    let peers = peers.as_ref()?;
    let (own, peers) = own.gbps.zip(peers.gbps).unwrap_or((own.cables as u64, peers.cables as u64));
    (own * 100).checked_div(peers)
}

fn uplink_row(group: &UplinkComparison) -> [String; UPLINK_COLUMNS.len()] {
    let cells = |it: Option<&UplinkCapacity>| {
        [it.map(|it| it.cables as u64), it.and_then(|it| it.gbps)].map(super::screen::or_dash)
    };
    let ([cables, gbps], [peers_cables, peers_gbps]) =
        (cells(Some(&group.own)), cells(group.peers.as_ref()));
    let tier = ["leaf", "pod"].get(group.tier).map_or(group.tier.to_string(), |&word| word.into());
    let share = super::screen::or_dash(share(group).map(|share| format!("{share}%")));
    [group.group.clone(), tier, cables, gbps, peers_cables, peers_gbps, share]
}
