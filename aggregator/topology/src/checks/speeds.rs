//! Cables that have trained narrower or slower than their peers.

use std::collections::BTreeMap;

use topofleet_common::{Rate, SmolStr, Speed};

use super::{diagnosis::Diagnosis, remedies, view::View};
use crate::{
    collections::{commonest, grouped, tally, usual},
    infer::survey::{Link, Trunk},
    model::{Finding, Kind, Severity, ledger::GroupId},
    wording::{counted, hosts, list},
};

/// A rate whose width and speed are both known. The faster is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bandwidth {
    megabits: u32,
    rate: Rate,
}

fn bandwidth(rate: Rate) -> Option<Bandwidth> {
    Some(Bandwidth { megabits: rate.megabits()?, rate })
}

/// What a source that sees one chip of an XDR switch shows of a whole cable.
const ONE_PLANE: Rate = Rate { lanes: 1, speed: Speed::Xdr };

pub fn check(view: &View, diagnosis: &mut Diagnosis) {
    let survey = view.survey;
    let is_whole = |switch: &usize| !diagnosis.short_of_chips.contains(switch);
    let rails = RailRates::new(view);
    let switches = (0..survey.switches.len()).filter(is_whole);
    let mut links = Vec::from_iter(switches.flat_map(|switch| slow_links(view, &rails, switch)));
    let mut trunks = slow_trunks(view);
    trunks.retain(|(trunk, _)| trunk.switches.iter().all(is_whole));

    let on_hosts = tally(links.iter().map(|(link, _)| link.switch)).into_iter();
    let on_hosts = on_hosts.map(|(at, slow)| (at, slow, survey.links_on(at).count()));
    let on_trunks = tally(trunks.iter().flat_map(|(trunk, _)| trunk.switches)).into_iter();
    let on_trunks = on_trunks.map(|(at, slow)| (at, slow, survey.neighbours[at].len()));
    for (switch, ..) in on_hosts.chain(on_trunks).filter(|it| it.1 > 2 && it.1 * 2 > it.2) {
        let links = Vec::from_iter(links.extract_if(.., |(link, _)| link.switch == switch));
        let trunks = Vec::from_iter(trunks.extract_if(.., |it| it.0.switches.contains(&switch)));
        diagnosis.found.extend(slow_switch(view, switch, &links, &trunks));
    }
    for (host, links) in grouped(links.into_iter().filter_map(|it| Some((it.0.host?, it)))) {
        diagnosis.found.push(slow_host(view, host, links));
    }
    diagnosis.found.extend(trunks.into_iter().map(|(trunk, usual)| slow_trunk(view, trunk, usual)));
}

/// For each kind of machine and each device, the size and the usual rate of each leaf group.
struct RailRates {
    racks: BTreeMap<(usize, SmolStr), Vec<Rack>>,
    /// A link that runs at this needs no comparing.
    fastest: Option<Bandwidth>,
}

struct Rack {
    group: GroupId,
    nodes: usize,
    usual: Bandwidth,
}

impl RailRates {
    fn new(view: &View) -> Self {
        let survey = view.survey;
        let each = view.members.iter().flat_map(|(&group, members)| {
            let links = members.iter().flat_map(|&host| survey.compute_links(host));
            let rates =
                grouped(links.filter_map(|it| Some((survey.device(it), bandwidth(it.rate)?))));
            rates.into_iter().filter_map(move |(device, rates)| {
                let rack = Rack { group, nodes: members.len(), usual: usual(rates)? };
                Some(((view.machines[&group].kind, device), rack))
            })
        });
        let fastest = survey.links.iter().filter_map(|link| bandwidth(link.rate)).max();
        Self { racks: grouped(each), fastest }
    }

