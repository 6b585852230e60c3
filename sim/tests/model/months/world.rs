//! Plays the agents, a source and the store around the aggregator's core, and judges each plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use topofleet::core::{self, Content, Effect, Event, Input, SourceId, State, Stored};
use topofleet_common::{ClusterUuid, NodeName, SmolStr, Timestamp};
use topofleet_sim::{
    Cluster, Spec,
    model::{DEFAULT_CLIQUE, SOURCE, partition},
};
use topofleet_topology::{Block, Severity, Topology, TopologyPlan};

use super::{
    database::Database,
    script::{Action, Outage, Step},
};

const START: Timestamp = Timestamp(1_800_000_000_000);
/// A sweep follows what agents saw by this much.
const SWEEP_LAG: Duration = Duration::from_secs(20);

pub struct Site {
    pub spec: Spec,
    /// The nodes of the first day.
    pub installed: usize,
    pub agents: bool,
    /// Whether agents can name the switch behind each port.
    pub neighbours: bool,
}

fn settings() -> Arc<core::Settings> {
    let sources = [SOURCE, "nodes"].map(|name| SourceId::Configured(name.into())).into();
    core::Settings { sources, lists_nodes: true, ..Default::default() }.into()
}

/// What a scheduler is told about a node: its groups from the leaf up, and its block.
type Entry = (Vec<SmolStr>, SmolStr);

pub struct World<'a> {
    pub site: &'a Site,
    /// As built. Outages are laid over a copy.
    pub cluster: Cluster,
    /// Each with the time of its repair.
    pub outages: Vec<(Timestamp, Outage)>,
    pub now: Timestamp,
    core: State,
    database: Database,
    connected: BTreeSet<NodeName>,
    pub published: Topology,
    /// Nodes that came or moved since the output last matched the hardware.
    unsettled: BTreeSet<NodeName>,
    /// Whether each plan is judged, which needs every report to be heard in good order.
    judged: bool,
}

impl<'a> World<'a> {
    pub fn new(site: &'a Site) -> Result<Self, String> {
        let mut world = Self { judged: true, ..Self::unheard(site) };
        world.observe_fabric(&world.cluster.clone())?;
        world.observe()?;
        Ok(world)
    }

    /// A new aggregator that has been told nothing.
    pub fn unheard(site: &'a Site) -> Self {
        let mut cluster = site.spec.clone().build();
        cluster.installed = site.installed;
        Self {
            site,
            unsettled: cluster.node_names().into_iter().collect(),
            cluster,
            outages: Vec::new(),
            now: START,
            core: State::new(settings(), Stored::default(), START),
            database: Database::default(),
            connected: BTreeSet::new(),
            published: Topology::default(),
            judged: false,
        }
    }

    pub fn take(&mut self, step: &Step) -> Result<(), String> {
        self.advance(START + Duration::from_mins(step.minute))?;
        self.act(&step.action)?;
        self.observe()
    }

    /// Waits for every repair, and then for longer than anything is remembered.
    pub fn finish(mut self) -> Result<(), String> {
        self.advance(self.now + Duration::from_hours(20 * 24))?;
        self.observe()
    }

    /// Plays each repair and each of the core's own timers up to a time.
    pub fn advance(&mut self, until: Timestamp) -> Result<(), String> {
        loop {
            let repair = self.outages.iter().map(|(at, _)| *at).min();
            let Some(next) =
                repair.into_iter().chain(self.core.wake_at()).min().filter(|at| *at <= until)
            else {
                self.now = self.now.max(until);
                return Ok(());
            };
            self.now = self.now.max(next);
            if repair == Some(next) {
                self.outages.retain(|(at, _)| *at > next);
                self.observe()?;
            } else {
                self.feed(Input::Tick)?;
            }
        }
    }

