//! Which switches and blocks slurmctld has loaded, as far as its pod shows. Slurm drains a node that
//! registers in one that it has not.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use serde_json::json;
use topofleet_topology::{Finding, wording::counted};

use super::file::Unit;
use crate::engines::kubernetes::{
    client::{Object, Objects},
    findings,
};

pub const CONTROLLER: &str = "app.kubernetes.io/name=slurmctld";

/// The kubelet refreshes a mounted ConfigMap within 90 s, and the sidecar looks every 5 s.
const RELOAD: Duration = Duration::from_secs(120);

/// Keeps the ConfigMaps that the pod mounts, and whether it has the sidecar that reconfigures.
pub fn trim(pod: &mut Object) {
    let list = |value: &serde_json::Value| value.as_array().cloned().unwrap_or_default();
    let sources = list(&pod.spec["volumes"])
        .into_iter()
        .flat_map(|volume| list(&volume["projected"]["sources"]).into_iter().chain([volume]));
    let maps = sources.map(|source| source["configMap"]["name"].clone());
    let mut containers =
        list(&pod.spec["initContainers"]).into_iter().chain(list(&pod.spec["containers"]));
    let reloads = containers.any(|container| container["name"] == "reconfigure");
    pod.spec = json!({"maps": maps.collect::<Vec<_>>(), "reloads": reloads});
    pod.metadata.annotations.clear();
}

/// Why a unit is not loaded, the least serious first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Reload,
    Restart,
    NotInFile,
    NotMounted,
}

/// When each unit of the ConfigMap was first seen in it.
#[derive(Default)]
pub struct UnitAges(BTreeMap<Unit, SystemTime>);

impl UnitAges {
    pub fn update(&mut self, units: BTreeSet<Unit>, now: SystemTime) {
        self.0.retain(|unit, _| units.contains(unit));
        for unit in units {
            self.0.entry(unit).or_insert(now);
        }
    }

    /// With no controller, the next one to start loads the file.
    pub fn wait(
        &self,
        unit: &Unit,
        map: &str,
        controllers: &Objects,
        now: SystemTime,
    ) -> Option<Wait> {
        let Some(&written) = self.0.get(unit) else { return Some(Wait::NotInFile) };
        let running = controllers.values().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let waits = running.filter_map(|pod| {
            if !pod.spec["maps"].as_array().is_some_and(|maps| maps.iter().any(|name| name == map))
            {
                return Some(Wait::NotMounted);
            }
            let made = pod.metadata.creation_timestamp.as_deref().map(humantime::parse_rfc3339);
            // The server keeps whole seconds.
            if made.and_then(Result::ok).is_some_and(|made| made + Duration::from_secs(1) > written)
            {
                return None;
            }
            match pod.spec["reloads"] == true {
                true => (now < written + RELOAD).then_some(Wait::Reload),
                false => Some(Wait::Restart),
            }
        });
        waits.max()
    }
}

impl Wait {
    pub fn finding(self, nodes: usize, map: &str) -> Finding {
        let (cause, remedy) = match self {
            Self::Reload => ("is reloading its topology", "None: this takes two minutes.".into()),
            Self::Restart => (
                "has not loaded their switches or blocks, and does not reload by itself",
                "Restart slurmctld's pod, or set `inplaceReconfigure: true` in the Controller."
                    .into(),
            ),
            Self::NotInFile => (
                "has a topology.yaml that lacks their switches or blocks",
                format!("Update the ConfigMap {map}."),
            ),
            Self::NotMounted => (
                "does not read topofleet's ConfigMap",
                format!("Add {map} to the Controller's `configFileRefs`."),
            ),
        };
        let message =
            format!("the annotation of {} waits: slurmctld {cause}", counted(nodes, "Node"));
        let mut finding = findings::withheld(message, &remedy);
        if self == Self::Reload {
            finding.severity = topofleet_topology::Severity::Info;
        }
        finding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sidecar_is_given_time_to_load_a_new_unit() {
        let volume = json!({"projected": {"sources": [{"configMap": {"name": "map"}}]}});
        let spec = json!({"volumes": [volume], "initContainers": [{"name": "reconfigure"}]});
        let pod = json!({"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}, "spec": spec});
        let mut pod: Object = serde_json::from_value(pod).unwrap();
        trim(&mut pod);
        let pods = Objects::from([("controller".into(), pod)]);
        let [old, new, other] = ["a", "b", "c"].map(|unit| ("default".into(), unit.into()));
        let (mut written, start) = (UnitAges::default(), SystemTime::now());
        written.update([old.clone()].into(), start);
        written.update([old.clone(), new.clone()].into(), start + RELOAD);
        let waits =
            [&old, &new, &other].map(|unit| written.wait(unit, "map", &pods, start + RELOAD));
        assert_eq!(waits, [None, Some(Wait::Reload), Some(Wait::NotInFile)]);
        assert_eq!(written.wait(&old, "another", &pods, start), Some(Wait::NotMounted));
    }
}
