//! Slinky's ConfigMap and annotations, with pods made as its operator would.

use std::collections::BTreeMap;

use serde_json::json;
use topofleet_tests::{wait_for, wait_until};
use topofleet_topology::slurm;

use crate::{
    api::{self, text},
    site::{Site, wait_for_no_finding, wait_for_status},
};

const MAP: &str = "slurm-topology";

fn add_slurmd(site: &Site, name: &str, node: usize, pool: &str) {
    let pod = json!({
        "metadata": {"name": format!("worker-{name}"), "labels": {"app.kubernetes.io/name": "slurmd", "pool": pool}},
        "spec": {"nodeName": site.node(node), "hostname": name, "containers": [{"name": "slurmd", "image": "none"}]},
    });
    api::create(&site.within("pods"), &pod);
}

fn file(site: &Site, key: &str) -> Option<slurm::File> {
    let map = api::get(&site.within("configmaps"), MAP)?;
    Some(slurm::parse(map["data"][key].as_str()?).unwrap())
}

fn places(site: &Site, key: &str) -> BTreeMap<String, String> {
    let units = file(site, key).unwrap_or_default().units();
    units.into_iter().map(|(name, place)| (name.to_string(), place)).collect()
}

fn annotation(site: &Site, node: usize) -> String {
    text(&site.metadata(node)["annotations"]["topology.slinky.slurm.net/spec"])
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn the_file_has_the_pods_names_and_agrees_with_the_annotations() {
    let site = Site::new("pods", &["slinky"]);
    let maps = site.within("configmaps");
    api::create(&maps, &json!({"metadata": {"name": MAP}, "data": {"gres.conf": "theirs"}}));
    for (name, node, pool) in [("a-0", 0, "a"), ("a-1", 1, "a"), ("b-0", 4, "b")] {
        add_slurmd(&site, name, node, pool);
    }
    let mut aggregator =
        site.serve("labels.mode = 'off'\nslinky = { mode = 'write', format = 'tree' }");
    wait_for_status(&aggregator, "slinky: 3 slurmd pods");
    let tree = places(&site, "topology.yaml");
    assert_eq!(Vec::from_iter(tree.keys()), ["a-0", "a-1", "b-0"]);
    assert!(tree["a-0"] == tree["a-1"] && tree["a-0"] != tree["b-0"], "{tree:?}");
    assert_eq!([annotation(&site, 0), annotation(&site, 4)], [&*tree["a-0"], &*tree["b-0"]]);

    // A Node with no pod yet already names a leaf that the file has.
    let waiting = annotation(&site, 8);
    assert!(
        file(&site, "topology.yaml")
            .unwrap()
            .switches()
            .iter()
            .any(|it| waiting == format!("default:{}", it.name))
    );
    add_slurmd(&site, "b-1", 8, "b");
    wait_for("the new pod", || places(&site, "topology.yaml").get("b-1") == Some(&waiting));

    aggregator.process.terminate();
    let settings = "labels.mode = 'off'\nslinky = { mode = 'write', format = 'yaml', topologies = [\
                    { name = 'ib', cluster-default = true }, \
                    { name = 'nvl', plugin = 'block', pod-selector = { pool = 'a' } }] }";
    let mut aggregator = site.serve(settings);
    wait_for_status(&aggregator, "slinky: 4 slurmd pods");
    let yaml = places(&site, "topology.yaml");
    assert!(yaml["a-0"].contains(",nvl:") && !yaml["b-0"].contains("nvl:"), "{yaml:?}");
    assert_eq!([annotation(&site, 0), annotation(&site, 4)], [&*yaml["a-0"], &*yaml["b-0"]]);
    let kept = file(&site, "topology.yaml").unwrap().topologies.pop().unwrap();
    assert_eq!((&*kept.name, kept.body), ("default", slurm::Body::Flat));

    aggregator.process.terminate();
    site.remove(settings, &[]).success();
    assert_eq!(api::get(&maps, MAP).unwrap()["data"], json!({"gres.conf": "theirs"}));
    assert_eq!(annotation(&site, 0), "");
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn a_skeleton_keeps_a_block_that_nodes_lately_named() {
    let mut site = Site::new("bones", &["slinky"]);
    site.model.split_partition(0..1, 7);
    site.write_inputs();
    add_slurmd(&site, "a-0", 0, "a");
    let aggregator = site.serve(
        "labels.mode = 'off'\nslinky = { mode = 'write', format = 'block', contents = 'skeleton' }",
    );
    wait_for_status(&aggregator, "slinky: 1 slurmd pod");
    let old = annotation(&site, 0);
    assert!(old != annotation(&site, 1) && places(&site, "topology.yaml").is_empty());

    site.model.split_partition(0..1, topofleet_sim::model::DEFAULT_CLIQUE);
    site.write_inputs();
    wait_for("the tray to rejoin its rack", || annotation(&site, 0) == annotation(&site, 1));
    add_slurmd(&site, "a-1", 1, "a");
    wait_for_status(&aggregator, "slinky: 2 slurmd pods");
    assert!(
        file(&site, "topology.yaml")
            .unwrap()
            .blocks()
            .iter()
            .any(|it| old == format!("default:{}", it.name))
    );
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn a_file_that_would_not_fit_is_not_sent() {
    let site = Site::new("size", &["slinky"]);
    let maps = site.within("configmaps");
    api::create(
        &maps,
        &json!({"metadata": {"name": MAP}, "data": {"big": "x".repeat((1 << 20) - 20)}}),
    );
    let aggregator = site.serve("labels.mode = 'off'\nslinky.mode = 'write'");
    assert!(
        text(&aggregator.wait_for_finding("kubernetes-withheld")["message"]).contains("1048576")
    );
    assert_eq!(site.writes(), 0);

    api::patch(&maps, MAP, &json!({"data": {"big": null}}));
    wait_until("the file", || file(&site, "topology.yaml"));
    wait_for_no_finding(&aggregator, "kubernetes-withheld");
}

fn start_controller(site: &Site, map: &str) {
    let pod = json!({
        "metadata": {"name": "controller", "labels": {"app.kubernetes.io/name": "slurmctld"}},
        "spec": {
            "containers": [{"name": "slurmctld", "image": "none"}],
            "volumes": [{"name": "etc", "projected": {"sources": [{"configMap": {"name": map}}]}}],
        },
    });
    api::create(&site.within("pods"), &pod);
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn a_node_is_annotated_only_once_slurmctld_has_loaded_its_block() {
    let mut site = Site::new("loaded", &["slinky"]);
    let restart = |site: &Site| {
        api::delete(&site.within("pods"), "controller");
        start_controller(site, MAP);
        // A pod that is made in the same second as a write passes for having seen it.
        std::thread::sleep(std::time::Duration::from_secs(1));
    };
    start_controller(&site, "another");
    let aggregator = site.serve("labels.mode = 'off'\nslinky.mode = 'write'");
    let waits_for = |cause| {
        wait_for(cause, || {
            text(&aggregator.wait_for_finding("kubernetes-withheld")["message"]).contains(cause)
        });
    };
    waits_for("does not read topofleet's ConfigMap");
    assert!(
        annotation(&site, 0).is_empty()
            && !file(&site, "topology.yaml").unwrap().blocks().is_empty()
    );
    restart(&site);
    let rack =
        wait_until("the annotation", || Some(annotation(&site, 0)).filter(|it| !it.is_empty()));
    wait_for_no_finding(&aggregator, "kubernetes-withheld");

    site.model.split_partition(0..1, 7);
    site.write_inputs();
    waits_for("does not reload by itself");
    assert_eq!(annotation(&site, 0), rack);
    restart(&site);
    wait_for("the new block", || annotation(&site, 0) != rack);
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn a_freeze_keeps_the_file_of_another_release() {
    let site = Site::new("upgrade", &["slinky"]);
    add_slurmd(&site, "a-0", 0, "a");
    let settings =
        |format| format!("labels.mode = 'off'\nslinky = {{ mode = 'write', format = '{format}' }}");
    let mut aggregator = site.serve(&settings("tree"));
    wait_for_status(&aggregator, "slinky: 1 slurmd pod");
    aggregator.ask(["freeze", "--reason", "upgrade"]).success();
    aggregator.process.terminate();
    let database = rusqlite::Connection::open(aggregator.state_dir.join("topofleet.db")).unwrap();
    let age =
        "UPDATE singles SET value = json_remove(value, '$.frozen.release') WHERE name = 'controls'";
    assert_eq!(database.execute(age, []).unwrap(), 1);
    drop(database);

    let has_blocks = || !file(&site, "topology.yaml").unwrap().blocks().is_empty();
    let aggregator = site.serve(&settings("block"));
    wait_for_status(&aggregator, "the file stays until the freeze ends");
    assert!(!has_blocks());
    aggregator.ask(["resume"]).success();
    wait_for("the new file", has_blocks);
}
