//! What must hold of any fabric, sound or not. `Site::plan` checks that each result is a forest.

use fastrand::Rng;

use crate::{shapes, site::Site};

fn sites() -> Vec<Site> {
    let mut sites = vec![
        shapes::two_pods(),
        shapes::four_tiers(),
        shapes::rails_as_subnets(),
        shapes::separate_storage(),
        shapes::hosts_on_every_spine(),
        shapes::uneven_depth(),
        shapes::dragonfly(),
        shapes::torus(),
        shapes::director(),
        shapes::islands(),
    ];
    let sizes =
        [(1, 2, 1, 2, 1), (2, 1, 2, 2, 1), (2, 2, 2, 2, 2), (3, 1, 1, 4, 2), (1, 3, 3, 3, 2)];
    sites.extend(sizes.map(|(pods, units, size, rails, spines)| {
        Site::fat_tree(pods, units, size, rails, spines)
    }));
    sites
}

/// Any wiring at all.
fn tangle(random: &mut Rng) -> Site {
    let mut site = Site::default();
    let switches = random.usize(1..12);
    for _ in 0..random.usize(..30) {
        site.mesh(
            &format!("s{}", random.usize(..switches)),
            &format!("s{}", random.usize(..switches)),
            1,
        );
    }
    for node in 0..random.usize(1..20) {
        for rail in 0..random.usize(1..4) {
            site.plug(
                &format!("n{node}"),
                &format!("mlx5_{rail}"),
                &format!("s{}", random.usize(..switches)),
            );
        }
        if random.bool() {
            site.domain(&format!("n{node}"), "uuid", random.u32(..4));
        }
    }
    site
}

#[test]
fn the_order_of_the_input_changes_nothing() {
    let mut random = Rng::with_seed(1);
    let tangles: Vec<_> = (0..60).map(|_| tangle(&mut random)).collect();
    for mut site in sites().into_iter().chain(tangles) {
        let mut shuffled = site.clone();
        random.shuffle(&mut shuffled.cabling.switches);
        random.shuffle(&mut shuffled.cabling.endpoints);
        random.shuffle(&mut shuffled.cabling.trunks);
        shuffled.cabling.trunks.iter_mut().for_each(|trunk| random.shuffle(&mut trunk.ends));
        let (plan, other) = (site.plan(), shuffled.plan());
        assert_eq!((&plan.topology, &plan.ledger), (&other.topology, &other.ledger));
        assert_eq!(plan.findings(), other.findings());
    }
}

#[test]
fn any_wiring_after_any_other_gives_a_forest() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let mut site = Site::default();
        for _ in 0..4 {
            let next = tangle(&mut random);
            (site.cabling, site.answers) = (next.cabling, next.answers);
            let plan = site.plan();
            assert!(
                plan.findings().iter().all(|finding| !finding.remedy.is_empty()),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn no_single_fault_changes_the_output_or_makes_two_findings() {
    for (number, mut whole) in sites().into_iter().enumerate() {
        let healthy = whole.plan().topology;
        let check = |what: String, fault: &dyn Fn(&mut Site)| {
            let mut site = whole.clone();
            fault(&mut site);
            let plan = site.plan();
            assert_eq!(plan.topology, healthy, "site {number}, {what}");
            let mut findings = plan.findings();
            findings.retain(|finding| finding.severity > topofleet_topology::Severity::Info);
            assert!(findings.len() <= 1, "site {number}, {what}: {findings:#?}");
            site.cabling = whole.cabling.clone();
            assert_eq!(site.plan().topology, healthy, "site {number}, after {what}");
        };
        for (at, endpoint) in whole.cabling.endpoints.iter().enumerate().step_by(3) {
            check(format!("cutting {}", endpoint.description), &|site| {
                drop(site.cabling.endpoints.remove(at))
            });
        }
        for at in (0..whole.cabling.trunks.len()).step_by(2) {
            check(format!("cutting trunk {at}"), &|site| _ = site.cabling.trunks.remove(at));
        }
        for switch in &whole.cabling.switches {
            check(format!("losing {}", switch.description), &|site| site.kill(switch.guid));
        }
    }
}

#[test]
fn crossed_cables_of_nodes_with_several_change_nothing() {
    let mut random = Rng::with_seed(2);
    for (pods, units, size, rails) in [(2, 2, 4, 4), (1, 3, 2, 2), (2, 2, 1, 2), (1, 2, 1, 4)] {
        let mut whole = Site::fat_tree(pods, units, size, rails, 2);
        let healthy = whole.plan().topology;
        for _ in 0..25 {
            let mut site = whole.clone();
            let [a, b] = [(); 2].map(|()| random.choice(&whole.cabling.endpoints).unwrap());
            site.cross(&a.description, &b.description);
            assert_eq!(site.plan().topology, healthy, "{} with {}", a.description, b.description);
        }
    }
}

#[test]
fn no_amount_of_loss_changes_the_output() {
    let mut random = Rng::with_seed(3);
    for (number, mut site) in sites().into_iter().enumerate() {
        let (healthy, whole) = (site.plan().topology, site.cabling.clone());
        for round in 0..12 {
            site.cabling = whole.clone();
            let share = random.f32() * 0.8;
            site.cabling.endpoints.retain(|_| random.f32() > share);
            site.cabling.trunks.retain(|_| random.f32() > share);
            assert_eq!(site.plan().topology, healthy, "site {number}, round {round}");
        }
    }
}
