//! Brings a database to the present format.

use anyhow::Result;
use rusqlite::Connection;

use super::{FORMAT, deflated, layout, packed};

/// All at once or not at all. A new database starts with the tables of format 1.
pub(super) fn from(format: i32, connection: &Connection) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let sql = connection.unchecked_transaction()?;
    sql.execute_batch(packed::SCHEMA)?;
    sql.execute_batch(deflated::MIGRATION)?;
    layout::split(&sql)?;
    sql.pragma_update(None, "user_version", FORMAT)?;
    Ok(sql.commit()?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use topofleet_topology::{Layout, Ledger};

    use crate::{
        core::Commit,
        store::{DATABASE, Retention, Role, Store},
    };

    const GROUP: &str = r#"{"name":"leaf","switches":[{"guid":"0x2c5eab0000000004","trunks":3}]}"#;
    const BLOCK: &str = r#"{"name":"gb1","of":{"leaf":1},"slot":0,"peak":3,"split_from":null}"#;
    const SEED: &str = r#"{"blocks":[{"name":"old","tier":0,"nodes":["n1"]}]}"#;

    fn whole(blocks: &str) -> String {
        format!(r#"{{"groups":{{"1":{GROUP}}},"blocks":{{{blocks}}},"seed":{SEED},"last_id":2}}"#)
    }

    fn layout(json: &str) -> Layout {
        serde_json::from_str(json).unwrap()
    }

    /// A state folder whose database has only these singles, after these statements.
    fn folder_with(statements: &str, singles: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        drop(Store::open(folder.path(), Role::Command).unwrap());
        let sql = rusqlite::Connection::open(folder.path().join(DATABASE)).unwrap();
        sql.execute_batch(statements).unwrap();
        for &single in singles {
            sql.execute("INSERT INTO singles VALUES (?1, ?2)", single).unwrap();
        }
        folder
    }

    #[test]
    fn a_layout_of_format_1_is_read_as_it_is_and_then_changed_by_parts() {
        let old = whole(&format!(r#""2":{BLOCK}"#));
        let format_1 = "DROP TABLE topology_parts; PRAGMA user_version = 1";
        let folder = folder_with(format_1, &[("layout", &old)]);
        let stored = || Store::read_only(folder.path()).unwrap().load().unwrap().ledger;
        assert_eq!(stored().layout, layout(&old));

        let mut store = Store::open(folder.path(), Role::Command).unwrap();
        assert_eq!(store.load().unwrap().ledger.layout, layout(&old));
        let ledger = Arc::new(Ledger { layout: layout(&whole("")), ..Ledger::default() });
        let before = store.connection.total_changes();
        let commit = Commit { ledger: Some(ledger.clone()), ..Commit::default() };
        store.commit(&commit, Retention::default()).unwrap();
        assert_eq!(store.connection.total_changes() - before, 2, "the block and the time");
        assert_eq!(stored(), ledger);
    }

    /// These rows are as format 2 has them, and never change.
    #[test]
    fn the_rows_of_format_2_are_read() {
        let revision = r#"
            INSERT INTO topology_parts VALUES
                (4, NULL, '{"name":"leaf","tier":0,"parent":null,"children":[],"nodes":["n1"]}'),
                (5, NULL, '{"name":"gb1","domain":{"cluster":"a","clique":7},"nodes":["n1"]}');
            INSERT INTO topologies VALUES
                (9, '{"group_parts":[4],"block_parts":[5],"block_size":18,"nodes":{}}')"#;
        let singles = [
            ("layout", r#"{"last_id":2}"#),
            ("layout:group 1", &format!(r#"{{"group":[1,{GROUP}]}}"#)),
            ("layout:block 2", &format!(r#"{{"block":[2,{BLOCK}]}}"#)),
            ("layout:seed", &format!(r#"{{"seed":{SEED}}}"#)),
        ];
        let folder = folder_with(revision, &singles);
        let mut store = Store::open(folder.path(), Role::Command).unwrap();
        let expected = layout(&whole(&format!(r#""2":{BLOCK}"#)));
        assert_eq!(store.load().unwrap().ledger.layout, expected);
        let topology = store.revision(9).unwrap().unwrap().topology;
        assert_eq!((topology.groups[0].name.as_str(), topology.block_size), ("leaf", 18));
        assert_eq!(topology.nodes["n1"].domain.as_ref().unwrap().to_string(), "a.7");
    }
}
