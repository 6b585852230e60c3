//! Keeps the databases of several heads the same: the leader's passes each change on before it
//! commits it, and a standby's takes them over.

use std::{fmt::Debug, sync::Arc};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;
use serde::{Serialize, de::DeserializeOwned};

use super::{Role, Store, checkpoint, rows, witness::WITNESS, write::put};

/// The single that says which of the shared states the database holds.
const MARK: &str = "standby";
/// The single that says that it has since been changed without the other heads.
const ALONE: &str = "standby-alone";

/// Where the leader's changes go.
pub trait Replica: Debug + Send + Sync {
    /// Returns the database's next mark. `revision` is the latest with these changes.
    fn append(&self, changes: Vec<u8>, revision: Option<u64>) -> Result<String>;
}

/// How a database stands to the shared states.
#[derive(Debug, Default)]
pub struct Origin {
    pub mark: Option<String>,
    pub alone: bool,
    /// It is a backup that has been put in place.
    pub restored: bool,
    pub revision: Option<u64>,
    /// How many commits have changed the ledger, the controls or the revision.
    pub changes: u64,
}

#[derive(Debug, Default)]
pub(super) enum Sharing {
    #[default]
    Never,
    /// It has a mark, which any commit of its own makes untrue.
    Marked,
    /// Its head does not lead. Work that outlasted a term must change nothing.
    Following,
    Leading(Arc<dyn Replica>),
}

impl Store {
    pub(super) fn note_mark(&mut self) -> Result<()> {
        let is_marked = self.single::<Option<String>>(MARK)?.is_some();
        self.sharing = match self.lock.as_ref().map(|lock| lock.1) {
            Some(Role::Head) => Sharing::Following,
            _ if is_marked => Sharing::Marked,
            _ => Sharing::Never,
        };
        Ok(())
    }

    pub fn origin(&self) -> Result<Origin> {
        let read = || {
            anyhow::Ok(Origin {
                mark: self.single(MARK)?,
                alone: self.single(ALONE)?,
                restored: self.single("restored")?,
                revision: last_revision(&self.connection)?,
                changes: self.single("serial")?,
            })
        };
        read().with_context(|| format!("reading {}", self.path().display()))
    }

    /// All rows at one moment, and the mark of that moment.
    pub fn whole(&self) -> Result<(Vec<u8>, Option<String>)> {
        let sql = self.connection.unchecked_transaction()?;
        let whole = self.single(MARK).and_then(|mark| Ok((rows::whole(&sql)?, mark)));
        whole.with_context(|| format!("reading {}", self.path().display()))
    }

    /// From now on, a commit fails unless the replica takes it first.
    pub fn lead(&mut self, replica: Arc<dyn Replica>) -> Result<()> {
        self.sharing = Sharing::Leading(replica);
        rows::track(&self.connection)
    }

    pub fn stop_leading(&mut self) -> Result<()> {
        self.sharing = Sharing::Following;
        rows::untrack(&self.connection)
    }

    /// The last step of a transaction. `beside` travels with its rows.
    pub(super) fn share(&self, sql: &Connection, beside: Vec<u8>) -> Result<()> {
        let replica = match &self.sharing {
            Sharing::Never => return Ok(()),
            Sharing::Marked if self.single(ALONE)? => return Ok(()),
            Sharing::Marked => return put(sql, "singles", ALONE, Some(&true)),
            Sharing::Following => bail!("this head does not lead"),
            Sharing::Leading(replica) => replica,
        };
        let changes = [rows::changed(sql)?, beside].concat();
        if changes.is_empty() {
            return Ok(());
        }
        // As text, so that no cause is taken for damage to the database.
        let mark = replica.append(changes, last_revision(sql)?).map_err(|it| anyhow!("{it:#}"))?;
        set_mark(sql, &mark)?;
        rows::forget_changes(sql)
    }

    /// Passes on state that is kept outside the database.
    pub fn share_beside(&mut self, text: String) -> Result<()> {
        let sql = self.connection.unchecked_transaction()?;
        self.share(&sql, rows::beside(text)?)?;
        sql.commit().with_context(|| format!("writing {}", self.path().display()))
    }

    /// Takes over a leader's rows, in place of all its own if they are `whole`. `take_beside` runs
    /// before they count.
    pub fn follow(
        &mut self,
        bytes: &[u8],
        whole: bool,
        mark: &str,
        take_beside: impl FnOnce(Vec<String>) -> Result<()>,
    ) -> Result<()> {
        self.check_files()?;
        // They tell of this head's last term, and would bring that back after a loss.
        for name in checkpoint::FILES.into_iter().chain([WITNESS]) {
            checkpoint::remove(&self.folder.join(name))?;
        }
        (self.witness, self.revision) = (None, None);
        let sql = self.connection.unchecked_transaction()?;
        if whole {
            rows::clear(&sql)?;
        }
        take_beside(rows::apply(&sql, bytes)?)?;
        set_mark(&sql, mark)?;
        sql.commit().with_context(|| format!("writing {}", self.path().display()))
    }

