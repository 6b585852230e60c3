//! From names to a hostlist.

use std::cmp::Ordering;

use topofleet_common::natural_order;

use super::{MAX_DIGITS, MAX_RANGE};

/// A set of names as a hostlist: sorted, without repeats, and folded on each name's last number
/// only, as Slurm does it and as every version reads it.
pub fn fold(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    let mut hosts: Vec<_> = names.iter().map(|name| Host::new(name.as_ref())).collect();
    hosts.sort_by(Host::order);
    hosts.dedup();

    let mut text = String::new();
    for family in hosts.chunk_by(|a, b| a.prefix == b.prefix && !a.digits.is_empty()) {
        if !text.is_empty() {
            text.push(',');
        }
        text.push_str(family[0].prefix);
        if let [only] = family {
            text.push_str(only.digits);
            continue;
        }
        let mut separator = '[';
        for run in family.chunk_by(Host::precedes).flat_map(|run| run.chunks(MAX_RANGE as usize)) {
            text.push(separator);
            text.push_str(run[0].digits);
            if let [_, .., last] = run {
                text.push('-');
                text.push_str(last.digits);
            }
            separator = ',';
        }
        text.push(']');
    }
    text
}

#[derive(PartialEq)]
struct Host<'a> {
    prefix: &'a str,
    /// Empty where the name does not end in a number that Slurm can count with.
    digits: &'a str,
    number: u64,
}

impl<'a> Host<'a> {
    fn new(name: &'a str) -> Self {
        let length = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let length = if length > MAX_DIGITS { 0 } else { length };
        let (prefix, digits) = name.split_at(name.len() - length);
        Self { prefix, digits, number: digits.parse().unwrap_or(0) }
    }

    fn order(&self, other: &Self) -> Ordering {
        if self.prefix == other.prefix {
            (self.digits.len(), self.number).cmp(&(other.digits.len(), other.number))
        } else {
            natural_order(self.prefix, other.prefix)
        }
    }

    /// Whether one range can hold both: `9` and `10` or `09` and `10`, but not `9` and `010`.
    fn precedes(&self, next: &Self) -> bool {
        self.number + 1 == next.number
            && (self.digits.len() == next.digits.len() || !next.digits.starts_with('0'))
    }
}
