//! The files that people hand to topofleet, and fabric managers' replies. A file's reader takes the
//! bytes as they were saved (see [`topofleet_common::text`]). Its errors give the line, and leave the
//! file's name to the caller.

mod domains;
pub mod inventory;
mod json;
mod name_map;
mod named;
pub mod netq;
pub mod nmx;
mod nodes;
mod ods;
pub mod plan;
mod reports;
mod saved;
mod sheet;
mod site;
mod table;
pub mod ufm;
mod workbook;

use std::io::Read;

use anyhow::{Result, bail};
pub use domains::domains;
pub use name_map::name_map;
pub use netq::netq;
pub use nodes::{node_list, nodes};
pub use reports::reports;
pub use site::site;
use topofleet_common::fabric;
use topofleet_topology::SourceData;

/// Any tool's view of an InfiniBand fabric.
pub fn cabling(input: impl Read + Send, allow_partial: bool) -> Result<SourceData> {
    match fabric::read(input, allow_partial) {
        Ok(cabling) => Ok(SourceData::from(cabling)),
        Err(error @ fabric::Error::Partial { .. }) if !allow_partial => {
            bail!("{error} (--allow-partial uses what is there)")
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests;
