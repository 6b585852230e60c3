//! Which adapter a plan's name for a host port means.
//!
//! A plan can say `2`, `rail1` or `ib0` where the fabric says `mlx5_3` or `HCA-2`. Such a name is
//! taken for what the hosts of one series have in its planned ports.

use foldhash::{HashMap, HashSet};
use topofleet_common::{SmolStr, natural_order, report::device_name};

use super::{
    devices::{Device, Host, series},
    fabric::{Fabric, Plug},
    rows::{Rows, Side, WrittenPort},
};
use crate::{
    collections::{commonest, grouped, tally},
    infer::directory::guid_in,
    model::{
        naming::has_digit,
        panel::{Label, without_port},
    },
};

/// Fewer hosts than this cannot show that a port's number means another adapter than the usual.
const FEWEST_WITNESSES: usize = 3;

pub struct Adapters {
    /// By label.
    names: Vec<Name>,
    /// By the series of hosts, and the name.
    learnt: HashMap<(SmolStr, SmolStr), SmolStr>,
}

struct Name {
    text: SmolStr,
    /// The number that the plan has, where `text` is the usual name for it: 1 for `mlx5_0`.
    number: Option<u8>,
    /// The site has said which adapter it is.
    given: bool,
}

/// `mlx` for `mlx5_0`. Names that share one follow one scheme, so they differ for a reason.
pub fn stem(name: &str) -> &str {
    name.split(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or_default()
}

/// `mlx5_0/P1` in a .topo file, `mlx5_0 P1` in a table of names, and `mlx5_0:1`, `mlx5_0/1` or
/// `mlx5_0 port 1` as the RDMA tools print it.
fn with_port(text: &str) -> Option<SmolStr> {
    let lettered = text.rsplit_once(['/', ' ']).and_then(|(device, port)| {
        Some(device_name(device, port.strip_prefix(['P', 'p'])?.parse().ok()?))
    });
    lettered.or_else(|| {
        let (device, port) = text.split_once(['/', ' ', ':'])?;
        let is_rdma = ["mlx", "hca"].iter().any(|it| stem(device).eq_ignore_ascii_case(it));
        let port = without_port(port).parse().ok()?;
        (is_rdma && has_digit(device)).then(|| device_name(device, port))
    })
}

fn name(rows: &Rows, written: &WrittenPort) -> Name {
    let number = match &written.label {
        Label::Numbers(numbers) if !stem(written.text).eq_ignore_ascii_case("ib") => {
            u8::try_from(numbers[0]).ok().filter(|&it| it > 0 && numbers.len() == 1)
        }
        _ => None,
    };
    let given = rows.hca_names.get(&*written.text.to_ascii_lowercase());
    let text = given.map_or(written.text, |name| name.as_str());
    let text = match (number, given) {
        (Some(number), None) => format!("mlx5_{}", number - 1).into(),
        _ => with_port(text).unwrap_or_else(|| text.into()),
    };
    Name { text, number, given: given.is_some() || guid_in(written.text).is_some() }
}

impl Adapters {
    pub fn new(rows: &Rows) -> Self {
        let names = rows.labels.iter().map(|written| name(rows, written)).collect();
        Self { names, learnt: HashMap::default() }
    }

    pub fn wanted(&self, host: &Host, side: Side) -> SmolStr {
        let name = &self.names[side.label()];
        if !host.adapter.is_empty() {
            return device_name(&host.adapter, name.number.unwrap_or(1));
        }
        let learnt = || {
            let series = series(host.name.as_ref().filter(|_| !self.learnt.is_empty())?.as_str());
            self.learnt.get(&(series, name.text.clone()))
        };
        learnt().unwrap_or(&name.text).clone()
    }

    /// `plug` gives a switch's end. Returns each name as it is written, and what it was taken for.
    pub fn learn(
        &mut self,
        fabric: &Fabric,
        rows: &Rows,
        devices: &[Device],
        plug: impl Fn(Side) -> Option<Plug>,
    ) -> Vec<(SmolStr, SmolStr)> {
        let survey = fabric.survey;
        let in_use: HashSet<_> = survey.links.iter().map(|link| survey.device(link)).collect();
        let is_foreign =
            |it: &Name| !it.given && (it.number.is_some() || !in_use.contains(&it.text));
        let foreign: Vec<_> = self.names.iter().map(is_foreign).collect();
        let votes =
            rows.sides().filter(|(own, _)| foreign[own.label()]).filter_map(|(own, far)| {
                let Device::Host(host) = &devices[own.device()] else { return None };
                let machine = host.machine.filter(|_| host.adapter.is_empty())?;
                let (_, Plug::Adapter(link)) = fabric.far(plug(far)?)? else { return None };
                let (name, device) = (&self.names[own.label()], survey.device(&survey.links[link]));
                let tells = name.number.is_some()
                    || !(stem(&name.text).eq_ignore_ascii_case(stem(&device))
                        || names_interfaces(fabric, link, &name.text));
                (tells && fabric.owner(link) == Some(machine) && !device.is_empty())
                    .then(|| (series(fabric.name(machine).as_str()), (name.text.clone(), device)))
            });
        for (series, votes) in grouped(votes) {
            let pairs = pair(&votes).into_iter().filter(|(name, device)| name != device);
            self.learnt.extend(pairs.map(|(name, device)| ((series.clone(), name), device)));
        }
        let written = |text: &SmolStr| {
            let number = self.names.iter().find(|it| it.text == *text).and_then(|it| it.number);
            number.map_or(text.clone(), |number| number.to_string().into())
        };
        let learnt = self.learnt.iter().map(|((_, name), device)| (written(name), device.clone()));
        let mut learnt: Vec<_> = tally(learnt).into_iter().map(|(pair, _)| pair).collect();
        learnt.sort_by(|a, b| natural_order(&a.0, &b.0));
        learnt
    }
}

/// Whether the link's agent calls its interface in the way of this name.
fn names_interfaces(fabric: &Fabric, link: usize, name: &str) -> bool {
    let port = fabric.survey.rdma_port(&fabric.survey.links[link]);
    port.and_then(|port| port.interface.as_ref()).is_some_and(|it| stem(it) == stem(name))
}

/// Whether an adapter is named in another way than `wanted`, so that nothing says it is not that one.
pub fn is_named_otherwise(fabric: &Fabric, link: usize, wanted: &str) -> bool {
    let device = fabric.survey.device(&fabric.survey.links[link]);
    !stem(&device).eq_ignore_ascii_case(stem(wanted)) && !names_interfaces(fabric, link, wanted)
}

/// Each vote is a name, and the device in its planned port on one host.
fn pair(votes: &[(SmolStr, SmolStr)]) -> Vec<(SmolStr, SmolStr)> {
    let mut by_name: Vec<_> = grouped(votes.iter().cloned()).into_iter().collect();
    by_name.sort_by(|a, b| natural_order(&a.0, &b.0));
    let mut devices = tally(votes.iter().map(|(_, device)| device));
    devices.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    devices.truncate(by_name.len());
    devices.sort_by(|a, b| natural_order(a.0, b.0));

    let is_usual = |&(device, count): &(&SmolStr, usize)| {
        by_name.iter().any(|(name, _)| name == device)
            || (count < FEWEST_WITNESSES && stem(device) == stem(&by_name[0].0))
    };
    if devices.iter().all(is_usual) {
        return Vec::new();
    }
    // Most hosts can share a fault, so the natural order needs only a tenth of them.
    let in_order = by_name.iter().zip(&devices).map(|((name, seen), (device, _))| {
        let count = seen.iter().filter(|it| it == device).count();
        (count * 10 >= seen.len()).then(|| (name.clone(), (*device).clone()))
    });
    let in_order = in_order.collect::<Option<Vec<_>>>().filter(|it| it.len() == by_name.len());
    in_order.unwrap_or_else(|| {
        let most = by_name.iter().filter_map(|(name, seen)| {
            let (device, count) = commonest(seen)?;
            (count * 2 > seen.len()).then(|| (name.clone(), device.clone()))
        });
        most.collect()
    })
}
