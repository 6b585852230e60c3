//! The remedies that several checks give.

use topofleet_common::natural_order;

use crate::{
    model::{End, Finding, Kind, Move, Subject},
    wording::list,
};

pub const AGENT: &str = "Run `topofleet-agent check` on the node.";

pub const DEAD_CABLE: &str = "Reseat both ends of the cable, and look at the port with `ibstat` \
     on the node; then replace the cable or its transceiver. The node keeps its place meanwhile.";

pub const SLOW_CABLE: &str = "Clean and reseat both ends, and look at the link with `mlxlink`; then replace the cable or \
     its transceiver.";

pub const SWITCH: &str = "Check the switch's power and its uplinks. The nodes keep their places \
     meanwhile, and a replacement switch takes over by itself.";

pub const ADAPTER: &str = "Look for the adapter with `lspci` and in the kernel log, and leave its cable \
     alone. Power-cycle the node; then reseat or replace the adapter.";

pub const NVLINK: &str = "Read the Fabric section of `nvidia-smi -q` and the kernel log on the node, and the fabric \
     manager's log on the NVLink switch. Drain the node until it is mended.";

pub const UPLINK: &str = "Find the down ports with `iblinkinfo`; reseat both ends of each cable, then replace it or \
     its transceiver.";

/// Words the moves of plugs that are in the wrong switches.
pub fn replug(moves: &[Move]) -> String {
    let socket = |end: &End| match end.port.as_str() {
        "" => format!("a free port of {}", end.device),
        port => format!("{} port {port}", end.device),
    };
    let mut paths = Vec::from_iter(moves.iter().filter_map(|it| it.from().zip(it.to())));
    paths.sort();
    let exchanges = paths.iter().all(|&(from, to)| paths.binary_search(&(to, from)).is_ok());
    paths.retain(|(from, to)| !exchanges || from < to);
    paths.sort_by(|a, b| natural_order(&socket(a.0), &socket(b.0)));
    let each = |word| {
        paths.iter().map(move |(from, to)| format!("in {} {word} {}", socket(from), socket(to)))
    };
    match exchanges {
        true => format!("Exchange the cables {}.", list(each("and"))),
        false => format!("Move the cable {}.", list(each("to"))),
    }
}

/// Adds moves, and their cables as the finding's subjects.
pub fn with_work(finding: Finding, moves: Vec<Move>) -> Finding {
    let cable = |it: &Move| {
        Subject::Cable([it.fixed()].into_iter().chain(it.from().or(it.to())).cloned().collect())
    };
    finding.about(moves.iter().map(cable)).with_moves(moves)
}

/// Gives each of a finding's cables the work that its kind calls for: a link where there is none,
/// and otherwise a repair.
pub fn with_repairs(finding: Finding) -> Finding {
    let repair = |ends: &[End]| {
        let (fixed, far) = (ends.first()?.clone(), ends.get(1).cloned());
        Some(match finding.kind {
            Kind::MissingLink | Kind::MissingSwitch => Move::Connect { fixed, to: far },
            _ => Move::Mend { fixed, far },
        })
    };
    let moves: Vec<_> = finding.cables().filter_map(repair).collect();
    finding.with_moves(moves)
}
