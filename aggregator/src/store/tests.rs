use std::os::unix::fs::PermissionsExt;

use topofleet_common::Timestamp;
use topofleet_topology::NodeRecord;

use super::*;
use crate::core::{Commit, Controls, Freeze};

fn ledger(names: &[&str]) -> Arc<Ledger> {
    let nodes = names.iter().map(|name| (name.parse().unwrap(), NodeRecord::default()));
    Arc::new(Ledger { nodes: nodes.collect(), ..Ledger::default() })
}

/// The rows that a commit wrote, besides the time.
fn rows_written(store: &mut Store, changes: &Commit) -> u64 {
    let before = store.connection.total_changes();
    store.commit(changes, Retention::default()).unwrap();
    (store.connection.total_changes() - before).saturating_sub(1)
}

#[test]
fn a_commit_writes_only_the_ledger_rows_that_differ() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path(), Role::Command).unwrap();
    for (names, rows) in [
        (&["b", "c", "d", "f"][..], 4),
        (&["b", "c", "d", "f"], 0),
        (&["a", "c", "e", "f"], 4),
        (&["c"], 3),
    ] {
        let ledger = ledger(names);
        let changes = Commit { ledger: Some(ledger.clone()), ..Commit::default() };
        assert_eq!(rows_written(&mut store, &changes), rows);
        assert_eq!(Store::read_only(folder.path()).unwrap().load().unwrap().ledger, ledger);
    }
    assert_eq!(store.path().metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_command_waits_for_another_but_not_for_a_daemon() {
    let folder = tempfile::tempdir().unwrap();
    let daemon = Store::open(folder.path(), Role::Daemon).unwrap();
    assert!(is_served(folder.path()));
    assert!(Store::open(folder.path(), Role::Command).unwrap_err().is::<Served>());
    drop(daemon);

    let first = Store::open(folder.path(), Role::Command).unwrap();
    assert!(!is_served(folder.path()));
    std::thread::scope(|scope| {
        let second = scope.spawn(|| Store::open(folder.path(), Role::Command));
        drop(first);
        second.join().unwrap().unwrap();
    });
}

#[test]
fn the_time_of_a_stop_is_stored_although_nothing_changed() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path(), Role::Command).unwrap();
    for (stops, stored) in [(false, 0), (true, 7)] {
        let commit = Commit { time: Timestamp(7), stops, ..Commit::default() };
        store.commit(&commit, Retention::default()).unwrap();
        assert_eq!(store.load().unwrap().time, Timestamp(stored));
    }
}

#[test]
fn a_backups_freeze_holds_in_a_folder_that_has_none() {
    let [old, spare, copy] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let frozen = Some(Freeze::new(Timestamp(1), "work".into()));
    let controls = [
        Controls { last_silence_id: 1, ..Controls::default() },
        Controls { frozen: frozen.clone(), ..Controls::default() },
    ];
    for (folder, controls) in [&old, &spare].into_iter().zip(controls) {
        let (mut store, _) = Store::open_or_recover(folder.path()).unwrap();
        let commit = Commit { controls: Some(controls), ..Commit::default() };
        store.commit(&commit, Retention::default()).unwrap();
    }
    Store::read_only(spare.path()).unwrap().copy_to(copy.path()).unwrap();
    for name in [DATABASE, LOG] {
        std::fs::copy(copy.path().join(name), old.path().join(name)).unwrap();
    }
    let restored = Store::open_or_recover(old.path()).unwrap().1.controls;
    assert_eq!((restored.frozen, restored.last_silence_id), (frozen, 1));
}
