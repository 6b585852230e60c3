//! Cables between switches that have an end in the wrong one.

use foldhash::HashSet;
use topofleet_common::cabling::Port;

use super::compare::{Deviation, usual_ports};
use crate::{
    checks::{
        diagnosis::Diagnosis,
        remedies,
        replug::{Stray, untangle},
        view::View,
    },
    model::{End, Finding, Kind, Severity, Subject},
    wording::list,
};

/// One cable, seen from the switch at one end.
#[derive(Clone, Copy)]
struct Cable {
    port: Port,
    far: usize,
    far_port: Port,
}

fn cables(view: &View, switch: usize) -> Vec<Cable> {
    let each = view.survey.trunks_at(switch).map(|trunk| {
        let near = usize::from(trunk.switches[1] == switch);
        Cable {
            port: trunk.ports[near],
            far: trunk.switches[1 - near],
            far_port: trunk.ports[1 - near],
        }
    });
    let loops = view.loops.iter().filter(|it| it.0 == switch && it.1[0] != it.1[1]);
    let loops = loops.flat_map(|&(far, [a, b])| {
        [(a, b), (b, a)].map(|(port, far_port)| Cable { port, far, far_port })
    });
    let mut cables: Vec<_> = each.chain(loops).collect();
    cables.sort_by_key(|cable| cable.port);
    cables
}

/// The ports that a switch has on those above it.
fn ports_above(view: &View, switch: usize) -> Vec<Port> {
    let up = cables(view, switch).into_iter().filter(|it| view.tiers.leads_up(switch, it.far));
    up.map(|it| it.far_port).collect()
}

/// Whether a cable leads into another group of the tier above.
pub fn is_foreign(view: &View, switch: usize, far: usize) -> bool {
    let tiers = &view.tiers;
    let above = tiers.as_lower[switch].map(|family| tiers.families[family].tier);
    view.homes[far].is_some() && tiers.tier(far) == above && !tiers.leads_up(switch, far)
}

/// Reports the cables that make up for what the deviations lack, and leaves them the rest.
pub fn check(
    view: &View,
    diagnosis: &mut Diagnosis,
    deviations: &mut [Deviation],
    straddlers: &HashSet<usize>,
) {
    let lacked: HashSet<_> = deviations.iter().flat_map(|it| it.short.iter().copied()).collect();
    let mut strays = Vec::new();
    let mut claimed = HashSet::default();
    for deviation in deviations.iter_mut() {
        in_wrong_upper(view, deviation, &lacked, &mut claimed, &mut strays);
    }
    in_wrong_lower(view, deviations, &claimed, &mut strays);
    for deviation in deviations.iter_mut() {
        in_another_pod(view, deviation, straddlers, &mut claimed, &mut strays);
    }

    let loops = view.loops.iter().filter(|&&(switch, [port, _])| {
        view.survey.switches[switch].compute && !claimed.contains(&(switch, port))
    });
    diagnosis.found.extend(loops.map(|&(switch, ports)| idle_loop(view, switch, ports)));

    let plugs = Vec::from_iter(strays.iter().map(|(_, stray)| stray.clone()));
    for batch in untangle(view, &plugs) {
        let (batch, moves): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|(at, work)| (&strays[at], work)).unzip();
        let each = batch.iter().map(|(_, Stray { fixed, switch, belongs, .. })| {
            let [is, wanted] = [switch, belongs].map(|&switch| view.survey.switch_label(switch));
            format!("{} port {} goes to {is} instead of {wanted}", fixed.device, fixed.port)
        });
        let mut faults: Vec<_> = each.collect();
        faults.sort();
        let tiers = &view.tiers;
        let within = |&&(near, Stray { switch, .. }): &&(usize, Stray)| {
            tiers.leads_up(near, switch) || tiers.leads_up(switch, near)
        };
        let (kind, why) = match batch.iter().all(within) {
            true => (Kind::UnevenUplinks, "unlike its peers'"),
            false => (Kind::Miscabled, "where its peers are cabled"),
        };
        let message = format!("{}, {why}", list(faults));
        let switches = batch.iter().flat_map(|(near, it)| [*near, it.switch, it.belongs]);
        let finding = Finding::new(kind, Severity::Warning, message, remedies::replug(&moves));
        diagnosis
            .found
            .push(remedies::with_work(finding.with_switches(view.labels(switches)), moves));
    }
}

/// A loop that stands in for no uplink carries nothing and costs nothing.
fn idle_loop(view: &View, switch: usize, ports: [Port; 2]) -> Finding {
    let ends = ports.map(|port| view.end(switch, port));
    let [End { device, port }, far] = &ends;
    let message = format!("{device} port {port} is cabled to its own switch, in port {}", far.port);
    let remedy = "Nothing, if the loop is there for a test. Otherwise take the cable out.";
    Finding::new(Kind::Miscabled, Severity::Info, message, remedy)
        .with_switches(view.labels([switch]))
        .about([Subject::Cable(ends.into())])
}

