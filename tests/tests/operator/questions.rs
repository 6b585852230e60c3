//! What was wrong last night, who is under this switch, and why was that job slow?

use std::time::SystemTime;

use serde_json::{Value, json};
use topofleet_common::Timestamp;
use topofleet_sim::{Cluster, model::Link};
use topofleet_tests::{wait_for, write};

use crate::site::Site;

fn switch(cluster: &Cluster, name: &str) -> usize {
    cluster.switches.iter().position(|one| one.name == name).expect("a switch")
}

fn set_uplinks(cluster: &mut Cluster, lower: &str, count: usize, link: Link) {
    let lower = switch(cluster, lower);
    let uplinks = cluster.trunks.iter_mut().filter(|trunk| trunk.ends[0].switch == lower);
    uplinks.take(count).for_each(|trunk| trunk.link = link);
}

/// To the millisecond, as `--since` takes it.
fn now() -> String {
    let Timestamp(milliseconds) = SystemTime::now().into();
    jiff::Timestamp::from_millisecond(milliseconds.cast_signed()).expect("a time").to_string()
}

fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().expect("a list").iter().map(|item| item[field].clone()).collect()
}

impl Site {
    fn events(&self, flags: &str) -> Vec<String> {
        let history = self.json(format!("history {flags}").trim());
        let events = history["findings"].as_array().expect("a list").iter();
        let sign = |event: &Value| if event["cleared"] == true { '-' } else { '+' };
        events.map(|it| format!("{}{}", sign(it), it["kind"].as_str().expect("a kind"))).collect()
    }

    pub fn flap(&mut self, node: usize) {
        self.change(|cluster| cluster.pull_cable(node, 1));
        self.server.wait_for_finding("missing-link");
        self.change(|cluster| cluster.mend_cable(node, 1));
        wait_for("the cable", || self.server.findings("missing-link").is_empty());
    }
}

#[test]
fn a_fault_above_a_rack_is_in_each_answer_about_its_nodes() {
    let mut site = Site::new();
    site.change(|cluster| set_uplinks(cluster, "SU002-LEAF1", 1, Link::Pulled));
    let finding = site.server.wait_for_finding("missing-uplink");
    assert_eq!(finding["uplinks"]["safe_to_pull"], true);
    assert!(site.say("findings").contains("% of its uplink bandwidth left"));
    let offline =
        ["check", "--fabric", site.path("fabric.txt").to_str().unwrap()].map(String::from);
    assert!(topofleet_tests::topofleet(offline).stdout.contains("Safe to pull"));

    let node = site.json("node gb002-07");
    assert_eq!((&node["health"], &node["findings"][0]["above"]), (&"ok".into(), &true.into()));
    assert_eq!(site.json("findings --nodes GB002-07")["findings"][0]["id"], finding["id"]);
    assert_eq!(site.events("--nodes gb002-07"), ["+missing-uplink"]);
    assert_eq!(site.say("findings --nodes gb001-07"), "No findings.\n");
    assert!(site.events("--nodes gb001-07").is_empty());

    site.change(|cluster| set_uplinks(cluster, "SU002-LEAF1", usize::MAX, Link::Pulled));
    wait_for("the rack", || site.say("nodes --health critical --hostlist") == "gb002-[01-18]\n");
    assert!(site.say("node gb002-07").starts_with("gb002-07: critical"));
    assert_eq!(each(&site.json("capacity")["domains"], "healthy"), [18, 0, 18, 18]);
}

#[test]
fn the_history_outlasts_a_crash_and_is_searched_by_time() {
    let (mut site, start) = (Site::new(), now());
    site.flap(20);
    let between = now();
    site.change(|cluster| cluster.slow_cable(0, 0));
    let slow = site.server.wait_for_finding("slow-link");
    // Unlike a cable's fault, this one is not in the stored evidence.
    std::fs::remove_file(site.path("reports.jsonl")).unwrap();
    let failed = site.server.wait_for_finding("source-failed");
    let log = site.server.process.log();
    assert!(log.contains("raised warning missing-link") && log.contains("cleared missing-link"));

    let before = site.json("history")["findings"].clone();
    site.server.restart();
    assert_eq!(site.server.wait_for_finding("slow-link")["since"], slow["since"]);
    assert_eq!(site.server.wait_for_finding("source-failed")["since"], failed["since"]);
    assert_eq!(site.json("history")["findings"], before);
    assert!(!site.server.process.log().contains("raised"));

    assert_eq!(site.events(&format!("--until {between}")), ["-missing-link", "+missing-link"]);
    assert_eq!(site.events(&format!("--since {between}")), ["+source-failed", "+slow-link"]);
    assert_eq!(site.events(&format!("--since {} --nodes gb001-01", now())), ["+slow-link"]);
    assert!(site.events(&format!("--until {start}")).is_empty());
    assert_eq!(site.json(&format!("history --since {between}"))["revisions"], json!([]));
    assert_eq!(site.events("--since 1h --limit 3"), site.events("")[..3]);
    assert_eq!(site.json("history --limit 3")["more"], true);
    assert!(site.server.ask(["history", "--since", "1day"]).stderr.contains("starts at"));
    assert!(site.server.ask(["history", "--since", "12"]).refusal().contains("such as 90m"));
    let backwards = site.server.ask(["history", "--since", "1h", "--until", "2h"]);
    assert!(backwards.refusal().contains("later than"));

    site.server.process.kill();
    site.change(|cluster| cluster.mend_cable(0, 0));
    site.server.restart();
    wait_for("both to have ended", || {
        site.events("").iter().filter(|it| it.starts_with('-')).count() == 3
    });
}

