//! The page's search, for names, hostlists, GUIDs, a device with its port, and findings.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use topofleet_common::{Guid, NodeName, natural_order};
use topofleet_topology::{Block, Finding, Subject, TopologyPlan, hostlist, wording::counted};

use super::{
    cable,
    part::{Asked, Part, findings_of},
    tree::members,
};
use crate::api::{error::Reply, findings::mentions, view::View};

/// Fewer digits would be found in many GUIDs by chance.
const FEWEST_DIGITS: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Cable,
    Group,
    Domain,
    Switch,
    Node,
}

#[derive(Clone, Serialize)]
struct Hit {
    kind: Kind,
    name: String,
    /// Of a cable.
    port: Option<String>,
    note: String,
    /// Whether the text is its whole name or GUID, or the name of the rack that it split from.
    #[serde(skip)]
    exact: bool,
}

#[derive(Serialize)]
struct Section {
    kind: Kind,
    total: usize,
    hits: Vec<Hit>,
}

#[derive(Serialize)]
pub struct Results {
    sections: Vec<Section>,
    /// The one that is plainly meant.
    best: Option<Hit>,
    /// Why a hostlist cannot be read, or which of its names nothing has.
    remark: Option<String>,
    /// The nodes that depend on what was found.
    #[serde(flatten)]
    part: Part,
}

struct Wanted {
    /// In lower case, as `names` are.
    text: String,
    /// Those of a hostlist.
    names: Option<HashSet<String>>,
    /// Hex digits of a GUID, and how many.
    digits: Option<(u64, usize)>,
}

impl Wanted {
    /// `Some` for a name that matches, and true if it is the whole text.
    fn name(&self, name: &str) -> Option<bool> {
        let name = name.to_lowercase();
        let is_listed = || self.names.as_ref().is_some_and(|names| names.contains(&name));
        (name.contains(&self.text) || is_listed()).then(|| name == self.text)
    }

    fn guid(&self, guid: Guid) -> Option<bool> {
        let (value, digits) = self.digits.filter(|_| !guid.is_derived())?;
        let window = |shift: usize| (guid.0 >> (4 * shift)) & (u64::MAX >> (64 - 4 * digits));
        (0..=16 - digits).any(|shift| window(shift) == value).then_some(guid.0 == value)
    }
}

fn hex_digits(text: &str) -> Option<(u64, usize)> {
    // ibnetdiscover writes `S-` and `H-` before a GUID.
    let bare = ["s-", "h-"].iter().find_map(|start| text.strip_prefix(start)).unwrap_or(text);
    let digits = bare.chars().filter(|&it| it != ':').count() - bare.matches("0x").count() * 2;
    let Guid(value) = bare.parse().ok()?;
    (FEWEST_DIGITS..=16).contains(&digits).then_some((value, digits))
}

/// The hits so far, and the nodes that depend on them.
#[derive(Default)]
struct Found<'a> {
    hits: Vec<Hit>,
    nodes: [Vec<&'a NodeName>; 2],
    switches: [BTreeSet<(String, Guid)>; 2],
}

impl<'a> Found<'a> {
    /// Exact hits have lists of their own, so that `leaf1` does not bring in the nodes of `leaf10`.
    fn add(&mut self, hit: Hit, nodes: impl IntoIterator<Item = &'a NodeName>) {
        self.nodes[usize::from(hit.exact)].extend(nodes);
        self.hits.push(hit);
    }

    fn add_nodes(&mut self, plan: &'a TopologyPlan, wanted: &Wanted) {
        let spelt = |name: &str| plan.spelling_of(&name.parse().ok()?);
        let listed: HashSet<_> = wanted.names.iter().flatten().filter_map(|it| spelt(it)).collect();
        let meant = spelt(&wanted.text);
        for (node, place) in &plan.topology.nodes {
            let exact = meant == Some(node);
            if exact || listed.contains(node) || wanted.name(node.as_str()).is_some() {
                let note = plan.topology.groups[place.group].name.to_string();
                self.add(hit(Kind::Node, node, note, exact), [node]);
            }
        }
    }

