//! Turns switches that have fewer uplinks than their peers into one finding for each cause.

use topofleet_common::cabling::Port;

use super::compare::{Deviation, like_racks_have, usual_ports};
use crate::{
    checks::{diagnosis::Diagnosis, remedies, tiers::Family, view::View},
    collections::{count_of, grouped, tally, usual},
    model::{Finding, Kind, Move, Severity},
    wording::{agree, counted, list},
};

pub fn short_plane(view: &View, family: &Family, plane: &[usize]) -> Finding {
    let below = view.labels(plane.iter().copied());
    let whose = match family.group {
        Some(id) => format!("group {}", view.group_name(id)),
        None => "the top tier".into(),
    };
    let message = format!(
        "{whose} lacks a switch: {} reach fewer than the others of their tier do",
        list(below.clone())
    );
    Finding::new(Kind::MissingSwitch, Severity::Warning, message, remedies::SWITCH)
        .with_switches(below)
}

pub fn missing_uplinks(view: &View, diagnosis: &mut Diagnosis, mut deviations: Vec<Deviation>) {
    deviations.retain(|deviation| deviation.lacking > 0);
    let (deliberate, faults): (Vec<_>, Vec<_>) =
        deviations.iter().partition(|deviation| looks_deliberate(view, deviation));
    for batch in grouped(deliberate.into_iter().map(|it| (view.homes[it.switch], it))).into_values()
    {
        let remedy = "Nothing, if it was built that way. Jobs that span it get less bandwidth.";
        let message = list(batch.iter().map(|deviation| counts(view, deviation)));
        let finding = Finding::new(Kind::UnevenUplinks, Severity::Info, message, remedy);
        diagnosis.found.push(finding.with_switches(view.labels(batch.iter().map(|it| it.switch))));
    }
    // Many switches short of the same one above: that one is the cause.
    let sole =
        |it: &Deviation| it.short.first().copied().filter(|_| it.short.first() == it.short.last());
    for (upper, batch) in grouped(faults.into_iter().map(|deviation| (sole(deviation), deviation)))
    {
        let reached = |upper: usize| {
            let far = view.survey.neighbours[upper].iter();
            tally(far.filter(|&&far| view.tiers.leads_up(far, upper))).len()
        };
        match upper.filter(|&upper| batch.len() > 2 && batch.len() * 4 > reached(upper)) {
            Some(upper) => diagnosis.found.push(short_upper(view, upper, &batch)),
            None => diagnosis.found.extend(batch.into_iter().map(|it| short_lower(view, it))),
        }
    }
}

/// A switch that has less to carry, or other machines, can have fewer uplinks by design.
fn looks_deliberate(view: &View, deviation: &Deviation) -> bool {
    let &Deviation { switch, usual_total, ref twins, .. } = deviation;
    let (survey, tiers) = (view.survey, &view.tiers);
    let Some(id) = view.homes[switch] else { return false };
    let (group, own, total) = (view.group(id), &tiers.uplinks[switch], tiers.total(switch));
    let remembered = (group.switches.iter())
        .any(|record| record.guid == survey.switches[switch].guid && record.short_since.is_some());
    let load =
        |at: usize| survey.links_on(at).count() + survey.neighbours[at].len() - tiers.total(at);
    let beside = tiers.as_lower[switch].map_or(&[][..], |at| &tiers.families[at].lowers);
    let peers = if twins.is_empty() { beside } else { twins };
    let usual_load = usual(peers.iter().map(|&peer| load(peer))).unwrap_or(0);
    let kind = |at: usize| Some(view.machines.get(&view.homes[at]?)?.kind);
    let other_machines = kind(switch).is_some()
        && beside.iter().all(|&peer| view.homes[peer] == Some(id) || kind(peer) != kind(switch))
        && !like_racks_have(view, switch, usual_total);
    let like_its_siblings = view.present(id).all(|sibling| tiers.total(sibling) == total);
    let is_even = own.iter().all(|uplink| uplink.1 == own[0].1);
    let thinned = is_even
        && own.len() > 1
        && tally(&deviation.short).len() == own.len()
        && deviation.short.iter().all(|upper| count_of(own, upper) > 0);
    let lighter = load(switch) < usual_load;
    // A few nodes that are off are no reason for half the uplinks.
    let much_lighter = lighter && load(switch) * 3 <= usual_load * 2;
    let small = (thinned || total * 2 <= usual_total)
        && (other_machines
            || (much_lighter && load(switch) * usual_total <= 2 * usual_load * total));
    let in_proportion = group.switches.len() > 1
        && (other_machines || (lighter && load(switch) * usual_total <= usual_load * total));
    let alone = thinned && group.switches.len() == 1;
    total > 0 && !remembered && like_its_siblings && (small || in_proportion || alone)
}