#[test]
fn offenders_are_ranked_and_replacements_are_kept() {
    let mut site = Site::new();
    [20, 40, 20].into_iter().for_each(|node| site.flap(node));
    let found = site.json("offenders");
    assert_eq!(each(&found["nodes"], "name"), ["gb002-03", "gb003-05"]);
    assert_eq!(each(&found["cables"], "faults"), [2, 1]);
    assert!(site.say("offenders").contains("gb002-03 mlx5_1 to SU002-LEAF1 3  2"));
    assert_eq!(each(&site.json("offenders --nodes gb003-05")["cables"], "faults"), [1]);

    site.change(|cluster| {
        cluster.replace_adapter(0, 2);
        (0..4).for_each(|rail| cluster.replace_adapter(1, rail));
        cluster.nodes[1].identity += 1 << 20;
        cluster.replace_switch(switch(cluster, "POD02-SPINE01"));
    });
    let parts = |site: &Site, nodes: &str| {
        each(&site.json(&format!("history --nodes {nodes}"))["replacements"], "part")
    };
    wait_for("all three", || parts(&site, "gb[001-004]-[01-18]").len() == 3);
    site.server.restart();
    site.server.settled();
    for (node, part) in [("gb001-01", "adapter"), ("gb001-02", "tray"), ("gb004-09", "switch")] {
        assert_eq!(parts(&site, node), [part]);
    }
    assert!(site.say("history").contains("adapter mlx5_2 of gb001-01 was replaced: 0x"));
}

#[test]
fn a_switch_is_shown_at_any_tier_and_when_it_is_dead() {
    let mut cluster = topofleet_sim::Spec::gb200(72).pods_of(2).build();
    let odd = switch(&cluster, "SU001-LEAF0");
    cluster.switches[odd].name = "row 1/a?b#c%".into();
    let mut site = Site::with(cluster, "");
    assert_eq!(site.say("switch pod02-spine01 --hostlist"), "gb003-[01-18],gb004-[01-18]\n");
    let shown = site.server.ask(["switch", "row 1/a?b#c%"]).success();
    assert!(shown.contains("gb001-[01-18] would lose 1 of 4 compute cables"), "{shown}");
    assert!(site.server.ask(["switch", "SU02-LEAF1"]).refusal().contains("mean SU002-LEAF1?"));

    let guid = site.json("switch SU002-LEAF1")["guid"].as_str().unwrap().to_owned();
    let cables = site.json("switch SU002-LEAF1")["cables"].clone();
    site.change(|cluster| {
        let leaf = switch(cluster, "SU002-LEAF1");
        cluster.switches[leaf].powered = false;
    });
    // The reports alone raise the finding. Only the dump shows it gone, which stores its uplinks.
    wait_for("the switch to be out of sight", || {
        let shown = site.json("switch SU002-LEAF1");
        shown["up"] == false && each(&shown["cables"], "up").len() == 36
    });
    site.server.restart();
    site.server.wait_for_finding("missing-switch");
    assert_eq!(site.say("nodes --switch SU002-LEAF1 --hostlist"), "gb002-[01-18]\n");
    let dead = site.json(&format!("switch {guid}"));
    assert_eq!((&dead["up"], &dead["hostlist"]), (&false.into(), &"gb002-[01-18]".into()));
    assert_eq!(each(&dead["cables"], "up"), [false; 36]);
    for field in ["port", "far", "leads"] {
        assert_eq!(each(&dead["cables"], field), each(&cables, field));
    }
    assert_eq!(each(&dead["findings"], "kind"), ["missing-switch"]);
}

