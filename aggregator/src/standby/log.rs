//! The state in etcd: a checkpoint, and each commit since.
//!
//! Both are cut into pieces, `PREFIX/checkpoints/ID/PIECE` and `PREFIX/log/SERIAL/PIECE`. Pieces count
//! only once a transaction has put a value on the board that points at them, so a commit of any size
//! is whole or absent.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::{runtime::Handle, time::sleep};

use super::{
    board::{Board, CHECKPOINT, Checkpoint, LATEST, LEADER, Look},
    etcd,
    position::Position,
};
use crate::{fence::Fence, store::Replica};

/// A sixth of etcd's usual limit on a request, so that no write holds its other clients up.
const PIECE: usize = 256 << 10;
/// etcd's JSON gateway refuses to pass on a reply of over 4 MiB.
const PIECES_AT_ONCE: usize = (3 << 20) / PIECE;
/// What a commit costs etcd besides its own bytes.
const OVERHEAD: u64 = 1 << 10;
/// A new checkpoint is due when the log is larger than this and than the last checkpoint.
const SHORT_LOG: u64 = 1 << 20;
/// Each is a key, which a head that joins must fetch.
const MOST_COMMITS: u64 = 10_000;
/// A failure that lasts longer is no election in etcd, and another head should try.
const ATTEMPTS: u32 = 20;
const PAUSE: Duration = Duration::from_millis(250);

fn commit_folder(board: &Board, serial: u64) -> String {
    board.key(&format!("log/{serial:020}"))
}

fn checkpoint_folder(board: &Board, id: u64) -> String {
    board.key(&format!("checkpoints/{id:016x}"))
}

fn piece_key(folder: &str, piece: usize) -> String {
    format!("{folder}/{piece:06}")
}

/// The bytes that bring a database from the serial `own` to the latest, and whether they replace it.
pub async fn fetch(board: &Board, look: &Look, own: Option<u64>) -> Result<(Vec<u8>, bool)> {
    let latest = look.position().context("etcd holds no state")?.serial;
    if let Some(own) = own
        && let Some(commits) = commits(board, own + 1..latest + 1).await?
    {
        return Ok((commits, false));
    }
    let lacking = "etcd lacks a part of the state";
    let Checkpoint { serial, bytes, id, .. } = *look.checkpoint.as_ref().context(lacking)?;
    let (mut whole, _) = download(board, etcd::under(&checkpoint_folder(board, id))).await?;
    ensure!(whole.len() as u64 == bytes, lacking);
    whole.extend(commits(board, serial + 1..latest + 1).await?.context(lacking)?);
    Ok((whole, true))
}

/// `None` if any has been dropped.
async fn commits(board: &Board, serials: Range<u64>) -> Result<Option<Vec<u8>>> {
    let keys = commit_folder(board, serials.start)..commit_folder(board, serials.end);
    let (bytes, count) = download(board, keys).await?;
    Ok((count == serials.count()).then_some(bytes))
}

/// The pieces end to end, and how many of them are first ones.
async fn download(board: &Board, mut keys: Range<String>) -> Result<(Vec<u8>, usize)> {
    let (mut bytes, mut firsts, first) = (Vec::new(), 0, piece_key("", 0));
    while keys.start < keys.end {
        let page = board.etcd.download(keys.clone(), PIECES_AT_ONCE).await?;
        for pair in &page.pairs {
            bytes.extend(board.seal.open(&pair.key, &pair.value)?);
            firsts += usize::from(pair.key.ends_with(&first));
            keys.start = etcd::only(&pair.key).end;
        }
        if !page.more {
            break;
        }
    }
    Ok((bytes, firsts))
}

/// One leader's way to write. Each of its transactions fails once another has been elected.
#[derive(Debug)]
pub struct Writer {
    board: Arc<Board>,
    fence: Fence,
    /// The value of the leader's key.
    proof: Vec<u8>,
    runtime: Handle,
    tip: Mutex<Tip>,
    transactions: AtomicU64,
}

#[derive(Debug)]
struct Tip {
    /// With the changes that the next commit will make known.
    position: Position,
    /// The value of `latest`.
    sealed: Option<Vec<u8>>,
}

impl Writer {
    pub fn new(
        board: Arc<Board>,
        fence: Fence,
        proof: Vec<u8>,
        from: Position,
        look: &Look,
    ) -> Self {
        let tip = Tip { position: from, sealed: look.latest.as_ref().map(|it| it.sealed.clone()) };
        Self {
            board,
            fence,
            proof,
            runtime: Handle::current(),
            tip: tip.into(),
            transactions: 0.into(),
        }
    }

