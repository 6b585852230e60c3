//! The one step from evidence to a topology.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use topofleet_common::{NodeName, SmolStr, Timestamp, parallel, report::Nvlink};

use crate::{
    infer::{
        assemble::{Assembly, pin, rename},
        blocks::{Answers, Blocks, Outcome},
        clock::Clock,
        clouds,
        reuse::{Reusable, Shortcuts, Unchanged},
        survey::{Reporter, Survey},
        tree::UpperTiers,
        wiring::{Settled, Wiring},
    },
    model::{
        Evidence, Finding, Layout, Ledger, NodeRecord, Placement, Settings, Topology,
        ledger::GroupId,
    },
};

/// The first publication waits until this share of the scheduler's nodes is located.
const LOCATED_PERCENT: usize = 95;
/// An agent and a source may differ for this long before it is a finding: sweeps take time.
pub const DISPUTE_GRACE: Duration = Duration::from_secs(10 * 60);
/// Long enough for an agent's upgrade or a blip in the network.
pub const SILENCE_GRACE: Duration = Duration::from_secs(2 * 60);

/// Something that waits for `topofleet approve`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Hold {
    /// The topology must not be published.
    FirstPublication { located: usize, scheduled: usize },
    /// The topology can be published: it shows these nodes in their old places.
    Moves { nodes: Vec<NodeName> },
}

/// A topology, and what is needed to explain it. Findings are worked out only when asked for.
#[derive(Debug)]
pub struct TopologyPlan {
    pub topology: Topology,
    /// Store this before publishing the topology.
    pub ledger: Arc<Ledger>,
    pub hold: Option<Hold>,
    /// When time alone will change the plan or its findings.
    pub wake_at: Option<Timestamp>,
    /// Agents whose domain lost or gained a tray in this plan. Ask them to probe, and plan again
    /// from the old ledger once they have, so that a repartition is one update.
    pub peers_to_probe: Vec<NodeName>,
    /// Nodes that left their domain for none in this plan, for the drain hook.
    pub left_domain: Vec<NodeName>,
    /// Agents that have been silent for the retention time or have been renamed, or whose instances
    /// have ended. Their reports can go.
    pub expired_agents: Vec<NodeName>,
    pub shortcuts: Shortcuts,
    pub(crate) working: Working,
}

/// What a plan was worked out from. Lists are indexed by host.
#[derive(Debug)]
pub(crate) struct Working {
    pub evidence: Evidence,
    pub now: Timestamp,
    pub survey: Arc<Survey>,
    pub settled: Option<Settled>,
    pub tiers: Option<Arc<UpperTiers>>,
    pub layout: Layout,
    pub records: Vec<NodeRecord>,
    /// Unlike the records' groups, these have the pins applied.
    pub places: Vec<Option<GroupId>>,
    pub answers: Answers,
    pub off_fabric: BTreeSet<usize>,
    /// The renames that took effect.
    pub renamed: BTreeMap<SmolStr, SmolStr>,
    pub remarks: Vec<Finding>,
}

impl TopologyPlan {
    pub fn new(evidence: Evidence, settings: &Settings, ledger: &Ledger, now: Timestamp) -> Self {
        Self::after(None, evidence, settings, ledger, now)
    }