    /// What a link should run at, by the same rail of other racks, or else by its node's other rails.
    fn expected(&self, view: &View, host: usize, link: &Link) -> Option<Bandwidth> {
        let survey = view.survey;
        // In another rack's leaf, it can only be as fast as that is.
        let group =
            view.working.records[host].group.filter(|&it| view.homes[link.switch] == Some(it))?;
        let machines = view.machines.get(&group).filter(|it| it.includes(view.working, host))?;
        let racks = self.racks.get(&(machines.kind, survey.device(link)))?;
        // A sample is enough, and keeps a large hall of two generations linear.
        let racks = &racks[..racks.len().min(64)];
        let others = racks.iter().filter(|rack| rack.group != group);
        let adapter = |link: &Link| survey.endpoint(link).map(|endpoint| endpoint.device_id);
        let own = survey.compute_links(host).filter(|own| adapter(own) == adapter(link));
        let own: Vec<_> = own.filter_map(|own| bandwidth(own.rate)).collect();
        let Some(rate) = usual(others.clone().map(|rack| rack.usual)) else {
            // A slower port beside four or eight rails is for storage.
            let (rate, rails) = commonest(&own)?;
            let all = survey.compute_links(host).count();
            return (all.is_power_of_two() && rails * 2 > all).then_some(*rate);
        };
        // A whole rack can be older, or have split cables so that more nodes share a leaf.
        let fast = others.filter(|rack| rack.usual == rate);
        let is_like_the_rest = || {
            fast.clone().count() * 3 >= racks.len() * 2
                && fast.clone().any(|rack| rack.nodes >= view.members[&group].len())
                && (machines.trays || own.len() > 1)
                && (link.rate.speed == rate.rate.speed
                    || (machines.adapter.is_some()
                        && survey.trunks_of(link.switch).any(|end| bandwidth(end.2) >= Some(rate))))
        };
        let is_usual = fast.clone().count() * 2 >= racks.len();
        ((is_usual && own.iter().any(|own| *own >= rate)) || is_like_the_rest()).then_some(rate)
    }
}

/// Each slow cable comes with the rate of its peers.
fn slow_links<'a>(view: &View<'a>, rails: &RailRates, switch: usize) -> Vec<(&'a Link, Rate)> {
    let survey = view.survey;
    let links =
        survey.links_on(switch).filter(|link| link.compute && link.rate.megabits().is_some());
    let top = links.clone().filter_map(|link| bandwidth(link.rate)).max();
    let listed = |link: &Link| survey.endpoint(link).map(|endpoint| endpoint.rate);
    let by_plane = links.clone().filter_map(listed).all(|rate| rate == ONE_PLANE);
    let slow =
        links.clone().filter(|link| bandwidth(link.rate) < rails.fastest).filter_map(|link| {
            let host = link.host?;
            if (by_plane && survey.live_agent(host).is_none())
                || view.lacks_a_plane(host, &survey.device(link))
            {
                return None;
            }
            let local = (bandwidth(link.rate) < top)
                .then(|| on_its_switch(view, host, link, links.clone()));
            let is_faster = |rate: &Bandwidth| link.rate.megabits() < Some(rate.megabits);
            let expected = local.flatten().filter(is_faster);
            Some((
                link,
                expected.or_else(|| rails.expected(view, host, link).filter(is_faster))?.rate,
            ))
        });
    slow.collect()
}

/// What a link should run at, by the other links of its switch.
fn on_its_switch<'a>(
    view: &View,
    host: usize,
    link: &Link,
    links: impl Iterator<Item = &'a Link> + Clone,
) -> Option<Bandwidth> {
    let survey = view.survey;
    let adapter = |link: &Link| survey.endpoint(link).map_or(0, |endpoint| endpoint.device_id);
    // A storage port can be slower than the compute ports beside it on every node.
    let device = survey.device(link);
    let mut peers: Vec<_> = links.clone().filter(|peer| survey.device(peer) == device).collect();
    if peers.len() < 2 {
        peers = links.collect();
    }
    let Bandwidth { megabits, rate } = usual(peers.iter().filter_map(|peer| bandwidth(peer.rate)))?;
    let fast = peers.iter().filter(|peer| peer.rate == rate);
    let (build, _) =
        commonest(fast.filter_map(|peer| Some((view.model(peer.host?), adapter(peer)))))?;
    // An older or smaller machine is slower by design.
    let capable = build == (view.model(host), adapter(link))
        || survey.compute_links(host).any(|own| own.rate.megabits() >= Some(megabits));
    capable.then_some(Bandwidth { megabits, rate })
}