#[test]
fn an_allocation_has_the_faults_of_its_time_on_its_nodes_and_paths_likeliest_first() {
    let mut site = Site::new();
    site.flap(0);
    site.change(|cluster| {
        set_uplinks(cluster, "SU001-LEAF1", 1, Link::Pulled);
        set_uplinks(cluster, "SU002-LEAF0", 1, Link::Slow);
        set_uplinks(cluster, "POD01-SPINE01", 1, Link::Slow);
        cluster.slow_cable(20, 2);
        cluster.slow_cable(50, 2);
    });
    wait_for("the faults", || site.server.findings("slow-link").len() == 4);
    let since = now();
    let ask = |nodes: &str| {
        let reply =
            site.http(&format!("GET /api/v1/allocation?nodes={nodes}&since={since}"), &[], "");
        let reply = reply.json();
        let faults = reply["faults"].as_array().unwrap().iter().map(|it| {
            let finding = &it["finding"];
            format!("{} {} {}", it["likelihood"], finding["kind"], finding["above"])
                .replace('"', "")
        });
        (faults.collect::<Vec<_>>(), reply)
    };
    let (faults, reply) = ask("gb001-[01-04],gb002-[01-04],stranger");
    // The stranger may be anywhere, so the pod's uplinks count too.
    assert_eq!((faults.len(), &reply["unplaced_hostlist"]), (4, &"stranger".into()));
    let (faults, reply) = ask("gb001-[01-04],GB002-[01-04]");
    assert_eq!(faults, ["high slow-link false", "high slow-link true", "low missing-uplink true"]);
    assert_eq!(reply["spans"][0], json!({"level": "rack", "spanned": 2, "fewest": 1}));
    assert_eq!(reply["spans"][2], json!({"level": "pod", "spanned": 1, "fewest": 1}));
    assert!(ask("gb001-[01-18]").0.is_empty());
    assert_eq!(ask("gb002-03").0, ["low slow-link false"]);
}

#[test]
fn a_fault_first_seen_after_an_allocation_ended_is_listed_apart() {
    let (mut site, since) = (Site::new(), now());
    let faults_are = |site: &Site, count| {
        wait_for("the faults", || site.server.findings("slow-link").len() == count);
    };
    site.change(|cluster| cluster.slow_cable(0, 2));
    faults_are(&site, 1);
    let route = format!("GET /api/v1/allocation?nodes=gb001-01,gb002-03&since={since}");
    wait_for("the history", || site.http(&route, &[], "").json()["total"] == 1);
    let route = format!("{route}&until={}", now());
    site.change(|cluster| cluster.slow_cable(20, 2));
    faults_are(&site, 2);
    let nodes = |list: &str| {
        let findings = Value::from(each(&site.http(&route, &[], "").json()[list], "finding"));
        each(&findings, "hostlist")
    };
    wait_for("the later fault", || nodes("seen_afterwards") == ["gb002-03"]);
    assert_eq!(nodes("faults"), ["gb001-01"]);
}

#[test]
fn an_allocation_says_when_faults_could_not_be_seen() {
    let (mut site, start) = (Site::new(), now());
    let gaps = |site: &Site, times: &str| {
        let reply = site.http(&format!("GET /api/v1/allocation?nodes=gb001-01&{times}"), &[], "");
        let why = each(&reply.json()["unwatched"], "why");
        Vec::from_iter(why.iter().map(|it| it.as_str().expect("a text").to_owned()))
    };
    let whole = format!("since={start}");
    let before = format!("{whole}&until={}", now());
    assert!(gaps(&site, &whole).is_empty());
    assert!(site.server.process.terminate().success());
    site.server.restart();
    site.server.restart();
    assert!(gaps(&site, &before).is_empty() && gaps(&site, "since=now").is_empty());
    std::fs::remove_file(site.path("reports.jsonl")).unwrap();
    site.server.wait_for_finding("source-failed");
    let found = gaps(&site, &whole);
    assert_eq!(found.len(), 3, "{found:?}");
    for (why, word) in found.iter().zip(["was stopped", "crashed", "reports.jsonl failed"]) {
        assert!(why.contains(word), "{found:?}");
    }
}

#[test]
fn a_job_that_is_completing_has_all_its_nodes_from_accounting() {
    let site = Site::new();
    let script = "case $0 in
        scontrol) printf 'JobId=7 JobName=a\\n JobState=COMPLETING NodeList=gb001-02'
                  echo ' StartTime=1700000000 EndTime=1700000100' ;;
        sacct) echo '7|FAILED|1700000000|1700000100|gb001-[01-04]' ;;
    esac";
    let config = format!("[slurm]\nscontrol = ['sh', '-c', {script:?}, 'scontrol']");
    let config = write(site.path("client.toml"), config);
    let job = site.server.ask(["job", "7", "--json", "--config", config.to_str().unwrap()]).json();
    assert_eq!(each(&job["runs"], "hostlist"), ["gb001-[01-04]"]);
}

#[test]
fn a_job_that_slurm_does_not_know_is_an_error_that_quotes_both_programs() {
    let site = Site::new();
    let config = "[slurm]\nscontrol = ['sh', '-c', 'echo no $0 here >&2; exit 1', 'scontrol']";
    let config = write(site.path("client.toml"), config);
    let error = site.server.ask(["job", "7", "--config", config.to_str().unwrap()]).refusal();
    assert!(error.contains("no scontrol here") && error.contains("no sacct here"), "{error}");
    assert!(site.server.ask(["job", "7,8"]).refusal().contains("is a number"));
    assert_eq!(site.http("GET /api/v1/jobs/7", &[], "").code, 401);
}
