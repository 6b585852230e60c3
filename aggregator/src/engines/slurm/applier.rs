//! The one step that needs privilege: the hook, then `scontrol reconfigure` or `scontrol update`.
//!
//! Run apart, it is asked through a file in the daemon's folder and answers in a folder of its own.
//! A request carries no path and no command, so a daemon that is taken over can run nothing.
//! It can drain only as far as the applier's own `[quarantine]` allows.

use std::{
    collections::VecDeque,
    convert::Infallible,
    fs::{self, TryLockError},
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use topofleet_common::{
    Timestamp,
    service::{
        command::{self, Limits},
        systemd,
    },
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
use crate::{
    core::drains::{Limit, Mode, Orders, Policy},
    fence::{Deadline, Fence},
};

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lease: Option<Lease>,
    #[serde(flatten)]
    task: Task,
}

/// From a head with a standby, which writes the request again as its lease is renewed.
#[derive(Debug, Serialize, Deserialize)]
struct Lease {
    /// Heads may share the folder, and each has an applier of its own.
    host: String,
    until: Timestamp,
}

impl Lease {
    fn of(fence: &Fence) -> Option<Self> {
        fence.deadline().map(|deadline| Self { host: host_name(), until: deadline.wall.into() })
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.until.since(SystemTime::now().into()))
    }
}

fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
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
    let mut request = Request { id: fastrand::u32(..), lease: None, task };
    let (folder, path) = (Folder::of(config), config.directory.join(REQUEST));
    let answer = async {
        loop {
            request.lease = Lease::of(&config.fence);
            folder.write(&path, &serde_json::to_vec(&request)?)?;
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
    folder.remove(&path)?;
    result.map_err(|_| anyhow!("`topofleet slurm apply` did not answer in time"))?
}

async fn act(config: &Config, format: Format, step: &Step) -> Result<()> {
    if !config.hook.is_empty() {
        let mut hook = command::from_words(&config.hook)?;
        hook.env("TOPOFLEET_FILE", Folder::new(&config.directory, format).file);
        config.fence.check()?;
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
    let _lock = lock(&config).await?;
    let answers = config.apply_directory.join(ANSWER);
    let mut last = load::<Answer>(&answers).ok().flatten().map(|answer| answer.id);
    let mut reconfigures = VecDeque::new();
    let mut complaint = None;
    let is_ours = |it: &Request| it.lease.as_ref().is_none_or(|lease| lease.host == host_name());
    tracing::info!("waiting for requests in {}", config.directory.display());
    systemd::ready();
    loop {
        sleep(LOOK).await;
        let request = match load::<Request>(&config.directory.join(REQUEST)) {
            Ok(Some(request)) if Some(request.id) != last && is_ours(&request) => request,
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
        let fence = request.lease.as_ref().map(|it| Fence::new(it.host.clone(), it.deadline()));
        let fence = fence.unwrap_or_default();
        let current = Config { directory: config.directory.clone(), fence, ..slurm };
        let work = async {
            match &request.task {
                Task::Topology { format, step } => {
                    answer(&current, *format, step, &mut reconfigures).await
                }
                Task::Quarantine { orders } if quarantine.apply == Mode::On => {
                    drains::carry_out(&Scontrol::new(&current), orders, quarantine.max_nodes).await
                }
                Task::Quarantine { .. } => {
                    Err(anyhow!("the quarantine is not on for `topofleet slurm apply`; reload it"))
                }
            }
        };
        let result = tokio::select! {
            result = current.fence.guard(work) => {
                result.unwrap_or_else(|| Err(anyhow!("the aggregator's lease ran out")))
            }
            never = follow_lease(&current, request.id) => match never {},
        };
        let error = result.err().map(|error| format!("{error:#}"));
        error.iter().for_each(|error| tracing::warn!("{error}"));
        Folder::of(&config)
            .write(&answers, &serde_json::to_vec(&Answer { id: request.id, error })?)?;
    }
}

/// Extends the fence for as long as the daemon renews its request.
async fn follow_lease(config: &Config, id: u32) -> Infallible {
    loop {
        sleep(LOOK).await;
        if let Ok(Some(request)) = load::<Request>(&config.directory.join(REQUEST))
            && let Some(lease) = request.lease.filter(|_| request.id == id)
        {
            config.fence.extend(lease.deadline());
        }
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

async fn lock(config: &Config) -> Result<fs::File> {
    let directory = &config.apply_directory;
    folder::create(directory)?;
    let path = directory.join(LOCK);
    Folder::of(config).write(&path, b"")?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_applier_works_only_for_as_long_as_the_daemons_lease_is_renewed() {
        let folder = tempfile::tempdir().unwrap();
        let script = "cd $0; until [ -e go ]; do sleep 0.05; done";
        let slurm = Config {
            apply: Apply::Separate,
            directory: folder.path().into(),
            apply_directory: folder.path().join("apply"),
            hook: ["sh", "-c", script, folder.path().to_str().unwrap()].map(Into::into).into(),
            ..Config::default()
        };
        let tables = Tables { slurm: slurm.clone(), quarantine: Policy::default() };
        let _applier = tokio::spawn(serve(watch::channel(tables).1));
        let until = async |condition: &dyn Fn() -> bool| {
            let wait = async {
                while !condition() {
                    sleep(LOOK).await;
                }
            };
            timeout(Duration::from_secs(60), wait).await.unwrap();
        };
        until(&|| is_running(&slurm)).await;
        let lease = Duration::from_secs(2);
        let leader =
            || Config { fence: Fence::new(String::new(), Deadline::after(lease)), ..slurm.clone() };

        let paused = leader();
        assert_eq!(paused.fence.guard(tell(&paused, &Step::Write)).await.map(drop), None);
        let answer = || load::<Answer>(&slurm.apply_directory.join(ANSWER)).unwrap();
        until(&|| answer().is_some()).await;
        assert!(answer().unwrap().error.unwrap().contains("lease ran out"));

        let renewed = leader();
        let renew = async {
            for _ in 0..15 {
                sleep(LOOK).await;
                renewed.fence.extend(Deadline::after(lease));
            }
            fs::write(folder.path().join("go"), "").unwrap();
        };
        tokio::join!(tell(&renewed, &Step::Write), renew).0.unwrap();
    }
}
