//! What the end-to-end tests share. Everything here panics on failure, as a test would.
#![forbid(unsafe_code)]

mod aggregator;
mod binaries;
mod process;
mod site;
mod wait;

use std::{
    env,
    path::{Path, PathBuf},
};

pub use aggregator::Aggregator;
pub use binaries::binary;
pub use nix::sys::signal::Signal;
pub use process::{Finished, Process, command, finish, topofleet};
pub use site::{Outputs, Site, domain_answers};
pub use wait::{PATIENCE, wait_for, wait_until, wait_within};

/// Replaces a file atomically, so that a daemon never reads half of it.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    use topofleet_common::service::{PUBLIC, write_if_changed};
    let path = path.as_ref();
    std::fs::create_dir_all(path.parent().expect("a file has a folder")).expect("a new folder");
    write_if_changed(path, content.as_ref(), PUBLIC).expect("a writable file");
    path.to_owned()
}

/// A capture under `$TOPOFLEET_SHARED/data`. A test that needs one is ignored, and run by a peer.
pub fn capture(name: &str) -> PathBuf {
    let shared = env::var_os("TOPOFLEET_SHARED").expect("TOPOFLEET_SHARED names the captures");
    let path = Path::new(&shared).join("data").join(name);
    assert!(path.exists(), "{} is missing", path.display());
    path
}
