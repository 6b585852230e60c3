//! Whether this node is fit for a job, by its own probes alone.

mod baseline;
mod socket;

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use topofleet_common::{
    DomainAnswer,
    report::{Fault, Gpu, NodeReport, Nvlink, NvmlOutcome, Pci, Rdma, RdmaPort},
};

use self::baseline::{Baseline, BaselineFile};
pub(crate) use self::socket::serve;
use crate::{Config, nvml, pci, rdma};

/// The line becomes a drain's reason, which must stay readable.
const MOST_SHOWN: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub fit: bool,
    pub line: String,
}

/// The sections that a verdict rests on.
struct Reading {
    nvlink: Arc<Nvlink>,
    rdma: Arc<Rdma>,
    pci: Arc<Pci>,
}

/// The running agent's verdict, or else that of one probe.
pub(crate) async fn verdict(config: &Config, accept: bool) -> Result<Verdict> {
    let state_dir = config.link.state_dir.as_deref();
    if !accept && let Some(verdict) = socket::ask(state_dir).await {
        return Ok(verdict);
    }
    config.sysfs.validate()?;
    let (now, mut file) = (Reading::probe(config).await, BaselineFile::new(state_dir));
    if accept {
        file.replace(Baseline::accepting(&now))?;
    }
    Ok(now.judge(file.update(&now)))
}

impl Reading {
    fn of(report: &NodeReport) -> Option<Self> {
        let NodeReport { nvlink, rdma, pci, .. } = report;
        Some(Self { nvlink: nvlink.clone()?, rdma: rdma.clone()?, pci: pci.clone()? })
    }

    /// Sends nothing to the fabric.
    async fn probe(config: &Config) -> Self {
        let sysfs = async {
            let mut rdma = rdma::read(&config.sysfs).await;
            let pci = pci::read(&config.sysfs, &rdma).await;
            rdma.errors.extend(pci.is_none().then(|| "reading the PCI tree hangs".into()));
            (rdma, pci.unwrap_or_default())
        };
        let mut prober = config.prober();
        let (nvlink, (rdma, pci)) = tokio::join!(prober.probe(), sysfs);
        Self { nvlink: nvlink.into(), rdma: rdma.into(), pci: pci.into() }
    }

    fn rails(&self) -> impl Iterator<Item = &RdmaPort> {
        let rails = self.pci.rails(&self.rdma);
        self.rdma.ports.iter().filter(move |port| rails.holds(port))
    }

    fn faults(&self) -> Vec<Fault> {
        self.pci.rails(&self.rdma).faults(&self.pci, &self.rdma)
    }

    /// A GPU that is off the bus at boot leaves no trace, but NVLink boards have 4, 8 or 16. A
    /// board that lacks several has more likely been shared out than lost them.
    fn short_board(&self) -> Option<String> {
        // The A100 is older than NVML's facts about the fabric.
        let is_on_a_board = |gpu: &&Gpu| {
            gpu.fabric.is_some() || gpu.name.as_ref().is_some_and(|name| name.contains("A100-SXM"))
        };
        let gpus = &self.nvlink.gpus;
        let count = gpus.iter().filter(is_on_a_board).count();
        // A GPU that cannot be asked does not say whether it is on the board.
        let all_answer = gpus.iter().all(|gpu| gpu.error.is_none());
        (matches!(count, 3 | 7 | 15) && all_answer && !self.may_be_a_guest())
            .then(|| format!("it has {count} GPUs, where a whole NVLink board has {}", count + 1))
    }

    /// A virtual machine is given any number of GPUs. They have no root port, or a hypervisor's,
    /// whose link is not read.
    fn may_be_a_guest(&self) -> bool {
        let Pci { gpus, links, .. } = &*self.pci;
        gpus.iter().any(|gpu| links.iter().all(|link| gpu.bridges.first() != Some(&link.port)))
    }

