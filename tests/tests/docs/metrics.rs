//! The reference of metrics, from what an aggregator serves.

use std::collections::BTreeSet;

use topofleet_tests::Site;

use crate::page;

#[test]
fn every_metric_is_listed() {
    // Labels show only in series, and some series need an agent or a finding.
    let mut site = Site::of_racks(2);
    site.cluster.slow_cable(1, 0);
    site.write_dump();
    let aggregator = site.serve_files();
    let _agent = site.agent(&aggregator, 0);
    aggregator.wait_for_agents(1);
    aggregator.settled();
    aggregator.wait_for_finding("slow-link");
    let (_, scrape) = aggregator.get("/metrics").unwrap();

    let rows = scrape.split("# HELP ").skip(1).map(|family| {
        let mut lines = family.lines();
        let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
        let (_, kind) = lines.next().unwrap().rsplit_once(' ').unwrap();
        let series = lines.next().unwrap_or_else(|| panic!("this site gives {name} no series"));
        let labels = series.split(['{', ',']).filter_map(|pair| pair.split_once("=\""));
        let labels = Vec::from_iter(labels.map(|(label, _)| format!("`{label}`"))).join(", ");
        [format!("`{name}`"), kind.into(), labels, help.into()]
    });
    let rows = BTreeSet::from_iter(rows);
    page::generate("metrics.md", |_| {
        page::table(["Metric", "Type", "Labels", "Meaning"], rows.clone())
    });
}
