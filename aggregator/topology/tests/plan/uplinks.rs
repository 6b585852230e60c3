//! Faults between the switches of a new hall, and designs that only look like them.

use topofleet_common::cabling::{Port, SwitchPort};
use topofleet_topology::{CablingPlan, End, Evidence, Finding, Move, PlanSource, Severity};

use crate::{
    halls::{NONE, each, hall},
    site::{Site, guid},
};

/// Each rail has its own spines, which serve every unit, so the cores are above the tree's root.
fn rail_spines() -> Site {
    let mut site = Site::default();
    (1..=3).for_each(|unit| site.hosts(&format!("u{unit}n[1-4]"), &format!("l{unit}-r[0-3]")));
    (0..4).for_each(|rail| site.mesh(&format!("l[1-3]-r{rail}"), &format!("s{rail}-[1-2]"), 1));
    (1..=2).for_each(|plane| site.mesh(&format!("s[0-3]-{plane}"), &format!("c{plane}-[1-3]"), 1));
    site
}

pub fn cut_trunks(site: &mut Site, lower: &str, upper: &str) {
    each(site, lower, |site, lower| each(site, upper, |site, upper| site.cut_trunk(lower, upper)));
}

#[test]
fn a_pod_or_a_rack_with_no_uplink_is_one_finding() {
    for pods in [2, 3] {
        let mut site = Site::fat_tree(pods, 2, 4, 4, 4);
        cut_trunks(&mut site, "spine-p2-s[1-4]", "core-[1-2]");
        let finding = site.only_warning();
        assert!(finding.message.contains("so p2u1n[1-4],p2u2n[1-4] cannot"), "{}", finding.message);
        assert_eq!((finding.switches.len(), finding.moves.len()), (4, 8));
    }
    let mut site = hall();
    cut_trunks(&mut site, "leaf-p1u3-r[0-3]", "spine-p1-s[1-4]");
    assert_eq!(site.only_warning().moves.len(), 16);

    let mut site = hall();
    cut_trunks(&mut site, "leaf-p1u3-r2", "spine-p1-s[1-4]");
    assert_eq!(site.only_warning().switches, ["leaf-p1u3-r2"]);
}

#[test]
fn a_rack_that_lacks_a_spine_is_at_fault_unless_it_has_less_to_carry() {
    let mut site = hall();
    cut_trunks(&mut site, "leaf-p1u3-r[0-3]", "spine-p1-s4");
    assert_eq!(site.clone().only_warning().moves.len(), 4);
    site.power_off("p1u3n[4-6]");
    assert_eq!(site.warnings(), NONE);
}

#[test]
fn switches_above_the_root_and_leaves_with_no_hosts_are_compared_too() {
    assert_eq!(rail_spines().warnings(), NONE);
    let mut site = rail_spines();
    site.cut_trunk("s2-1", "c1-2");
    assert_eq!(site.only_warning().switches, ["c1-2", "s2-1"]);

    let mut site = rail_spines();
    site.kill(guid("c2-3"));
    assert_eq!(site.warnings(), ["missing-switch"]);
    assert_eq!(site.only_warning().switches, ["s0-2", "s1-2", "s2-2", "s3-2"]);

    for (pods, empty) in [(1, "p1u3n[1-4]"), (3, "p1u3n[1-4]"), (3, "p1u[1-3]n[1-4]")] {
        let mut site = Site::fat_tree(pods, 3, 4, 4, 4);
        site.power_off(empty);
        assert_eq!(site.warnings(), NONE);
        site.cut_trunk("leaf-p1u3-r1", "spine-p1-s2");
        assert_eq!(site.only_warning().switches, ["leaf-p1u3-r1", "spine-p1-s2"]);
    }
}

#[test]
fn uplinks_that_are_crossed_between_small_pods_move_no_spine() {
    for spine in 1..=4 {
        let mut site = Site::fat_tree(3, 2, 4, 4, 4);
        let at = [1, 2]
            .map(|pod| site.trunk(&format!("leaf-p{pod}u1-r0"), &format!("spine-p{pod}-s{spine}")));
        let [one, other] = site.cabling.trunks.get_disjoint_mut(at).unwrap();
        std::mem::swap(&mut one.ends[1], &mut other.ends[1]);
        let remedy = format!(
            "Exchange the cables in spine-p1-s{spine} port 1 and spine-p2-s{spine} port 1."
        );
        assert_eq!(site.only_warning().remedy, remedy);
    }
}

#[test]
fn an_empty_leaf_with_an_uplink_into_another_pod_is_no_core() {
    let mut site = Site::fat_tree(3, 3, 4, 4, 4);
    site.power_off("p1u3n[1-4]");
    site.cut_trunk("leaf-p1u3-r0", "spine-p1-s1");
    site.mesh("leaf-p1u3-r0", "spine-p2-s1", 1);
    assert_eq!(site.warnings(), ["miscabled"]);
}