    pub fn act(&mut self, action: &Action) -> Result<(), String> {
        let (cluster, before) = (&mut self.cluster, self.now);
        let present = cluster.installed;
        let mut moved = Vec::new();
        match *action {
            Action::Break { outage: Outage::CrossedCables { one, other }, .. }
                if one.0.max(other.0) >= present => {}
            Action::Break { outage, minutes } => {
                if let Outage::Reboot { node } = outage {
                    cluster.nodes[node].boots += 1;
                }
                self.outages.push((before + Duration::from_mins(minutes), outage));
            }
            Action::ReplaceAdapter { node, rail } => cluster.replace_adapter(node, rail),
            Action::ReplaceBoard { node } => {
                (0..cluster.shape.rails).for_each(|rail| cluster.replace_adapter(node, rail));
                cluster.nodes[node].identity += 1 << 20;
            }
            Action::ReplaceSwitch { switch } => cluster.replace_switch(switch),
            Action::RenewDomain { node, uuid } => {
                for peer in same_cluster(cluster, node) {
                    let renew = |old: ClusterUuid| ClusterUuid(old.0.map(|byte| byte ^ uuid));
                    cluster.nodes[peer].nvml.set_fabric(|gpu| gpu.cluster = renew(gpu.cluster));
                }
            }
            Action::RestartAggregator => return self.restart(Duration::ZERO),
            Action::Grow { nodes } => {
                cluster.installed = cluster.nodes.len().min(present + nodes);
                moved.extend(present..cluster.installed);
            }
            Action::Swap { one, other } if one.max(other) < present => {
                cluster.swap_nodes(one, other);
                moved = vec![one, other];
            }
            Action::Recable { node, unit } if may_recable(cluster, node, unit) => {
                cluster.recable(node, unit);
                moved.push(node);
            }
            Action::Repartition { node } => moved = repartition(cluster, node),
            Action::Swap { .. } | Action::Recable { .. } => {}
        }
        self.unsettled.extend(moved.into_iter().map(|node| cluster.nodes[node].name.clone()));
        Ok(())
    }

    pub fn restart(&mut self, downtime: Duration) -> Result<(), String> {
        self.feed(Input::Stop)?;
        self.now = self.now + downtime;
        self.core = State::new(settings(), self.database.load(), self.now);
        self.connected.clear();
        Ok(())
    }

    /// The cluster with its outages.
    pub fn actual(&self) -> Cluster {
        let mut actual = self.cluster.clone();
        self.outages.iter().for_each(|(_, outage)| outage.inflict(&mut actual));
        actual
    }

    pub fn list_nodes(&mut self) -> Result<(), String> {
        let nodes = self.cluster.node_names().into_iter().map(Into::into);
        self.read("nodes", Content::Nodes(nodes.collect()))
    }

    fn is_out(&self, outage: Outage) -> bool {
        self.outages.iter().any(|(_, active)| *active == outage)
    }

    /// Agents speak first, and the sweep catches up.
    fn observe(&mut self) -> Result<(), String> {
        let actual = self.actual();
        self.list_nodes()?;
        if self.site.agents {
            (0..actual.installed).try_for_each(|node| self.observe_agent(&actual, node))?;
            self.settle()?;
        }
        self.observe_fabric(&actual)?;
        self.settle()?;
        if self.judged && self.outages.is_empty() {
            let plan = self.core.snapshot(self.now).plan;
            self.match_hardware(&plan).map_err(|cause| self.dated(&cause))?;
            self.unsettled.clear();
        }
        Ok(())
    }

    pub fn settle(&mut self) -> Result<(), String> {
        let until = self.now + SWEEP_LAG;
        while let Some(at) = self.core.wake_at().filter(|at| *at <= until) {
            self.now = self.now.max(at);
            self.feed(Input::Tick)?;
        }
        self.now = until;
        Ok(())
    }

