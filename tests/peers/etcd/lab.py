"""Heads and the members of an etcd, each in a network namespace, on one bridge."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ADMIN = secrets.token_hex(16)
PATIENCE = 90
REQUEST_LIMIT = 300_000


def run(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"{words} exits {done.returncode}: {done.stderr[-500:]}"
    return done.stdout


def wait_for(what, condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {patience} s: {what}"
        time.sleep(0.1)
    return value


def write(path, text):
    draft = path.with_name(path.name + ".draft")
    draft.write_text(text)
    return draft.replace(path)


class Machine:
    """A namespace with one program in it."""

    def __init__(self, lab, name, number):
        self.lab, self.name, self.ip, self.process = lab, name, f"10.0.0.{number}", None
        self.folder = lab.folder / name
        self.folder.mkdir()
        self.log = self.folder / "log"
        self.inside = ["nsenter", f"--net=/run/netns/{name}"]
        run("ip", "netns", "add", name)
        run(*f"ip link add {name} master bridge up type veth peer name eth0 netns {name}".split())
        run(
            *self.inside, "ip", "-batch", "-", input=f"addr add {self.ip}/24 dev eth0\nlink set eth0 up\nlink set lo up"
        )

    def spawn(self, *words):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*self.inside, *map(str, words)], stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def cut_off(self, others):
        """Packets to and from these vanish, as in a switch."""
        ips = ",".join(other.ip for other in others)
        chain = "chain {0} {{ type filter hook {0} priority 0; ip {1} {{ {2} }} drop; }}"
        rules = f"table ip cut {{ {chain.format('input', 'saddr', ips)}; }}"
        run(*self.inside, "nft", "-f", "-", input=rules)
        for other in others:
            run(*other.inside, "nft", "-f", "-", input=f"table ip cut {{ {chain.format('input', 'saddr', self.ip)}; }}")

    def mend(self):
        run(*self.inside, "nft", "flush", "ruleset")
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
        else:
            self.start()


class Member(Machine):
    def __init__(self, lab, number):
        super().__init__(lab, f"etcd{number}", number)
        self.url = f"{'https' if lab.tls else 'http'}://{self.ip}:2379"

    def identity(self):
        cluster = ",".join(f"{member.name}=http://{member.ip}:2380" for member in self.lab.members)
        peer = f"--initial-advertise-peer-urls=http://{self.ip}:2380"
        return [f"--name={self.name}", f"--data-dir={self.folder}/data", f"--initial-cluster={cluster}", peer]

    def start(self):
        keys = self.lab.folder
        tls = [f"--cert-file={keys}/etcd.crt", f"--key-file={keys}/etcd.key", f"--trusted-ca-file={keys}/ca.crt"]
        self.spawn(
            "etcd",
            *self.identity(),
            f"--listen-peer-urls=http://{self.ip}:2380",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            # A fifth of the default, so that a small cluster needs many requests too.
            f"--max-request-bytes={REQUEST_LIMIT}",
            *([*tls, "--client-cert-auth"] if self.lab.tls else []),
        )


class Head(Machine):
    def __init__(self, lab, number):
        super().__init__(lab, f"head{number}", 10 + number)
        self.state, self.file = self.folder / "state", self.folder / "block.conf"

    def start(self, alone=False, more="", **standby):
        """`standby` holds keys of that table, with underscores for hyphens."""
        lab = self.lab
        keys = {
            "etcd": [member.url for member in lab.members],
            "secret_file": f"{lab.folder}/secret",
            "name": self.name,
        }
        if lab.tls:
            files = {"ca_file": "ca.crt", "certificate_file": "head.crt", "key_file": "head.key"}
            keys |= {key: f"{lab.folder}/{name}" for key, name in files.items()}
        lines = [
            f"{key.replace('_', '-')} = {json.dumps(value)}" for key, value in (keys | lab.standby | standby).items()
        ]
        config = f"""
            state-dir = "{self.state}"
            publish = ["block={self.file}"]
            sweep.enabled = false
            settle = {{quiet = "50ms", probe-wait = "0s"}}
            hooks.finding = ["sh", "-c", "date +%s.%N >> {self.folder}/hook"]
            {more}
            [http]
            listen = "0.0.0.0:7421"
            allow-plaintext = true
            require-token = false
            admin-token-file = "{lab.folder}/admin"
        """
        config = write(self.folder / "config", config + ("" if alone else "\n".join(["[standby]", *lines])))
        self.spawn("topofleet", "serve", "--config", config, *lab.inputs)
        wait_for(f"{self.name} to answer", lambda: self.request("GET", "/healthz")[0] == 200, lab.patience)
        return self

    def request(self, method, path, body=None, timeout=5):
        """The status and the text. The status is None if there is no answer."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {ADMIN}"}
        request = urllib.request.Request(f"http://{self.ip}:7421{path}", data, headers, method=method)
        try:
            with HTTP.open(request, timeout=timeout) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()
        except OSError:
            return None, ""

    def get(self, route):
        code, text = self.request("GET", f"/api/v1/{route}", timeout=self.lab.patience)
        assert code == 200, f"{route} on {self.name}: {code} {text}"
        return json.loads(text)

    def metric(self, name):
        found = re.search(rf"^topofleet_{name} (\S+)", self.request("GET", "/metrics", timeout=1)[1], re.M)
        return found and float(found[1])

    def attempt(self, *words):
        """Runs the command line on this head."""
        words = [*self.inside, "topofleet", *words, "--state-dir", self.state]
        return subprocess.run(words, capture_output=True, text=True, timeout=600)

    def ask(self, *words):
        return run(*self.inside, "topofleet", *words, "--state-dir", self.state)

    def problem(self):
        return self.get("status")["standby"]["problem"] or ""

    def published(self):
        return self.file.exists() and self.file.read_text()


