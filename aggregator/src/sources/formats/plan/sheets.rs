//! Point-to-point sheets: a site's own, the Cable Validation Tool's, UFM's NDT, and NetBox's exports.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use topofleet_common::{SmolStr, text::excerpt};
use topofleet_topology::{CablingPlan, Network, Position, Role, WrittenEnd};

use super::{
    Cables,
    columns::{self, COLUMNS, FIELDS, HOLDERS},
};
use crate::sources::formats::{saved::has_digit, sheet::Sheet, table::Headings};

/// In place of an end, on a row that is no cable.
const UNUSED: &[&str] =
    &["", "n/a", "na", "none", "spare", "unused", "reserved", "empty", "tbd", "total"];
/// The states of a cable that is not meant to be there.
#[rustfmt::skip]
const GONE: &[&str] =
    &["disabled", "decommissioning", "decommissioned", "removed", "deleted", "retired", "cancelled", "canceled"];

/// What a plan calls a host's port, and its RDMA device.
const HCA_NAMES: [&[&str]; 2] = [
    &["port", "hostport", "customnicname", "nicname", "interface", "physicalport"],
    &["hcaname", "rdmaname", "rdmadevice"],
];
/// A workbook's own names for ports.
const ALIASES: [&[&str]; 2] = [&["alias", "portalias"], &["port", "portname"]];
const POSITIONS: [&[&str]; 3] = [
    &["nodename", "node", "devicename", "device", "hostname", "name"],
    &["rack", "rackname"],
    &["unit", "u", "ru", "rackunit", "position"],
];

