//! From a hostlist to its names.

use std::ops::RangeInclusive;

use topofleet_common::{InvalidId, NodeName, SmolStr};

use super::{MAX_DIGITS, MAX_RANGE};

/// Four times the largest cluster that is measured. It bounds what a short text can allocate.
pub const MAX_NAMES: usize = 262_144;

/// The longest DNS name.
const MAX_NAME_BYTES: usize = 253;

/// Why a hostlist was refused. Each quotes the start of the part at fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the brackets in {0:?} do not pair up")]
    Brackets(String),
    #[error("{0:?} is not a number or a rising range of numbers, such as 01-18")]
    Range(String),
    #[error("the range {0:?} has over {MAX_RANGE} hosts, which Slurm refuses")]
    LongRange(String),
    #[error("{0:?} gives a name of over {MAX_NAME_BYTES} characters")]
    LongName(String),
    #[error("the hostlist has over {MAX_NAMES} names")]
    TooMany,
    #[error(transparent)]
    Name(#[from] InvalidId),
}

/// The nodes of a hostlist, in its order and with its repeats. Commas and white space separate.
pub fn expand(hostlist: &str) -> Result<Vec<NodeName>, Error> {
    expand_names(hostlist)?.into_iter().map(|name| Ok(name.try_into()?)).collect()
}

/// As [`expand`], for the names of switches, which Slurm restricts less.
pub fn expand_names(hostlist: &str) -> Result<Vec<SmolStr>, Error> {
    let mut names = Vec::new();
    for item in items(hostlist) {
        let (dimensions, suffix) = dimensions(item)?;
        if product(&dimensions) > MAX_NAMES - names.len() {
            return Err(Error::TooMany);
        }
        multiply(&mut String::new(), &dimensions, suffix, &mut names);
    }
    Ok(names)
}

/// How many names the hostlists in any text stand for, without making them.
pub fn count(text: &str) -> usize {
    let counts = items(text).filter_map(|item| Some(product(&dimensions(item).ok()?.0)));
    counts.fold(0, usize::saturating_add)
}

fn items(hostlist: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let items = hostlist.split(move |character: char| {
        in_brackets = character == '[' || (in_brackets && character != ']');
        !in_brackets && (character == ',' || character.is_whitespace())
    });
    items.filter(|item| !item.is_empty())
}

fn product(dimensions: &[Dimension]) -> usize {
    dimensions.iter().fold(1, |all: usize, one| all.saturating_mul(one.count()))
}

/// One pair of brackets and the text before it.
struct Dimension<'a> {
    prefix: &'a str,
    /// Each with the width that its numbers are padded to.
    ranges: Vec<(RangeInclusive<u64>, usize)>,
}

impl Dimension<'_> {
    fn count(&self) -> usize {
        self.ranges.iter().map(|(range, _)| range.size_hint().0).sum()
    }
}

fn dimensions(item: &str) -> Result<(Vec<Dimension<'_>>, &str), Error> {
    let unpaired = || Error::Brackets(excerpt(item));
    let (mut dimensions, mut rest, mut longest) = (Vec::new(), item, 0);
    while let Some((prefix, opened)) = rest.split_once('[') {
        let (inside, after) = opened.split_once(']').ok_or_else(unpaired)?;
        if prefix.contains(']') || inside.contains('[') {
            return Err(unpaired());
        }
        longest += prefix.len() + inside.split([',', '-']).map(str::len).max().unwrap_or(0);
        if inside.split(',').nth(MAX_NAMES).is_some() {
            return Err(Error::TooMany);
        }
        if longest > MAX_NAME_BYTES {
            return Err(Error::LongName(excerpt(item)));
        }
        let ranges = inside.split(',').map(range).collect::<Result<_, _>>()?;
        dimensions.push(Dimension { prefix, ranges });
        rest = after;
    }
    if rest.contains(']') {
        return Err(unpaired());
    }
    if longest + rest.len() > MAX_NAME_BYTES {
        return Err(Error::LongName(excerpt(item)));
    }
    Ok((dimensions, rest))
}

fn range(text: &str) -> Result<(RangeInclusive<u64>, usize), Error> {
    let number = |digits: &str| {
        let valid = digits.len() <= MAX_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u64>().ok().filter(|_| valid)
    };
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (number(low), number(high)) {
        (Some(first), Some(last)) if first <= last && last - first >= MAX_RANGE => {
            Err(Error::LongRange(excerpt(text)))
        }
        (Some(first), Some(last)) if first <= last => Ok((first..=last, low.len())),
        _ => Err(Error::Range(excerpt(text))),
    }
}

/// Each dimension adds a character at least, so the longest name bounds the depth.
fn multiply(name: &mut String, dimensions: &[Dimension], suffix: &str, names: &mut Vec<SmolStr>) {
    match dimensions.split_first() {
        None => {
            name.push_str(suffix);
            names.push(SmolStr::new(&name));
        }
        Some((Dimension { prefix, ranges }, later)) => {
            name.push_str(prefix);
            let start = name.len();
            for (range, width) in ranges {
                for number in range.clone() {
                    name.truncate(start);
                    push_number(name, number, *width);
                    multiply(name, later, suffix, names);
                }
            }
        }
    }
}

/// As `{number:0width$}`, whose machinery was most of the time of reading a large file.
fn push_number(name: &mut String, number: u64, width: usize) {
    if number >= 10 || width > 1 {
        push_number(name, number / 10, width.saturating_sub(1));
    }
    name.push(char::from(b'0' + (number % 10) as u8));
}

fn excerpt(text: &str) -> String {
    text.chars().take(60).collect()
}