    /// The same plan as [`Self::new`] gives, and the sooner the less has changed since `previous`.
    pub fn after(
        previous: Option<&Self>,
        evidence: Evidence,
        settings: &Settings,
        ledger: &Ledger,
        now: Timestamp,
    ) -> Self {
        let clock = Clock::new(now, settings.retention);
        let previous = previous.map(|plan| &plan.working);
        let unchanged = previous.map(|earlier| Unchanged::between(&earlier.evidence, &evidence));
        let earlier = Reusable(previous.zip(unchanged.as_ref()));
        let wiring = || {
            let taken_over = earlier.but_for_reports().and_then(|old| {
                let settled = old.settled.as_ref()?;
                Wiring::taken_over(settled, &old.evidence, &evidence, settings, ledger, &clock)
            });
            taken_over.unwrap_or_else(|| {
                let tiers = previous.and_then(|old| old.tiers.as_ref());
                let survey = earlier.part(|old| &*old.survey);
                Wiring::new(&evidence, settings, ledger, &clock, survey, tiers)
            })
        };
        let gpus =
            || Answers::of_agents(&evidence, settings.domains, earlier.part(|it| &it.answers));
        let (mut answers, Wiring { survey, mut records, mut layout, held, tiers, shortcuts }) =
            parallel::both(evidence.agents.len(), gpus, wiring);
        let (until, made_no_group) = (clock.wake_at(), layout.last_id == ledger.layout.last_id);

        let mut remarks = Vec::new();
        let mut places: Vec<_> = records.iter().map(|record| record.group).collect();
        pin(&mut places, &layout, &survey, settings, &mut remarks);
        answers.seat(&survey, &records);
        let mut blocks = Blocks {
            survey: &survey,
            layout: &mut layout,
            records: &mut records,
            answers: &answers,
            places: &places,
        };
        let Outcome { order, peers_to_probe, left_domain } = blocks.update(&clock);
        let assembly = Assembly {
            survey: &survey,
            layout: &layout,
            records: &records,
            places: &places,
            order: &order,
        };
        let (nodes, mut topology) =
            parallel::both(records.len(), || remembered(&survey, &records), || assembly.topology());
        let renamed = rename(&mut topology, settings, &mut remarks);
        if settings.trim_tiers > 0 {
            topology.trim_tiers(settings.trim_tiers);
        }

        let declared = settings.off_fabric.iter().flat_map(|nodes| &nodes.0);
        let off_fabric: BTreeSet<_> = declared.filter_map(|node| survey.host(node)).collect();
        // A site that has no view of its fabric is scheduled by NVLink domain alone.
        let no_fabric = survey.switches.iter().all(|switch| survey.is_set_aside(switch))
            && survey.sources.iter().all(|s| s.1.error.is_none());
        let is_located =
            |place: &&Placement| topology.is_placed(place) || (no_fabric && place.domain.is_some());
        let located = topology.nodes.values().filter(is_located).count();
        // A cloud has no place for an instance that is off, or of some machine types.
        let is_excused = |host: &usize| {
            off_fabric.contains(host)
                || (places[*host].is_none()
                    && clouds::run_of(&survey, &layout, &records[*host], *host).is_some())
        };
        let expected_nowhere = (0..records.len()).filter(is_excused);
        let expected_nowhere =
            expected_nowhere.filter_map(|host| topology.nodes.get(&survey.hosts[host].name));
        let scheduled =
            topology.nodes.len() - expected_nowhere.filter(|place| !is_located(place)).count();
        let names =
            |hosts: &[usize]| hosts.iter().map(|&host| survey.hosts[host].name.clone()).collect();
        let too_early = settings.hold_first_publication
            && (located == 0 || (!layout.approved && located * 100 < scheduled * LOCATED_PERCENT));
        let hold = match too_early {
            true => Some(Hold::FirstPublication { located, scheduled }),
            false => (!held.is_empty()).then(|| Hold::Moves { nodes: names(&held) }),
        };

        layout.approved = false;
        // Agents arrive one by one, and show domains and leaves before a sweep shows the tiers.
        if located == scheduled
            && layout.seed.is_among(topology.nodes.keys())
            && knows_tiers(&layout)
        {
            Arc::make_mut(&mut layout.seed).groups.clear();
        }
        let mut next = match too_early {
            // Names and slots chosen from half a cluster would be kept for good.
            true => ledger.clone(),
            false => Ledger { nodes, layout: next_layout(&survey, &layout) },
        };
        next.layout.approved = false;
        let next = Arc::new(next);
        let settled =
            (hold.is_none() && made_no_group && ledger.same_wiring(&next)).then(|| Settled {
                survey: survey.clone(),
                tiers: tiers.clone(),
                ledger: next.clone(),
                since: now,
                compute: settings.compute.clone(),
                retention: settings.retention,
                until,
            });

        for agent in survey.disputes.iter().filter_map(|[link, _]| survey.reporter(link)) {
            clock.over(agent.ports_changed_at, DISPUTE_GRACE);
        }
        let expired = |since| clock.over(since, SILENCE_GRACE) && clock.retention_over(since);
        let has_ended = |agent: &Reporter| {
            let is_gone = |host: usize| !survey.hosts[host].scheduled && records[host].is_blank();
            agent.silent_since.is_some()
                && agent.instance().is_some()
                && survey.host(&agent.node).is_some_and(is_gone)
        };
        let expired_agents = survey.agents.iter().enumerate().filter(|(at, agent)| {
            survey.successors.contains_key(at)
                || has_ended(agent)
                || agent.silent_since.is_some_and(expired)
        });
        let agent_name = |&host: &usize| Some(survey.agent(host)?.node.clone());
        Self {
            topology,
            ledger: next,
            hold,
            peers_to_probe: peers_to_probe.iter().filter_map(agent_name).collect(),
            left_domain: names(&left_domain),
            expired_agents: expired_agents.map(|(_, agent)| agent.node.clone()).collect(),
            wake_at: clock.wake_at(),
            shortcuts,
            working: Working {
                evidence,
                now,
                survey,
                settled,
                tiers,
                layout,
                records,
                places,
                answers,
                off_fabric,
                renamed,
                remarks,
            },
        }
    }

    /// False while no switch is known, or the tiers above some leaves are only assumed.
    pub fn knows_tiers(&self) -> bool {
        knows_tiers(&self.working.layout)
    }

    pub fn evidence(&self) -> &Evidence {
        &self.working.evidence
    }
}

impl Working {
    /// Only a connected agent's word counts.
    pub fn has_gpu_fault(&self, host: usize) -> bool {
        self.survey.live_agent(host).is_some()
            && self.answers.gpus(&self.survey, host).is_some_and(|gpus| gpus.faulty)
    }

    /// What a host's agent says of its GPUs, unless it is silent.
    pub fn live_nvlink(&self, host: usize) -> Option<&Nvlink> {
        self.evidence.agents[&self.survey.live_agent(host)?.node].report.nvlink.as_deref()
    }
}

fn knows_tiers(layout: &Layout) -> bool {
    !layout.groups.is_empty() && layout.groups.values().all(|group| !group.parent_assumed)
}

fn remembered(survey: &Survey, records: &[NodeRecord]) -> BTreeMap<NodeName, NodeRecord> {
    let nodes = survey.hosts.iter().zip(records).filter(|(_, record)| !record.is_blank());
    nodes.map(|(host, record)| (host.name.clone(), record.clone())).collect()
}

fn next_layout(survey: &Survey, layout: &Layout) -> Layout {
    let mut layout = layout.clone();
    survey.remember_compute(&mut layout);
    layout.refuted.clone_from(&survey.refuted);
    layout
}
