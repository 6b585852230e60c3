//! The trust database. The command line writes tokens and verdicts, and the aggregator bindings.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{
    Connection, ErrorCode, MAIN_DB, OpenFlags, Row, Transaction, TransactionBehavior::Immediate,
    params,
};
use topofleet_common::{
    Guid, NodeName, Timestamp,
    wire::{Fingerprint, Hardware},
};

use super::{
    AUTHORITY, Binding, DATABASE, FOLDER, Key, LOST, Rules, Token, Verdict, create_once,
    damaged_path, decisions::Decisions, folder, lost_path, now, token_id,
};

const VERSION: i64 = 1;

/// Times are milliseconds since 1970, and a list of GUIDs is eight big-endian bytes for each.
const SCHEMA: &str = "
    CREATE TABLE tokens (
        secret_sha256 BLOB PRIMARY KEY, created INTEGER NOT NULL, expires INTEGER, nodes TEXT,
        comment TEXT, revoked INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE verdicts (
        node TEXT PRIMARY KEY, revoked INTEGER NOT NULL, through INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;
    CREATE TABLE bindings (
        node TEXT PRIMARY KEY, generation INTEGER NOT NULL, expires INTEGER NOT NULL,
        dmi_uuid TEXT, guids BLOB NOT NULL, held BLOB NOT NULL
    ) STRICT, WITHOUT ROWID;";
/// The hardware of revoked nodes. The first release lacks it and ignores it, so the format is the same.
const MACHINES: &str = "
    CREATE TABLE IF NOT EXISTS machines (
        node TEXT PRIMARY KEY, dmi_uuid TEXT, guids BLOB NOT NULL
    ) STRICT, WITHOUT ROWID;";

pub struct Store {
    path: PathBuf,
    connection: Connection,
    /// Of the file that the connection has open.
    inode: u64,
    /// SQLite's count of other processes' commits, and [`Rules::lost`], when the rules were last read.
    seen: Option<(i64, bool)>,
}

impl Store {
    /// Makes the database if there is none, and leaves a mark if there has been one.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let folder = folder(state_dir)?;
        let path = folder.join(DATABASE);
        let is_empty = || match fs::metadata(&path) {
            Ok(file) => file.len() == 0,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if folder.join(AUTHORITY).exists() && is_empty() {
            if Decisions::beside(&path).is_none() {
                create_once(&lost_path(state_dir), b"")?;
            }
            create_once(&damaged_path(state_dir), b"")?;
        }
        Self::at(path)
    }

    fn at(path: PathBuf) -> Result<Self> {
        create_once(&path, b"")?;
        let open = || anyhow::Ok((fs::metadata(&path)?.ino(), connect(&path)?));
        let (inode, connection) = open().with_context(|| format!("opening {}", path.display()))?;
        Ok(Self { path, connection, inode, seen: None })
    }

    /// The connection would go on with a file that no command can see. So one that was replaced is
    /// opened, unless by nothing or by an empty file: then it is written again.
    pub fn follow_file(&mut self) -> Result<()> {
        let deleted = match fs::metadata(&self.path) {
            Ok(file) if file.ino() == self.inode => return Ok(()),
            Ok(file) => file.len() == 0,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if deleted {
            // An empty file in its place would look like a loss.
            let draft = self.path.with_extension("draft");
            create_once(&draft, b"")?;
            self.copy_to(&draft)?;
            fs::rename(&draft, &self.path)
                .with_context(|| format!("creating {}", self.path.display()))?;
        }
        *self = Self::at(self.path.clone())?;
        // Only now, since a failure is tried again every second.
        let what = if deleted { "deleted, and is written again" } else { "replaced" };
        tracing::warn!("{} was {what}", self.path.display());
        Ok(())
    }

    /// For commands that would mislead if a mistyped folder gave them an empty database.
    pub fn open_existing(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FOLDER).join(DATABASE);
        fs::metadata(&path).with_context(|| format!("opening {}", path.display()))?;
        Self::open(state_dir)
    }

    /// Reads everything. A damaged database is moved aside, and a new one takes its place.
    pub fn open_or_set_aside(state_dir: &Path) -> Result<(Self, Rules, BTreeMap<Key, Binding>)> {
        let load = || {
            let mut store = Self::open(state_dir)?;
            if Decisions::beside(&store.path).is_some() {
                let path = store.path.clone();
                store.write(|database| merge_decisions(database, &path))?;
            }
            // This may have to write, and a full disk must not stop the start.
            if let Err(error) = store.catch_up() {
                tracing::warn!("{error:#}");
            }
            let (rules, bindings) = (store.changed_rules()?, store.bindings()?);
            anyhow::Ok((store, rules.unwrap_or_default(), bindings))
        };
        match load() {
            Err(error) if error.chain().any(is_damage) => {
                tracing::error!("{error:#}");
                let aside = damaged_path(state_dir);
                fs::rename(state_dir.join(FOLDER).join(DATABASE), &aside)
                    .with_context(|| format!("creating {}", aside.display()))?;
                load()
            }
            loaded => loaded,
        }
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(&self.connection).with_context(|| format!("reading {}", self.path.display()))
    }

    fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let commit = || {
            let transaction = self.connection.transaction_with_behavior(Immediate)?;
            let outcome = work(&transaction)?;
            transaction.commit()?;
            anyhow::Ok(outcome)
        };
        commit().with_context(|| format!("writing {}", self.path.display()))
    }

    /// Changes tokens or verdicts, in the database and in its spare.
    fn decide(&mut self, work: impl FnOnce(&Transaction) -> Result<()>) -> Result<()> {
        let path = self.path.clone();
        self.seen = None;
        self.write(|database| {
            merge_decisions(database, &path)?;
            work(database)?;
            record_machines(database)?;
            Decisions::save(database, &path)
        })
    }

    /// Makes the database and its spare agree, and notes the hardware of newly revoked nodes.
    pub fn catch_up(&mut self) -> Result<()> {
        let seen = self.seen;
        let outcome = self.decide(|_| Ok(()));
        self.seen = seen;
        outcome
    }

    /// The tokens and verdicts, for another head to [`Self::merge`].
    pub fn decisions(&self) -> Result<String> {
        self.read(Decisions::json)
    }

    pub fn merge(&mut self, decisions: &str) -> Result<()> {
        let theirs: Decisions = serde_json::from_str(decisions)?;
        self.decide(|database| theirs.merge_into(database))
    }

    fn is_lost(&self) -> bool {
        self.path.with_file_name(LOST).exists()
    }

    pub fn rules(&self) -> Result<Rules> {
        self.read(|database| {
            let (tokens, verdicts) = (tokens(database)?, verdicts(database)?);
            Ok(Rules { tokens, verdicts, machines: machines(database)?, lost: self.is_lost() })
        })
    }

    pub fn tokens(&self) -> Result<BTreeMap<Fingerprint, Token>> {
        self.read(tokens)
    }

    /// `None` if they are as this last returned them.
    pub fn changed_rules(&mut self) -> Result<Option<Rules>> {
        let version =
            Some((self.read(|database| pragma(database, "data_version"))?, self.is_lost()));
        if version == self.seen {
            return Ok(None);
        }
        let rules = self.rules()?;
        self.seen = version;
        Ok(Some(rules))
    }

    pub fn bindings(&self) -> Result<BTreeMap<Key, Binding>> {
        self.read(bindings)
    }

    /// One transaction, however many there are.
    pub fn write_bindings(&mut self, changes: &[(Key, Option<Binding>)]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.write(|database| {
            let mut put = database.prepare("REPLACE INTO bindings VALUES (?, ?, ?, ?, ?, ?)")?;
            let mut delete = database.prepare("DELETE FROM bindings WHERE node = ?")?;
            for (key, binding) in changes {
                let node = key.name().as_str();
                match binding {
                    None => delete.execute([node])?,
                    Some(Binding { generation, expires, hardware, held }) => {
                        put.execute(params![
                            node,
                            signed(*generation),
                            signed(expires.0),
                            hardware.dmi_uuid.as_deref(),
                            guid_bytes(&hardware.guids),
                            guid_bytes(held),
                        ])?
                    }
                };
            }
            Ok(())
        })
    }

    pub fn add_token(&mut self, secret: Fingerprint, token: &Token) -> Result<()> {
        let (created, expires) = (signed(token.created.0), token.expires.map(|at| signed(at.0)));
        let row = params![secret.0, created, expires, token.nodes, token.comment, token.revoked];
        let insert = "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)";
        self.decide(|database| Ok(database.execute(insert, row).map(drop)?))
    }

    pub fn revoke_token(&mut self, id: &str) -> Result<()> {
        let named = |secret: &Fingerprint| token_id(*secret).eq_ignore_ascii_case(id);
        let Some(secret) = self.tokens()?.into_keys().find(named) else {
            // The text is not quoted, in case it is a whole token.
            bail!("no token has that ID; `topofleet trust tokens` lists them");
        };
        let update = "UPDATE tokens SET revoked = 1 WHERE secret_sha256 = ?";
        self.decide(|database| Ok(database.execute(update, [secret.0]).map(drop)?))
    }

    pub fn revoke_tokens_with(&mut self, comment: &str) -> Result<()> {
        let update = "UPDATE tokens SET revoked = 1 WHERE comment = ?";
        self.decide(|database| Ok(database.execute(update, [comment]).map(drop)?))
    }

    /// Voids the nodes' bindings and certificates, and refuses their names and their machines.
    pub fn revoke(&mut self, nodes: &[NodeName]) -> Result<()> {
        self.judge(nodes, true)
    }

    /// Voids the nodes' bindings and certificates, and lets any machine enrol under their names.
    pub fn release(&mut self, nodes: &[NodeName]) -> Result<()> {
        self.judge(nodes, false)
    }

    fn judge(&mut self, nodes: &[NodeName], revoked: bool) -> Result<()> {
        self.decide(|database| {
            let (bindings, verdicts) = (bindings(database)?, verdicts(database)?);
            let mut put = database.prepare("REPLACE INTO verdicts VALUES (?, ?, ?)")?;
            for key in nodes.iter().map(Key::of) {
                let bound = key.matches(&bindings).map(|(_, binding)| binding.generation);
                // Later than any before it, so that it wins every merge, whatever the clock says.
                let earlier = key.matches(&verdicts).map(|(_, it)| it.through.saturating_add(1));
                let through = signed(bound.chain(earlier).fold(now().0, u64::max));
                // A release also lifts a revocation that spelled the name another way.
                let spellings = key.matches(&verdicts).filter(|(_, old)| old.revoked && !revoked);
                for key in spellings.map(|(other, _)| other).chain([&key]) {
                    put.execute(params![key.name().as_str(), revoked, through])?;
                }
            }
            Ok(())
        })
    }

    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let copied = self.connection.backup(MAIN_DB, path, None::<fn(_)>);
        copied.with_context(|| format!("copying {} to {}", self.path.display(), path.display()))
    }
}

