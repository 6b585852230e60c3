//! What operators can ask for, and what each command comes to. One that cannot be stored has no effect.

use std::time::Duration;

use topofleet_common::{NodeName, Timestamp};
use topofleet_topology::wording::hosts;

use self::CommandError::{NotFound, Refused};
use super::{Controls, Edit, Freeze, Silence, step::Latest};

/// Every finding is compared with every silence.
const MOST_SILENCES: usize = 1000;

#[derive(Debug, Clone)]
pub enum Command {
    /// Asks every source and agent to look again. It does not wait for their answers.
    Rescan,
    WakeEngines,
    Edit(Edit),
    Freeze {
        reason: String,
    },
    Resume,
    /// Publishes an earlier topology (by default the one before) as a new revision, and freezes.
    Rollback(Option<u64>),
    /// Its id and times are set here.
    Silence(Silence, Duration),
    Unsilence(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// The command makes no sense in the present state.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Failed(String),
}

/// The id of the latest silence.
pub type Outcome = Result<u64, CommandError>;

pub(super) enum Action {
    Rescan,
    WakeEngines,
    /// Make a plan at once, with a change.
    Plan(Request),
    Store(Controls),
    RollBackTo(u64),
}

/// What a command adds to a plan.
#[derive(Debug, Default)]
pub(super) struct Request {
    /// As the history tells it.
    pub command: Option<String>,
    pub edit: Option<Edit>,
    pub controls: Option<Controls>,
    pub approved: bool,
}

impl Command {
    pub(super) fn decide(
        self,
        controls: &Controls,
        published: Option<u64>,
        latest: &Latest,
        now: Timestamp,
    ) -> Result<Action, CommandError> {
        let mut controls = controls.at(now);
        let plan = |words: &str, request| {
            Action::Plan(Request { command: Some(format!("topofleet {words}")), ..request })
        };
        let edit =
            |words: &str, edit| plan(words, Request { edit: Some(edit), ..Request::default() });
        Ok(match self {
            Self::Rescan => Action::Rescan,
            Self::WakeEngines => Action::WakeEngines,
            Self::Edit(Edit::Approve) => {
                refuse_if(
                    controls.frozen.is_some(),
                    "publishing is frozen; run `topofleet resume` first",
                )?;
                let why = latest
                    .withheld
                    .as_ref()
                    .map(|why| format!("approval would not help: {}", why.reason()));
                refuse_if(
                    !latest.awaits_approval(),
                    why.as_deref().unwrap_or("nothing is waiting for approval"),
                )?;
                let edit = latest.plan.hold.as_ref().map(|_| Edit::Approve);
                plan("approve", Request { edit, approved: true, ..Request::default() })
            }
            Self::Edit(Edit::Repack) => edit("repack", Edit::Repack),
            Self::Edit(Edit::Forget(nodes)) => {
                edit(&format!("forget {}", hosts(&nodes)), Edit::Forget(nodes))
            }
            Self::Freeze { reason } => {
                tracing::info!("topofleet freeze: {reason}");
                let mut freeze = controls.frozen.unwrap_or(Freeze::new(now, String::new()));
                freeze.reason = reason;
                Action::Store(Controls { frozen: Some(freeze), ..controls })
            }
            Self::Resume => {
                refuse_if(controls.frozen.is_none(), "publishing is not frozen")?;
                let controls = Some(Controls { frozen: None, rolled_back_to: None, ..controls });
                plan("resume", Request { controls, ..Request::default() })
            }
            Self::Rollback(number) => {
                let published =
                    published.ok_or_else(|| Refused("nothing has been published yet".into()))?;
                // Given twice, it goes further back, and not forward to what it undid.
                match number.unwrap_or(controls.rolled_back_to.unwrap_or(published) - 1) {
                    0 => return Err(NotFound("there is no revision before the first".into())),
                    number => Action::RollBackTo(number),
                }
            }
            Self::Silence(mut silence, duration) => {
                let unbounded = silence.kind.is_none()
                    && silence.nodes.is_empty()
                    && silence.switches.is_empty();
                refuse_if(unbounded, "a silence needs a kind, nodes or switches")?;
                refuse_if(silence.reason.trim().is_empty(), "a silence needs a reason")?;
                refuse_if(duration.is_zero(), "a silence needs a duration")?;
                refuse_if(
                    controls.silences.len() >= MOST_SILENCES,
                    "there are too many silences; end some",
                )?;
                silence.nodes.sort_by_cached_key(NodeName::key);
                controls.last_silence_id += 1;
                let id = controls.last_silence_id;
                controls.silences.push(Silence {
                    id,
                    created_at: now,
                    expires_at: now + duration,
                    ..silence
                });
                Action::Store(controls)
            }
            Self::Unsilence(id) => {
                let at = controls.silences.iter().position(|silence| silence.id == id);
                controls
                    .silences
                    .remove(at.ok_or_else(|| NotFound(format!("there is no silence {id}")))?);
                Action::Store(controls)
            }
        })
    }
}

fn refuse_if(applies: bool, why: &str) -> Result<(), CommandError> {
    if applies { Err(Refused(why.into())) } else { Ok(()) }
}
