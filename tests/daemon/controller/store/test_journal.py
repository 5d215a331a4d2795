import sqlite3

import pytest

from lastlap.core.decisions import Decision
from lastlap.core.wire.codec import Refusal
from lastlap.core.wire.hook import AppendDecisions, CloseDecisions, Lease, Outcome
from lastlap.daemon.controller.store.journal import SCHEMA, Journal, select

DAY = 86400.0


def opened(path):
    db = sqlite3.connect(path)
    db.executescript(SCHEMA)
    return Journal(db)


@pytest.fixture
def journal(tmp_path):
    journal = opened(tmp_path / "db")
    journal.handle(Lease(holder="a", for_s=60), 0)
    return journal


def kept(journal):
    return select(journal._db, "1 ORDER BY serial")


def record(journal, now=0.0, holder="a", **fields):
    usual = {"action": "extend", "pending": True, "core_s": 60.0, "user": "o'hara"}
    decision = Decision(time=now, job="1", attempt="1@5", reason="So.", **usual | fields)
    return journal.handle(AppendDecisions(holder=holder, decisions=(decision,)), now)


def test_an_intent_is_on_disk_and_charged_before_it_is_answered(journal, tmp_path):
    (intent,) = record(journal).decisions
    other = opened(tmp_path / "db")
    assert other.handle(Lease(holder="a", for_s=60), 1).pending == (intent,)
    assert other.spent("user", 0) == {"o'hara": 60}


def test_an_intent_is_settled_once(journal):
    (intent,) = record(journal, before_s=60, after_s=120).decisions
    for error in ("", "too late"):
        journal.handle(CloseDecisions(holder="a", outcomes=(Outcome(intent.serial, error),)), 1)
    assert [(d.applied, d.error) for d in kept(journal)] == [(True, "")]


def test_a_hook_that_has_lost_the_lease_cannot_journal(journal):
    assert journal.handle(Lease(holder="b", for_s=60), 59).holder == "a"
    assert journal.handle(Lease(holder="b", for_s=60), 60).holder == "b"
    assert isinstance(record(journal, 61), Refusal)
    assert kept(journal) == []


def test_a_pause_stops_a_cycle_that_is_under_way(journal):
    journal.set_paused(True, "root", 0)
    assert isinstance(record(journal), Refusal)
    assert record(journal, action="release").decisions


@pytest.mark.parametrize(("hooks_s", "own_s"), [(30 * DAY, DAY), (None, 30 * DAY)])
def test_pruning_keeps_what_a_budget_still_counts(journal, hooks_s, own_s):
    for day in (1, 20):
        record(journal, day * DAY, pending=False, applied=True)
    record(journal, 20 * DAY, action="refuse", pending=False, core_s=0.0)
    journal.handle(Lease(holder="a", for_s=60, window_s=hooks_s), 40 * DAY)
    journal.handle(Lease(holder="a", for_s=0), 40 * DAY)
    journal.prune(40 * DAY, DAY, window_s=own_s)
    assert [(d.action, d.time) for d in kept(journal)] == [("extend", 20 * DAY)]


def test_pruning_keeps_the_decisions_on_a_job_that_is_still_in_the_queue(journal):
    record(journal, action="exempt", pending=False, core_s=0.0)
    journal.handle(Lease(holder="a", for_s=60), 40 * DAY)
    journal.prune(40 * DAY, DAY, ["1"])
    assert len(kept(journal)) == 1
    journal.prune(40 * DAY, DAY, ["2"])
    assert kept(journal) == []