    pub fn observe_agent(&mut self, actual: &Cluster, index: usize) -> Result<(), String> {
        let mut report = actual.report(index);
        report.neighbours = report.neighbours.filter(|_| self.site.neighbours);
        let (node, address) = (report.node.clone(), ([127, 0, 0, 1], 1).into());
        if !actual.nodes[index].powered || self.is_out(Outage::StoppedAgent { node: index }) {
            let left = self.connected.take(&node).map(Event::AgentDisconnected);
            return left.map_or(Ok(()), |event| self.feed(Input::Event(event)));
        }
        if self.connected.insert(node.clone()) {
            self.feed(Input::Event(Event::AgentConnected { node, address }))?;
        }
        self.feed(Input::Event(Event::AgentReported(report)))
    }

    pub fn observe_fabric(&mut self, actual: &Cluster) -> Result<(), String> {
        if self.is_out(Outage::FailedSource) {
            let (source, error) =
                (SourceId::Configured(SOURCE.into()), "it does not answer".into());
            return self.feed(Input::Event(Event::SourceFailed { source, error }));
        }
        let mut data = actual.source_data();
        // Only an Ethernet site has a fabric manager that knows its trays.
        data.trays.retain(|_| actual.shape.ethernet);
        self.read(SOURCE, Content::Fabric(data.into()))
    }

    fn read(&mut self, name: &str, content: Content) -> Result<(), String> {
        let source = SourceId::Configured(name.into());
        self.feed(Input::Event(Event::SourceRead { source, content, at: self.now }))
    }

    pub fn feed(&mut self, input: Input) -> Result<(), String> {
        let (now, mut planned, mut published) = (self.now, false, None);
        self.core.run(
            input,
            || now,
            |effect| match effect {
                Effect::Store(commit) => {
                    planned |= commit.ledger.is_some();
                    self.database.commit(*commit);
                    Some(Input::Stored(Ok(())))
                }
                Effect::Publish(revision) => {
                    published = Some(revision);
                    None
                }
                _ => None,
            },
        );
        if !planned || !self.judged {
            published.into_iter().for_each(|revision| self.published = revision.topology.clone());
            return Ok(());
        }
        let shown = self.core.snapshot(now);
        let afresh =
            TopologyPlan::new(shown.plan.evidence().clone(), &shown.settings, &shown.basis, now);
        let outcome = |plan: &TopologyPlan| {
            (plan.topology.clone(), plan.ledger.clone(), plan.wake_at, plan.findings())
        };
        if outcome(&shown.plan) != outcome(&afresh) {
            return Err(self.dated("the plan differs from one made afresh"));
        }
        if let Some(why) = &shown.withheld {
            return Err(self.dated(&format!("nothing is published: {why}")));
        }
        self.judge(&shown.plan).map_err(|cause| self.dated(&cause))?;
        published.into_iter().for_each(|revision| self.published = revision.topology.clone());
        match self.published == shown.plan.topology {
            true => Ok(()),
            false => Err(self.dated("the plan is not what is published")),
        }
    }

    fn dated(&self, cause: &str) -> String {
        format!("at second {}, {cause}", self.now.since(START).as_secs())
    }

    /// What holds for every plan, whatever is broken.
    fn judge(&self, plan: &TopologyPlan) -> Result<(), String> {
        let (old, new) = (&self.published, &plan.topology);
        if plan.hold.is_some() || plan.wake_at.is_some_and(|at| at <= self.now) {
            return Err(format!(
                "the plan has hold {:?} and wakes at {:?}",
                plan.hold, plan.wake_at
            ));
        }
        if new.nodes.len() != self.cluster.installed {
            return Err(format!(
                "{} of {} nodes are listed",
                new.nodes.len(),
                self.cluster.installed
            ));
        }
        let (before, after) = (entries(old), entries(new));
        let still = before.iter().filter(|(node, _)| !self.unsettled.contains(**node));
        for (node, entry) in still {
            if after[node] != *entry {
                return Err(format!(
                    "{node} did not move, but went from {entry:?} to {:?}",
                    after[node]
                ));
            }
        }
        // A block stands where most of its nodes do.
        let is_kept = |block: &&Block| {
            let still = block.nodes.iter().filter(|node| !self.unsettled.contains(*node));
            still.count() * 2 > block.nodes.len()
        };
        let [was, is] = [old, new].map(|topology| {
            BTreeSet::from_iter(topology.blocks.iter().filter(is_kept).map(|block| &block.name))
        });
        let kept_blocks = &was & &is;
        let order = |topology: &Topology| -> Vec<SmolStr> {
            let names = topology.blocks.iter().map(|block| block.name.clone());
            names.filter(|name| self.unsettled.is_empty() || kept_blocks.contains(name)).collect()
        };
        if order(old) != order(new) {
            return Err(format!("blocks went from {:?} to {:?}", order(old), order(new)));
        }
        if self.unsettled.is_empty()
            && (&old.groups, old.block_size) != (&new.groups, new.block_size)
        {
            return Err("nothing moved, but the groups' order or the block size changed".into());
        }
        Ok(())
    }

