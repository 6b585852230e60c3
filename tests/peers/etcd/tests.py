"""Usage: tests.py TEST, in namespaces that `run` makes."""

import json
import os
import random
import shutil
import statistics
import sys
import time

from history import History, double_publications
from lab import REQUEST_LIMIT, Lab, run, wait_for, write

# What happens to the leader, and to a member of etcd.
FAULTS = [
    ("kill", None),
    ("pause", "kill"),
    ("cut from etcd", None),
    (None, "pause"),
    ("pause", None),
    ("cut from all", "cut from all"),
    ("cut from all", None),
    (None, "kill"),
    ("kill", "pause"),
    (None, "cut from all"),
]


def make_lab(**options):
    make_lab.lab = Lab(**options)
    return make_lab.lab, *make_lab.lab.heads


def break_machine(lab, machine, fault):
    if fault == "cut from etcd":
        machine.cut_off(lab.members)
    elif fault == "cut from all":
        machine.cut_off([other for other in lab.members + lab.heads if other is not machine])
    elif fault:
        getattr(machine, fault)()


def test_faults():
    """Three heads, over TLS with client certificates, while the cluster changes and operators give commands."""
    seed, rounds = int(os.environ.get("TOPOFLEET_SEED", 1)), int(os.environ.get("TOPOFLEET_ROUNDS", 6))
    chance = random.Random(seed)
    lab, *heads = make_lab(heads=3, tls=True)
    for head in heads:
        head.start()
    lab.settled(standbys=2)
    history, takeovers = History(lab, seed), []
    for number in range(rounds):
        of_leader, of_member = FAULTS[(seed - 1 + number) % len(FAULTS)]
        member = lab.etcd_leader() if chance.random() < 0.7 else chance.choice(lab.members)
        time.sleep(chance.uniform(0, 2))
        leader = lab.leader()
        struck = time.time()
        break_machine(lab, leader, of_leader)
        time.sleep(chance.uniform(0, 2) if of_leader and of_member else 0)
        break_machine(lab, member, of_member)
        if of_leader:
            history.check(lab.leader([head for head in heads if head is not leader]))
            # A former leader can commit nothing new, so only a file to put right tests its fence.
            leader.file.unlink(missing_ok=True)
            takeovers.append((min(at for at, _ in history.elections() if at > struck) - struck, of_leader, of_member))
        time.sleep(chance.uniform(0, 2) if of_leader else chance.uniform(3, 10))
        for machine in lab.members + heads:
            machine.mend()
        wait_for("two standbys", lambda: lab.leader().metric("standbys_ready") == 2)
    faults = history.finish()
    history.check(lab.settled(standbys=2))
    times = [seconds for seconds, *_ in takeovers]
    print(
        f"seed {seed}: {rounds} rounds, {len(history.elections())} elections, {len(history.writes())} writes,",
        f"{history.acknowledged} commands; takeovers in {statistics.median(times):.1f} s, at most {max(times):.1f} s:",
        json.dumps([[round(seconds, 1), *fault] for seconds, *fault in takeovers]),
    )
    assert not faults + history.faults, faults + history.faults
    assert len(history.elections()) <= 2 * rounds, "the heads take turns with no cause"
    assert history.silences and history.ended and history.tokens and len(history.revisions) > rounds


def test_the_checker_can_fail():
    """Heads that do not share their keys both lead."""
    elections = [(1, "a"), (5, "b")]
    assert double_publications(elections, [(2, "a"), (6, "b"), (7, "a")]) == [(7, "a")]
    lab, first, second = make_lab(members=1)
    lab.leader([first.start()])
    lab.leader([second.start(prefix="/another")])
    history = History(lab, 1)
    wait_for("commands on both", lambda: len({reason.split()[0] for reason in history.silences.copy()}) == 2)
    wait_for("revisions on both", lambda: min(head.metric("revision") or 0 for head in lab.heads) > 3)
    history.check(first)
    history.check(second)
    found = {fault.split(":")[0] for fault in history.finish()}
    assert found >= {"lost", "rewritten", "published while another led"}, found


