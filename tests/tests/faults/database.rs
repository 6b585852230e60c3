//! A database that is damaged, lost, older or newer.

use std::{
    fs,
    path::Path,
    process::{Command, ExitCode},
};

use rusqlite::Connection;
use topofleet::store::{Store, damaged_copies};
use topofleet_tests::{Aggregator, Site, finish, topofleet, wait_for, write};

type Damage = fn(&Path);

fn edit(path: &Path, change: impl Fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).expect("a readable file");
    change(&mut bytes);
    fs::write(path, bytes).expect("a writable file");
}

fn sql(path: &Path, statements: &str) {
    Connection::open(path).and_then(|sql| sql.execute_batch(statements)).expect("valid SQL");
}

const DAMAGE: [(&str, Damage); 5] = [
    ("its header", |path| edit(path, |bytes| bytes[..100].fill(b'x'))),
    ("its pages", |path| edit(path, |bytes| bytes[4096..].fill(0xa5))),
    ("its end", |path| edit(path, |bytes| bytes.truncate(bytes.len() / 2))),
    ("a row", |path| sql(path, "UPDATE ledger SET value = '{' WHERE name = 'gb001-01'")),
    ("a table", |path| sql(path, "DROP TABLE agents")),
];

#[test]
fn a_damaged_database_is_reported_and_kept_and_changes_no_output() {
    // Without agents, a fresh start would know of no node at all.
    let mut site = Site::of_racks(1).anonymous();
    let mut aggregator = site.serve();
    drop(site.agents(&aggregator));
    let (database, before) = (site.path("state/topofleet.db"), site.outputs());

    for (what, damage) in DAMAGE {
        assert!(aggregator.process.terminate().success());
        damage(&database);
        let damaged = fs::read(&database).unwrap();
        aggregator.restart();
        aggregator.wait_for_finding("database-damaged");
        wait_for("a plan of the files", || {
            aggregator.status()["withheld"].as_str().is_none_or(|why| !why.starts_with("reading"))
        });
        aggregator.settled();
        assert_eq!(site.outputs(), before, "{what}");
        let copy = damaged_copies(&aggregator.state_dir).pop().unwrap();
        assert!(fs::read(&copy).unwrap() == damaged, "{what}");
        fs::remove_file(copy).unwrap();
    }

    site.configure("settle.restart-grace = '1s'");
    aggregator.restart();
    site.cluster.split_partition([0], 7);
    let _agents = site.agents(&aggregator);
    assert!(aggregator.findings("database-damaged").is_empty());
}

#[test]
fn damage_under_a_running_aggregator_is_mended_from_memory() {
    let mut site = Site::of_racks(2);
    site.configure("settle.restart-grace = '0s'");
    let mut aggregator = site.serve_files();
    sql(&site.path("state/topofleet.db"), "DROP TABLE ledger");
    site.cluster.recable(0, 1);
    site.write_dump();
    site.wait_for_truth();
    aggregator.wait_for_finding("database-damaged");
    let (revision, before) = (aggregator.settled(), site.outputs());

    aggregator.process.kill();
    for name in ["fabric.txt", "domains.txt"] {
        fs::remove_file(site.path(name)).unwrap();
    }
    aggregator.restart();
    assert_eq!((aggregator.settled(), site.outputs()), (revision, before));
    assert!(aggregator.status()["withheld"].is_null());
}

#[test]
fn stale_evidence_is_not_published_after_the_database_is_lost() {
    let mut site = Site::of_racks(1);
    let mut aggregator = site.serve_files();
    // Only the agent knows of this; the file of domains still has the old answer.
    site.cluster.split_partition([0], 7);
    let agent = site.agent(&aggregator, 0);
    site.wait_for_truth();
    let (revision, before) = (aggregator.settled(), site.outputs());
    assert!(aggregator.process.terminate().success());
    drop(agent);

    fs::remove_file(site.path("state/topofleet.db")).unwrap();
    aggregator.restart();
    aggregator.wait_for_finding("publication-withheld");
    assert_eq!((aggregator.settled(), &site.outputs()), (revision, &before));

    let _agent = site.agent(&aggregator, 0);
    wait_for("the agent's word", || aggregator.status()["withheld"].is_null());
    assert_eq!((aggregator.settled(), site.outputs()), (revision + 1, before));
}

#[test]
fn with_its_checkpoint_lost_too_nothing_is_published_until_approved() {
    let scribble: Damage = |path| edit(path, |bytes| bytes.fill(b'x'));
    let delete: Damage = |path| fs::remove_file(path).unwrap();
    for (lose, names) in [
        (scribble, &["topofleet.db", "checkpoint"][..]),
        (scribble, &["topofleet.db", "checkpoint", "last-commit"]),
        (delete, &["topofleet.db", "checkpoint"]),
    ] {
        let mut site = Site::of_racks(2);
        let mut aggregator = site.serve_files();
        let before = site.outputs();
        assert!(aggregator.process.terminate().success());
        names.iter().for_each(|name| lose(&aggregator.state_dir.join(name)));
        site.cluster.recable(0, 1);
        site.write_dump();

        for _ in ["at first", "with the damaged copy deleted"] {
            aggregator.restart();
            wait_for("the hold", || aggregator.status()["withheld"].to_string().contains("lost"));
            assert_eq!(site.outputs(), before, "{names:?}");
            damaged_copies(&aggregator.state_dir).iter().for_each(|copy| delete(copy));
        }
        aggregator.ask(["approve"]).success();
        site.wait_for_truth();
    }
}

