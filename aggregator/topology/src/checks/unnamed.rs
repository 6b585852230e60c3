//! Adapters that name no known host.

use super::{diagnosis::Diagnosis, view::View};
use crate::{
    collections::grouped,
    model::{Finding, Kind, Severity},
    wording::{agree, counted, hosts, list},
};

const REMEDY: &str = "Run topofleet-agent on the node, which finds its ports by GUID; or \
     run rdma-ndd there; or list the GUIDs in a --node-name-map.";

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let survey = view.survey;
    let unnamed = survey.links.iter().filter(|link| {
        let switch = &survey.switches[link.switch];
        link.unnamed && switch.compute && !diagnosis.vacated.contains(&(switch.guid, link.port))
    });
    for (group, links) in grouped(unnamed.map(|link| (view.homes[link.switch], link))) {
        let on_switch =
            grouped(links.iter().map(|link| (survey.switch_label(link.switch), link.port)));
        let places = on_switch.iter().map(|(switch, ports)| {
            let mut ports = ports.clone();
            ports.sort_unstable();
            format!(
                "{switch} ({} {})",
                agree(ports.len(), "port", "ports"),
                list(ports.into_iter().map(|p| survey.port_name(p)))
            )
        });
        let within =
            group.map(|id| format!(" of group {}", view.group_name(id))).unwrap_or_default();
        let verb = agree(links.len(), "names", "name");
        let mut message = format!(
            "{}{within} {verb} no known host, in {}",
            counted(links.len(), "adapter"),
            list(places)
        );
        let owners = links.iter().filter_map(|it| diagnosis.owners.get(&(it.switch, it.port)));
        let owners = view.names(owners.copied());
        if !owners.is_empty() {
            message += &format!(
                "; by the port, {} probably of {}",
                agree(owners.len(), "one is", "some are"),
                hosts(&owners)
            );
        }
        diagnosis.found.push(
            Finding::new(Kind::UnnamedHca, Severity::Info, message, REMEDY)
                .with_switches(on_switch.into_keys()),
        );
    }
}
