//! Asks agents to probe their nodes now.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::time::sleep;
use topofleet_common::wire::Probe;

use super::{
    Shared,
    quic::{Connection, Stream},
};

/// A whole fleet is asked 2,500 a second. Its answers would otherwise overflow the socket, and crowd
/// out the keep-alives.
const AT_ONCE: usize = 250;
const PAUSE: Duration = Duration::from_millis(100);

/// Never waits: an agent with no room for a request has not read its earlier ones either.
pub fn ask(connection: &Connection) {
    let _ = async { Stream::open(connection).await?.send(&Probe).await }.now_or_never();
}

/// Asks every agent after each rescan. Those that come meanwhile make one more round.
pub async fn run(shared: Arc<Shared>) {
    loop {
        shared.rescans.notified().await;
        let connected: Vec<_> = shared.state().agents.keys().cloned().collect();
        for some in connected.chunks(AT_ONCE) {
            for key in some {
                if let Some(agent) = shared.state().agents.get(key) {
                    ask(&agent.connection);
                }
            }
            sleep(PAUSE).await;
        }
    }
}
