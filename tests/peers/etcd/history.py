"""Keeps a lab busy, records what the heads did and promised, and judges the record."""

import bisect
import contextlib
import itertools
import json
import random
import re
import threading
import time
from datetime import datetime


def double_publications(elections, writes):
    """The writes by a head after another was elected. Both are lists of (time, head)."""
    elections = sorted(elections)
    leader_at = lambda at: elections[bisect.bisect(elections, (at,)) - 1][1]  # noqa: E731
    return [(at, head) for at, head in writes if at < elections[0][0] or leader_at(at) != head]


class History:
    def __init__(self, lab, seed):
        self.lab, self.running = lab, True
        self.file_writes, self.revisions, self.faults = set(), {}, []
        # What was acknowledged, by its text. A silence that was asked to end may be in neither.
        self.silences, self.ended, self.tokens, self.revoked = set(), set(), set(), set()
        self.acknowledged = 0
        jobs = [(self.watch_files, None), (self.change_cluster, None)]
        jobs += [(job, head) for head in lab.heads for job in (self.command, self.decide)]
        self.threads = [
            threading.Thread(target=self.repeat, args=(*job, f"{seed} {at}")) for at, job in enumerate(jobs)
        ]
        for thread in self.threads:
            thread.daemon = True
            thread.start()

    def repeat(self, job, head, seed):
        chance = random.Random(seed)
        for number in itertools.count():
            if not self.running:
                return
            try:
                job(head, number, chance)
            except Exception as error:
                self.faults.append(f"{job.__name__} broke: {error!r}")
                return

    def watch_files(self, *_):
        """A rename sets the time of the last change, which the kernel records however late this looks."""
        for head in self.lab.heads:
            with contextlib.suppress(FileNotFoundError):
                self.file_writes.add((head.file.stat().st_ctime, head.name))
        time.sleep(0.02)

    def change_cluster(self, _, number, chance):
        self.lab.repartition(number)
        time.sleep(chance.uniform(0.2, 1))

    def command(self, head, number, chance):
        """Also to a head that is paused, so that a request is waiting when it wakes."""
        time.sleep(chance.uniform(0.1, 0.6))
        head.request("POST", "/api/v1/rescan", {}, timeout=1)
        reason = f"{head.name} {number}"
        body = {"kind": "slow-link", "duration": "1day", "reason": reason}
        code, text = head.request("POST", "/api/v1/silences", body, timeout=30)
        self.acknowledged += code == 200
        if code == 200 and chance.random() < 0.2:
            self.silences.add(reason)
        elif (
            code == 200
            and head.request("DELETE", f"/api/v1/silences/{json.loads(text)['silence']['id']}", timeout=30)[0] == 200
        ):
            self.acknowledged += 1
            self.ended.add(reason)

    def decide(self, head, number, chance):
        time.sleep(chance.uniform(1, 4))
        name = f"{head.name}-{number}"
        words, record = (
            (["token", "--comment", name], self.tokens) if number % 2 else (["trust", "revoke", name], self.revoked)
        )
        # On a head that is down, these only promise to pass it on later.
        if (done := head.attempt(*words)).returncode == 0 and "not running" not in done.stderr:
            self.acknowledged += 1
            record.add(name)

    def check(self, leader):
        """Compares the leader's state with all that had been acknowledged before it was asked."""
        silences, ended, tokens, revoked = map(set.copy, (self.silences, self.ended, self.tokens, self.revoked))
        held = {silence["reason"] for silence in leader.get("silences")["silences"]}
        trust = leader.ask("trust", "tokens", "--json") + leader.ask("trust", "nodes", "--json")
        lost = (silences - held) | (ended & held) | {name for name in tokens | revoked if f'"{name}"' not in trust}
        self.faults += [f"lost: {command}" for command in sorted(lost)]
        for revision in leader.get("history?limit=100")["revisions"]:
            content = (revision["at"], revision["cause"], revision["diff"])
            if self.revisions.setdefault(revision["number"], content) != content:
                self.faults.append(f"rewritten: revision {revision['number']}")

    def elections(self):
        found = [
            (head, re.findall(rf"^(\S+) .* {head.name} leads$", head.log.read_text(), re.M)) for head in self.lab.heads
        ]
        return sorted((datetime.fromisoformat(at).timestamp(), head.name) for head, times in found for at in times)

    def writes(self):
        hooks = [(head, head.folder / "hook") for head in self.lab.heads]
        calls = [(float(at), head.name) for head, log in hooks if log.exists() for at in log.read_text().split()]
        # The kernel stamps files from a clock that is up to a tick behind.
        return sorted([(at + 0.01, head) for at, head in self.file_writes] + calls)

    def finish(self):
        """Every fault that the record shows."""
        self.running = False
        for thread in self.threads:
            thread.join()
        stale = double_publications(self.elections(), self.writes())
        return self.faults + [f"published while another led: {head} at {at:.3f}" for at, head in stale]
