//! Keeps sources current: a file when it changes, and anything else on a timer.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use topofleet_common::service::{Backoff, command::Failed, jitter};

use super::{Fetch, FileSource, follower::Follower};
use crate::{
    Events,
    clock::wall_time,
    core::{Content, Event, Reading, SourceId},
};

/// Polling also works on NFS, and through the symbolic links of a mounted ConfigMap.
const POLL: Duration = Duration::from_millis(500);
/// The largest file allowed is read in a tenth of this.
const READ_DEADLINE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(10);

/// A source's connection to the core.
#[derive(Debug, Clone)]
pub struct SourceLink {
    pub id: SourceId,
    pub events: Events,
    /// Changes on `topofleet rescan`.
    pub rescans: watch::Receiver<()>,
}

impl SourceLink {
    /// Asks at once, then at each interval, and sooner after a failure. It runs until it is dropped.
    pub async fn poll<Data: Into<Content>>(
        mut self,
        mut source: impl Fetch<Data>,
        interval: Duration,
    ) {
        let mut backoff = Backoff::new(FIRST_RETRY, interval);
        loop {
            // The start counts, so that whatever an agent saw during a long fetch is newer.
            let at = wall_time();
            let pause = match source.fetch().await {
                Ok(data) => {
                    let (source, content) = (self.id.clone(), data.into());
                    self.send(Event::SourceRead { source, content, at }).await;
                    backoff.reset();
                    jitter(interval)
                }
                Err(failure) => {
                    self.fail(format!("{:#}", failure.cause)).await;
                    if let Ok(Failed { detail: Some(text), .. }) = failure.cause.downcast() {
                        self.send(Event::SourceComplained { source: self.id.clone(), text }).await;
                    }
                    if let Some(asked) = failure.retry_after {
                        // Not even a rescan cuts this short.
                        sleep(asked).await;
                    }
                    backoff.next_delay().saturating_sub(failure.retry_after.unwrap_or_default())
                }
            };
            self.pause(pause).await;
        }
    }

    /// Reads a file at once, and again when it has changed and then stood still.
    pub async fn follow(mut self, file: FileSource) {
        let mut follower = Follower::new(file);
        let mut forced = false;
        loop {
            let mut look = tokio::task::spawn_blocking(move || (follower.look(forced), follower));
            // A call on a dead file server cannot be cancelled, so it is reported and waited for.
            let (looked, hung) = match timeout(READ_DEADLINE, &mut look).await {
                Ok(looked) => (looked, false),
                Err(_) => {
                    self.fail(format!("reading {} has taken over {READ_DEADLINE:?}", self.id))
                        .await;
                    (look.await, true)
                }
            };
            let reading;
            (reading, follower) = match looked {
                Ok(looked) => looked,
                Err(error) => return self.fail(format!("reading {}: {error}", self.id)).await,
            };
            let unanswered = reading.is_none() && (forced || hung);
            match reading {
                Some(Ok(Reading { content, said_at: at })) => {
                    self.send(Event::SourceRead { source: self.id.clone(), content, at }).await;
                }
                Some(Err(error)) => self.fail(format!("{error:#}")).await,
                None => {}
            }
            if follower.is_done() {
                return;
            }
            forced = self.pause(POLL).await || unanswered;
        }
    }

    /// True if a rescan cut it short.
    async fn pause(&mut self, span: Duration) -> bool {
        tokio::select! {
            Ok(()) = self.rescans.changed() => true,
            () = sleep(span) => false,
        }
    }

    async fn fail(&self, error: String) {
        self.send(Event::SourceFailed { source: self.id.clone(), error }).await;
    }

    async fn send(&self, event: Event) {
        // The loop is gone only when the daemon stops.
        let _ = self.events.send(event).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;
    use topofleet_topology::SourceData;

    use super::*;
    use crate::sources::FetchError;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Fails with each of these pauses in turn, from the last.
    struct Busy(Vec<Option<Duration>>);

    impl Fetch for Busy {
        async fn fetch(&mut self) -> Result<SourceData, FetchError> {
            Err(FetchError { cause: anyhow::anyhow!("busy"), retry_after: self.0.pop().flatten() })
        }
    }

    #[tokio::test]
    async fn a_rescan_ends_the_back_off_but_not_a_pause_that_the_server_asked_for() {
        let ((events, mut inbox), (rescan, rescans)) = (mpsc::channel(8), watch::channel(()));
        let link = SourceLink { id: SourceId::Configured("busy".into()), events, rescans };
        tokio::spawn(link.poll(Busy(vec![Some(HOUR), None]), HOUR));
        for _ in ["at the start", "on a rescan"] {
            assert!(matches!(inbox.recv().await, Some(Event::SourceFailed { .. })));
            rescan.send_replace(());
        }
        // The task runs on this thread, and needs no more than a turn for each wait.
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
        assert!(inbox.try_recv().is_err());
    }
}