    fn add_groups_and_domains(&mut self, plan: &'a TopologyPlan, wanted: &Wanted) {
        let topology = &plan.topology;
        for (at, group) in topology.groups.iter().enumerate() {
            if let Some(exact) = wanted.name(&group.name) {
                let nodes = members(topology, at);
                self.add(hit(Kind::Group, &group.name, counted(nodes.len(), "node"), exact), nodes);
            }
        }
        // One piece of a split rack keeps the rack's name, and the others add to it.
        let is_whole_name = |block: &Block| wanted.name(&block.name) == Some(true);
        let named = topology.blocks.iter().position(is_whole_name);
        let pieces = named.and_then(|at| topology.split_domains().remove(&at)).unwrap_or_default();
        for (at, block) in topology.blocks.iter().enumerate() {
            let Some(id) = block.domain.as_ref().map(ToString::to_string) else { continue };
            let by_id =
                wanted.name(&id).filter(|&exact| exact || wanted.text.len() >= FEWEST_DIGITS);
            let by_name = wanted.name(&block.name).map(|exact| exact || pieces.contains(&at));
            if let Some(exact) = by_name.or(by_id) {
                let note = counted(block.nodes.len(), "node");
                self.add(hit(Kind::Domain, &block.name, note, exact), &block.nodes);
            }
        }
    }

    fn add_switches(&mut self, plan: &TopologyPlan, wanted: &Wanted) {
        for (name, guid) in plan.switches() {
            if let Some(exact) = wanted.name(&name).max(wanted.guid(guid)) {
                let note = if guid.is_derived() { String::new() } else { guid.to_string() };
                self.hits.push(hit(Kind::Switch, &name, note, exact));
                self.switches[usize::from(exact)].insert((name, guid));
            }
        }
    }

    /// By an adapter's GUID, or a GPU's UUID.
    fn add_hardware(&mut self, plan: &'a TopologyPlan, wanted: &Wanted) {
        if wanted.digits.is_some() {
            for (node, device, guid) in plan.ports_with_guid(|guid| wanted.guid(guid).is_some()) {
                let note = format!("{device} {guid}").trim_start().into();
                self.add(hit(Kind::Node, node, note, wanted.guid(guid) == Some(true)), [node]);
            }
        }
        if wanted.text.strip_prefix("gpu-").is_some_and(|rest| rest.len() >= FEWEST_DIGITS) {
            for (agent, known) in &plan.evidence().agents {
                let Some(node) = plan.spelling_of(agent) else { continue };
                for gpu in known.report.nvlink.iter().flat_map(|nvlink| &nvlink.gpus) {
                    if let Some(exact) = gpu.uuid.as_ref().and_then(|uuid| wanted.name(uuid)) {
                        self.add(
                            hit(Kind::Node, node, format!("GPU {}", gpu.index), exact),
                            [node],
                        );
                    }
                }
            }
        }
    }

    /// By an end as findings print it: `gpu01 mlx5_2`, or `leaf03 port 7`.
    fn add_cable(&mut self, view: &'a View<'_>, text: &str) {
        let Some((device, port)) = text.rsplit_once(' ') else { return };
        let device = device.strip_suffix(" port").unwrap_or(device).trim_end();
        if let Ok(cable::Found { ends, .. }) = cable::find(view, device, port) {
            let nodes = view.snapshot.plan.nodes_behind(&ends);
            let found = hit(Kind::Cable, device, Subject::Cable(ends).to_string(), true);
            self.add(Hit { port: Some(port.into()), ..found }, nodes);
        }
    }

