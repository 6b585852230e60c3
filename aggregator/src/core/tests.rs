//! The core on virtual time, with a store that is a list.

use std::{sync::Arc, time::Duration};

use topofleet_common::{
    ClusterUuid, DomainAnswer, DomainId, Guid, NodeName, Timestamp,
    cabling::Cabling,
    report::{
        FabricInfo, FabricState, Gpu, Host, LinkLayer, NodeReport, Nvlink, PortState, Rdma,
        RdmaPort,
    },
};
use topofleet_topology::{Agent, ScheduledNode, SourceData, Tray, hostlist};

use super::*;

struct Rig {
    settings: Arc<Settings>,
    state: State,
    now: Timestamp,
    commits: Vec<Commit>,
    published: Vec<Arc<Revision>>,
    hooks: Vec<Vec<NodeName>>,
    disk_is_full: bool,
}

fn names(list: &str) -> Vec<NodeName> {
    hostlist::expand(list).unwrap()
}

fn file() -> SourceId {
    SourceId::Configured("domains".into())
}

fn list() -> SourceId {
    SourceId::Configured("nodes".into())
}

impl Rig {
    fn new(mut settings: Settings) -> Self {
        settings.sources.insert(file());
        let (settings, now) = (Arc::new(settings), Timestamp(1));
        let (commits, published, hooks, disk_is_full) = Default::default();
        Self {
            state: State::new(settings.clone(), Stored::default(), now),
            settings,
            now,
            commits,
            published,
            hooks,
            disk_is_full,
        }
    }

    fn with_a_revision() -> Self {
        let (sources, has_hook, lists_nodes) = ([list()].into(), true, true);
        let mut rig = Self::new(Settings {
            sources,
            has_hook,
            lists_nodes,
            list_is_a_file: true,
            ..Settings::default()
        });
        rig.list("n[1-4]");
        rig.say(&["n[1-2]", "n[3-4]"]);
        rig
    }

    fn feed(&mut self, input: Input) -> Option<Outcome> {
        let (now, mut outcome) = (self.now, None);
        self.state.run(
            input,
            || now,
            |effect| {
                match effect {
                    Effect::Store(_) if self.disk_is_full => {
                        return Some(Input::Stored(Err(StoreFailure {
                            cause: "full".into(),
                            emptied: false,
                        })));
                    }
                    Effect::Store(commit) => {
                        self.commits.push(*commit);
                        return Some(Input::Stored(Ok(())));
                    }
                    Effect::Load(number) => {
                        let found =
                            self.published.iter().find(|revision| revision.number == number);
                        return Some(Input::Loaded(
                            number,
                            Ok(found.map(|it| Revision::clone(it))),
                        ));
                    }
                    Effect::Publish(revision) => self.published.push(revision),
                    Effect::RunHook(nodes) => self.hooks.push(nodes),
                    Effect::Reply(reply) => outcome = Some(reply),
                    _ => {}
                }
                None
            },
        );
        outcome
    }

    fn command(&mut self, command: Command) -> Result<(), String> {
        self.feed(Input::Command(command)).unwrap().map(drop).map_err(|error| error.to_string())
    }

    fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(at) = self.state.wake_at().filter(|at| *at <= end) {
            self.now = self.now.max(at);
            self.feed(Input::Tick);
        }
        self.now = end;
    }

    fn read(&mut self, source: SourceId, content: Content) {
        self.feed(Input::Event(Event::SourceRead { source, content, at: self.now }));
        self.wait(15);
    }

    fn list(&mut self, nodes: &str) {
        self.read(list(), Content::Nodes(names(nodes).into_iter().map(Into::into).collect()));
    }

    /// Stops it, and starts it again that much later.
    fn restart(&mut self, seconds: u64) {
        let Planner { inventory: old, ledger } = self.state.planner();
        let mut inventory = Inventory::default();
        for (node, agent) in old.agents() {
            inventory.restore_agent(node.clone(), (**agent).clone());
        }
        for (source, reading) in old.readings() {
            inventory.restore_source(source.clone(), reading.clone());
        }
        let (ledger, time) = (ledger.clone(), self.now);
        let published = self.published.last().map(|revision| (revision.clone(), time));
        let stored = Stored { inventory, ledger, published, time, ..Stored::default() };
        self.now = self.now + Duration::from_secs(seconds);
        self.state = State::new(self.settings.clone(), stored, self.now);
    }

    /// An agent whose one GPU is in a domain, or in none.
    fn report(&mut self, node: &str, in_domain: bool) {
        let cluster = ClusterUuid([u8::from(in_domain); 16]);
        let fabric =
            Some(FabricInfo { state: FabricState::Completed, cluster, ..FabricInfo::default() });
        let nvlink = Nvlink { gpus: vec![Gpu { fabric, ..Gpu::default() }], ..Nvlink::default() };
        let report =
            NodeReport { nvlink: Some(nvlink.into()), ..NodeReport::new(node.parse().unwrap()) };
        let (node, address) = (report.node.clone(), ([127, 0, 0, 1], 1).into());
        self.feed(Input::Event(Event::AgentConnected { node, address }));
        self.feed(Input::Event(Event::AgentReported(report)));
        self.wait(15);
    }

    fn say(&mut self, domains: &[&str]) {
        self.tell_of(domains);
        self.wait(15);
    }

    /// Each hostlist is a domain, unless it starts with `!`.
    fn tell_of(&mut self, domains: &[&str]) {
        let trays = domains.iter().enumerate().flat_map(|(at, list)| {
            let domain = DomainId::from_label(&format!("d{at}")).filter(|_| !list.starts_with('!'));
            let answer = domain.map_or(DomainAnswer::NoDomain("none".into()), DomainAnswer::Member);
            let tray = move |node| Tray {
                location: None,
                node: Some(node),
                answer: answer.clone(),
                sub_domain: None,
            };
            names(list.trim_start_matches('!')).into_iter().map(tray)
        });
        let content =
            Content::Fabric(SourceData { trays: trays.collect(), ..SourceData::default() }.into());
        self.feed(Input::Event(Event::SourceRead { source: file(), content, at: self.now }));
    }

    fn kinds(&mut self) -> Vec<String> {
        let findings = self.state.snapshot(self.now).findings;
        findings.iter().map(|finding| finding.kind.to_string()).collect()
    }
}

#[test]
fn a_source_that_says_the_same_again_causes_no_plan_and_no_write() {
    let mut rig = Rig::with_a_revision();
    let before = (rig.state.plans(), rig.commits.len(), rig.state.planner().inventory.evidence());
    let again = rig.now;
    rig.say(&["n[1-2]", "n[3-4]"]);
    assert_eq!(
        (rig.state.plans(), rig.commits.len(), rig.state.planner().inventory.evidence()),
        before
    );
    assert_eq!(rig.state.snapshot(rig.now).sources[&file()].observed_at, Some(again));
}

#[test]
fn the_first_revision_waits_for_the_first_sweep_but_not_for_long() {
    for (sweep_fails, seconds) in [(true, 2), (false, 10)] {
        let mut rig = Rig::new(Settings { sweeps: true, ..Settings::default() });
        rig.wait(600);
        let port = RdmaPort {
            link_layer: LinkLayer::InfiniBand,
            state: PortState::Active,
            ..RdmaPort::default()
        };
        let rdma = Some(Rdma { ports: vec![port], ..Rdma::default() }.into());
        let report = NodeReport { rdma, ..NodeReport::new("n1".parse().unwrap()) };
        rig.feed(Input::Event(Event::AgentReported(report)));
        rig.tell_of(&["n1"]);
        rig.wait(5);
        assert!(rig.published.is_empty());
        if sweep_fails {
            let (source, error) = (SourceId::Sweep(None), "no answer".into());
            rig.feed(Input::Event(Event::SourceFailed { source, error }));
        }
        rig.wait(seconds);
        let withheld = rig.state.snapshot(rig.now).withheld;
        assert!(withheld.is_none_or(|why| !why.contains("the fabric")));
        assert!(sweep_fails || rig.published.len() == 1);
    }
}

