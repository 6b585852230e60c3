//! The check that the settings' tables share.

use std::time::Duration;

use anyhow::{Result, ensure};

pub fn within(key: &str, value: Duration, least: &str, most: &str) -> Result<()> {
    let range = humantime::parse_duration(least)?..=humantime::parse_duration(most)?;
    let shown = humantime::format_duration(value);
    ensure!(range.contains(&value), "`{key}` is {shown}, and must be from {least} to {most}");
    Ok(())
}
