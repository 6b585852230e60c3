//! The replies that the web page reads. `tests/peers/browser` tries the page itself.

use serde_json::{Value, json};
use topofleet_sim::{Cluster, Spec, model::Link, servers::netq_graph};
use topofleet_tests::{Aggregator, wait_for, write};

use crate::site::Site;

fn get(site: &Site, route: &str) -> Value {
    site.http(&format!("GET /page/{}", route.replace(' ', "%20")), &[], "").json()
}

#[test]
fn every_file_of_the_page_is_served() {
    let site = Site::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../aggregator/src/api/page/web");
    for file in std::fs::read_dir(folder).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let code = if name == "index.html" || name.ends_with(".d.ts") { 404 } else { 200 };
        assert_eq!(site.http(&format!("GET /page/{name}"), &[], "").code, code, "{name}");
    }
}

#[test]
fn each_part_and_each_search_leads_to_the_nodes_that_depend_on_it() {
    let mut site = Site::new();
    site.change(|cluster| {
        cluster.pull_cable(42, 2);
        cluster.split_partition(63..72, 7);
        cluster.trunks[0].link = Link::Pulled;
    });
    site.server.wait_for_finding("missing-uplink");
    let dead = site.server.wait_for_finding("missing-link");
    wait_for("the split", || get(&site, "domain?name=gb004")["split_from"] == json!(["gb004-7"]));
    let adapter = site.cluster.nodes[42].adapters[2].guid;
    let (rack, connected) = ("gb003-[01-18]", "gb003-[01-06,08-18]");
    for (route, hostlist) in [
        ("group?name=pod02-spine", "gb003-[01-18],gb004-[01-18]"),
        ("domain?name=gb004-7", "gb004-[10-18]"),
        ("cable?name=SU003-LEAF2&port=7", "gb003-07"),
        ("cable?name=SU003-LEAF2&port=19", rack),
        ("search?name=SU003-LEAF2", connected),
        ("search?name=SU003-LEAF[0-1]", rack),
        ("search?name=su003-leaf2 port 7", "gb003-07"),
        ("search?name=GB001-[17-20]", "gb001-[17-18]"),
        (&format!("search?name={adapter}"), "gb003-07"),
        ("search?name=domain-short", "gb004-[01-18]"),
        ("search?name=missing-", "gb001-[01-18],gb003-07"),
    ] {
        assert_eq!(get(&site, route)["hostlist"], hostlist, "{route}");
    }
    assert_eq!(
        get(&site, "search?name=gb001-[17-20]")["remark"],
        "Nothing is called gb001-[19-20]."
    );
    let pasted = get(&site, "search?name=gb003-07 has 3");
    assert_eq!((&pasted["remark"], &pasted["findings"]["total"]), (&Value::Null, &json!(1)));
    assert_eq!(site.say("nodes --finding domain-short --hostlist"), "gb004-[01-18]\n");

    let port = &site.json("node gb003-07")["ports"][2];
    assert_eq!(port["expected"], json!({"device": "SU003-LEAF2", "port": "7"}));
    assert_eq!((&port["switch"], &port["findings"]), (&Value::Null, &json!([dead["id"]])));
    assert!(site.say("node gb003-07").contains("SU003-LEAF2  7     no link"));
    let cables = site.json("switch SU001-LEAF0")["cables"].clone();
    let down = Vec::from_iter(cables.as_array().unwrap().iter().filter(|it| it["up"] == false));
    assert_eq!((down.len(), &down[0]["leads"]), (1, &"up".into()));
    wait_for("the cable's history", || {
        get(&site, "history/cable?name=gb003-07&port=mlx5_2")["findings"][0]["id"] == dead["id"]
    });
    assert_eq!(get(&site, "history/cable?name=gb003-07&port=mlx5_1")["findings"], json!([]));
    let last_move = |domain: &str| {
        get(&site, &format!("history/domain?name={domain}"))["revisions"][0]["diff"]["moves"][0]
            .clone()
    };
    wait_for("the split in the history of the piece that kept the name", || {
        last_move("gb004")["hostlist"] == "gb004-[10-18]"
    });
    assert_eq!(last_move("gb003"), Value::Null);
}

#[test]
fn a_dead_cable_that_a_switch_showed_before_the_agent_did_has_one_row() {
    let (folder, mut cluster) = (tempfile::tempdir().unwrap(), Spec::spectrum_x(72).build());
    let [netq, reports, config] = ["netq.json", "reports.jsonl", "topofleet.toml"]
        .map(|name| folder.path().join(name).display().to_string());
    let show = |cluster: &Cluster, agents: usize| {
        let lines = cluster.reports().take(agents);
        let lines = lines.map(|report| serde_json::to_string(&report).unwrap() + "\n");
        write(&reports, lines.collect::<String>());
        write(&netq, netq_graph(&cluster.cabling()).to_string());
    };
    show(&cluster, 1);
    write(&config, "sweep.enabled = false\nsettle.quiet = '1s'\nsettle.probe-wait = '0s'\n");
    let flags =
        ["--config", config.as_str(), "--netq", netq.as_str(), "--reports", reports.as_str()];
    let server = Aggregator::start(folder.path(), flags);
    let get = |route: &str| serde_json::from_str::<Value>(&server.get(route).unwrap().1).unwrap();
    let ports = || get("/api/v1/nodes/spx003-07")["ports"].clone();
    wait_for("the switch's word", || ports()[2]["device"] == "enp44s0np0");
    show(&cluster, 72);
    wait_for("the agent's word", || ports()[2]["device"] == "mlx5_2");

    cluster.pull_cable(42, 2);
    show(&cluster, 72);
    wait_for("the dead cable's far end", || ports()[2]["expected"].is_object());
    let dead = server.wait_for_finding("missing-link");
    let ports = ports();
    assert_eq!(ports.as_array().unwrap().len(), 4, "{ports}");
    assert_eq!(ports[2]["expected"], json!({"device": "su003-leaf2", "port": "swp7"}));
    assert!(ports[2]["findings"].as_array().unwrap().contains(&dead["id"]));
    for name in ["mlx5_2", "enp44s0np0"] {
        let cable = get(&format!("/page/cable?name=spx003-07&port={name}"));
        assert_eq!(cable["findings"]["findings"][0]["id"], dead["id"], "{name}");
    }
}
