//! What the labels say, and whose they are.

use std::collections::BTreeSet;

use serde_json::json;
use topofleet_sim::Spec;
use topofleet_tests::{wait_for, wait_until};

use crate::{
    api::{self, NODES, text},
    site::{DOMAIN, LEAF, Site, long_names, small, wait_for_no_finding, wait_for_status},
};

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn only_differences_are_written() {
    let mut site = Site::without_nodes("diff", &["labels"], small());
    (1..12).for_each(|node| site.add_node(node));
    let mut aggregator = site.serve("");
    wait_for_status(&aggregator, "labels: 11 Nodes");
    site.expect_writes(11);
    assert_eq!(api::get(NODES, &site.node(0)), None, "the fabric has it, but Kubernetes does not");

    site.add_node(0);
    site.wait_for_labels();
    site.expect_writes(12);

    aggregator.process.terminate();
    aggregator.restart();
    wait_for_status(&aggregator, "labels: 12 Nodes");
    site.set_label(1, "team", Some("a"));
    site.set_label(2, LEAF, Some("wrong"));
    site.wait_for_labels();
    site.expect_writes(13);
    assert_eq!(site.label(1, "team").unwrap(), "a");

    site.model.recable(3, 2);
    site.write_inputs();
    site.wait_for_labels();
    site.expect_writes(14);
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn our_stale_labels_go_and_topographs_on_request() {
    let (site, old) = (Site::new("stale", &["labels"]), "network.topology.nvidia.com/leaf");
    site.set_label(0, old, Some("x"));
    site.set_label(0, "fabric.topograph.run/tier-5", Some("x"));
    let mut aggregator = site.serve("");
    site.wait_for_labels();
    assert_eq!(
        aggregator.wait_for_finding("kubernetes-stale-labels")["nodes"],
        json!([site.node(0)])
    );
    assert!(site.label(0, old).is_some());

    aggregator.process.terminate();
    let aggregator =
        site.serve("keys.fabric = ['example.org/leaf']\nlabels.remove-topograph-labels = true");
    let keys =
        |node| Vec::from_iter(site.metadata(node)["labels"].as_object().unwrap().keys().cloned());
    wait_for("the new keys", || {
        keys(0) == [DOMAIN, "example.org/leaf", "kubernetes.io/hostname", "site"]
    });
    wait_for_status(&aggregator, "labels: 12 Nodes");
    assert_eq!(site.partition("example.org/leaf"), long_names(site.model.true_groups()));

    site.set_label(1, "site", None);
    wait_for("a Node that is not selected to lose ours", || keys(1) == ["kubernetes.io/hostname"]);
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn a_label_can_be_the_source_of_domains() {
    let (mut site, clique) = (Site::new("clique", &["labels"]), "nvidia.com/gpu.clique");
    let publish = |site: &Site, node: usize| {
        site.set_label(
            node,
            clique,
            Some(&site.model.nodes[node].nvml.domain().unwrap().to_string()),
        );
    };
    (0..12).for_each(|node| publish(&site, node));
    let fabric = site.inputs()[..2].to_vec();
    let _aggregator =
        site.serve_from(site.folder.path(), fabric, &format!("domain-source-label = '{clique}'"));
    site.wait_for_labels();

    // A label that goes is no answer.
    site.set_label(11, clique, None);
    site.model.split_partition(0..2, 7);
    (0..2).for_each(|node| publish(&site, node));
    site.wait_for_labels();
    assert_eq!(site.label(0, DOMAIN), site.label(0, clique));
    assert_eq!(site.label(11, clique), None);
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn the_scheduler_packs_pods_into_one_domain() {
    let site = Site::without_nodes(
        "pack",
        &["labels"],
        Spec { nodes_per_unit: Some(8), nodes: 16, ..small() },
    );
    (0..16).for_each(|node| site.add_node(node));
    let _aggregator = site.serve("");
    site.wait_for_labels();

    // The guide's own example, with one pod more than a domain has nodes.
    let job = crate::manifests::example("Job", "podAffinity");
    let (pods, mut pod) = (site.within("pods"), job["spec"]["template"].clone());
    pod["spec"]["nodeSelector"] = json!({"site": site.name});
    for index in 0..5 {
        pod["metadata"]["name"] = json!(format!("worker-{index}"));
        api::create(&pods, &pod);
    }
    let hosts = wait_until("four pods to be bound and one refused", || {
        let pods = api::list(&pods, "");
        let hosts: BTreeSet<_> =
            pods.iter().filter_map(|pod| pod["spec"].get("nodeName")).map(text).collect();
        let refused =
            pods.iter().filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable");
        (hosts.len() >= 4 && hosts.len() + refused.count() == 5).then_some(hosts)
    });
    assert!(site.true_domains().contains(&hosts), "{hosts:?}");
}

#[test]
#[ignore = "needs an API server: tests/peers/kubernetes/run"]
fn a_node_that_cannot_be_written_stops_no_other() {
    let site = Site::new("veto", &["labels"]);
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"], "resourceNames": [site.node(0)]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "hands off"}]});
    api::create(policies, &json!({"metadata": {"name": "veto"}, "spec": policy}));
    let binding = json!({"metadata": {"name": "veto"}, "spec": {"policyName": "veto", "validationActions": ["Deny"]}});
    api::create(bindings, &binding);
    wait_for("the policy to take effect", || !api::may_patch(NODES, &site.node(0)));

    let aggregator = site.serve("");
    let finding = aggregator.wait_for_finding("kubernetes-refused");
    assert_eq!(finding["nodes"], json!([site.node(0)]));
    assert!(text(&finding["message"]).contains("hands off"), "{finding}");
    assert_eq!(site.partition(LEAF).iter().flatten().count(), 11);

    api::delete(bindings, "veto");
    site.wait_for_labels();
    wait_for_no_finding(&aggregator, "kubernetes-refused");
}
