"""Decides when a job's bursts are due, and gathers their results without ever waiting for one."""

import math
import os
import platform
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from select import PIPE_BUF
from weakref import WeakSet

from lastlap.core.mica import SAMPLE_S, SAMPLED_UNTIL, WHOLE_RUN
from lastlap.core.wire.stream import Receiver, send
from lastlap.daemon.node.mica.counts import BurstCounts

SAMPLE_BURSTS = 24
FEWEST_BURSTS = 4
#: How many jobs on a node may have a burst under way at once; the others wait their turn.
MOST_WORKERS = 4

#: The share of the sample that is left to the program's start-up.
_START_UP = 1 / 3
_MOST_AT_ONCE = 4
#: Keeps a request within what a pipe takes whole.
_MOST_PIDS = 400
_IDLE_S = 1.0


class _Worker:
    """A worker process with at most one request in hand."""

    def __init__(self) -> None:
        # Its own session keeps Ctrl-Z from stopping it just when it holds a thread of the job.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._receiver = Receiver(self._replies.fileno(), PIPE_BUF)
        self.busy = False

    def ask(self, count: int, pids: Sequence[int], uid: int) -> None:
        self.busy = True
        others = [pid for pid in pids if pid != self._process.pid]
        with suppress(BrokenPipeError):
            send(self._requests.fileno(), [count, others[-_MOST_PIDS:], uid])

    def answer(self) -> tuple[BurstCounts, str | None]:
        """What has arrived, and any problem. Raises EOFError once the worker has gone."""
        try:
            reply = self._receiver.receive(0)
        except TimeoutError:
            return BurstCounts(), None
        self.busy = False
        return BurstCounts(**reply["counts"]), reply["problem"]

    def close(self) -> None:
        """Killing it is safe at any moment: the kernel frees the job and ends the copy."""
        self._requests.close()
        self._replies.close()
        # An idle worker leaves by itself and reaps its copy, which would otherwise fall to init.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.03)
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)


_workers: WeakSet[_Worker] = WeakSet()


class Bursts:
    """One job's MICA metrics, from bursts spread over the first `sample_s` of its run.

    With `whole_run`, bursts go on to the end, and the metrics over all of them are added under
    prefixed names. The sample's own metrics are the same either way.
    """

    def __init__(
        self, sample_s: float = SAMPLE_S, *, uid: int | None = None, whole_run: bool = False
    ) -> None:
        """`uid` is the job's owner, if that is not the caller."""
        #: Why there are no metrics, once it is certain that there will be none.
        self.absent: str | None = _unsupported()
        self._sample_s = sample_s
        self._uid = os.geteuid() if uid is None else uid
        self._whole_run = whole_run
        self._spacing_s = sample_s * (1 - _START_UP) / SAMPLE_BURSTS
        self._counts = BurstCounts()
        self._sample: dict[str, float] = {}
        self._asked = self._answered = 0
        self._age_s = 0.0
        self._problem: str | None = None
        self._worker: _Worker | None = None
        self._finished = self.absent is not None

    def step(self, pids: Sequence[int], age_s: float) -> None:
        """Call after each reading, with the job's processes."""
        if self._finished:
            return
        self._age_s = age_s
        self._collect()
        if age_s >= self._sample_s and not self._sample:
            self._end_sample()
            if self.absent or not self._whole_run:
                self.close()
                return
        due = math.ceil((age_s - self._sample_s * _START_UP) / self._spacing_s) - self._asked
        if self._worker and self._worker.busy:
            return
        if due > 0 and pids:
            self._ask(min(due, _MOST_AT_ONCE), pids)
        elif self._spacing_s > _IDLE_S:
            self._stop_worker()

    def metrics(self) -> dict[str, float]:
        """Empty until the sample has ended, and fixed from then on."""
        if not (self._whole_run and self._sample):
            return dict(self._sample)
        return self._sample | {WHOLE_RUN + k: v for k, v in self._counts.metrics().items()}

    def close(self) -> None:
        if not self._finished:
            self._finished = True
            self._collect()
            self._stop_worker()
            if not self._sample and not self.absent:
                self._end_sample()

    def _ask(self, count: int, pids: Sequence[int]) -> None:
        if self._worker is None:
            if len(_workers) >= MOST_WORKERS:
                self._problem = "too many jobs started on the node at once"
                return
            try:
                self._worker = _Worker()
            except OSError as error:
                self._problem = f"the stepping process did not start: {error.strerror}"
                return
            _workers.add(self._worker)
        self._asked += count
        self._worker.ask(count, pids, self._uid)

    def _collect(self) -> None:
        if self._worker is None:
            return
        try:
            counts, problem = self._worker.answer()
        except EOFError:
            self._problem = self._problem or "the stepping process was killed"
            self._stop_worker()
        else:
            self._counts.add(counts)
            if not self._worker.busy:
                self._answered = self._asked
            self._problem = problem or self._problem

    def _stop_worker(self) -> None:
        if self._worker:
            _workers.discard(self._worker)
            self._worker.close()
            self._worker = None

    def _end_sample(self) -> None:
        if self._counts.bursts >= FEWEST_BURSTS:
            self._sample = self._counts.metrics() | {SAMPLED_UNTIL: round(self._age_s, 3)}
        elif self._problem:
            self.absent = self._problem
        elif self._age_s < self._sample_s:
            self.absent = "the run ended before enough bursts were taken"
        elif not self._asked:
            self.absent = f"the job was not seen during its first {self._sample_s:g} s"
        elif self._answered < FEWEST_BURSTS:
            self.absent = f"the node was too busy to take enough bursts in {self._sample_s:g} s"
        else:
            self.absent = f"the job did too little computing in its first {self._sample_s:g} s"


def _unsupported() -> str | None:
    if platform.machine() != "x86_64":
        return f"bursts need an x86-64 processor, and this is {platform.machine()}"
    if find_spec("iced_x86") is None:
        return "the iced-x86 package is not installed"
    return None
