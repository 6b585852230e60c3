//! `render` and `check`, on files.

use std::fs::{self, File};

use topofleet_sim::Spec;
use topofleet_tests::{Finished, Site, command, finish, topofleet, write};

/// Runs in the site's folder, so that its files go by their names.
pub fn run(site: &Site, line: &str) -> Finished {
    finish(command("topofleet").args(line.split(' ')).current_dir(site.folder()))
}

#[test]
fn every_format_shows_the_nodes() {
    let site = Site::of_racks(2);
    for format in ["tree", "block", "yaml", "imex", "labels", "json", "dot", "svg"] {
        let inputs = "--ibnetdiscover fabric.txt --domains domains.txt --slurm-version 26.05";
        let text = run(&site, &format!("render {inputs} --format {format}")).success();
        assert!(text.contains("gb002"), "{format}: {text}");
    }
    let mut piped = command("topofleet");
    piped
        .args(["render", "--ibnetdiscover", "-"])
        .stdin(File::open(site.path("fabric.txt")).unwrap());
    assert_eq!(
        finish(&mut piped).success(),
        run(&site, "render --ibnetdiscover fabric.txt").success()
    );
}

#[test]
fn reports_or_a_name_map_name_what_a_dump_does_not() {
    let site = Site::of_racks(2).anonymous();
    assert!(run(&site, "render --ibnetdiscover fabric.txt").refusal().contains("name no host"));
    let reports =
        site.cluster.reports().map(|report| serde_json::to_string(&report).unwrap() + "\n");
    write(site.path("reports.jsonl"), reports.collect::<String>());
    let names = site.cluster.nodes.iter().flat_map(|node| {
        let adapters = node.adapters.iter().enumerate();
        adapters.map(|(rail, adapter)| format!("{} \"{} mlx5_{rail}\"\n", adapter.guid, node.name))
    });
    write(site.path("names.txt"), names.collect::<String>());
    for input in ["--reports reports.jsonl", "--node-name-map names.txt"] {
        run(&site, &format!("render --ibnetdiscover fabric.txt {input} --output tree")).success();
        assert_eq!(site.published("tree"), Some(site.cluster.true_groups()));
        fs::remove_file(site.path("tree")).unwrap();
    }
}

#[test]
fn a_name_map_that_matches_nothing_is_named() {
    let site = Site::of_racks(2);
    let inputs = "--fabric fabric.txt --node-name-map names.txt";
    write(site.path("names.txt"), "0x1234 \"elsewhere mlx5_0\"\n");
    assert!(run(&site, &format!("render {inputs}")).stderr.contains("the name map has 1 GUID"));
    let checked = run(&site, &format!("check {inputs}"));
    assert!(checked.code == Some(1) && checked.stdout.contains("unknown-name"), "{checked:?}");
    write(site.path("names.txt"), format!("{} \"leaf\"\n", site.cluster.switches[0].guid));
    assert!(!run(&site, &format!("check {inputs}")).stdout.contains("name map"));
}

#[test]
fn bad_input_gets_one_line_and_loses_nothing() {
    let site = Site::of_racks(2);
    let dump = site.cluster.ibnetdiscover();
    write(site.path("cut.txt"), &dump[..dump[..dump.len() * 9 / 10].rfind("\n\n").unwrap()]);
    write(site.path("tree"), "mine");
    for (inputs, cause) in [
        ("--ibnetdiscover absent.txt", "reading absent.txt: No such file"),
        ("--ibnetdiscover cut.txt", "reading cut.txt"),
        ("--ibnetdiscover .", "reading ."),
        ("--ibnetdiscover fabric.txt --domains fabric.txt", "two kinds of input"),
        ("--ibnetdiscover fabric.txt --nodes n[1-", "reading --nodes"),
        ("--ibnetdiscover fabric.txt --nodes @absent", "reading absent: No such file"),
        ("--ibnetdiscover fabric.txt --seed domains.txt", "domains.txt"),
        ("--ibnetdiscover fabric.txt --nodes other[1-2]", "locate none of the 2 nodes"),
        ("--nodes gb001-01", "nothing to read"),
    ] {
        let error =
            run(&site, &format!("render {inputs} --state-dir state --output tree")).refusal();
        assert!(error.contains(cause) && error.lines().count() == 1, "{inputs}: {error}");
    }
    assert!(run(&site, "render --evidence domains.txt").refusal().contains("topofleet export"));
    assert_eq!(fs::read_to_string(site.path("tree")).unwrap(), "mine");
    assert!(
        run(&site, "render --ibnetdiscover cut.txt --allow-partial").success().contains("gb001")
    );
}

