use std::os::unix::fs::PermissionsExt;

use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::NodeRecord;

use super::*;
use crate::known::{Input, Known, Reading};

fn ledger(names: &[&str]) -> Arc<Ledger> {
    let nodes = names.iter().map(|name| (name.parse().unwrap(), NodeRecord::default()));
    Arc::new(Ledger { nodes: nodes.collect(), ..Ledger::default() })
}

/// The rows that a commit wrote, besides the time.
fn rows_written(store: &mut Store, changes: &Changes<'_>) -> u64 {
    let before = store.connection.total_changes();
    store.commit(changes).unwrap();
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
        let changes = Changes { ledger: Some(&ledger), ..Changes::default() };
        assert_eq!(rows_written(&mut store, &changes), rows);
        assert_eq!(Store::read_only(folder.path()).unwrap().load().unwrap().ledger, ledger);
    }
    assert_eq!(store.path().metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_source_that_repeats_itself_costs_only_its_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path(), Role::Command).unwrap();
    let input = Input::Nodes(["n1".parse::<NodeName>().unwrap().into()].into());
    let mut known = Known::default();
    for (time, dirty, rows) in [
        (1, Dirty { sources: ["a".into()].into(), ..Dirty::default() }, 2),
        (2, Dirty { source_times: ["a".into()].into(), ..Dirty::default() }, 1),
    ] {
        known
            .readings
            .insert("a".into(), Reading { input: input.clone(), observed_at: Timestamp(time) });
        let changes = Changes { evidence: Some((&known, &dirty)), ..Changes::default() };
        assert_eq!(rows_written(&mut store, &changes), rows);
        assert_eq!(store.load().unwrap().known.readings, known.readings);
    }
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
