//! Who is under a fault or a switch, what is left to them, and which parts are new.

use std::sync::Arc;

use topofleet_common::{
    Guid, Rate, Speed, Timestamp,
    report::{Gpu, NodeReport, Nvlink, Rdma, RdmaPort},
};
use topofleet_topology::{
    Agent, End, Evidence, Exposure, Finding, Kind, Likelihood, MissingParts, Pull, Severity,
    Subject, TopologyPlan, Uplinks, hostlist::fold, replaced_by_agents, replaced_in, spans,
};

use crate::site::{Site, guid, nodes};

/// Each leaf has its nodes on ports 1 to 6, and spines 1 to 4 on ports 7 to 10.
fn site() -> Site {
    Site::fat_tree(2, 3, 6, 4, 4)
}

fn known() -> Site {
    let mut site = site();
    site.plan();
    site
}

/// The plan's warnings and `more`, weighed together.
fn weighed(plan: &TopologyPlan, more: &[Finding]) -> Vec<Finding> {
    let mut findings = more.to_vec();
    findings.extend(plan.findings().into_iter().filter(|it| it.severity > Severity::Info));
    plan.weigh_uplinks(&mut findings);
    findings
}

/// A finding of any kind about a cable that is up.
fn bad_uplink(leaf: &str, port: &str) -> Finding {
    Finding::new(Kind::SlowLink, Severity::Warning, "it is bad", "")
        .about([Subject::Cable(vec![End::new(leaf, port), End::new("spine-p1-s1", "")])])
}

fn uplinks(finding: &Finding) -> (u8, usize, usize, Option<Pull>) {
    let Uplinks { percent_left, cables_left, cables_built, pull, .. } =
        *finding.uplinks.clone().unwrap_or_else(|| panic!("{finding:?}"));
    (percent_left, cables_left, cables_built, pull)
}

fn losses(plan: &TopologyPlan, switch: &str) -> Vec<String> {
    let losses = plan.switch(switch.into(), guid(switch)).losses.into_iter();
    losses.map(|it| format!("{} {} {}", fold(&it.nodes), it.cut_off, it.what)).collect()
}

#[test]
fn a_dead_uplink_is_measured_from_its_peers_or_from_memory() {
    for mut site in [site(), known()] {
        site.cut_trunk("leaf-p1u2-r1", "spine-p1-s3");
        let plan = site.plan();
        let found = weighed(&plan, &[]);
        assert_eq!((found.len(), uplinks(&found[0])), (1, (93, 15, 16, Some(Pull::Down))));
        assert!(found[0].text().contains("has 93% of its uplink bandwidth left (15 of 16"));
        assert_eq!(fold(plan.nodes_below(&found)), "p1u2n[1-6]");
        assert!(plan.nodes_cut_off(&found).is_empty());
        let met = Exposure { on_its_nodes: false, began_in_the_run: false, single_node: false };
        assert_eq!(met.judge(&found[0]).0, Likelihood::Medium, "its rail has only 75%");
    }
}

#[test]
fn a_slow_uplink_counts_for_what_it_carries() {
    let mut site = site();
    let trunk = site.trunk("leaf-p1u2-r1", "spine-p1-s3");
    site.cabling.trunks[trunk].rate = Rate { lanes: 2, speed: Speed::Ndr };
    let found = weighed(&site.plan(), &[]);
    assert_eq!(uplinks(&found[0]), (96, 16, 16, Some(Pull::Safe { percent_after: 93 })));
}

#[test]
fn a_cable_is_safe_to_pull_only_while_sound_ones_can_take_its_traffic() {
    let (leaf, mut site) = ("leaf-p1u1-r0", known());
    let verdict = |site: &mut Site, ports: &[&str]| {
        let bad: Vec<_> = ports.iter().map(|port| bad_uplink(leaf, port)).collect();
        uplinks(&weighed(&site.plan(), &bad)[0]).3.unwrap()
    };
    assert_eq!(verdict(&mut site, &["7"]), Pull::Safe { percent_after: 93 });
    assert_eq!(verdict(&mut site, &["7", "8", "9", "10"]), Pull::LeavesFaulty(leaf.into()));
    site.cut_trunk(leaf, "spine-p1-s3");
    site.cut_trunk(leaf, "spine-p1-s4");
    site.cut_trunk("leaf-p1u3-r2", "spine-p1-s2");
    assert_eq!(verdict(&mut site, &["7"]), Pull::Parts(leaf.into(), "leaf-p1u3-r2".into()));
    site.cut_trunk(leaf, "spine-p1-s2");
    assert_eq!(verdict(&mut site, &["7"]), Pull::CutsOff(leaf.into()));
    assert_eq!(verdict(&mut site, &["8"]), Pull::Down);
}

