//! Rows of the database as bytes: the form of a checkpoint, in the state folder and in etcd, and of
//! the changes that follow one.
//!
//! It is gzipped lines of JSON, so two that are put end to end read as one. Each table's first
//! column is its key.

use std::io::{BufRead, BufReader, BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, bufread::MultiGzDecoder, write::GzEncoder};
use rusqlite::{Connection, Row, params_from_iter, types::Value};
use serde::{Deserialize, Serialize};

use super::FORMAT;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Format(i32),
    Put(String, Vec<Cell>),
    Delete(String, Cell),
    /// State that is kept outside the database.
    Beside(String),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Cell {
    Integer(i64),
    Text(String),
    Blob { base64: String },
    Null,
}

impl Cell {
    fn of(row: &Row<'_>, column: usize) -> Result<Self> {
        Ok(match row.get(column)? {
            Value::Integer(number) => Self::Integer(number),
            Value::Text(text) => Self::Text(text),
            Value::Blob(bytes) => Self::Blob { base64: BASE64_STANDARD.encode(bytes) },
            Value::Null => Self::Null,
            Value::Real(_) => bail!("no table holds fractions"),
        })
    }

    fn into_value(self) -> Result<Value> {
        Ok(match self {
            Self::Integer(number) => number.into(),
            Self::Text(text) => text.into(),
            Self::Blob { base64 } => BASE64_STANDARD.decode(base64)?.into(),
            Self::Null => Value::Null,
        })
    }
}

struct Encoder(BufWriter<GzEncoder<Vec<u8>>>);

impl Encoder {
    fn new() -> Result<Self> {
        let mut encoder = Self(BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast())));
        encoder.line(&Line::Format(FORMAT))?;
        Ok(encoder)
    }

    fn line(&mut self, line: &Line) -> Result<()> {
        serde_json::to_writer(&mut self.0, line)?;
        Ok(self.0.write_all(b"\n")?)
    }

    fn rows(&mut self, sql: &Connection, table: &str, condition: &str) -> Result<()> {
        let mut query = sql.prepare_cached(&format!("SELECT * FROM main.{table} {condition}"))?;
        let columns = query.column_count();
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let cells = (0..columns).map(|column| Cell::of(row, column));
            self.line(&Line::Put(table.into(), cells.collect::<Result<_>>()?))?;
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<u8>> {
        Ok(self.0.into_inner().map_err(|error| error.into_error())?.finish()?)
    }
}

/// Each table's name, and its key's.
fn tables(sql: &Connection) -> Result<Vec<(String, String)>> {
    let mut query = sql.prepare_cached(
        "SELECT t.name, c.name FROM main.sqlite_schema t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' AND c.cid = 0",
    )?;
    Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}

pub(super) fn whole(sql: &Connection) -> Result<Vec<u8>> {
    let mut encoder = Encoder::new()?;
    for (table, _) in tables(sql)? {
        encoder.rows(sql, &table, "")?;
    }
    encoder.finish()
}

/// Text that travels with the rows, and that [`apply`] hands back.
pub fn beside(text: String) -> Result<Vec<u8>> {
    let mut encoder = Encoder::new()?;
    encoder.line(&Line::Beside(text))?;
    encoder.finish()
}

const WRITES: [(&str, &str); 3] = [("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old")];

/// Notes the key of each row that this connection writes from now on, for [`changed`].
pub(super) fn track(sql: &Connection) -> Result<()> {
    untrack(sql)?;
    sql.execute_batch("PRAGMA temp_store = MEMORY; CREATE TEMP TABLE changed_rows (place, key)")?;
    for (table, key) in tables(sql)? {
        for (write, row) in WRITES {
            sql.execute_batch(&format!(
                "CREATE TEMP TRIGGER {table}_{write} AFTER {write} ON main.{table}
                 BEGIN INSERT INTO changed_rows VALUES ('{table}', {row}.{key}); END"
            ))?;
        }
    }
    Ok(())
}

pub(super) fn untrack(sql: &Connection) -> Result<()> {
    for (table, _) in tables(sql)? {
        for (write, _) in WRITES {
            sql.execute_batch(&format!("DROP TRIGGER IF EXISTS temp.{table}_{write}"))?;
        }
    }
    Ok(sql.execute_batch("DROP TABLE IF EXISTS temp.changed_rows")?)
}

/// The rows that were written since [`forget_changes`]. No bytes if there are none.
pub(super) fn changed(sql: &Connection) -> Result<Vec<u8>> {
    if !sql.prepare_cached("SELECT 1 FROM changed_rows")?.exists([])? {
        return Ok(Vec::new());
    }
    let mut encoder = Encoder::new()?;
    for (table, key) in tables(sql)? {
        let keys = format!("SELECT DISTINCT key FROM changed_rows c WHERE place = '{table}'");
        let present = format!("SELECT 1 FROM main.{table} t WHERE t.{key} = c.key");
        let mut gone = sql.prepare_cached(&format!("{keys} AND NOT EXISTS ({present})"))?;
        for key in gone.query_and_then([], |row| Cell::of(row, 0))? {
            encoder.line(&Line::Delete(table.clone(), key?))?;
        }
        encoder.rows(sql, &table, &format!("WHERE {key} IN ({keys})"))?;
    }
    encoder.finish()
}

pub(super) fn forget_changes(sql: &Connection) -> Result<()> {
    Ok(sql.execute_batch("DELETE FROM changed_rows")?)
}

pub(super) fn clear(sql: &Connection) -> Result<()> {
    let all: String = tables(sql)?.iter().map(|(it, _)| format!("DELETE FROM {it};")).collect();
    Ok(sql.execute_batch(&all)?)
}

/// Returns what travelled beside the rows. The caller's transaction undoes a failure.
pub(super) fn apply(sql: &Connection, bytes: &[u8]) -> Result<Vec<String>> {
    let (tables, mut beside) = (tables(sql)?, Vec::new());
    let key_of = |table: &str| {
        let known = tables.iter().find(|(name, _)| name == table).map(|(_, key)| key);
        known.with_context(|| format!("the table {table} is from a newer topofleet; upgrade"))
    };
    for line in BufReader::new(MultiGzDecoder::new(bytes)).lines() {
        match serde_json::from_str(&line?)? {
            Line::Format(format) => {
                ensure!(format <= FORMAT, "format {format} is from a newer topofleet; upgrade");
            }
            Line::Put(table, cells) => {
                key_of(&table)?;
                let places = vec!["?"; cells.len()].join(",");
                let values = cells.into_iter().map(Cell::into_value).collect::<Result<Vec<_>>>()?;
                sql.prepare_cached(&format!("REPLACE INTO {table} VALUES ({places})"))?
                    .execute(params_from_iter(values))?;
            }
            Line::Delete(table, key) => {
                sql.prepare_cached(&format!("DELETE FROM {table} WHERE {} = ?", key_of(&table)?))?
                    .execute([key.into_value()?])?;
            }
            Line::Beside(text) => beside.push(text),
        }
    }
    Ok(beside)
}
