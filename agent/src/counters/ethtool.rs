//! Tells an Ethernet cable's own errors from those that are passed on.
//!
//! A cut-through switch has sent a frame on before it can check it, so the frames that one bad uplink
//! spoils fail their check at many sound ports. Only the bad cable's own ends see symbol errors.

use std::{collections::BTreeMap, time::Duration};

use topofleet_common::{
    SmolStr,
    counters::{Counter, Rise},
    service::command::{self, Limits},
};

use crate::host::admin_command;

/// After error correction. Corrected bits always rise on a sound link.
const SYMBOL_ERRORS: [&str; 2] = ["rx_pcs_symbol_err_phy", "rx_symbol_err_phy"];
/// mlx5 prints some dozens of lines for each of up to 256 queues.
const LIMITS: Limits = Limits { deadline: Duration::from_secs(5), output: 2 << 20 };

/// Each interface's symbol errors, as of its latest frame that failed a check.
#[derive(Default)]
pub(super) struct SymbolErrors(BTreeMap<SmolStr, u64>);

impl SymbolErrors {
    /// Where the driver does not count symbol errors, the rise stays as it is.
    pub async fn attribute(&mut self, words: &[String], interface: &SmolStr, rise: &mut Rise) {
        let Some(total) = symbol_errors(words, interface).await else { return };
        let last = self.0.insert(interface.clone(), total);
        let own = last.map_or(0, |last| total.saturating_sub(last));
        // The symbol errors may be of a far longer time than the rise is.
        let failed = rise.of(Counter::Receive).min(own.try_into().unwrap_or(u32::MAX));
        rise.counts[Counter::Receive as usize] = failed;
        rise.counts[Counter::Symbol as usize] = rise.of(Counter::Symbol).max(failed);
    }
}

async fn symbol_errors(words: &[String], interface: &str) -> Option<u64> {
    let mut program = admin_command(words).ok()?;
    let output =
        command::run(program.arg(interface), LIMITS).await.and_then(command::Output::success);
    let output = output.inspect_err(|error| tracing::debug!("{error:#}")).ok()?;
    let total = |line: &str| {
        let (name, total) = line.split_once(':')?;
        total.trim().parse::<u64>().ok().filter(|_| SYMBOL_ERRORS.contains(&name.trim()))
    };
    String::from_utf8_lossy(&output).lines().filter_map(total).reduce(u64::saturating_add)
}
