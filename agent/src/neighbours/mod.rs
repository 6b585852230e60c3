//! Keeps track of the switch behind each port, on InfiniBand and on Ethernet.

mod attachments;

use std::{path::Path, sync::Arc, time::Duration};

use tokio::sync::watch;
use topofleet_common::{
    report::{Lldp, Neighbour},
    service::jitter,
};

pub(crate) use self::attachments::Attachments;
use crate::{Rescan, infiniband::Fabric, lldp, rdma::Snapshot};

/// Switches send LLDP this often.
const LLDP_INTERVAL: Duration = Duration::from_secs(30);

/// Calls `found` with all neighbours, whenever they may have changed.
pub(crate) async fn watch(
    config: &lldp::Config,
    sysfs_root: &Path,
    fabric: &Fabric,
    mut snapshots: watch::Receiver<Arc<Snapshot>>,
    rescan: &Rescan,
    found: impl Fn(Vec<Neighbour>, Lldp),
) {
    type Halves = (Option<Vec<Neighbour>>, Option<(Vec<Neighbour>, Lldp)>);
    let both = watch::Sender::new(Halves::default());
    let tell = || {
        // Half a section would read as neighbours that have gone.
        if let (Some(infiniband), Some((ethernet, lldp))) = &*both.borrow() {
            found([infiniband.as_slice(), ethernet].concat(), lldp.clone());
        }
    };
    if snapshots.changed().await.is_err() {
        return;
    }
    let infiniband = async {
        let (mut snapshots, mut rescans) = (snapshots.clone(), rescan.listen());
        let mut attachments = Attachments::default();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let ports = attachments.update(fabric, &snapshot).await;
            both.send_modify(|both| both.0 = Some(ports));
            tell();
            tokio::select! {
                wake = rescans.wait(attachments.idle_time()) => attachments.hasten(wake),
                Ok(()) = snapshots.changed() => {}
            }
        }
    };
    let ethernet = async {
        let (mut snapshots, mut rescans) = (snapshots.clone(), rescan.listen());
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let ports = &snapshot.rdma.ports;
            let heard = lldp::neighbours(config, sysfs_root, ports).await;
            both.send_modify(|both| both.1 = Some(heard));
            tell();
            tokio::select! {
                _ = rescans.wait(jitter(LLDP_INTERVAL)) => {}
                Ok(()) = snapshots.changed() => {}
            }
        }
    };
    tokio::select! {
        () = infiniband => {}
        () = ethernet => {}
    }
}
