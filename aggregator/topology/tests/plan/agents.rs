//! Agents' reports and several sources, laid over each other.

use std::{sync::Arc, time::Duration};

use topofleet_common::{
    ClusterUuid, DomainAnswer, DomainId, Guid, Timestamp,
    cabling::Port,
    report::{
        Attachment, FabricInfo, FabricState, Gpu, LinkLayer, Neighbour, Neighbours, NodeReport,
        Nvlink, Platform, PortState, Rdma, RdmaPort,
    },
};
use topofleet_topology::{Agent, Ledger, SeedSwitch, Severity, Source, SourceData, Tray, TrayKey};

use crate::{
    shapes::two_pods,
    site::{DAY, NDR, Site, guid, nodes, shape},
};

const MINUTE: Duration = Duration::from_secs(60);

/// Gives nodes agents that report their present cables.
pub fn install(site: &mut Site, hostlist: &str) {
    for node in nodes(hostlist) {
        let (mut rdma, mut neighbours) = (Rdma::default(), Neighbours::default());
        for endpoint in &site.cabling.endpoints {
            let Some(device) = endpoint.description.strip_prefix(&format!("{node} ")) else {
                continue;
            };
            rdma.ports.push(RdmaPort {
                device: device.into(),
                port: 1,
                link_layer: LinkLayer::InfiniBand,
                port_guid: Some(endpoint.guid),
                state: PortState::Active,
                pci_address: Some(format!("0000:{:02x}:00.0", rdma.ports.len()).into()),
                rate: NDR,
                ..RdmaPort::default()
            });
            let switch = site
                .cabling
                .switches
                .iter()
                .find(|switch| switch.guid == endpoint.attached.switch)
                .unwrap();
            let port = endpoint.attached.port.0.to_string().into();
            let attachment = Ok(Attachment {
                switch: switch.guid,
                description: switch.description.clone(),
                port,
            });
            neighbours.ports.push(Neighbour {
                device: device.into(),
                port: 1,
                interface: None,
                attachment,
            });
        }
        let report = NodeReport {
            rdma: Some(rdma.into()),
            neighbours: Some(neighbours.into()),
            ..NodeReport::new(node.clone())
        };
        site.agents
            .insert(node, Agent { report, silent_since: None, ports_changed_at: site.now }.into());
    }
}

pub fn agent<'a>(site: &'a mut Site, node: &str) -> &'a mut Agent {
    Arc::make_mut(site.agents.get_mut(node).unwrap())
}

pub fn ports<'a>(site: &'a mut Site, node: &str) -> &'a mut [RdmaPort] {
    &mut Arc::make_mut(agent(site, node).report.rdma.as_mut().unwrap()).ports
}

/// Puts trays in a clique, in slots 0, 1 and so on of one chassis.
fn join(site: &mut Site, hostlist: &str, cluster: u8, clique: u32, chassis: &str) {
    for (slot, node) in (0..).zip(nodes(hostlist)) {
        let fabric = FabricInfo {
            state: FabricState::Completed,
            cluster: ClusterUuid([cluster; 16]),
            clique,
            ..FabricInfo::default()
        };
        let platform = Platform { chassis_serial: chassis.into(), slot, ..Platform::default() };
        let gpu = Gpu { fabric: Some(fabric), platform: Some(platform), ..Gpu::default() };
        agent(site, node.as_str()).report.nvlink =
            Some(Nvlink { gpus: vec![gpu], ..Nvlink::default() }.into());
    }
}

pub fn with_agents() -> Site {
    let mut site = two_pods();
    install(&mut site, "p[1-2]u[1-2]n[1-4]");
    site
}

#[test]
fn a_guid_beats_a_description() {
    let mut site = with_agents();
    site.cabling
        .endpoints
        .iter_mut()
        .for_each(|endpoint| endpoint.description = "stale mlx5_0".into());
    assert_eq!(site.plan().topology, two_pods().plan().topology);
}

#[test]
fn attachments_alone_give_leaves_under_an_assumed_root_until_a_sweep() {
    let mut site = with_agents();
    let swept = std::mem::take(&mut site.cabling);
    assert_eq!(site.shape(), "(p1u1n[1-4] p1u2n[1-4] p2u1n[1-4] p2u2n[1-4])");
    assert_eq!(site.plan().findings()[0].kind.as_str(), "assumed-root");
    ports(&mut site, "p1u1n2")[1].state = PortState::Down;
    assert_eq!(site.warnings(), ["missing-link p1u1n2"]);
    site.cabling = swept;
    assert_eq!(site.plan().topology.groups, two_pods().plan().topology.groups);
}

