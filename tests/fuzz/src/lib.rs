//! What the fuzz targets share. The agent's and the aggregator's parsers are compiled from their own
//! files, which spares an instrumented build of Kubernetes clients and SQLite.

#[path = "../../../aggregator/src/sources/formats/mod.rs"]
pub mod formats;
#[path = "../../../agent/src/lldp/heard.rs"]
pub mod lldp;
#[path = "../../../agent/src/infiniband/smp.rs"]
pub mod smp;

use std::collections::HashSet;

use topofleet_common::cabling::Cabling;

/// Panics unless `cabling` keeps the promises of its type.
pub fn check(cabling: &Cabling) {
    let switches: HashSet<_> = cabling.switches.iter().map(|switch| switch.guid).collect();
    assert_eq!(switches.len(), cabling.switches.len(), "a switch is listed twice");
    let attached = cabling.endpoints.iter().map(|endpoint| endpoint.attached);
    let mut ends = cabling.trunks.iter().flat_map(|trunk| trunk.ends).chain(attached);
    assert!(ends.all(|end| switches.contains(&end.switch)), "a cable leads to no switch");
    let trunks: HashSet<_> = cabling.trunks.iter().map(|trunk| trunk.ends).collect();
    assert_eq!(trunks.len(), cabling.trunks.len(), "a cable is listed twice");
}