#[test]
fn a_leaf_with_no_uplink_cuts_its_nodes_off_and_a_spine_with_none_does_not() {
    let mut site = known();
    (1..=4).for_each(|spine| site.cut_trunk("leaf-p1u2-r1", &format!("spine-p1-s{spine}")));
    (1..=2).for_each(|core| site.cut_trunk("spine-p2-s1", &format!("core-{core}")));
    let plan = site.plan();
    assert_eq!(fold(plan.nodes_cut_off(&plan.findings())), "p1u2n[1-6]");
}

#[test]
fn a_dead_spine_is_on_the_uplinks_of_each_rack_of_its_pod() {
    let mut site = known();
    site.kill(guid("spine-p2-s1"));
    let plan = site.plan();
    let found = weighed(&plan, &[]);
    let mut branches: Vec<_> = plan.branches().below(&found[0]).into_iter().map(fold).collect();
    branches.sort();
    assert_eq!(branches, ["p2u1n[1-6]", "p2u2n[1-6]", "p2u3n[1-6]"]);
    assert_eq!(uplinks(&found[0]), (75, 12, 16, None));
}

#[test]
fn a_switch_whose_links_all_flap_is_between_the_nodes_under_it() {
    let plan = site().plan();
    let below = |switch: &str| {
        let flaps = Finding::new(Kind::LinkFlapping, Severity::Warning, "", "");
        let flaps = flaps.with_switches([switch.into()]);
        let mut branches: Vec<_> = plan.branches().below(&flaps).into_iter().map(fold).collect();
        branches.sort();
        branches.join(" ")
    };
    assert_eq!(below("leaf-p1u2-r1"), "p1u2n1 p1u2n2 p1u2n3 p1u2n4 p1u2n5 p1u2n6");
    assert_eq!(below("spine-p2-s1"), "p2u1n[1-6] p2u2n[1-6] p2u3n[1-6]");
}

#[test]
fn a_switch_of_any_tier_costs_the_same_before_and_after_it_dies() {
    let pod = fold(nodes("p2u[1-3]n[1-6]"));
    let all = fold(nodes("p[1-2]u[1-3]n[1-6]"));
    for (switch, loss) in [
        ("leaf-p2u1-r2", "p2u1n[1-6] false 1 of 4 compute cables".to_owned()),
        ("spine-p2-s1", format!("{pod} false 25% of their group's uplink bandwidth")),
        ("core-1", format!("{all} false 50% of their group's uplink bandwidth")),
    ] {
        let mut site = site();
        assert_eq!(losses(&site.plan(), switch), [&*loss]);
        site.kill(guid(switch));
        let plan = site.plan();
        assert!(plan.switches().contains(&(switch.into(), guid(switch))));
        assert_eq!(losses(&plan, switch), [loss]);
    }
}

#[test]
fn a_dead_leaf_keeps_its_nodes_and_a_last_spine_says_what_it_holds() {
    let mut site = known();
    site.cut("p1u1n1 mlx5_0");
    site.kill(guid("leaf-p2u1-r2"));
    (2..=4).for_each(|spine| site.cut_trunk("leaf-p1u2-r1", &format!("spine-p1-s{spine}")));
    let plan = site.plan();
    assert_eq!(fold(plan.nodes_cabled_to(guid("leaf-p1u1-r0"))), "p1u1n[2-6]");
    assert_eq!(fold(plan.nodes_cabled_to(guid("leaf-p2u1-r2"))), "p2u1n[1-6]");
    let dead = plan.switch("leaf-p2u1-r2".into(), guid("leaf-p2u1-r2"));
    assert_eq!((dead.in_sight, dead.cables.len(), dead.lost_switch_cables), (false, 6, 4));
    assert_eq!(
        losses(&plan, "spine-p1-s1")[0],
        "p1u2n[1-6] true 31% of their group's uplink bandwidth, and the last uplink of leaf-p1u2-r1"
    );
}

#[test]
fn nodes_depend_on_a_spine_that_is_not_in_the_tree() {
    let lost = ["p1u1n[1-6] false some paths between the leaves of its fabric"];
    assert_eq!(losses(&Site::fat_tree(1, 1, 6, 4, 2).plan(), "spine-p1-s1"), lost);
}

