//! The frozen bytes of version 1, and what the codec does with bytes that are wrong.

use std::{cell::Cell, fmt::Debug, sync::Arc, time::Duration};

use proptest::prelude::*;

use super::*;
use crate::{
    ClusterUuid, Guid, NodeName, Rate, Speed,
    cabling::{Cabling, Endpoint, EndpointKind, Port, Switch, SwitchPort, Trunk},
    report::*,
};

/// Never edit a line of this file: agents that send these bytes are in service.
const VERSION_1: &str = include_str!("version-1.hex");

fn recorded() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    VERSION_1.lines().map(|line| {
        let (name, hex) = line.split_once(' ').unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (name, (0..hex.len()).step_by(2).map(byte).collect())
    })
}

fn frame(bytes: &[u8]) -> Frame {
    let (frame, size) = Frame::split(bytes, usize::MAX).unwrap().unwrap();
    assert_eq!(size, bytes.len());
    frame
}

#[track_caller]
fn frozen<M: Message + PartialEq + Debug>(name: &str, message: M) {
    let (_, bytes) = recorded().find(|line| line.0 == name).unwrap();
    assert_eq!(frame(&bytes).decode::<M>().unwrap(), message, "{name}");
    assert_eq!(encode(&message).unwrap(), bytes, "{name}");
}

fn node() -> NodeName {
    "gpu01.example.org".parse().unwrap()
}

fn host() -> Host {
    Host {
        hostname: "gpu01".into(),
        boot_id: Some("boot".into()),
        machine_id: None,
        dmi_uuid: Some("dmi".into()),
        kernel: "6.8.0".into(),
        architecture: "aarch64".into(),
        agent_version: "0.1.0".into(),
    }
}

/// Has every variant of every enum, so that reordering one shows.
fn rdma() -> Rdma {
    use {LinkLayer as L, PhysicalState as P, PortRole as R, PortState as S, Speed::*};
    let speeds = [Unknown, Sdr, Ddr, Qdr, Fdr10, Fdr, Edr, Hdr, Ndr, Xdr];
    let physical = [
        P::Unknown,
        P::Sleep,
        P::Polling,
        P::Disabled,
        P::Training,
        P::LinkUp,
        P::ErrorRecovery,
        P::Test,
    ];
    let port = |at: usize| RdmaPort {
        device: "mlx5_0".into(),
        port: 1,
        role: [R::Data, R::Plane, R::NvlinkBridge, R::VirtualFunction][at % 4],
        link_layer: [L::Unknown, L::InfiniBand, L::Ethernet][at % 3],
        node_guid: Some(Guid(2)),
        port_guid: Some(Guid(0xe09d_7303_007a_4bd8)),
        lid: Some(300),
        sm_lid: None,
        state: [S::Unknown, S::Down, S::Init, S::Armed, S::Active][at % 5],
        physical_state: physical[at % 8],
        rate: Rate { lanes: 4, speed: speeds[at] },
        pci_address: Some("0:3".into()),
        interface: None,
    };
    Rdma { ports: (0..10).map(port).collect(), errors: vec!["unreadable".into()] }
}

fn cabling() -> Cabling {
    let rate = Rate { lanes: 4, speed: Speed::Ndr };
    let at = |switch, port| SwitchPort { switch: Guid(switch), port: Port(port) };
    let endpoint = |kind| Endpoint {
        kind,
        guid: Guid(6),
        node_guid: Guid(7),
        system_guid: Guid(8),
        description: "gpu01 mlx5_0".into(),
        port: 1,
        lid: 9,
        vendor_id: 0x2c9,
        device_id: 4129,
        attached: at(1, 10),
        rate,
    };
    let kinds = [EndpointKind::Adapter, EndpointKind::Router, EndpointKind::Sharp];
    Cabling {
        switches: vec![Switch {
            guid: Guid(1),
            system_guid: Guid(2),
            description: "leaf".into(),
            lid: 3,
            port_count: 65,
            vendor_id: 4,
            device_id: 5,
        }],
        endpoints: kinds.map(endpoint).into(),
        trunks: vec![Trunk { ends: [at(1, 11), at(1, 12)], rate }],
        port_names: [(Port(1 << 31), "swp1".into())].into(),
        partial: true,
        unanswered: Vec::new(),
    }
}

#[test]
fn the_control_messages_of_version_1_are_frozen() {
    assert_eq!(ALPN, b"topofleet/1");
    let (public_key, renew_after) = (vec![4, 255], Duration::from_millis(86_400_500));
    frozen("hello", Hello { node: node(), trial: true });
    frozen("welcome", Welcome { renew_after: Some(renew_after) });
    frozen("renew", Renew { public_key: public_key.clone() });
    let (secret, hardware) = (TokenSecret([7; 24]), Hardware::new([Guid(1 << 60)], Some("dmi")));
    frozen("enrol", Enrol { node: node(), secret, public_key, hardware });
    frozen("issued", Issued { certificate: vec![0x30, 0x82], renew_after });
    frozen("ping", Ping);
    frozen("probe", Probe);
    frozen("sweep", SweepRequest { port: Guid(5), skip: vec![(Guid(6), vec![1, 254])] });
    let problems = vec!["timeout".into()];
    let silent = vec![SwitchPort { switch: Guid(1), port: Port(13) }];
    let result =
        SweepResult { cabling: cabling(), skipped: true, queries: 70_000, problems, silent };
    frozen("swept", SweepReply::Ok(result));
    frozen("not-swept", SweepReply::Err("no port".into()));
}

