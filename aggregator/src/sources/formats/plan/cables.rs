//! Collects the cables of a plan in any format, and leaves out those that no fabric shows.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::Regex;
use topofleet_common::text::excerpt;
use topofleet_topology::{CablingPlan, Network, PlanBuilder, WrittenEnd};

use crate::sources::formats::workbook::DATE;

/// Every cable of the largest cluster's three tiers.
const MOST_CABLES: usize = 1 << 21;
/// A node description has 64 bytes, and a host name 253.
const LONGEST_NAME: usize = 512;

/// What spreadsheets make of `1/3` and `1/17/2`: `3-Jan`, `1/17/2002`, `1/17/02`, `2002-01-17`,
/// `17.01.02`, or the day's number.
static DATES: LazyLock<Regex> = LazyLock::new(|| {
    let month = "(jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*";
    let forms = [
        format!(r"[0-9]{{1,2}}[-./ ]+{month}([-./ ]+[0-9]+)?"),
        format!(r"{month}[-./ ]+[0-9]{{1,4}}([-,./ ]+[0-9]+)?"),
        r"[0-9]{1,2}[-./][0-9]{1,2}[-./](0[0-9]|(19|20)[0-9]{2})".into(),
        r"(19|20)[0-9]{2}[-./][0-9]{1,2}[-./][0-9]{1,2}".into(),
        r"[34][0-9]{4}".into(),
    ];
    Regex::new(&format!("(?i)^({})([ T][0-9:]+.*)?$", forms.join("|"))).expect("a fixed pattern")
});

#[rustfmt::skip]
const SERVICE_PORTS: &[&str] = &[
    "mgmt", "mgt", "management", "oob", "bmc", "ipmi", "idrac", "ilo", "console", "serial", "ps", "pwr",
    "power", "outlet",
];

#[derive(Default)]
pub struct Cables {
    pub builder: PlanBuilder,
    /// An inventory also has ports such as `WAN`, which in a plan are mistakes.
    pub free_names: bool,
}

fn starts_with_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word)))
}

pub fn is_service_port(port: &str) -> bool {
    starts_with_any(port, SERVICE_PORTS)
}

/// `mlx5_0` for the port `gpu01 mlx5_0` of `gpu01`, and `17` for a spreadsheet's `17.0`.
fn own_part<'a>(device: &str, port: &'a str) -> &'a str {
    let short = |name: &'_ str| name.find(['.', ' ']).unwrap_or(name.len());
    match port.split_once(' ') {
        _ if port.eq_ignore_ascii_case(device) && device.contains(' ') => "1",
        Some((first, rest))
            if first[..short(first)].eq_ignore_ascii_case(&device[..short(device)]) =>
        {
            rest.trim_start()
        }
        _ => port.strip_suffix(".0").filter(|it| it.parse::<u8>().is_ok()).unwrap_or(port),
    }
}

impl Cables {
    pub fn leave_out(&mut self) {
        self.builder.plan.left_out += 1;
    }

    pub fn add(
        &mut self,
        mut ends: [WrittenEnd; 2],
        network: Option<Network>,
        row: usize,
    ) -> Result<()> {
        for end in &mut ends {
            // `="1/17/2"` is how a CSV keeps a spreadsheet from making a date.
            for text in [&mut end.device, &mut end.port, &mut end.rack, &mut end.unit] {
                *text = (*text).strip_prefix("=\"").unwrap_or(*text);
            }
            end.port = own_part(end.device, end.port);
            end.unit = end.unit.strip_suffix(".0").unwrap_or(end.unit);
            for text in [&mut end.rack, &mut end.unit] {
                *text = if *text == DATE { "" } else { excerpt(text) };
            }
        }
        // A name that the plan already has was checked when it was added.
        let found = ends.each_ref().map(|end| self.builder.find(end));
        if found.contains(&None) {
            if ends.iter().any(|end| is_service_port(end.port)) {
                return Ok(());
            } else if ends.iter().any(|end| self.is_on_a_panel(end)) {
                self.leave_out();
                return Ok(());
            }
            let mut new = ends.iter().zip(found).filter(|(_, found)| found.is_none());
            new.try_for_each(|(end, _)| self.check_names(end))?;
        }
        let cables = self.builder.plan.cables.len();
        ensure!(cables < MOST_CABLES, "it is over the limit of {MOST_CABLES} cables");
        self.builder.add_found(ends, found, network, row);
        Ok(())
    }

    /// An inventory's table does not say what kind a port is, so names must.
    fn is_on_a_panel(&self, end: &WrittenEnd) -> bool {
        let device = end.device.to_ascii_lowercase();
        let is_numbered = end.port.trim_start_matches("Port").trim_start().parse::<u16>().is_ok();
        let is_panel = |word: &str| {
            word.starts_with("patch")
                || word.ends_with("panel")
                || (self.free_names && is_numbered && matches!(word, "pp" | "odf"))
        };
        starts_with_any(end.port, &["front", "rear"])
            || device.split(|it: char| !it.is_ascii_alphabetic()).any(is_panel)
    }

    fn check_names(&self, &WrittenEnd { device, port, .. }: &WrittenEnd) -> Result<()> {
        let (name, label) = (excerpt(device), excerpt(port));
        ensure!(
            device.len().max(port.len()) <= LONGEST_NAME,
            "{name:?} or its port is over the limit of {LONGEST_NAME} bytes"
        );
        ensure!(
            !device.is_empty(),
            "the port {label:?} has no device; if cells are merged, fill each of them"
        );
        ensure!(!port.is_empty(), "{name:?} has no port");
        ensure!(
            !(device.contains('\u{fffd}') || port.contains('\u{fffd}')),
            "{name:?} or its port is not in UTF-8; save the file as CSV UTF-8"
        );
        if let Some(text) = [device, port].into_iter().find(|text| text.starts_with('#')) {
            bail!("{:?} is a spreadsheet's error, and no name", excerpt(text));
        }
        ensure!(
            device != DATE && port != DATE && !DATES.is_match(port),
            "a spreadsheet has made a date of {name}'s name or port, {label:?}; format the column as text, and enter it again"
        );
        let has_number = port.contains(|it: char| it.is_ascii_digit());
        ensure!(has_number || self.free_names, "{label:?} on {name} is no port");
        Ok(())
    }

    pub fn finish(self) -> Result<CablingPlan> {
        let plan = self.builder.plan;
        ensure!(
            plan.left_out == 0 || !plan.cables.is_empty(),
            "each of its cables ends at a patch panel or a breakout; list each link from port to port"
        );
        ensure!(!plan.cables.is_empty() || !plan.hca_names.is_empty(), "it lists no data cable");
        Ok(plan)
    }
}