/// Keeps SQLite's rollback journal: unlike its write-ahead log, that can be read on a full disk.
fn connect(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    if pragma(&connection, "user_version")? == 0 {
        let transaction = connection.transaction_with_behavior(Immediate)?;
        if pragma(&transaction, "user_version")? == 0 {
            transaction.execute_batch(SCHEMA)?;
            merge_decisions(&transaction, path)?;
            transaction.pragma_update(None, "user_version", VERSION)?;
        }
        transaction.commit()?;
    }
    check_version(pragma(&connection, "user_version")?)?;
    // Everything is read once and then held in memory.
    connection.pragma_update(None, "cache_size", -256)?;
    Ok(connection)
}

fn check_version(version: i64) -> Result<()> {
    ensure!(
        version <= VERSION,
        "it has format {version}, from a newer topofleet; this one reads format {VERSION}"
    );
    Ok(())
}

/// Fails for a database of a later format. One that cannot be read is left to the aggregator.
pub(super) fn check_format(state_dir: &Path) -> Result<()> {
    let path = state_dir.join(FOLDER).join(DATABASE);
    let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).ok();
    let version = connection.and_then(|it| pragma(&it, "user_version").ok());
    version.map_or(Ok(()), check_version).with_context(|| format!("opening {}", path.display()))
}