class Lab:
    """It must be made in network and mount namespaces of its own."""

    def __init__(self, heads=2, members=3, nodes=36, tls=False, **standby):
        Path("/run/netns").mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "lab", "/run/netns")
        self.folder, self.tls, self.standby = Path("/run/netns/lab"), tls, standby
        self.folder.mkdir()
        self.patience = PATIENCE + nodes // 100
        bridge = "link set lo up\nlink add bridge up type bridge\naddr add 10.0.0.254/24 dev bridge"
        run("ip", "-batch", "-", input=bridge)
        self.members = [Member(self, number) for number in range(1, members + 1)]
        self.heads = [Head(self, number) for number in range(1, heads + 1)]
        os.umask(0o077)
        write(self.folder / "secret", secrets.token_hex(32))
        write(self.folder / "admin", ADMIN)
        self.cluster = self.folder / "cluster"
        run("topofleet-sim", "generate", "--nodes", nodes, "--out", self.cluster)
        self.domains = (self.cluster / "domains.txt").read_text()
        self.inputs = ["--ibnetdiscover", self.cluster / "fabric.txt", "--domains", self.cluster / "domains.txt"]
        if tls:
            self.make_certificates()
        self.start_etcd()

    def make_certificates(self):
        def make(name, *more):
            key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
            words = f"openssl req -x509 {key} -subj /O={name} -keyout {name}.key -out {name}.crt".split()
            run(*words, *more, cwd=self.folder)

        leaf = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        make("ca")
        make("head", *leaf)
        make("etcd", *leaf, "-addext", "subjectAltName=" + ",".join(f"IP:{member.ip}" for member in self.members))

    def etcdctl(self, *words, members=None):
        tls = [
            f"--{flag}={self.folder}/{name}"
            for flag, name in [("cacert", "ca.crt"), ("cert", "head.crt"), ("key", "head.key")]
        ]
        endpoints = ",".join(member.url for member in members or self.members)
        return run("etcdctl", f"--endpoints={endpoints}", *(tls if self.tls else []), *words, errors="replace")

    def etcd_status(self):
        """Each member's, or None while any is not sure of the leader."""
        try:
            found = [one["Status"] for one in json.loads(self.etcdctl("endpoint", "status", "-w", "json"))]
        except AssertionError:
            return None
        return found if any(one["header"]["member_id"] == found[0].get("leader") for one in found) else None

    def etcd_bytes(self):
        pairs = json.loads(self.etcdctl("get", "--prefix", "", "-w", "json", "--command-timeout=60s"))["kvs"]
        return sum(len(pair.get("value", "")) * 3 // 4 for pair in pairs)

    def etcd_leader(self):
        found = wait_for("etcd's leader", self.etcd_status)
        return self.members[[one["header"]["member_id"] for one in found].index(found[0]["leader"])]

    def start_etcd(self):
        for member in self.members:
            member.start()
        self.etcd_leader()

    def replace_etcd(self, snapshot=None):
        """With an empty one, or one that is restored."""
        for member in self.members:
            member.kill()
        for member in self.members:
            shutil.rmtree(member.folder / "data")
            if snapshot:
                run("etcdctl", "snapshot", "restore", snapshot, *member.identity())
        self.start_etcd()

    def leader(self, among=None):
        heads = among or [head for head in self.heads if head.process and head.process.poll() is None]
        leading = lambda: next((head for head in heads if head.metric("leader") == 1), None)  # noqa: E731
        return wait_for("a leader", leading, self.patience)

    def settled(self, standbys):
        """The leader, once it has published and so many heads have all that it has."""

        def check():
            leader = self.leader()
            status = leader.get("status")
            revision = (status["revision"] or {}).get("number")
            level = [
                head for head in status["standby"]["heads"] if (head["role"], head["revision"]) == ("standby", revision)
            ]
            return revision and status["engines"][0]["applied"] == revision and len(level) == standbys and leader

        return wait_for(f"a leader and {standbys} standbys", check, self.patience)

    def repartition(self, number):
        """Puts a few trays, which differ with the number, in an NVLink partition of their own."""
        lines = self.domains.splitlines()
        trays = [at for at, line in enumerate(lines) if not line.startswith("#")][: 1 + number % 8]
        for at in trays:
            lines[at] = lines[at].rsplit(",", 1)[0] + ", 7"
        write(self.cluster / "domains.txt", "\n".join(lines) + "\n")

    def change(self, leader, number):
        before = leader.published()
        self.repartition(number)
        wait_for("the change to be published", lambda: leader.published() != before, self.patience)

    def swarm(self, token):
        """Agents for all nodes, which lose their token once they have enrolled."""
        token_file = write(self.folder / "token", token)
        addresses = [word for head in self.heads for word in ("--aggregator", head.ip)]
        words = ["topofleet-sim", "swarm", "--cluster", self.cluster, "--token-file", token_file, *addresses]
        subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return token_file

    def show_logs(self):
        for head in self.heads:
            if head.log.exists():
                print(f"--- {head.name}", *head.log.read_text().splitlines()[-25:], sep="\n")
