//! `topofleet signoff`, from files and from a running aggregator.

use serde_json::{Value, json};
use topofleet_sim::{Cluster, Spec, model::Link};
use topofleet_tests::{Finished, topofleet, write};

use crate::site::Site;

fn hall() -> Cluster {
    Spec { spines_per_pod: Some(4), ..Spec::gb200(72) }.pods_of(2).build()
}

fn from_files(cluster: &Cluster, files: &[(&str, String)], form: &str) -> Finished {
    let folder = tempfile::tempdir().expect("a folder");
    let fabric = [("--fabric", cluster.ibnetdiscover())];
    let files = fabric.iter().chain(files);
    let files =
        files.flat_map(|(flag, text)| [flag.into(), write(folder.path().join(&flag[2..]), text)]);
    topofleet(
        ["signoff".into()].into_iter().chain(files).chain(form.split_whitespace().map(Into::into)),
    )
}

/// `RACK CHECK` for each check with this result.
fn checks(signoff: &Value, pass: Value) -> Vec<String> {
    let all = |value: &Value| value.as_array().cloned().expect("a list");
    let of_group = |group: Value| {
        let matching = all(&group["checks"]).into_iter().filter(|check| check["pass"] == pass);
        Vec::from_iter(
            matching.map(|it| format!("{} {}", group["name"], it["name"]).replace('"', "")),
        )
    };
    all(&signoff["groups"]).into_iter().flat_map(of_group).collect()
}

#[test]
fn a_sound_hall_passes_and_says_what_a_dump_cannot_show() {
    let run = from_files(&hall(), &[], "--json");
    let signoff = run.json();
    assert_eq!((run.code, &signoff["pass"], &signoff["work"]), (Some(0), &json!(true), &json!([])));
    assert_eq!(signoff["ready"].as_array().unwrap().len(), 72);
    let unchecked = ["gpus", "nvlink", "plan", "counters"].map(|it| format!("SU001-LEAF {it}"));
    assert_eq!(checks(&signoff, Value::Null)[..4], unchecked);
    assert!(
        from_files(&hall(), &[], "")
            .stdout
            .ends_with("PASS: 4 of 4 racks passed, 72 of 72 nodes ready\n")
    );
}

#[test]
fn faults_fail_their_racks_and_the_work_is_in_rack_order() {
    let mut cluster = hall();
    cluster.cross_cables((1, 0), (40, 2));
    cluster.slow_cable(9, 3);
    let leaf = cluster.leaf(3, 1);
    cluster.trunks.iter_mut().find(|it| it.ends[0].switch == leaf).unwrap().link = Link::Pulled;

    let run = from_files(&cluster, &[], "--json");
    let signoff = run.json();
    assert_eq!(run.code, Some(1));
    assert_eq!(
        checks(&signoff, json!(false)),
        ["SU001-LEAF rails", "SU003-LEAF rails", "SU004-LEAF uplinks"]
    );
    let expected = json!({"group": "SU004-LEAF", "tier": 0, "own": {"cables": 15, "gbps": 6000}, "peers": {"cables": 16, "gbps": 6400}});
    assert_eq!((&signoff["uplinks"][3], &signoff["uplinks"][4]["tier"]), (&expected, &json!(1)));
    let ready = from_files(&cluster, &[], "--hostlist").stdout;
    assert_eq!(ready, "gb001-[01,03-09,11-18],gb002-[01-18],gb003-[01-04,06-18]\n");

    let sheet = from_files(&cluster, &[], "--csv").stdout;
    let rows = sheet.lines().skip(1).map(|line| {
        let cells = Vec::from_iter(line.split("\",\""));
        [1, 2, 3, 4, 6, 7, 9, 10, 12].map(|at| cells[at]).join("|")
    });
    assert_eq!(
        Vec::from_iter(rows),
        [
            "SU001-LEAF|move|gb003-05|mlx5_2|SU001-LEAF0|2|SU003-LEAF2|5|3",
            "SU001-LEAF|repair|gb001-10|mlx5_3|SU001-LEAF3|10|||",
            "SU003-LEAF|move|gb001-02|mlx5_0|SU003-LEAF2|5|SU001-LEAF0|2|1",
            "SU004-LEAF|connect|SU004-LEAF1|19|||POD02-SPINE01|6|",
        ]
    );
}