#[test]
fn a_lost_or_damaged_log_brings_back_no_old_revision_and_ends_no_freeze() {
    let losses: [Damage; 3] = [
        |log| fs::remove_file(log).unwrap(),
        // Only the freeze is torn. What follows it is history, on which no output rests.
        |log| {
            edit(log, |bytes| {
                let freeze = bytes.windows(6).position(|word| word == b"\"work\"");
                bytes.truncate(freeze.expect("the freeze is in the log"));
            });
        },
        |log| edit(log, |bytes| bytes[40..100].fill(0xa5)),
    ];
    for lose in losses {
        let mut site = Site::of_racks(2);
        let mut aggregator = site.serve_files();
        assert!(aggregator.process.terminate().success());
        let old_checkpoint = fs::read(site.path("state/checkpoint")).unwrap();
        site.cluster.recable(0, 1);
        site.write_dump();
        aggregator.restart();
        site.wait_for_truth();
        let (revision, before) = (aggregator.settled(), site.outputs());
        aggregator.ask(["freeze", "--reason", "work"]).success();
        aggregator.process.kill();
        lose(&site.path("state/topofleet.db-wal"));
        write(site.path("state/checkpoint"), old_checkpoint);

        let backup = ["backup", &site.file("copy"), "--state-dir", &site.file("state")];
        assert!(topofleet(backup).refusal().contains("lacks its latest changes"));
        aggregator.restart();
        aggregator.wait_for_finding("database-damaged");
        wait_for("the hold", || aggregator.status()["withheld"].to_string().contains("lost"));
        assert_eq!(aggregator.status()["frozen"]["reason"], "work");
        aggregator.ask(["resume"]).success();
        assert_eq!(site.outputs(), before);
        aggregator.ask(["approve"]).success();
        assert_eq!((aggregator.settled(), site.outputs()), (revision + 1, before));
    }
}