fn merge_decisions(database: &Connection, path: &Path) -> Result<()> {
    database.execute_batch(MACHINES)?;
    Decisions::beside(path).map_or(Ok(()), |spare| spare.merge_into(database))
}

/// Keeps the hardware of the nodes that are revoked, whose bindings are about to go, and no other's.
fn record_machines(database: &Connection) -> Result<()> {
    let rules = Rules { verdicts: verdicts(database)?, ..Rules::default() };
    for key in machines(database)?.keys().filter(|key| !rules.verdict(key).revoked) {
        database.execute("DELETE FROM machines WHERE node = ?", [key.name().as_str()])?;
    }
    if !rules.verdicts.values().any(|verdict| verdict.revoked) {
        return Ok(());
    }
    let (revoked, others): (Vec<_>, Vec<_>) =
        bindings(database)?.into_iter().partition(|(key, _)| rules.verdict(key).revoked);
    let shared: BTreeSet<_> =
        others.iter().flat_map(|(_, other)| &other.hardware.dmi_uuid).collect();
    for (key, Binding { hardware, held, .. }) in &revoked {
        // What a node only claimed, or has in common with others, must not shut those out.
        let uuid = hardware.dmi_uuid.as_ref().filter(|uuid| !shared.contains(uuid));
        let row = params![key.name().as_str(), uuid.map(|uuid| uuid.as_str()), guid_bytes(held)];
        database.execute("INSERT OR IGNORE INTO machines VALUES (?, ?, ?)", row)?;
    }
    Ok(())
}

