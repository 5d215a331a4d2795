import os

import pytest

from lastlap.daemon.node.finders.new_pids import NewPids
from lastlap.daemon.node.procfs import proc
from tests.daemon.node.jobs import python


@pytest.fixture
def machine(monkeypatch):
    """Sets the newest id, and holds the ids of the processes that can be seen."""

    class Machine:
        newest, present, listings = 1000, set(range(1, 101)), 0

    def listing(self):
        Machine.listings += 1
        before, self._listed = self._listed, dict.fromkeys(Machine.present)
        return sorted(self._listed.keys() - before.keys())

    monkeypatch.setattr(proc, "newest_pid", lambda: b"%d\n" % Machine.newest)
    monkeypatch.setattr(proc, "is_process", Machine.present.__contains__)
    monkeypatch.setattr(NewPids, "_list", listing)
    return Machine


def settled():
    new_pids = NewPids()
    new_pids.pids(), new_pids.pids()
    return new_pids


def test_a_new_process_is_offered_twice_without_a_listing(machine):
    new_pids = settled()
    machine.newest = 1010
    machine.present.add(1004)
    assert [new_pids.pids() for _ in range(3)] == [[1004], [1004], []]
    assert machine.listings == 1


def test_a_process_that_shows_only_after_its_id_was_taken_is_found(machine):
    new_pids = settled()
    machine.newest = 1001
    assert new_pids.pids() == []
    machine.present.add(1001)
    assert new_pids.pids() == [1001]


@pytest.mark.parametrize("newest", [400, 900_000])
def test_ids_that_wrap_or_race_ahead_mean_a_listing(machine, newest):
    new_pids = settled()
    machine.newest = newest
    machine.present.add(350)
    assert (new_pids.pids(), machine.listings) == ([350], 2)


def test_real_processes_are_offered_and_their_threads_are_not(processes):
    new_pids = settled()
    job = processes.start(
        python("import threading; threading.Thread(target=input).start(); print()")
    )
    job.stdout.readline()
    tids = set(map(int, os.listdir(f"/proc/{job.pid}/task")))
    assert len(tids) == 2 and tids & set(new_pids.pids()) == {job.pid}
