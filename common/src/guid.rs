//! The identity of a switch, an adapter or a port.

use std::{fmt, str::FromStr};

use crate::InvalidId;

/// An InfiniBand GUID, or a stand-in derived from a name where the hardware has none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

/// No vendor has this prefix. One bit would not do: administrators make up GUIDs such as `11:22:...`.
const DERIVED: u64 = 0xff << 56;

impl Guid {
    /// The same value for the same name in every source and release, whatever the letter case.
    pub fn of_name(name: &str) -> Self {
        // FNV-1a: ledgers store the result, so the function can never change.
        let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3)
        });
        Self(hash | DERIVED)
    }

    /// The identity of a host's Ethernet interface, whatever the host's domain suffix.
    pub fn of_interface(host: &str, interface: &str) -> Self {
        Self::of_name(&format!("{} {interface}", crate::node_name::short(host)))
    }

    /// Whether this came from a name, and so means nothing to an operator.
    pub fn is_derived(self) -> bool {
        self.0 & DERIVED == DERIVED
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#018x}", self.0)
    }
}

impl fmt::Debug for Guid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// Reads bare hex, `0x` hex, and sysfs's `e09d:7303:007a:4bd8`.
impl FromStr for Guid {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        let digits = digits.replace(':', "");
        u64::from_str_radix(&digits, 16)
            .ok()
            .filter(|_| !digits.starts_with('+'))
            .map(Self)
            .ok_or_else(|| InvalidId::new(text, "a GUID (up to 16 hex digits)"))
    }
}

crate::serde_as_text_or_raw!(Guid);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_reads_the_same() {
        for text in ["0002:c903:007b:78b0", "0x2c903007b78b0", "0002C903007B78B0"] {
            assert_eq!(text.parse(), Ok(Guid(0x2_c903_007b_78b0)));
        }
        for text in ["", "0x", "+1", "12345678901234567", "mlx5_0"] {
            assert!(text.parse::<Guid>().is_err(), "{text}");
        }
    }

    #[test]
    fn derived_values_are_frozen() {
        assert_eq!(Guid::of_name("A"), Guid(0xff63_dc4c_8601_ec8c));
        assert!(!Guid(0x1122_3344_7766_7790).is_derived());
        assert_eq!(Guid::of_interface("n1.example.org", "eth0"), Guid::of_interface("N1", "eth0"));
    }
}
