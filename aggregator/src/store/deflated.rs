//! A source's data as it is stored: its JSON, gzipped, since a fabric's takes 2 KB for each node.

use std::io::{BufWriter, Read};

use anyhow::{Context, Result};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use rusqlite::{Connection, params, types::ValueRef};

use crate::core::{Content, SourceId};

/// Format 1 allows only text.
pub(super) const MIGRATION: &str = "
    ALTER TABLE sources RENAME TO plain_sources;
    CREATE TABLE sources (name TEXT PRIMARY KEY, value ANY NOT NULL) STRICT;
    INSERT INTO sources SELECT * FROM plain_sources;
    DROP TABLE plain_sources;
";

/// `None` removes the row.
pub(super) fn write(sql: &Connection, name: &str, content: Option<&Content>) -> Result<()> {
    let Some(content) = content else { return super::write::remove(sql, "sources", name) };
    let mut packer = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
    serde_json::to_writer(&mut packer, content)?;
    let packed = packer.into_inner().map_err(|error| error.into_error())?.finish()?;
    sql.prepare_cached("REPLACE INTO sources VALUES (?1, ?2)")?.execute(params![name, packed])?;
    Ok(())
}

pub(super) fn read(sql: &Connection) -> Result<Vec<(SourceId, Content)>> {
    let mut query = sql.prepare("SELECT name, value FROM sources")?;
    let rows = query.query_and_then([], |row| {
        let name = row.get_ref(0)?.as_str()?;
        let content = inflate(row.get_ref(1)?).with_context(|| format!("row {name} of sources"))?;
        Ok((name.parse()?, content))
    })?;
    rows.collect()
}

fn inflate(value: ValueRef<'_>) -> Result<Content> {
    // A row from format 1 is the JSON itself.
    let ValueRef::Blob(packed) = value else {
        return Ok(serde_json::from_slice(value.as_bytes()?)?);
    };
    let mut json = Vec::new();
    // As a JSON error, it counts as damage and not as a failure of the disk.
    GzDecoder::new(packed).read_to_end(&mut json).map_err(serde_json::Error::io)?;
    Ok(serde_json::from_slice(&json)?)
}

#[cfg(test)]
mod tests {
    use topofleet_common::cabling::{Cabling, Endpoint, Port};
    use topofleet_topology::SourceData;

    use super::*;
    use crate::store::{connect, is_damage};

    #[test]
    fn a_fabric_shrinks_and_reads_back_as_its_plain_json_does_and_damage_is_an_error() {
        let endpoints = vec![Endpoint::default(); 1000];
        let port_names = [(Port::of_name("swp1"), "swp1".into())].into();
        let cabling = Cabling { endpoints, port_names, ..Cabling::default() };
        let content = Content::from(SourceData::from(cabling));
        let plain = serde_json::to_string(&content).unwrap();
        let (sql, name) = (connect::in_memory().unwrap(), "ibnetdiscover:fabric.txt");
        let expected = [(name.parse().unwrap(), content.clone())];

        write(&sql, name, Some(&content)).unwrap();
        let mut stored: Vec<u8> =
            sql.query_row("SELECT value FROM sources", [], |row| row.get(0)).unwrap();
        assert!(stored.len() < plain.len() / 10);
        assert_eq!(read(&sql).unwrap(), expected);
        sql.execute("UPDATE sources SET value = ?1", [plain]).unwrap();
        assert_eq!(read(&sql).unwrap(), expected);
        stored[100..104].fill(0xff);
        sql.execute("UPDATE sources SET value = ?1", [stored]).unwrap();
        assert!(is_damage(&read(&sql).unwrap_err()));
    }
}