#[test]
fn a_database_that_is_deleted_under_the_aggregator_is_reported_and_written_again() {
    for names in [&["topofleet.db"][..], &["topofleet.db-wal", "checkpoint", "last-commit", "lock"]]
    {
        let site = Site::of_racks(2);
        let mut aggregator = site.serve_files();
        let (revision, before) = (aggregator.settled(), site.outputs());
        wait_for("the checkpoint", || site.path("state/checkpoint").exists());
        names.iter().for_each(|name| fs::remove_file(aggregator.state_dir.join(name)).unwrap());
        aggregator.wait_for_finding("database-damaged");
        wait_for("the new database", || aggregator.settled() > revision);
        assert!(topofleet::store::is_served(&aggregator.state_dir));

        fs::remove_file(site.path("fabric.txt")).unwrap();
        aggregator.restart();
        assert_eq!((aggregator.settled(), site.outputs()), (revision + 1, before));
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_checked_and_backed_up() {
    let site = Site::of_racks(2);
    let mut aggregator = site.serve_files();
    aggregator.ask(["freeze"]).success();
    aggregator.process.kill();
    let copy = |to: &str, more: &str| {
        let script = format!("cp -R state {to} && {more} && chmod -R a+rX,a-w {to}");
        finish(Command::new("sh").args(["-c", &script]).current_dir(site.folder())).success();
    };
    copy("crashed", "true");
    copy("'no index?'", "rm no*/*-shm");
    aggregator.restart();
    assert!(aggregator.process.terminate().success());
    copy("stopped", "chmod a+rwx .");

    let run = |words: &[&str]| {
        let words = ["topofleet"].iter().chain(words).map(Into::into);
        let command = || {
            // Root could write anyway. This changes only the thread's user.
            nix::unistd::setfsuid(65534.into());
            topofleet::cli::main(words)
        };
        std::thread::scope(|scope| scope.spawn(command).join().unwrap())
    };
    for name in ["crashed", "no index?", "stopped"] {
        let (state, backup) = (site.file(name), site.file(&format!("{name}.copy")));
        assert_eq!(run(&["check", "--state-dir", &state]), ExitCode::SUCCESS, "{name}");
        assert_eq!(run(&["backup", &backup, "--state-dir", &state]), ExitCode::SUCCESS, "{name}");
        let stored = Store::read_only(backup.as_ref()).unwrap().load().unwrap();
        assert!(stored.controls.frozen.is_some(), "{name}");
    }
    finish(Command::new("chmod").args(["-R", "u+w"]).arg(site.folder())).success();
}

#[test]
fn a_newer_database_is_refused_untouched() {
    let site = Site::of_racks(1);
    let mut aggregator = site.serve_files();
    // As after a crash of a newer release, its last commit is still in the log.
    let database = site.path("state/topofleet.db");
    let newer = Connection::open(&database).unwrap();
    newer
        .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    aggregator.process.kill();
    newer.execute_batch("PRAGMA user_version = 3").unwrap();
    drop(newer);
    let files = || {
        ["state/topofleet.db", "state/topofleet.db-wal"]
            .map(|name| fs::read(site.path(name)).unwrap())
    };
    let (before, outputs) = (files(), site.outputs());

    let (config, dump) = (site.file("topofleet.toml"), site.file("fabric.txt"));
    for command in [
        &["serve", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--config", &config][..],
        &["render", "--ibnetdiscover", &dump],
        &["check", "--ibnetdiscover", &dump],
        &["repack"],
        &["backup", &site.file("copy")],
    ] {
        let error =
            topofleet(command.iter().chain(&["--state-dir", &site.file("state")])).refusal();
        assert!(error.contains("it has format 3"), "{command:?}: {error}");
    }
    assert!(files() == before && site.outputs() == outputs);
}

/// The files in `format-1` are as release 0.1.0 writes them, and never change.
fn assert_holds_format_1_files(site: &Site) {
    let entries = |text: &str| topofleet_topology::slurm::parse(text).expect("a topology file");
    let published = |name| entries(&fs::read_to_string(site.path(name)).expect("a published file"));
    assert_eq!(
        published("tree").switches(),
        entries(include_str!("format-1/tree.conf")).switches()
    );
    assert_eq!(published("block").blocks(), entries(include_str!("format-1/block.conf")).blocks());
}

#[test]
fn a_spare_of_format_1_is_served_as_it_was() {
    let site = Site::of_racks(1);
    write(site.path("state/spare.json"), include_bytes!("format-1/spare.json"));
    let aggregator = Aggregator::start(site.folder(), site.flags(&[]));
    assert_eq!(aggregator.settled(), 2);
    assert_eq!(aggregator.status()["frozen"]["reason"], "recabling rack 2");
    assert_holds_format_1_files(&site);
}

#[test]
fn a_freeze_keeps_the_last_releases_file_unless_slurm_would_refuse_it() {
    let site = Site::of_racks(1);
    write(site.path("state/spare.json"), include_bytes!("format-1/spare.json"));
    let old = include_str!("format-1/block.conf").replace("3,6,12", "3");
    write(site.path("block"), &old);
    write(site.path("tree"), include_str!("format-1/tree.conf").replace("gb003-", "gone-"));
    let aggregator = Aggregator::start(site.folder(), site.flags(&[]));
    aggregator.settled();
    let published = || fs::read_to_string(site.path("block")).unwrap();
    assert_holds_format_1_files(&site);
    assert_eq!(published(), old);
    aggregator.ask(["freeze", "--reason", "still recabling"]).success();
    aggregator.settled();
    assert_eq!(published(), old);
    aggregator.ask(["resume"]).success();
    wait_for("this release's block sizes", || published() != old);
}

#[test]
fn a_database_of_format_1_is_served_as_it_was() {
    let site = Site::of_racks(1);
    write(site.path("state/topofleet.db"), include_bytes!("format-1/topofleet.db"));
    // It was recorded as a backup, and this makes it a daemon's own.
    sql(&site.path("state/topofleet.db"), "PRAGMA journal_mode = WAL");
    // A later release has run here too, before the site went back to 0.1.
    let witness =
        write(site.path("state/last-commit"), r#"{"serial":9,"revision":7,"controls":{}}"#);
    fs::File::open(witness).and_then(|it| it.set_modified(std::time::UNIX_EPOCH)).unwrap();
    write(site.path("state/spare.json"), include_bytes!("format-1/spare.json"));
    // None of these files exists, so all that it knows is from the database.
    let flags = [
        "--ibnetdiscover=fabric.txt",
        "--domains=domains.txt",
        "--reports=reports.jsonl",
        "--node-name-map=names.txt",
        "--nodes=@nodes.txt",
    ];
    let aggregator = Aggregator::start(site.folder(), site.flags(&flags));
    let revision = aggregator.settled();
    let status = aggregator.status();
    assert_eq!(status["frozen"]["reason"], "recabling rack 2");
    assert_eq!(status["agents"]["never_seen"], 0);
    assert!(aggregator.findings("database-damaged").is_empty());
    let history = aggregator.ask(["history", "--json"]).json();
    assert_eq!(history["revisions"][0]["cause"], "NVLink changed on gb001-01");
    wait_for("a history of findings", || {
        aggregator.ask(["history"]).success().contains("raised  source-failed")
    });

    assert_holds_format_1_files(&site);
    // A new plan, from the stored evidence and ledger, is the same topology.
    aggregator.ask(["resume"]).success();
    assert!(aggregator.status()["withheld"].is_null());
    assert_eq!(aggregator.settled(), revision);
}