#[test]
fn the_refusals_of_version_1_are_frozen() {
    let labels = "stopping busy malformed flood slow certificate wrong-name superseded revoked \
        name-in-use name-taken token-unknown token-expired token-revoked token-scope full";
    for (code, label) in (1_u32..).zip(labels.split(' ')) {
        let close = quinn::ApplicationClose { error_code: code.into(), reason: Default::default() };
        let refusal = Refusal::of(&quinn::ConnectionError::ApplicationClosed(close));
        assert_eq!(refusal.map(Refusal::label), Some(label));
    }
}

#[test]
fn the_sections_of_version_1_are_frozen() {
    use {FabricState as F, NvmlOutcome::*};
    frozen("host", host());
    frozen("rdma", rdma());

    let gpu = |state| Gpu {
        index: 1,
        uuid: Some("GPU-1".into()),
        name: Some("GB200".into()),
        error: None,
        fabric: Some(FabricInfo {
            state,
            status: 2,
            cluster: "0123abcd-0000-4000-8000-00000000ffff".parse::<ClusterUuid>().unwrap(),
            clique: 32766,
            health_mask: 170,
            health_summary: 3,
        }),
        platform: Some(Platform {
            chassis_serial: "S".into(),
            slot: 4,
            tray: 5,
            host: 6,
            module: 7,
        }),
    };
    let gpus = [F::NotSupported, F::NotStarted, F::InProgress, F::Completed].map(gpu).into();
    frozen("nvlink", Nvlink { outcome: Read, detail: None, driver: Some("580".into()), gpus });
    let outcomes = [NoLibrary, NoDriver, DriverMismatch, NoGpu, TimedOut, Paused, Failed];
    for (number, outcome) in (1..).zip(outcomes) {
        let section = Nvlink { outcome, detail: Some("why".into()), ..Nvlink::default() };
        frozen(&format!("nvlink-{number}"), section);
    }

    let seen = Attachment { switch: Guid(1), description: "leaf".into(), port: "17".into() };
    let port = |attachment| Neighbour {
        device: "mlx5_0".into(),
        port: 1,
        interface: Some("eth0".into()),
        attachment,
    };
    frozen("neighbours", Neighbours { ports: vec![port(Ok(seen)), port(Err("down".into()))] });
}

#[test]
fn the_section_on_the_cloud_is_frozen() {
    let instance = Some(Instance::new("gcp", "7", ["", "b"], "d"));
    frozen("cloud", Cloud { instance, error: Some("e".into()) });
}

#[test]
fn the_sections_on_pci_and_lldp_are_frozen() {
    let function = Function {
        address: "a".into(),
        vendor_id: 1,
        device_id: 2,
        host_bridge: "h".into(),
        bridges: vec!["b".into()],
        numa_node: Some(3),
    };
    let adapter = Adapter {
        function: function.clone(),
        functions: 4,
        infiniband: true,
        switchdev: Some(vec!["v".into()]),
        data_direct: Some(function.clone()),
    };
    let [trained, possible] =
        [(5, 8), (6, 16)].map(|(generation, lanes)| PciRate { generation, lanes });
    let link = PciLink { port: "b".into(), device: "a".into(), trained, possible };
    frozen("pci", Pci { gpus: vec![function], adapters: vec![adapter], links: vec![link] });
    let chassis = ChassisId { interface: "e".into(), switch: Guid(7), id: "m".into() };
    frozen("lldp", Lldp { chassis: vec![chassis] });
}

#[test]
fn the_messages_on_counters_are_frozen() {
    use crate::counters::{Changes, LocalPort, Rise, Totals};
    let (counts, full) = ([1, 2, 3, 4, 5, 300], [true, false, false, false, false, false]);
    let rise = Rise { counts, full, span: Duration::from_secs(15), after_reset: true };
    let port = LocalPort::Rdma { name: "m".into(), interface: Some("e".into()) };
    frozen("changes", Changes(vec![(port, rise), (LocalPort::Nvlink { gpu: 1, link: 2 }, rise)]));
    let totals =
        Totals { counts: counts.map(Some), passed_on: Some(7), overruns: None, narrow: true };
    let switches = vec![SwitchToRead { lid: 300, ports: vec![1, 254], sum: Some(totals) }];
    frozen("counters", CountersRequest { port: Guid(5), switches });
    let read = SwitchCounters::Read { sum: None, ports: vec![(9, totals)] };
    let found = vec![SwitchCounters::Unanswered, SwitchCounters::Unchanged, read];
    frozen("monitoring", Monitoring { counters: true });
    frozen("counted", CountersReply::Ok(found));
}

