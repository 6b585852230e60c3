//! Parts that others have taken the place of. A node's agent tells of its own, and the ledger of
//! switches and of nodes with no agent.

use std::{collections::BTreeMap, fmt, sync::Arc};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use topofleet_common::{
    NodeName, SmolStr,
    report::{NodeReport, PortRole},
};

use crate::{
    hostlist,
    infer::TopologyPlan,
    model::{
        Evidence, Ledger, NodeRecord,
        ledger::{CableRecord, GroupKind, SwitchRecord},
    },
};

/// One adapter can have this many ports, so it takes more new GUIDs to show a new tray.
const PORTS_OF_AN_ADAPTER: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Adapter,
    Gpu,
    /// Or a server, or the board that has its GPUs.
    Tray,
    Switch,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replacement {
    pub part: Part,
    /// The node or the switch.
    pub device: String,
    /// Which of a node's parts: `mlx5_2`, or a GPU's index.
    pub slot: String,
    /// GUIDs, UUIDs or names. A tray has none, since only root may read its UUID.
    pub ids: Option<[String; 2]>,
    /// The node, or those under the switch.
    pub hostlist: String,
}

impl Replacement {
    fn of(node: &NodeName, part: Part, slot: &str, ids: Option<[String; 2]>) -> Self {
        Self { part, device: node.to_string(), slot: slot.into(), ids, hostlist: node.to_string() }
    }
}

