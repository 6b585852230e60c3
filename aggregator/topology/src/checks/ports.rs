//! What a node's own agent sees to be wrong with its ports, whatever an older source says.

use std::{cell::LazyCell, collections::BTreeMap};

use foldhash::HashSet;
use topofleet_common::{
    SmolStr,
    report::{Fault, FaultKind},
};

use super::{diagnosis::Diagnosis, remedies, view::View};
use crate::{
    collections::grouped,
    infer::survey::{DataPort, Link},
    model::{End, Finding, Kind, Severity, Subject},
    wording::{hosts, list},
};

const INACTIVE_REMEDY: &str = "The cable has a link, so leave it alone. Read the subnet manager's log for this port, \
     and check with `sminfo` that one is running.";
const PCIE_REMEDY: &str = "Drain the node, and read the link's state with `lspci -vv`. Power-cycle the node; then \
     reseat the card or its riser.";

fn kind_and_remedy(fault: FaultKind) -> (Kind, &'static str) {
    match fault {
        FaultKind::NoDevice => (Kind::MissingAdapter, remedies::ADAPTER),
        FaultKind::Down => (Kind::MissingLink, remedies::DEAD_CABLE),
        FaultKind::Inactive => (Kind::PortInactive, INACTIVE_REMEDY),
        FaultKind::DeadPlane => (Kind::MissingPlane, remedies::SLOW_CABLE),
        FaultKind::Slow => (Kind::SlowLink, remedies::SLOW_CABLE),
        FaultKind::SlowPcie => (Kind::SlowPcie, PCIE_REMEDY),
    }
}

/// Comes after the checks that compare cables, and adds what they have not explained.
pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    unreported_adapters(view, diagnosis);
    let reported: HashSet<_> = (diagnosis.found.iter())
        .flat_map(|found| found.nodes.iter().map(|node| (found.kind, node.clone())))
        .collect();
    let live_rails = LazyCell::new(|| live_rails(view));
    let mut faults = Vec::new();
    for host in view.scheduled() {
        let reported = |kind: Kind| reported.contains(&(kind, view.name(host).clone()));
        for fault in view.own_faults(host) {
            let link = link_of(view, host, fault);
            let matters = link.map_or(fault.vital, |link| link.compute);
            let on_sound_switch =
                link.is_none_or(|it| !diagnosis.short_of_chips.contains(&it.switch));
            let is_news = match fault.kind {
                FaultKind::Down => {
                    ![Kind::MissingLink, Kind::MissingSwitch, Kind::MissingAdapter]
                        .into_iter()
                        .any(reported)
                        && should_be_up(view, host, fault, &live_rails)
                }
                FaultKind::NoDevice => {
                    !reported(Kind::MissingAdapter) && !reported(Kind::MissingLink)
                }
                FaultKind::DeadPlane if link.is_none() => {
                    matters && !reported(Kind::MissingLink) && !reported(Kind::MissingSwitch)
                }
                FaultKind::DeadPlane => matters && on_sound_switch,
                FaultKind::Slow => {
                    matters
                        && on_sound_switch
                        && !reported(Kind::SlowLink)
                        && !reported(Kind::Miscabled)
                }
                FaultKind::Inactive => matters,
                FaultKind::SlowPcie => true,
            };
            faults.extend(is_news.then_some(((fault.kind, host), fault)));
        }
    }
    let texts = |faults: &[&Fault]| list(faults.iter().map(|fault| fault.text.clone()));
    let each = grouped(faults).into_iter();
    let alike = grouped(each.map(|((kind, host), all)| ((kind, texts(&all)), (host, all))));
    for ((kind, text), nodes) in alike {
        let nodes = BTreeMap::from_iter(nodes);
        for batch in diagnosis.by_rack(view, nodes.keys().copied()) {
            let faults = batch.iter().flat_map(|&at| nodes[&at].iter().map(move |&it| (at, it)));
            diagnosis.found.push(finding(view, kind, &text, &Vec::from_iter(faults)));
        }
    }
}

