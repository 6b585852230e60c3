//! Node names as trust compares them.

use std::{borrow::Borrow, collections::BTreeMap, fmt, ops::Bound};

use topofleet_common::NodeName;

/// A node's name in lower case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(NodeName);

impl Key {
    pub fn of(node: &NodeName) -> Self {
        Self(node.as_str().to_ascii_lowercase().parse().unwrap_or_else(|_| node.clone()))
    }

    pub fn name(&self) -> &NodeName {
        &self.0
    }

    /// The entries that a scheduler could take for this node, its own first. `n1` is the same node
    /// as `n1.rack1` and as `n1.rack2`, but those two differ.
    pub fn matches<'a, V>(
        &self,
        map: &'a BTreeMap<Self, V>,
    ) -> impl Iterator<Item = (&'a Self, &'a V)> + use<'a, V> {
        let short = self.0.key();
        let bare = short == self.0.as_str();
        let shorter = if bare { None } else { map.get_key_value(short.as_str()) };
        let longer = bare.then(|| {
            let prefix = format!("{short}.");
            map.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
                .take_while(move |(key, _)| key.0.as_str().starts_with(&prefix))
                .filter(move |(key, _)| key.0.key() == short)
        });
        map.get_key_value(self).into_iter().chain(shorter).chain(longer.into_iter().flatten())
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
