//! How every source of Ethernet cabling reads names, so that they agree.

use crate::{Guid, node_name};

/// The identity of a switch, whether or not its name comes with a domain.
pub fn switch_guid(name: &str) -> Guid {
    Guid::of_name(node_name::short(name))
}

/// Whether an interface is named as only a switch's are: `swp1` on Cumulus Linux, `Ethernet4` on
/// SONiC and EOS, `400GE1/0/1` and the like elsewhere.
pub fn is_switch_port(name: &str) -> bool {
    let numbered = |rest: &str| rest.starts_with(|letter: char| letter.is_ascii_digit());
    name.split('/').skip(1).any(numbered)
        || ["swp", "Ethernet"].iter().any(|stem| name.strip_prefix(stem).is_some_and(numbered))
}
