//! Keeps what topofleet takes of etcd's quota bounded, however long it runs.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{board::Board, folder, log::Writer, seat::POLL};
use crate::{fleet::trust::shared, store::Store};

/// By then a standby has fetched the commits that it lacked, and need not fetch the checkpoint.
const TRIM_AFTER: Duration = Duration::from_secs(10);
/// Commits of so many bytes bring a compaction forward. etcd keeps two such spans, with as much
/// again in checkpoints, which is a quarter of its default quota.
const MOST_UNCOMPACTED: u64 = 128 << 20;

/// Replaces a long log with a checkpoint. It ends only with an error.
pub async fn checkpoints(board: Arc<Board>, writer: Arc<Writer>, folder: PathBuf) -> Result<()> {
    let mut last = loop {
        if let Some(checkpoint) = board.look().await.ok().and_then(|look| look.checkpoint) {
            break checkpoint;
        }
        sleep(POLL).await;
    };
    loop {
        sleep(TRIM_AFTER).await;
        writer.trim(&last).await?;
        while !writer.needs_checkpoint(&last) {
            sleep(POLL).await;
        }
        let (folder, authority) = (folder.clone(), writer.position().authority);
        let read = spawn_blocking(move || {
            // Else the checkpoint would bring a new one to each head that joins.
            let is_same = shared::authority(&folder)? == Some(authority);
            ensure!(is_same, "its certificate authority has been deleted or replaced");
            folder::whole(&Store::read_only(&folder)?, &folder)
        });
        let (whole, mark) = read.await??;
        let position = serde_json::from_str(&mark.context("the database has lost its mark")?)?;
        last = writer.checkpoint(&whole, &position).await?;
        tracing::debug!("put a checkpoint of {} bytes in etcd", last.bytes);
    }
}

/// By default etcd keeps every value that it has ever held. It never ends.
pub async fn compactions(board: Arc<Board>, writer: Arc<Writer>, period: Duration) -> Result<()> {
    let mut compacted = None;
    loop {
        let (made, look) = (writer.transactions(), board.look().await);
        compaction_due(period, || writer.position().written).await;
        if let Some(look) = look.ok().filter(|_| compacted != Some(made)) {
            match board.etcd.compact(look.revision).await {
                Ok(()) => compacted = Some(made),
                Err(error) => tracing::warn!("compacting: {error:#}"),
            }
        }
    }
}

/// Each change of a large fabric commits that whole source, which can fill etcd within `period`.
async fn compaction_due(period: Duration, written: impl Fn() -> u64) {
    let before = written();
    let filled = async move {
        while written().saturating_sub(before) < MOST_UNCOMPACTED {
            sleep(POLL).await;
        }
    };
    let _ = timeout(period, filled).await;
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_compaction_is_due_after_its_period_or_after_many_bytes() {
        let bytes = Cell::new(0);
        let growing = || bytes.replace(bytes.get() + MOST_UNCOMPACTED / 2);
        let due = async {
            compaction_due(Duration::from_millis(1), || 0).await;
            compaction_due(Duration::from_hours(1), growing).await;
        };
        timeout(Duration::from_secs(60), due).await.unwrap();
        assert!(bytes.get() > MOST_UNCOMPACTED, "it waited for them");
    }
}