/// A trunk is slow if it is slower than most at both its ends, so an older switch is not. It is also
/// slow if it has fewer lanes than the uplinks beside it, unless its switch has more uplinks for that.
fn slow_trunks<'a>(view: &View<'a>) -> Vec<(&'a Trunk, Rate)> {
    let (survey, tiers) = (view.survey, &view.tiers);
    let rates = |switch| survey.trunks_of(switch).filter_map(|end| bandwidth(end.2));
    let at_switch = Vec::from_iter((0..survey.switches.len()).map(|switch| usual(rates(switch))));
    let in_family = tiers.families.iter().map(|family| {
        let rates = family.lowers.iter().filter_map(|&lower| {
            let up = survey.trunks_of(lower).filter(|end| tiers.leads_up(lower, end.1));
            usual(up.filter_map(|end| bandwidth(end.2)))
        });
        usual(rates).zip(usual(family.lowers.iter().map(|&lower| tiers.total(lower))))
    });
    let in_family: Vec<_> = in_family.collect();
    let compute = survey.trunks.iter().filter(|trunk| survey.switches[trunk.switches[0]].compute);
    let slow = compute.filter_map(|trunk| {
        let ([a, b], own) = (trunk.switches, trunk.rate.megabits()?);
        let wider = [(a, b), (b, a)].into_iter().find_map(|(lower, upper)| {
            let (rate, total) = in_family[tiers.as_lower[lower]?]?;
            let alike = rate.rate.speed == trunk.rate.speed && tiers.leads_up(lower, upper);
            (alike && rate.megabits > own && tiers.total(lower) <= total).then_some(rate)
        });
        let expected =
            at_switch[a].min(at_switch[b]).filter(|rate| rate.megabits > own).or(wider)?;
        Some((trunk, expected.rate))
    });
    slow.collect()
}

fn finding(message: String, remedy: &str) -> Finding {
    Finding::new(Kind::SlowLink, Severity::Warning, message, remedy)
}

fn slow_switch(
    view: &View,
    switch: usize,
    links: &[(&Link, Rate)],
    trunks: &[(&Trunk, Rate)],
) -> Option<Finding> {
    let rates = links.iter().map(|it| (it.0.rate, it.1));
    let ((rate, usual), _) = commonest(rates.chain(trunks.iter().map(|it| (it.0.rate, it.1))))?;
    let nodes = view.names(links.iter().filter_map(|(link, _)| link.host));
    let far = tally(trunks.iter().flat_map(|(trunk, _)| trunk.switches)).into_iter();
    let far = view.labels(far.map(|it| it.0).filter(|&far| far != switch));
    let label = view.survey.switch_label(switch);
    let message = format!(
        "{label} runs {} at {rate}, to {}, where others run at {usual}",
        counted(links.len() + trunks.len(), "cable"),
        list((!nodes.is_empty()).then(|| hosts(&nodes)).into_iter().chain(far.clone())),
    );
    let remedy = "Look at the switch's port settings with `mlxlink`, and at the type of its cables \
         and transceivers. Then clean, reseat or replace each cable.";
    let finding = finding(message, remedy)
        .with_nodes(nodes)
        .with_switches(far.into_iter().chain([label]))
        .about(links.iter().filter_map(|(link, _)| Some(view.cable(link.host?, link))))
        .about(trunks.iter().map(|(trunk, _)| view.trunk_cable(trunk)));
    Some(remedies::with_repairs(finding))
}

fn slow_host(view: &View, host: usize, mut links: Vec<(&Link, Rate)>) -> Finding {
    links.sort_by_key(|(link, _)| link.guid);
    let each = links.iter().map(|(link, usual)| {
        let (adapter, socket) = (view.adapter(host, link), view.socket(link));
        format!("{adapter} runs at {} in {socket}, where others run at {usual}", link.rate)
    });
    let finding = finding(list(each), remedies::SLOW_CABLE)
        .with_nodes(view.names([host]))
        .with_switches(view.labels(links.iter().map(|(link, _)| link.switch)))
        .about(links.iter().map(|(link, _)| view.cable(host, link)));
    remedies::with_repairs(finding)
}

fn slow_trunk(view: &View, trunk: &Trunk, usual: Rate) -> Finding {
    let mut ends = [0, 1].map(|at| view.end(trunk.switches[at], trunk.ports[at]));
    ends.sort();
    let message = format!(
        "the cable between {} runs at {}, where others run at {usual}",
        list(ends.map(|end| format!("{} port {}", end.device, end.port))),
        trunk.rate
    );
    let finding = finding(message, remedies::SLOW_CABLE).with_switches(view.labels(trunk.switches));
    remedies::with_repairs(finding.about([view.trunk_cable(trunk)]))
}
