//! What the agent and the aggregator share: identifiers, the node report and the cabling graph.
#![forbid(unsafe_code)]

pub mod cabling;
pub mod counters;
mod domain;
pub mod ethernet;
pub mod fabric;
mod guid;
pub mod ibnetdiscover;
mod node_name;
pub mod parallel;
mod rate;
pub mod report;
#[cfg(feature = "service")]
pub mod service;
pub mod text;
mod timestamp;
#[cfg(feature = "wire")]
pub mod wire;

pub use domain::{ClusterUuid, DomainAnswer, DomainId};
pub use guid::Guid;
pub use node_name::{NodeName, NodeSet, natural_order};
pub use rate::{Rate, Speed};
pub use smol_str::SmolStr;
pub use timestamp::Timestamp;

/// Text that does not spell the identifier it should.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidId {
    text: String,
    expected: &'static str,
}

impl InvalidId {
    fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.chars().take(80).collect(), expected }
    }
}

/// Serialises a newtype as its text for people, and as its one field on the wire.
macro_rules! serde_as_text_or_raw {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                if out.is_human_readable() { out.collect_str(self) } else { self.0.serialize(out) }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                if input.is_human_readable() {
                    crate::SmolStr::deserialize(input)?.parse().map_err(serde::de::Error::custom)
                } else {
                    serde::Deserialize::deserialize(input).map(Self)
                }
            }
        }
    };
}
use serde_as_text_or_raw;
