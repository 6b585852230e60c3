//! What changed, and the commands that steer it.

use std::ffi::OsStr;

use topofleet_sim::Spec;
use topofleet_tests::{Aggregator, topofleet, wait_for, write};

use crate::site::Site;

#[test]
fn a_change_can_be_held_back_explained_and_undone() {
    let mut site = Site::new();
    let first = site.read("block.conf");
    site.say("freeze --reason recabling");
    site.change(|cluster| cluster.split_partition(0..6, 7));
    wait_for("the pending change", || site.say("diff").contains("~ gb001-[01-06]: block"));
    assert!(site.server.ask(["status"]).stdout.contains("recabling"));
    assert_eq!(site.read("block.conf"), first);

    assert_eq!(site.say("resume"), "Resumed. Revision 2 is published.\n");
    wait_for("the new blocks", || site.read("block.conf") != first);
    let history = site.json("history");
    assert_eq!(history["revisions"][0]["diff"]["moves"][0]["hostlist"], "gb001-[01-06]");
    assert!(site.say("history").contains("6 nodes changed block"));
    assert_eq!(site.json("history --nodes gb004-01")["revisions"].as_array().unwrap().len(), 1);
    assert_eq!(site.json("diff")["moves"], history["revisions"][0]["diff"]["moves"]);
    assert_eq!(site.server.ask(["diff", "1", "2", "--exit-code"]).code, Some(1));

    assert!(site.say("rollback").contains("Revision 3"));
    wait_for("the old blocks", || site.read("block.conf") == first);
    assert!(site.say("diff 1 3 --exit-code").contains("same grouping"));
    assert!(site.json("status")["frozen"].is_object());
}

#[test]
fn a_mass_move_is_shown_before_it_is_approved() {
    let mut site = Site::with(Spec::gb200(144).build(), "");
    let first = site.read("tree.conf");
    site.change(|cluster| {
        for node in (0..144).filter(|node| node % 36 < 6) {
            cluster.swap_nodes(node, node + 18);
        }
    });
    wait_for("the hold", || site.json("status")["hold"].is_object());
    assert_eq!(site.server.ask(["status"]).code, Some(1));
    assert_eq!(site.server.metric("topofleet_awaiting_approval"), Some(1.0));
    assert!(site.say("diff").contains("48 nodes changed leaf"));
    assert_eq!(site.read("tree.conf"), first);
    assert!(site.say("approve").contains("is published"));
    wait_for("the new tree", || site.read("tree.conf") != first);
    site.server.ask(["approve"]).refusal();
}

#[test]
fn an_export_carries_every_option_that_shapes_an_output() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    write(path("fabric.txt"), Spec::gb200(36).build().ibnetdiscover());
    write(path("slurm.conf"), "NodeName=gb00[1-2]-[01-18]\nPartitionName=a Nodes=gb001-[01-18]\n");
    let config = format!(
        "publish = ['yaml={}']
         inputs = {{ ibnetdiscover = [{:?}], slurm-conf = {:?} }}
         [slurm]
         version = '25.05'
         exclude = 'gb001-18'
         hook = ['/private/hook']
         block-name = {{ pattern = 'gb0*(.)', format = 'rack${{1}}' }}
         topologies = [
             {{ name = 'a', plugin = 'block', partition = 'a' }},
             {{ name = 'b', plugin = 'tree', nodes = 'gb002-[01-04]', cluster-default = true }},
         ]
         [kubernetes]
         kubeconfig = '/private/kubeconfig'
         keys.fabric = ['example.org/leaf']
         slinky = {{ mode = 'write', format = 'yaml', topologies = [{{ name = 'c' }}] }}",
        path("published"),
        path("fabric.txt"),
        path("slurm.conf")
    );
    let (config_file, export) = (path("topofleet.toml"), path("export.json"));
    write(&config_file, config);
    let server = Aggregator::start(folder.path(), ["--config", &config_file, "--block-sizes=4"]);
    server.settled();
    let exported = server.ask(["export"]).success();
    assert!(!exported.contains("/private"));
    write(&export, exported);

    let render = |format, from: [&str; 2]| {
        topofleet(["render", "--format", format].iter().chain(&from)).success()
    };
    let published = std::fs::read_to_string(path("published")).unwrap();
    assert!(published.contains("rack1") && published.contains("gb001-[01-17]"), "{published}");
    assert_eq!(render("yaml", ["--evidence", &export]), published);
    for format in ["labels", "manifests"] {
        let configured = render(format, ["--config", &config_file]);
        assert_eq!(render(format, ["--evidence", &export]), configured);
    }
    assert!(server.ask(["diff", &export, "--exit-code"]).success().contains("same grouping"));

    let mut of_0_1: serde_json::Value = server.ask(["export"]).json();
    let slinky = &mut of_0_1["outputs"]["kubernetes"]["slinky"];
    assert!(slinky.is_object());
    slinky["key"] = "topology.conf".into();
    write(&export, of_0_1.to_string());
    assert_eq!(render("yaml", ["--evidence", &export]), published);
}

#[test]
fn files_are_compared_by_grouping_and_by_cable_with_no_aggregator() {
    let (folder, mut cluster) = (tempfile::tempdir().unwrap(), Spec::gb200(36).build());
    let file = |name: &str, text: &str| write(folder.path().join(name), text);
    let diff = |old: &OsStr, new: &OsStr| topofleet(["diff".as_ref(), old, new]);
    let monday = file("monday.txt", &cluster.ibnetdiscover());
    cluster.pull_cable(2, 1);
    cluster.slow_cable(3, 0);
    let tuesday = file("tuesday.txt", &cluster.ibnetdiscover());

    let text = diff(monday.as_ref(), tuesday.as_ref()).success();
    assert!(text.contains("same grouping") && text.contains("2 cables changed"), "{text}");
    assert!(text.contains("- gb001-03 mlx5_1") && text.contains("4xNDR -> 2xNDR"), "{text}");

    let conf = "\u{feff}SwitchName=a Nodes=gb001-[01-17]\r\n\
                SwitchName=b Nodes=gb002-[01-18],gb001-18\r\nSwitchName=top\u{a0}Switches=a,b\r\n";
    let text = diff(file("topology.conf", conf).as_ref(), tuesday.as_ref()).success();
    assert!(
        text.contains("1 node changed leaf") && text.contains("~ gb001-18: leaf b ->"),
        "{text}"
    );

    let cut = file("cut.txt", &cluster.ibnetdiscover()[..3000]);
    assert!(diff(monday.as_ref(), cut.as_ref()).refusal().contains("cut.txt"));
}