fn is_damage(cause: &(dyn std::error::Error + 'static)) -> bool {
    cause.is::<BadRow>()
        || matches!(
            cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
}

#[derive(Debug, thiserror::Error)]
#[error("a row is damaged: {0:#}")]
struct BadRow(anyhow::Error);

fn pragma(database: &Connection, name: &str) -> Result<i64> {
    Ok(database.pragma_query_value(None, name, |row| row.get(0))?)
}

fn table<K: Ord, V>(
    database: &Connection,
    name: &str,
    parse: impl Fn(&Row) -> Result<(K, V)>,
) -> Result<BTreeMap<K, V>> {
    let mut statement = database.prepare(&format!("SELECT * FROM {name}"))?;
    statement.query_and_then([], |row| Ok(parse(row).map_err(BadRow)?))?.collect()
}

fn tokens(database: &Connection) -> Result<BTreeMap<Fingerprint, Token>> {
    table(database, "tokens", |row| {
        let expires = row.get::<_, Option<i64>>(2)?.map(u64::try_from).transpose()?.map(Timestamp);
        let token = Token::new(Timestamp(unsigned(row, 1)?), expires, row.get(3)?)?;
        Ok((
            Fingerprint(row.get(0)?),
            Token { comment: row.get(4)?, revoked: row.get(5)?, ..token },
        ))
    })
}

fn verdicts(database: &Connection) -> Result<BTreeMap<Key, Verdict>> {
    table(database, "verdicts", |row| {
        Ok((key(row)?, Verdict { revoked: row.get(1)?, through: unsigned(row, 2)? }))
    })
}

fn machines(database: &Connection) -> Result<BTreeMap<Key, Hardware>> {
    if !database.table_exists(None, "machines")? {
        return Ok(BTreeMap::new());
    }
    table(database, "machines", |row| {
        let dmi_uuid: Option<String> = row.get(1)?;
        Ok((key(row)?, Hardware::new(guids(row, 2)?, dmi_uuid.as_deref())))
    })
}

fn bindings(database: &Connection) -> Result<BTreeMap<Key, Binding>> {
    table(database, "bindings", |row| {
        let dmi_uuid: Option<String> = row.get(3)?;
        let binding = Binding {
            generation: unsigned(row, 1)?,
            expires: Timestamp(unsigned(row, 2)?),
            hardware: Hardware::new(guids(row, 4)?, dmi_uuid.as_deref()),
            held: guids(row, 5)?,
        };
        Ok((key(row)?, binding))
    })
}

fn key(row: &Row) -> Result<Key> {
    Ok(Key::of(&row.get::<_, String>(0)?.parse()?))
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn unsigned(row: &Row, column: usize) -> Result<u64> {
    Ok(row.get::<_, i64>(column)?.try_into()?)
}

fn guid_bytes(guids: &[Guid]) -> Vec<u8> {
    guids.iter().flat_map(|guid| guid.0.to_be_bytes()).collect()
}

fn guids(row: &Row, column: usize) -> Result<Vec<Guid>> {
    let (whole, _) = row.get_ref(column)?.as_blob()?.as_chunks();
    Ok(whole.iter().map(|bytes| Guid(u64::from_be_bytes(*bytes))).collect())
}
