//! How large each kind of file may be. The manual states these limits.

use std::io;

/// The most MiB in one input, after decompression. Each is judged by a cluster of 65,536 nodes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit(pub(super) u64);

impl Limit {
    /// Views of a fabric, reports and exports: three times the dump of a full subnet on five tiers.
    pub const LARGEST: Self = Self(1024);
    /// A domain file, which can be all that `nvidia-smi -q` said; NetQ's graph; a site's own JSON.
    pub const ANSWERS: Self = Self(256);
    /// A node list or a name map: a kilobyte for each node.
    pub const TABLE: Self = Self(64);
    /// One of Slurm's files with its includes: a long line for each node.
    pub const SLURM: Self = Self(32);
    /// Keys, certificates and revocation lists.
    pub(crate) const CREDENTIAL: Self = Self(16);
    /// Every node by name, twice over. Parsed TOML can take a hundred times its size.
    pub const CONFIGURATION: Self = Self(4);

    pub fn check(self, bytes: u64) -> io::Result<()> {
        if bytes <= self.0 << 20 {
            return Ok(());
        }
        let cause = format!("it is over the limit of {} MiB (after decompression)", self.0);
        Err(io::Error::new(io::ErrorKind::FileTooLarge, cause))
    }
}
