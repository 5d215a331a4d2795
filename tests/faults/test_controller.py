"""The controller's process is killed, doubled or short of disk."""

import errno
import os
import random
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from lastlap.core.decisions import Decision
from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.core.wire import admin, hook
from lastlap.core.wire.codec import Done
from lastlap.plugin.hook import journal_client
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live


def test_an_extension_is_made_and_charged_once_wherever_the_controller_is_killed(
    cluster, monkeypatch
):
    cluster.start_controller()
    moments = {"1": ("snapshot", 1), "2": ("set_limit", 1), "3": ("set_limit", 2)}
    for job_id, moment in moments.items():
        calls = []

        def kill(verb, moment=moment, calls=calls):
            """A change calls this before it takes effect, when it is journalled, and after."""
            calls.append(verb)
            if (verb, calls.count(verb)) == moment:
                cluster.kill_controller()
                monkeypatch.setattr(journal_client, "PATIENCE_S", 1)

        cluster.queue.add(job_id, cores=2)
        cluster.queue.fault = kill
        while cluster.controller.poll() is None:
            with suppress(UnreachableError):
                cluster.hook.cycle()
        monkeypatch.undo()
        cluster.start_controller()
        for _ in range(3):
            cluster.cycle()
    changes = cluster.queue.changes
    assert [change[:2] for change in changes] == [("set_limit", job_id) for job_id in moments]
    grants = [(d.job, d.after_s, d.applied) for d in cluster.decisions() if d.action == "extend"]
    assert grants == [(job_id, limit_s, True) for _, job_id, limit_s in changes]
    assert cluster.drawn_core_s() == sum(2 * (limit_s - 3600) for *_, limit_s in changes) > 0


def test_nothing_that_was_acknowledged_is_lost_to_sigkill_at_random_moments(cluster):
    chance, recorded, settled = random.Random(1), set(), set()
    intent = {"job": "1", "attempt": "1@5", "action": "extend", "reason": "So.", "user": "ann"}
    batch = (Decision(time=time.time(), pending=True, core_s=1.0, **intent),) * 3
    for _ in range(6):
        cluster.start_controller()
        line = cluster.dial("hook")
        cluster.patiently(lambda: line.ask(hook.Lease(holder="a", for_s=600), hook.LeaseState))  # noqa: B023
        killer = threading.Timer(chance.uniform(0, 0.2), cluster.kill_controller)
        with suppress(UnreachableError):
            while True:
                answer = line.ask(hook.AppendDecisions(holder="a", decisions=batch), hook.Entries)
                serials = [decision.serial for decision in answer.decisions]
                assert recorded.isdisjoint(serials)
                recorded.update(serials)
                if killer.ident is None:
                    killer.start()
                line.ask(
                    hook.CloseDecisions(holder="a", outcomes=(hook.Outcome(serials[0]),)), Done
                )
                settled.add(serials[0])
        killer.cancel()
        cluster.kill_controller()
    cluster.start_controller()
    kept = cluster.decisions()
    assert {d.serial for d in kept} >= recorded != set()
    assert {d.serial for d in kept if d.applied} >= settled
    assert len(kept) % len(batch) == 0
    assert cluster.drawn_core_s() == len(kept)


def test_a_second_controller_leaves_with_one_line_and_the_first_goes_on(cluster, lastlap):
    cluster.start_controller()
    second = lastlap("controller", "--config", cluster.path)
    assert second.returncode
    assert second.stderr.count("\n") == 1
    assert "another controller is using" in second.stderr
    cluster.queue.add("1")
    assert [decision.applied for decision in cluster.cycle()] == [True]


def test_on_a_full_disk_nothing_is_done_unjournalled_and_work_resumes_by_itself(cluster, unshare):
    state = cluster.config.state
    state.mkdir()
    mount = 'mount -t tmpfs -o size=4m small "$0" && exec "$@"'
    cluster.start_controller(*unshare, "--mount", "sh", "-c", mount, state)
    cluster.queue.add("1")
    cluster.cycle()
    filler = Path(f"/proc/{cluster.controller.pid}/root{state}/filler")
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        filler.write_bytes(bytes(5 << 20))
    cluster.queue.add("2")

    def refused():
        with pytest.raises(LastlapError) as raised:
            cluster.hook.cycle()
        return "disk is full" in str(raised.value)

    for _ in range(40):
        wait_for(refused)
    assert len(cluster.queue.changes) == 1
    assert len(cluster.ask(admin.AskJobs(), admin.JobRows).jobs) == 1
    assert cluster.log.read_text().count("disk is full") < 15
    filler.unlink()
    cluster.cycle()
    assert [job_id for _, job_id, _ in cluster.queue.changes] == ["1", "2"]
    assert [(d.job, d.applied) for d in cluster.decisions()] == [("1", True), ("2", True)]
