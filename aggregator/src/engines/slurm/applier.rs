//! The one step that needs privilege: the hook, then `scontrol reconfigure` or `scontrol update`.
//!
//! Run apart, it is asked through a file in the daemon's folder and answers in a folder of its own.
//! A request carries no path and no command, so a daemon that is taken over can run nothing.
//! It can drain only as far as the applier's own `[quarantine]` allows.

use std::{
    collections::VecDeque,
    fs::{self, TryLockError},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use topofleet_common::service::{
    command::{self, Limits},
    systemd,
};
use topofleet_topology::{
    slurm::{self, Format, Moves},
    wording::list,
};

use super::{
    Apply, Config, Scontrol, drains,
    folder::{self, Folder},
    site,
};
use crate::core::drains::{Limit, Mode, Orders, Policy};

const REQUEST: &str = "request.json";
const ANSWER: &str = "result.json";
const LOCK: &str = "lock";

/// How often each side looks for the other's file: one failed `open`, and no delay that shows.
const LOOK: Duration = Duration::from_millis(200);

/// The hook's output is not used; this only ends one that floods.
const HOOK_OUTPUT: usize = 64 << 20;

/// What Slurm is told once the file is written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Step {
    /// Nothing: it has no need to load the file, or must not yet.
    Write,
    Move(Moves),
    Reconfigure,
}

