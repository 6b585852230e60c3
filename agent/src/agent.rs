//! Runs each probe at its own pace, so that one that hangs delays no other section.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time,
};
use topofleet_common::{
    DomainAnswer, NodeName,
    report::{Monitoring, Neighbours, NodeReport, NvmlOutcome},
    service::jitter,
};

use crate::{
    Config, Rescan, cloud, counters, health, host,
    infiniband::Fabric,
    link::{Dialer, Request, Status},
    lldp, neighbours, nvml, pci,
    rdma::{self, Monitor, Snapshot},
    rescan::Wake,
};

/// Looking for the pause file costs next to nothing, and makes `resume` prompt.
const PAUSE_POLL: Duration = Duration::from_secs(1);
/// However often the aggregator asks, the GPUs are left alone for this long between probes.
const NVML_REST: Duration = Duration::from_millis(250);
/// A PCIe link retrains without notice, and seldom.
const PCI_INTERVAL: Duration = Duration::from_secs(30);

/// One node's agent. It handles no signals and does not talk to systemd, so many can share a process.
pub struct Agent {
    config: Config,
    dialer: Dialer,
    report: watch::Sender<NodeReport>,
    status: watch::Sender<Status>,
    rescan: Rescan,
}

impl Agent {
    /// Fails only on unusable settings. Needs a Tokio runtime.
    pub fn new(config: Config) -> Result<Self> {
        config.validate()?;
        let node = config.enrolled_name()?;
        Ok(Self {
            dialer: Dialer::new(config.link.clone())?,
            report: watch::Sender::new(first_report(node, &config)),
            status: watch::Sender::new(Status::Connecting),
            rescan: Rescan::default(),
            config,
        })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    pub fn rescan_handle(&self) -> Rescan {
        self.rescan.clone()
    }

    pub fn reports(&self) -> watch::Receiver<NodeReport> {
        self.report.subscribe()
    }

    pub fn link_status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Ends when it is dropped.
    pub async fn run(self) {
        self.run_until(std::future::pending()).await;
    }

    /// Says goodbye to the aggregator once `stop` ends.
    pub async fn run_until(self, stop: impl Future<Output = ()>) {
        let mut link = self.dialer.link(self.report.subscribe());
        let fabric = self.config.fabric();
        let ports = watch::Sender::new(Arc::<Snapshot>::default());
        let found = |ports, lldp| {
            self.publish(|report| &mut report.lldp, lldp);
            self.publish(|report| &mut report.neighbours, Neighbours { ports });
        };
        let (sysfs_root, changes) = (&self.config.sysfs.root, link.counters.clone());
        let nvlinks = counters::Nvlinks::new(changes.clone());
        let status = async {
            loop {
                self.status.send_replace(link.status.borrow_and_update().clone());
                if link.status.changed().await.is_err() {
                    break;
                }
            }
        };
        tokio::select! {
            () = self.watch_nvlink(nvlinks) => {}
            () = counters::watch(&self.config.counters, sysfs_root, ports.subscribe(), changes) => {}
            () = self.watch_ports(&ports) => {}
            () = neighbours::watch(&self.config.lldp, sysfs_root, &fabric, ports.subscribe(), &self.rescan, found) => {}
            () = self.watch_pci(ports.subscribe()) => {}
            () = self.watch_cloud() => {}
            () = health::serve(self.config.link.state_dir.as_deref(), self.reports()) => {}
            () = status => {}
            () = self.answer(&mut link.requests, &fabric, ports.subscribe()) => {}
            () = stop => {}
        }
        link.close().await;
    }

    /// Ends with the link.
    async fn answer(
        &self,
        requests: &mut mpsc::Receiver<Request>,
        fabric: &Fabric,
        ports: watch::Receiver<Arc<Snapshot>>,
    ) {
        let (mut sweeps, mut readings) = (JoinSet::new(), JoinSet::new());
        while let Some(request) = requests.recv().await {
            while sweeps.try_join_next().is_some() {}
            while readings.try_join_next().is_some() {}
            let (fabric, ports) = (fabric.clone(), ports.borrow().clone());
            match request {
                Request::Probe => self.rescan.ask(),
                Request::Counters { request, reply } => {
                    let reading = async move { fabric.counters(&ports.rdma.ports, request).await };
                    readings.spawn(reply_with(reply, reading));
                }
                Request::Sweep { reply, .. } if !sweeps.is_empty() => {
                    let _ = reply.send(Err("it is already sweeping".into()));
                }
                Request::Sweep { request, reply } => {
                    sweeps.spawn(reply_with(reply, async move {
                        let result = fabric.sweep(&ports.rdma.ports, request).await;
                        result.map_err(|error| format!("{error:#}"))
                    }));
                }
            }
        }
    }

    /// True if the section changed.
    fn publish<T: PartialEq>(
        &self,
        section: impl FnOnce(&mut NodeReport) -> &mut Option<Arc<T>>,
        value: T,
    ) -> bool {
        self.report.send_if_modified(|report| {
            let section = section(report);
            let changed = section.as_deref() != Some(&value);
            if changed {
                *section = Some(Arc::new(value));
            }
            changed
        })
    }

    async fn watch_nvlink(&self, mut nvlinks: counters::Nvlinks) {
        let mut rescans = self.rescan.listen();
        let mut prober = self.config.prober();
        prober.reads_links = self.config.counters.enabled;
        loop {
            let nvlink = prober.probe().await;
            nvlinks.take(std::mem::take(&mut prober.links));
            let (paused, summary) = (nvlink.outcome == NvmlOutcome::Paused, nvml::summary(&nvlink));
            let fine = nvlink.faults().is_empty()
                && (paused || !matches!(nvlink.answer(), DomainAnswer::Unknown(_)));
            match self.publish(|report| &mut report.nvlink, nvlink) {
                true if fine => tracing::info!("NVLink: {summary}"),
                true => tracing::warn!("NVLink: {summary}"),
                false => {}
            }
            let interval = if paused { PAUSE_POLL } else { jitter(self.config.nvml.interval) };
            time::sleep(NVML_REST.min(interval)).await;
            rescans.wait(interval.saturating_sub(NVML_REST)).await;
        }
    }

    async fn watch_cloud(&self) {
        let found = |cloud| self.publish(|report| &mut report.cloud, cloud);
        cloud::watch(&self.config.cloud, &self.config.sysfs.root, self.rescan.listen(), found)
            .await;
    }

    async fn watch_pci(&self, mut ports: watch::Receiver<Arc<Snapshot>>) {
        let mut rescans = self.rescan.listen();
        let mut reader = pci::Reader::new(self.config.sysfs.clone());
        // The ports tell an adapter from an NVLink bridge.
        let _ = ports.changed().await;
        loop {
            let snapshot = ports.borrow_and_update().clone();
            let pci;
            (reader, pci) = reader.read_off_thread(snapshot.rdma.clone()).await;
            self.publish(|report| &mut report.pci, pci);
            tokio::select! {
                _ = rescans.wait(jitter(PCI_INTERVAL)) => {}
                Ok(()) = ports.changed() => {}
            }
        }
    }

    async fn watch_ports(&self, ports: &watch::Sender<Arc<Snapshot>>) {
        let mut rescans = self.rescan.listen();
        let mut monitor = Monitor::new(self.config.sysfs.clone());
        let mut wake = Wake::Forced;
        loop {
            if wake != Wake::Timer {
                self.publish(|report| &mut report.host, host::read(&self.config.sysfs.root));
            }
            if let Some(snapshot) = monitor.poll(wake).await {
                if self.publish(|report| &mut report.rdma, snapshot.rdma.clone()) {
                    tracing::info!("RDMA: {}", rdma::summary(&snapshot.rdma));
                }
                ports.send_replace(Arc::new(snapshot));
            }
            wake = tokio::select! {
                wake = rescans.wait(monitor.interval()) => wake,
                () = monitor.port_event() => Wake::Timer,
            };
        }
    }
}

/// Drops `work` if the aggregator stops waiting for it.
async fn reply_with<T>(mut reply: oneshot::Sender<T>, work: impl Future<Output = T>) {
    tokio::select! {
        result = work => drop(reply.send(result)),
        () = reply.closed() => {}
    }
}

fn first_report(node: NodeName, config: &Config) -> NodeReport {
    NodeReport {
        host: Some(Arc::new(host::read(&config.sysfs.root))),
        monitoring: Some(Arc::new(Monitoring { counters: config.counters.enabled })),
        ..NodeReport::new(node)
    }
}

/// Probes everything once. A probe that fails says so in its section.
pub async fn report(config: &Config) -> Result<NodeReport> {
    config.validate()?;
    let report = first_report(config.node_name()?, config);
    let network = async {
        let rdma = rdma::read(&config.sysfs).await;
        let mut attachments = neighbours::Attachments::default();
        let mut ports = attachments.update(&config.fabric(), &rdma.clone().into()).await;
        let (ethernet, lldp) =
            lldp::neighbours(&config.lldp, &config.sysfs.root, &rdma.ports).await;
        ports.extend(ethernet);
        (pci::read(&config.sysfs, &rdma).await, rdma, Neighbours { ports }, lldp)
    };
    let mut prober = config.prober();
    let cloud = cloud::read(&config.cloud, &config.sysfs.root);
    let (nvlink, (pci, rdma, neighbours, lldp), cloud) =
        tokio::join!(prober.probe(), network, cloud);
    Ok(NodeReport {
        nvlink: Some(Arc::new(nvlink)),
        rdma: Some(Arc::new(rdma)),
        neighbours: Some(Arc::new(neighbours)),
        pci: pci.map(Arc::new),
        lldp: Some(Arc::new(lldp)),
        cloud: cloud.map(Arc::new),
        ..report
    })
}
