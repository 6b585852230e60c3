//! The reference of findings, from their catalogue.

use topofleet_topology::Kind;

use crate::page;

#[test]
fn every_kind_is_listed() {
    let row = |&(kind, [severity, meaning, remedy]): &(Kind, [&str; 3])| {
        let sick = if kind.sickens() { "yes" } else { "" };
        [&format!("`{kind}`"), severity, sick, meaning, remedy].map(String::from)
    };
    page::generate("findings.md", |_| {
        let areas = Kind::CATALOGUE.iter().map(|(area, kinds)| {
            let headings = ["Kind", "Severity", "Sick", "Meaning", "Remedy"];
            format!("## {area}\n\n{}", page::table(headings, kinds.iter().map(row)))
        });
        Vec::from_iter(areas).join("\n")
    });
}