/// A model of machine, and the PCI address of one of its rails.
type RailOf = (SmolStr, Option<SmolStr>);

fn rails<'a>(view: &View<'a>, host: usize) -> impl Iterator<Item = &'a DataPort> + Clone + use<'a> {
    view.own_ports(host).unwrap_or_default().iter().filter(|port| port.rail == Some(true))
}

fn live_rails(view: &View) -> HashSet<RailOf> {
    let of = |host| {
        let model = view.model(host);
        rails(view, host)
            .filter(|it| !it.down)
            .map(move |it| (model.clone(), it.pci_address.clone()))
    };
    view.scheduled().flat_map(of).collect()
}

/// A rail that is down is a fault if most of the node's rails are up, or if a node of the same model
/// has it up. Otherwise it may be uncabled by design.
fn should_be_up(view: &View, host: usize, fault: &Fault, live: &HashSet<RailOf>) -> bool {
    let rails = rails(view, host);
    rails.clone().find(|it| Some(&it.device) == fault.port.as_ref()).is_some_and(|port| {
        rails.clone().filter(|it| it.down).count() * 2 < rails.count()
            || live.contains(&(view.model(host), port.pci_address.clone()))
    })
}

fn link_of<'a>(view: &View<'a>, host: usize, fault: &Fault) -> Option<&'a Link> {
    let (survey, port) = (view.survey, fault.port.as_ref()?);
    survey.links_of(host).find(|link| survey.device(link) == *port)
}

/// `faults` are alike, and each comes with its host.
fn finding(view: &View, kind: FaultKind, text: &str, faults: &[(usize, &Fault)]) -> Finding {
    let links: Vec<_> = faults.iter().filter_map(|&(host, it)| link_of(view, host, it)).collect();
    let in_cable = matches!(kind, FaultKind::Down | FaultKind::DeadPlane | FaultKind::Slow);
    let subjects = faults.iter().filter_map(|&(host, fault)| {
        let end = End::new(view.name(host), fault.port.clone()?);
        Some(match link_of(view, host, fault) {
            _ if !in_cable => Subject::Port(end),
            Some(link) => view.cable(host, link),
            None => Subject::Cable(vec![end]),
        })
    });
    let mut nodes = view.names(faults.iter().map(|it| it.0));
    nodes.dedup();
    let (kind, remedy) = kind_and_remedy(kind);
    let mut message = format!("{}: {text}", hosts(&nodes));
    if !links.is_empty() {
        message += &format!(", on {}", list(links.iter().map(|link| view.socket(link))));
    }
    let finding =
        Finding::new(kind, Severity::Warning, message, remedy).with_nodes(nodes).about(subjects);
    remedies::with_repairs(finding).with_switches(view.labels(links.iter().map(|link| link.switch)))
}

/// Cables that a source gives a node by name, to a port that its agent does not have, on a
/// switch where most agents have theirs.
fn unreported_adapters(view: &View, diagnosis: &mut Diagnosis) {
    let survey = view.survey;
    let reports = |link: &&Link| {
        let agent = link.host.and_then(|host| survey.live_agent(host));
        link.compute && agent.is_some_and(|agent| agent.read_its_ports)
    };
    let unknown = |link: &&Link| survey.data_port(link).is_none();
    let mut odd = Vec::new();
    let suspects = survey.links.iter().filter(unknown).filter(reports);
    for (switch, links) in grouped(suspects.map(|link| (link.switch, link))) {
        if links.len() * 2 < survey.links_on(switch).filter(reports).count() {
            odd.extend(links.into_iter().filter_map(|link| Some((link.host?, link))));
        }
    }
    for (host, links) in grouped(odd) {
        let each = links
            .iter()
            .map(|link| format!("{} in {}", view.adapter(host, link), view.socket(link)));
        let message = format!(
            "{} shows {}, and the node's agent finds no such port",
            survey.witness(links[0]).0,
            list(each)
        );
        let finding =
            Finding::new(Kind::MissingAdapter, Severity::Warning, message, remedies::ADAPTER);
        diagnosis.found.push(finding.with_nodes(view.names([host])));
    }
}
