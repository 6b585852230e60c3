//! Tells a site's hook and webhook of each warning. Each has a queue of its own, and a call that
//! fails holds up only later news of the same finding. What still waits at a stop is stored.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    sync::{
        broadcast::{self, error::RecvError},
        watch,
    },
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use topofleet_common::service::Backoff;
use topofleet_topology::{Finding, Kind, Severity, Subject};

use crate::{
    api::{Handle, model::Notice},
    config::{Config, Hooks},
    core::{Episode, Reporter},
    fence::Fence,
    store::SharedStore,
};

/// Of one snapshot each, which is minutes of them at the fastest.
pub const WAITING_BATCHES: usize = 1024;
/// One for each node of a large cluster. Beyond it, the oldest are dropped.
const MOST_WAITING: usize = 20_000;
/// With these pauses, about a quarter of an hour.
const ATTEMPTS: usize = 12;
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(300)];
/// Fewer in a row are a blip, and no finding.
const FAILURES_TO_REPORT: usize = 3;

pub type News = Arc<[Arc<Episode>]>;

#[derive(Debug, Clone, Copy)]
pub enum Listener {
    Command,
    Webhook,
}

struct Waiting {
    id: String,
    episode: Arc<Episode>,
    due: Instant,
    attempts: usize,
    pauses: Backoff,
}

impl Listener {
    fn key(self) -> &'static str {
        ["hooks.finding", "hooks.webhook"][self as usize]
    }

    async fn call(self, hooks: &Hooks, notice: &Notice) -> Result<()> {
        match (self, &hooks.webhook) {
            (Self::Command, _) if !hooks.finding.is_empty() => hooks.run_finding(notice).await,
            (Self::Webhook, Some(it)) => it.post(serde_json::to_vec(notice)?, hooks.timeout).await,
            _ => Ok(()),
        }
    }

    async fn report(self, handle: &Handle, cause: Option<String>) {
        let finding = cause.map(|cause| {
            let message = format!("`{}` cannot be told of findings: {cause}", self.key());
            let remedy = "Mend it, and read `topofleet history` for what it has missed.";
            Finding::new(Kind::NotifyFailed, Severity::Warning, message, remedy)
                .about([Subject::Setting(self.key().into())])
        });
        let reporter = [Reporter::FindingHook, Reporter::Webhook][self as usize];
        handle.report(reporter, Vec::from_iter(finding)).await;
    }
}

pub struct Queue {
    listener: Listener,
    news: broadcast::Receiver<News>,
    config: watch::Receiver<Arc<Config>>,
    handle: Handle,
    waiting: VecDeque<Waiting>,
    /// In a row.
    failures: usize,
}

impl Queue {
    pub fn new(
        listener: Listener,
        news: broadcast::Receiver<News>,
        config: watch::Receiver<Arc<Config>>,
        handle: Handle,
    ) -> Self {
        Self { listener, news, config, handle, waiting: VecDeque::new(), failures: 0 }
    }

    /// Ends when the core has and nothing is due, or at `last_call`.
    pub async fn run(mut self, store: SharedStore, fence: Fence, last_call: CancellationToken) {
        let (key, clock) = (self.listener.key(), self.handle.clock);
        // They are removed at once: told again after a crash, they could undo later news.
        let take = store.with(move |store| match store.kept::<Vec<Episode>>(key) {
            Some(kept) => store.keep(key, None::<&()>).map(|()| kept),
            None => Ok(Vec::new()),
        });
        let kept = take.await.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        self.add(&Vec::from_iter(
            kept.iter().map(|it| it.with_times(|at| clock.observed(at)).into()),
        ));

        last_call.run_until_cancelled(fence.guard(self.call_all())).await;

        while let Ok(episodes) = self.news.try_recv() {
            self.add(&episodes);
        }
        let left = self.waiting.iter().map(|it| it.episode.with_times(|at| clock.to_wall(at)));
        let left: Vec<_> = left.collect();
        if !left.is_empty()
            && let Err(error) = store.with(move |store| store.keep(key, Some(&left))).await
        {
            tracing::warn!("`{key}` will not be told of the findings that were waiting: {error:#}");
        }
    }

    async fn call_all(&mut self) {
        loop {
            let next = next_due(&self.waiting);
            let due = next.map_or_else(Instant::now, |at| self.waiting[at].due);
            let is_due = next.is_some() && due <= Instant::now();
            let has_news = !self.news.is_empty();
            tokio::select! {
                biased;
                arrived = self.news.recv(), if !is_due || has_news => match arrived {
                    Ok(episodes) => self.add(&episodes),
                    Err(RecvError::Lagged(_)) => self.warn_of_loss(),
                    Err(RecvError::Closed) => return,
                },
                Ok(()) = self.config.changed() => {
                    self.waiting.iter_mut().for_each(|it| it.due = Instant::now());
                    self.forgive().await;
                }
                () = tokio::time::sleep_until(due), if next.is_some() => {
                    self.call(next.unwrap_or_default()).await;
                }
            }
        }
    }

    async fn call(&mut self, at: usize) {
        let (listener, config) = (self.listener, self.config.borrow().clone());
        let episode = self.waiting[at].episode.with_times(|it| self.handle.clock.to_wall(it));
        let Err(error) = listener.call(&config.hooks, &Notice::from(&episode)).await else {
            self.waiting.remove(at);
            return self.forgive().await;
        };
        let failed = &mut self.waiting[at];
        failed.attempts += 1;
        failed.due = Instant::now() + failed.pauses.next_delay();
        if failed.attempts == ATTEMPTS {
            tracing::warn!("`{}` was not told of {}: {error:#}", listener.key(), failed.id);
            self.waiting.remove(at);
        }
        self.failures += 1;
        if self.failures == FAILURES_TO_REPORT {
            listener.report(&self.handle, Some(format!("{error:#}"))).await;
        }
    }

    async fn forgive(&mut self) {
        if std::mem::take(&mut self.failures) >= FAILURES_TO_REPORT {
            self.listener.report(&self.handle, None).await;
        }
    }

    fn add(&mut self, episodes: &[Arc<Episode>]) {
        let (due, queue) = (Instant::now(), &mut self.waiting);
        queue.extend(episodes.iter().map(|episode| Waiting {
            id: episode.finding.id(),
            episode: episode.clone(),
            due,
            attempts: 0,
            pauses: Backoff::new(PAUSES[0], PAUSES[1]),
        }));
        if queue.drain(..queue.len().saturating_sub(MOST_WAITING)).count() > 0 {
            self.warn_of_loss();
        }
    }

    fn warn_of_loss(&self) {
        let key = self.listener.key();
        tracing::warn!("`{key}` is too far behind, and misses the oldest findings");
    }
}

/// The first that is due, or else the next to be, among the oldest news of each finding.
fn next_due(queue: &VecDeque<Waiting>) -> Option<usize> {
    let (now, mut seen) = (Instant::now(), HashSet::new());
    let mut soonest: Option<usize> = None;
    for (at, waiting) in queue.iter().enumerate().filter(|&(_, it)| seen.insert(&it.id)) {
        if waiting.due <= now {
            return Some(at);
        }
        soonest = soonest.filter(|&other| queue[other].due <= waiting.due).or(Some(at));
    }
    soonest
}