impl fmt::Display for Replacement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { part, device, slot, ids, .. } = self;
        match part {
            Part::Adapter if slot.is_empty() => write!(out, "an adapter of {device}"),
            Part::Adapter => write!(out, "adapter {slot} of {device}"),
            Part::Gpu => write!(out, "GPU {slot} of {device}"),
            Part::Tray => write!(out, "the tray or board of {device}"),
            // The ids have both names where those differ.
            Part::Switch if ids.iter().any(|[_, new]| new.starts_with(device)) => {
                write!(out, "a switch")
            }
            Part::Switch => write!(out, "switch {device}"),
        }?;
        out.write_str(" was replaced")?;
        ids.iter().try_for_each(|[old, new]| write!(out, ": {old} by {new}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartId {
    part: Part,
    slot: SmolStr,
    id: SmolStr,
}

/// What nodes had and have no successor for. A part mostly fails before it is replaced, and a node
/// that boots shows no GPU at first.
pub type MissingParts = BTreeMap<NodeName, Vec<PartId>>;

fn parts(report: &NodeReport) -> Vec<PartId> {
    let machine = report.host.iter().filter_map(|host| host.dmi_uuid.clone());
    let machine = machine.map(|id| PartId { part: Part::Tray, slot: SmolStr::default(), id });
    let gpus = report.nvlink.iter().flat_map(|nvlink| &nvlink.gpus).filter_map(|gpu| {
        Some(PartId { part: Part::Gpu, slot: gpu.index.to_string().into(), id: gpu.uuid.clone()? })
    });
    let ports = report.rdma.iter().flat_map(|rdma| &rdma.ports);
    let adapters = ports.filter(|port| port.role == PortRole::Data).filter_map(|port| {
        let guid = port.node_guid.or(port.port_guid).filter(|guid| guid.0 != 0)?;
        Some(PartId { part: Part::Adapter, slot: port.device.clone(), id: guid.to_string().into() })
    });
    let mut seen = HashSet::default();
    machine.chain(gpus).chain(adapters).filter(|it| seen.insert(it.id.clone())).collect()
}

/// Pairs each new thing with a gone one: first those that are `alike`, then in order. The gone ones
/// that are left over stay.
fn pair<T>(gone: &mut Vec<T>, new: Vec<T>, alike: impl Fn(&T, &T) -> bool) -> Vec<(T, T)> {
    let (mut pairs, mut rest) = (Vec::new(), Vec::new());
    for new in new {
        match gone.iter().position(|old| alike(old, &new)) {
            Some(at) => pairs.push((gone.remove(at), new)),
            None => rest.push(new),
        }
    }
    let both = rest.len().min(gone.len());
    pairs.extend(gone.drain(..both).zip(rest));
    pairs
}

/// What agents' reports show. Also gives the nodes whose entry in `missing` has changed.
pub fn replaced_by_agents(
    before: &Evidence,
    after: &Evidence,
    missing: &mut MissingParts,
) -> (Vec<Replacement>, Vec<NodeName>) {
    let forgotten = missing.extract_if(.., |node, _| !after.agents.contains_key(node));
    let (mut found, mut changed) = (Vec::new(), Vec::from_iter(forgotten.map(|(node, _)| node)));
    for (node, new) in &after.agents {
        let Some(old) = before.agents.get(node) else { continue };
        if Arc::ptr_eq(old, new) || old.report == new.report {
            continue;
        }
        let was_missing = missing.remove(node).unwrap_or_default();
        let had = [parts(&old.report), was_missing.clone()].concat();
        let (replaced, is_missing) = compare(node, &had, &parts(&new.report));
        found.extend(replaced);
        changed.extend((is_missing != was_missing).then(|| node.clone()));
        missing.extend((!is_missing.is_empty()).then(|| (node.clone(), is_missing)));
    }
    (found, changed)
}

/// By identity, since indexes and device names shift when a part is missing at boot.
fn compare(node: &NodeName, had: &[PartId], has: &[PartId]) -> (Vec<Replacement>, Vec<PartId>) {
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for part in [Part::Tray, Part::Gpu, Part::Adapter] {
        let only = |own: &[PartId], other: &[PartId]| -> Vec<_> {
            let other: HashSet<_> = other.iter().map(|it| &it.id).collect();
            own.iter().filter(|it| it.part == part && !other.contains(&it.id)).cloned().collect()
        };
        let mut gone = only(had, has);
        let pairs = pair(&mut gone, only(has, had), |old, new| old.slot == new.slot);
        let are_all_new = pairs.len() == had.iter().filter(|it| it.part == part).count();
        if are_all_new && pairs.len() > if part == Part::Tray { 0 } else { PORTS_OF_AN_ADAPTER } {
            return (vec![Replacement::of(node, Part::Tray, "", None)], Vec::new());
        }
        found.extend(pairs.into_iter().map(|(old, new)| {
            Replacement::of(node, part, &new.slot, Some([old.id.into(), new.id.into()]))
        }));
        missing.extend(gone);
    }
    (found, missing)
}

/// What two ledgers show. `plan` is one that was made with the later.
pub fn replaced_in(before: &Ledger, after: &Ledger, plan: &TopologyPlan) -> Vec<Replacement> {
    let survey = &plan.working.survey;
    let mut found = switches(before, after, plan);
    for (node, new) in &after.nodes {
        if let Some(old) = before.nodes.get(node).filter(|old| old.cables != new.cables)
            && survey.host(node).is_some_and(|host| survey.agent(host).is_none())
        {
            found.extend(adapters(node, old, new));
        }
    }
    found
}

fn adapters(node: &NodeName, old: &NodeRecord, new: &NodeRecord) -> Vec<Replacement> {
    let only = |own: &NodeRecord, other: &NodeRecord| -> Vec<CableRecord> {
        let is_new = |it: &&CableRecord| other.cables.iter().all(|cable| cable.guid != it.guid);
        own.cables.iter().filter(|it| !it.guid.is_derived()).filter(is_new).cloned().collect()
    };
    let pairs = pair(&mut only(old, new), only(new, old), |old, new| old.switch == new.switch);
    if pairs.len() == old.cables.len() && pairs.len() > PORTS_OF_AN_ADAPTER {
        return vec![Replacement::of(node, Part::Tray, "", None)];
    }
    let each = pairs.into_iter().map(|(old, new)| {
        let ids = [old.guid, new.guid].map(|guid| guid.to_string());
        Replacement::of(node, Part::Adapter, &new.device, Some(ids))
    });
    each.collect()
}

fn switches(before: &Ledger, after: &Ledger, plan: &TopologyPlan) -> Vec<Replacement> {
    let survey = &plan.working.survey;
    // A switch that changed groups, or a chip that is now known by its chassis, is no new part.
    let [had, has] = [before, after].map(|ledger| {
        let switches = ledger.layout.groups.values().flat_map(|group| &group.switches);
        let ids: HashSet<_> = switches.clone().filter_map(|it| it.chassis_id.clone()).collect();
        let guids: HashMap<_, _> =
            switches.map(|it| (survey.chassis(it.guid), it.chassis_id.is_some())).collect();
        move |switch: &SwitchRecord| match (
            &switch.chassis_id,
            guids.get(&survey.chassis(switch.guid)),
        ) {
            (Some(id), None | Some(true)) => ids.contains(id),
            (_, by_guid) => by_guid.is_some(),
        }
    });
    let only = |own: &[SwitchRecord], other: &dyn Fn(&SwitchRecord) -> bool| -> Vec<_> {
        own.iter().filter(|it| !other(it)).cloned().collect()
    };
    let mut found = Vec::new();
    for (id, new) in after.layout.groups.iter().filter(|(_, it)| it.kind == GroupKind::Cabled) {
        let Some(old) = before.layout.groups.get(id) else { continue };
        let (mut gone, fresh) = (only(&old.switches, &has), only(&new.switches, &had));
        for (old, new) in pair(&mut gone, fresh, |old, new| old.name == new.name) {
            let is_below = |leaf| after.layout.path(leaf).any(|group| group == *id);
            let nodes = after.nodes.iter().filter(|(_, record)| record.group.is_some_and(is_below));
            let ids = [&old, &new].map(|it| {
                let guid = (!it.guid.is_derived()).then(|| it.guid.to_string());
                let id = guid.or(it.chassis_id.as_deref().map(Into::into)).unwrap_or_default();
                let name = if old.name == new.name { "" } else { &it.name };
                format!("{name} {id}").trim().to_owned()
            });
            // What stands for an Ethernet switch's GUID also changes when a namesake is heard.
            if old.name == new.name && ids.iter().any(String::is_empty) {
                continue;
            }
            found.push(Replacement {
                part: Part::Switch,
                device: super::branches::label(survey, &new),
                slot: String::new(),
                ids: Some(ids),
                hostlist: hostlist::fold(nodes.map(|(node, _)| node)),
            });
        }
    }
    found
}
