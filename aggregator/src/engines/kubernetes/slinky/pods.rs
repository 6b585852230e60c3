//! Slurm's nodes, as the slurmd pods show them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;
use tokio::time::Instant;
use topofleet_common::NodeName;

use crate::engines::kubernetes::client::{Object, Objects};

const SCALING_MODE: &str = "nodeset.slinky.slurm.net/scaling-mode";
/// Longer than a pod takes to be replaced, so that a restart costs Slurm no reconfiguration.
const ABSENCE: Duration = Duration::from_secs(600);

pub struct Slurmd {
    /// The Kubernetes Node that it runs on.
    pub node: NodeName,
    pub pod: Object,
    seen_at: Instant,
}

/// By Slurm's name.
pub type Slurmds = BTreeMap<NodeName, Slurmd>;

pub fn trim(pod: &mut Object) {
    let spec = &pod.spec;
    pod.spec = json!({"nodeName": spec["nodeName"], "hostname": spec["hostname"], "hostNetwork": spec["hostNetwork"]});
    pod.metadata.annotations.clear();
}

/// Slurm's name for a pod and the name of its Node, once it has one.
fn names(pod: &Object) -> Option<(NodeName, NodeName)> {
    let node = pod.spec["nodeName"].as_str()?;
    let by_node = pod.spec["hostNetwork"] == true && pod.label(SCALING_MODE) != Some("DaemonSet");
    let name =
        if by_node { node } else { pod.spec["hostname"].as_str().unwrap_or(&pod.metadata.name) };
    Some((name.parse().ok()?, node.parse().ok()?))
}

/// A slurmd whose pod is gone stays for a while, unless another has taken its Node.
pub fn update(known: &mut Slurmds, pods: &Objects, now: Instant) {
    let mut live: Vec<_> = pods.values().filter_map(|pod| Some((names(pod)?, pod))).collect();
    // Of two pods with one name, the one that is not ending comes last and wins.
    live.sort_by_key(|(_, pod)| pod.metadata.deletion_timestamp.is_none());
    let busy: BTreeSet<_> = live.iter().map(|((_, node), _)| node).collect();
    known.retain(|_, slurmd| now < slurmd.seen_at + ABSENCE && !busy.contains(&slurmd.node));
    for ((name, node), pod) in live {
        known.insert(name, Slurmd { node, pod: pod.clone(), seen_at: now });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn pod(mode: &str, spec: Value) -> Object {
        let metadata = json!({"name": "worker-0", "labels": {SCALING_MODE: mode}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn a_pod_has_the_name_that_slinky_gives_it() {
        let name = |mode, spec| names(&pod(mode, spec)).map(|(name, _)| name.to_string());
        let on_host = json!({"nodeName": "n1.example.org", "hostname": "n1", "hostNetwork": true});
        assert_eq!(name("StatefulSet", on_host.clone()).unwrap(), "n1.example.org");
        assert_eq!(name("DaemonSet", on_host).unwrap(), "n1");
        assert_eq!(
            name("StatefulSet", json!({"nodeName": "n1", "hostname": "gpu-0"})).unwrap(),
            "gpu-0"
        );
        assert_eq!(name("StatefulSet", json!({"nodeName": "n1"})).unwrap(), "worker-0");
        assert_eq!(name("StatefulSet", json!({"hostname": "gpu-0"})), None);
    }

    #[test]
    fn a_missing_pod_is_remembered_until_it_is_replaced_or_long_gone() {
        let only = |name: &str| {
            Objects::from([("p".into(), pod("", json!({"nodeName": "n1", "hostname": name})))])
        };
        let (mut known, start) = (Slurmds::new(), Instant::now());
        let mut names_after = |pods: Objects, time: Duration| {
            update(&mut known, &pods, start + time);
            known.keys().map(NodeName::to_string).collect::<String>()
        };
        assert_eq!(names_after(only("a"), Duration::ZERO), "a");
        assert_eq!(names_after(Objects::new(), ABSENCE / 2), "a");
        assert_eq!(names_after(only("b"), ABSENCE / 2), "b");
        assert_eq!(names_after(Objects::new(), ABSENCE * 2), "");
    }
}
