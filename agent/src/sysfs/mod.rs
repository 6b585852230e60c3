//! Reads attributes, folders and links in sysfs.

pub mod vpd;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use topofleet_common::{SmolStr, natural_order};

/// An attribute's value. The kernel gives all of it in one read.
pub fn text(path: &Path) -> io::Result<String> {
    let mut buffer = [0; 512];
    let length = File::open(path)?.read(&mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..length]).trim().into())
}

/// A folder's entries, in natural order.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let mut names = fs::read_dir(folder)?.map(name).collect::<io::Result<Vec<String>>>()?;
    names.sort_by(|a, b| natural_order(a, b));
    Ok(names)
}

/// The last part of a link's target.
pub fn linked(path: &Path) -> Option<SmolStr> {
    Some(fs::read_link(path).ok()?.file_name()?.to_str()?.into())
}
