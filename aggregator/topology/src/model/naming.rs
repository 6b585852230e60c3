//! The names that groups and blocks get when they first appear.

use foldhash::HashSet;
use topofleet_common::{NodeName, SmolStr};

use crate::{
    collections::{commonest, count_of, tally},
    model::UNPLACED,
};

/// The longest label value that Kubernetes takes; Slurm takes one more.
const LONGEST: usize = 63;
/// Slurm reads a name's digits as one 64-bit number.
const MOST_DIGITS: usize = 18;

/// The nearest name that is valid for Slurm and as a label value, and has no dot.
pub fn clean(text: &str) -> Option<SmolStr> {
    let mut name = String::new();
    let mut digits = 0;
    for character in text.chars() {
        digits = if character.is_ascii_digit() { digits + 1 } else { 0 };
        if digits > MOST_DIGITS {
            name.push('-');
            digits = 1;
        }
        if character.is_ascii_alphanumeric() {
            name.push(character);
        } else if name.ends_with(|last: char| last.is_ascii_alphanumeric()) {
            name.push(if character == '_' { '_' } else { '-' });
        }
    }
    name.truncate(LONGEST);
    Some(name.trim_end_matches(['-', '_'])).filter(|name| !name.is_empty()).map(SmolStr::new)
}

/// The words that over two thirds of the names share: `LG01` for `LG01-01` to `LG01-08`.
pub fn shared_words(names: &[&str]) -> Option<SmolStr> {
    let split: Vec<Vec<_>> =
        names.iter().map(|name| name.split(['-', '_', ' ']).collect()).collect();
    let (length, _) = commonest(split.iter().map(Vec::len))?;
    let column = |at: usize| split.iter().filter(|words| words.len() == length).map(move |w| w[at]);
    let most = |(word, count)| (count * 3 > names.len() * 2).then_some(word);
    let words = (0..length).filter_map(|at| {
        let stems = || column(at).map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
        let stem = || most(commonest(stems())?).filter(|stem: &&str| stem.len() > 2);
        most(commonest(column(at))?).or_else(stem)
    });
    clean(&words.collect::<Vec<_>>().join("-"))
}

/// What a rack's nodes are called, less each node's own part: `a07-dgx` for `a07-dgx-c01`.
pub fn from_nodes(nodes: &[&NodeName]) -> Option<SmolStr> {
    let racks = nodes.iter().map(|node| {
        let short = node.as_str().split('.').next().unwrap_or_default();
        short.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches(char::is_alphabetic)
    });
    let (rack, count) = commonest(racks)?;
    clean(rack).filter(|name| count * 3 > nodes.len() * 2 && has_digit(name))
}

/// A name with no number, such as `leaf`, will not tell this group from the next one to be built.
pub fn has_digit(name: &str) -> bool {
    name.contains(|character: char| character.is_ascii_digit())
}

/// The names in use, whatever their case.
#[derive(Clone)]
pub struct Names(HashSet<SmolStr>);

impl Names {
    /// Starts with the nodes' names, which no group may have.
    pub fn new<'a>(nodes: impl Iterator<Item = &'a NodeName>) -> Self {
        Self(nodes.map(NodeName::key).chain([UNPLACED.into()]).collect())
    }

    /// Adds names that are in use already.
    pub fn with<'a>(mut self, names: impl Iterator<Item = &'a SmolStr>) -> Self {
        self.0.extend(names.map(|name| name.to_ascii_lowercase().into()));
        self
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.0.insert(name.to_ascii_lowercase().into())
    }

    /// Takes `stem`, or else the first of `stem-2`, `stem-3` and so on that is free.
    pub fn take_like(&mut self, stem: &str) -> SmolStr {
        let stem = clean(stem).unwrap_or_else(|| "group".into());
        // Leaves room for the suffix.
        let head = stem.get(..LONGEST - 8).unwrap_or(&stem).trim_end_matches(['-', '_']);
        let mut name = stem.clone();
        let mut number = 1;
        while !self.take(&name) {
            number += 1;
            name = format!("{head}-{number}").into();
        }
        name
    }

    /// Gives each applicant its first wish that is free and that no other makes at the same rank,
    /// so that the order of the applicants decides nothing.
    pub fn share_out<const N: usize>(&mut self, applicants: &[Wishes<N>]) -> Vec<SmolStr> {
        let mut names = vec![None; applicants.len()];
        for rank in 0..N {
            let wish = |at: usize| applicants[at].preferred[rank].as_deref().and_then(clean);
            let wishes: Vec<_> = (0..applicants.len())
                .filter(|&at| names[at].is_none())
                .filter_map(|at| Some((at, wish(at)?)))
                .collect();
            let demand = tally(wishes.iter().map(|(_, wish)| wish.to_ascii_lowercase()));
            for (at, wish) in wishes {
                if count_of(&demand, &wish.to_ascii_lowercase()) == 1 && self.take(&wish) {
                    names[at] = Some(wish);
                }
            }
        }
        let or_fallback = |(name, wishes): (Option<_>, &Wishes<N>)| {
            name.unwrap_or_else(|| self.take_like(&wishes.fallback))
        };
        names.into_iter().zip(applicants).map(or_fallback).collect()
    }
}

pub struct Wishes<const N: usize> {
    pub preferred: [Option<SmolStr>; N],
    pub fallback: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_valid_name() {
        assert_eq!(clean(" rack 7.a/<b>_ ").unwrap(), "rack-7-a-b");
        assert_eq!(clean(&"1".repeat(24)).unwrap(), format!("{}-111111", "1".repeat(18)));
        assert_eq!(clean(&"ab-".repeat(40)).unwrap().len(), 62);
        assert_eq!(clean("\u{fc}; "), None);
    }

    #[test]
    fn shared_words_survive_an_odd_switch() {
        let names = ["A-LEAF-01-03", "A-LEAF-02-03", "A-LEAF-03-03", "spare"];
        assert_eq!(shared_words(&names).unwrap(), "A-LEAF-03");
        assert_eq!(
            shared_words(&["CORE1-01", "CORE1-02", "CORE2-01", "CORE2-02"]).unwrap(),
            "CORE"
        );
    }

    #[test]
    fn a_contested_wish_goes_to_nobody() {
        let wishes = |second: &str| Wishes {
            preferred: [Some("leaf1".into()), Some(second.into())],
            fallback: "g".into(),
        };
        let mut names = Names::new(["n1".parse().unwrap()].iter());
        let given = names.share_out(&[wishes("a"), wishes("N1"), wishes("unplaced")]);
        assert_eq!(given, ["a", "g", "g-2"]);
    }
}
