//! What a plan's labels mean: which port of a switch in sight, and which network otherwise.

use foldhash::HashMap;
use topofleet_common::{SmolStr, cabling::Port};

use super::{
    adapters::stem,
    devices::Device,
    fabric::{Fabric, Plug, Socket},
    rows::{Rows, Side, WrittenPort},
};
use crate::model::{
    Network,
    panel::{Label, Panel, Readings},
};

pub enum Meaning {
    Socket(Socket),
    /// Some port of a blade, on an older director whose wiring no formula gives.
    Blade(SmolStr),
    /// On a chip that is not in sight, or a management port.
    OutOfSight,
    /// The end of a sentence that starts with the label, and says why it is unclear.
    Unclear(String),
}

/// How the plans use each form of label that a model can read in two ways.
#[derive(Default)]
pub struct Conventions {
    readings: HashMap<(Panel, usize), usize>,
    /// The models on which a bare number turns out to be a cage, which has two ports.
    by_cage: Vec<Panel>,
}

/// Fewer labels than this that fit a cage can be cables in the wrong ports.
const FEWEST_CAGES: usize = 8;
/// The ports of the smallest switch in use, a QM8700.
const FEWEST_PORTS: u32 = 40;

/// Whether a port's cable leads to this device.
fn leads_to(fabric: &Fabric, socket: Socket, device: &Device) -> bool {
    match (device, fabric.far(Plug::Socket(socket)).map(|it| it.1)) {
        (Device::Switch { at, .. }, Some(Plug::Socket((switch, _)))) => *at == switch,
        (Device::Host(host), Some(Plug::Adapter(link))) => {
            host.name.is_none() || host.machine == fabric.owner(link)
        }
        _ => false,
    }
}

fn numbered_by_cage(fabric: &Fabric, rows: &Rows, devices: &[Device]) -> Vec<Panel> {
    let mut votes = HashMap::<Panel, [usize; 2]>::default();
    for (own, far) in rows.sides() {
        let written = &rows.labels[own.label()];
        if let Label::Numbers(numbers) = &written.label
            && let ([number], false) = (&numbers[..], written.is_logical)
            && let Device::Switch { at, .. } = devices[own.device()]
            && let panel @ (Panel::Quantum2 | Panel::SplitQuantum2 | Panel::Quantum3) =
                fabric.directory.models[at].panel
        {
            let fits = |port: u32| leads_to(fabric, (at, Port(port)), &devices[far.device()]);
            let in_cage = |port: u32| {
                panel.readings(&Label::Cage([*number, port])).ports[0].is_some_and(fits)
            };
            let [cages, all] = votes.entry(panel).or_default();
            *cages += usize::from(!fits(*number) && (in_cage(1) || in_cage(2)));
            *all += 1;
        }
    }
    let wins = |[cages, all]: [usize; 2]| cages >= FEWEST_CAGES && cages * 2 > all;
    votes.into_iter().filter_map(|(panel, votes)| wins(votes).then_some(panel)).collect()
}

/// `Ethernet1/1` for `Et1/1` and `swp17` for `17`, on a switch whose ports are named so.
fn named_port(fabric: &Fabric, switch: usize, text: &str) -> Port {
    let (survey, written) = (fabric.survey, Port::of_name(text));
    if fabric.far(Plug::Socket((switch, written))).is_some() {
        return written;
    }
    let hosts = survey.links_on(switch).map(|link| link.port);
    let mut ports = hosts.chain(survey.trunks_of(switch).map(|(port, ..)| port));
    let sample = ports.next().map(|port| survey.port_name(port)).unwrap_or_default();
    let (whole, short) = (stem(&sample), stem(text));
    match whole.get(..short.len()).is_some_and(|start| start.eq_ignore_ascii_case(short)) {
        true => Port::of_name(&format!("{whole}{}", text[short.len()..].trim_start())),
        false => written,
    }
}

fn form(panel: Panel, label: &Label) -> Option<(Panel, usize)> {
    match label {
        Label::Numbers(numbers) => Some((panel, numbers.len())),
        _ => None,
    }
}

fn readings(panel: Panel, written: &WrittenPort) -> Readings {
    match &written.label {
        Label::Numbers(numbers) if written.is_logical && numbers.len() == 1 => {
            Readings { ports: [Some(numbers[0]), None], doubtful: false }
        }
        label => panel.readings(label),
    }
}

impl Conventions {
    /// A reading counts if the fabric bears it out for most labels of its form, and far more often
    /// than the other. One row cannot decide for itself among many, or no fault in it would show.
    pub fn new(fabric: &Fabric, rows: &Rows, devices: &[Device]) -> Self {
        let on_switches = rows.sides().filter_map(|(own, far)| {
            let Device::Switch { at, .. } = devices[own.device()] else { return None };
            let (panel, written) = (fabric.directory.models[at].panel, &rows.labels[own.label()]);
            Some((form(panel, &written.label)?, readings(panel, written), at, far))
        });
        let doubtful = on_switches.clone().filter(|(_, readings, ..)| readings.doubtful);
        let mut votes: HashMap<_, [usize; 3]> = doubtful.map(|it| (it.0, [0; 3])).collect();
        let by_cage = numbered_by_cage(fabric, rows, devices);
        if votes.is_empty() {
            return Self { by_cage, ..Self::default() };
        }
        for (form, Readings { ports, .. }, at, far) in on_switches {
            let Some(votes) = votes.get_mut(&form).filter(|_| ports[0] != ports[1]) else {
                continue;
            };
            let found = ports.map(|port| fabric.far(Plug::Socket((at, Port(port?)))));
            for (count, port) in votes.iter_mut().zip(ports) {
                let fits = |port| leads_to(fabric, (at, Port(port)), &devices[far.device()]);
                *count += usize::from(port.is_some_and(fits));
            }
            votes[2] += usize::from(found.iter().any(Option::is_some));
        }
        let chosen = votes.into_iter().filter_map(|(form, votes)| {
            let wins = |&at: &usize| votes[at] * 2 > votes[2] && votes[at] > 2 * votes[1 - at];
            Some((form, (0..2).find(wins)?))
        });
        Self { readings: chosen.collect(), by_cage }
    }

