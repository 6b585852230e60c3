//! How `health` asks the running agent: a socket in the state folder, which answers with one
//! verdict. Unlike a file, it cannot go on saying "ok" for an agent that has died or hangs.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::Path,
    time::Duration,
};

use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
    sync::watch,
    time,
};
use topofleet_common::report::{NodeReport, NvmlOutcome};

use super::{BaselineFile, Reading, Verdict};

/// An agent that takes longer is stopped or still starting, and the caller probes for itself.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_ANSWER: u64 = 64 << 10;
/// After a failure to listen or to accept.
const RETRY: Duration = Duration::from_secs(10);

/// A socket's path has room for 108 bytes, which a state folder can outgrow.
fn address(folder: &File) -> String {
    format!("/proc/self/fd/{}/health.sock", folder.as_raw_fd())
}

pub(super) async fn ask(state_dir: Option<&Path>) -> Option<Verdict> {
    let folder = File::open(state_dir?).ok()?;
    let mut answer = Vec::new();
    let asking = async {
        let stream = UnixStream::connect(address(&folder)).await?;
        stream.take(LONGEST_ANSWER).read_to_end(&mut answer).await
    };
    time::timeout(PATIENCE, asking).await.ok()?.ok()?;
    serde_json::from_slice(&answer).ok()
}

fn listen(state_dir: &Path) -> io::Result<UnixListener> {
    let folder = File::open(state_dir)?;
    let _ = fs::remove_file(address(&folder));
    UnixListener::bind(address(&folder))
}

/// Keeps the baseline and answers callers, for as long as there are reports.
pub(crate) async fn serve(state_dir: Option<&Path>, mut reports: watch::Receiver<NodeReport>) {
    let Some(state_dir) = state_dir else { return std::future::pending().await };
    let mut listener = None;
    let mut file = BaselineFile::new(Some(state_dir));
    let mut latest: Option<Reading> = None;
    loop {
        // Enrolment may be what makes the folder.
        if listener.is_none() {
            listener =
                listen(state_dir).inspect_err(|error| tracing::debug!("health: {error}")).ok();
        }
        let caller = async {
            match listener.as_ref().filter(|_| latest.is_some()) {
                Some(listener) => listener.accept().await.ok().map(|(stream, _)| stream),
                None => None,
            }
        };
        let caller = tokio::select! {
            changed = reports.changed() => match changed {
                Ok(()) => None,
                Err(_) => return,
            },
            Some(stream) = caller => Some(stream),
            () = time::sleep(RETRY) => continue,
        };
        let Some(mut now) = Reading::of(&reports.borrow_and_update()) else { continue };
        // While NVML is paused its last answer stands, so that a pause cannot hide a bad GPU.
        if let Some(before) = latest.filter(|_| now.nvlink.outcome == NvmlOutcome::Paused) {
            now.nvlink = before.nvlink;
        }
        let verdict = now.judge(file.update(&now));
        if let (Some(stream), Ok(answer)) = (caller, serde_json::to_vec(&verdict)) {
            // It fits the socket's buffer, so a caller that does not read holds nothing up.
            let _ =
                stream.into_std().and_then(|mut stream| io::Write::write_all(&mut stream, &answer));
        }
        latest = Some(now);
    }
}
