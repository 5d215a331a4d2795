import sqlite3

import pytest

from lastlap.core.jobs import Job
from lastlap.daemon.controller.store.history import HistoryStore
from lastlap.daemon.controller.store.history_table import SCHEMA
from lastlap.forecast.evidence import Abstention

NOW = 1_790_000_000.0


@pytest.fixture
def db():
    db = sqlite3.connect(":memory:")
    db.executescript(SCHEMA)
    yield db
    db.close()


def job(number, ran_s=100.0, user="u1"):
    return Job(
        id=str(number),
        raw_id=str(number),
        state="completed",
        user=user,
        start=1000.0 * number,
        elapsed_s=ran_s,
        requested_s=900.0,
    )


def rebuilt(store, now=NOW):
    while store.catch_up(now):
        pass
    return store.source.distribution(job(0))


def test_a_job_that_ends_counts_at_once_and_only_once(db):
    store = HistoryStore(db)
    for _ in range(2):
        store.observe(job(1))
    assert store.source.distribution(job(0)).own_jobs == 1


def test_history_returns_after_a_restart(db):
    HistoryStore(db).observe(job(1))
    assert rebuilt(HistoryStore(db)).own_jobs == 1


def test_an_import_is_taken_in_once_it_has_gone_quiet(db):
    store = HistoryStore(db)
    assert store.take_import([job(1), job(2)], NOW) == 2
    assert isinstance(rebuilt(store, NOW + 1), Abstention)
    assert rebuilt(store, NOW + 60).own_jobs == 2


def test_old_jobs_imported_late_do_not_push_out_newer_ones(db):
    store = HistoryStore(db)
    for number in range(100, 120):
        store.observe(job(number, 700.0))
    store.take_import([job(number) for number in range(1, 100)], NOW)
    assert rebuilt(store, NOW + 60).quantile(0.5) == 700


def test_a_job_that_ends_during_a_rebuild_is_not_lost(db):
    store = HistoryStore(db)
    store.take_import([job(number, user="u2") for number in range(1, 2500)], NOW)
    assert store.catch_up(NOW + 60)
    store.observe(job(9000))
    db.commit()
    assert rebuilt(store, NOW + 60).own_jobs == 1
