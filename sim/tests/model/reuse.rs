//! When a plan takes the survey and the tree over from the one before, and that nothing shows it.

use std::{sync::Arc, time::Duration};

use topofleet_common::Timestamp;
use topofleet_sim::{Cluster, Spec};
use topofleet_topology::{DomainScope, Evidence, Ledger, Settings, TopologyPlan};

const START: Timestamp = Timestamp(1_000_000);

struct Inputs {
    cluster: Cluster,
    evidence: Evidence,
    settings: Settings,
    ledger: Ledger,
    now: Timestamp,
}

impl Inputs {
    fn plan(&self, previous: Option<&TopologyPlan>) -> TopologyPlan {
        TopologyPlan::after(previous, self.evidence.clone(), &self.settings, &self.ledger, self.now)
    }

    fn report(&mut self, node: usize) {
        let agent =
            self.evidence.agents.get_mut(&self.cluster.nodes[node].name).expect("it reports");
        Arc::make_mut(agent).report = self.cluster.report(node);
    }
}

/// Whether the plan after a change surveys again. A dead cable's retention is running.
fn surveys_after(change: impl Fn(&mut Inputs)) -> bool {
    let cluster = Spec::gb200(54).build();
    let evidence = cluster.evidence(START);
    let (settings, ledger) = Default::default();
    let mut inputs = Inputs { cluster, evidence, settings, ledger, now: START };
    inputs.ledger = Ledger::clone(&inputs.plan(None).ledger);
    inputs.cluster.pull_cable(7, 1);
    inputs.report(7);
    let learning = inputs.plan(None);
    inputs.ledger = Ledger::clone(&learning.ledger);
    let previous = inputs.plan(Some(&learning));
    assert!(previous.surveyed, "the plan before it changed the ledger");

    inputs.now = START + Duration::from_secs(60);
    change(&mut inputs);
    let (quick, fresh) = (inputs.plan(Some(&previous)), inputs.plan(None));
    assert_eq!((&quick.topology, &quick.ledger), (&fresh.topology, &fresh.ledger));
    assert_eq!((quick.wake_at, quick.findings()), (fresh.wake_at, fresh.findings()));
    assert!(quick.node_states().eq(fresh.node_states()));
    quick.surveyed
}

#[test]
fn news_of_gpus_and_blocks_needs_no_survey() {
    assert!(!surveys_after(|inputs| {
        inputs.cluster.split_partition([3], 1);
        inputs.report(3);
    }));
    assert!(!surveys_after(|inputs| {
        inputs.cluster.nodes[3].nvml.lose_gpu(0);
        inputs.report(3);
    }));
    assert!(!surveys_after(|inputs| inputs.ledger.repack()));
    assert!(!surveys_after(|inputs| inputs.settings.domains = DomainScope::Cluster));
}

#[test]
fn anything_else_does() {
    let changes: [fn(&mut Inputs); 10] = [
        |inputs| {
            inputs.cluster.recable(3, 1);
            inputs.report(3);
        },
        |inputs| {
            let agent = inputs.evidence.agents.values_mut().next().unwrap();
            Arc::make_mut(agent).silent_since = Some(START);
        },
        |inputs| drop(inputs.evidence.agents.pop_first()),
        |inputs| inputs.evidence.sources.clear(),
        |inputs| inputs.evidence.scheduled = None,
        |inputs| inputs.settings.retention /= 2,
        |inputs| inputs.settings.compute.devices.push("mlx5_0".to_owned().try_into().unwrap()),
        |inputs| assert!(inputs.ledger.forget(&inputs.cluster.nodes[7].name)),
        |inputs| inputs.ledger.approve(),
        |inputs| inputs.now = START + inputs.settings.retention,
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert!(surveys_after(change), "change {number}");
    }
}
