//! The daemon's own folder: the file that Slurm reads, and the copies that make changing it safe.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use topofleet_common::{NodeName, service::PUBLIC};
use topofleet_topology::slurm::{self, Format, Moves};

use super::Config;
use crate::fence::Fence;

/// What topofleet would publish now.
pub const PROPOSED: &str = "proposed";
/// The site's own file, as first found.
const SITE: &str = "site";
/// Someone's edit, as last found.
pub const EDITED: &str = "edited";
/// What topofleet last left in place.
pub const WRITTEN: &str = "written";
/// The previous file, while a change is unconfirmed. Empty if there was none.
pub const UNDO: &str = "undo";
/// Exists while Slurm has yet to load the file, so that its view is not taken for drift.
pub const AHEAD: &str = "ahead";
/// The places that topofleet gave nodes with `scontrol update`, whatever the format.
const MOVED: &str = "moved.json";
/// Exists while the hook has yet to distribute a restored file.
const RESTORED: &str = "restored";
/// Its age is the time since the last reconfigure, also across restarts.
const STAMP: &str = "reconfigured";

/// Far more than sixteen topologies of 65,536 nodes that do not fold.
const MOST_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone)]
pub struct Folder {
    /// The one that Slurm reads.
    pub file: PathBuf,
    pub fence: Fence,
}

impl Folder {
    pub fn new(directory: &Path, format: Format) -> Self {
        Self { file: directory.join(format.file_name()), fence: Fence::default() }
    }

    pub fn of(config: &Config) -> Self {
        Self { fence: config.fence.clone(), ..Self::new(&config.directory, config.format) }
    }

    /// Always readable by all, even where an editor left it private.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.fence.check()?;
        if fs::metadata(path).is_ok_and(|old| old.permissions().mode() & 0o004 == 0) {
            // Another user's file cannot be opened up, only replaced.
            fs::set_permissions(path, Permissions::from_mode(PUBLIC)).or_else(|_| remove(path))?;
        }
        self.fence.write(path, content, PUBLIC).map(drop)
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        self.fence.check()?;
        remove(path)
    }

    pub fn copy(&self, suffix: &str) -> PathBuf {
        self.file.with_added_extension(suffix)
    }

    /// Keeps a file that topofleet did not write, and puts back one that was deleted.
    pub fn preserve(&self) -> Result<()> {
        match (read(&self.file)?, read(&self.copy(WRITTEN))?) {
            (None, Some(written)) => self.write(&self.file, &written),
            (Some(found), written) if written.as_ref() != Some(&found) => {
                let site = read(&self.copy(SITE))?;
                let first = written.is_none() && site.is_none_or(|site| site == found);
                self.write(&self.copy(if first { SITE } else { EDITED }), &found)
            }
            _ => Ok(()),
        }
    }

    /// Puts the text in place, until [`Self::confirm`] or [`Self::restore`].
    pub fn stage(&self, text: &str) -> Result<()> {
        // An earlier undo is older, and still the last file that is known to be good.
        if !self.copy(UNDO).exists() {
            let (found, written) = (read(&self.file)?, read(&self.copy(WRITTEN))?);
            let readable = |bytes: &&Vec<u8>| slurm::parse(&String::from_utf8_lossy(bytes)).is_ok();
            let previous = found.as_ref().filter(readable).or(written.as_ref()).or(found.as_ref());
            self.write(&self.copy(UNDO), previous.map_or(&[], Vec::as_slice))?;
        }
        self.write(&self.file, text.as_bytes())
    }

    pub fn confirm(&self, text: &str) -> Result<()> {
        self.write(&self.copy(WRITTEN), text.as_bytes())?;
        self.settle()
    }

    pub fn is_unconfirmed(&self) -> bool {
        self.copy(UNDO).exists() || self.copy(RESTORED).exists()
    }

    /// Puts the previous file back, once, so that a later edit is not lost. Then
    /// [`Self::settle`].
    pub fn restore(&self) -> Result<()> {
        match read(&self.copy(UNDO))? {
            Some(previous) if previous.is_empty() => self.remove(&self.file)?,
            Some(previous) => self.write(&self.file, &previous)?,
            None => return Ok(()),
        }
        self.write(&self.copy(RESTORED), b"")?;
        self.remove(&self.copy(UNDO))
    }

    pub fn settle(&self) -> Result<()> {
        self.remove(&self.copy(UNDO))?;
        self.remove(&self.copy(RESTORED))
    }

    pub fn mark(&self, suffix: &str, exists: bool) -> Result<()> {
        if exists { self.write(&self.copy(suffix), b"") } else { self.remove(&self.copy(suffix)) }
    }

    /// Each node's `Topology=`, where topofleet set it. Without this record, those places would be
    /// taken for an administrator's.
    pub fn moved(&self) -> BTreeMap<NodeName, String> {
        let bytes = read(&self.file.with_file_name(MOVED)).ok().flatten().unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn record(&self, moves: &Moves) -> Result<()> {
        let mut moved = self.moved();
        for (place, nodes) in moves {
            moved.extend(nodes.iter().map(|node| (node.clone(), place.clone())));
        }
        self.write(&self.file.with_file_name(MOVED), &serde_json::to_vec(&moved)?)
    }

    /// A reconfigure undoes every `scontrol update` of a node's place.
    pub fn forget_moves(&self) -> Result<()> {
        self.remove(&self.file.with_file_name(MOVED))
    }

    pub fn stamp(&self) -> Result<()> {
        self.remove(&self.copy(STAMP))?;
        self.write(&self.copy(STAMP), b"")
    }

    /// `None` if there was none, or the clock has gone back since.
    pub fn since_reconfigure(&self) -> Option<Duration> {
        fs::metadata(self.copy(STAMP)).ok()?.modified().ok()?.elapsed().ok()
    }
}

