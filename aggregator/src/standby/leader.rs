//! One head's time as the leader.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::{JoinSet, spawn_blocking},
    time::sleep,
};
use topofleet_common::Timestamp;
use topofleet_topology::{Finding, Kind, Severity, Subject};

use super::{
    board::{Leader, Look},
    choice::Reason,
    folder, lease,
    log::Writer,
    position::Position,
    seat::{POLL, Seat},
    tidy,
    view::{Head, Order, Outcome, Role, View},
};
use crate::{
    clock::wall_time,
    core::{CommandError, Stored},
    fence::{Deadline, Fence},
    fleet::trust::{self, shared::Tracker},
    store::SharedStore,
};

/// Long enough for a standby to restart after an upgrade, which should page nobody.
const STANDBY_GRACE: Duration = Duration::from_secs(60);
/// A head that has been away for so long no longer holds up the filling of an emptied etcd.
const FORGET_HEAD: Duration = Duration::from_hours(24);

pub struct Term {
    pub fence: Fence,
    leader: Leader,
    proof: Vec<u8>,
    writer: Arc<Writer>,
    fill: Option<Reason>,
    /// When the leader before it was last known to run.
    alive: Timestamp,
    trust: Option<Trust>,
    notes: Vec<String>,
    heir: Option<String>,
}

/// How a term ended.
pub struct Ending {
    pub(super) proof: Vec<u8>,
    /// From then on, nothing of it can be writing.
    pub(super) quiet_at: Instant,
    pub(super) alive: Timestamp,
    pub(super) heir: Option<String>,
    pub(super) failure: Option<String>,
}

pub(super) fn no_choice() -> CommandError {
    CommandError::Refused(
        "this head's state and etcd's agree, so there is nothing to choose".into(),
    )
}

impl Term {
    pub(super) async fn campaign(
        seat: &mut Seat,
        look: Look,
        fill: Option<Reason>,
        alive: Timestamp,
    ) -> Result<Option<Self>> {
        let (config, agents) = (seat.config.clone(), seat.agents);
        let address = spawn_blocking(move || config.address_on(agents)).await?;
        let leader = Leader { name: seat.me.name.clone(), address, since: wall_time() };
        let deadline = Deadline::after(seat.config.write_time());
        let lease = seat.board.etcd.grant(seat.config.lease).await?;
        let Some(proof) = seat.board.campaign(&leader, lease, &look).await? else {
            return Ok(None);
        };
        let fence = Fence::new(
            format!("topofleet-{}", seat.board.seal.public_name(&seat.config.prefix)),
            deadline,
        );
        lease::keep(&seat.config, lease, proof.clone(), fence.clone())?;

        let mut from = seat.me.holding.start(rand::random());
        from.begin_term(rand::random());
        if fill.is_some() {
            from.heads = look.members.iter().map(|member| member.name.clone()).collect();
        }
        let writer =
            Writer::new(seat.board.clone(), fence.clone(), proof.clone(), from, &look).into();
        (seat.me.imposes, seat.me.yields_to) = (false, None);
        let (trust, notes, heir) = Default::default();
        Ok(Some(Self { fence, leader, proof, writer, fill, alive, trust, notes, heir }))
    }

