//! Lists and counts as people write them.

use topofleet_common::NodeName;

/// A message stays readable at any size; a finding's own lists are whole.
const MOST_LISTED: usize = 8;
const LONGEST_HOSTLIST: usize = 160;

/// `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl Into<String>>) -> String {
    let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
    if items.len() > MOST_LISTED {
        let more = items.len() - (MOST_LISTED - 1);
        items.truncate(MOST_LISTED - 1);
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// A hostlist, or a count where that would be too long.
pub fn hosts(nodes: &[NodeName]) -> String {
    let folded = crate::hostlist::fold(nodes);
    match nodes {
        [first, rest @ ..] if folded.len() > LONGEST_HOSTLIST && !rest.is_empty() => {
            format!("{first} and {}", count(rest.len(), "other node"))
        }
        _ => folded,
    }
}

/// `1 cable`, `2 cables`, `2 switches`.
pub fn count(number: usize, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { plural })
}

/// The word that agrees with a number.
pub fn agree(number: usize, one: &'static str, several: &'static str) -> &'static str {
    if number == 1 { one } else { several }
}