#[test]
fn a_lost_core_cable_fails_a_pod_whose_nodes_stay_ready_until_it_is_cut_off() {
    let mut cluster = hall();
    let is_of_pod = |at: usize| {
        (cluster.spine(1, 0)..cluster.spine(2, 0)).contains(&cluster.trunks[at].ends[0].switch)
    };
    let uplinks = Vec::from_iter((0..cluster.trunks.len()).filter(|&at| is_of_pod(at)));
    for (pulled, ready) in [(1, 72), (uplinks.len(), 36)] {
        uplinks[..pulled].iter().for_each(|&at| cluster.trunks[at].link = Link::Pulled);
        let signoff = from_files(&cluster, &[], "--json").json();
        assert_eq!(checks(&signoff, json!(false)), ["SU003-LEAF uplinks", "SU004-LEAF uplinks"]);
        let counts = ["ready", "work"].map(|list| signoff[list].as_array().unwrap().len());
        assert_eq!(counts, [ready, pulled]);
    }
}

#[test]
fn a_tray_that_is_off_or_in_no_domain_fails_its_rack() {
    let mut cluster = hall();
    cluster.nodes[0].powered = false;
    let listed = cluster.nodes.iter().filter(|it| it.powered && it.name.as_str() != "gb002-07");
    let domains =
        listed.map(|it| format!("{}: {}, 1\n", it.name, it.nvml.domain().unwrap().cluster));
    let signoff = from_files(&cluster, &[("--domains", domains.collect())], "--json").json();
    assert_eq!(checks(&signoff, json!(false)), ["SU001-LEAF nvlink", "SU002-LEAF nvlink"]);
    assert_eq!(signoff["ready"].as_array().unwrap().len(), 70);
}

#[test]
fn a_plan_gives_the_work_its_racks_and_labels_and_its_text_stays_text() {
    let mut cluster = hall();
    cluster.cross_cables((0, 0), (1, 0));
    let row = |port| format!("=R<b>,{port},gb001-0{port},mlx5_0,=R<b>,40,SU001-LEAF0,1/1/{port}\n");
    let plan = [("--plan", format!("Rack,U,Name,HCA/Port,Rack,U,Name,Port\n{}{}", row(1), row(2)))];
    let signoff = from_files(&cluster, &plan, "--json").json();
    assert_eq!(checks(&signoff, json!(false)), ["SU001-LEAF plan"]);
    assert!(checks(&signoff, Value::Null).contains(&"SU002-LEAF plan".into()));

    let sheet = from_files(&cluster, &plan, "--csv").stdout;
    assert!(
        sheet.contains(r#""1","'=R<b>","move""#) && sheet.contains("panel 1/1/2, rack =R<b>, U40"),
        "{sheet}"
    );
    let page = from_files(&cluster, &plan, "--html").stdout;
    assert!(page.contains("Exchange with step 2"));
    assert!(page.contains("=R&lt;b&gt;") && !page.contains("=R<b>"), "{page}");

    cluster.pull_cable(0, 0);
    let signoff = from_files(&cluster, &plan, "--json").json();
    assert_eq!(checks(&signoff, json!(false)), ["SU001-LEAF rails", "SU001-LEAF plan"]);
}

#[test]
fn an_aggregator_adds_what_agents_know_and_a_silence_passes_nothing() {
    let mut site = Site::new();
    assert!(site.say("signoff").contains("PASS: 4 of 4"));
    site.change(|cluster| cluster.nodes[20].nvml.gpus.truncate(3));
    site.server.wait_for_finding("missing-gpu");
    site.say("silence --kind missing-gpu --for 1h --reason known");
    let run = site.server.ask(["signoff", "--json"]);
    let signoff = run.json();
    assert_eq!(
        (run.code, checks(&signoff, json!(false))),
        (Some(1), vec!["SU002-LEAF gpus".into()])
    );
    assert_eq!(
        (&signoff["work"][0]["action"], &signoff["work"][0]["rack"]),
        (&json!("attend"), &json!("SU002-LEAF"))
    );
    assert_eq!(site.http("GET /api/v1/signoff", &[], "").json()["groups"], signoff["groups"]);
}
