//! A head that does not lead: it keeps its folder current, and takes over when it may.

use std::{
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::{sleep, timeout};
use topofleet_common::{Timestamp, service::systemd};

use super::{
    Config,
    board::Look,
    choice::{Choice, Reason, choose},
    folder,
    leader::{Ending, Term},
    log,
    position::Relation,
    seat::{POLL, Seat},
    view::{Head, Link, Order, Outcome, View},
};
use crate::{
    clock::wall_time,
    core::CommandError,
    fleet::{
        relay::{Line, Question},
        trust,
    },
    store::{SharedStore, Store},
};

/// When etcd comes back, each head gets this long to say what it holds.
const ROLL_CALL: Duration = Duration::from_secs(2);
/// After a failure to take etcd's state, which may be large.
const RETRY: Duration = Duration::from_secs(5);
/// Stopping must not wait for an etcd that is down.
const FAREWELL: Duration = Duration::from_secs(3);

pub struct Follower {
    seat: Seat,
    election: Election,
    /// Its last term, until the others have been told that it is over.
    ended: Option<Ending>,
    /// Why that term failed, and until when it lets the others go first.
    rest: Option<(String, Instant)>,
    /// Why it failed to take etcd's state, and when it tries again.
    failure: Option<(String, Instant)>,
    /// The next commits are to be fetched with their checkpoint.
    wants_whole: bool,
    /// An operator has chosen etcd's state over its own.
    gives_way: bool,
    /// So that many tries to replace its own state make one copy of it.
    is_backed_up: bool,
    /// The tokens and verdicts that a leader is known to have.
    shared_decisions: Option<String>,
}

/// When it is safe to stand.
#[derive(Default)]
struct Election {
    /// Since when etcd has answered every time, and when it last did.
    contact: Option<Instant>,
    last_contact: Option<Instant>,
    /// What was left of the leader's lease when it was last seen.
    time_left: Option<Duration>,
    /// When there was last sure to be a leader.
    leader_alive: Timestamp,
    /// By then no earlier leader can be writing.
    free_at: Option<Instant>,
    /// Since when etcd has been seen to lack the state.
    lost_at: Option<Instant>,
    yielding_ends: Option<Instant>,
}

impl Election {
    fn see_leader(&mut self, time_left: Duration, config: &Config) {
        let silent = config.lease.saturating_sub(time_left);
        self.leader_alive = Timestamp(wall_time().0.saturating_sub(silent.as_millis() as u64));
        (self.time_left, self.free_at) = (Some(time_left), None);
    }

    /// A leader's key can also go before its time: with a restored etcd, or by someone's hand. Its
    /// holder may not know, so then the rest of its time is waited out.
    fn see_vacancy(&mut self, look: &Look, is_first: bool, config: &Config) {
        let has_expired = self.time_left.take().is_some_and(|left| left <= config.lease / 2);
        let is_free = has_expired || look.is_released || is_first;
        let wait = if is_free { Duration::ZERO } else { config.write_time() };
        self.free_at.get_or_insert(Instant::now() + wait);
    }

    fn may_stand(&mut self, fill: Option<Reason>, config: &Config) -> bool {
        let has_passed =
            |since: Option<Instant>, span| since.is_some_and(|it| it.elapsed() >= span);
        // What a restored etcd says of the heads is stale, until their leases there have run out.
        self.lost_at =
            (fill == Some(Reason::Lost)).then(|| self.lost_at.unwrap_or_else(Instant::now));
        self.free_at.is_some_and(|at| at <= Instant::now())
            && has_passed(self.contact, ROLL_CALL)
            && (self.lost_at.is_none() || has_passed(self.lost_at, config.lease + ROLL_CALL))
    }
}

impl Follower {
    pub fn new(
        config: &Config,
        store: SharedStore,
        folder: &Path,
        agents: SocketAddr,
    ) -> Result<(Self, Link)> {
        let (seat, link) = Seat::new(config, store, folder, agents)?;
        // A backup that has been put in place is more than the state that its mark names.
        let wants_whole = seat.store.lock().origin()?.restored;
        let follower = Self {
            seat,
            election: Election::default(),
            ended: None,
            rest: None,
            failure: None,
            wants_whole,
            gives_way: false,
            is_backed_up: false,
            shared_decisions: None,
        };
        Ok((follower, link))
    }

    /// Ends when this head has been elected.
    pub async fn stand_by(&mut self) -> Term {
        loop {
            match self.step().await {
                Ok(Some(term)) => return term,
                Ok(None) => {}
                Err(error) => self.lose_contact(&error),
            }
            tokio::select! {
                () = sleep(POLL) => {}
                Some((order, reply)) = self.seat.orders.recv() => drop(reply.send(self.obey(order).await)),
            }
        }
    }

    pub fn seat(&mut self) -> &mut Seat {
        &mut self.seat
    }

    /// Takes up where a term left off.
    pub fn resume(&mut self, mut ending: Ending) {
        let (now, lease) = (Instant::now(), self.seat.config.lease);
        self.rest = ending.failure.take().map(|cause| (cause, now + lease));
        self.seat.me.yields_to = ending.heir.take();
        self.election.yielding_ends = Some(now + 2 * lease);
        (self.election.leader_alive, self.election.free_at) = (ending.alive, None);
        (self.ended, self.shared_decisions) = (Some(ending), None);
        let problem = Some(format!("{} has stopped leading", self.seat.me.name));
        self.seat.view.send_modify(|view| (view.leader, view.problem) = (None, problem));
    }

    /// Lets another head take over at once.
    pub async fn leave(self) {
        let Seat { board, me, .. } = &self.seat;
        let farewell = async {
            if let Some(ending) = self.ended.as_ref().filter(|it| it.quiet_at <= Instant::now()) {
                board.release(&ending.proof).await?;
            }
            board.unregister(&me.name).await
        };
        // Failing is harmless: both leases run out.
        let _ = timeout(FAREWELL, farewell).await;
    }

    fn lose_contact(&mut self, error: &anyhow::Error) {
        self.election.contact = None;
        let is_recent = |at: Instant| at.elapsed() < self.seat.config.lease;
        let last = self.seat.view.borrow().clone();
        let leader =
            last.leader.clone().filter(|_| self.election.last_contact.is_some_and(is_recent));
        let holding = &self.seat.me.holding;
        self.show(View {
            problem: Some(format!("{error:#}")),
            is_stuck: true,
            heads: if leader.is_some() { last.heads } else { Vec::new() },
            leader,
            notes: Vec::new(),
            serial: holding.position.as_ref().map_or(0, |own| own.serial),
            revision: holding.revision,
        });
    }

    fn show(&self, view: View) {
        let last = self.seat.view.borrow().clone();
        if (&view.leader, &view.problem) != (&last.leader, &last.problem) {
            let line = match (&view.problem, &view.leader) {
                (Some(problem), _) => format!("not leading: {problem}"),
                (None, Some(leader)) => format!("standing by for {}", leader.name),
                (None, None) => "standing by".into(),
            };
            if view.is_stuck {
                tracing::warn!("{line}")
            } else {
                tracing::info!("{line}")
            }
            systemd::status(&line);
        }
        self.seat.show(view);
    }

    async fn read_folder(&mut self) -> Result<bool> {
        let folder = self.seat.folder.clone();
        let read = self.seat.store.with(move |store| folder::holding(store, &folder));
        let needs_whole;
        let before = self.seat.me.holding.clone();
        (self.seat.me.holding, needs_whole) = read.await?;
        self.seat.loaded.take_if(|_| self.seat.me.holding != before);
        Ok(needs_whole)
    }

    async fn step(&mut self) -> Result<Option<Term>> {
        let needs_whole = self.read_folder().await?;
        let mut look = self.seat.board.look().await?;
        let now = Instant::now();
        self.election.contact.get_or_insert(now);
        self.election.last_contact = Some(now);
        self.failure.take_if(|(_, until)| *until <= now);
        self.rest.take_if(|(_, until)| *until <= now);
        // Once another leads, the name of the heir would only undo the next handover.
        let is_replaced = look.leader.as_ref().is_some_and(|it| it.value.name != self.seat.me.name);
        if is_replaced || self.election.yielding_ends.is_some_and(|end| end <= now) {
            self.seat.me.yields_to = None;
        }
        if let Some(ending) = self.ended.take_if(|ending| ending.quiet_at <= now) {
            // First, so that no head leads from an etcd that has less than this one.
            let told = self.seat.attend(&look).await;
            let released =
                if told.is_ok() { self.seat.board.release(&ending.proof).await } else { told };
            released.inspect_err(|_| self.ended = Some(ending))?;
            look = self.seat.board.look().await?;
        }

        let mut choice = choose(&self.seat.me, &look);
        let is_level = matches!(choice, Choice::StandBy | Choice::Lead);
        if choice == Choice::CatchUp
            || self.gives_way
            || (is_level && (needs_whole || self.wants_whole))
        {
            if self.failure.is_none()
                && let Err(error) = self.catch_up(&look, needs_whole).await
            {
                let cause =
                    format!("{} cannot take the state in etcd: {error:#}", self.seat.me.name);
                self.failure = Some((cause, Instant::now() + RETRY));
            }
            choice = choose(&self.seat.me, &look);
        }
        let Seat { config, me, .. } = &self.seat;
        if let Some(first) = config.first.as_ref().filter(|first| **first != me.name)
            && me.holding.is_blank
            && look.latest.is_none()
        {
            choice = Choice::Wait(format!("{first} is to put its state in etcd"));
        }
        // While another head leads, a rest is no trouble to tell of.
        let rest = self.rest.as_ref().filter(|_| !is_replaced);
        if let Some((cause, _)) = self.failure.as_ref().or(rest) {
            choice = Choice::Blocked(cause.clone());
        }
        self.seat.me.problem =
            if let Choice::Blocked(why) = &choice { Some(why.clone()) } else { None };
        self.seat.attend(&look).await?;
        self.act(choice, look).await
    }

    async fn act(&mut self, choice: Choice, look: Look) -> Result<Option<Term>> {
        let (config, me) = (&self.seat.config, &self.seat.me);
        match &look.leader {
            Some(leader) => {
                if let Some(left) = self.seat.board.etcd.time_left(leader.lease).await? {
                    self.election.see_leader(left, config);
                }
            }
            None => {
                let is_first = look.latest.is_none() && me.holding.position.is_none();
                self.election.see_vacancy(&look, is_first, config);
            }
        }
        let fill = if let Choice::Fill(reason) = choice { Some(reason) } else { None };
        let may_stand = self.election.may_stand(fill, config);
        let follows = look.position().map(|latest| me.holding.relation(latest));
        let leader = look.leader.as_ref().map(|leader| leader.value.clone()).filter(|leader| {
            leader.name != me.name && matches!(follows, Some(Relation::Same | Relation::Behind))
        });
        let is_level = choice == Choice::StandBy;
        let problem = match choice {
            Choice::Wait(why) | Choice::Blocked(why) => Some(why),
            Choice::Lead | Choice::Fill(_) if may_stand => {
                let alive = self.election.leader_alive;
                return Term::campaign(&mut self.seat, look, fill, alive).await;
            }
            Choice::Fill(Reason::Lost) => {
                Some(format!("etcd was emptied or restored, and {} is about to fill it", me.name))
            }
            Choice::Lead | Choice::Fill(_) => Some("the heads are electing a leader".into()),
            Choice::StandBy | Choice::CatchUp if leader.is_some() => None,
            Choice::StandBy | Choice::CatchUp => Some(format!(
                "the lease from {}'s last run has yet to end, or another head has that `name`",
                me.name
            )),
        };
        self.show(View {
            is_stuck: me.problem.is_some() && leader.is_none(),
            leader,
            problem,
            heads: Head::all(&look),
            notes: Vec::new(),
            serial: me.holding.position.as_ref().map_or(0, |own| own.serial),
            revision: me.holding.revision,
        });
        match self.election.time_left {
            Some(left) if left > self.seat.config.lease / 2 => {
                self.seat.loaded = None;
                if let Err(error) = self.share_decisions().await {
                    tracing::debug!("{error:#}");
                }
            }
            // A large state takes seconds to read, which can pass while the lease runs out.
            Some(_) if is_level && self.seat.loaded.is_none() => {
                self.seat.loaded = self.seat.store.with(Store::load).await.ok();
            }
            _ => {}
        }
        Ok(None)
    }

    async fn catch_up(&mut self, look: &Look, needs_whole: bool) -> Result<()> {
        let (holding, folder) = (&self.seat.me.holding, self.seat.folder.clone());
        let latest = look.position().context("etcd holds none")?.clone();
        let is_foreign =
            match &holding.position {
                Some(_) => !matches!(holding.relation(&latest), Relation::Same | Relation::Behind),
                None => holding.revision.is_some(),
            } || holding.authority.as_ref().is_some_and(|own| *own != latest.authority);
        let own =
            holding.position.as_ref().filter(|_| !(needs_whole || self.wants_whole || is_foreign));
        let (bytes, whole) = log::fetch(&self.seat.board, look, own.map(|own| own.serial)).await?;
        if (is_foreign || self.gives_way) && !self.is_backed_up {
            let folder = folder.clone();
            self.seat.store.with(move |store| folder::set_aside(store, &folder)).await?;
            self.is_backed_up = true;
        }
        self.shared_decisions.take_if(|_| whole);
        self.seat.loaded = None;
        let apply = self.seat.store.with(move |store| {
            match folder::apply(store, &folder, &bytes, whole, &latest) {
                Err(error) if is_own_damage(&error) => store.put_aside(&error).and(Err(error)),
                applied => applied,
            }
        });
        let applied = apply.await;
        self.wants_whole = applied.is_err();
        applied?;
        (self.gives_way, self.is_backed_up) = (false, false);
        self.read_folder().await.map(drop)
    }

    /// Has the leader commit the tokens and verdicts that were made on this head.
    async fn share_decisions(&mut self) -> Result<()> {
        let View { leader, problem, .. } = self.seat.view.borrow().clone();
        let leader = leader.with_context(|| problem.unwrap_or_default())?;
        let folder = self.seat.folder.clone();
        let decisions = self
            .seat
            .store
            .with(move |_| trust::Store::open_existing(&folder)?.decisions())
            .await?;
        if self.shared_decisions.as_ref() != Some(&decisions) {
            let ask = async {
                let line = Line::open(&self.seat.folder, &leader.address).await?;
                line.ask(&Question::Decisions(decisions.clone())).await
            };
            let answer = timeout(FAREWELL, ask).await.unwrap_or_else(|_| Err(anyhow!("no answer")));
            let answer =
                answer.with_context(|| format!("asking {} at {}", leader.name, leader.address))?;
            ensure!(answer.body.is_empty(), "{}", String::from_utf8_lossy(&answer.body));
            self.shared_decisions = Some(decisions);
        }
        Ok(())
    }

    async fn obey(&mut self, order: Order) -> Outcome {
        let is_blocked = self.seat.me.problem.is_some() && self.rest.is_none();
        match order {
            Order::ShareTrust(None) => {
                let shared = self.share_decisions().await;
                shared.map_err(|error| CommandError::Failed(format!("{error:#}")))?;
            }
            Order::HandOver(_) | Order::ShareTrust(Some(_)) => {
                return Err(CommandError::Failed(format!("{} does not lead", self.seat.me.name)));
            }
            Order::KeepLocal | Order::KeepEtcd if !is_blocked => {
                return Err(super::leader::no_choice());
            }
            Order::KeepLocal if self.seat.me.holding.is_blank => {
                return Err(CommandError::Refused("this head has no state to keep".into()));
            }
            Order::KeepEtcd if self.seat.board.look().await.is_ok_and(|it| it.latest.is_none()) => {
                return Err(CommandError::Refused("etcd has no state to keep".into()));
            }
            Order::KeepLocal => {
                (self.seat.me.imposes, self.failure) = (true, None);
                (self.gives_way, self.wants_whole) = (false, false);
            }
            Order::KeepEtcd => {
                (self.gives_way, self.wants_whole, self.failure) = (true, true, None)
            }
        }
        Ok(String::new())
    }
}

/// SQLite's own verdict. Bytes that cannot be parsed are no fault of this head's database.
fn is_own_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    code == Some(rusqlite::ErrorCode::DatabaseCorrupt)
}