#[test]
fn nothing_is_published_until_it_is_stored() {
    let mut rig = Rig::with_a_revision();
    rig.disk_is_full = true;
    rig.say(&["n[1-3]", "n4"]);
    assert!(rig.published.len() == 1 && rig.kinds().contains(&"store-failed".into()));
    let ledger = rig.state.planner().ledger.clone();
    assert_eq!(rig.command(Command::Edit(Edit::Forget(names("n1")))), Err("full".into()));
    assert_eq!(rig.command(Command::Freeze { reason: "x".into() }), Err("full".into()));
    assert_eq!(rig.state.planner().ledger, ledger);

    rig.disk_is_full = false;
    rig.wait(31);
    assert!(rig.published.len() == 2 && rig.state.snapshot(rig.now).ready);
    assert_eq!(rig.commits.last().unwrap().evidence.sources.len(), 1);
}

#[test]
fn a_freeze_keeps_changes_back_and_a_rollback_goes_further_each_time() {
    let mut rig = Rig::with_a_revision();
    assert_eq!(rig.command(Command::Resume), Err("publishing is not frozen".into()));
    rig.say(&["n[1-3]", "n4"]);
    rig.command(Command::Freeze { reason: "work".into() }).unwrap();
    rig.say(&["n1", "n[2-4]"]);
    assert_eq!(rig.published.len(), 2);
    rig.command(Command::Resume).unwrap();
    for (number, back_to) in [(3, 1), (4, 0)] {
        rig.command(Command::Rollback(None)).unwrap();
        assert_eq!(rig.published[number].topology, rig.published[back_to].topology);
    }
    assert!(rig.command(Command::Rollback(None)).unwrap_err().contains("before the first"));
    assert!(rig.command(Command::Rollback(Some(9))).unwrap_err().contains("not kept"));
    assert!(rig.command(Command::Edit(Edit::Approve)).unwrap_err().contains("frozen"));
}

#[test]
fn the_first_publication_waits_for_the_schedulers_nodes_and_then_for_approval() {
    let engines =
        vec![EngineId::Scheduler(Scheduler::Kubernetes), EngineId::Scheduler(Scheduler::Slurm)];
    let mut rig = Rig::new(Settings { engines, ..Settings::default() });
    rig.say(&["a,c"]);
    assert!(rig.command(Command::Edit(Edit::Approve)).unwrap_err().contains("list of nodes"));
    for (scheduler, list) in [(Scheduler::Kubernetes, "a.org,b.org"), (Scheduler::Slurm, "A,C")] {
        let nodes = names(list).into_iter().map(Into::into).collect();
        rig.read(SourceId::NodesOf(scheduler), Content::SchedulerNodes(nodes));
    }
    assert!(rig.published.is_empty() && rig.state.snapshot(rig.now).awaiting_approval);
    rig.command(Command::Edit(Edit::Approve)).unwrap();
    assert!(rig.published[0].topology.nodes.keys().eq(&names("A,C,b.org")));
}

#[test]
fn the_hook_is_owed_until_it_succeeds_or_is_forgiven() {
    let mut rig = Rig::with_a_revision();
    rig.say(&["n[1-2]", "n3", "!n4"]);
    rig.wait(300);
    let owed = |rig: &Rig| {
        rig.commits.iter().rev().find_map(|it| it.controls.clone()).unwrap().awaiting_hook.len()
    };
    assert_eq!((rig.hooks.clone(), owed(&rig)), (vec![names("n4")], 1));
    rig.feed(Input::HookEnded(names("n4"), Err("no".into())));
    assert!(rig.kinds().contains(&"hook-failed".into()) && owed(&rig) == 1);
    rig.command(Command::Rescan).unwrap();
    assert!(!rig.kinds().contains(&"hook-failed".into()) && owed(&rig) == 0);
}

