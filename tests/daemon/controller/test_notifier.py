import json
import sqlite3
from contextlib import closing

import pytest

from lastlap.core.decisions import Decision
from lastlap.core.wire.hook import AppendDecisions, CloseDecisions, Lease, Outcome
from lastlap.daemon.controller.notifier import Notifier
from lastlap.daemon.controller.store.journal import SCHEMA, Journal
from lastlap.daemon.controller.store.journal_queries import NewDecisions
from tests.plugin.stage import wait_for


def decision(**fields):
    usual = {"time": 0.0, "job": "1", "attempt": "1@0", "action": "extend", "reason": "Why."}
    return Decision(**usual | fields)


def test_a_change_is_told_once_and_only_when_its_outcome_is_known():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(SCHEMA)
        journal = Journal(db)
        journal.handle(Lease(holder="h", for_s=60), 0)
        before = (decision(action="refuse"), decision(pending=True))
        journal.handle(AppendDecisions(holder="h", decisions=before), 0)
        feed = NewDecisions(db)
        journal.handle(AppendDecisions(holder="h", decisions=before), 0)
        assert [each.serial for each in feed.poll()] == [3]
        journal.handle(CloseDecisions(holder="h", outcomes=(Outcome(2), Outcome(4, "no"))), 0)
        assert [(each.serial, each.applied) for each in feed.poll()] == [(2, True), (4, False)]
        assert not feed.poll()


def test_the_command_gets_the_decision_as_data(tmp_path):
    script = 'cat >"$0/json"; printf %s "$LASTLAP_OUTCOME $LASTLAP_REASON" >"$0/words"'
    reason = "$(exit 3) `x`\n\0"
    with closing(Notifier()) as notifier:
        notifier.tell(["sh", "-c", script, tmp_path], decision(reason=reason, applied=True))
        wait_for(lambda: notifier.counts["ok"], pause_s=0.01)
    assert json.loads((tmp_path / "json").read_text())["reason"] == reason
    assert (tmp_path / "words").read_text() == "applied $(exit 3) `x`\\n\\x00"


def test_a_command_that_hangs_fails_or_is_missing_does_not_stop_the_next():
    with closing(Notifier(timeout_s=0.2)) as notifier:
        for command in (["sleep", "600"], ["false"], ["/no/such/program"]):
            notifier.tell(command, decision())
        wait_for(lambda: notifier.counts["failed"] == 3, pause_s=0.01)


def test_past_its_backlog_decisions_are_dropped_and_counted():
    with closing(Notifier(timeout_s=2, backlog=2)) as notifier:
        for _ in range(10):
            notifier.tell(["sleep", "2"], decision())
        assert notifier.counts["dropped"] >= 7


@pytest.mark.parametrize(("quiet_s", "clients"), [(0.0, 5), (3600.0, 1)])
def test_each_failure_is_logged_unless_another_just_was(monkeypatch, caplog, quiet_s, clients):
    monkeypatch.setattr("lastlap.daemon.controller.notifier._QUIET_S", quiet_s)
    with closing(Notifier()) as notifier:
        for command in ("false",) * 5 + ("true",):
            notifier.tell([command], decision())
        wait_for(lambda: notifier.counts["ok"], pause_s=0.01)
    assert caplog.text.count("on_decision failed") == clients
