//! Opens the database, to write or only to read.

use std::{
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, config::DbConfig};

use super::{DATABASE, FORMAT, LOG, Witness, journal, lock, write::put};
use crate::core::Controls;

/// `tpfl`, by which `file` and SQLite's own tools know the database.
const APPLICATION_ID: i32 = 0x7470_666c;

const SCHEMA: &str = "
    CREATE TABLE singles (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE agents (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE sources (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE source_times (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE ledger (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
    CREATE TABLE history (
        number INTEGER PRIMARY KEY, at INTEGER NOT NULL, cause TEXT NOT NULL, diff TEXT NOT NULL
    ) STRICT;
    CREATE TABLE topologies (number INTEGER PRIMARY KEY, value TEXT NOT NULL) STRICT;
";

/// A database that this release must leave alone.
#[derive(Debug, thiserror::Error)]
#[error(
    "it has format {0}, and this topofleet reads up to {FORMAT}; upgrade, or restore a backup \
     that this release made"
)]
struct Newer(i32);

pub(super) fn to_write(folder: &Path) -> Result<Connection> {
    let path = folder.join(DATABASE);
    if !path.exists() {
        lock::create_owned(&path)?;
    }
    let is_backup = is_backup(&path);
    let open = || {
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // Closing writes to the file, unless it is told not to.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let format = format_of(&connection)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        if format > 0 && is_backup {
            adopt_backup(&connection, folder)?;
        }
        // The limit gives back the space that one large source took in the log.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA journal_size_limit = 8388608;",
        )?;
        with_tables(connection, format)
    };
    open().with_context(|| format!("opening {}", path.display()))
}

pub(super) fn in_memory() -> Result<Connection> {
    with_tables(Connection::open_in_memory()?, 0)
}

fn with_tables(connection: Connection, format: i32) -> Result<Connection> {
    if format == 0 {
        connection.execute_batch(&format!(
            "BEGIN; {SCHEMA} PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = 1; COMMIT;"
        ))?;
    }
    connection.execute_batch(&format!("BEGIN; {} COMMIT;", journal::schema()))?;
    super::migrate::from(format, &connection)?;
    Ok(connection)
}

/// Every release's backups have no write-ahead log until they are first opened to write.
///
/// Closing the file drops SQLite's locks on it, so ask before opening it to write.
pub(super) fn is_backup(path: &Path) -> bool {
    /// The byte of SQLite's header that is 2 with a write-ahead log.
    const WRITE_VERSION: u64 = 18;
    let mut version = [0];
    File::open(path).and_then(|file| file.read_exact_at(&mut version, WRITE_VERSION)).is_ok()
        && version == [1]
}

/// Marks it until its next revision. Put over a folder, it takes that folder's controls. Either may
/// be the later, so a freeze of its own stays too.
fn adopt_backup(connection: &Connection, folder: &Path) -> Result<()> {
    let sql = connection.unchecked_transaction()?;
    put(&sql, "singles", "restored", Some(&true))?;
    if let Ok(Some(mut witness)) = Witness::read(folder) {
        let query = "SELECT value FROM singles WHERE name = 'controls'";
        let own: Option<String> = sql.query_row(query, [], |row| row.get(0)).optional()?;
        let own: Option<Controls> = own.map(|it| serde_json::from_str(&it)).transpose()?;
        let controls = &mut witness.controls;
        if let Some(own) = own.filter(|own| own.frozen.is_some() && controls.frozen.is_none()) {
            (controls.frozen, controls.rolled_back_to) = (own.frozen, own.rolled_back_to);
            witness.write(folder);
        }
        put(&sql, "singles", "serial", Some(&witness.serial))?;
        put(&sql, "singles", "controls", Some(&witness.controls))?;
    }
    Ok(sql.commit()?)
}

pub(super) fn to_read(folder: &Path) -> Result<Connection> {
    let path = folder.join(DATABASE);
    let open = || {
        // SQLite's own error would not say why.
        fs::metadata(&path)?;
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let Err(error) = format_of(&connection) else { return Ok(connection) };
        match error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
            Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => without_side_files(folder),
            _ => Err(error),
        }
    };
    open().with_context(|| format!("opening {}", path.display()))
}

/// A reader needs the log and its index, and cannot make them in a read-only folder. A writer would
/// have made both, so there is none to lock out.
fn without_side_files(folder: &Path) -> Result<Connection> {
    let has_log = fs::metadata(folder.join(LOG)).is_ok_and(|log| log.len() > 0);
    // An immutable database's log is ignored.
    let how = if has_log { "vfs=unix-none" } else { "immutable=1" };
    let path = folder.join(DATABASE);
    let path: String =
        path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(format!("file:{path}?{how}"), flags)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // This keeps the log's index in memory.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    format_of(&connection)?;
    Ok(connection)
}

/// Zero for a new database.
fn format_of(connection: &Connection) -> Result<i32> {
    connection.busy_timeout(Duration::from_secs(10))?;
    let format = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format > FORMAT { Err(Newer(format).into()) } else { Ok(format) }
}