#[test]
fn a_restored_state_waits_for_its_sources_and_nearly_all_of_its_agents() {
    let report = |node| NodeReport { host: Some(Host::default().into()), ..NodeReport::new(node) };
    let mut rig = Rig::new(Settings::default());
    let mut stored = Stored { mishap: Some(Mishap::Restored), ..Stored::default() };
    let agents = names("n[1-20]");
    for agent in &agents {
        let held =
            Agent { report: report(agent.clone()), silent_since: None, ports_changed_at: rig.now };
        stored.inventory.restore_agent(agent.clone(), held);
    }
    let old = Revision { number: 7, topology: Default::default() };
    stored.published = Some((old.into(), rig.now));
    let settings = Settings { sources: [file()].into(), ..Settings::default() };
    rig.state = State::new(settings.into(), stored, rig.now);
    rig.say(&["n[1-10]", "n[11-20]"]);
    for agent in &agents[2..] {
        rig.feed(Input::Event(Event::AgentReported(report(agent.clone()))));
    }
    rig.wait(600);
    let held = rig.state.snapshot(rig.now);
    assert!(held.published.is_none() && held.withheld.unwrap().ends_with("from 2 agents"));
    assert!(rig.command(Command::Rollback(Some(6))).unwrap_err().contains("backup"));
    rig.feed(Input::Event(Event::AgentReported(report(agents[1].clone()))));
    rig.wait(15);
    assert_eq!(rig.published[0].number, 8);
}

#[test]
fn a_node_is_forgotten_by_its_schedulers_name_though_its_agent_has_another() {
    let mut planner = Planner::default();
    let [node, host] = ["n1", "host7"].map(|name| name.parse::<NodeName>().unwrap());
    let report = NodeReport { host: Some(Host::default().into()), ..NodeReport::new(host.clone()) };
    planner.inventory.take_report(report, Timestamp(0));
    let list =
        Content::Nodes([ScheduledNode { aliases: vec![host], ..node.clone().into() }].into());
    planner.read_together(vec![(file(), list)], Timestamp(0));
    let plan = planner.plan(&Default::default(), None, Timestamp(0));
    assert!(planner.edit(&Edit::Forget(names("n[1-2]")), &plan, |_| false).is_err());
    planner.edit(&Edit::Forget(vec![node]), &plan, |_| false).unwrap();
    assert!(planner.inventory.agents().is_empty());
}

#[test]
fn stored_names_of_sources_read_back() {
    for name in ["scheduler:slurm", "sweep:0x0000000000000007++"] {
        let Ok(id) = name.parse::<SourceId>();
        assert!(id.to_string() == name && !matches!(id, SourceId::Configured(_)));
    }
    assert_eq!("sweep".parse(), Ok(SourceId::Configured("sweep".into())));
}

#[test]
fn time_in_which_nobody_watched_does_not_count() {
    let mut rig = Rig::with_a_revision();
    rig.say(&["n[1-2]", "n3", "!n4"]);
    rig.restart(30 * 86_400);
    rig.wait(270);
    assert!(rig.hooks.is_empty() && rig.published.len() == 1);
    rig.wait(30);
    assert_eq!(rig.hooks, [names("n4")]);
}

#[test]
fn no_tray_is_drained_on_its_word_from_before_a_restart() {
    for mended in [true, false] {
        let mut rig = Rig::with_a_revision();
        rig.report("n4", true);
        rig.report("n4", false);
        rig.wait(280);
        rig.restart(60);
        rig.wait(60);
        assert!(rig.hooks.is_empty());
        rig.report("n4", mended);
        assert_eq!(rig.hooks.is_empty(), mended);
    }
}