#[derive(Debug, Serialize, Deserialize)]
struct Request {
    id: u32,
    #[serde(flatten)]
    task: Task,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Task {
    Topology { format: Format, step: Step },
    Quarantine { orders: Orders },
}

/// The tables that the applier goes by.
#[derive(Debug, Clone)]
pub struct Tables {
    pub slurm: Config,
    pub quarantine: Policy,
}

#[derive(Debug, Serialize, Deserialize)]
struct Answer {
    id: u32,
    error: Option<String>,
}

/// Distributes the file as it now stands, and takes the step.
pub(super) async fn tell(config: &Config, step: &Step) -> Result<()> {
    if config.apply != Apply::Separate || (config.hook.is_empty() && *step == Step::Write) {
        return act(config, config.format, step).await;
    }
    ask(config, Task::Topology { format: config.format, step: step.clone() }).await
}

/// Drains and releases nodes.
pub(super) async fn quarantine(config: &Config, orders: Orders) -> Result<()> {
    if config.apply == Apply::Separate {
        return ask(config, Task::Quarantine { orders }).await;
    }
    drains::carry_out(&Scontrol::new(config), &orders, Limit::Nodes(orders.limit)).await
}

async fn ask(config: &Config, task: Task) -> Result<()> {
    ensure!(is_running(config), "`topofleet slurm apply` is not running");
    let request = Request { id: fastrand::u32(..), task };
    let path = config.directory.join(REQUEST);
    folder::write(&path, &serde_json::to_vec(&request)?)?;
    let answer = async {
        loop {
            match load::<Answer>(&config.apply_directory.join(ANSWER))? {
                Some(Answer { id, error }) if id == request.id => {
                    return error.map_or(Ok(()), |error| Err(anyhow!(error)));
                }
                _ => ensure!(is_running(config), "`topofleet slurm apply` stopped"),
            }
            sleep(LOOK).await;
        }
    };
    // The hook, the last look at Slurm and the step have a timeout each.
    let result = timeout(config.timeout * 3 + Duration::from_secs(5), answer).await;
    folder::remove(&path)?;
    result.map_err(|_| anyhow!("`topofleet slurm apply` did not answer in time"))?
}

async fn act(config: &Config, format: Format, step: &Step) -> Result<()> {
    if !config.hook.is_empty() {
        let mut hook = command::from_words(&config.hook)?;
        hook.env("TOPOFLEET_FILE", Folder::new(&config.directory, format).file);
        let ran = command::run(&mut hook, Limits { deadline: config.timeout, output: HOOK_OUTPUT });
        ran.await.and_then(command::Output::success).context("the hook")?;
    }
    let scontrol = Scontrol::new(&Config { format, ..config.clone() });
    match step {
        Step::Write => Ok(()),
        Step::Move(moves) => scontrol.move_nodes(moves).await,
        Step::Reconfigure => {
            // An administrator may have set something while the hook ran.
            let running = scontrol.running().await?;
            let losses = tokio::task::spawn_blocking(move || site::losses(&running)).await??;
            ensure!(losses.is_empty(), "a reconfigure would now undo a setting: {}", list(losses));
            scontrol.reconfigure().await
        }
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = folder::read(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
    parsed.with_context(|| format!("reading {}", path.display()))
}

pub(super) fn is_running(config: &Config) -> bool {
    fs::File::open(config.apply_directory.join(LOCK))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Answers the daemon's requests, and returns only if it cannot. A change of `latest` applies from
/// the next request, but not to the folders, which the daemon also keeps until it restarts.
pub async fn serve(latest: watch::Receiver<Tables>) -> Result<()> {
    let config = latest.borrow().slurm.clone();
    let _lock = lock(&config.apply_directory).await?;
    let answers = config.apply_directory.join(ANSWER);
    let mut last = load::<Answer>(&answers).ok().flatten().map(|answer| answer.id);
    let mut reconfigures = VecDeque::new();
    let mut complaint = None;
    tracing::info!("waiting for requests in {}", config.directory.display());
    systemd::ready();
    loop {
        sleep(LOOK).await;
        let request = match load::<Request>(&config.directory.join(REQUEST)) {
            Ok(Some(request)) if Some(request.id) != last => request,
            Ok(_) => continue,
            Err(error) => {
                let error = format!("{error:#}");
                if complaint.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!("{error}");
                }
                continue;
            }
        };
        last = Some(request.id);
        let Tables { slurm, quarantine } = latest.borrow().clone();
        let current = Config { directory: config.directory.clone(), ..slurm };
        let result = match &request.task {
            Task::Topology { format, step } => {
                answer(&current, *format, step, &mut reconfigures).await
            }
            Task::Quarantine { orders } if quarantine.apply == Mode::On => {
                drains::carry_out(&Scontrol::new(&current), orders, quarantine.max_nodes).await
            }
            Task::Quarantine { .. } => {
                Err(anyhow!("the quarantine is not on for `topofleet slurm apply`; reload it"))
            }
        };
        let error = result.err().map(|error| format!("{error:#}"));
        error.iter().for_each(|error| tracing::warn!("{error}"));
        folder::write(&answers, &serde_json::to_vec(&Answer { id: request.id, error })?)?;
    }
}

async fn answer(
    config: &Config,
    format: Format,
    step: &Step,
    recent: &mut VecDeque<Instant>,
) -> Result<()> {
    // This process is SlurmUser, so this also shows that slurmctld can read the file.
    let file = Folder::new(&config.directory, format).file;
    if let Some(bytes) = folder::read(&file)? {
        let parsed = slurm::parse(&String::from_utf8_lossy(&bytes));
        parsed.with_context(|| format!("reading {}", file.display()))?;
    }
    if *step == Step::Reconfigure {
        // An update and its undoing are all that a daemon in good order asks for.
        recent.retain(|time| time.elapsed() < config.interval);
        ensure!(recent.len() < 2, "refused a third reconfigure within one `interval`");
        recent.push_back(Instant::now());
    }
    act(config, format, step).await?;
    match step {
        Step::Reconfigure => tracing::info!("reconfigured Slurm"),
        Step::Move(_) => tracing::info!("moved nodes in Slurm"),
        Step::Write => tracing::info!("ran the hook"),
    }
    Ok(())
}

async fn lock(directory: &Path) -> Result<fs::File> {
    folder::create(directory)?;
    let path = directory.join(LOCK);
    folder::write(&path, b"")?;
    let lock = fs::File::options().write(true).open(&path);
    let lock = lock.with_context(|| format!("opening {}", path.display()))?;
    // The daemon holds it for a moment whenever it checks on this process.
    for _ in 0..10 {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => sleep(LOOK).await,
            Err(TryLockError::Error(error)) => bail!("locking {}: {error}", path.display()),
        }
    }
    bail!("another `topofleet slurm apply` holds {}", path.display())
}