    /// Makes the first commit, and returns what the daemon starts from.
    pub async fn open(&mut self, seat: &mut Seat) -> Result<Stored> {
        let (writer, folder, name) =
            (self.writer.clone(), seat.folder.clone(), seat.me.name.clone());
        let (alive, fills, runtime) =
            (self.alive, self.fill.is_some(), tokio::runtime::Handle::current());
        let loaded = seat.loaded.take();
        let open = seat.store.with(move |store| {
            store.lead(writer.clone())?;
            let stored = loaded.map_or_else(|| store.load(), Ok)?;
            let stored = store.start(stored, alive)?;
            let (tracker, trust) = Tracker::new(&folder)?;
            let authority = trust::shared::authority(&folder)?.unwrap_or_default();
            writer.describe(authority, writer.position().heads.into_iter().chain([name]).collect());
            if fills {
                let (whole, _) = folder::whole(store, &folder)?;
                runtime.block_on(writer.fill(&whole, store.origin()?.revision))?;
            }
            store.share_beside(serde_json::to_string(&trust)?)?;
            let gap = store.outages(alive..=wall_time())?.into_iter().next();
            Ok((stored, tracker, gap))
        });
        let (stored, tracker, gap) = open.await?;
        let (store, folder) = (seat.store.clone(), seat.folder.clone());
        self.trust = Some(Trust { store, folder, tracker: Arc::new(tracker.into()) });

        let time = |at: Timestamp| {
            humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + at.since(Timestamp(0)))
        };
        let (name, since) = (&self.leader.name, time(self.leader.since));
        let filled = match self.fill {
            Some(Reason::Lost) => Some(format!(
                "etcd had been emptied or restored, and was filled from {name} at {since}"
            )),
            Some(Reason::Imposed) => {
                Some(format!("the state of {name} was chosen over etcd's at {since}"))
            }
            Some(Reason::Joins) | None => None,
        };
        filled.iter().for_each(|note| tracing::warn!("{note}"));
        let lacking = gap.map(|gap| {
            format!(
                "the history lacks what happened from {} to {}, when no head led, and earlier error counts of cables that were not faulty",
                time(gap.began),
                time(gap.ended)
            )
        });
        self.notes = filled.into_iter().chain(lacking).collect();
        tracing::info!("{name} leads");
        self.show(seat, Head::all(&seat.board.look().await.unwrap_or_default()), None);
        Ok(stored)
    }

    fn show(&self, seat: &Seat, heads: Vec<Head>, problem: Option<String>) {
        let Position { serial, revision, .. } = self.writer.position();
        let (leader, notes) = (Some(self.leader.clone()), self.notes.clone());
        seat.show(View { leader, problem, is_stuck: false, heads, notes, serial, revision });
    }

    /// Ends when this head should stop leading: with no error if another has been asked to lead.
    pub async fn serve(
        &mut self,
        seat: &mut Seat,
        findings: &watch::Sender<Vec<Finding>>,
    ) -> Result<()> {
        let mut chores = JoinSet::new();
        let (board, period) = (seat.board.clone(), seat.config.compact_after);
        chores.spawn(tidy::checkpoints(board.clone(), self.writer.clone(), seat.folder.clone()));
        chores.spawn(tidy::compactions(board, self.writer.clone(), period));
        let (fence, mut attendance) = (self.fence.clone(), Attendance::new());
        let serving = async {
            while self.heir.is_none() {
                let mut found = Vec::new();
                if let Err(error) = self.trust()?.share(None, false).await {
                    found.push(trouble(format!(
                        "changes to trust are not reaching the other heads: {error:#}"
                    )));
                }
                if let Some(heads) = self.look_around(seat).await? {
                    found.extend(attendance.findings(&heads));
                    let known = attendance.known(&heads);
                    if known != self.writer.position().heads {
                        self.record_heads(seat, known).await?;
                    }
                    findings.send_if_modified(|told| std::mem::replace(told, found) != *told);
                }
                tokio::select! {
                    () = sleep(POLL) => {}
                    Some((order, reply)) = seat.orders.recv() => drop(reply.send(self.obey(seat, order).await)),
                    Some(ended) = chores.join_next() => ended??,
                }
            }
            // The answer to the handover may have to pass through the port that is about to close.
            sleep(POLL / 2).await;
            Ok(())
        };
        fence.guard(serving).await.unwrap_or_else(|| Err(anyhow!("{}", fence.failure())))
    }

    fn trust(&self) -> Result<Trust> {
        self.trust.clone().context("the term has not been opened")
    }

    /// `None` while etcd does not answer, which the lease puts a limit on.
    async fn look_around(&mut self, seat: &mut Seat) -> Result<Option<Vec<Head>>> {
        let committed = self.writer.position();
        let look = match seat.board.look().await {
            Ok(look) => look,
            Err(error) => {
                let heads = seat.view.borrow().heads.clone();
                self.show(seat, heads, Some(format!("{error:#}")));
                return Ok(None);
            }
        };
        let is_whole =
            look.checkpoint.is_some() && look.position().is_some_and(|it| it.includes(&committed));
        ensure!(is_whole, "etcd has been emptied or restored");
        if let Some(other) = look.members.iter().find(|it| it.imposes && it.name != seat.me.name) {
            tracing::warn!("an operator has chosen the state of {}", other.name);
            self.heir = Some(other.name.clone());
        }
        // The next look shows it if etcd has gone.
        let _ = seat.attend(&look).await;
        let heads = Head::all(&look);
        self.show(seat, heads.clone(), None);
        Ok(Some(heads))
    }

    async fn record_heads(&self, seat: &Seat, heads: BTreeSet<String>) -> Result<()> {
        let writer = self.writer.clone();
        let record = seat.store.with(move |store| {
            writer.describe(writer.position().authority, heads);
            store.share_beside(serde_json::to_string(&trust::shared::Changes::default())?)
        });
        record.await
    }

    async fn obey(&mut self, seat: &mut Seat, order: Order) -> Outcome {
        let failed = |error: anyhow::Error| CommandError::Failed(format!("{error:#}"));
        match order {
            Order::ShareTrust(theirs) => {
                self.trust().map_err(failed)?.share(theirs, true).await.map_err(failed)?;
                Ok(String::new())
            }
            Order::KeepLocal | Order::KeepEtcd => Err(no_choice()),
            Order::HandOver(to) => {
                let heads = Head::all(&seat.board.look().await.map_err(failed)?);
                let heir = choose_heir(&heads, to.as_deref()).map_err(CommandError::Refused)?;
                tracing::info!("handing over to {heir}");
                Ok(self.heir.insert(heir).clone())
            }
        }
    }

    /// `is_quiet` says that all which it started has finished.
    pub async fn close(self, seat: &Seat, served: Result<()>, is_quiet: bool) -> Ending {
        let shared = match self.trust.filter(|_| self.fence.holds()) {
            Some(trust) => trust.share(None, true).await,
            None => Ok(()),
        };
        let (now, held) = (Instant::now(), self.fence.holds());
        self.fence.end();
        let stopped = seat.store.with(|store| store.stop_leading()).await;
        let failure = served
            .and(shared)
            .and(stopped)
            .err()
            .map(|error| format!("{} stopped leading: {error:#}", self.leader.name));
        failure.iter().for_each(|failure| tracing::error!("{failure}"));
        let deadline = self.fence.deadline().unwrap_or(Deadline::after(Duration::ZERO));
        let quiet_at = if held && is_quiet { now } else { deadline.monotonic };
        let alive = wall_time().min(deadline.wall.into());
        Ending { proof: self.proof, quiet_at, alive, heir: self.heir, failure }
    }
}

