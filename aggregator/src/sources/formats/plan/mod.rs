//! Cabling plans, told apart by their content.

mod cables;
mod columns;
mod dot;
mod saved_json;
mod sheets;
mod topo;

use std::io::Read;

use anyhow::{Result, bail, ensure};
use topofleet_common::{fabric, text::Limit};
use topofleet_topology::{CablingPlan, Evidence, Source, SourceData};

pub(super) use self::{
    cables::{Cables, is_service_port},
    sheets::network,
};
use super::sheet::Sheet;

const NO_HEADINGS: &str =
    "headings for a device and a port at each end, such as A-Node, A-Port, Z-Node and Z-Port";

/// `allow_partial` is for a view of a fabric that is cut short.
pub fn read(input: impl Read + Send, allow_partial: bool) -> Result<CablingPlan> {
    let sheets = Sheet::all(input, Limit::LARGEST)?;
    ensure!(sheets.iter().any(|sheet| !sheet.text.trim().is_empty()), "it is empty");
    let [Sheet { text, name: None }] = &sheets[..] else {
        let none =
            || anyhow::anyhow!("none of its sheets ({}) has {NO_HEADINGS}", Sheet::names(&sheets));
        return sheets::read(&sheets)?.ok_or_else(none);
    };
    // Enough for any title, licence or list of nodes above the first cable.
    let head = &text[..text.floor_char_boundary(1 << 18)];
    if saved_json::opens(head) {
        saved_json::read(text)
    } else if dot::opens(head) {
        dot::read(text)
    } else if let Some(plan) = sheets::read(&sheets)? {
        Ok(plan)
    } else if topo::opens(head) {
        topo::read(text)
    } else {
        match fabric::read(text.as_bytes(), allow_partial) {
            Ok(cabling) => snapshot(cabling.into()),
            Err(fabric::Error::OtherKind { line, text }) => bail!(
                "it is no .topo or .dot file and no view of a fabric, and as a sheet it needs {NO_HEADINGS}; line {line} is {text:?}"
            ),
            Err(error) => Err(error.into()),
        }
    }
}

fn snapshot(data: SourceData) -> Result<CablingPlan> {
    let source = Source { data: data.into(), ..Source::default() };
    snapshot_of(&Evidence { sources: [(String::new(), source)].into(), ..Evidence::default() })
}

fn snapshot_of(evidence: &Evidence) -> Result<CablingPlan> {
    let plan = CablingPlan::of_snapshot(evidence);
    ensure!(!plan.cables.is_empty(), "it shows no cable with its ports");
    Ok(plan)
}