def test_joining_handing_over_and_leaving():
    lab, first, second = make_lab(members=1)
    first.start(alone=True)
    wait_for("a publication", first.published)
    lab.change(first, 1)
    token = lab.swarm(first.ask("token"))
    wait_for("the agents", lambda: first.metric("agents_connected") == 36)
    token.unlink()
    first.ask("silence", "--kind", "slow-link", "--for", "1day", "--reason", "from before")
    first.stop()
    before = first.published()

    # The blank head starts first, and must not win.
    second.start()
    first.start()
    assert lab.settled(standbys=1) is first and first.published() == before and not second.published()
    assert "gb001" not in lab.etcdctl("get", "--prefix", "") and "head1" not in lab.etcdctl(
        "get", "--prefix", "", "--print-value-only"
    )
    assert "from before" in second.ask("silences") and "asked through head2" in second.attempt("status").stdout
    assert second.request("GET", "/page/layout") == first.request("GET", "/page/layout")
    assert (second.metric("leader"), second.metric("ready"), second.metric("nodes_unplaced")) == (0, 1, None)
    second.ask("freeze", "--reason", "upgrade")
    second.ask("token", "--comment", "made on the standby")
    second.ask("trust", "revoke", "gb002-18")
    assert "made on the standby" in first.ask("trust", "tokens")
    wait_for("the revoked agent to go", lambda: first.metric("agents_connected") == 35)
    revisions = first.get("history")["revisions"]

    assert "no head is called head9" in first.attempt("handover", "--to", "head9").stderr
    assert second.ask("handover") == "head2 leads, and head1 stands by.\n"
    wait_for("the agents, with no token", lambda: second.metric("agents_connected") == 35)
    status = first.get("status")
    assert second.published() == before and status["frozen"]["reason"] == "upgrade"
    assert second.get("history")["revisions"] == revisions and "the history lacks" in status["standby"]["notes"][0]
    second.ask("rollback")
    second.ask("resume")

    # A stop hands over too, and the command line tries the next head.
    lab.settled(standbys=1)
    second.stop()
    lab.leader([first])
    assert "from before" in run("topofleet", "silences", "--server", f"{second.ip},{first.ip}")
    assert "no standby is ready" in first.attempt("handover").stderr
    first.stop()

    first.start(alone=True)
    wait_for("the agents", lambda: first.metric("agents_connected") == 35)
    first.ask("silence", "--kind", "slow-link", "--for", "1day", "--reason", "while alone")
    first.stop()
    second.start()
    first.start()
    assert lab.settled(standbys=1) is first and "while alone" in second.ask("silences")


def test_handing_back_at_once():
    lab, first, second = make_lab(members=1, lease="30s")
    lab.leader([first.start()])
    second.start()
    for head in second, first, second:
        lab.settled(standbys=1)
        wait_for("the standby to see the leader", lambda head=head: head.metric("ready") == 1)
        assert head.ask("handover").startswith(f"{head.name} leads")


def test_an_etcd_that_is_down_or_emptied():
    lab, first, second = make_lab(lease="5s")
    lab.leader([first.start()])
    second.start()
    lab.settled(standbys=1).ask("silence", "--kind", "slow-link", "--for", "1day", "--reason", "kept")
    before = first.published()
    for member in lab.members[:2]:
        member.kill()
    wait_for("the leader to stop", lambda: first.metric("leader") == 0)
    lab.repartition(2)
    for head in first, second:
        wait_for("the cause", lambda head=head: "etcd cannot be used" in head.problem())
        status = head.attempt("status")
        assert status.returncode == 1 and "etcd cannot be used" in status.stdout and "revision 1" in status.stdout
        assert "etcd cannot be used" in head.attempt("freeze").stderr and "gb001-01" in head.ask("nodes", "--long")
    assert "last stored state" in first.attempt("silences").stderr
    assert "only this head has the change" in second.attempt("trust", "revoke", "n1").stderr
    assert first.published() == before and not second.published()
    for member in lab.members[:2]:
        member.start()
    leader = lab.leader()
    wait_for("the change", lambda: leader.published() not in (False, before))
    wait_for("the revocation", lambda: "n1" in first.ask("trust", "nodes"))

    before = lab.settled(standbys=1).published()
    lab.replace_etcd()
    wait_for("the old leader to stop", lambda: leader.metric("leader") == 0)
    leader = lab.settled(standbys=1)
    assert leader.published() == before and "kept" in leader.ask("silences")
    assert "had been emptied or restored" in leader.attempt("status").stdout