    /// Keeps a value that is no part of the core's state. `None` removes it.
    pub fn keep(&mut self, name: &str, value: Option<&impl Serialize>) -> Result<()> {
        let keep = || {
            let sql = self.connection.unchecked_transaction()?;
            put(&sql, "singles", &format!("kept:{name}"), value)?;
            self.share(&sql, Vec::new())?;
            anyhow::Ok(sql.commit()?)
        };
        keep().with_context(|| format!("writing {}", self.path().display()))
    }

    /// `None` too for one that cannot be read, since the daemon can do without.
    pub fn kept<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let kept = self.single::<Option<T>>(&format!("kept:{name}"));
        kept.inspect_err(|error| tracing::warn!("reading the stored {name}: {error:#}")).ok()?
    }
}

fn set_mark(sql: &Connection, mark: &str) -> Result<()> {
    put(sql, "singles", MARK, Some(&mark))?;
    put(sql, "singles", ALONE, None::<&bool>)
}

fn last_revision(sql: &Connection) -> Result<Option<u64>> {
    let last: Option<i64> = sql.query_row("SELECT max(number) FROM history", [], |it| it.get(0))?;
    Ok(last.map(i64::cast_unsigned))
}

/// The daemon's store, which its parts use in turn.
#[derive(Debug, Clone)]
pub struct SharedStore(Arc<Mutex<Store>>);

impl SharedStore {
    pub fn new(store: Store) -> Self {
        Self(Arc::new(store.into()))
    }

    /// A panic leaves nothing half done, since it ends the transaction.
    pub fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock()
    }

    /// Runs `work` off the async threads.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.clone();
        tokio::task::spawn_blocking(move || work(&mut shared.lock())).await?
    }
}

#[cfg(test)]
mod tests {
    use topofleet_topology::{Ledger, NodeRecord};

    use super::*;
    use crate::{
        core::{Commit, Controls},
        store::Retention,
    };

    /// Refuses while it is `None`.
    #[derive(Debug)]
    struct Log(Mutex<Option<Vec<u8>>>);

    impl Replica for Log {
        fn append(&self, changes: Vec<u8>, _: Option<u64>) -> Result<String> {
            let mut log = self.0.lock();
            log.as_mut().context("refused")?.extend(changes);
            Ok("mark".into())
        }
    }

    fn commit(store: &mut Store, names: &[&str]) -> Result<()> {
        let nodes = names.iter().map(|name| (name.parse().unwrap(), NodeRecord::default()));
        let ledger = Some(Arc::new(Ledger { nodes: nodes.collect(), ..Ledger::default() }));
        let controls = Some(Controls { last_silence_id: names.len() as u64, ..Default::default() });
        store.commit(&Commit { ledger, controls, ..Commit::default() }, Retention::default())
    }

    #[test]
    fn a_standby_gets_every_row_and_what_the_replica_refuses_is_not_stored() {
        let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (mut leader, _) = Store::open_or_recover(ours.path()).unwrap();
        commit(&mut leader, &["a", "b"]).unwrap();
        let log = Arc::new(Log(Some(leader.whole().unwrap().0).into()));
        leader.lead(log.clone()).unwrap();
        commit(&mut leader, &["b", "c", "d"]).unwrap();
        leader.share_beside("trust".into()).unwrap();
        let bytes = log.0.lock().take().unwrap();
        assert!(commit(&mut leader, &["e"]).is_err());
        leader.stop_leading().unwrap();
        assert!(leader.keep("late", Some(&1)).is_err());
        assert!(leader.share_beside("late".into()).is_err() && !leader.origin().unwrap().alone);

        let mut standby = Store::open(theirs.path(), Role::Command).unwrap();
        commit(&mut standby, &["z"]).unwrap();
        assert!(standby.follow(&bytes[..bytes.len() - 1], true, "mark", |_| Ok(())).is_err());
        assert_eq!(standby.load().unwrap().ledger.nodes.len(), 1, "a part changes nothing");
        let mut beside = Vec::new();
        let take = |texts| {
            beside = texts;
            Ok(())
        };
        standby.follow(&bytes, true, "mark", take).unwrap();
        let [led, followed] = [&mut leader, &mut standby].map(|store| store.load().unwrap());
        assert_eq!((followed.ledger.nodes.len(), beside), (3, vec!["trust".to_owned()]));
        assert_eq!((led.ledger, led.controls), (followed.ledger, followed.controls));

        drop(standby);
        let mut left = Store::open(theirs.path(), Role::Command).unwrap();
        assert!(!left.origin().unwrap().alone);
        commit(&mut left, &["y"]).unwrap();
        assert!(left.origin().unwrap().alone);
    }
}
