//! The engine's ordinary work, against real slurmctld.

use std::fs;

use topofleet_common::DomainId;
use topofleet_tests::{wait_for, write};
use topofleet_topology::{Group, Severity, UNPLACED, slurm::Version};

use crate::{
    engine::{Engine, topology},
    lab::{Lab, Release, names},
    on,
};

pub const SITE_TREE: &str = "SwitchName=old1 Nodes=n[1-6]\nSwitchName=old2 Nodes=n[7-8]\nSwitchName=old Switches=old[1-2]\n";
pub const TREE: &str = "TopologyPlugin=topology/tree";
pub const RACKS: [&str; 2] = ["n[1-4]", "n[5-8]"];
pub const SWAPPED: [&str; 2] = ["n[1-3,8]", "n[4-7]"];
pub const SPLIT: [&str; 3] = ["n[1-3,8]", "n[4-5]", "n[6-7]"];

/// Eight nodes and a site's own tree, not yet started.
pub fn site(release: Release) -> Lab {
    let lab = Lab::new(release, "n[1-8]", TREE);
    write(lab.path("etc/topology.conf"), SITE_TREE);
    lab
}

pub fn running_site(release: Release) -> Lab {
    let lab = site(release);
    lab.start();
    lab
}

on!(a_change_reaches_slurm_and_nothing_else_reconfigures_it: v22_05, v24_11, newest);
fn a_change_reaches_slurm_and_nothing_else_reconfigures_it(release: Release) {
    let lab = running_site(release);
    let engine = Engine::linked(&lab, "");
    assert_eq!((engine.nodes().len(), &engine.nodes()[0].aliases), (8, &names("127.0.0.1")));
    engine.apply(&RACKS);
    engine.apply(&SWAPPED);
    assert!(lab.topology().contains("Nodes=n[1-3,8]"), "{}", lab.topology());
    assert_eq!(lab.read("etc/topology.conf.before-topofleet"), SITE_TREE);
    assert_eq!(lab.read("published/topology.conf.site"), SITE_TREE);

    engine.apply(&SWAPPED);
    drop(engine);
    let restarted = Engine::start(Engine::config(&lab, ""));
    restarted.apply(&SWAPPED);
    let reconfigures = if lab.version >= Version::MOVES_NODES { 1 } else { 2 };
    assert_eq!((lab.reconfigures(), restarted.status().findings), (reconfigures, Vec::new()));
}

on!(changes_are_batched_even_across_a_restart: v24_11);
fn changes_are_batched_even_across_a_restart(release: Release) {
    let lab = running_site(release);
    Engine::linked(&lab, "interval = '1h'").apply(&RACKS);
    let engine = Engine::start(Engine::config(&lab, "interval = '1h'"));
    engine.publish(&["n[1-2]", "n[3-8]"]);
    engine.publish(&SWAPPED);
    engine.wait_for_summary("revision 2 waits");
    assert_eq!((lab.reconfigures(), engine.status().applied), (1, None));

    let stamp = fs::File::open(lab.path("published/topology.conf.reconfigured"));
    stamp.and_then(|stamp| stamp.set_modified(std::time::UNIX_EPOCH)).expect("an older stamp");
    engine.wait_until_applied(2);
    assert_eq!(lab.reconfigures(), 2);
}

