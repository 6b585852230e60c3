//! Faults in the hosts' cables of a new hall, up to whole racks, and designs that only look like them.

use std::collections::BTreeSet;

use topofleet_common::{
    Rate, Speed,
    cabling::{Port, SwitchPort},
};
use topofleet_topology::{End, Move};

use crate::site::{Site, guid, nodes};

const HALF: Rate = Rate { lanes: 2, speed: Speed::Ndr };
pub const NONE: [&str; 0] = [];

pub fn hall() -> Site {
    Site::fat_tree(2, 3, 6, 4, 4)
}

pub fn each(site: &mut Site, hostlist: &str, change: impl Fn(&mut Site, &str)) {
    nodes(hostlist).iter().for_each(|node| change(site, node.as_str()));
}

fn swap_rails(site: &mut Site, hostlist: &str) {
    each(site, hostlist, |site, node| {
        site.cross(&format!("{node} mlx5_0"), &format!("{node} mlx5_1"))
    });
}

#[test]
fn a_rack_with_one_rail_cabled_is_one_finding_with_every_cable_to_lay() {
    let mut site = hall();
    each(&mut site, "p1u2n[1-6]", |site, node| {
        (1..4).for_each(|rail| site.cut(&format!("{node} mlx5_{rail}")));
    });
    assert_eq!(site.clone().warnings(), ["missing-link p1u2n[1-6]"]);
    let moves = site.clone().only_warning().moves;
    let last = Move::Connect {
        fixed: End::new("p1u2n6", "mlx5_3"),
        to: Some(End::new("leaf-p1u2-r3", "6")),
    };
    assert_eq!((moves.len(), moves.last()), (18, Some(&last)));

    // Without the leaves, only NVLink domains tell the trays from servers with one port.
    (1..4).for_each(|rail| site.kill(guid(&format!("leaf-p1u2-r{rail}"))));
    assert_eq!(site.clone().warnings(), NONE);
    for rack in nodes("p[1-2]u[1-3]") {
        site.domain(&format!("{rack}n[1-6]"), rack.as_str(), 1);
    }
    assert_eq!(site.warnings(), ["missing-switch p1u2n[1-6]"]);
}

#[test]
fn a_rail_that_most_of_a_rack_lacks_is_laid_to_its_leaf() {
    for hostlist in ["p1u2n[2-6]", "p1u2n[1-4]"] {
        let mut site = hall();
        each(&mut site, hostlist, |site, node| site.cut(&format!("{node} mlx5_2")));
        assert_eq!(site.warnings(), [format!("missing-link {hostlist}")]);
    }
}

#[test]
fn servers_with_one_slower_port_can_be_named_like_the_rest_beside_spare_leaves() {
    let mut site = hall();
    site.hosts("p1u4n[1-12]", "leaf-p1u4-r0");
    site.mesh("leaf-p1u4-r[0-3]", "spine-p1-s[1-4]", 1);
    each(&mut site, "p1u4n[1-12]", |site, node| {
        site.adapter(&format!("{node} mlx5_0")).rate = HALF
    });
    assert_eq!(site.warnings(), NONE);
}

#[test]
fn a_slow_leaf_is_one_finding_with_peers_or_alone() {
    for mut site in [hall(), Site::fat_tree(1, 1, 6, 4, 2)] {
        each(&mut site, "p1u1n[1-5]", |site, node| {
            site.adapter(&format!("{node} mlx5_1")).rate = HALF
        });
        assert_eq!(site.warnings(), ["slow-link p1u1n[1-5]"]);
        site.adapter("p1u1n6 mlx5_1").rate = HALF;
        let uplinks =
            site.cabling.trunks.iter_mut().filter(|it| it.ends[0].switch == guid("leaf-p1u1-r1"));
        let cables = 6 + uplinks.map(|trunk| trunk.rate = HALF).count();
        assert_eq!(site.warnings(), ["slow-link p1u1n[1-6]"]);
        assert_eq!(site.only_warning().moves.len(), cables);
    }
}

#[test]
fn a_rack_at_half_width_is_slow_and_one_of_an_older_generation_is_not() {
    for (rate, warnings) in [(HALF, 4), (Rate { lanes: 4, speed: Speed::Hdr }, 0)] {
        let mut site = hall();
        let own = site.cabling.endpoints.iter_mut().filter(|it| it.description.starts_with("p2u1"));
        own.for_each(|adapter| adapter.rate = rate);
        assert_eq!(site.warnings(), vec!["slow-link p2u1n[1-6]"; warnings]);
    }
}

