//! Without the `verbs` feature no device announces changes, so all are polled.

use topofleet_common::report::RdmaPort;

#[derive(Default)]
pub(super) struct PortEvents {}

impl PortEvents {
    pub async fn follow(&mut self, _: &[RdmaPort]) {}

    pub fn cover_all(&self) -> bool {
        false
    }

    pub async fn next(&mut self) {
        std::future::pending().await
    }
}
