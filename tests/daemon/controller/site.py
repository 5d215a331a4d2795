"""A real `Dispatcher` and database, with the test playing hook, nodes and clock."""

from contextlib import ExitStack

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.config.controller import ControllerConfig
from lastlap.core.jobs import Job
from lastlap.core.wire.hook import AskForecasts, SnapshotChunk
from lastlap.core.wire.node import Report, Window, pack_readings
from lastlap.daemon.controller.dispatch import Dispatcher
from lastlap.daemon.controller.store.compression import unpacked
from lastlap.daemon.controller.store.database import open_database


def windows_of(profile, job, began, share=1.0):
    """The run up to that share, as a node that samples continuously would send it."""
    series = profile.series[0]
    last = round(share * (len(series.ages_s) - 1))
    readings = list(zip(series.ages_s, series.rows, strict=True))
    return [
        Window(
            key=job.raw_id,
            uid=job.uid,
            began=began,
            app=profile.app,
            channels=series.channels,
            readings=pack_readings(readings[first : min(first + 5, last) + 1]),
            final=share == 1 and first + 5 >= last,
        )
        for first in range(0, last, 5)
    ]


def reread(window, ages_s, rows=None, **fields):
    """The window at other ages, and perhaps with other values."""
    if rows is None:
        rows = unpacked(window.readings, window.channels)[:, 1:]
    return replace(window, readings=pack_readings(zip(ages_s, rows, strict=False)), **fields)


class Site:
    def __init__(self, folder, **settings):
        self.config = Config(
            scheduler="slurm",
            state=folder / "state",
            keys=folder / "keys",
            controller=ControllerConfig(**settings),
        )
        self.now = 1_700_000_000.0
        self.told = []
        self._stack = ExitStack()
        self._ids = iter(range(100, 10**6))
        self.restart()

    def restart(self):
        self.close()
        self.db = self._stack.enter_context(open_database(self.config.state))
        self.dispatcher = Dispatcher(
            self.config, self.db, lambda route, message: self.told.append(message)
        )

    def close(self):
        self._stack.close()

    def ask(self, message):
        return self.dispatcher.answer(message, self.now)

    def show(self, *jobs, **chunk):
        return self.ask(SnapshotChunk(read_at=self.now, jobs=jobs, **chunk))

    def new_job(self, **fields):
        number = str(next(self._ids))
        usual = {"id": number, "raw_id": number, "state": "running", "user": "ann", "uid": 1000}
        usual |= {"start": self.now, "nodes": ("n1",), "limit_s": 3600.0, "requested_s": 3600.0}
        return Job(**usual | fields)

    def report(self, windows, node="n1", ahead_s=0.0):
        for window in windows:
            self.now = max(self.now, window.began - ahead_s + window.ages_s[-1])
            report = Report(node=node, sent_at=self.now + ahead_s, windows=(window,))
            self.dispatcher.joiner.take(report, node.encode(), self.now)
            self.dispatcher.joiner.work(self.now, 1)

    def start(self, profile, share, **fields):
        job = self.new_job(**fields)
        self.show(job)
        self.report(windows_of(profile, job, job.start, share))
        return job

    def end(self, job, state="completed"):
        self.show(replace(job, state=state, end=self.now, elapsed_s=self.now - job.start))
        self.now += 60
        self.dispatcher.close_ended(self.now)

    def teach(self, *profiles, state="completed", **fields):
        for profile in profiles:
            self.end(self.start(profile, 1.0, **fields), state)

    def forecast(self, job, **asking):
        return self.ask(AskForecasts(attempts=(job.attempt,), **asking)).forecasts[job.attempt]

    def windows(self, job):
        return self.dispatcher.attempts.get(job.attempt).windows
