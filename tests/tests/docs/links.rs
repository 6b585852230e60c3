//! The links between the pages.

use std::{fs, path::Path};

use crate::page;

/// As GitHub makes it from a heading.
pub fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

/// A page without its blocks of code.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn targets(page: &str) -> Vec<String> {
    let text: String = prose(page).split('`').step_by(2).collect();
    text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0.into()).collect()
}

fn resolves(from: &Path, target: &str) -> bool {
    let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { from.into() } else { from.with_file_name(file) };
    let has_anchor = || {
        let text = prose(&fs::read_to_string(&path).unwrap());
        let mut headings = text.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
        headings.any(|(_, heading)| anchor(heading) == wanted)
    };
    path.exists() && (wanted.is_empty() || has_anchor())
}

#[test]
fn every_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for name in page::all() {
        let inner =
            targets(&page::read(&name)).into_iter().filter(|it| !it.starts_with("https://"));
        let dead = inner.filter(|target| !resolves(&page::path(&name), target));
        broken.extend(dead.map(|target| format!("{name}: {target}")));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let linked = targets(&page::read("../README.md"));
    let mut missing = page::all();
    missing.retain(|name| !name.starts_with("../") && !linked.contains(&format!("docs/{name}")));
    assert!(missing.is_empty(), "{missing:?}");
}
