//! The reason by which topofleet knows its own drains: `topofleet: KIND: MESSAGE #CHECK`.
//!
//! CHECK is a hash of the node and the text. A reason that an administrator has edited, or copied to
//! another node, fails it and counts as the administrator's. The applier can test it with no database.

use ring::digest::{SHA256, digest};
use topofleet_common::NodeName;
use topofleet_topology::Kind;

use crate::core::drains::Cause;

const PREFIX: &str = "topofleet: ";
/// Slurm shows and stores a reason on one line. `topofleet node` has the whole message.
const LONGEST_MESSAGE: usize = 200;
/// What slurmctld appends to a reason, each after ` : `, as a node is restarted for its repair.
const SLURMS_NOTES: [&str; 4] =
    ["reboot issued", "reboot complete", "Not responding", "Node unexpectedly rebooted"];

fn check(node: &NodeName, text: &str) -> String {
    let hash = digest(&SHA256, format!("{node} {text}").as_bytes());
    hash.as_ref()[..3].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The message can quote a switch's description. Nothing is kept that is syntax to scontrol, to
/// slurmdbd's queries or to those who parse `sinfo`.
pub fn reason(node: &NodeName, Cause { kind, message }: &Cause) -> String {
    let plain = message.chars().filter_map(|letter| match letter {
        '\'' => None,
        ';' => Some(','),
        _ if letter.is_ascii_alphanumeric() || " .,:/_+-%()[]".contains(letter) => Some(letter),
        _ => Some('_'),
    });
    let message: String = plain.take(LONGEST_MESSAGE).collect();
    let text = format!("{PREFIX}{kind}: {}", message.trim());
    format!("{text} #{}", check(node, &text))
}

/// The kind of finding, if the reason is topofleet's own for this node.
pub fn kind_in(node: &NodeName, reason: &str) -> Option<Kind> {
    let (text, end) = reason.split_once(" #")?;
    let (kind, _) = text.strip_prefix(PREFIX)?.split_once(':')?;
    let mut parts = end.split(" : ");
    let intact = parts.next()? == check(node, text) && parts.all(|it| SLURMS_NOTES.contains(&it));
    serde_json::from_value(kind.into()).ok().filter(|_| intact)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_untouched_reason_is_ours() {
        let [node, other] = ["n1", "n2"].map(|name| name.parse::<NodeName>().unwrap());
        let message = "n1's \"a\"\nState=DOWN; `b` #1|\\ é".into();
        let ours = reason(&node, &Cause { kind: Kind::SlowLink, message });
        assert!(
            ours.starts_with("topofleet: slow-link: n1s _a__State_DOWN, _b_ _1__ _ #"),
            "{ours}"
        );
        for kept in [ours.clone(), format!("{ours} : Not responding")] {
            assert_eq!(kind_in(&node, &kept), Some(Kind::SlowLink));
        }
        assert_eq!(kind_in(&other, &ours), None);
        for theirs in [
            format!("{ours} RMA"),
            format!("{ours} : RMA"),
            ours.replace("n1s", "see"),
            "topofleet: slow-link: says so".into(),
        ] {
            assert_eq!(kind_in(&node, &theirs), None, "{theirs}");
        }
    }
}