#[test]
fn a_job_spans_racks_however_they_are_partitioned() {
    let mut site = site();
    for (pod, unit) in (1..=2).flat_map(|pod| (1..=3).map(move |unit| (pod, unit))) {
        site.domain(&format!("p{pod}u{unit}n[1-6]"), &format!("rack{pod}{unit}"), 1);
    }
    site.domain("p1u1n[1-2]", "rack11", 2);
    let topology = site.plan().topology;
    let of = |list| {
        let spans = spans(&topology, &Vec::from_iter(&nodes(list))).into_iter();
        Vec::from_iter(spans.map(|span| (span.spanned, span.fewest)))
    };
    assert_eq!(of("p1u1n[1-6]"), [(1, 1), (1, 1), (1, 1)]);
    assert_eq!(of("p1u1n[1-3],p1u2n[1-3],p2u1n1"), [(3, 2), (3, 2), (2, 1)]);
}

#[test]
fn the_ledger_shows_a_new_adapter_tray_and_switch_once_and_a_repair_never() {
    let mut site = known();
    let mut news = |change: &dyn Fn(&mut Site)| {
        let before = site.ledger.clone();
        change(&mut site);
        let plan = site.plan();
        let found = replaced_in(&before, &plan.ledger, &plan).into_iter();
        Vec::from_iter(
            found.map(|it| format!("{:?} {} {} {}", it.part, it.device, it.slot, it.hostlist)),
        )
    };
    assert!(news(&|site| site.cut("p1u1n1 mlx5_2")).is_empty());
    assert!(news(&|site| site.plug("p1u1n1", "mlx5_2", "leaf-p1u1-r2")).is_empty());
    assert!(news(&|site| site.cross("p1u1n2 mlx5_0", "p1u1n2 mlx5_1")).is_empty());
    let renew = |site: &mut Site, adapter: &str| site.adapter(adapter).guid.0 += 1;
    assert_eq!(news(&|site| renew(site, "p1u1n3 mlx5_1")), ["Adapter p1u1n3 mlx5_1 p1u1n3"]);
    let tray = |site: &mut Site| (0..4).for_each(|it| renew(site, &format!("p1u1n4 mlx5_{it}")));
    assert_eq!(news(&tray), ["Tray p1u1n4  p1u1n4"]);
    assert_eq!(news(&|site| site.replace("leaf-p2u1-r0", "new")), ["Switch new  p2u1n[1-6]"]);
    assert!(news(&|_| ()).is_empty());
}

#[test]
fn an_agent_shows_a_new_part_although_the_old_one_vanished_first() {
    let (mut last, mut missing) = (Evidence::default(), MissingParts::new());
    let mut news = |gpus: &str, adapters: &[u64]| {
        let gpu = |(index, id): (u32, char)| Gpu {
            index,
            uuid: Some(id.to_string().into()),
            ..Gpu::default()
        };
        let port = |(at, &guid): (u32, &u64)| RdmaPort {
            device: format!("mlx5_{at}").into(),
            node_guid: Some(Guid(guid)),
            ..RdmaPort::default()
        };
        let nvlink =
            Nvlink { gpus: (0..).zip(gpus.chars()).map(gpu).collect(), ..Nvlink::default() };
        let rdma = Rdma { ports: (0..).zip(adapters).map(port).collect(), ..Rdma::default() };
        let (nvlink, rdma) = (Some(nvlink.into()), Some(rdma.into()));
        let report = NodeReport { nvlink, rdma, ..NodeReport::new("n1".parse().unwrap()) };
        let agent = Arc::new(Agent { report, silent_since: None, ports_changed_at: Timestamp(0) });
        let next =
            Evidence { agents: [(agent.report.node.clone(), agent)].into(), ..Evidence::default() };
        let (found, _) = replaced_by_agents(&last, &next, &mut missing);
        last = next;
        Vec::from_iter(found.into_iter().map(|it| format!("{:?} {}", it.part, it.slot)))
    };
    for (gpus, adapters) in [("abcd", &[1, 2, 3][..]), ("", &[1, 2, 3]), ("acd", &[1, 3])] {
        assert!(news(gpus, adapters).is_empty());
    }
    assert_eq!(news("axcd", &[1, 9, 3]), ["Gpu 1", "Adapter mlx5_1"]);
    assert!(news("", &[1, 9, 3]).is_empty());
    assert_eq!(news("efgh", &[1, 9, 3]), ["Tray "]);
    assert!(missing.is_empty());
}