#[test]
fn swapped_rails_are_blamed_on_the_trays_that_have_them_however_many() {
    for trays in 2..=6 {
        let (mut site, hostlist) = (hall(), format!("p1u2n[1-{trays}]"));
        swap_rails(&mut site, &hostlist);
        assert_eq!(site.warnings(), [format!("rail-swapped {hostlist}")]);
    }
    let mut alone = Site::fat_tree(1, 1, 18, 4, 2);
    swap_rails(&mut alone, "p1u1n[1-11]");
    assert_eq!(alone.warnings(), ["rail-swapped p1u1n[1-11]"]);

    let mut nameless = hall();
    nameless
        .cabling
        .switches
        .iter_mut()
        .for_each(|it| it.description = "Mellanox Technologies".into());
    swap_rails(&mut nameless, "p1u2n[1-4]");
    assert_eq!(nameless.warnings(), ["rail-swapped p1u2n[1-4]"]);
}

#[test]
fn a_rail_that_most_trays_have_crossed_with_another_racks_is_blamed_on_them() {
    for (other, trays) in [("p1u3", 4), ("p2u1", 4), ("p1u3", 3)] {
        let mut site = hall();
        (1..=trays).for_each(|at| {
            site.cross(&format!("p1u1n{at} mlx5_2"), &format!("{other}n{at} mlx5_2"))
        });
        assert_eq!(site.warnings(), [format!("miscabled p1u1n[1-{trays}],{other}n[1-{trays}]")]);
    }
}

#[test]
fn a_rack_whose_leaves_are_merely_named_otherwise_is_sound() {
    let mut site = hall();
    for (old, new) in [("r0", "spare"), ("r1", "r0"), ("spare", "r1")] {
        site.replace(&format!("leaf-p1u2-{old}"), &format!("leaf-p1u2-{new}"));
    }
    assert_eq!(site.warnings(), NONE);
}

#[test]
fn hosts_that_exchanged_a_cable_are_both_named_where_ports_have_no_order() {
    let mut site = Site::default();
    for host in 1..=6 {
        site.hosts(&format!("io{host}"), if host % 2 == 0 { "b,a" } else { "a,b" });
    }
    site.mesh("a,b", "spine", 2);
    assert_eq!(site.clone().warnings(), NONE);
    site.cross("io3 mlx5_0", "io4 mlx5_0");
    assert_eq!(site.warnings(), ["rail-swapped io[3-4]"]);
    assert_eq!(site.only_warning().remedy, "Exchange the cables in a port 3 and b port 4.");
}

#[test]
fn unnamed_adapters_are_told_once_and_blame_no_host() {
    let mut site = hall();
    site.hosts("admin", "leaf-p1u1-r0");
    for adapter in ["p1u1n2 mlx5_0", "p1u1n2 mlx5_1", "p1u1n5 mlx5_0"] {
        site.adapter(adapter).description = "localhost HCA-1".into();
    }
    let [finding] = &site.plan().findings()[..] else { panic!("{:#?}", site.plan().findings()) };
    assert!(finding.nodes.is_empty() && finding.message.ends_with("probably of p1u1n[2,5]"));
}

#[test]
fn a_neighbour_that_timed_out_is_named_and_its_cable_is_left_alone() {
    let port = |rail| SwitchPort { switch: guid(&format!("leaf-p1u1-r{rail}")), port: Port(2) };
    let mut site = hall();
    let whole = site.clone().plan().ledger;
    site.cut("p1u1n2 mlx5_1");
    site.cabling.unanswered = vec![port(1)];
    let exported = serde_json::from_value(serde_json::to_value(site.evidence()).unwrap()).unwrap();
    assert_eq!(site.evidence(), exported);
    assert_eq!(site.warnings(), ["unanswered-port p1u1n2"]);

    site.ledger = (*whole).clone();
    site.power_off("p1u1n2");
    site.cabling.unanswered = (0..4).map(port).collect();
    assert_eq!(site.warnings(), ["unanswered-port p1u1n2"]);
}

#[test]
fn most_rails_of_any_number_of_nodes_are_laid_to_their_leaves() {
    for (kept, lacking) in [1, 2].into_iter().flat_map(|kept| (3..12).map(move |it| (kept, it))) {
        let (mut site, hostlist) = (Site::fat_tree(1, 3, 12, 4, 2), format!("p1u2n[1-{lacking}]"));
        each(&mut site, &hostlist, |site, node| {
            (kept..4).for_each(|rail| site.cut(&format!("{node} mlx5_{rail}")));
        });
        let moves = site.plan().findings().into_iter().flat_map(|finding| finding.moves);
        let laid = moves.map(|it| (it.fixed().clone(), it.to().map(|end| end.device.to_string())));
        let cut = nodes(&hostlist).into_iter().flat_map(|node| {
            (kept..4).map(move |rail| {
                (End::new(&node, format!("mlx5_{rail}")), Some(format!("leaf-p1u2-r{rail}")))
            })
        });
        assert_eq!(BTreeSet::from_iter(laid), BTreeSet::from_iter(cut), "{kept} on {hostlist}");
    }
}

