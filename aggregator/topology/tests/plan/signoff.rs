//! Which racks of a new hall are signed off, and for what.

use topofleet_common::report::Monitoring;
use topofleet_topology::{Aspect, CablingPlan, Evidence, PlanSource};

use crate::{
    agents::{agent, install},
    halls::hall,
    site::{Site, guid, nodes},
    uplinks::cut_trunks,
};

/// Whether a check of the first rack passes.
fn verdict(site: &mut Site, aspect: Aspect) -> Option<bool> {
    let plan = site.plan();
    let findings = plan.findings();
    plan.signoff(&findings, |_| false).racks[0].verdicts[aspect as usize]
}

#[test]
fn a_rack_that_lacks_most_trays_is_not_signed_off_and_one_of_half_the_size_is() {
    for (off, passes) in [("p1u1n[3-6]", false), ("p1u1n[4-6]", true), ("p1u1n6", false)] {
        let mut site = hall();
        site.power_off(off);
        for rack in nodes("p[1-2]u[1-3]") {
            site.domain(&format!("{rack}n[1-6]"), rack.as_str(), 1);
        }
        nodes(off).iter().for_each(|node| drop(site.answers.remove(node)));
        assert_eq!(verdict(&mut site, Aspect::Nvlink), Some(passes), "{off}");
    }
}

#[test]
fn a_cut_off_leaf_fails_only_its_rack_and_a_dead_spine_only_its_pod() {
    let plan = CablingPlan::of_snapshot(&hall().evidence());
    let plan = PlanSource { plan: plan.into(), error: None };
    let (mut cut_off, mut dead) = (hall(), hall());
    cut_trunks(&mut cut_off, "leaf-p1u2-r1", "spine-p1-s[1-4]");
    dead.kill(guid("spine-p1-s2"));
    for (site, failing) in [(cut_off, "p1u2n1"), (dead, "p1u[1-3]n1")] {
        for plans in [[].into(), [("plan".into(), plan.clone())].into()] {
            let evidence = Evidence { plans, ..site.evidence() };
            let plan = Site::default().plan_from(evidence);
            let findings = plan.findings();
            let racks = plan.signoff(&findings, |_| false).racks;
            let failed = racks.iter().filter(|rack| !rack.failures.is_empty());
            assert_eq!(Vec::from_iter(failed.map(|rack| rack.nodes[0].clone())), nodes(failing));
        }
    }
}

#[test]
fn a_planned_node_that_is_off_fails_as_a_node_and_its_work_is_in_its_rack() {
    let plan = CablingPlan::of_snapshot(&hall().evidence());
    let plans = [("plan".into(), PlanSource { plan: plan.into(), error: None })].into();
    let mut site = hall();
    site.power_off("p1u2n3");
    let scheduled = Some(nodes("p[1-2]u[1-3]n[1-6]").into_iter().map(Into::into).collect());
    let plan = Site::default().plan_from(Evidence { plans, scheduled, ..site.evidence() });
    let findings = plan.findings();
    let signoff = plan.signoff(&findings, |_| false);
    let [rack, unplaced] = ["p1u2n1", "p1u2n3"]
        .map(|node| signoff.racks.iter().find(|it| it.nodes[0].as_str() == node).unwrap());
    assert_eq!(unplaced.verdicts[Aspect::Nodes as usize], Some(false));
    assert!(!signoff.work.is_empty() && signoff.work.iter().all(|task| task.rack == *rack.name));
}

#[test]
fn counters_are_signed_off_only_for_agents_that_say_they_watch_them() {
    for (watches, passes) in [(None, None), (Some(false), None), (Some(true), Some(true))] {
        let mut site = hall();
        install(&mut site, "p1u1n[1-6]");
        for node in nodes("p1u1n[1-6]") {
            let report = &mut agent(&mut site, node.as_str()).report;
            report.pci = Some(Default::default());
            report.monitoring = watches.map(|counters| Monitoring { counters }.into());
        }
        let plan = site.plan();
        let verdict = plan.signoff(&[], |_| true).racks[0].verdicts[Aspect::Counters as usize];
        assert_eq!(verdict, passes, "{watches:?}");
    }
}

#[test]
fn a_partial_dump_signs_off_no_rails() {
    for partial in [false, true] {
        let mut site = hall();
        site.cabling.partial = partial;
        assert_eq!(verdict(&mut site, Aspect::Rails), (!partial).then_some(true));
    }
}
