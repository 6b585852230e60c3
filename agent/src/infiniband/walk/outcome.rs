//! What a walk has found, and its failures in words.

use topofleet_common::{
    cabling::{Cabling, Switch},
    report::Attachment,
    wire::SweepResult,
};

use super::{End, Failure, Step, Walk};

/// More than anyone reads; the rest are counted.
const MOST_PROBLEMS: usize = 20;

impl Step {
    /// The switch port that a later sweep would skip to spare itself this step.
    fn port(self) -> Option<End> {
        match self {
            Self::Enter | Self::SwitchName(_) | Self::SwitchLid(_) => None,
            Self::Link(end)
            | Self::Speed(end, _)
            | Self::Peer(end, _)
            | Self::EndpointName(end, _)
            | Self::EndpointLid(end, _) => Some(end),
        }
    }
}

impl Walk {
    fn switch_name(&self, switch: usize) -> String {
        let Switch { guid, description, .. } = &self.cabling.switches[switch];
        format!("{description} ({guid})").trim_start().into()
    }

    pub(super) fn name(&self, End(switch, port): End) -> String {
        format!("port {port} of {}", self.switch_name(switch))
    }

    pub(super) fn subject(&self, step: Step) -> String {
        match step {
            Step::Enter => "the switch".into(),
            Step::Link(end) | Step::Speed(end, _) => self.name(end),
            Step::SwitchName(switch) | Step::SwitchLid(switch) => self.switch_name(switch),
            Step::Peer(end, _) | Step::EndpointName(end, _) | Step::EndpointLid(end, _) => {
                format!("the device behind {}", self.name(end))
            }
        }
    }

    /// The first switch, or why there is none.
    pub fn attachment(&self) -> Result<Attachment, String> {
        let Some(switch) = self.cabling.switches.first() else {
            return Err(match (&self.stopped, self.failures.first()) {
                (Some(why), _) => why.clone(),
                (_, Some((_, Failure::Silent)) | None) => {
                    "the switch does not answer; it may want \
                    an M_Key, or a firewall or hypervisor may drop management packets"
                        .into()
                }
                (_, Some((_, failure))) => format!("asking the switch: {failure}"),
            });
        };
        let (description, port) = (switch.description.clone(), self.entry_port.to_string().into());
        Ok(Attachment { switch: switch.guid, description, port })
    }

    /// What was found, and why that is partial if it is.
    pub fn finish(self, queries: u32) -> SweepResult {
        let lasting = self.failures.iter().filter(|(step, _)| !self.is_moot(*step));
        let ports = lasting.clone().filter_map(|(step, _)| step.port());
        let mut silent: Vec<_> = ports.map(|end| self.place(end)).collect();
        silent.sort_unstable();
        silent.dedup();
        let mut problems: Vec<_> = (self.stopped.iter().chain(&self.problems).cloned())
            .chain(lasting.map(|(step, why)| format!("asking {}: {why}", self.subject(*step))))
            .collect();
        if let Some(more @ 1..) = problems.len().checked_sub(MOST_PROBLEMS) {
            problems.truncate(MOST_PROBLEMS);
            problems.push(format!("and {more} more"));
        }
        let cabling = Cabling { partial: !problems.is_empty(), ..self.cabling };
        SweepResult { cabling, skipped: true, queries, problems, silent }
    }
}