    /// `device` is a switch or a director.
    pub fn meaning(&self, fabric: &Fabric, rows: &Rows, device: &Device, side: Side) -> Meaning {
        let written = &rows.labels[side.label()];
        if matches!(written.text, "eth0" | "eth1") {
            return Meaning::OutOfSight;
        }
        let Device::Switch { at, slot } = device else {
            let name = &rows.devices[side.device()].name;
            return on_director(written, |slot, port| {
                Some((fabric.directory.labelled(&format!("{name}-{slot}"))?, Port(port)))
            });
        };
        let model = &fabric.directory.models[*at];
        let named = |name: &str| (*at, Port::of_name(name));
        match (model.panel, &written.label) {
            (Panel::Named, _) => {
                return Meaning::Socket((*at, named_port(fabric, *at, written.text)));
            }
            (panel, Label::Numbers(port))
                if port.len() == 1 && !written.is_logical && self.by_cage.contains(&panel) =>
            {
                return Meaning::Unclear(format!("could be either port of cage {}", port[0]));
            }
            (Panel::Director, Label::Numbers(port)) if port.len() == 1 && !slot.is_empty() => {
                return Meaning::Socket(named(&format!("{slot}/{}", port[0])));
            }
            (Panel::Director, _) if model.chip.is_some() => {}
            (Panel::Director, Label::Numbers(_) | Label::Blade(_)) => {
                return on_director(written, |slot, port| Some(named(&format!("{slot}/{port}"))));
            }
            // As findings spell the port of a chip that is in no blade.
            (_, Label::Text) if fabric.far(Plug::Socket(named(written.text))).is_some() => {
                return Meaning::Socket(named(written.text));
            }
            _ => {}
        }
        let Readings { ports, doubtful } = readings(model.panel, written);
        let chosen = || ports[*self.readings.get(&form(model.panel, &written.label)?)?];
        let last = u32::from(model.ports).max(model.panel.last_port());
        // A source that lists only cabled ports counts too few.
        let counted = model.ports > 0 && fabric.survey.switches[*at].surveyed;
        match (if doubtful { chosen() } else { ports[0].or(ports[1]) }, ports) {
            (Some(port), _) if counted && port > last.max(FEWEST_PORTS) => {
                Meaning::Unclear(format!("is port {port}, and the switch has {last}"))
            }
            (Some(port), _) => Meaning::Socket((*at, Port(port))),
            (None, [Some(one), Some(other)]) => {
                Meaning::Unclear(format!("could be port {one} or port {other}"))
            }
            (None, [None, Some(port)]) => {
                Meaning::Unclear(format!("could be port {port}, or a port of cage {port}"))
            }
            _ => Meaning::Unclear(match model.panel.label("2") {
                Some(example) => {
                    format!("is no port of this model, whose labels are like {example}")
                }
                None => "is no port that topofleet knows".into(),
            }),
        }
    }
}

fn on_director(written: &WrittenPort, socket: impl Fn(&str, u32) -> Option<Socket>) -> Meaning {
    let numbers = match &written.label {
        Label::Blade(numbers) | Label::Numbers(numbers) => &numbers[..],
        _ => &[],
    };
    match *numbers {
        [blade, chip, port] => {
            socket(&slot(blade, chip), port).map_or(Meaning::OutOfSight, Meaning::Socket)
        }
        [blade, _] => Meaning::Blade(slot(blade, 1).into()),
        _ => Meaning::Unclear("names no blade, as L16/U2/P20 does".into()),
    }
}

/// What findings call one chip of a director's blade.
fn slot(blade: u32, chip: u32) -> String {
    if chip == 1 { format!("L{blade:02}") } else { format!("L{blade:02}-U{chip}") }
}

/// How findings would spell a port that is not in sight, as far as its label tells.
pub fn logical_name(text: &str, label: &Label) -> SmolStr {
    match label {
        Label::Blade(at) if at.len() == 3 => format!("{}/{}", slot(at[0], at[1]), at[2]).into(),
        _ => text.into(),
    }
}

/// By its name, a switch of a network that no source shows.
pub fn is_for_management(name: &str) -> bool {
    let mut words = name.split(|it: char| !it.is_ascii_alphabetic());
    let starts = ["mgmt", "mgt", "management", "oob", "ipmi", "bmc"];
    words.any(|word| starts.iter().any(|it| word.to_ascii_lowercase().starts_with(it)))
}

/// The network that a port's name belongs to, if only one has such names.
pub fn network_of(label: &str) -> Option<Network> {
    let stem = stem(label).to_ascii_lowercase();
    if stem.starts_with("ib") {
        return Some(Network::InfiniBand);
    }
    let ethernet = ["swp", "ge", "xe", "et", "gi", "te", "lan", "lom", "gbe"].contains(&&*stem)
        || stem.starts_with("en")
        || stem.contains("eth");
    ethernet.then_some(Network::Ethernet)
}
