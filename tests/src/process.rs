//! Child processes that end with their test, and show their logs if it fails.

use std::{
    ffi::OsStr,
    fs,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::NamedTempFile;

use crate::{binary, wait_for, wait_until};

/// One of the project's binaries, with no standard input.
pub fn command(name: &str) -> Command {
    let mut command = Command::new(binary(name));
    command.stdin(Stdio::null()).env_remove("NOTIFY_SOCKET");
    command
}

/// Runs `topofleet` to its end.
pub fn topofleet<A: AsRef<OsStr>>(arguments: impl IntoIterator<Item = A>) -> Finished {
    finish(command("topofleet").args(arguments))
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap_or_else(|error| panic!("starting {command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Finished {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a run that must have exited 0.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// The standard error of a run that must have exited 2 with no result.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert!(self.code == Some(2) && self.stdout.is_empty(), "{self:?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// A background process, killed when dropped.
#[derive(Debug)]
pub struct Process {
    child: Child,
    title: String,
    log: NamedTempFile,
}

impl Process {
    /// Standard output and standard error go to [`Self::log`].
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a temporary file");
        let pipe = || log.as_file().try_clone().expect("a file descriptor");
        let title = format!("{command:?}");
        let child = command.stdout(pipe()).stderr(pipe()).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("starting {title}: {error}")),
            title,
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once it is reaped, its id may be another process's.
        assert!(self.is_running(), "{} has ended", self.title);
        kill(Pid::from_raw(self.id().cast_signed()), signal).expect("our own child");
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process to end", || self.child.try_wait().expect("our own child"))
    }

    /// SIGTERM.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// SIGKILL, unless it has ended.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.title, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