def test_a_restored_etcd():
    lab, first, second = make_lab(members=1, lease="5s")
    lab.leader([first.start()])
    second.start()
    lab.settled(standbys=1)
    lab.etcdctl("snapshot", "save", lab.folder / "snapshot")
    second.stop()
    lab.change(first, 3)
    first.ask("freeze", "--reason", "later than the snapshot")
    before = first.published()
    lab.replace_etcd(lab.folder / "snapshot")
    wait_for("the wait for the other head", lambda: "head2 may have a later state" in first.problem())
    second.start()
    assert lab.settled(standbys=1) is first and first.published() == before and not second.published()
    assert second.get("status")["frozen"]["reason"] == "later than the snapshot"

    # With the other head gone for good, an operator decides.
    second.kill()
    lab.replace_etcd()
    wait_for("the wait for the other head", lambda: "head2 may have a later state" in first.problem())
    first.ask("keep-state", "local")
    assert first.get("status")["frozen"] and first.metric("leader") == 1


def test_folders_with_different_histories():
    lab, first, second, third = make_lab(heads=3, members=1, lease="5s")
    for head in first, second:
        head.start(alone=True)
        wait_for("a publication", head.published)
        head.ask("freeze", "--reason", f"on {head.name}")
        head.stop()
    lab.leader([first.start()])
    assert "nothing to choose" in first.attempt("keep-state", "etcd").stderr
    second.start()
    wait_for("the refusal", lambda: "different histories" in second.problem())
    wait_for("the leader's finding", lambda: "different histories" in first.ask("findings"))
    assert second.get("status")["frozen"]["reason"] == "on head2"

    second.ask("keep-state", "local")
    wait_for("the other's refusal", lambda: "different histories" in first.problem())
    first.ask("keep-state", "etcd")
    assert lab.settled(standbys=1) is second and first.get("status")["frozen"]["reason"] == "on head2"
    [aside] = first.state.glob("before-standby-*")

    third.start(secret_file=str(write(lab.folder / "another", "x" * 32)))
    wait_for("the cause", lambda: "is `secret-file` the same" in third.problem())
    third.stop()
    shutil.rmtree(third.state)
    shutil.copytree(aside, third.state)
    assert third.start(alone=True).get("status")["frozen"]["reason"] == "on head1"

    # A standby that loses its folder gets it back, authority and all.
    first.kill()
    shutil.rmtree(first.state / "trust")
    (first.state / "topofleet.db").write_bytes(b"damaged" * 1000)
    first.start()
    third.stop()
    lab.settled(standbys=1)
    first.ask("handover")
    assert first.get("status")["frozen"]["reason"] == "on head2"
    assert (first.state / "trust/authority.pem").read_text() == (second.state / "trust/authority.pem").read_text()


def test_a_spare_that_was_copied_earlier():
    """It has the same authority and revision, and lacks a freeze."""
    lab, first, second = make_lab(members=1, lease="5s")
    wait_for("a publication", first.start(alone=True).published)
    first.stop()
    shutil.copytree(first.state, second.state)
    first.start(alone=True).ask("freeze", "--reason", "since the copy")
    first.stop()
    lab.leader([second.start()])
    first.start()
    wait_for("the refusal", lambda: "different histories" in first.problem())
    assert first.get("status")["frozen"]["reason"] == "since the copy"


def test_a_token_from_before_the_first_start():
    lab, first, second = make_lab(members=1, lease="5s")
    first.ask("token", "--comment", "handed out")
    lab.leader([second.start()])
    first.start()
    wait_for("the refusal", lambda: "different histories" in first.problem())
    assert "handed out" in first.ask("trust", "tokens")