    fn gpu_faults(&self, baseline: &Baseline) -> Vec<String> {
        use NvmlOutcome::{NoDriver, NoGpu, NoLibrary, Paused, Read};
        let (nvlink, had) = (&*self.nvlink, baseline.gpus);
        let mut faults = nvlink.faults();
        let whole = match nvlink.outcome {
            Read | NoGpu if nvlink.gpus.len() < had => {
                Some(format!("it has {} of its {had} GPUs", nvlink.gpus.len()))
            }
            Read if nvlink.gpus_disagree() => Some("its GPUs are in different domains".into()),
            Read if nvlink.is_registering() && faults.is_empty() => {
                Some("its GPUs have not registered with the fabric manager".into())
            }
            Read => self.short_board().filter(|fault| !baseline.accepted.contains(fault)),
            NoGpu | Paused => None,
            NoLibrary | NoDriver if had == 0 => None,
            _ => Some(nvml::summary(nvlink)),
        };
        faults.splice(..0, nvlink.shortfall(&self.pci).or(whole));
        faults
    }

    fn judge(&self, baseline: &Baseline) -> Verdict {
        let (own, mut faults) = (self.faults(), self.gpu_faults(baseline));
        let counts = |fault: &&Fault| fault.vital && !baseline.accepted.contains(&fault.text);
        faults.extend(own.iter().filter(counts).map(|fault| fault.text.clone()));
        for (port, loss) in baseline.losses(self) {
            if own.iter().filter(counts).all(|fault| fault.port.as_ref() != Some(&port)) {
                faults.push(loss);
            }
        }
        faults.extend(self.pci.rails(&self.rdma).errors(&self.rdma).into_iter().map(Into::into));
        if faults.is_empty() {
            return Verdict { fit: true, line: format!("ok: {}", self.summary()) };
        }
        let more = faults.split_off(faults.len().min(MOST_SHOWN)).len();
        faults.extend((more > 0).then(|| format!("and {more} more")));
        Verdict { fit: false, line: format!("unfit: {}", faults.join("; ")) }
    }

    fn summary(&self) -> String {
        let gpus = match self.nvlink.answer() {
            DomainAnswer::Unknown(why) => format!("GPUs are not checked, since {why}"),
            _ => format!("{} GPUs", self.nvlink.gpus.len()),
        };
        format!("{gpus}; {} rail ports up", self.rails().filter(|port| port.is_up()).count())
    }
}

#[cfg(test)]
mod tests {
    use topofleet_common::report::{Function, PciLink};

    use super::*;

    const SXM: &str = "NVIDIA A100-SXM4-80GB";
    const ROOT_PORT: &str = "0000:00:01.0";

    fn bare_metal(names: &[&str]) -> Reading {
        let gpus = names.iter().map(|&name| Gpu { name: Some(name.into()), ..Gpu::default() });
        let function = Function { bridges: vec![ROOT_PORT.into()], ..Function::default() };
        let pci = Pci {
            gpus: vec![function; names.len()],
            adapters: Vec::new(),
            links: vec![PciLink { port: ROOT_PORT.into(), ..PciLink::default() }],
        };
        let nvlink = Nvlink { gpus: gpus.collect(), ..Nvlink::default() };
        Reading { nvlink: Arc::new(nvlink), rdma: Arc::default(), pci: Arc::new(pci) }
    }

    #[test]
    fn a_board_is_short_if_it_lacks_one_gpu() {
        let short = (0..=16).filter(|&count| bare_metal(&vec![SXM; count]).short_board().is_some());
        assert_eq!(Vec::from_iter(short), [3, 7, 15]);
    }

    #[test]
    fn gpus_that_are_not_on_the_board_do_not_count() {
        let display = "NVIDIA DGX Display";
        assert_eq!(bare_metal(&[SXM, SXM, SXM, display, SXM]).short_board(), None);
        assert!(bare_metal(&[SXM, SXM, SXM, display]).short_board().is_some());
        assert_eq!(bare_metal(&["NVIDIA A100-PCIE-40GB"; 3]).short_board(), None);
    }

    #[test]
    fn a_virtual_machine_may_have_part_of_a_board() {
        let mut guest = bare_metal(&[SXM; 3]);
        Arc::make_mut(&mut guest.pci).links.clear();
        assert_eq!(guest.short_board(), None);
    }
}