fn counts(view: &View, deviation: &Deviation) -> String {
    format!(
        "{} has {} where its peers have {}",
        view.survey.switch_label(deviation.switch),
        counted(deviation.usual_total - deviation.lacking, "uplink"),
        deviation.usual_total
    )
}

/// The upper switches that are known to be lacked, which irregular cabling leaves open.
fn lacked(deviation: &Deviation) -> &[usize] {
    if deviation.short.len() == deviation.lacking { &deviation.short } else { &[] }
}

/// A cable for each that is lacking, in the ports that are empty here and hold uplinks on the twins.
fn connections(view: &View, deviation: &Deviation) -> Vec<Move> {
    let switch = deviation.switch;
    let mut empty = usual_ports(view, &deviation.twins);
    empty.retain(|&(port, _)| view.is_free(switch, port));
    if empty.len() > deviation.lacking {
        empty.clear();
    }
    let mut wanted: Vec<(Option<usize>, Option<Port>)> =
        (0..deviation.lacking).map(|at| (lacked(deviation).get(at).copied(), None)).collect();
    for exactly in [true, false] {
        for (upper, port) in wanted.iter_mut().filter(|it| it.1.is_none()) {
            let fits = |it: &(Port, Option<usize>)| match exactly {
                true => it.1 == *upper,
                false => it.1.is_none() || upper.is_none(),
            };
            *port = empty.iter().position(fits).map(|at| empty.remove(at).0);
        }
    }
    let above = view.port_above(switch);
    let connection = |(upper, port): (Option<usize>, _)| {
        let only = |upper| lacked(deviation).iter().filter(|&&it| it == upper).count() == 1;
        let far_port = |upper| above.filter(|&port| only(upper) && view.is_free(upper, port));
        let to = upper.map(|upper| view.end_at(upper, far_port(upper)));
        Move::Connect { fixed: view.end_at(switch, port), to }
    };
    wanted.into_iter().map(connection).collect()
}

fn short_upper(view: &View, upper: usize, batch: &[&Deviation]) -> Finding {
    let label = view.survey.switch_label(upper);
    let below = view.labels(batch.iter().map(|deviation| deviation.switch));
    let message =
        format!("{label} lacks cables to {}, which the other switches have", list(below.clone()));
    let finding = Finding::new(Kind::MissingUplink, Severity::Warning, message, remedies::UPLINK);
    let moves = batch.iter().flat_map(|deviation| connections(view, deviation));
    remedies::with_work(finding.with_switches(below.into_iter().chain([label])), moves.collect())
}

fn short_lower(view: &View, deviation: &Deviation) -> Finding {
    let moves = connections(view, deviation);
    let mut message = counts(view, deviation);
    let short = tally(lacked(deviation).iter().copied());
    if !short.is_empty() {
        let each = short
            .iter()
            .map(|&(upper, cables)| format!("{cables} to {}", view.survey.switch_label(upper)));
        message += &format!("; it lacks {}", list(each));
    }
    let mut ports =
        Vec::from_iter(moves.iter().map(|it| it.fixed().port.clone()).filter(|it| !it.is_empty()));
    ports.sort_by(|a, b| topofleet_common::natural_order(a, b));
    if !ports.is_empty() {
        let noun = agree(ports.len(), "port", "ports");
        message += &format!(", probably on its {noun} {}", list(ports));
    }
    let cut_off = view.tiers.total(deviation.switch) == 0;
    let severity = if cut_off { Severity::Critical } else { Severity::Warning };
    let switches = view.labels(short.iter().map(|it| it.0).chain([deviation.switch]));
    let finding = Finding::new(Kind::MissingUplink, severity, message, remedies::UPLINK);
    remedies::with_work(finding.with_switches(switches), moves)
}
