//! What an operator sees of a dry run.

use serde_json::json;
use topofleet_sim::Spec;
use topofleet_tests::wait_for;

use crate::site::Site;

#[test]
fn a_dry_run_shows_who_would_be_drained() {
    let mut site = Site::with(Spec::gb200(36).build(), "[quarantine]\nafter = '1s'");
    assert!(site.say("quarantine").contains("a dry run, for at most 1 node"));
    site.change(|cluster| [0, 20].into_iter().for_each(|node| cluster.slow_cable(node, 0)));
    let status = || site.server.ask(["status"]).stdout;
    wait_for("the dry run", || status().contains("would be drained: gb001-01\n"));
    wait_for("the limit", || status().contains("over the limit: gb002-03\n"));

    assert!(site.say("node gb001-01").contains("quarantine for slow-link: would be drained"));
    assert!(site.json("node gb001-02")["quarantine"].is_null());
    // The review after the one that opens a case says what keeps it open.
    wait_for("the obstacle", || site.json("node gb001-01")["quarantine"]["obstacle"].is_string());
    let listed = site.http("GET /api/v1/quarantine", &[], "").json();
    assert_eq!([&listed["apply"], &listed["max_nodes"]], [&json!("dry-run"), &json!(1)]);
    assert_eq!(listed["cases"][0], site.json("node gb001-01")["quarantine"]);
    assert_eq!(site.server.metric("topofleet_quarantine_nodes{state=\"would-drain\"}"), Some(1.0));
    assert_eq!(site.server.metric("topofleet_quarantine_on"), Some(0.0));

    site.change(|cluster| cluster.mend_cable(0, 0));
    wait_for("the time of the release", || site.say("quarantine").contains("release in 29 min"));
}
