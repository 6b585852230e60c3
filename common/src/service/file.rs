//! Files that a reader never sees half written.

use std::{
    fs::{self, DirBuilder, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use atomic_write_file::{AtomicWriteFile, unix::OpenOptionsExt as _};

/// The mode of a key or a token.
pub const PRIVATE: u32 = 0o600;
/// The mode of a file that a scheduler reads.
pub const PUBLIC: u32 = 0o644;

/// Replaces a file atomically and durably, unless it already holds `content`. True if it wrote.
///
/// A new file gets `mode` whatever the umask. An existing one keeps its owner where that is allowed,
/// and its mode unless `mode` is private. A symbolic link stays, and its target is replaced.
pub fn write_if_changed(path: &Path, content: &[u8], mode: u32) -> Result<bool> {
    write_if_allowed(path, content, mode, None)
}

type Check<'a> = Option<&'a dyn Fn() -> io::Result<()>>;

/// [`write_if_changed`], with a check that runs first, and again just before the file is replaced.
pub fn write_if_allowed(path: &Path, content: &[u8], mode: u32, check: Check<'_>) -> Result<bool> {
    replace(path, content, mode, check).with_context(|| format!("writing {}", path.display()))
}

fn replace(path: &Path, content: &[u8], mut mode: u32, check: Check<'_>) -> io::Result<bool> {
    check.map_or(Ok(()), |check| check())?;
    if let Ok(old) = fs::metadata(path) {
        if !old.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if old.len() == content.len() as u64 && fs::read(path).is_ok_and(|old| old == content) {
            return Ok(false);
        }
        if mode & 0o077 != 0 {
            mode = old.permissions().mode() & 0o777;
        }
    }
    let path = follow_links(path)?;
    let mut file = AtomicWriteFile::options().mode(mode).preserve_mode(false).open(&path)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.write_all(content)?;
    if let Some(check) = check {
        // The slow part of the commit, so that only the rename follows the check.
        file.sync_all()?;
        check()?;
    }
    file.commit()?;
    Ok(true)
}

/// Unlike `canonicalize`, follows a link whose target does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    // The kernel's own limit.
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(nix::errno::Errno::ELOOP.into())
}

/// A copy has another owner and group, so it is public only if everyone may read the original.
pub fn mode_of_copy(original: &Path) -> u32 {
    let is_public = fs::metadata(original).is_ok_and(|file| file.permissions().mode() & 0o004 != 0);
    if is_public { PUBLIC } else { PRIVATE }
}

/// Creates a folder, and its parents, for the owner alone. An existing one is left as it is.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("creating {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_is_written_and_a_link_and_a_mode_survive() {
        let folder = tempfile::tempdir().unwrap();
        let (link, real) = (folder.path().join("link"), folder.path().join("real"));
        let mode = || fs::metadata(&real).unwrap().permissions().mode() & 0o777;
        std::os::unix::fs::symlink("real", &link).unwrap();
        assert!(write_if_changed(&link, b"a", 0o664).unwrap());
        assert!(!write_if_changed(&link, b"a", PUBLIC).unwrap());
        assert!(write_if_changed(&link, b"b", PUBLIC).unwrap());
        assert!(link.is_symlink() && fs::read(&real).unwrap() == b"b" && mode() == 0o664);
        assert!(write_if_changed(&link, b"key", PRIVATE).unwrap());
        assert_eq!(mode(), PRIVATE);
    }

    #[test]
    fn a_folder_is_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let error = write_if_changed(folder.path(), b"a", PUBLIC).unwrap_err();
        assert!(format!("{error:#}").ends_with("it is not a regular file"));
    }
}