on!(a_freeze_keeps_the_file_of_another_release: v24_11);
fn a_freeze_keeps_the_file_of_another_release(release: Release) {
    let lab = running_site(release);
    Engine::linked(&lab, "").apply(&RACKS);
    let earlier = lab.read("etc/topology.conf") + "# As another release wrote it.\n";
    for name in ["published/topology.conf", "published/topology.conf.written"] {
        write(lab.path(name), &earlier);
    }
    let engine = Engine::start(Engine::config(&lab, ""));
    let of_format_1 = serde_json::from_str(r#"{"since": 0, "reason": "upgrade"}"#);
    engine.freeze.send_replace(of_format_1.expect("a freeze"));
    engine.apply(&RACKS);
    assert_eq!((lab.read("etc/topology.conf"), lab.reconfigures()), (earlier, 1));
    // As when a rollback had yet to be applied.
    engine.apply(&SWAPPED);
    assert!(lab.topology().contains("Nodes=n[1-3,8]"), "{}", lab.topology());
}

on!(domains_alone_are_enough_for_blocks: v24_11);
fn domains_alone_are_enough_for_blocks(release: Release) {
    let lab = Lab::new(release, "n[1-8]", "TopologyPlugin=topology/block");
    write(lab.path("etc/topology.conf"), "BlockName=all Nodes=n[1-8]\nBlockSizes=8\n");
    lab.start();
    let mut racks = topology(&RACKS);
    racks.groups =
        vec![Group { name: UNPLACED.into(), nodes: names("n[1-8]"), ..Group::default() }];
    racks.blocks.iter_mut().for_each(|block| block.domain = DomainId::from_label(&block.name));
    for place in racks.nodes.values_mut() {
        (place.group, place.domain) = (0, racks.blocks[place.block].domain.clone());
    }
    let engine = Engine::linked(&lab, "format = 'block'");
    engine.wait_until_applied(engine.publish_whole(racks));
    assert!(lab.topology().contains("Nodes=n[5-8] BlockSize=4"), "{}", lab.topology());
}

on!(a_dry_run_changes_nothing_and_says_what_would: v24_11);
fn a_dry_run_changes_nothing_and_says_what_would(release: Release) {
    let lab = running_site(release);
    let engine = Engine::linked(&lab, "apply = 'dry-run'\nhook = ['false']");
    engine.publish(&RACKS);
    engine.wait_for_summary("dry run: 2 nodes");
    assert!(lab.read("published/topology.conf.proposed").contains("leaf0 Nodes=n[1-4]"));
    assert_eq!((lab.read("etc/topology.conf").as_str(), lab.reconfigures()), (SITE_TREE, 0));
    assert!(engine.status().ok && engine.status().applied.is_none());
}

on!(a_node_leaves_an_older_slurm_without_stopping_it: v24_11);
fn a_node_leaves_an_older_slurm_without_stopping_it(release: Release) {
    let plugin = "TopologyPlugin=topology/block";
    let lab = Lab::new(release, "n[1-8]", plugin);
    write(lab.path("etc/topology.conf"), "BlockName=all Nodes=n[1-8]\nBlockSizes=8\n");
    lab.start();
    Engine::linked(&lab, "format = 'block'").apply(&RACKS);
    assert!(lab.topology().contains("Nodes=n[5-8] BlockSize=4"));

    let engine = Engine::start(Engine::config(&lab, "format = 'block'\nexclude = 'n8'"));
    engine.apply(&RACKS);
    assert!(lab.topology().contains("Nodes=n[5-7] BlockSize=3"));
    assert_eq!(engine.finding("slurm-blocks-reduced").severity, Severity::Warning);
    assert_eq!(engine.finding("slurm-nodes-left-out").nodes, names("n8"));

    // n7 goes without notice.
    lab.configure("n[1-6]", plugin);
    engine.wait_for_summary("for slurmctld's next start");
    assert_eq!(
        (engine.finding("slurm-conf-pending").nodes, lab.reconfigures()),
        (names("n[7-8]"), 2)
    );
    lab.restart();
    engine.apply(&RACKS);
    assert!(lab.topology().contains("Nodes=n[5-6] BlockSize=2"));
}

on!(every_node_that_slurm_knows_is_written: v22_05, newest);
fn every_node_that_slurm_knows_is_written(release: Release) {
    let lab = site(release);
    let hidden = "NodeName=later NodeAddr=127.0.0.1 State=FUTURE\n\
                  NodeName=cloud NodeAddr=127.0.0.1 NodeHostname=host9 State=CLOUD";
    lab.configure("n[1-8]", &format!("{TREE}\n{hidden}"));
    lab.start();
    let engine = Engine::linked(&lab, "");
    engine.apply(&["n[1-4]", "n[5-9]"]);
    let file = lab.read("etc/topology.conf");
    assert!(
        file.contains("unplaced Nodes=cloud,later") && file.contains("leaf1 Nodes=n[5-8]"),
        "{file}"
    );

    lab.configure("n[1-9]", &format!("{TREE}\n{hidden}"));
    lab.restart();
    wait_for("the new node", || engine.nodes().len() == 11);
    engine.apply(&["n[1-4]", "n[5-9]"]);
    assert!(lab.topology().contains("Nodes=n[5-9]"));
}

on!(yaml_is_taken_over_and_keeps_the_names_that_nodes_use: newest);
fn yaml_is_taken_over_and_keeps_the_names_that_nodes_use(release: Release) {
    let lab = site(release);
    let partition = "MaxNodeCount=20\nPartitionName=gpu Nodes=n[5-8]";
    lab.configure("n[1-8]", &format!("{TREE}\n{partition}"));
    lab.start();
    let engine = Engine::linked(
        &lab,
        "format = 'yaml'\n[[topologies]]\nname = 'ib'\nplugin = 'tree'\ncluster-default = true\n\
         [[topologies]]\nname = 'nvl'\nplugin = 'block'\npartition = 'gpu'\n\
         block-name = { pattern = '^(n)', format = '${1}-rack' }",
    );
    engine.apply(&["n[1-2]", "n[3-4]", "n[5-8]"]);
    let shown = lab.run("scontrol show topology nvl").success();
    assert_eq!(shown.trim(), "BlockName=n-rack BlockIndex=0 Nodes=n[5-8] BlockSize=4");

    lab.run("scontrol create NodeName=d1 NodeAddr=127.0.0.1 State=CLOUD Topology=ib:leaf2")
        .success();
    wait_for("the new node", || engine.nodes().len() == 9);
    engine.apply(&["n[1-8],d1"]);
    assert!(lab.read("etc/topology.yaml").contains("switch: \"leaf2\""));
    assert_eq!(engine.finding("slurm-node-overrides").nodes, names("d1"));
    lab.restart();
}

on!(a_hook_can_stand_in_for_the_link: v24_11);
fn a_hook_can_stand_in_for_the_link(release: Release) {
    let lab = running_site(release);
    let copy = format!("cp \"$TOPOFLEET_FILE\" {}", lab.path("etc").display());
    let engine = Engine::start(Engine::config(&lab, &format!("hook = ['sh', '-c', '{copy}']")));
    engine.apply(&RACKS);
    assert!(lab.topology().contains("leaf0") && !lab.path("etc/topology.conf").is_symlink());
    assert_eq!(lab.read("published/topology.conf.site"), SITE_TREE);
}

on!(a_site_with_no_topology_gets_the_file_before_the_plugin: v22_05, newest);
fn a_site_with_no_topology_gets_the_file_before_the_plugin(release: Release) {
    let lab = Lab::new(release, "n[1-8]", "");
    lab.start();
    let engine = Engine::linked(&lab, "");
    let number = engine.publish(&RACKS);
    engine.wait_for_summary("for slurmctld's next start");
    engine.finding("slurm-wrong-plugin");
    lab.configure("n[1-8]", TREE);
    lab.restart();
    engine.wait_until_applied(number);
    assert_eq!(lab.reconfigures(), 0);
}
