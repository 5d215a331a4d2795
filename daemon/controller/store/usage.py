"""Sums what each user's, account's and array's jobs have run, of which a budget is a share."""

import sqlite3
from typing import get_args

import msgspec

from lastlap.core.jobs import Job
from lastlap.core.wire.hook import AskUsage, Payer, Spent
from lastlap.daemon.controller.store.journal import spent_of

SCHEMA = """
CREATE TABLE IF NOT EXISTS usage (
    payer TEXT NOT NULL,
    name TEXT NOT NULL,
    hour INTEGER NOT NULL,
    core_s REAL NOT NULL,
    billed_s REAL NOT NULL,
    -- As billed_s, but with the cores of a job that has GPUs.
    billed_apart_s REAL NOT NULL,
    gpu_s REAL NOT NULL,
    PRIMARY KEY (payer, name, hour)
) WITHOUT ROWID;
"""
#: Fills the table from the attempts that an older database has archived.
FROM_ARCHIVE = """
INSERT INTO usage SELECT payer, name, hour, sum(core_s), sum(core_s), sum(core_s), sum(gpu_s) FROM (
    SELECT value AS payer, json_extract(body, '$.job.' || value) AS name,
        CAST(settled_at / 3600 AS INTEGER) AS hour,
        coalesce(json_extract(body, '$.job.elapsed_s'), 0)
            * coalesce(json_extract(body, '$.job.cores'), 1) AS core_s,
        coalesce(json_extract(body, '$.job.elapsed_s') * json_extract(body, '$.job.gpus'), 0)
            AS gpu_s
    FROM attempts, json_each('["user", "account", "array"]') WHERE settled AND json_valid(body)
) WHERE name != '' GROUP BY 1, 2, 3;
"""


class UsageStore:
    """A job counts in the hour of its end, by the record clock. The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, job: Job, dated: float) -> None:
        rates = (job.rate(False), job.rate(True), job.rate(True, gpus_counted=True), job.gpus)
        amounts = [job.elapsed_s * rate for rate in rates]
        self._db.executemany(
            "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (payer, name, hour) "
            "DO UPDATE SET core_s = core_s + excluded.core_s, "
            "billed_s = billed_s + excluded.billed_s, "
            "billed_apart_s = billed_apart_s + excluded.billed_apart_s, "
            "gpu_s = gpu_s + excluded.gpu_s",
            [
                (payer, name, int(dated // 3600), *amounts)
                for payer in get_args(Payer)
                if job.elapsed_s > 0 and (name := getattr(job, payer))
            ],
        )

    def ended(self, ask: AskUsage, since: float) -> Spent:
        billed = "billed_apart_s" if ask.gpus_counted else "billed_s"
        rows = self._db.execute(
            f"SELECT name, sum({billed if ask.billing else 'core_s'}), sum(gpu_s) FROM usage "
            "WHERE payer = ? AND name IN (SELECT value FROM json_each(?)) AND hour >= ? GROUP BY 1",
            (ask.payer, msgspec.json.encode(ask.names).decode(), since // 3600),
        )
        return spent_of(rows)

    def prune(self, before: float) -> None:
        self._db.execute("DELETE FROM usage WHERE hour < ?", (before // 3600,))
