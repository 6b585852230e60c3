//! An output that is aimed at a file which is none.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use topofleet_tests::{Aggregator, Site, command, finish, wait_for, write};

#[test]
fn no_output_replaces_an_input_or_the_state() {
    let site = Site::of_racks(2);
    let aggregator = site.serve_files();
    let run = |words: &str| {
        finish(command("topofleet").args(words.split(' ')).current_dir(site.folder()))
    };
    write(site.path("slurm.conf"), format!("NodeName={}\nInclude more.conf\n", site.hostlist()));
    write(site.path("more.conf"), "Include last.conf\n");
    write(site.path("last.conf"), "# nothing yet\n");
    write(site.path("other.conf"), "ClusterName=other\n");
    symlink("state", site.path("alias")).unwrap();
    run("backup copy --state-dir state").success();
    fs::rename(site.path("copy/topofleet.db"), site.path("saved")).unwrap();

    let inputs = "--config topofleet.toml --fabric fabric.txt --slurm-conf slurm.conf";
    for (file, cause) in [
        ("slurm.conf", "is an input"),
        ("./state/../fabric.txt", "is an input"),
        ("last.conf", "is an input"),
        ("topofleet.toml", "is an input"),
        ("other.conf", "is a slurm.conf"),
        ("saved", "is a database"),
        ("copy/trust/authority.pem", "is a private key"),
        ("state/topofleet.db", "aggregator's state"),
        ("alias/topofleet.db-wal", "aggregator's state"),
        ("state/trust/decisions.json", "aggregator's state"),
    ] {
        let before = fs::read(site.path(file)).unwrap();
        for words in [
            format!("render {inputs} --output {file}"),
            format!("validate {inputs} --state-dir state --publish tree={file}"),
        ] {
            let error = run(&words).refusal();
            assert!(error.contains(cause), "{words}: {error}");
        }
        assert!(fs::read(site.path(file)).unwrap() == before || file.ends_with("-wal"));
    }
    let error =
        run("validate --config topofleet.toml --state-dir new --publish tree=new/topofleet.db");
    assert!(error.refusal().contains("aggregator's state"));
    let export = aggregator.ask(["export", "--output", &site.file("state/last-commit")]);
    assert!(export.refusal().contains("aggregator's state"));
    run(&format!("render {inputs} --output state/topology.conf")).success();
}

#[test]
fn the_copy_of_a_private_file_is_private() {
    let site = Site::of_racks(2);
    for (name, mode) in [("tree", 0o600), ("block", 0o644)] {
        let own = format!("SwitchName=mine Nodes={}\n", site.hostlist());
        fs::set_permissions(write(site.path(name), own), Permissions::from_mode(mode)).unwrap();
    }
    site.serve_files();
    let mode = |name| fs::metadata(site.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["tree.before-topofleet", "block.before-topofleet"].map(mode), [0o600, 0o644]);
}

#[test]
fn a_published_file_keeps_to_its_revision_whatever_becomes_of_slurm_conf() {
    let site = Site::of_racks(2);
    let (conf, file) = (site.path("slurm.conf"), site.path("mine.conf"));
    write(&conf, format!("NodeName={}\n", site.hostlist()));
    let (fabric, publish) = (site.file("fabric.txt"), format!("tree={}", file.display()));
    let flags =
        ["--fabric", &fabric, "--slurm-conf", &site.file("slurm.conf"), "--publish", &publish];
    let mut aggregator = Aggregator::start(site.folder(), flags);
    wait_for("a file", || file.exists());
    let before = fs::read_to_string(&file).unwrap();
    aggregator.ask(["freeze"]).success();
    let more = format!("NodeName={},extra\n", site.hostlist());
    for text in [Some("NodeName=gb001-01\n"), Some(&more), None] {
        text.map_or_else(|| fs::remove_file(&conf), |text| fs::write(&conf, text)).unwrap();
        assert!(aggregator.process.terminate().success());
        fs::remove_file(&file).unwrap();
        aggregator.restart();
        wait_for("the file again", || file.exists());
        assert_eq!(fs::read_to_string(&file).unwrap(), before, "{text:?}");
        aggregator.settled();
        let export = aggregator.ask(["export"]).json();
        assert!(export["outputs"]["slurm-cluster"].is_object(), "the last good one is forgotten");
    }
}

#[test]
fn a_run_under_a_clock_that_was_ahead_stops_no_timer() {
    let site = Site::of_racks(2);
    let time = |change: &str| -> i64 {
        let sql = rusqlite::Connection::open(site.path("state/topofleet.db")).unwrap();
        let update = format!(
            "UPDATE singles SET value = CAST(value {change} AS TEXT) WHERE name = 'time' RETURNING value + 0"
        );
        sql.query_row(&update, [], |row| row.get(0)).unwrap()
    };
    let render = || {
        let words =
            ["render", "--fabric", &site.file("fabric.txt"), "--state-dir", &site.file("state")];
        finish(command("topofleet").args(words)).success();
    };
    render();
    let ahead = time("+ 31536000000");
    let mut cluster = site.cluster.clone();
    cluster.pull_cable(0, 1);
    write(site.path("fabric.txt"), cluster.ibnetdiscover());
    render();
    assert!(time("") < ahead);
}

#[test]
fn render_keeps_its_file_when_the_list_is_half_written() {
    let site = Site::of_racks(2);
    let render = |nodes: &str, more: &str| {
        write(site.path("list"), nodes);
        let words =
            format!("render --fabric fabric.txt --nodes @list --state-dir s --output out{more}");
        finish(command("topofleet").args(words.split(' ')).current_dir(site.folder()))
    };
    render(&site.hostlist(), "").success();
    assert!(render(site.name(0), "").refusal().contains("lost 5 of its 6"));
    for more in [" --approve", ""] {
        render(site.name(0), more).success();
    }
}
