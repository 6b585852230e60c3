//! This head among the others, whether it leads or not.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::sync::{mpsc, watch};

use super::{
    Config,
    board::{Board, Look, Member},
    view::{Link, Orders, View},
};
use crate::{core::Stored, store::SharedStore};

/// Between two looks at etcd. It bounds how late a standby learns of a commit or of a vacancy.
pub const POLL: Duration = Duration::from_millis(500);

pub struct Seat {
    pub config: Config,
    pub board: Arc<Board>,
    pub store: SharedStore,
    pub folder: PathBuf,
    pub agents: SocketAddr,
    /// What the others are told of it.
    pub me: Member,
    pub view: watch::Sender<View>,
    pub orders: Orders,
    /// What the store held when the leader fell silent, unless it has changed since.
    pub loaded: Option<Stored>,
    /// The lease under which it is registered.
    lease: Option<i64>,
}

impl Seat {
    pub fn new(
        config: &Config,
        store: SharedStore,
        folder: &Path,
        agents: SocketAddr,
    ) -> Result<(Self, Link)> {
        let name = config.name_on(agents);
        let problem = Some("etcd has not answered yet".into());
        let (view, (sender, orders)) =
            (watch::Sender::new(View { problem, ..View::default() }), mpsc::channel(16));
        let link = Link { name: name.clone(), view: view.subscribe(), orders: sender };
        let me = Member { name, version: env!("CARGO_PKG_VERSION").into(), ..Member::default() };
        let (board, config, folder) = (Board::new(config)?.into(), config.clone(), folder.into());
        Ok((
            Self {
                config,
                board,
                store,
                folder,
                agents,
                me,
                view,
                orders,
                loaded: None,
                lease: None,
            },
            link,
        ))
    }

    /// Keeps this head on the board, and writes only if `look` shows it otherwise than it is.
    pub async fn attend(&mut self, look: &Look) -> Result<()> {
        let etcd = &self.board.etcd;
        let lease = match self.lease {
            Some(lease) if etcd.renew(lease).await? => {
                if look.members.contains(&self.me) {
                    return Ok(());
                }
                lease
            }
            _ => *self.lease.insert(etcd.grant(self.config.lease).await?),
        };
        self.board.register(&self.me, lease).await
    }

    pub fn show(&self, view: View) {
        self.view.send_if_modified(|shown| std::mem::replace(shown, view) != *shown);
    }
}
