//! `run`: one agent, with signals and systemd around it.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use topofleet_common::service::systemd::{self, Watchdog};

use crate::{Agent, Config, nvml, rdma};

pub async fn run(config: Config) -> Result<()> {
    let listen = |kind| signal(kind).context("listening for signals");
    let mut hangup = listen(SignalKind::hangup())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let agent = Agent::new(config)?;
    let (rescan, mut reports, mut link) =
        (agent.rescan_handle(), agent.reports(), agent.link_status());
    tracing::info!("topofleet-agent {} for {}", env!("CARGO_PKG_VERSION"), reports.borrow().node);
    // Neither a driver nor the aggregator is waited for: the agent never delays boot.
    systemd::ready();
    let mut watchdog = Watchdog::from_environment();
    let serve = async {
        loop {
            tokio::select! {
                () = watchdog.feed() => continue,
                _ = hangup.recv() => {
                    systemd::reloading();
                    rescan.request();
                    systemd::ready();
                }
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                Ok(()) = reports.changed() => {}
                Ok(()) = link.changed() => {}
            }
            let report = reports.borrow();
            let mut parts = vec![link.borrow().to_string()];
            parts.extend(report.nvlink.as_deref().map(nvml::summary));
            parts.extend(report.rdma.as_deref().map(rdma::summary));
            systemd::status(&parts.join(" | "));
        }
        systemd::stopping();
    };
    agent.run_until(serve).await;
    Ok(())
}