#[test]
fn a_host_cable_that_changed_places_with_an_uplink_moves_both() {
    let mut site = hall();
    let at = site.trunk("leaf-p1u1-r0", "spine-p1-s2");
    let uplink = site.cabling.trunks[at].ends[0];
    site.cabling.trunks[at].ends[0] =
        std::mem::replace(&mut site.adapter("p1u1n3 mlx5_1").attached, uplink);
    let moves = site.plan().findings().into_iter().flat_map(|finding| finding.moves);
    let paths = moves.map(|it| [it.fixed(), it.to().unwrap()].map(|end| end.device.to_string()));
    assert_eq!(
        paths.collect::<Vec<_>>(),
        [["p1u1n3", "leaf-p1u1-r1"], ["spine-p1-s2", "leaf-p1u1-r0"]]
    );
}

#[test]
fn half_the_uplinks_are_not_excused_by_a_node_that_is_off_or_by_other_machines_in_the_pod() {
    let mut site = hall();
    site.power_off("p1u3n6");
    cut_trunks(&mut site, "leaf-p1u3-r[0-3]", "spine-p1-s[3-4]");
    assert_eq!(site.warnings(), ["missing-uplink"; 4]);

    let mut site = hall();
    for pod in [1, 2] {
        site.hosts(&format!("dgx{pod}[1-6]"), &format!("dl{pod}-[0-3]"));
        site.mesh(&format!("dl{pod}-[0-3]"), &format!("spine-p{pod}-s[1-4]"), 1);
    }
    cut_trunks(&mut site, "dl1-[0-3]", "spine-p1-s4");
    assert_eq!(site.only_warning().moves.len(), 4);
}

#[test]
fn an_uplink_whose_lower_end_is_in_another_pod_is_moved_back() {
    let mut site = hall();
    let at = site.trunk("leaf-p1u1-r0", "spine-p1-s2");
    site.cabling.trunks[at].ends[0] = SwitchPort { switch: guid("leaf-p2u1-r2"), port: Port(30) };
    let remedy = "Move the cable in leaf-p2u1-r2 port 30 to leaf-p1u1-r0 port 8.";
    assert_eq!(site.only_warning().remedy, remedy);
}

#[test]
fn a_stray_uplink_goes_to_the_leaf_whose_port_it_has_above() {
    for (own, other) in [("leaf-p1u1-r0", "leaf-p1u2-r0"), ("leaf-p1u2-r0", "leaf-p1u1-r0")] {
        let mut site = hall();
        site.cut_trunk(other, "spine-p1-s2");
        let at = site.trunk(own, "spine-p1-s2");
        site.cabling.trunks[at].ends[0] =
            SwitchPort { switch: guid("leaf-p1u3-r2"), port: Port(30) };
        let remedy = format!("Move the cable in leaf-p1u3-r2 port 30 to {own} port 8.");
        assert!(site.plan().findings().iter().any(|finding| finding.remedy == remedy));
    }
}

/// The findings without a plan, and with one of the sound hall.
fn findings_both_ways(site: &Site) -> [Vec<Finding>; 2] {
    let plan =
        PlanSource { plan: CablingPlan::of_snapshot(&hall().evidence()).into(), error: None };
    [[].into(), [("plan".into(), plan)].into()]
        .map(|plans| Site::default().plan_from(Evidence { plans, ..site.evidence() }).findings())
}

#[test]
fn an_uplink_that_loops_back_to_its_leaf_is_moved_to_its_spine() {
    let mut site = hall();
    let at = site.trunk("leaf-p1u1-r0", "spine-p1-s2");
    site.cabling.trunks[at].ends[1] = SwitchPort { switch: guid("leaf-p1u1-r0"), port: Port(30) };
    let [fixed, from] = ["8", "30"].map(|port| End::new("leaf-p1u1-r0", port));
    let expected = [Move::Replug { fixed, from, to: End::new("spine-p1-s2", "1") }];
    for findings in findings_both_ways(&site) {
        let [only] = &findings[..] else { panic!("{findings:#?}") };
        assert_eq!((only.severity, &only.moves[..]), (Severity::Warning, &expected[..]));
    }
}

#[test]
fn a_loop_in_spare_ports_is_a_remark() {
    let mut site = hall();
    site.mesh("leaf-p1u1-r0", "leaf-p1u1-r0", 1);
    for findings in findings_both_ways(&site) {
        let [only] = &findings[..] else { panic!("{findings:#?}") };
        assert_eq!(only.severity, Severity::Info);
        assert_eq!(only.message, "leaf-p1u1-r0 port 11 is cabled to its own switch, in port 12");
    }
}