#[test]
fn a_seed_waits_for_the_last_agent_and_for_the_sweep() {
    let mut site = Site::fat_tree(1, 2, 4, 2, 2);
    install(&mut site, "p1u[1-2]n[1-4]");
    let leaf =
        |name: &str, list| SeedSwitch { name: name.into(), nodes: nodes(list), children: vec![] };
    let children = vec!["r1".into(), "r2".into()];
    let top = SeedSwitch { name: "top".into(), children, nodes: vec![] };
    site.ledger = Ledger::seeded(&[leaf("r1", "p1u1n[1-4]"), leaf("r2", "p1u2n[1-4]"), top], &[]);
    let (swept, agents) = (std::mem::take(&mut site.cabling), site.agents.clone());
    site.agents.clear();
    site.domain("p1u[1-2]n[1-4]", "rack", 1);
    site.scheduled = Some(nodes("p1u[1-2]n[1-4]"));
    let by_domain = site.plan().topology;
    assert!(by_domain.nodes.values().all(|place| by_domain.locates(place)));
    site.scheduled = None;
    site.agents = agents.clone();
    site.agents.retain(|node, _| node.as_str().starts_with("p1u1"));
    site.plan();
    site.agents = agents;
    site.plan();
    site.cabling = swept;
    let names = Vec::from_iter(site.plan().topology.groups.iter().map(|it| it.name.to_string()));
    assert_eq!(names, ["r1", "r2", "top"]);
}

#[test]
fn a_port_that_is_down_beats_a_dump_and_a_whole_leaf_of_them_is_one_finding() {
    let mut site = with_agents();
    ports(&mut site, "p1u1n1")[2].state = PortState::Down;
    assert_eq!(site.warnings(), ["missing-link p1u1n1"]);
    (2..=4).for_each(|node| ports(&mut site, &format!("p1u1n{node}"))[2].state = PortState::Down);
    assert_eq!(site.warnings(), ["missing-switch p1u1n[1-4]"]);
}

#[test]
fn a_connected_agents_word_on_a_cable_wins_and_a_lasting_difference_is_a_finding() {
    let mut site = with_agents();
    let stale = site.evidence().sources;
    site.wait(MINUTE);
    site.recable("p1u1n1", "leaf-p2u2-r[0-3]");
    install(&mut site, "p1u1n1");
    let mut evidence = site.evidence();
    evidence.sources = stale;
    let plan = site.plan_from(evidence.clone());
    assert!(shape(&plan.topology).contains("p1u1n1,p2u2n[1-4]"));
    assert_eq!((plan.findings(), plan.wake_at), (vec![], Some(site.now + 10 * MINUTE)));

    site.wait(10 * MINUTE);
    assert_eq!(site.plan_from(evidence.clone()).findings()[0].kind.as_str(), "source-disagrees");
    evidence.sources.values_mut().for_each(|source| source.observed_at = site.now);
    assert_eq!(site.plan_from(evidence.clone()).topology, plan.topology, "the source is newer");

    let mut rebooting = evidence.clone();
    Arc::make_mut(rebooting.agents.get_mut("p1u1n1").unwrap()).silent_since = Some(site.now);
    assert_eq!(site.plan_from(rebooting).topology, plan.topology, "the agent is silent");

    evidence.saved_reports.extend(nodes("p1u1n1"));
    assert!(shape(&site.plan_from(evidence).topology).contains("p1u1n[1-4]"), "it is a file too");
}

/// The warnings for a new `p1u1n1` whose agent cannot query, beside the dump from before it came.
fn with_a_new_tray(site: &mut Site, down: &[usize]) -> Vec<String> {
    let stale = site.evidence().sources;
    site.wait(MINUTE);
    agent(site, "p1u1n1").report.neighbours = None;
    agent(site, "p1u1n1").ports_changed_at = site.now;
    for (rail, port) in ports(site, "p1u1n1").iter_mut().enumerate() {
        port.device = format!("mlx5_{rail}").into();
        port.port_guid = Some(guid(&format!("new mlx5_{rail}")));
        port.state = if down.contains(&rail) { PortState::Down } else { PortState::Active };
    }
    let mut evidence = site.evidence();
    evidence.sources = stale;
    let findings = site.plan_from(evidence).findings().into_iter();
    findings.filter(|it| it.severity > Severity::Info).map(|it| it.message).collect()
}

#[test]
fn ports_that_came_up_after_the_dump_lack_no_cable() {
    for dumped_while_off in [false, true] {
        let mut site = with_agents();
        site.plan();
        if dumped_while_off {
            site.power_off("p1u1n1");
        }
        assert_eq!(with_a_new_tray(&mut site.clone(), &[]), [""; 0]);
        let warnings = with_a_new_tray(&mut site, &[2]);
        let lacks = "p1u1n1 has 3 of its 4 cables and lacks mlx5_2 to";
        assert!(matches!(&warnings[..], [only] if only.starts_with(lacks)), "{warnings:?}");
    }
}

