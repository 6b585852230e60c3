//! Names for GUIDs: infiniband-diags' `0xGUID "host device"`, or a table.

use std::{collections::BTreeMap, io::Read};

use anyhow::{Context, Result, ensure};
use topofleet_common::{
    Guid, NodeName, SmolStr,
    text::{self, Limit, excerpt},
};

use super::{
    saved,
    sheet::Sheet,
    table::{self, Columns},
};

const COLUMNS: Columns<3> = Columns {
    headings: [
        &["portguid", "guid", "nodeguid", "hcaguid"],
        &[
            "hostname",
            "nodename",
            "host",
            "name",
            "nodedescription",
            "nodedesc",
            "node",
            "description",
        ],
        &["device", "hca", "adapter"],
    ],
    needed: 2,
};

/// The port and node GUIDs of eight adapters on each node of the largest cluster, twice over.
const MOST_GUIDS: usize = 1 << 21;

/// A file of only comments is an empty map. One with nothing in it is a failed export.
pub fn name_map(input: impl Read + Send) -> Result<BTreeMap<Guid, SmolStr>> {
    let sheet = Sheet::read(input, Limit::TABLE, &COLUMNS)?;
    ensure!(!sheet.text.trim().is_empty(), "it is empty");
    sheet.within(read(&sheet.text))
}

fn read(text: &str) -> Result<BTreeMap<Guid, SmolStr>> {
    let mut map = BTreeMap::<_, SmolStr>::new();
    let mut add = |guid: Guid, name: &str| {
        let known = map.entry(guid).or_insert_with(|| name.into());
        ensure!(known == name, "{guid} is named both {known:?} and {name:?}");
        ensure!(map.len() <= MOST_GUIDS, "it is over the limit of {MOST_GUIDS} GUIDs");
        Ok(())
    };
    let headings = COLUMNS.read(text, |_, [number, name, device]| {
        if number.is_empty() {
            return Ok(());
        }
        let guid = guid(number)
            .with_context(|| format!("{:?} is not a GUID (0x and hex digits)", excerpt(number)))?;
        ensure!(!name.is_empty() || device.is_empty(), "{guid} has a device and no host");
        let host = name.split(' ').next().filter(|_| !device.is_empty());
        host.map(str::parse::<NodeName>).transpose()?;
        let name = if device.is_empty() || name.contains(' ') {
            name.into()
        } else {
            format!("{name} {device}")
        };
        if name.is_empty() { Ok(()) } else { add(guid, &name) }
    })?;
    for (number, line) in saved::lines(text).take_while(|_| headings == 0) {
        let form = || {
            format!(
                "{:?} is not of the form 0xGUID \"host device\"; a table needs the headings guid and name",
                excerpt(line)
            )
        };
        let added =
            entry(&text::plain(line)).with_context(form).and_then(|(guid, name)| add(guid, &name));
        added.with_context(|| format!("line {number}"))?;
    }
    ensure!(headings == 0 || !map.is_empty(), "its table names no GUID");
    Ok(map)
}

/// Without its prefix, a short number could be decimal, or a spreadsheet's rounding.
fn guid(text: &str) -> Option<Guid> {
    let spelt_out = text.starts_with("0x") || text.starts_with("0X") || text.len() >= 16;
    text.trim_end_matches(':').parse().ok().filter(|_| spelt_out)
}

/// A GUID and one more cell, with the separator that follows the GUID.
fn entry(line: &str) -> Option<(Guid, String)> {
    let start = line.trim_start_matches('"');
    let (number, rest) = start.split_at(start.find([' ', '\t', ',', ';', '"'])?);
    let rest = rest.strip_prefix('"').filter(|_| start.len() < line.len()).unwrap_or(rest);
    let name = match rest.trim_start().as_bytes() {
        &[separator @ (b',' | b';'), ..] => match &table::cells(line, separator).ok()?[1..] {
            [name, others @ ..] if others.iter().all(String::is_empty) => name.clone(),
            _ => return None,
        },
        // infiniband-diags ignores what follows the quotes.
        [b'"', ..] => rest.trim_start().trim_start_matches('"').split_once('"')?.0.into(),
        _ => Some(rest.split(" #").next()?.trim())
            .filter(|name| !name.contains('\t'))?
            .trim_matches('\'')
            .into(),
    };
    Some((guid(number)?, name.trim().to_owned())).filter(|(_, name)| !name.is_empty())
}
