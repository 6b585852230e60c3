//! A fuzz target for each parser, named as its folder in `seeds` is. The workspace's tests compile this
//! file too, and run each target on its seeds.

use std::{
    collections::{BTreeSet, HashSet},
    hint::black_box,
};

use topofleet::sources::formats;
use topofleet_agent::{infiniband::smp, lldp};
use topofleet_common::{
    Timestamp,
    cabling::Cabling,
    counters::Changes,
    fabric, ibnetdiscover,
    report::{Cloud, Host, Lldp, Neighbours, Nvlink, Pci, Rdma},
    text,
    wire::{self, Frame, JoinToken, Message},
};
use topofleet_topology::{
    Evidence, Ledger, PlanSource, Settings, Source, TopologyPlan, hostlist,
    slurm::{self, Cluster, ConfReader, Format},
};

pub type Target = fn(&[u8]);

pub fn named(name: &str) -> Target {
    match name {
        "domains" => |bytes| drop(formats::domains(bytes)),
        "fabric" => fabric,
        "hostlist" => |bytes| hostlist(&String::from_utf8_lossy(bytes)),
        "ibnetdiscover" => ibnetdiscover,
        "lldp" => lldp,
        "mad" => mad,
        "name_map" => |bytes| drop(formats::name_map(bytes)),
        "netq" => |bytes| formats::netq(bytes).iter().for_each(|data| check(&data.cabling)),
        "nmx" => nmx,
        "node_list" => |bytes| drop(formats::node_list(bytes)),
        "plan" => plan,
        "reports" => |bytes| drop(formats::reports(bytes)),
        "site" => |bytes| formats::site(bytes).iter().for_each(|data| check(&data.cabling)),
        "slurm_conf" => |bytes| slurm_conf(&String::from_utf8_lossy(bytes)),
        "slurm_topology" => |bytes| slurm_topology(&String::from_utf8_lossy(bytes)),
        "text" => text,
        "ufm" => ufm,
        "wire" => wire,
        _ => panic!("there is no fuzz target {name:?}"),
    }
}

/// Panics unless `cabling` keeps the promises of its type.
fn check(cabling: &Cabling) {
    let switches: HashSet<_> = cabling.switches.iter().map(|switch| switch.guid).collect();
    assert_eq!(switches.len(), cabling.switches.len(), "a switch is listed twice");
    let attached = cabling.endpoints.iter().map(|endpoint| endpoint.attached);
    let mut ends = cabling.trunks.iter().flat_map(|trunk| trunk.ends).chain(attached);
    assert!(ends.all(|end| switches.contains(&end.switch)), "a cable leads to no switch");
    let trunks: HashSet<_> = cabling.trunks.iter().map(|trunk| trunk.ends).collect();
    assert_eq!(trunks.len(), cabling.trunks.len(), "a cable is listed twice");
}

fn fabric(bytes: &[u8]) {
    let Ok(cabling) = fabric::read(bytes, true) else { return };
    check(&cabling);
    assert_eq!(fabric::read(bytes, false).is_err(), cabling.partial);
}

fn hostlist(text: &str) {
    // Long lists are slow, and show nothing more.
    if let Some(names) = hostlist::expand(text).ok().filter(|names| names.len() < 1000) {
        let again = hostlist::expand(&hostlist::fold(&names)).expect("a folded list expands");
        assert_eq!(BTreeSet::from_iter(again), BTreeSet::from_iter(names));
    }
}

fn ibnetdiscover(bytes: &[u8]) {
    let Ok(cabling) = ibnetdiscover::read(bytes, true) else { return };
    check(&cabling);
    assert_eq!(ibnetdiscover::read(bytes, false).is_err(), cabling.partial);
    let mut text = Vec::new();
    ibnetdiscover::write(&cabling, &mut text).expect("what was read can be written");
    let again = ibnetdiscover::read(&text[..], true).expect("what was written can be read");
    assert_eq!(again.switches.len(), cabling.switches.len());
}

fn lldp(bytes: &[u8]) {
    if let Ok(heard) = lldp::parse(bytes) {
        let _ = lldp::switch(&heard, ["eth0".to_owned()].iter());
    }
}

