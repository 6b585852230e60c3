//! Revisions' topologies as they are stored. Each group and block is a row that revisions share for
//! as long as it is unchanged, and the placements that those imply are left out.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use topofleet_common::{NodeName, SmolStr};
use topofleet_topology::{Block, Group, Placement, Topology, slurm::BlockSizes};

use crate::core::Revision;

/// `dropped` is the first revision that does without the part.
pub(super) const SCHEMA: &str = "
    CREATE TABLE topology_parts (id INTEGER PRIMARY KEY, dropped INTEGER, value TEXT NOT NULL) STRICT;
    CREATE INDEX dropped_parts ON topology_parts (dropped) WHERE dropped IS NOT NULL;
";

/// A row of `topologies`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Packed {
    /// A row from format 1 has these two in place of the parts.
    #[serde(skip_serializing)]
    groups: Vec<Group>,
    #[serde(skip_serializing)]
    blocks: Vec<Block>,
    group_parts: Vec<i64>,
    block_parts: Vec<i64>,
    block_size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed_sizes: Option<BlockSizes>,
    /// Only those that the groups and blocks do not imply.
    nodes: BTreeMap<NodeName, Placement>,
}

/// Adds a revision, and keeps only the `kept` latest. `last` is the one that was written before, if
/// that is known.
pub(super) fn write(
    sql: &Connection,
    Revision { number, topology }: &Revision,
    last: Option<&Revision>,
    kept: u32,
) -> Result<()> {
    let query = "SELECT number, value FROM topologies ORDER BY number DESC LIMIT 1";
    let latest: Option<(i64, String)> =
        sql.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
    let last = last.filter(|it| latest.as_ref().map(|row| row.0) == Some(it.number.cast_signed()));
    let before: Packed =
        latest.map_or(Ok(Packed::default()), |row| serde_json::from_str(&row.1))?;

    // Old rows go first, so that a disk that is nearly full has their space for the new ones.
    let number = number.cast_signed();
    let oldest = number - i64::from(kept) + 1;
    sql.execute("DELETE FROM topologies WHERE number < ?1", [oldest])?;
    sql.execute("DELETE FROM topology_parts WHERE dropped <= ?1", [oldest])?;

    let Topology { groups, blocks, block_size, seed_sizes, nodes } = topology;
    let nothing = Topology::default();
    let old = last.map_or(&nothing, |last| &last.topology);
    let implied = |Placement { block, domain, sub_domain, group: _ }: &Placement| {
        sub_domain.is_none() && blocks.get(*block).is_some_and(|block| block.domain == *domain)
    };
    let odd = nodes.iter().filter(|(_, place)| !implied(place));
    let packed = Packed {
        group_parts: put_parts(sql, groups, (&old.groups, &before.group_parts), |it| &it.name)?,
        block_parts: put_parts(sql, blocks, (&old.blocks, &before.block_parts), |it| &it.name)?,
        block_size: *block_size,
        seed_sizes: seed_sizes.clone(),
        nodes: odd.map(|(node, place)| (node.clone(), place.clone())).collect(),
        ..Packed::default()
    };
    let in_use: HashSet<_> = packed.parts().collect();
    for id in before.parts().filter(|id| !in_use.contains(id)) {
        sql.prepare_cached("UPDATE topology_parts SET dropped = ?1 WHERE id = ?2")?
            .execute([number, id])?;
    }
    let row = params![number, serde_json::to_string(&packed)?];
    sql.execute("INSERT INTO topologies VALUES (?1, ?2)", row)?;
    Ok(())
}

impl Packed {
    fn parts(&self) -> impl Iterator<Item = i64> {
        self.group_parts.iter().chain(&self.block_parts).copied()
    }
}

/// The id of each part: that of its equal among the old ones, or else a new row's.
fn put_parts<T: PartialEq + Serialize>(
    sql: &Connection,
    parts: &[T],
    (old, ids): (&[T], &[i64]),
    name: fn(&T) -> &SmolStr,
) -> Result<Vec<i64>> {
    let known: HashMap<_, _> = old.iter().zip(ids).map(|old| (name(old.0), old)).collect();
    let mut insert = sql.prepare_cached("INSERT INTO topology_parts (value) VALUES (?1)")?;
    let put = |part| match known.get(name(part)) {
        Some(&(old, &id)) if old == part => Ok(id),
        _ => Ok(insert.insert([serde_json::to_string(part)?])?),
    };
    parts.iter().map(put).collect()
}

