//! The metrics, what is built on them, and the offline pictures, before their real readers.

use std::{fs::File, path::Path, process::Command};

use serde_json::{Value, json};
use topofleet_sim::Spec;
use topofleet_tests::{finish, topofleet, write};

use crate::site::Site;

const ALERTS: &str = include_str!("../../../packaging/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../packaging/monitoring/dashboard.json");

fn faulty_site() -> Site {
    let mut cluster = Spec::gb200(72).pods_of(2).build();
    cluster.switches[0].name = "</title>&\\N<a>".into();
    cluster.slow_cable(0, 0);
    let site = Site::with(cluster, "");
    site.server.wait_for_finding("slow-link");
    site
}

fn run(program: &str, arguments: &[&str], input: &Path) -> String {
    let input = File::open(input).expect("a readable file");
    finish(Command::new(program).args(arguments).stdin(input)).success()
}

#[test]
fn the_rules_and_the_dashboard_use_only_metrics_that_exist() {
    let site = faulty_site();
    let (_, metrics) = site.server.get("/metrics").unwrap();
    let words =
        [ALERTS, DASHBOARD].map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let used: Vec<_> =
        words.into_iter().flatten().filter(|w| w.starts_with("topofleet_")).collect();
    assert!(used.len() > 20);
    for name in used {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name} is not a metric");
    }
    assert!(metrics.contains("topofleet_findings{kind=\"slow-link\",severity=\"warning\"} 1\n"));
    assert!(!metrics.contains("gb001") && !metrics.contains("LEAF"), "{metrics}");
}

#[test]
#[ignore = "needs promtool: tests/peers/operator/run"]
fn promtool_accepts_the_metrics_and_every_query_of_the_dashboard() {
    let site = faulty_site();
    let metrics = write(site.path("metrics"), site.server.get("/metrics").unwrap().1);
    run("promtool", &["check", "metrics"], &metrics);

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(at, query): (usize, &Value)| {
        let expr = query["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({"record": format!("query{at}"), "expr": expr})
    };
    let rules: Vec<_> = queries.enumerate().map(rule).collect();
    let expected = format!("{} rules found", rules.len());
    let file = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    let file = write(site.path("queries.yaml"), file.to_string());
    assert!(
        run("promtool", &["check", "rules", file.to_str().unwrap()], &file).contains(&expected)
    );
}

#[test]
#[ignore = "needs Graphviz and xmllint: tests/peers/operator/run"]
fn the_pictures_parse_and_show_every_node() {
    let site = faulty_site();
    let export = write(site.path("evidence.json"), site.say("export"));
    let picture = |format| {
        let render = ["render", "--evidence", export.to_str().unwrap(), "--format", format];
        write(site.path(format), topofleet(render).success())
    };
    let titles = "count(//*[local-name()='title'][starts-with(., 'gb00')])";
    assert_eq!(run("xmllint", &["--xpath", titles, "-"], &picture("svg")).trim(), "72");
    assert!(site.read("svg").contains("<title>gb001-01: "), "the fault is not drawn");
    let layout = run("dot", &["-Tplain"], &picture("dot"));
    assert!(
        layout.contains("gb004-[01-18]") && layout.contains("slow-link\\ngb001-01"),
        "{layout}"
    );
}