#[test]
fn the_largest_reply_on_counters_fits_its_frame() {
    let most = Some(u32::MAX);
    let totals = crate::counters::Totals {
        counts: [most; 6],
        passed_on: most,
        overruns: most,
        narrow: false,
    };
    let ports = (1..=254).map(|port| (port, totals)).collect();
    let read = SwitchCounters::Read { sum: Some(totals), ports };
    encode(&CountersReply::Ok(vec![read; CountersRequest::MOST_SWITCHES])).unwrap();
}

#[test]
fn only_changed_sections_are_encoded() {
    let (mut report, mut sent) = (NodeReport::new(node()), NodeReport::new(node()));
    (report.host, report.rdma) = (Some(host().into()), Some(rdma().into()));
    let both = [encode(&host()).unwrap(), encode(&rdma()).unwrap()].concat();
    assert_eq!(encode_changes(&report, &mut sent).0, both);
    report.host = Some(host().into());
    assert_eq!(encode_changes(&report, &mut sent).0, []);

    report.rdma = Some(Arc::default());
    report.host = Some(Host { kernel: "k".repeat(CONTROL_LIMIT).into(), ..host() }.into());
    let (bytes, errors) = encode_changes(&report, &mut sent);
    assert_eq!(bytes, encode(&Rdma::default()).unwrap());
    assert!(matches!(errors[..], [Error::TooLong { tag: Host::TAG, .. }]));
}

#[test]
fn a_frame_is_refused_by_its_header_and_must_be_used_up() {
    assert!(matches!(Frame::split(&[0, 18, 255, 255, 255, 255], 100), Err(Error::TooLong { .. })));
    let bytes = encode(&host()).unwrap();
    assert!((0..bytes.len()).all(|cut| Frame::split(&bytes[..cut], 100).unwrap().is_none()));

    let mut longer = frame(&bytes);
    longer.body.push(0);
    assert!(longer.decode::<Host>().unwrap_err().to_string().ends_with("1 bytes follow its end"));
    assert!(matches!(longer.decode::<Rdma>(), Err(Error::Unexpected(Host::TAG))));
    // No ports, one error, and that error's length as 2^62.
    let boast = Frame { tag: Rdma::TAG, body: vec![0, 1, 253, 0, 0, 0, 0, 0, 0, 0, 64] };
    assert!(matches!(boast.decode::<Rdma>(), Err(Error::Malformed { .. })));
}

#[test]
fn damaged_frames_never_panic() {
    let refused = Cell::new(0);
    for (_, bytes) in recorded().filter(|line| line.1.len() > 6) {
        // From 251 up, a byte announces a longer number.
        let damage = (0..frame(&bytes).body.len(), prop_oneof![250_u8.., any::<u8>()]);
        proptest!(ProptestConfig::with_cases(500), |((at, byte) in damage)| {
            let mut frame = frame(&bytes);
            frame.body[at] = byte;
            let applied = apply_section(&frame, &mut NodeReport::new(node()));
            refused.set(refused.get() + usize::from(applied.is_err()));
            let _ = (frame.decode::<Hello>(), frame.decode::<Enrol>());
            let _ = (frame.decode::<SweepRequest>(), frame.decode::<SweepReply>());
        });
    }
    assert!(refused.get() > 1000, "{refused:?}");
}

#[test]
fn a_token_reads_back_and_never_shows_in_a_message() {
    let token = JoinToken { authority: Fingerprint([1; 32]), secret: TokenSecret([2; 24]) };
    let text = "tf1.AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE.AgICAgICAgICAgICAgICAgICAgICAgIC";
    assert_eq!(token.reveal(), text);
    assert_eq!(format!(" {text}\r\n").parse(), Ok(token.clone()));
    assert!(
        (4..text.len()).all(|cut| text[..cut].parse::<JoinToken>() == Err(InvalidToken::Damaged))
    );
    assert_eq!("hunter2".parse::<JoinToken>(), Err(InvalidToken::Foreign));
    assert!(!format!("{token:?}").contains('2'));
}

#[test]
fn guids_tell_machines_apart_before_a_dmi_uuid_does() {
    let machine = |guids: &[u64], dmi| Hardware::new(guids.iter().copied().map(Guid), dmi);
    let known = machine(&[1, 2], Some("AB-1"));
    assert!(known.is_same_machine(&machine(&[2, 3], None)));
    assert!(known.is_same_machine(&machine(&[], Some("ab-1"))));
    assert!(!known.is_same_machine(&machine(&[3], Some("ab-1"))));
    assert!(!known.is_same_machine(&machine(&[], None)));
    assert!(!machine(&[0, 1], Some("00-00")).is_same_machine(&machine(&[0], Some("00-00"))));
}
