//! A real `topofleet serve` for a modelled cluster, and what the kernel says about a process.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::{SocketAddr, TcpListener, UdpSocket},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, SysconfVar, sysconf},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
    time::sleep,
};
use topofleet_common::service::{PRIVATE, write_if_changed};

use super::Bench;
use crate::{Cluster, generate::write_fabric, model::slurm_partition, swarm::Swarm};

/// Far past every target, so that a miss is still measured.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(250);
pub const NO_SWEEPS: &str = "[sweep]\nenabled = false\n";

/// A child that ends when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> anyhow::Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).kill_on_drop(true);
        Ok(Self(command.spawn()?))
    }

    fn read(&self, file: &str) -> anyhow::Result<String> {
        let id = self.0.id().context("the process has ended")?;
        Ok(fs::read_to_string(format!("/proc/{id}/{file}"))?)
    }

    /// User and system time of all its threads, without its children's.
    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let stat = self.read("stat")?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        Ok(ticks / sysconf(SysconfVar::CLK_TCK)?.context("the kernel has no clock rate")? as f64)
    }

    pub fn peak_kibibytes(&self) -> anyhow::Result<f64> {
        let status = self.read("status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(peak.context("the process has ended")?.trim().parse()?)
    }
}

/// Differs after any write, even of the same bytes.
pub type Stamp = (u64, SystemTime);

/// Runs an operator's command on the state in `folder`, and returns what it prints.
async fn operate(program: impl AsRef<OsStr>, folder: &Path, name: &str) -> anyhow::Result<Vec<u8>> {
    let mut command = Command::new(program);
    let done = command.args([name, "--state-dir", "state"]).current_dir(folder).output().await?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).trim());
    Ok(done.stdout)
}

pub struct Rig {
    pub aggregator: Process,
    pub cluster: Cluster,
    pub quic: SocketAddr,
    http: SocketAddr,
    command: Command,
    folder: TempDir,
}

impl Rig {
    /// Publishes a tree and a block file, with the default settings.
    pub async fn start(bench: &Bench, cluster: Cluster) -> anyhow::Result<Self> {
        Self::start_with(bench, cluster, "").await
    }