#[test]
fn a_new_tray_need_not_name_its_ports_as_the_old_one_did() {
    let mut site = with_agents();
    for (rail, port) in ports(&mut site, "p1u1n1").iter_mut().enumerate() {
        port.device = format!("HCA-{rail}").into();
    }
    site.plan();
    assert_eq!(with_a_new_tray(&mut site, &[]), [""; 0]);
}

#[test]
fn a_cable_is_remembered_by_the_name_that_its_agent_last_gave_it() {
    let mut site = with_agents();
    site.plan();
    ports(&mut site, "p1u1n1")[2].device = "ibp44s0".into();
    let record = format!("{:?}", site.plan().ledger.nodes[&nodes("p1u1n1")[0]]);
    assert!(record.contains("ibp44s0") && !record.contains("mlx5_2"), "{record}");
}

#[test]
fn a_port_that_is_up_and_that_a_later_dump_lacks_is_not_on_the_fabric() {
    let mut site = with_agents();
    site.plan();
    agent(&mut site, "p1u1n1").report.neighbours = None;
    site.wait(MINUTE);
    site.cut("p1u1n1 mlx5_2");
    assert_eq!(site.warnings(), ["missing-link p1u1n1"]);
}

#[test]
fn a_stale_source_does_not_put_a_fallen_tray_back_while_it_reboots() {
    let mut site = with_agents();
    site.domain("p1u1n[1-4]", "theirs", 1);
    join(&mut site, "p1u1n[1-4]", 1, 1, "A");
    site.plan();
    join(&mut site, "p1u1n1", 0, 0, "A");
    site.plan();
    site.wait(5 * MINUTE);
    let before = site.plan().topology;
    assert_eq!(before.nodes["p1u1n1"].domain, None);
    agent(&mut site, "p1u1n1").silent_since = Some(site.now);
    assert_eq!(site.plan().topology, before);
}

#[test]
fn a_newer_source_removes_a_cable_only_if_it_is_complete() {
    for (partial, kinds) in [(true, "source-failed"), (false, "missing-link")] {
        let mut site = two_pods();
        let mut evidence = site.evidence();
        site.cut("p1u1n1 mlx5_0");
        site.cabling.partial = partial;
        let data = SourceData::from(site.cabling.clone()).into();
        evidence
            .sources
            .insert("sweep".into(), Source { data, observed_at: Timestamp(1), error: None });
        let plan = site.plan_from(evidence);
        assert_eq!(
            plan.findings().iter().map(|finding| finding.kind.as_str()).collect::<Vec<_>>(),
            [kinds]
        );
        assert_eq!(plan.node("p1u1n1").unwrap().ports.len(), if partial { 4 } else { 3 });
    }
}

#[test]
fn a_newer_source_takes_a_port_with_all_that_it_shows_there() {
    let mut site = two_pods();
    let mut evidence = site.evidence();
    let attached = site.adapter("p1u1n1 mlx5_0").attached;
    site.cut("p1u1n1 mlx5_0");
    for node in ["p1u1n2", "p1u1n3"] {
        site.adapter(&format!("{node} mlx5_0")).attached = attached;
    }
    site.cabling.endpoints.retain(|endpoint| endpoint.attached == attached);
    site.cabling.partial = true;
    let data = SourceData::from(site.cabling.clone()).into();
    evidence.sources.insert("lldp".into(), Source { data, observed_at: Timestamp(1), error: None });
    let plan = site.plan_from(evidence);
    let ports = |node| plan.node(node).unwrap().ports;
    assert_eq!(ports("p1u1n1").len(), 3);
    for node in ["p1u1n2", "p1u1n3"] {
        assert_eq!(ports(node).iter().filter(|port| port.source == "lldp").count(), 1, "{node}");
    }
}

#[test]
fn a_newer_source_of_switches_alone_refutes_no_agent() {
    let mut site = with_agents();
    site.wait(MINUTE);
    site.cabling.endpoints.clear();
    assert_eq!(site.plan().topology, two_pods().plan().topology);
    assert_eq!(site.plan().findings(), []);
}

#[test]
fn an_agent_cannot_take_another_nodes_guids() {
    let mut site = with_agents();
    let before = site.plan().topology;
    (0..4).for_each(|rail| {
        ports(&mut site, "p2u2n4")[rail].port_guid = Some(guid(&format!("p1u1n1 mlx5_{rail}")))
    });
    site.wait(MINUTE);
    agent(&mut site, "p2u2n4").ports_changed_at = site.now;
    assert_eq!(site.plan().topology, before);
    assert_eq!(site.warnings()[0], "guid-conflict p1u1n1,p2u2n4");
}

