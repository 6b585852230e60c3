//! The engine on its own, fed with revisions as the daemon would.

use std::{
    sync::{Arc, Mutex},
    thread,
};

use tokio::{
    runtime::{Builder, Runtime},
    sync::{mpsc, watch},
};
use topofleet::{
    core::{Content, EngineId, EngineStatus, Event, Freeze, Revision, Scheduler},
    engines::{
        EngineLink,
        slurm::{self, Config},
    },
};
use topofleet_common::service::config;
use topofleet_tests::{wait_for, wait_until};
use topofleet_topology::{Block, Finding, Group, Placement, ScheduledNode, Topology};

use crate::lab::{Lab, names};

#[derive(Debug, Default)]
struct Heard {
    status: EngineStatus,
    nodes: Vec<ScheduledNode>,
}

pub struct Engine {
    pub config: Config,
    runtime: Runtime,
    revisions: watch::Sender<Option<Arc<Revision>>>,
    pub freeze: watch::Sender<Option<Freeze>>,
    heard: Arc<Mutex<Heard>>,
}

impl Engine {
    /// With the lab's Slurm and short waits. `settings` is the rest of the `[slurm]` table.
    pub fn config(lab: &Lab, settings: &str) -> Config {
        let mut text = format!(
            "directory = {:?}\nscontrol = ['sh', {:?}, 'scontrol']\n",
            lab.path("published"),
            lab.path("enter")
        );
        for usual in ["apply = 'direct'", "interval = '1s'", "poll = '500ms'", "timeout = '20s'"] {
            if !settings.contains(usual.split('\'').next().unwrap_or_default()) {
                text += &format!("{usual}\n");
            }
        }
        config::parse(&(text + settings), "the test").expect("a valid table")
    }

    pub fn start(config: Config) -> Self {
        config.validate().expect("valid settings");
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.expect("a runtime");
        let (revisions, receiver) = watch::channel(None);
        let (events, mut inbox) = mpsc::channel(8);
        let freeze = watch::Sender::default();
        let link = EngineLink {
            id: EngineId::Scheduler(Scheduler::Slurm),
            freeze: freeze.subscribe(),
            orders: watch::Sender::default().subscribe(),
            revisions: receiver,
            events,
            fence: Default::default(),
            last_cluster: None,
        };
        runtime.spawn(slurm::run(config.clone(), link));
        let heard = Arc::new(Mutex::new(Heard::default()));
        let listener = heard.clone();
        runtime.spawn(async move {
            while let Some(event) = inbox.recv().await {
                let mut heard = listener.lock().expect("no panic");
                match event {
                    Event::Engine { status, .. } => heard.status = status,
                    Event::SourceRead { content: Content::SchedulerNodes(nodes), .. } => {
                        heard.nodes = nodes.to_vec()
                    }
                    Event::Services(..) => {}
                    other => panic!("{other:?}"),
                }
            }
        });
        Self { config, runtime, revisions, freeze, heard }
    }

    /// Started, and with Slurm's configuration linked to its folder.
    pub fn linked(lab: &Lab, settings: &str) -> Self {
        let engine = Self::start(Self::config(lab, settings));
        wait_for("the list of nodes", || !engine.nodes().is_empty());
        engine.link();
        engine
    }

    pub fn link(&self) {
        self.runtime.block_on(slurm::link::link(&self.config)).expect("a link");
    }

    pub fn status(&self) -> EngineStatus {
        self.heard.lock().expect("no panic").status.clone()
    }

    pub fn nodes(&self) -> Vec<ScheduledNode> {
        self.heard.lock().expect("no panic").nodes.clone()
    }

    /// Each hostlist is a rack: `leafN` under `top`, and the block `rackN`. An empty one is padding.
    pub fn publish(&self, racks: &[&str]) -> u64 {
        self.publish_whole(topology(racks))
    }

    pub fn publish_whole(&self, topology: Topology) -> u64 {
        let number = self.revisions.borrow().as_ref().map_or(1, |last| last.number + 1);
        self.revisions.send_replace(Some(Arc::new(Revision { number, topology })));
        number
    }

    #[track_caller]
    pub fn apply(&self, racks: &[&str]) {
        self.wait_until_applied(self.publish(racks));
    }

    #[track_caller]
    pub fn wait_until_applied(&self, number: u64) {
        wait_for("the revision to be applied", || self.status().applied == Some(number));
    }

    #[track_caller]
    pub fn wait_for_summary(&self, text: &str) {
        wait_for(text, || self.status().summary.contains(text));
    }

    #[track_caller]
    pub fn finding(&self, kind: &str) -> Finding {
        wait_until(kind, || {
            self.status().findings.into_iter().find(|one| one.kind.as_str() == kind)
        })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- engine\n{:#?}", self.status());
        }
    }
}

pub fn topology(racks: &[&str]) -> Topology {
    let mut topology = Topology::default();
    let top = racks.iter().filter(|rack| !rack.is_empty()).count();
    for (block, nodes) in racks.iter().map(|rack| names(rack)).enumerate() {
        let place = Placement { group: topology.groups.len(), block, ..Placement::default() };
        topology.nodes.extend(nodes.iter().map(|node| (node.clone(), place.clone())));
        topology.block_size = topology.block_size.max(nodes.len());
        if !nodes.is_empty() {
            let (name, nodes) = (format!("leaf{block}").into(), nodes.clone());
            topology.groups.push(Group { name, nodes, parent: Some(top), ..Group::default() });
        }
        topology.blocks.push(Block { name: format!("rack{block}").into(), domain: None, nodes });
    }
    let children = (0..top).collect();
    topology.groups.push(Group { name: "top".into(), tier: 1, children, ..Group::default() });
    topology
}