    /// `settings` is TOML.
    pub async fn start_with(
        bench: &Bench,
        cluster: Cluster,
        settings: &str,
    ) -> anyhow::Result<Self> {
        let (folder, program) = (tempfile::tempdir()?, bench.binary("topofleet")?);
        write_fabric(&cluster, folder.path())?;
        fs::write(folder.path().join("topofleet.toml"), settings)?;
        let token = operate(&program, folder.path(), "token").await?;
        write_if_changed(&folder.path().join("token"), &token, PRIVATE)?;

        let quic = UdpSocket::bind("127.0.0.1:0")?.local_addr()?;
        let http = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new(program);
        command
            .current_dir(&folder)
            .args(["serve", "--config", "topofleet.toml", "--state-dir", "state"])
            .args(["--listen", &quic.to_string(), "--http", &http.to_string()])
            .args([
                "--ibnetdiscover",
                "fabric.txt",
                "--publish",
                "tree=tree",
                "--publish",
                "block=block",
            ]);
        let aggregator = Process::spawn(&mut command, &folder.path().join("log"))?;
        let mut rig = Self { aggregator, cluster, quic, http, command, folder };
        rig.wait_for_agents(0).await?;
        Ok(rig)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Connects every node, and waits until both files match the model.
    pub async fn join(&mut self) -> anyhow::Result<Swarm> {
        let mut swarm = Swarm::new(vec![self.quic.to_string()], self.path("token"));
        swarm.follow(&self.cluster)?;
        self.wait_for_agents(self.cluster.installed).await?;
        // Racks are both leaf groups and domains, so the files can match before any tray has spoken.
        self.wait_until_quiet().await?;
        let domains = self.cluster.true_domains().len() as f64;
        let truth = [self.cluster.true_groups(), self.cluster.true_blocks()].map(Some);
        self.wait_for("the files to match the model", async |rig| {
            let read = |name| slurm_partition(&fs::read_to_string(rig.path(name)).ok()?);
            rig.metric("topofleet_domains").await == Some(domains)
                && ["tree", "block"].map(read) == truth
        })
        .await?;
        Ok(swarm)
    }

    pub async fn reconfigure(&mut self, settings: &str) -> anyhow::Result<()> {
        fs::write(self.path("topofleet.toml"), settings)?;
        let id = self.aggregator.0.id().context("the aggregator has ended")?;
        kill(Pid::from_raw(id.cast_signed()), Signal::SIGHUP)?;
        self.wait_until_quiet().await?;
        for kind in ["reload-failed", "restart-needed"] {
            let found = self.metric(&format!("topofleet_findings{{kind=\"{kind}\"")).await;
            ensure!(found.is_none(), "the aggregator did not take its new settings: {kind}");
        }
        Ok(())
    }

    /// Runs `topofleet rescan`, and waits until its sweep is taken in and every agent is probed.
    pub async fn rescan(&mut self) -> anyhow::Result<()> {
        let asked = Instant::now();
        operate(self.command.as_std().get_program(), self.folder.path(), "rescan").await?;
        let is_fresh = |age: f64| age < asked.elapsed().as_secs_f64();
        self.wait_for("a sweep", async |rig| {
            rig.metric("topofleet_source_age_seconds{source=\"sweep").await.is_some_and(is_fresh)
        })
        .await?;
        // The aggregator asks 2,500 agents a second, which can outlast the sweep.
        let round = Duration::from_secs_f64(self.cluster.installed as f64 / 2500.0);
        sleep(round.saturating_sub(asked.elapsed())).await;
        self.wait_until_quiet().await
    }

    /// Sends SIGKILL, and starts the aggregator again at once.
    pub async fn crash(&mut self) -> anyhow::Result<()> {
        self.aggregator.0.kill().await?;
        let log = self.path("log");
        self.aggregator = Process::spawn(&mut self.command, &log)?;
        Ok(())
    }

    pub fn stamp(&self, file: &str) -> anyhow::Result<Stamp> {
        let metadata = fs::metadata(self.path(file))?;
        Ok((metadata.ino(), metadata.modified()?))
    }

    /// The first series that starts so. `None` if the aggregator does not answer, or has none.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let mut reply = String::new();
        let ask = async {
            let mut stream = TcpStream::connect(self.http).await?;
            let request = format!("GET /metrics HTTP/1.0\r\nHost: {}\r\n\r\n", self.http);
            stream.write_all(request.as_bytes()).await?;
            stream.read_to_string(&mut reply).await
        };
        tokio::time::timeout(PATIENCE, ask).await.ok()?.ok()?;
        let value = |line: &str| line.strip_prefix(series)?.rsplit_once(' ')?.1.parse().ok();
        reply.lines().find_map(value)
    }

    pub async fn plans(&self) -> anyhow::Result<f64> {
        self.metric("topofleet_plans_total").await.context("there is no topofleet_plans_total")
    }

    pub async fn wait_for_agents(&mut self, count: usize) -> anyhow::Result<()> {
        self.wait_for(&format!("{count} agents"), async |rig| {
            rig.metric("topofleet_agents_connected").await == Some(count as f64)
        })
        .await
    }

    /// Waits until no plan has been made for longer than a change or a sweep takes to settle.
    pub async fn wait_until_quiet(&mut self) -> anyhow::Result<()> {
        let mut last = (self.plans().await?, Instant::now());
        self.wait_for("planning to stop", async |rig| {
            match rig.plans().await {
                Ok(plans) if plans == last.0 => {}
                plans => last = (plans.unwrap_or_default(), Instant::now()),
            }
            last.1.elapsed() > Duration::from_secs(5)
        })
        .await
    }

    async fn wait_for(
        &mut self,
        what: &str,
        mut holds: impl AsyncFnMut(&Self) -> bool,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        while !holds(self).await {
            if self.aggregator.0.try_wait()?.is_some() || started.elapsed() > PATIENCE {
                let log = fs::read_to_string(self.path("log"))?;
                let last = log.lines().last().unwrap_or_default();
                bail!("gave up waiting for {what}; the aggregator last said: {last}");
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}
