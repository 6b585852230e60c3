//! Network namespaces, the cables between them, and an lldpd in each.

use std::{
    ffi::OsStr,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use topofleet_tests::{Process, finish, write};

pub struct Lab {
    prefix: String,
    folder: TempDir,
    machines: Vec<Machine>,
    daemons: Vec<Process>,
}

#[derive(Clone)]
pub struct Machine {
    pub name: String,
    pub socket: PathBuf,
    namespace: String,
}

impl Lab {
    pub fn new(name: &str) -> Self {
        // lldpctl is setuid to lldpd's own user on Debian.
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir();
        let prefix = format!("topofleet-{}-{name}", std::process::id());
        Self {
            prefix,
            folder: folder.expect("a folder"),
            machines: Vec::new(),
            daemons: Vec::new(),
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn machine(&mut self, name: &str) -> Machine {
        let namespace = format!("{}-{}", self.prefix, self.machines.len());
        finish(Command::new("ip").args(["netns", "add", &namespace])).success();
        let socket = self.folder().join(format!("{name}.socket"));
        let machine = Machine { name: name.into(), socket, namespace };
        self.machines.push(machine.clone());
        machine
    }

    pub fn start(&mut self) {
        for machine in &self.machines {
            let settings = format!(
                "configure system hostname {}\nconfigure lldp tx-interval 1\nconfigure lldp tx-hold 120\n",
                machine.name
            );
            let settings = write(machine.socket.with_extension("conf"), settings);
            let mut daemon = machine.command("lldpd");
            daemon.args(["-d", "-u"]).arg(&machine.socket).arg("-O").arg(settings);
            self.daemons.push(Process::spawn(&mut daemon));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // lldpd is two processes, and only a signal that it can catch ends both.
        for daemon in &mut self.daemons {
            if daemon.is_running() {
                daemon.terminate();
            }
        }
        for machine in &self.machines {
            let _ = Command::new("ip").args(["netns", "delete", &machine.namespace]).status();
        }
    }
}

impl Machine {
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.namespace]).arg(program);
        command
    }

    pub fn ip(&self, words: &str) {
        finish(Command::new("ip").args(["-n", &self.namespace]).args(words.split(' '))).success();
    }

    pub fn connect(&self, interface: &str, peer: &Self, port: &str) {
        self.ip(&format!(
            "link add name {interface} up type veth peer name {port} netns {}",
            peer.namespace
        ));
        peer.ip(&format!("link set {port} up"));
    }
}
