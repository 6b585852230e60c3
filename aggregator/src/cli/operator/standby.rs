//! `topofleet handover` and `topofleet keep-state`, and what `status` says of the heads.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{
    client::{Client, Common},
    screen::{FAINT, PLAIN, Screen, ago, style},
};
use crate::{
    api::model::{self, Done, HeadRole, Health, KeptState, Standby, Status},
    store::{self, Store},
};

/// Enough for the largest cluster's state to be read.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug, clap::Args)]
pub struct Handover {
    /// The head to lead next, as `status` lists it [default: the one that is asked, if it stands by]
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
    #[command(flatten)]
    common: Common,
}

impl Handover {
    pub fn run(self) -> Result<()> {
        let client = self.common.connect()?;
        let standby = client.get::<Status>("status", &())?.standby;
        let asked =
            standby.filter(|it| it.leader.as_ref().is_some_and(|leader| *leader != it.asked));
        let request = model::HandoverRequest { to: self.to.or(asked.map(|it| it.asked)) };
        let handover: model::Handover = client.post("standby/handover", &request)?;
        wait_until(&client, |now| now.leader.as_ref() == Some(&handover.to))?;
        self.common.print(&handover, |screen, model::Handover { from, to }| {
            screen.line(PLAIN, format!("{to} leads, and {from} stands by."));
        })
    }
}

#[derive(Debug, clap::Args)]
pub struct KeepState {
    #[arg(value_enum)]
    state: KeptState,
    #[command(flatten)]
    common: Common,
}

impl KeepState {
    pub fn run(self) -> Result<()> {
        let client = self.common.connect()?;
        let _: Done =
            client.post("standby/keep-state", &model::KeepStateRequest { state: self.state })?;
        let status = wait_until(&client, |now| match self.state {
            KeptState::Local => now.leader.as_ref() == Some(&now.asked),
            KeptState::Etcd => now.leader.is_some(),
        })?;
        let message = match self.state {
            KeptState::Local => {
                "This head leads with its own state. `topofleet status` shows whether the others follow."
            }
            KeptState::Etcd => {
                "This head has etcd's state. Its own is kept in the state folder, under before-standby-*."
            }
        };
        let done = Done { message: message.into(), revision: status.revision.map(|it| it.number) };
        self.common.print(&done, |screen, done| screen.line(PLAIN, &done.message))
    }
}

fn wait_until(client: &Client, is_done: impl Fn(&Standby) -> bool) -> Result<Status> {
    let started = Instant::now();
    loop {
        sleep(Duration::from_millis(500));
        let cause = match client.get::<Status>("status", &()) {
            Ok(status) if status.standby.as_ref().is_some_and(&is_done) => return Ok(status),
            Ok(status) => {
                status.standby.and_then(|it| it.problem).unwrap_or("another head leads".into())
            }
            Err(error) => format!("{error:#}"),
        };
        if started.elapsed() > PATIENCE {
            bail!("it has not happened within {PATIENCE:?}: {cause}");
        }
    }
}

/// Returns once etcd has the tokens and verdicts in a state folder, if a running head shares that.
pub fn commit_trust(folder: &Path) -> Result<()> {
    if store::is_served_with_standby(folder) {
        return Common::of_folder(folder).connect()?.post::<Done>("standby/trust", &()).map(drop);
    }
    Ok(())
}

/// Whether a folder belongs to a head with a standby that is not running.
pub fn is_stopped_head(folder: &Path) -> bool {
    let origin = Store::read_only(folder).and_then(|store| store.origin());
    !store::is_served(folder) && origin.is_ok_and(|it| it.mark.is_some() && !it.alone)
}

pub(super) fn summarize(screen: &mut Screen, standby: &Standby, status: &Status) {
    let critical = style(Health::Critical);
    match standby.leader.as_ref().zip(standby.leader_since) {
        Some((leader, since)) => {
            let through = Some(&standby.asked).filter(|asked| *asked != leader);
            let through =
                through.map(|asked| format!("; asked through {asked}")).unwrap_or_default();
            screen.fact(
                "Leader",
                PLAIN,
                format!("{leader}, elected {}{through}", ago(since, status.now)),
            );
        }
        None => screen.fact(
            "Leader",
            critical,
            format!("none answers; the rest is what {} has stored", standby.asked),
        ),
    }
    standby.problem.iter().for_each(|problem| screen.fact("", critical, problem));
    let mut label = "Heads";
    for head in &standby.heads {
        let (tone, role) = match head.role {
            HeadRole::Leader => (PLAIN, "leads"),
            HeadRole::Standby => (PLAIN, "stands by"),
            HeadRole::Blocked => (style(Health::Warning), "cannot take over"),
            HeadRole::Absent => (style(Health::Warning), "is not in touch with etcd"),
        };
        let facts = [
            Some(format!("{} {role}", head.name)),
            head.revision.map(|number| format!("revision {number}")),
            head.version.as_ref().map(|version| format!("topofleet {version}")),
            head.problem.clone().filter(|_| head.problem != standby.problem),
        ];
        let facts: Vec<_> = facts.into_iter().flatten().collect();
        screen.fact(std::mem::take(&mut label), tone, facts.join("; "));
    }
    standby.notes.iter().for_each(|note| screen.fact("", FAINT, note));
}