fn mad(bytes: &[u8]) {
    let mad = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    if let (_, Ok(data)) = smp::decode(&mad, true) {
        black_box((smp::NodeInfo::decode(&data), smp::PortInfo::decode(&data).rate.megabits()));
        assert!(!smp::description(&data).contains(char::is_control));
    }
}

fn nmx(bytes: &[u8]) {
    if let Ok((nodes, gpus, partitions)) = serde_json::from_slice::<(Vec<_>, Vec<_>, _)>(bytes) {
        assert_eq!(formats::nmx::trays(&nodes, &gpus, partitions).len(), nodes.len());
    }
}

/// A plan's names get their meaning from a fabric, so it is compared with one too.
fn plan(bytes: &[u8]) {
    const DUMP: &[u8] = include_bytes!("seeds/ibnetdiscover/default");
    let Ok(plan) = formats::plan::read(bytes, true) else { return };
    let mut ends = plan.cables.iter().flat_map(|cable| &cable.ends);
    assert!(ends.all(|end| plan.written(end).is_some()), "an index leads nowhere");
    let data = formats::cabling(DUMP, true).expect("the seed is a dump").into();
    let evidence = Evidence {
        sources: [("dump".into(), Source { data, ..Source::default() })].into(),
        plans: [("plan".into(), PlanSource { plan: plan.into(), error: None })].into(),
        ..Evidence::default()
    };
    TopologyPlan::new(evidence, &Settings::default(), &Ledger::default(), Timestamp(0)).findings();
}

fn slurm_conf(text: &str) {
    let mut reader = ConfReader::default();
    if slurm::statements(text).all(|(_, statement)| reader.add(&statement).is_ok()) {
        let present = slurm::parse("SwitchName=a Nodes=n[1-2]\nSwitchName=r Switches=a");
        let _ = reader.finish(&present.expect("a tree"));
    }
}

fn slurm_topology(text: &str) {
    let _ = (slurm::parse_view(text), slurm::is_topology(text));
    if let Ok(file) = slurm::parse(text) {
        Ledger::seeded(file.switches(), file.blocks());
        for format in [Format::Tree, Format::Block, Format::Yaml] {
            let _ = slurm::lint(text, format, slurm::Version::NEWEST, &Cluster::default());
        }
    }
}

fn text(bytes: &[u8]) {
    if let Ok(decoded) = text::read(bytes) {
        assert!(!decoded.contains(['\r', '\0', '\x1b']));
        text::plain(&decoded);
    }
}

fn ufm(bytes: &[u8]) {
    if let Ok((links, switches, hosts)) = serde_json::from_slice::<(Vec<_>, Vec<_>, Vec<_>)>(bytes)
        && let Ok(cabling) = formats::ufm::cables(&links, &switches, &hosts)
    {
        check(&cabling);
    }
}

/// The first byte chooses the kind of message.
fn wire(bytes: &[u8]) {
    let _ = Frame::split(bytes, 4096);
    let _ = str::from_utf8(bytes).map(str::parse::<JoinToken>);
    let Some((kind, body)) = bytes.split_first() else { return };
    let messages = [
        round_trip::<wire::Hello>,
        round_trip::<wire::Welcome>,
        round_trip::<wire::Enrol>,
        round_trip::<wire::Issued>,
        round_trip::<wire::Renew>,
        round_trip::<wire::SweepRequest>,
        round_trip::<wire::SweepReply>,
        round_trip::<wire::CountersRequest>,
        round_trip::<wire::CountersReply>,
        round_trip::<Changes>,
        round_trip::<Host>,
        round_trip::<Nvlink>,
        round_trip::<Rdma>,
        round_trip::<Neighbours>,
        round_trip::<Pci>,
        round_trip::<Lldp>,
        round_trip::<Cloud>,
    ];
    messages[usize::from(*kind) % messages.len()](body);
}

fn round_trip<M: Message>(body: &[u8]) {
    if let Ok(message) = (Frame { tag: M::TAG, body: body.to_vec() }).decode::<M>() {
        let bytes = wire::encode(&message).expect("a decoded message encodes");
        let (frame, length) = Frame::split(&bytes, M::LIMIT).ok().flatten().expect("a whole frame");
        assert!(length == bytes.len() && frame.decode::<M>().is_ok());
    }
}
