//! Verdicts in words. A cable is one finding, and so are a node's NVLinks, and a device whose cables
//! all suffer alike.

use std::time::{Duration, SystemTime};

use humantime_serde::re::humantime::format_rfc3339_seconds;
use topofleet_common::{
    SmolStr,
    counters::{Counter, LocalPort},
};

use super::{
    cable::{Cable, CableId},
    crowds::Cause,
    track::{Track, Verdict},
};
use crate::{
    collections::grouped,
    model::{End, Finding, Kind, Severity, Subject},
    wording::{counted, list},
};

const CABLE: &str = "Clean and reseat both ends, and look at the link with `mlxlink`; then replace \
     the cable or its transceivers. The finding clears once the link has been quiet.";
const NVLINK: &str = "Drain the node, and read `nvidia-smi nvlink -e` and the kernel log. Reseat the \
     tray or its GPU board; if the errors stay, have it replaced. If other trays have them too, look \
     at the NVLink switch first.";
const SWITCH: &str = "Leave the cables alone. Read the switch's log, and check its power and its \
     temperature.";
const NODE: &str = "Leave the cables alone. Read the node's kernel log for resets of its adapters or \
     GPUs, and check their temperature.";
const UPSTREAM: &str = "Leave the nodes' cables alone. Look for the port that counts symbol errors, \
     starting with the switch's uplinks.";
const FULL: &str = " After the repair, clear the port's counters with `perfquery -R`.";

/// What a finding blames. The cables that share one are one finding.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Culprit<'a> {
    Cable(&'a CableId),
    Nvlinks(&'a SmolStr),
    Node(&'a SmolStr),
    Switch(&'a SmolStr),
}

type Case<'a> = (&'a Track, &'a Verdict);

pub(super) fn of<'a>(tracks: impl Iterator<Item = &'a Track>) -> Vec<Finding> {
    let cases = tracks.filter_map(|track| {
        let (verdict, Cable { id, ends, sockets, .. }) = (track.verdict.as_ref()?, &track.cable);
        let culprit = match verdict.cause {
            Cause::Cable if track.cable.is_nvlink() => Culprit::Nvlinks(&ends.first()?.device),
            Cause::Cable => Culprit::Cable(id),
            Cause::Device(side) if sockets.get(side)?.is_some() => {
                Culprit::Switch(&ends.get(side)?.device)
            }
            Cause::Device(side) => Culprit::Node(&ends.get(side)?.device),
        };
        Some(((culprit, verdict.fault.is_flapping()), (track, verdict)))
    });
    let each = grouped(cases).into_iter();
    each.map(|((culprit, flapping), cases)| finding(&culprit, flapping, &cases)).collect()
}

fn finding(culprit: &Culprit, flapping: bool, cases: &[Case]) -> Finding {
    let kind = if flapping { Kind::LinkFlapping } else { Kind::LinkErrors };
    let worst = cases.iter().max_by(|a, b| a.1.per_hour.total_cmp(&b.1.per_hour));
    let &(track, verdict) = worst.unwrap_or(&cases[0]);
    let (cable, several) = (&track.cable, cases.len() > 1);
    let since = cases.iter().map(|(_, verdict)| verdict.since).min().unwrap_or_default();
    let since = format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(since.0));
    let mut rate = rate(verdict);
    if !flapping && cable.ends.len() > 1 && !several {
        rate += &format!(" at {}", cable.ends[verdict.side].device);
    }
    let (one, many) = match flapping {
        true => ("flaps", "flap"),
        false => ("corrupts data", "corrupt data"),
    };
    let links = counted(cases.len(), if cable.is_nvlink() { "NVLink" } else { "link" });
    let (what, remedy) = match culprit {
        Culprit::Cable(_) => {
            let place = |side| place(cable, side);
            match cable.ends.len() {
                1 => (format!("the cable in {} {one}", place(0)), CABLE),
                _ => (format!("the cable between {} and {} {one}", place(0), place(1)), CABLE),
            }
        }
        Culprit::Nvlinks(node) => {
            let links = list(cases.iter().map(|(track, _)| track.cable.ends[0].port.as_str()));
            (format!("on {node}, {links} {}", if several { many } else { one }), NVLINK)
        }
        Culprit::Node(node) => (format!("{links} of {node} keep going down together"), NODE),
        Culprit::Switch(name) if flapping => {
            (format!("{links} of {name} keep going down together"), SWITCH)
        }
        Culprit::Switch(name) => {
            (format!("{name} passes corrupt frames on over {links}"), UPSTREAM)
        }
    };
    let mut message =
        format!("{what}: {} {rate}, since {since}", if several { "up to" } else { "about" });
    let mut remedy = remedy.to_owned();
    if track.is_saturated() {
        message += "; that counter is now full, and counts no more";
        remedy += FULL;
    }
    let finding = Finding::new(kind, Severity::Warning, message, remedy);
    match culprit {
        Culprit::Switch(name) => finding.with_switches([name.to_string()]),
        Culprit::Node(_) => finding.with_nodes(cable.node.clone()),
        Culprit::Cable(_) | Culprit::Nvlinks(_) => finding
            .with_nodes(cable.node.clone())
            .with_switches(cable.switches().map(SmolStr::to_string))
            .about(cases.iter().map(|(track, _)| subject(&track.cable))),
    }
}

/// A trunk's ends are in the order that the checks give them.
fn subject(cable: &Cable) -> Subject {
    let mut ends = cable.ends.clone();
    if matches!(cable.id, CableId::Trunk(_)) {
        ends.sort();
    }
    Subject::Cable(ends)
}

/// `gpu01 mlx5_2`, or `leaf03 port 7`.
fn place(cable: &Cable, side: usize) -> String {
    let End { device, port } = &cable.ends[side];
    match (&cable.id, cable.sockets[side]) {
        (_, Some(_)) => format!("{device} port {port}"),
        (CableId::Host(_, LocalPort::Rdma { interface: Some(member), .. }), None) => {
            format!("{device} {port} ({member})")
        }
        _ => format!("{device} {port}").trim_end().into(),
    }
}

/// `500 symbol errors a second`, to two digits.
fn rate(verdict: &Verdict) -> String {
    let units = [(3600.0, "a second"), (60.0, "a minute"), (1.0, "an hour")];
    let unit = units.into_iter().find(|(size, _)| verdict.per_hour >= 2.0 * size);
    let (size, unit) = unit.unwrap_or((1.0 / 24.0, "a day"));
    let count = (verdict.per_hour / size).round().max(1.0) as usize;
    let grain = 10_usize.pow(count.ilog10().saturating_sub(1));
    let noun = match verdict.counter {
        Counter::Symbol => "symbol error",
        Counter::Receive => "bad packet",
        Counter::Replay => "replayed error",
        Counter::Recovery => "retraining",
        Counter::Integrity => "integrity error",
        Counter::Downed => "drop",
    };
    format!("{} {unit}", counted((count + grain / 2) / grain * grain, noun))
}