    fn tip(&self) -> MutexGuard<'_, Tip> {
        self.tip.lock()
    }

    pub fn position(&self) -> Position {
        self.tip().position.clone()
    }

    /// How many it has made.
    pub fn transactions(&self) -> u64 {
        self.transactions.load(Ordering::Relaxed)
    }

    /// For the next commit, while no other is under way.
    pub fn describe(&self, authority: String, heads: BTreeSet<String>) {
        let position = &mut self.tip().position;
        (position.authority, position.heads) = (authority, heads);
    }

    /// Tries until it knows the outcome. If the conditions fail and `outcome` is in etcd, an earlier
    /// try succeeded.
    async fn transact(
        &self,
        condition: Option<&Value>,
        operations: Vec<Value>,
        outcome: Option<(&str, &[u8])>,
    ) -> Result<()> {
        let leads = self.board.holds(LEADER, Some(&self.proof));
        let conditions: Vec<_> = condition.cloned().into_iter().chain([leads]).collect();
        let attempt = async || {
            let won = self.board.etcd.transact(conditions.clone(), operations.clone()).await?;
            match outcome.filter(|_| !won) {
                Some((name, sealed)) => self.board.has(name, sealed).await,
                None => Ok(won),
            }
        };
        let mut failure = None;
        for _ in 0..ATTEMPTS {
            match self.fence.guard(attempt()).await {
                Some(Ok(true)) => {
                    self.transactions.fetch_add(1, Ordering::Relaxed);
                    return Ok(());
                }
                Some(Ok(false)) => bail!("etcd says that this head no longer leads"),
                Some(Err(error)) => failure = Some(error),
                None => break,
            }
            sleep(PAUSE).await;
        }
        Err(failure.unwrap_or_else(|| anyhow::anyhow!("this head's lease in etcd has run out")))
    }

    /// Writes all pieces but the last. Returns the operations that write that one, and remove any
    /// further ones that an earlier leader left.
    async fn stage(
        &self,
        folder: &str,
        bytes: &[u8],
        condition: Option<&Value>,
    ) -> Result<Vec<Value>> {
        let (mut last, count) = (None, bytes.len().div_ceil(PIECE));
        for (piece, plain) in bytes.chunks(PIECE).enumerate() {
            let key = piece_key(folder, piece);
            if let Some(put) =
                last.replace(etcd::put(&key, &self.board.seal.close(&key, plain)?, 0))
            {
                self.transact(condition, vec![put], None).await?;
            }
        }
        let further = etcd::delete(piece_key(folder, count)..etcd::under(folder).end);
        Ok(last.into_iter().chain([further]).collect())
    }

    /// `whole` makes it a checkpoint, which replaces all that etcd has. Returns the database's mark.
    async fn commit(&self, bytes: &[u8], revision: Option<u64>, whole: bool) -> Result<String> {
        let (board, mut next) = (&self.board, self.position());
        let unchanged = board.holds(LATEST, self.tip().sealed.as_deref());
        (next.serial, next.revision) = (next.serial + 1, revision);
        next.written += bytes.len() as u64 + OVERHEAD;
        let mut operations;
        if whole {
            (operations, _) = self.stage_checkpoint(bytes, &next).await?;
            operations.push(etcd::delete(etcd::under(&board.key("log"))));
        } else {
            operations =
                self.stage(&commit_folder(board, next.serial), bytes, Some(&unchanged)).await?;
        }
        let sealed = board.close(LATEST, &next)?;
        operations.push(etcd::put(&board.key(LATEST), &sealed, 0));
        let committed = self.transact(Some(&unchanged), operations, Some((LATEST, &sealed))).await;
        committed.context("etcd may or may not have taken the change")?;
        let mark = serde_json::to_string(&next)?;
        *self.tip() = Tip { position: next, sealed: Some(sealed) };
        Ok(mark)
    }

    /// Puts a whole database in place of whatever etcd holds.
    pub async fn fill(&self, whole: &[u8], revision: Option<u64>) -> Result<String> {
        self.commit(whole, revision, true).await
    }

    async fn stage_checkpoint(
        &self,
        whole: &[u8],
        of: &Position,
    ) -> Result<(Vec<Value>, Checkpoint)> {
        let (board, bytes, id) = (&self.board, whole.len() as u64, rand::random());
        let checkpoint = Checkpoint { serial: of.serial, written: of.written, bytes, id };
        let mut operations = self.stage(&checkpoint_folder(board, id), whole, None).await?;
        operations.push(etcd::put(
            &board.key(CHECKPOINT),
            &board.close(CHECKPOINT, &checkpoint)?,
            0,
        ));
        Ok((operations, checkpoint))
    }

    pub fn needs_checkpoint(&self, last: &Checkpoint) -> bool {
        let Position { serial, written, .. } = self.tip().position;
        written.saturating_sub(last.written) > last.bytes.max(SHORT_LOG)
            || serial.saturating_sub(last.serial) > MOST_COMMITS
    }

    /// Commits go on meanwhile.
    pub async fn checkpoint(&self, whole: &[u8], of: &Position) -> Result<Checkpoint> {
        let (operations, checkpoint) = self.stage_checkpoint(whole, of).await?;
        self.transact(None, operations, None).await.map(|()| checkpoint)
    }

    /// Drops the commits that a checkpoint holds, and every other checkpoint.
    pub async fn trim(&self, to: &Checkpoint) -> Result<()> {
        let board = &self.board;
        let all = etcd::under(&board.key("checkpoints"));
        let kept = etcd::under(&checkpoint_folder(board, to.id));
        let old = commit_folder(board, 0)..commit_folder(board, to.serial + 1);
        let ranges = [all.start..kept.start, kept.end..all.end, old];
        self.transact(None, ranges.map(etcd::delete).into(), None).await
    }
}

impl Replica for Writer {
    /// After a failure it is not known what etcd holds, so the leadership ends.
    fn append(&self, changes: Vec<u8>, revision: Option<u64>) -> Result<String> {
        self.runtime
            .block_on(self.commit(&changes, revision, false))
            .inspect_err(|error| self.fence.fail(error))
    }
}
