//! A real `topofleet serve` on free loopback ports, and real agents that join it.

use std::{
    ffi::{OsStr, OsString},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::Value;
use topofleet_common::service::{PRIVATE, write_if_changed};

use crate::{Finished, PATIENCE, Process, command, finish, wait_for, wait_until};

#[derive(Debug)]
pub struct Aggregator {
    pub process: Process,
    pub state_dir: PathBuf,
    pub quic: SocketAddr,
    pub http: SocketAddr,
    /// What [`Self::restart`] runs, besides the state folder and the addresses.
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    folder: PathBuf,
}

impl Aggregator {
    /// Serves from `folder/state`. It reads no configuration file unless `arguments` name one.
    #[track_caller]
    pub fn start<A: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = A>) -> Self {
        Self::start_with(folder, arguments, &[])
    }

    #[track_caller]
    pub fn start_with<A: AsRef<OsStr>>(
        folder: &Path,
        arguments: impl IntoIterator<Item = A>,
        environment: &[(&str, &OsStr)],
    ) -> Self {
        let mut arguments: Vec<OsString> =
            arguments.into_iter().map(|argument| argument.as_ref().into()).collect();
        if !arguments.iter().any(|argument| argument == "--config") {
            arguments
                .extend(["--config".into(), crate::write(folder.join("empty.toml"), "").into()]);
        }
        let environment: Vec<_> =
            environment.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let (state_dir, any) = (folder.join("state"), ([127, 0, 0, 1], 0).into());
        let (process, quic, http) = serve(&state_dir, any, any, &arguments, &environment);
        Self { process, state_dir, quic, http, arguments, environment, folder: folder.into() }
    }

    /// Kills it with SIGKILL if it still runs, and starts it again on `quic`. `http` changes.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        // Clients take TCP ports all the time, so the old one may be gone.
        let http = (self.http.ip(), 0).into();
        (self.process, self.quic, self.http) =
            serve(&self.state_dir, self.quic, http, &self.arguments, &self.environment);
    }

    /// A file with a join token, made on first use.
    #[track_caller]
    pub fn token_file(&self) -> PathBuf {
        let path = self.folder.join("token");
        if !path.exists() {
            let made =
                finish(command("topofleet").args(["token", "--state-dir"]).arg(&self.state_dir));
            write_if_changed(&path, made.success().as_bytes(), PRIVATE).expect("a writable folder");
        }
        path
    }

    /// `topofleet-agent run` with this aggregator, its token and a state folder for `name`. Add the
    /// flags for the node's name and its hardware.
    pub fn agent_command(&self, name: &str) -> Command {
        let mut agent = command("topofleet-agent");
        agent.args(["run", "--aggregator", &self.quic.to_string()]);
        agent.arg("--token-file").arg(self.token_file());
        agent.arg("--state-dir").arg(self.folder.join("agents").join(name));
        agent
    }

    /// Starts an agent with the flags that the simulator gives for a node.
    pub fn agent(&self, name: &str, flags: impl IntoIterator<Item = OsString>) -> Process {
        Process::spawn(self.agent_command(name).args(flags))
    }

    /// Stops it, and starts it as if that much time had passed.
    #[track_caller]
    pub fn restart_after(&mut self, span: Duration) {
        assert!(self.process.terminate().success());
        let database = rusqlite::Connection::open(self.state_dir.join("topofleet.db"));
        let later = "UPDATE singles SET value = CAST(value + ?1 AS TEXT) WHERE name = 'time'";
        let rows = database.and_then(|sql| sql.execute(later, [span.as_millis() as i64]));
        assert_eq!(rows, Ok(1));
        self.restart();
    }

    /// Runs an operator's command against it, as its administrator.
    pub fn ask<A: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = A>) -> Finished {
        let mut client = command("topofleet");
        client.args(arguments).args(["--server", &format!("http://{}", self.http)]);
        finish(client.arg("--state-dir").arg(&self.state_dir))
    }

    /// The status and the body. `None` if nothing answers.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        let mut stream = TcpStream::connect(self.http).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        let request = format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.http);
        stream.write_all(request.as_bytes()).ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
    }

    /// The value of one series, such as `topofleet_agents_connected`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (_, metrics) = self.get("/metrics")?;
        metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.ask(["status", "--json"]).json()
    }

    #[track_caller]
    pub fn wait_for_agents(&self, count: usize) {
        let connected = || self.metric("topofleet_agents_connected") == Some(count as f64);
        wait_for(&format!("{count} connected agents"), connected);
    }

    /// Waits until it has made a plan, and every engine has applied the latest revision, whose
    /// number this is.
    #[track_caller]
    pub fn settled(&self) -> u64 {
        wait_until("every engine to be up to date", || {
            let status = self.status();
            let number = status["revision"]["number"].as_u64()?;
            let applied =
                status["engines"].as_array()?.iter().all(|engine| engine["applied"] == number);
            // A revision is logged, then published, and only then shown in the status.
            let is_latest = !self.process.log().contains(&format!("revision {}: ", number + 1));
            (applied && is_latest && status["ready"] == true).then_some(number)
        })
    }

    /// The present findings of one kind, as `topofleet findings --json` prints them.
    #[track_caller]
    pub fn findings(&self, kind: &str) -> Vec<Value> {
        let reply = self.ask(["findings", "--json"]).json();
        let findings = reply["findings"].as_array().expect("a list of findings");
        findings.iter().filter(|finding| finding["kind"] == kind).cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_finding(&self, kind: &str) -> Value {
        wait_until(&format!("a {kind} finding"), || self.findings(kind).pop())
    }
}

#[track_caller]
fn serve(
    state_dir: &Path,
    quic: SocketAddr,
    http: SocketAddr,
    arguments: &[OsString],
    environment: &[(OsString, OsString)],
) -> (Process, SocketAddr, SocketAddr) {
    let mut daemon = command("topofleet");
    daemon.args(["serve", "--listen", &quic.to_string(), "--http", &http.to_string()]);
    daemon.arg("--state-dir").arg(state_dir).args(arguments).envs(environment.iter().cloned());
    let mut process = Process::spawn(&mut daemon);
    let (quic, http) = wait_until("the aggregator to listen", || {
        assert!(process.is_running(), "the aggregator ended");
        let log = process.log();
        let (quic, rest) =
            log.split_once("listening for agents on ")?.1.split_once(" and HTTP on ")?;
        Some((quic.parse().ok()?, rest.split_once('\n')?.0.parse().ok()?))
    });
    (process, quic, http)
}
