//! Renews the leader's lease, and with it the fence.

use anyhow::Result;
use tokio::time::sleep;

use super::{
    Config,
    board::{Board, LEADER},
};
use crate::fence::{Deadline, Fence};

/// It has a thread and connections of its own, so that a storm of agents cannot hold it up. It ends
/// with the fence.
pub fn keep(config: &Config, lease: i64, proof: Vec<u8>, fence: Fence) -> Result<()> {
    let (board, write_time, pause) = (Board::new(config)?, config.write_time(), config.lease / 10);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let renew = async move || {
        // A member that is cut off can grant a renewal that the others never hear of, but no read.
        anyhow::Ok(board.etcd.renew(lease).await? && board.has(LEADER, &proof).await?)
    };
    std::thread::Builder::new().name("lease".into()).spawn(move || {
        runtime.block_on(fence.guard(async {
            loop {
                let deadline = Deadline::after(write_time);
                match renew().await {
                    Ok(true) => fence.extend(deadline),
                    Ok(false) => return fence.fail("etcd has ended its lease"),
                    Err(error) => tracing::warn!("renewing the lease: {error:#}"),
                }
                sleep(pause).await;
            }
        }))
    })?;
    Ok(())
}
