//! NVLink domains, and what a tray says about its own.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{InvalidId, SmolStr};

/// NVML's cluster UUID. All zero means no multi-node domain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterUuid(pub [u8; 16]);

impl fmt::Display for ClusterUuid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        write!(
            out,
            "{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        )
    }
}

impl FromStr for ClusterUuid {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let digits = text.replace('-', "");
        u128::from_str_radix(&digits, 16)
            .ok()
            .filter(|_| digits.len() == 32 && !digits.starts_with('+'))
            .map(|value| Self(value.to_be_bytes()))
            .ok_or_else(|| InvalidId::new(text, "a UUID (32 hex digits)"))
    }
}

crate::serde_as_text_or_raw!(ClusterUuid);

/// A set of nodes that share NVLink. It prints as `nvidia.com/gpu.clique` does.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DomainId {
    /// A lower-case cluster UUID, or a site's own name for the domain.
    pub cluster: SmolStr,
    /// Absent where the whole cluster is the domain.
    pub clique: Option<u32>,
}

impl DomainId {
    /// `None` for the all-zero UUID.
    pub fn new(cluster: ClusterUuid, clique: u32) -> Option<Self> {
        (cluster != ClusterUuid::default())
            .then(|| Self { cluster: cluster.to_string().into(), clique: Some(clique) })
    }

    /// Reads `UUID.CLIQUE`; any other text names a whole cluster. `None` if it names no domain.
    pub fn from_label(text: &str) -> Option<Self> {
        let (cluster, clique) = match text.rsplit_once('.').map(|(head, tail)| (head, tail.parse()))
        {
            Some((head, Ok(clique))) => (head, Some(clique)),
            _ => (text, None),
        };
        match cluster.parse::<ClusterUuid>() {
            Ok(uuid) => Self::new(uuid, 0).map(|domain| Self { clique, ..domain }),
            Err(_) => (!text.is_empty()).then(|| Self { cluster: text.into(), clique: None }),
        }
    }
}

impl fmt::Display for DomainId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.cluster)?;
        self.clique.map_or(Ok(()), |clique| write!(out, ".{clique}"))
    }
}

/// A tray's answer to "which domain are you in?".
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DomainAnswer {
    /// No answer (hung, failing or still registering), with the reason. Its block stays.
    Unknown(SmolStr),
    /// Definitely in no single domain, with the reason.
    NoDomain(SmolStr),
    Member(DomainId),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_round_trip() {
        for label in ["0a1b2c3d-0000-4000-8000-00000000abcd.32766", "rack.7"] {
            assert_eq!(DomainId::from_label(label).unwrap().to_string(), label);
        }
    }

    #[test]
    fn a_zero_uuid_is_no_domain() {
        assert_eq!(DomainId::from_label("00000000-0000-0000-0000-000000000000.0"), None);
    }
}