    /// What holds when nothing is broken.
    fn match_hardware(&self, plan: &TopologyPlan) -> Result<(), String> {
        let topology = &plan.topology;
        let groups = partition(topology.groups.iter().map(|group| &group.nodes));
        if groups != self.cluster.true_groups() {
            return Err(format!("the leaf groups are {groups:?}"));
        }
        let mut pods = BTreeMap::<_, Vec<_>>::new();
        for (node, place) in &topology.nodes {
            // A pod of one unit may hang from the root directly.
            let above = topology.groups[place.group].parent;
            let pod =
                above.filter(|&above| topology.groups[above].tier == 1).unwrap_or(place.group);
            pods.entry(pod).or_default().push(node.clone());
        }
        if partition(pods.values()) != self.cluster.true_pods() {
            return Err(format!("the pods are {pods:?}"));
        }
        let blocks = partition(topology.blocks.iter().map(|block| &block.nodes));
        if blocks != self.cluster.true_blocks() {
            return Err(format!("the blocks are {blocks:?}"));
        }
        // Moves can really leave a domain short of trays, or across pods.
        let mut findings = plan.findings();
        findings.retain(|it| it.severity > Severity::Info && !it.kind.as_str().contains("domain"));
        findings
            .first()
            .map_or(Ok(()), |finding| Err(format!("nothing is broken, but {finding:?}")))
    }
}

fn entries(topology: &Topology) -> BTreeMap<&NodeName, Entry> {
    let places = topology.nodes.iter().map(|(node, place)| {
        let path = topology.path(place.group).map(|group| group.name.clone()).collect();
        (node, (path, topology.blocks[place.block].name.clone()))
    });
    places.collect()
}

/// The nodes that share this one's NVLink cluster, installed or not. None without NVLink.
fn same_cluster(cluster: &Cluster, node: usize) -> Vec<usize> {
    let uuid = |node: usize| cluster.nodes[node].nvml.domain().map(|domain| domain.cluster);
    let own = uuid(node);
    (0..cluster.nodes.len()).filter(|&peer| own.is_some() && uuid(peer) == own).collect()
}

/// Both units must be built, and the node's own must keep most of its nodes.
fn may_recable(cluster: &Cluster, node: usize, unit: usize) -> bool {
    let size = |unit| cluster.installed_nodes().iter().filter(|node| node.unit == unit).count();
    let half = cluster.shape.nodes_per_unit / 2;
    node < cluster.installed && size(unit) > half && size(cluster.nodes[node].unit) > half + 1
}

/// Returns the nodes whose clique changed.
fn repartition(cluster: &mut Cluster, node: usize) -> Vec<usize> {
    let peers = same_cluster(cluster, node);
    if peers.iter().any(|&peer| peer >= cluster.installed) {
        return Vec::new();
    }
    let apart = |peer: &usize| cluster.nodes[*peer].nvml.gpus[0].fabric.clique != DEFAULT_CLIQUE;
    let (mut moved, mut clique): (Vec<_>, _) =
        (peers.iter().copied().filter(apart).collect(), DEFAULT_CLIQUE);
    if moved.is_empty() {
        (moved, clique) = (peers.into_iter().take(2).collect(), 7);
    }
    cluster.split_partition(moved.iter().copied(), clique);
    moved
}
