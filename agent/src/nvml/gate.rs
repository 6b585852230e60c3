//! Decides whether NVML may be opened now, by two files in the state folder that all of a node's
//! `topofleet-agent` processes honour.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use topofleet_common::service::{PUBLIC, write_if_changed};

const PAUSE_FILE: &str = "nvml.pause";
const LOCK_FILE: &str = "nvml.lock";
const LOCK_POLL: Duration = Duration::from_millis(100);

/// Without a state folder it is always open.
#[derive(Debug)]
pub struct Gate(Option<PathBuf>);

impl Gate {
    pub fn new(state_dir: Option<&Path>) -> Self {
        Self(state_dir.map(Path::to_owned))
    }

    fn file(&self, name: &str) -> Option<PathBuf> {
        self.0.as_ref().map(|folder| folder.join(name))
    }

    /// Why probing is paused. A pause file that holds no time pauses until it is removed.
    pub fn paused(&self) -> Option<String> {
        let path = self.file(PAUSE_FILE).filter(|path| path.exists())?;
        let text = fs::read_to_string(&path).unwrap_or_default();
        match humantime::parse_rfc3339_weak(text.trim()) {
            Ok(until) => (until > SystemTime::now()).then(|| format!("until {}", text.trim())),
            Err(_) => Some(format!("until {} is removed", path.display())),
        }
    }

    /// No probe starts after this. One may still be running: see [`Self::turn`].
    pub fn pause(&self, until: SystemTime) -> Result<()> {
        let path = self.file(PAUSE_FILE).context("pausing needs a state folder")?;
        let text = format!("{}\n", humantime::format_rfc3339_seconds(until));
        write_if_changed(&path, text.as_bytes(), PUBLIC).map(drop)
    }

    pub fn resume(&self) -> Result<()> {
        let Some(path) = self.file(PAUSE_FILE) else { return Ok(()) };
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("removing {}", path.display())),
        }
    }

    /// Waits until no probe is running, and keeps others from starting while the file is open.
    /// `None` where the folder is absent, is not ours or cannot be locked.
    pub async fn turn(&self) -> Option<File> {
        let path = self.file(LOCK_FILE)?;
        // Reading is enough to lock it, whichever user made it.
        let file = File::open(&path).or_else(|_| File::create(&path)).ok()?;
        loop {
            match file.try_lock() {
                Ok(()) => return Some(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(_)) => return None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_by_itself_unless_it_names_no_time() {
        let folder = tempfile::tempdir().unwrap();
        let (gate, minute) = (Gate::new(Some(folder.path())), Duration::from_secs(60));
        gate.pause(SystemTime::now() + minute).unwrap();
        assert!(gate.paused().is_some());
        gate.pause(SystemTime::now() - minute).unwrap();
        assert_eq!(gate.paused(), None);
        fs::write(folder.path().join(PAUSE_FILE), "").unwrap();
        assert!(gate.paused().unwrap().ends_with("is removed"));
        gate.resume().unwrap();
        assert_eq!(gate.paused(), None);
    }
}
