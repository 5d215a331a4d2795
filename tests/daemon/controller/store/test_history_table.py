import sqlite3

import pytest

from lastlap.core.jobs import Job
from lastlap.daemon.controller.store import history_table
from lastlap.daemon.controller.store.history_table import SCHEMA, HistoryTable


@pytest.fixture
def table():
    db = sqlite3.connect(":memory:")
    db.executescript(SCHEMA)
    yield HistoryTable(db)
    db.close()


def job(id="1", start=1000.0, **fields):
    fields = {"raw_id": id, "state": "completed", "elapsed_s": 60.0, "end": start + 60} | fields
    return Job(id=id, start=start, **fields)


def test_an_attempt_comes_back_as_it_was_added_and_only_once(table):
    first = job(user="u1", name="a'); --", submit=9.0, limit_s=90.0, requested_s=60.0, cores=8)
    assert table.add([first, first]) == [first]
    assert table.add([first]) == []
    assert list(table.recent(9)) == [first]


def test_an_import_does_not_replace_the_live_record_of_an_attempt(table):
    live = job("52_2", raw_id="57", requested_s=50.0, limit_s=70.0)
    table.add([live])
    assert table.add([job("52_2", start=1001.0, requested_s=70.0)]) == []
    assert list(table.recent(9)) == [live]


def test_a_requeue_and_a_recycled_id_are_attempts_of_their_own(table):
    attempts = [job(state="requeued"), job(start=1001.0), job(start=9e6)]
    assert table.add(attempts) == attempts


def test_what_has_not_ended_or_makes_no_sense_is_not_kept(table):
    never_started = Job(id="2", raw_id="2", state="cancelled")
    nonsense = [job(start=float("nan")), job(elapsed_s=float("inf")), job(cores=2**63)]
    assert table.add([job(state="running"), never_started, *nonsense]) == []


def test_the_latest_come_oldest_first_and_the_old_can_be_pruned(table):
    table.add([job(str(n), start=1000.0 * n) for n in (3, 1, 4, 2)])
    assert [each.id for each in table.recent(3)] == ["2", "3", "4"]
    table.prune(before=3000)
    assert [each.id for each in table.recent(9)] == ["3", "4"]


def test_the_table_levels_off_and_what_was_pruned_is_not_added_again(table, monkeypatch):
    monkeypatch.setattr(history_table, "KEPT", 2)
    jobs = [job(str(n), start=1000.0 * n) for n in range(1, 6)]
    table.add(jobs[:4])
    table.prune(before=0)
    assert [each.id for each in table.recent(9)] == ["3", "4"]
    assert table.add(jobs) == jobs[4:]