fn choose_heir(heads: &[Head], wanted: Option<&str>) -> Result<String, String> {
    let Some(wanted) = wanted else {
        let standbys = heads.iter().filter(|head| head.role == Role::Standby);
        let latest = standbys.max_by_key(|head| head.revision).map(|head| head.name.clone());
        return latest
            .ok_or_else(|| "no standby is ready to take over; see `topofleet status`".into());
    };
    match heads.iter().find(|head| head.name == wanted).map(|head| head.role) {
        Some(Role::Standby) => Ok(wanted.into()),
        Some(Role::Leader) => Err(format!("{wanted} already leads")),
        Some(_) => Err(format!("{wanted} is not ready to take over; see `topofleet status`")),
        None => Err(format!("no head is called {wanted}; `topofleet status` lists them")),
    }
}

/// Commits what has changed under `trust/`.
#[derive(Clone)]
struct Trust {
    store: SharedStore,
    folder: PathBuf,
    tracker: Arc<Mutex<Tracker>>,
}

impl Trust {
    /// `surely` looks even if the file seems the same.
    async fn share(self, theirs: Option<String>, surely: bool) -> Result<()> {
        let share = move || {
            theirs.map_or(Ok(()), |json| trust::Store::open(&self.folder)?.merge(&json))?;
            let mut tracker = self.tracker.lock();
            if (surely || tracker.may_have_changes())
                && let Some(changes) = tracker.changes()?
            {
                let shared = self.store.lock().share_beside(serde_json::to_string(&changes)?);
                shared.inspect_err(|_| tracker.put_back(&changes))?;
            }
            Ok(())
        };
        spawn_blocking(share).await?
    }
}

fn trouble(message: String) -> Finding {
    let remedy =
        "Mend what `topofleet status` shows. Until then, the loss of the leader needs a person.";
    Finding::new(Kind::StandbyFailed, Severity::Warning, message, remedy)
}

/// How long the other heads have been missed.
struct Attendance {
    had_standby: Instant,
    absent_since: BTreeMap<String, Instant>,
}

impl Attendance {
    fn new() -> Self {
        Self { had_standby: Instant::now(), absent_since: BTreeMap::new() }
    }

    fn findings(&mut self, heads: &[Head]) -> Vec<Finding> {
        if heads.iter().any(|head| head.role == Role::Standby) {
            self.had_standby = Instant::now();
        }
        let about = |head: &Head| [Subject::Setting(format!("standby {}", head.name).into())];
        let blocked = heads.iter().filter(|head| head.role == Role::Blocked);
        let mut findings: Vec<_> =
            blocked.filter_map(|it| Some(trouble(it.problem.clone()?).about(about(it)))).collect();
        if findings.is_empty() && self.had_standby.elapsed() > STANDBY_GRACE {
            findings.push(
                trouble("no standby is ready to take over".into())
                    .about([Subject::Setting("standby".into())]),
            );
        }
        findings
    }

    /// The heads that may come to hold a later state than the others.
    fn known(&mut self, heads: &[Head]) -> BTreeSet<String> {
        let absent = heads.iter().filter(|head| head.role == Role::Absent);
        let since =
            |head: &Head| self.absent_since.get(&head.name).copied().unwrap_or_else(Instant::now);
        self.absent_since = absent.map(|head| (head.name.clone(), since(head))).collect();
        let is_gone = |name| {
            self.absent_since.get(name).is_some_and(|since: &Instant| since.elapsed() > FORGET_HEAD)
        };
        heads.iter().map(|head| &head.name).filter(|name| !is_gone(*name)).cloned().collect()
    }
}