#[test]
fn a_silent_agent_is_a_finding_after_a_while_and_expires_much_later() {
    let mut site = with_agents();
    join(&mut site, "p1u1n[1-4]", 1, 1, "A");
    let before = site.plan().topology;
    agent(&mut site, "p1u1n1").silent_since = Some(site.now);
    site.power_off("p1u1n1");
    assert_eq!((site.plan().wake_at, site.warnings()), (Some(site.now + 2 * MINUTE), vec![]));
    site.wait(2 * MINUTE);
    assert_eq!(
        (site.plan().topology, site.warnings()),
        (before, vec!["agent-silent p1u1n1".into()])
    );
    site.wait(14 * DAY);
    assert_eq!(site.plan().expired_agents, nodes("p1u1n1"));
}

#[test]
fn a_tray_that_changes_domain_has_its_peers_asked() {
    let mut site = with_agents();
    join(&mut site, "p1u1n[1-4]", 1, 1, "A");
    assert_eq!(site.plan().peers_to_probe, []);
    join(&mut site, "p1u1n1", 1, 2, "A");
    assert_eq!(site.plan().peers_to_probe, nodes("p1u1n[2-4]"));
}

#[test]
fn a_domain_of_two_chassis_has_sub_domains() {
    let mut site = with_agents();
    join(&mut site, "p1u1n[1-4]", 1, 1, "A");
    assert_eq!(site.plan().topology.nodes["p1u1n1"].sub_domain, None);
    join(&mut site, "p1u2n[1-4]", 1, 1, "B");
    assert_eq!(site.plan().topology.nodes["p1u1n1"].sub_domain.as_deref(), Some("A"));
}

#[test]
fn a_fabric_manager_is_joined_by_location_and_fills_in_for_missing_agents() {
    let mut site = two_pods();
    install(&mut site, "p1u1n[1-3]");
    join(&mut site, "p1u1n[1-3]", 1, 1, "A");
    let mut evidence = site.evidence();
    let tray = |slot, node: &str, cluster: &str| Tray {
        sub_domain: None,
        location: Some(TrayKey { chassis_serial: "A".into(), slot, tray: 0 }),
        node: node.parse().ok(),
        answer: DomainAnswer::Member(DomainId { cluster: cluster.into(), clique: Some(5) }),
    };
    let none = Tray { answer: DomainAnswer::NoDomain("no partition".into()), ..tray(2, "", "") };
    let trays =
        vec![tray(0, "p2u2n1", "theirs"), tray(1, "", "theirs"), none, tray(3, "p1u1n4", "theirs")];
    let data = SourceData { trays, ..SourceData::default() }.into();
    evidence.sources.insert("nmx".into(), Source { data, ..Source::default() });
    let plan = site.plan_from(evidence);
    assert_eq!(plan.topology.blocks[0].nodes, nodes("p1u1n[1-4]"));
    let findings = plan.findings();
    assert_eq!(
        (findings[0].kind.as_str(), &findings[0].nodes),
        ("source-disagrees", &nodes("p1u1n3"))
    );
}

#[test]
fn a_dead_cable_keeps_the_name_of_a_port_that_only_its_agent_knew() {
    let mut site = Site::fat_tree(1, 1, 4, 2, 1);
    install(&mut site, "p1u1n[1-4]");
    site.cabling = Default::default();
    let neighbours = Arc::make_mut(agent(&mut site, "p1u1n2").report.neighbours.as_mut().unwrap());
    neighbours.ports[0].attachment.as_mut().unwrap().port = "swp9".into();
    site.plan();
    ports(&mut site, "p1u1n2")[0].state = PortState::Down;
    let findings = site.plan().findings();
    assert!(findings.iter().any(|finding| finding.message.contains("port swp9")), "{findings:?}");
}

#[test]
fn an_agent_overrules_a_sites_path_and_still_does_when_it_is_silent() {
    let mut site = Site::fat_tree(1, 2, 3, 1, 1);
    let mut moved = site.clone();
    moved.recable("p1u1n1", "leaf-p1u2-r0");
    install(&mut moved, "p1u1n1");
    for endpoint in &mut site.cabling.endpoints {
        endpoint.description = endpoint.description.replace(" mlx5_0", "").into();
        endpoint.guid = Guid::of_interface(&endpoint.description, "");
        endpoint.attached.port = Port::of_name(&endpoint.description);
    }
    site.plan();
    site.agents = moved.agents;
    assert_eq!(site.shape(), "(p1u1n1,p1u2n[1-3] p1u1n[2-3])");
    agent(&mut site, "p1u1n1").silent_since = Some(site.now);
    assert_eq!(site.shape(), "(p1u1n1,p1u2n[1-3] p1u1n[2-3])");
}