/// Pairs a switch's surplus cables, its loops and those that leave its pod, with the upper switches that it
/// lacks. Each stray comes with the switch at its fixed end.
fn in_wrong_upper(
    view: &View,
    deviation: &mut Deviation,
    lacked: &HashSet<usize>,
    claimed: &mut HashSet<(usize, Port)>,
    strays: &mut Vec<(usize, Stray)>,
) {
    let (switch, tiers) = (deviation.switch, &view.tiers);
    let ports = usual_ports(view, &deviation.twins);
    let usual_far = |cable: &Cable| ports.iter().find(|it| it.0 == cable.port).and_then(|it| it.1);
    let usual_port = view.port_above(switch);
    let mut cables = cables(view, switch);
    // Of parallel cables, the wrong one is in a port that leads elsewhere on the twins.
    cables.sort_by_key(|it| {
        let wanted = usual_far(it).is_some_and(|far| deviation.short.contains(&far));
        (!wanted, usual_far(it) == Some(it.far), Some(it.far_port) == usual_port)
    });
    for cable in cables {
        let surplus = deviation.surplus.iter().position(|&upper| upper == cable.far);
        let sideways = (lacked.contains(&cable.far) || cable.far == switch)
            && tiers.tier(cable.far) >= tiers.tier(switch)
            && !tiers.leads_up(switch, cable.far)
            && ports.iter().any(|it| it.0 == cable.port);
        let leaves = deviation.lacking > 0 && (sideways || is_foreign(view, switch, cable.far));
        if deviation.short.is_empty()
            || (surplus.is_none() && !leaves)
            || !claimed.insert((switch, cable.port))
        {
            continue;
        }
        claimed.insert((cable.far, cable.far_port));
        match surplus {
            Some(at) => _ = deviation.surplus.remove(at),
            None => deviation.lacking -= 1,
        }
        let wanted = deviation.short.iter().position(|&upper| Some(upper) == usual_far(&cable));
        let belongs = deviation.short.remove(wanted.unwrap_or(0));
        let fixed = view.end(switch, cable.port);
        let stray = Stray { fixed, switch: cable.far, port: cable.far_port, belongs, usual_port };
        strays.push((switch, stray));
    }
}

/// One cable too many on a switch, in a port that its twins have no uplink in, from the very switch
/// that a twin lacks: it is the lower end that is wrong.
fn in_wrong_lower(
    view: &View,
    deviations: &mut [Deviation],
    claimed: &HashSet<(usize, Port)>,
    strays: &mut Vec<(usize, Stray)>,
) {
    for at in 0..deviations.len() {
        let Deviation { switch, ref surplus, ref twins, .. } = deviations[at];
        let &[upper] = &surplus[..] else { continue };
        let ports = usual_ports(view, twins);
        let cable = cables(view, switch).into_iter().find(|it| {
            it.far == upper
                && !claimed.contains(&(switch, it.port))
                && ports.iter().all(|usual| usual.0 != it.port)
        });
        let Some(cable) = cable else { continue };
        let short = deviations.iter_mut().filter(|it| it.lacking > 0 && it.short.contains(&upper));
        let other = short.min_by_key(|it| !ports_above(view, it.switch).contains(&cable.far_port));
        let Some(other) = other else { continue };
        other.short.remove(other.short.partition_point(|&lacked| lacked < upper));
        other.lacking -= 1;
        let vacant = |it: &&(Port, _)| it.1 == Some(upper) && view.is_free(other.switch, it.0);
        let usual_port = ports.iter().find(vacant).map(|it| it.0);
        let fixed = view.end(upper, cable.far_port);
        strays.push((
            upper,
            Stray { fixed, switch, port: cable.port, belongs: other.switch, usual_port },
        ));
    }
}

/// A cable that a switch lacks is in its usual port above, and leads down into another pod.
fn in_another_pod(
    view: &View,
    deviation: &mut Deviation,
    straddlers: &HashSet<usize>,
    claimed: &mut HashSet<(usize, Port)>,
    strays: &mut Vec<(usize, Stray)>,
) {
    let belongs = deviation.switch;
    let ports_above = ports_above(view, belongs);
    let mut vacant = usual_ports(view, &deviation.twins);
    vacant.retain(|it| view.is_free(belongs, it.0));
    deviation.short.retain(|&upper| {
        let stray = cables(view, upper).into_iter().find(|it| {
            ports_above.contains(&it.port)
                && is_foreign(view, it.far, upper)
                && !straddlers.contains(&it.far)
                && !claimed.contains(&(upper, it.port))
        });
        let Some(cable) = stray.filter(|_| deviation.lacking > 0) else { return true };
        claimed.insert((upper, cable.port));
        deviation.lacking -= 1;
        let usual_port = vacant.iter().position(|it| it.1 == Some(upper));
        let usual_port = usual_port.map(|at| vacant.remove(at).0);
        let (fixed, switch, port) = (view.end(upper, cable.port), cable.far, cable.far_port);
        strays.push((upper, Stray { fixed, switch, port, belongs, usual_port }));
        false
    });
}