/// `None` unless that revision's topology is kept.
pub(super) fn read(sql: &Connection, number: u64) -> Result<Option<Topology>> {
    let _one_moment = sql.is_autocommit().then(|| sql.unchecked_transaction()).transpose()?;
    let query = "SELECT value FROM topologies WHERE number = ?1";
    let row: Option<String> =
        sql.query_row(query, [number.cast_signed()], |row| row.get(0)).optional()?;
    let Some(row) = row else { return Ok(None) };
    let Packed {
        mut groups,
        mut blocks,
        group_parts,
        block_parts,
        block_size,
        seed_sizes,
        nodes: mut odd,
    } = serde_json::from_str(&row)?;
    groups.extend(get_parts(sql, &group_parts)?);
    blocks.extend(get_parts(sql, &block_parts)?);

    let mut nodes = BTreeMap::<_, Placement>::new();
    for (at, group) in groups.iter().enumerate() {
        group.nodes.iter().for_each(|node| nodes.entry(node.clone()).or_default().group = at);
    }
    for (at, block) in blocks.iter().enumerate() {
        for node in &block.nodes {
            let place = nodes.entry(node.clone()).or_default();
            (place.block, place.domain) = (at, block.domain.clone());
        }
    }
    nodes.append(&mut odd);
    Ok(Some(Topology { groups, blocks, block_size, seed_sizes, nodes }))
}

fn get_parts<T: DeserializeOwned>(sql: &Connection, ids: &[i64]) -> Result<Vec<T>> {
    let get = |id: &i64| -> Result<T> {
        let mut query = sql.prepare_cached("SELECT value FROM topology_parts WHERE id = ?1")?;
        let json: String = query.query_row([id], |row| row.get(0))?;
        Ok(serde_json::from_str(&json)?)
    };
    ids.iter().map(get).collect()
}

#[cfg(test)]
mod tests {
    use topofleet_common::DomainId;

    use super::*;

    fn database() -> Connection {
        let sql = Connection::open_in_memory().unwrap();
        let topologies = "CREATE TABLE topologies (number INTEGER PRIMARY KEY, value TEXT);";
        sql.execute_batch(&format!("{topologies} {SCHEMA}")).unwrap();
        sql
    }

    fn parts(sql: &Connection) -> i64 {
        sql.query_row("SELECT count(*) FROM topology_parts", [], |row| row.get(0)).unwrap()
    }

    /// Two leaves and one rack, in which the last two nodes are odd.
    fn topology() -> Topology {
        let names = ["n1", "n2", "n3", "n4"].map(|name| name.parse::<NodeName>().unwrap());
        let [ours, former] = ["rack-a", "rack-b"].map(DomainId::from_label);
        let group = |name: &str, nodes: &[NodeName]| Group {
            name: name.into(),
            nodes: nodes.into(),
            ..Group::default()
        };
        let place = |group, domain: &Option<DomainId>, chassis: Option<&str>| Placement {
            group,
            block: 1,
            domain: domain.clone(),
            sub_domain: chassis.map(Into::into),
        };
        let places = [
            place(0, &ours, None),
            place(1, &ours, None),
            place(1, &former, None),
            place(1, &ours, Some("left")),
        ];
        let rack = Block { name: "a".into(), domain: ours, nodes: names.to_vec() };
        Topology {
            groups: vec![group("x", &names[..1]), group("y", &names[1..])],
            blocks: vec![Block::default(), rack],
            block_size: 4,
            seed_sizes: "4,8".parse().ok(),
            nodes: names.iter().cloned().zip(places).collect(),
        }
    }

    #[test]
    fn only_odd_placements_are_written_and_all_come_back() {
        let (sql, revision) = (database(), Revision { number: 1, topology: topology() });
        write(&sql, &revision, None, 2).unwrap();
        let row: String =
            sql.query_row("SELECT value FROM topologies", [], |it| it.get(0)).unwrap();
        let stored: Packed = serde_json::from_str(&row).unwrap();
        assert!(stored.nodes.keys().eq(revision.topology.nodes.keys().skip(2)));
        assert_eq!(read(&sql, 1).unwrap(), Some(revision.topology));
    }

    #[test]
    fn revisions_share_their_parts_and_leave_none_behind() {
        let (sql, mut all) = (database(), Vec::<Revision>::new());
        // The fifth is written with no memory of the fourth, as after a restart.
        for (number, expected) in (1..).zip([4, 5, 6, 6, 9, 9, 6, 6]) {
            let mut topology = topology();
            topology.groups[0].name = format!("x{}", number % 2).into();
            let revision = Revision { number, topology };
            write(&sql, &revision, all.last().filter(|_| number != 5), 3).unwrap();
            all.push(revision);
            assert_eq!(parts(&sql), expected, "revision {number}");
            for old in &all {
                let kept = Some(&old.topology).filter(|_| old.number + 3 > number);
                assert_eq!(read(&sql, old.number).unwrap().as_ref(), kept);
            }
        }
    }

    #[test]
    fn a_whole_row_of_format_1_is_read_and_can_be_followed() {
        let (sql, old) = (database(), Revision { number: 1, topology: topology() });
        let json = serde_json::to_string(&old.topology).unwrap();
        sql.execute("INSERT INTO topologies VALUES (1, ?1)", [json]).unwrap();
        write(&sql, &Revision { number: 2, ..old.clone() }, Some(&old), 2).unwrap();
        for number in [1, 2] {
            assert_eq!(read(&sql, number).unwrap().as_ref(), Some(&old.topology));
        }
    }
}