def test_a_leader_that_loses_its_authority():
    """It must not put a new one in its next checkpoint."""
    lab, first, second = make_lab(members=1, lease="5s")
    lab.leader([first.start()])
    second.start()
    lab.settled(standbys=1)
    file = first.state / "trust/authority.pem"
    authority = file.read_text()
    file.unlink()
    chance = random.Random(1)
    for _ in range(6):
        body = {"switches": [chance.randbytes(50).hex() for _ in range(2000)], "duration": "1h", "reason": "large"}
        first.request("POST", "/api/v1/silences", body, timeout=60)
    assert wait_for("an authority", lambda: file.exists() and file.read_text()) == authority


def test_the_quota_lasts():
    """Far more is committed than etcd ever holds, and a head that was away still catches up."""
    lab, first, second = make_lab(members=1, compact_after="1s")
    lab.leader([first.start()])
    second.start()
    lab.settled(standbys=1)
    second.stop()
    chance = random.Random(1)
    for _ in range(30):
        switches = [chance.randbytes(50).hex() for _ in range(2000)]
        body = {"switches": switches, "duration": "1h", "reason": "large"}
        silence = json.loads(first.request("POST", "/api/v1/silences", body, timeout=60)[1])
        first.request("DELETE", f"/api/v1/silences/{silence['silence']['id']}", timeout=60)
    first.ask("freeze", "--reason", "last")
    # 3 MB of random bytes have gone in. etcd counts the pages that it has freed only at its next write.
    wait_for("the space back", lambda: lab.etcdctl("put", "a", "") and lab.etcd_status()[0]["dbSizeInUse"] < 2 << 20)
    second.start()
    lab.settled(standbys=1)
    second.ask("handover")
    assert second.get("status")["frozen"]["reason"] == "last"


def test_size():
    """A state that is over etcd's limits on a request and on a reply."""
    nodes = int(os.environ.get("TOPOFLEET_NODES", 25344))
    lab, first, second = make_lab(members=1, nodes=nodes)
    first.start(alone=True)
    wait_for("a publication", first.published, lab.patience)
    first.stop()
    lab.leader([first.start()])
    second.start()
    lab.settled(standbys=1)
    joined = lab.etcd_bytes()
    lab.change(first, 1)
    lab.settled(standbys=1)
    changed = lab.etcd_bytes()
    first.kill()
    killed = time.monotonic()
    wait_for("the same bytes", lambda: second.published() == first.published(), lab.patience)
    print(f"{nodes} nodes: {joined >> 10} KiB in etcd, {(changed - joined) >> 10} KiB for a change,", end=" ")
    print(f"the same file {time.monotonic() - killed:.1f} s after a kill")
    assert joined > max(REQUEST_LIMIT, 4 << 20), "it would have fitted in one message"


def test_a_user_with_a_password():
    lab, first = make_lab(heads=1, members=1, tls=True)
    for words in [
        "user add root:root-password",
        "user grant-role root root",
        "user add topofleet:password",
        "role add topofleet",
        "role grant-permission topofleet --prefix readwrite /topofleet/",
        "user grant-role topofleet topofleet",
        "auth enable",
    ]:
        lab.etcdctl(*words.split())
    password = write(lab.folder / "password", "wrong")
    first.start(user="topofleet", password_file=str(password))
    wait_for("the cause", lambda: "invalid user ID or password" in first.problem())
    write(password, "password")
    lab.settled(standbys=0)
    # A restart voids every token.
    lab.members[0].kill()
    lab.members[0].start()
    wait_for("a command", lambda: first.attempt("freeze").returncode == 0)


if __name__ == "__main__":
    name, started = sys.argv[1], time.monotonic()
    try:
        globals()[name]()
    except BaseException:
        print(f"FAILED: {name}")
        make_lab.lab.show_logs()
        raise
    print(f"passed in {time.monotonic() - started:.0f} s: {name}")