/// `None` if no sheet is part of a plan.
pub fn read(sheets: &[Sheet]) -> Result<Option<CablingPlan>> {
    let mut cables = Cables::default();
    let (mut others, mut first_error) = (Vec::new(), None);
    for sheet in sheets {
        match sheet.within(Headings::arranged(&sheet.text, columns::arrange)) {
            Ok(Some(headings)) => sheet.within(links(sheet, &headings, &mut cables))?,
            Ok(None) => others.push(sheet),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    // A sheet that nearly lists cables would leave them unchecked.
    first_error.map_or(Ok(()), Err)?;
    let has_links = others.len() < sheets.len();
    for sheet in others {
        let names = pairs(sheet, HCA_NAMES)?;
        let names = names.into_iter().map(|(port, name)| (port.to_ascii_lowercase().into(), name));
        cables.builder.plan.hca_names.extend(names);
        if has_links {
            let aliases = pairs(sheet, ALIASES)?;
            for port in &mut cables.builder.plan.ports {
                *port = aliases.get(port).unwrap_or(port).clone();
            }
            let mut positions = Vec::new();
            side_table(sheet, POSITIONS, |[name, rack, unit]| {
                positions.push((name.into(), Position { rack: rack.into(), unit: unit.into() }));
            })?;
            cables.builder.locate(positions);
        }
    }
    let is_plan = has_links || !cables.builder.plan.hca_names.is_empty();
    is_plan.then(|| cables.finish()).transpose()
}

/// The rows of a table that has the first two of these columns, if the sheet is one.
fn side_table<const N: usize>(
    sheet: &Sheet,
    names: [&[&str]; N],
    mut take: impl FnMut([&str; N]),
) -> Result<()> {
    let arrange = |keys: &[String]| {
        let place =
            |names: &[&str]| names.iter().find_map(|it| keys.iter().position(|key| key == it));
        Ok(Some(names.map(place)).filter(|places| places[0].is_some() && places[1].is_some()))
    };
    let Some(headings) = Headings::arranged(&sheet.text, arrange)? else { return Ok(()) };
    sheet.within(headings.read(&sheet.text, |_, cells| {
        if !cells[0].is_empty() && !cells[1].is_empty() {
            take(cells.map(excerpt));
        }
        Ok(())
    }))
}

/// A name with several meanings, as for several models, is left for the fabric to settle.
fn pairs(sheet: &Sheet, names: [&[&str]; 2]) -> Result<BTreeMap<SmolStr, SmolStr>> {
    let mut all = BTreeMap::<SmolStr, Option<SmolStr>>::new();
    side_table(sheet, names, |[name, meaning]| {
        let known = all.entry(name.into()).or_insert_with(|| Some(meaning.into()));
        known.take_if(|known| known != meaning);
    })?;
    Ok(all.into_iter().filter_map(|(name, meaning)| Some((name, meaning?))).collect())
}

fn has_any(text: &str, words: &[&str]) -> bool {
    let has = |word: &&str| {
        text.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    !text.is_empty() && words.iter().any(has)
}

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn links(sheet: &Sheet, headings: &Headings<COLUMNS>, cables: &mut Cables) -> Result<()> {
    cables.builder.begin(match &sheet.name {
        Some(name) => format!("sheet {name:?}, line"),
        None => "line".into(),
    });
    cables.free_names = has_any(&headings.key(1), &["termination", "side"]);
    let is_inventory = has_any(&headings.key(1), &["termination"]);
    headings.read(&sheet.text, |number, cells| {
        let joined = [0, 1].map(|side| {
            let (holder, port) = (cells[HOLDERS + side], cells[side * FIELDS + 1]);
            (matches!(port, "1" | "2") && has_digit(holder)).then(|| format!("{holder}/{port}"))
        });
        let mut cells: [&str; COLUMNS] = cells;
        for (side, port) in joined.iter().enumerate() {
            if let Some(port) = port {
                cells[side * FIELDS + 1] = port;
            }
        }
        let [protocol, kind, state] = [0, 1, 2].map(|at| cells[2 * FIELDS + at]);
        let [a, z] = [&cells[..FIELDS], &cells[FIELDS..2 * FIELDS]];
        // In an inventory, a circuit or a power feed has no device.
        let is_unused = |end: &[&str]| {
            end[..2].iter().all(|it| is_any(it, UNUSED)) || (is_inventory && end[0].is_empty())
        };
        let is_other =
            |text: &str| has_any(text, &["power", "console", "nvlink", "management", "mgmt"]);
        let is_off = is_any(state, GONE);
        if is_unused(a) || is_unused(z) || is_off || is_other(protocol) || is_other(kind) {
            return Ok(());
        }
        // NetBox's types, where the other layouts say host or switch.
        match [a[4], z[4]].into_iter().find(|it| it.contains('.') && !it.ends_with(".interface")) {
            Some(other) if has_any(other, &["frontport", "rearport"]) => cables.leave_out(),
            Some(other) if has_any(other, &["dcim.", "circuits."]) => {}
            _ => add(cables, [a, z], network(protocol).or(network(kind)), number)?,
        }
        Ok(())
    })
}

pub fn network(text: &str) -> Option<Network> {
    if is_any(text, &["ib"]) || has_any(text, &["infiniband"]) {
        return Some(Network::InfiniBand);
    }
    has_any(text, &["eth", "roce", "base-", "cat5", "cat6"]).then_some(Network::Ethernet)
}

fn end<'a>(cells: &[&'a str]) -> WrittenEnd<'a> {
    let role = match cells[4] {
        text if is_any(text, &["host", "server", "hca"]) => Some(Role::Host),
        text if is_any(text, &["switch", "leaf", "spine", "core"]) => Some(Role::Switch),
        _ => None,
    };
    WrittenEnd {
        device: cells[0],
        port: cells[1],
        rack: cells[2],
        unit: cells[3],
        role,
        guid: None,
    }
}

/// NetBox joins the terminations of a twin cable with commas, in the same order at both ends.
fn add(
    cables: &mut Cables,
    cells: [&[&str]; 2],
    network: Option<Network>,
    row: usize,
) -> Result<()> {
    let ends = cells.map(end);
    if !ends.iter().any(|end| end.port.contains(',')) {
        return cables.add(ends, network, row);
    }
    let parts = |text| str::split(text, ',').map(str::trim).collect::<Vec<_>>();
    let (ports, devices) = (ends.map(|end| parts(end.port)), ends.map(|end| parts(end.device)));
    let count = ports[0].len();
    if ports[1].len() != count || devices.iter().any(|it| it.len() != 1 && it.len() != count) {
        ensure!(
            cables.free_names,
            "its two ends list different numbers of ports; give each cable a row"
        );
        cables.leave_out();
        return Ok(());
    }
    (0..count).try_for_each(|at| {
        let ends = [0, 1].map(|side| {
            let device = devices[side].get(at).unwrap_or(&devices[side][0]);
            WrittenEnd { device, port: ports[side][at], ..ends[side] }
        });
        cables.add(ends, network, row)
    })
}
