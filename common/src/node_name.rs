//! Node names, and the order that people expect of them.

use std::{cmp::Ordering, collections::HashMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{InvalidId, SmolStr};

/// A name that is safe in a hostlist, a file name and a command line. Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "SmolStr")]
pub struct NodeName(SmolStr);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What all spellings of this name share: lower case, without the domain suffix.
    pub fn key(&self) -> SmolStr {
        use smol_str::StrExt;
        if self.0.bytes().any(|byte| byte == b'.' || byte.is_ascii_uppercase()) {
            short(&self.0).to_ascii_lowercase_smolstr()
        } else {
            self.0.clone()
        }
    }

    /// Whether the two can be one machine. `n1` fits `n1.prod` and `n1.lab`, but those two differ.
    pub fn fits(&self, other: &Self) -> bool {
        let (own, other) = (self.as_str(), other.as_str());
        let begins = |start: &str, whole: &str| {
            short(whole).len() < whole.len()
                && whole.as_bytes().get(start.len()) == Some(&b'.')
                && whole[..start.len()].eq_ignore_ascii_case(start)
        };
        own.eq_ignore_ascii_case(other) || begins(own, other) || begins(other, own)
    }
}

/// Names, to be looked up in any spelling that [fits](NodeName::fits).
#[derive(Debug, Clone, Default)]
pub struct NodeSet(HashMap<SmolStr, Vec<NodeName>>);

impl NodeSet {
    pub fn has(&self, node: &NodeName) -> bool {
        self.0.get(&node.key()).is_some_and(|alike| alike.iter().any(|it| it.fits(node)))
    }

    pub fn count(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }
}

impl FromIterator<NodeName> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeName>>(nodes: I) -> Self {
        let mut set = Self::default();
        for node in nodes {
            let alike = set.0.entry(node.key()).or_default();
            alike.extend((!alike.contains(&node)).then_some(node));
        }
        set
    }
}

/// A host name without its domain suffix. An address used as a name stays whole.
pub(crate) fn short(name: &str) -> &str {
    match name.split_once('.') {
        Some((host, _)) if !host.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => name,
    }
}

impl TryFrom<SmolStr> for NodeName {
    type Error = InvalidId;

    fn try_from(text: SmolStr) -> Result<Self, InvalidId> {
        let valid = text.len() <= 253
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if valid {
            Ok(Self(text))
        } else {
            Err(InvalidId::new(&text, "a node name (a letter or digit, then those or - _ .)"))
        }
    }
}

impl FromStr for NodeName {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        SmolStr::new(text).try_into()
    }
}

impl std::borrow::Borrow<str> for NodeName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for NodeName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// Compares runs of digits as numbers, so that `n9` comes before `n10`.
pub fn natural_order(left: &str, right: &str) -> Ordering {
    fn number(text: &[u8]) -> (&[u8], &[u8]) {
        let (digits, rest) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
        (&digits[digits.iter().take_while(|&&digit| digit == b'0').count()..], rest)
    }

    let (mut a, mut b) = (left.as_bytes(), right.as_bytes());
    while let (Some(x), Some(y)) = (a.first(), b.first()) {
        let order;
        if x.is_ascii_digit() && y.is_ascii_digit() {
            let ((m, rest_a), (n, rest_b)) = (number(a), number(b));
            (order, a, b) = (m.len().cmp(&n.len()).then(m.cmp(n)), rest_a, rest_b);
        } else {
            (order, a, b) = (x.cmp(y), &a[1..], &b[1..]);
        }
        if order.is_ne() {
            return order;
        }
    }
    a.len().cmp(&b.len()).then_with(|| left.cmp(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_share_a_key() {
        let key = |text: &str| text.parse::<NodeName>().unwrap().key();
        assert_eq!(key("GPU01.Example.org"), "gpu01");
        assert_ne!(key("10.0.0.1"), key("10.0.0.2"));
    }

    #[test]
    fn two_domains_are_two_machines() {
        let fits = |a: &str, b: &str| a.parse::<NodeName>().unwrap().fits(&b.parse().unwrap());
        assert!(fits("n1", "N1.prod") && fits("n1.prod", "N1") && fits("n1.prod", "n1.PROD"));
        assert!(fits("n1.prod", "n1.prod.example.com") && !fits("n1.pro", "n1.prod.org"));
        assert!(!fits("n1.prod", "n1.lab") && !fits("n1", "n10") && !fits("10", "10.0.0.1"));

        let set = NodeSet::from_iter("n1.prod".parse());
        let has = ["N1", "n1.prod", "n1.lab"].map(|name| set.has(&name.parse().unwrap()));
        assert_eq!(has, [true, true, false]);
    }

    #[test]
    fn names_that_would_be_syntax_are_refused() {
        for text in ["", "-n", "a b", "n[1-2]", "a,b", "../x", "a\nb", "n=1"] {
            assert!(text.parse::<NodeName>().is_err(), "{text}");
        }
    }

    #[test]
    fn numbers_sort_by_value() {
        let mut names = ["n10", "n9", "n", "n09", "m100", "n9a"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["m100", "n", "n09", "n9", "n9a", "n10"]);
    }
}