#[test]
fn a_rail_that_is_crossed_with_the_next_rack_moves_no_other_rail() {
    for (racks, trays) in [(2, 5), (3, 4), (3, 5), (3, 6), (6, 6)] {
        let mut site = Site::fat_tree(1, racks, 6, 4, 2);
        (1..=trays)
            .for_each(|at| site.cross(&format!("p1u1n{at} mlx5_1"), &format!("p1u2n{at} mlx5_1")));
        assert_eq!(site.warnings(), [format!("miscabled p1u1n[1-{trays}],p1u2n[1-{trays}]")]);
        assert_eq!(site.only_warning().moves.len(), trays * 2);
    }
}

#[test]
fn a_partly_crossed_rail_with_further_faults_names_only_the_trays_that_have_them() {
    for (racks, trays, crossed, pulled, others) in [
        (["p1u2", "p3u1"], 4, ["p3u1n4 mlx5_0", "p2u1n2 mlx5_1"], None, "p2u1n2"),
        (["p3u2", "p1u1"], 3, ["p1u1n1 mlx5_0", "p2u1n6 mlx5_0"], Some("p1u1n5"), "p1u1n5,p2u1n6"),
        (["p2u1", "p1u1"], 4, ["p1u1n5 mlx5_0", "p1u1n2 mlx5_3"], Some("p2u1n2"), "p1u1n5"),
        (["p1u1", "p2u2"], 3, ["p1u1n5 mlx5_2", "p1u1n1 mlx5_3"], Some("p1u1n5"), "p1u1n5"),
    ] {
        for remembered in [false, true] {
            let mut site = Site::fat_tree(3, 2, 6, 4, 4);
            if remembered {
                site.plan();
            }
            for tray in 1..=trays {
                let [a, b] = racks.map(|rack| format!("{rack}n{tray} mlx5_0"));
                site.cross(&a, &b);
            }
            site.cross(crossed[0], crossed[1]);
            pulled.iter().for_each(|node| site.cut(&format!("{node} mlx5_0")));
            let named = site.plan().findings().into_iter().flat_map(|finding| finding.nodes);
            let [a, b] = racks.map(|rack| format!("{rack}n[1-{trays}]"));
            let faulty = BTreeSet::from_iter(nodes(&format!("{a},{b},{others}")));
            assert_eq!(BTreeSet::from_iter(named), faulty, "{racks:?}, remembered: {remembered}");
        }
    }
}

#[test]
fn trays_with_half_their_cables_crossed_stay_with_those_named_like_them() {
    let mut site = Site::fat_tree(1, 3, 9, 4, 2);
    let sound = site.clone().shape();
    for (at, rail) in (1..=3).flat_map(|at| [(at, 0), (at, 1)]) {
        site.cross(&format!("p1u1n{at} mlx5_{rail}"), &format!("p1u2n{at} mlx5_{rail}"));
    }
    assert_eq!(site.shape(), sound);
    assert_eq!(site.warnings(), ["miscabled p1u1n[1-3],p1u2n[1-3]"; 2]);
}

#[test]
fn one_crossed_cable_does_not_join_leaves_of_two_nodes_each() {
    let mut site = Site::default();
    for at in 0..8 {
        (0..8).for_each(|port| {
            site.plug(&format!("n{at}"), &format!("ib{port}"), &format!("l{}", at / 2))
        });
    }
    site.mesh("l[0-3]", "s[0-1]", 4);
    let sound = site.clone().shape();
    site.cross("n0 ib3", "n5 ib6");
    let mut alone = site.clone();
    alone.power_off("n1");
    assert_eq!(site.shape(), sound);
    for mut site in [site, alone] {
        assert_eq!(site.only_warning().remedy, "Exchange the cables in l0 port 4 and l2 port 15.");
    }
}

#[test]
fn a_node_with_one_cable_is_named_with_the_tray_that_has_its_port() {
    let mut site = hall();
    site.hosts("cpu[1-8]", "leaf-cpu");
    site.mesh("leaf-cpu", "spine-p1-s[1-4]", 1);
    site.cross("p1u1n2 mlx5_1", "cpu5 mlx5_0");
    assert_eq!(site.warnings(), ["miscabled cpu5,p1u1n2"]);
    let remedy = "Exchange the cables in leaf-cpu port 5 and leaf-p1u1-r1 port 2.";
    assert_eq!(site.only_warning().remedy, remedy);
}
