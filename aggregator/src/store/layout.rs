//! The ledger's layout, as rows of `singles`: one for each of its parts, and one for the rest.

use anyhow::{Context, Result};
use rusqlite::Connection;
use topofleet_topology::Layout;

use super::write::put;

const REST: &str = "layout";
const PART: &str = "layout:";

pub(super) fn write(sql: &Connection, old: &Layout, new: &Layout) -> Result<()> {
    for (name, part) in new.parts_changed_since(old) {
        put(sql, "singles", &format!("{PART}{name}"), part.as_ref())?;
    }
    let rest = new.without_parts();
    if rest != old.without_parts() {
        put(sql, "singles", REST, Some(&rest))?;
    }
    Ok(())
}

/// Format 1 has the whole layout in the one row.
pub(super) fn read(sql: &Connection) -> Result<Layout> {
    // The rest comes first, since its name starts the others'.
    let query =
        "SELECT name, value FROM singles WHERE name = ?1 OR name GLOB ?2 || '*' ORDER BY name";
    let (mut query, mut layout) = (sql.prepare(query)?, Layout::default());
    let mut rows = query.query([REST, PART])?;
    while let Some(row) = rows.next()? {
        let (name, json) = (row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_bytes()?);
        let read = match name {
            REST => serde_json::from_slice(json).map(|rest| layout = rest),
            _ => serde_json::from_slice(json).map(|part| layout.add(part)),
        };
        read.with_context(|| format!("row {name} of singles"))?;
    }
    Ok(layout)
}

/// Splits the one row of format 1.
pub(super) fn split(sql: &Connection) -> Result<()> {
    let layout = read(sql)?;
    sql.execute("DELETE FROM singles WHERE name = ?1", [REST])?;
    write(sql, &Layout::default(), &layout)
}
