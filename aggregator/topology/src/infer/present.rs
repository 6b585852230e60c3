//! The cables that are in place now, as a cabling plan.

use topofleet_common::{Guid, SmolStr, cabling::Port, natural_order};

use super::{
    directory::Directory,
    plan::TopologyPlan,
    reuse::Reusable,
    survey::{Link, Survey},
};
use crate::model::{
    CablingPlan, Evidence, Ledger, Network, PlanBuilder, Role, Settings, WrittenEnd, panel::Panel,
};

impl TopologyPlan {
    /// With panel labels. A GUID stands only where a name would not do, so people can edit it.
    pub fn present_cabling(&self) -> CablingPlan {
        cabling(&self.working.survey, &self.working.evidence, false)
    }
}

impl CablingPlan {
    /// What an earlier view of the fabric shows.
    pub fn of_snapshot(evidence: &Evidence) -> Self {
        let (settings, ledger) = (Settings::default(), Ledger::default());
        let (survey, _) = Survey::new(evidence, &settings, &ledger, Reusable(None));
        Self { logical_ports: true, is_snapshot: true, ..cabling(&survey, evidence, true) }
    }
}

struct Terminal {
    device: SmolStr,
    port: SmolStr,
    role: Role,
    guid: Option<Guid>,
}

fn cabling(survey: &Survey, evidence: &Evidence, is_snapshot: bool) -> CablingPlan {
    let directory = Directory::new(survey, evidence);
    let names = (0..survey.switches.len()).map(|at| switch_name(survey, &directory, at));
    let names: Vec<_> = names.collect();
    let socket = |switch: usize, port: Port| {
        let (model, number) = (&directory.models[switch], survey.port_name(port));
        let by_label = !is_snapshot || model.panel == Panel::Director;
        let label = by_label.then(|| directory.label(switch, &number)).flatten();
        let guid = Some(survey.switches[switch].guid).filter(|_| model.chip.is_none());
        let (device, port) = (names[switch].clone(), label.unwrap_or(number));
        Terminal { device, port, role: Role::Switch, guid }
    };
    let network = |switch: usize| match survey.switches[switch].guid.is_derived() {
        true => Network::Ethernet,
        false => Network::InfiniBand,
    };
    // A site's path names its ports after what they lead to, and is no cable.
    let leads_to = |port: Port, far: usize| {
        port.number().is_none() && port == Port::of_name(&survey.switches[far].name)
    };
    let links = survey.links.iter().filter(|link| !survey.is_path(link));
    let links =
        links.map(|link| ([adapter(survey, link), socket(link.switch, link.port)], link.switch));
    let trunks = survey.trunks.iter().filter(|trunk| {
        let [near, far] = trunk.switches;
        names[near] != names[far] && !leads_to(trunk.ports[0], far)
    });
    let trunks = trunks.map(|trunk| {
        let mut ends = [0, 1].map(|at| socket(trunk.switches[at], trunk.ports[at]));
        ends.sort_by(|a, b| natural_order(&a.device, &b.device));
        (ends, trunk.switches[0])
    });
    let mut cables: Vec<_> = links.chain(trunks).collect();
    if !is_snapshot {
        cables.sort_by(|([a, _], _), ([b, _], _)| {
            ((a.role == Role::Switch).cmp(&(b.role == Role::Switch)))
                .then_with(|| natural_order(&a.device, &b.device))
                .then_with(|| natural_order(&a.port, &b.port))
        });
    }
    let mut builder = PlanBuilder::default();
    for (ends, switch) in &cables {
        let ends = ends.each_ref().map(|end| WrittenEnd {
            device: &end.device,
            port: &end.port,
            role: Some(end.role),
            guid: end.guid.filter(|guid| is_snapshot && !guid.is_derived()),
            ..WrittenEnd::default()
        });
        builder.add(ends, Some(network(*switch)), 0);
    }
    builder.plan
}

/// Whether a name comes back from a spreadsheet as it went in.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_.:/".contains(&byte))
}

fn switch_name(survey: &Survey, directory: &Directory, switch: usize) -> SmolStr {
    let own = &survey.switches[switch];
    match &directory.models[switch].chip {
        Some((director, _)) => director.clone(),
        None if own.name.is_empty() || is_plain(&own.name) => survey.switch_label(switch).into(),
        None => format!("{} ({})", own.name, own.guid).into(),
    }
}

fn adapter(survey: &Survey, link: &Link) -> Terminal {
    let (guid, device) = (link.guid, survey.device(link));
    let twice = link.host.is_some_and(|host| {
        survey.links_of(host).filter(|other| survey.device(other) == device).nth(1).is_some()
    });
    let (device, port) = match survey.owner_name(link) {
        Some(host) if is_plain(&device) && !twice => (host.into(), device),
        Some(host) => (host.into(), guid.to_string().into()),
        None => (guid.to_string().into(), SmolStr::new_static("1")),
    };
    Terminal { device, port, role: Role::Host, guid: Some(guid) }
}