#[test]
fn a_list_that_loses_many_nodes_at_once_waits_for_approval() {
    let mut rig = Rig::with_a_revision();
    let nodes = |rig: &Rig| rig.published.last().unwrap().topology.nodes.len();
    for (list, published) in [("n[1-16]", 16), ("n[1-5]", 16), ("n[1-12]", 12), ("n[1-5]", 12)] {
        rig.list(list);
        assert_eq!(nodes(&rig), published);
    }
    assert!(rig.kinds().contains(&"publication-withheld".into()));
    rig.command(Command::Edit(Edit::Approve)).unwrap();
    assert_eq!(nodes(&rig), 5);
}

#[test]
fn names_that_no_node_has_are_told_and_hold_a_first_publication() {
    let mut rig = Rig::with_a_revision();
    rig.say(&["n[1-2]", "n3,m4"]);
    let findings = rig.state.snapshot(rig.now).findings;
    let told = findings.iter().find(|it| it.kind.as_str() == "unknown-name").unwrap();
    assert_eq!(
        told.message,
        "domains gives a domain to m4, and no node has such a name; nothing tells the domain of n4"
    );

    let mut rig = Rig::new(Settings::default());
    rig.report("n1", true);
    rig.say(&["n1-mgmt"]);
    assert_eq!(rig.state.snapshot(rig.now).withheld.unwrap(), "domains names no known node");
    assert!(rig.published.is_empty());
}

#[test]
fn a_sweep_that_finds_the_same_again_overrules_a_file_that_changed_between() {
    let mut rig = Rig::new(Settings { sweeps: true, ..Settings::default() });
    let sweep = SourceId::Sweep(Some(FabricId { switch: Guid(1), namesakes: 0 }));
    let newest = |rig: &mut Rig, source: &SourceId, switches| {
        let cabling =
            Cabling { switches: vec![Default::default(); switches], ..Cabling::default() };
        rig.read(source.clone(), Content::Fabric(SourceData::from(cabling).into()));
        let readings = rig.state.planner().inventory.readings();
        (readings.iter().max_by_key(|(_, held)| held.said_at).unwrap().0.clone(), rig.state.plans())
    };
    newest(&mut rig, &sweep, 1);
    assert_eq!(newest(&mut rig, &file(), 2).0, file());
    let settled = newest(&mut rig, &sweep, 1);
    assert_eq!(settled.0, sweep);
    assert_eq!(
        [newest(&mut rig, &file(), 2), newest(&mut rig, &sweep, 1)],
        [settled.clone(), settled]
    );
}

#[test]
fn a_cloud_that_scales_to_zero_keeps_its_topology_with_no_warning() {
    use topofleet_common::report::Instance;
    use topofleet_topology::{ListedInstance, Severity};

    let instances = |list: &str| {
        let listed = |node: NodeName| ListedInstance {
            instance: Instance::new("cloud", node.as_str(), ["pod", "unit"], ""),
            names: vec![node],
        };
        let instances = names(list).into_iter().map(listed).collect();
        Content::from(SourceData { instances, ..SourceData::default() })
    };
    let severities = |rig: &mut Rig| {
        let findings = rig.state.snapshot(rig.now).findings;
        let withheld = findings.iter().filter(|it| it.kind.to_string() == "publication-withheld");
        withheld.map(|finding| finding.severity).collect::<Vec<_>>()
    };
    let (sources, lists_nodes) = ([list()].into(), true);
    let mut rig = Rig::new(Settings { sources, lists_nodes, ..Settings::default() });
    rig.list("vm[1-4]");
    rig.read(file(), instances("vm[1-4]"));
    rig.list("login");
    assert_eq!(severities(&mut rig), [Severity::Warning], "they still run");
    rig.read(file(), instances("other"));
    assert_eq!((severities(&mut rig), rig.published.len()), (vec![Severity::Info], 1));

    rig.read(file(), instances("vm5"));
    rig.list("vm5");
    assert_eq!((rig.kinds(), rig.published.len()), (vec![], 2));
}