#[test]
fn check_exits_one_on_a_fault_and_writes_nothing() {
    let mut site = Site::of_racks(3);
    run(&site, "check --ibnetdiscover fabric.txt --state-dir state").success();
    assert!(!site.path("state").exists());
    site.cluster.pull_cable(4, 1);
    site.write_dump();
    for form in ["", " --csv", " --json"] {
        let checked = run(&site, &format!("check --ibnetdiscover fabric.txt{form}"));
        assert_eq!(checked.code, Some(1));
        assert!(checked.stdout.contains("missing-link") && checked.stdout.contains("gb002-02"));
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    let check = ["check", "--ibnetdiscover", &site.file("fabric.txt")];
    let failed = command("topofleet").args(check).stdout(full).output().unwrap();
    assert_eq!(failed.status.code(), Some(2), "a report that was lost must not pass for a verdict");
}

#[test]
fn a_ledger_keeps_a_node_until_it_is_forgotten() {
    let mut site = Site::of_racks(2);
    let render = "render --ibnetdiscover fabric.txt --state-dir state";
    let whole = run(&site, render).success();
    site.cluster.nodes[5].powered = false;
    site.write_dump();
    assert_eq!(run(&site, render).success(), whole);

    assert!(run(&site, "forget gb002-09 --state-dir state").refusal().contains("gb002-09"));
    run(&site, "forget gb002-03 --state-dir state").success();
    assert_eq!(run(&site, render).success(), whole.replace("gb002-[01-03]", "gb002-[01-02]"));
}

#[test]
fn repack_puts_a_late_rack_in_its_place() {
    let site = Site::of_racks(3);
    let render = "render --ibnetdiscover fabric.txt --domains domains.txt --format block --slurm-version 26.05";
    let fresh = run(&site, render).success();
    run(&site, &format!("{render} --state-dir state --nodes gb00[2-3]-[01-03]")).success();
    assert_ne!(run(&site, &format!("{render} --state-dir state")).success(), fresh);
    run(&site, "repack --state-dir state").success();
    assert_eq!(run(&site, &format!("{render} --state-dir state")).success(), fresh);
}

#[test]
fn a_mass_move_is_held_until_it_is_approved_either_way() {
    let mut site = Site::new(Spec { rails: Some(2), ..Spec::gb200(144) });
    let render = |site: &Site, more: &str| {
        run(site, &format!("render --ibnetdiscover fabric.txt --state-dir {more}"))
    };
    let before = render(&site, "a").success();
    render(&site, "b").success();
    for node in (0..144).filter(|node| node % 18 < 6) {
        site.cluster.recable(node, (node / 18 + 1) % 8);
    }
    site.write_dump();
    let held = render(&site, "a");
    assert!(held.stderr.contains("48 nodes") && held.stdout == before, "{held:?}");

    let after = render(&site, "a --approve --output tree");
    assert_eq!(
        (after.stderr.as_str(), site.published("tree")),
        ("", Some(site.cluster.true_groups()))
    );
    run(&site, "approve --state-dir b").success();
    assert_eq!(render(&site, "b").success(), fs::read_to_string(site.path("tree")).unwrap());
}

#[test]
fn a_site_s_names_carry_over_and_flags_win_over_the_configuration() {
    let site = Site::of_racks(2);
    let old = "SwitchName=east Nodes=gb001-[01-03]\nSwitchName=west Nodes=gb002-[01-03]\nSwitchName=top Switches=east,west\n";
    write(site.path("old.conf"), old);
    site.configure(
        "[inputs]\nibnetdiscover = ['fabric.txt']\nnodes = 'gb001-01'\nseed = 'old.conf'",
    );
    let text = run(&site, &format!("render --config topofleet.toml --nodes {}", site.hostlist()))
        .success();
    assert!(old.lines().all(|line| text.contains(line)), "{text}");
}

#[test]
fn a_daemon_s_ledger_is_only_read() {
    let mut site = Site::of_racks(2);
    let aggregator = site.serve_files();
    let state = site.file("state");
    site.cluster.recable(0, 1);
    let moved = write(site.path("moved.txt"), site.cluster.ibnetdiscover());
    let render = ["render", "--ibnetdiscover", moved.to_str().unwrap(), "--state-dir", &state];
    let ledger = || {
        topofleet::store::Store::read_only(&aggregator.state_dir).unwrap().load().unwrap().ledger
    };
    let before = ledger();
    let rendered = topofleet(render);
    assert!(rendered.code == Some(0) && rendered.stderr.contains("only read"), "{rendered:?}");
    assert!(topofleet(render.iter().chain(&["--approve"])).refusal().contains("--approve needs"));
    assert_eq!(ledger(), before);
}