/// Makes a folder that others can read whatever the umask. An existing one is left as it is.
pub fn create(directory: &Path) -> Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(directory)
        .and_then(|()| fs::set_permissions(directory, Permissions::from_mode(0o755)))
        .with_context(|| format!("creating {}", directory.display()))
}

/// `None` if it is absent. Follows no link and opens no pipe, because the processes that read this
/// folder have more privilege than the one that writes it.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits();
    let read = || {
        let mut file = match fs::File::options().read(true).custom_flags(flags).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let metadata = file.metadata()?;
        ensure!(
            metadata.is_file() && metadata.len() <= MOST_BYTES,
            "it is not a small, plain file"
        );
        let mut bytes = Vec::new();
        file.by_ref().take(MOST_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    };
    read().with_context(|| format!("reading {}", path.display()))
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("removing {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "SwitchName=a Nodes=n1\n";

    fn text(path: &Path) -> Option<String> {
        fs::read_to_string(path).ok()
    }

    #[test]
    fn the_sites_file_and_a_later_edit_are_kept_apart() {
        let directory = tempfile::tempdir().unwrap();
        let folder = Folder::new(directory.path(), Format::Tree);
        fs::write(&folder.file, "site").unwrap();
        folder.preserve().unwrap();
        folder.stage(OURS).unwrap();
        folder.confirm(OURS).unwrap();
        folder.preserve().unwrap();
        assert_eq!(text(&folder.copy(EDITED)), None);

        fs::write(&folder.file, "edit").unwrap();
        folder.preserve().unwrap();
        assert_eq!(text(&folder.copy(SITE)).unwrap(), "site");
        assert_eq!(text(&folder.copy(EDITED)).unwrap(), "edit");

        folder.stage("next").unwrap();
        folder.restore().unwrap();
        assert_eq!(text(&folder.file).unwrap(), OURS, "a broken edit is nothing to go back to");

        fs::write(&folder.file, "urgent").unwrap();
        folder.restore().unwrap();
        assert_eq!(text(&folder.file).unwrap(), "urgent");
    }

    #[test]
    fn undoing_the_first_file_removes_it_and_a_deleted_file_comes_back() {
        let directory = tempfile::tempdir().unwrap();
        let folder = Folder::new(directory.path(), Format::Yaml);
        folder.stage("first").unwrap();
        folder.stage("second").unwrap();
        folder.restore().unwrap();
        assert!(folder.is_unconfirmed() && !folder.file.exists());

        folder.confirm(OURS).unwrap();
        folder.preserve().unwrap();
        assert_eq!(text(&folder.file).unwrap(), OURS);
    }
}
