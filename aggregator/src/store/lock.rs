//! One writer for each state folder. The kernel frees the lock however its holder ends.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use topofleet_common::service::{PRIVATE, create_private_dir};

pub(super) const FILE: &str = "lock";
const DAEMON: &str = "topofleet serve";
const WITH_STANDBY: &str = "topofleet serve with a standby";
/// A command holds the lock for seconds at most.
const PATIENCE: Duration = Duration::from_secs(60);
/// A daemon's note may be left from a crash, until the new holder has written its own.
const NOTE_SETTLES: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Daemon,
    /// A daemon that is one of several heads.
    Head,
    Command,
}

/// The cause of a failure to lock, when waiting would not help.
#[derive(Debug, thiserror::Error)]
#[error("{folder} is in use by {holder}")]
pub struct Served {
    folder: String,
    holder: String,
}

#[derive(Debug)]
pub(super) struct Lock(File, pub Role);

impl Lock {
    /// Creates the folder if need be, and waits for a command but not for a daemon.
    pub(super) fn take(folder: &Path, role: Role) -> Result<Self> {
        create_private_dir(folder)?;
        let path = folder.join(FILE);
        let mut file = create_owned(&path)?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("locking {}", path.display()));
                }
            }
            let holder = fs::read_to_string(&path).unwrap_or_default().trim().to_owned();
            if holder.starts_with(DAEMON) && start.elapsed() > NOTE_SETTLES {
                return Err(Served { folder: folder.display().to_string(), holder }.into());
            }
            if start.elapsed() > PATIENCE {
                bail!("{} has been locked for {PATIENCE:?} by another process", folder.display());
            }
            thread::sleep(Duration::from_millis(20));
        }
        let who = match role {
            Role::Daemon => DAEMON,
            Role::Head => WITH_STANDBY,
            Role::Command => "a topofleet command",
        };
        let host = nix::unistd::gethostname().unwrap_or_default();
        let note = format!("{who} (process {} on {})\n", std::process::id(), host.display());
        // The note only explains the lock, so a full disk must not stop the holder.
        let _ = file.set_len(0).and_then(|()| file.write_all(note.as_bytes()));
        Ok(Self(file, role))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.set_len(0);
    }
}

/// Whether a running daemon owns the folder.
pub fn is_served(folder: &Path) -> bool {
    is_held_by(folder, DAEMON)
}

pub fn is_served_with_standby(folder: &Path) -> bool {
    is_held_by(folder, WITH_STANDBY)
}

fn is_held_by(folder: &Path, who: &str) -> bool {
    let path = folder.join(FILE);
    fs::read_to_string(&path).is_ok_and(|holder| holder.starts_with(who))
        && File::open(&path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Opens a file, or creates it for the folder's owner, so that a command run by root leaves nothing
/// that the service's user cannot open.
pub(super) fn create_owned(path: &Path) -> Result<File> {
    let new = !path.exists();
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(PRIVATE).custom_flags(nix::libc::O_NOFOLLOW);
    let file = options.open(path).with_context(|| format!("opening {}", path.display()))?;
    if new && let Some(Ok(folder)) = path.parent().map(fs::metadata) {
        // Only root may, and only root needs to.
        let _ = std::os::unix::fs::fchown(&file, Some(folder.uid()), Some(folder.gid()));
    }
    Ok(file)
}