    fn dependents(&self, plan: &'a TopologyPlan) -> Vec<&'a NodeName> {
        let which = usize::from(self.hits.iter().any(|hit| hit.exact));
        let (mut nodes, switches) = (self.nodes[which].clone(), &self.switches[which]);
        match switches.first() {
            Some((name, guid)) if switches.len() == 1 => {
                let losses = plan.switch(name.clone(), *guid).losses;
                let losing = losses.iter().flat_map(|loss| &loss.nodes);
                nodes.extend(losing.filter_map(|node| plan.spelling_of(node)));
            }
            Some(_) => nodes.extend(plan.nodes_under(switches)),
            None => {}
        }
        nodes
    }

    fn best(&self) -> Option<Hit> {
        match (&Vec::from_iter(self.hits.iter().filter(|hit| hit.exact))[..], &self.hits[..]) {
            (&[only], _) | (_, [only]) => Some(only.clone()),
            _ => None,
        }
    }

    /// The names of a hostlist that are those of nothing.
    fn strangers(&self, plan: &TopologyPlan, wanted: &Wanted) -> Option<String> {
        let known: HashSet<_> = self.hits.iter().map(|hit| hit.name.to_lowercase()).collect();
        let is_node = |name: &str| name.parse().is_ok_and(|it| plan.spelling_of(&it).is_some());
        let names = wanted.names.iter().flatten();
        let strangers = Vec::from_iter(names.filter(|it| !known.contains(*it) && !is_node(it)));
        (!strangers.is_empty() && strangers.len() < wanted.names.as_ref()?.len())
            .then(|| format!("Nothing is called {}.", hostlist::fold(strangers)))
    }

    fn sections(mut self, limit: Option<usize>) -> Vec<Section> {
        self.hits
            .sort_by(|a, b| b.exact.cmp(&a.exact).then_with(|| natural_order(&a.name, &b.name)));
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        self.hits.into_iter().for_each(|hit| kinds.entry(hit.kind).or_default().push(hit));
        let mut sections = Vec::from_iter(kinds.into_iter().map(|(kind, mut hits)| {
            let total = hits.len();
            hits.truncate(limit.unwrap_or(total));
            Section { kind, total, hits }
        }));
        sections.sort_by_key(|section| !section.hits.first().is_some_and(|hit| hit.exact));
        sections
    }
}

fn hit(kind: Kind, name: impl AsRef<str>, note: String, exact: bool) -> Hit {
    Hit { kind, name: name.as_ref().into(), port: None, note, exact }
}

pub fn search(view: &View<'_>, asked: &Asked) -> Reply<Results> {
    let plan = &view.snapshot.plan;
    // As it is pasted from a chat or a log.
    let typed = asked.name.trim_matches(|it: char| it.is_whitespace() || "\"'`“”‘’".contains(it));
    let text = typed.to_lowercase();
    let listed = text.contains(['[', ',', ' ']).then(|| hostlist::expand_names(&text));
    let unreadable = listed.as_ref().and_then(|it| Some(it.as_ref().err()?.to_string()));
    let names = listed.and_then(Result::ok).map(|it| it.into_iter().map(Into::into).collect());
    let mut wanted = Wanted { digits: hex_digits(&text), names, text };

    let mut found = Found::default();
    found.add_cable(view, typed);
    if !found.hits.is_empty() {
        wanted.names = None;
    }
    found.add_nodes(plan, &wanted);
    found.add_groups_and_domains(plan, &wanted);
    found.add_switches(plan, &wanted);
    found.add_hardware(plan, &wanted);

    let mut nodes = found.dependents(plan);
    let all = view.snapshot.findings.iter();
    let is_it = |it: &&Finding| {
        mentions(it, &wanted.text) || (wanted.digits.is_some() && it.id() == wanted.text)
    };
    let mut findings = Vec::from_iter(all.filter(is_it));
    // A finding's words are no hostlist, though one of them may be a name.
    let strangers = findings.is_empty().then(|| found.strangers(plan, &wanted)).flatten();
    if found.hits.is_empty() {
        nodes.extend(plan.nodes_concerned(findings.iter().copied()));
    } else if findings.is_empty() && wanted.names.is_some() {
        // No finding spells a hostlist as the reader did.
        findings = findings_of(view, &nodes);
    }
    let unreadable = unreadable.filter(|_| found.hits.is_empty() && findings.is_empty());
    Ok(Results {
        best: found.best(),
        remark: unreadable.map(|why| format!("This is no hostlist: {why}.")).or(strangers),
        part: Part::new(view, asked, nodes, findings),
        sections: found.sections(asked.limit),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guid_is_found_in_each_tools_spelling_and_by_six_of_its_digits() {
        let finds = |text: &str| {
            let wanted = Wanted { text: text.into(), names: None, digits: hex_digits(text) };
            wanted.guid(Guid(0x0002_c903_007b_78b0))
        };
        for whole in
            ["0x0002c903007b78b0", "2c903007b78b0", "0002:c903:007b:78b0", "s-0002c903007b78b0"]
        {
            assert_eq!(finds(whole), Some(true), "{whole}");
        }
        assert_eq!([finds("7b78b0"), finds("0002c9")], [Some(false); 2]);
        assert_eq!([finds("78b0"), finds("7b78b1"), finds("0x"), finds("")], [None; 4]);
    }
}
