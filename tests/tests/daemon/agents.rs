//! From real agents to a published file.

use std::{fs, time::Duration};

use topofleet_common::ClusterUuid;
use topofleet_sim::model::DEFAULT_CLIQUE;
use topofleet_tests::{Signal, Site, wait_for};

#[test]
fn agents_enrol_report_a_change_and_outlast_a_restart_of_each_side() {
    let mut site = Site::of_racks(2).anonymous();
    let mut aggregator = site.serve();
    let mut agents = site.agents(&aggregator);

    site.cluster.split_partition([0], 7);
    site.write_node(0);
    agents[0].signal(Signal::SIGHUP);
    site.wait_for_truth();
    let (revision, before) = (aggregator.settled(), site.outputs());

    // With every agent gone, only the database can say where the nodes are.
    agents.clear();
    aggregator.process.kill();
    let text = fs::read_to_string(site.path("block")).unwrap();
    aggregator.restart();
    assert_eq!((aggregator.settled(), site.outputs()), (revision, before));
    fs::remove_file(site.path("block")).unwrap();
    aggregator.restart();
    assert_eq!(aggregator.settled(), revision);
    assert_eq!(fs::read_to_string(site.path("block")).unwrap(), text);

    site.cluster.split_partition([0], DEFAULT_CLIQUE);
    let mut agents = site.agents(&aggregator);
    aggregator.restart();
    site.cluster.split_partition([5], 8);
    site.write_node(5);
    agents[5].signal(Signal::SIGHUP);
    site.wait_for_truth();
}

#[test]
fn reports_that_say_nothing_new_cause_no_plan() {
    let mut site = Site::of_racks(1);
    let mut aggregator = site.serve();
    let mut agents = site.agents(&aggregator);
    assert!(aggregator.process.terminate().success());

    // Each agent sends every section again, and each file is read again.
    aggregator.restart();
    aggregator.wait_for_agents(3);
    aggregator.ask(["rescan"]).success();
    site.cluster.split_partition([0], 7);
    site.write_node(0);
    agents[0].signal(Signal::SIGHUP);
    site.wait_for_truth();
    aggregator.settled();
    assert_eq!(aggregator.metric("topofleet_plans_total"), Some(2.0), "the start, and the change");
}

#[test]
fn a_repartition_that_one_tray_notices_is_one_revision() {
    let mut site = Site::of_racks(1);
    site.configure("settle.probe-wait = '4s'");
    let aggregator = site.serve();
    let mut agents = site.agents(&aggregator);
    let before = aggregator.settled();

    site.cluster.split_partition([0, 1], 7);
    site.write_node(0);
    site.write_node(1);
    agents[0].signal(Signal::SIGHUP);
    site.wait_for_truth();
    assert_eq!(aggregator.settled(), before + 1);
    let history = aggregator.ask(["history", "--json"]).json();
    assert_eq!(history["revisions"][0]["cause"], "NVLink changed on gb001-[01-02]");
}

#[test]
fn the_first_publication_waits_for_most_nodes_or_for_approval() {
    let site = Site::of_racks(1).anonymous();
    let aggregator = site.serve();
    let _agent = site.agent(&aggregator, 0);
    wait_for("a hold", || aggregator.status()["withheld"] == "only 1 of 3 nodes are located");
    assert!(!site.path("tree").exists());
    assert_eq!(aggregator.get("/readyz").unwrap().0, 503);

    aggregator.ask(["approve"]).success();
    aggregator.settled();
    let tree = fs::read_to_string(site.path("tree")).unwrap();
    assert!(tree.contains("SwitchName=unplaced Nodes=gb001-[02-03]"), "{tree}");
    assert!(aggregator.ask(["approve"]).refusal().contains("nothing is waiting"));
}

#[test]
fn an_agent_that_stays_away_is_silent_after_the_grace_and_dropped_after_the_retention() {
    let site = Site::of_racks(1);
    let mut aggregator = site.serve();
    let mut agents = site.agents(&aggregator);
    let before = site.outputs();
    assert!(aggregator.process.terminate().success());
    agents.pop();

    let silent_since = |aggregator: &topofleet_tests::Aggregator| {
        let nodes = aggregator.ask(["nodes", "--json"]).json();
        nodes["nodes"][2]["agent"]["silent_since"].clone()
    };
    aggregator.restart();
    aggregator.settled();
    assert!(silent_since(&aggregator).is_null());

    site.configure("settle.restart-grace = '100ms'");
    aggregator.restart();
    aggregator.wait_for_agents(2);
    wait_for("the end of the grace", || !silent_since(&aggregator).is_null());

    site.configure("");
    aggregator.restart_after(Duration::from_secs(600));
    assert_eq!(
        aggregator.wait_for_finding("agent-silent")["nodes"],
        serde_json::json!(["gb001-03"])
    );
    assert_eq!(site.outputs(), before);

    aggregator.restart_after(Duration::from_secs(15 * 86_400));
    wait_for("its report to go", || aggregator.status()["agents"]["never_seen"] == 1);
}

#[test]
fn a_tray_that_leaves_its_domain_is_handed_to_the_hook_whose_failure_is_a_finding() {
    let mut site = Site::of_racks(1);
    let (drained, busy) = (site.file("drained"), site.file("busy"));
    fs::write(&busy, "").unwrap();
    let script =
        format!("echo $0 $TOPOFLEET_NODES >> {drained}; while test -e {busy}; do sleep 0.1; done");
    site.configure(&format!("hooks.left-domain = ['sh', '-c', '{script}', '{{nodes}}']"));
    let mut aggregator = site.serve();
    let mut agents = site.agents(&aggregator);
    let before = site.outputs();

    site.cluster.nodes[1].nvml.set_fabric(|fabric| fabric.cluster = ClusterUuid::default());
    site.write_node(1);
    agents[1].signal(Signal::SIGHUP);
    aggregator.wait_for_finding("nvlink-fault");
    assert!(site.outputs() == before && !site.path("drained").exists());

    aggregator.restart_after(Duration::from_secs(301));
    let has_run = |times| {
        fs::read_to_string(&drained).is_ok_and(|text| text == "gb001-02 gb001-02\n".repeat(times))
    };
    wait_for("the hook", || has_run(1));
    aggregator.restart();
    wait_for("the run that was cut short to be repeated", || has_run(2));
    fs::remove_file(&busy).unwrap();
    aggregator.process.wait_for_log("ran the left-domain hook");
    // That is logged before it is stored, and a command is answered only afterwards.
    aggregator.ask(["rescan"]).success();
    aggregator.restart();
    aggregator.settled();
    assert!(has_run(2));
    assert_eq!(site.published("block").unwrap().len(), 2);

    site.configure("hooks.left-domain = ['false']");
    site.cluster.nodes[2].nvml.set_fabric(|fabric| fabric.cluster = ClusterUuid::default());
    site.write_node(2);
    agents[2].signal(Signal::SIGHUP);
    let names_it = |finding: &serde_json::Value| finding["nodes"].to_string().contains("gb001-03");
    wait_for("its answer", || aggregator.findings("nvlink-fault").iter().any(names_it));
    aggregator.restart_after(Duration::from_secs(301));
    assert!(names_it(&aggregator.wait_for_finding("hook-failed")));
    aggregator.restart();
    assert!(names_it(&aggregator.wait_for_finding("hook-failed")));
    aggregator.ask(["rescan"]).success();
    assert!(aggregator.findings("hook-failed").is_empty());
}
