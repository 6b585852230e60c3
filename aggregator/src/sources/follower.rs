//! Decides when a file has changed, and is whole enough to read.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    time::{Duration, Instant},
};

use anyhow::Result;
use topofleet_common::Timestamp;

use super::FileSource;
use crate::{
    clock::wall_time,
    core::{Content, Reading},
};

/// A file that is saved once or twice is waited for; one that is rewritten more often is not.
const REWRITES: u32 = 2;
/// How often a file is read although it looks the same: after a failure, or for its includes.
const REREAD: Duration = Duration::from_secs(60);

/// Changes whenever a file's content may have.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Stamp {
    identity: (u64, u64),
    size: u64,
    changed: (i64, i64),
    modified: Timestamp,
    /// A pipe can be read only once.
    pipe: bool,
}

fn stamp(file: &FileSource) -> Option<Stamp> {
    let status = fs::metadata(file.watched_path()?).ok()?;
    Some(Stamp {
        identity: (status.dev(), status.ino()),
        size: status.size(),
        changed: (status.ctime(), status.ctime_nsec()),
        modified: status.modified().ok()?.into(),
        pipe: status.file_type().is_fifo(),
    })
}

pub struct Follower {
    file: FileSource,
    /// The file at the last look, and when it was last read.
    seen: Option<Stamp>,
    taken: Option<Stamp>,
    read_at: Option<Instant>,
    failed: bool,
    /// How many looks in a row have found it rewritten, and what the last of them read.
    rewrites: u32,
    unconfirmed: Option<Content>,
}

impl Follower {
    pub fn new(file: FileSource) -> Self {
        Self {
            file,
            seen: None,
            taken: None,
            read_at: None,
            failed: false,
            rewrites: 0,
            unconfirmed: None,
        }
    }

    /// Reads the file if that is due, and if nothing is writing to it.
    pub fn look(&mut self, forced: bool) -> Option<Result<Reading>> {
        let before = std::mem::replace(&mut self.seen, stamp(&self.file));
        let unconfirmed = self.unconfirmed.take();
        if let Some(read_at) = self.read_at {
            if self.seen != before {
                return self.look_at_changed(before?, unconfirmed);
            }
            let stale = (self.failed || self.file.has_includes()) && read_at.elapsed() >= REREAD;
            if !(forced || stale || self.seen != self.taken) {
                self.rewrites = 0;
                return None;
            }
        }
        let reading = self.read();
        (self.is_done() || stamp(&self.file) == self.taken).then_some(reading)
    }

    /// A file that is rewritten again and again never stands still. It is whole if it was renamed
    /// into place, or if it says the same twice.
    fn look_at_changed(
        &mut self,
        before: Stamp,
        unconfirmed: Option<Content>,
    ) -> Option<Result<Reading>> {
        let now = self.seen?;
        let renamed = now.identity != before.identity;
        let growing = !renamed && now.size > before.size;
        self.rewrites += u32::from(!growing);
        if growing || self.rewrites <= REWRITES {
            return None;
        }
        match self.read() {
            Ok(reading) if renamed || unconfirmed.as_ref() == Some(&reading.content) => {
                return Some(Ok(reading));
            }
            Err(error) if renamed => return Some(Err(error)),
            Ok(reading) => self.unconfirmed = Some(reading.content),
            Err(_) => {}
        }
        self.taken = None;
        None
    }

    fn read(&mut self) -> Result<Reading> {
        let input = self.file.read();
        (self.taken, self.read_at, self.failed) = (self.seen, Some(Instant::now()), input.is_err());
        let stamp = self.taken.filter(|_| !self.is_done());
        Ok(Reading {
            content: input?,
            said_at: stamp.map_or_else(wall_time, |stamp| stamp.modified),
        })
    }

    pub fn is_done(&self) -> bool {
        self.file.watched_path().is_none() || self.taken.is_some_and(|stamp| stamp.pipe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::Inputs;

    #[test]
    fn a_file_that_never_stands_still_is_read_unless_it_is_growing() {
        let folder = tempfile::tempdir().unwrap();
        let (path, draft) = (folder.path().join("nodes"), folder.path().join("draft"));
        let inputs = Inputs { nodes: Some(format!("@{}", path.display())), ..Inputs::default() };
        let looks = |write: &dyn Fn(u64)| {
            let mut follower = Follower::new(inputs.sources().remove(0));
            let look = |round| {
                write(round);
                // The clock may not have moved since the last round.
                let time = std::time::UNIX_EPOCH + Duration::from_secs(round);
                fs::File::open(&path).unwrap().set_modified(time).unwrap();
                follower.look(false).is_some_and(|reading| reading.is_ok())
            };
            (1..=6).map(look).collect::<Vec<_>>()
        };
        let renamed = looks(&|round| {
            fs::write(&draft, format!("n{round}")).and_then(|()| fs::rename(&draft, &path)).unwrap()
        });
        assert_eq!(renamed, [true, false, false, true, true, true]);
        assert_eq!(
            looks(&|_| fs::write(&path, "n1").unwrap()),
            [true, false, false, false, true, false]
        );
        let growing = looks(&|round| fs::write(&path, "n1\n".repeat(round as usize)).unwrap());
        assert_eq!(growing, [true, false, false, false, false, false]);
    }
}
