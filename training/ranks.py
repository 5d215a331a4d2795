"""Splits the readings of an MPI job on one machine into a series for each rank."""

import os
from collections.abc import Sequence

from lastlap.core.channels import GAUGES, WHOLE_JOB
from lastlap.core.config.node import NodeConfig
from lastlap.core.series import Row
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.event_open import Event
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.sensor import Sensor

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


class Ranks:
    """Gives each rank but the first a sensor; the first has the rest, launcher included.

    So the series add up to the job exactly.
    """

    def __init__(self, whole: Sensor, events: Sequence[Event], budget: DescriptorBudget) -> None:
        self._whole = whole
        self._events = events
        self._budget = budget
        self._sensors: dict[int, Sensor] = {}
        self._seen: set[tuple[int, bytes]] = set()
        self._rest: Row = (None,) * len(whole.channels)

    def split(self, row: Row) -> dict[int, Row]:
        """Divides a reading of the whole job among the ranks found so far."""
        self._find()
        rows = {rank: self._read(sensor) for rank, sensor in self._sensors.items()}
        rest = list(row)
        for index, (name, value) in enumerate(zip(self._whole.channels, row, strict=True)):
            if value is not None and name not in WHOLE_JOB:
                floor = 0 if name in GAUGES else self._rest[index] or 0
                rest[index] = max(floor, value - sum(own[index] or 0 for own in rows.values()))
        self._rest = tuple(rest)
        return {0: self._rest} | {rank: self._shared(own, row) for rank, own in rows.items()}

    def unborn(self, row: Row) -> Row:
        """A rank's reading from before it started."""
        return self._shared(tuple(None if value is None else 0 for value in row), row)

    def close(self) -> None:
        for sensor in self._sensors.values():
            sensor.close()

    def _read(self, sensor: Sensor) -> Row:
        """A rank's sensor reads no output, and so has fewer channels."""
        values = dict(zip(sensor.channels, sensor.read()[1], strict=True))
        return tuple(map(values.get, self._whole.channels))

    def _shared(self, own: Row, whole: Row) -> Row:
        values = zip(self._whole.channels, own, whole, strict=True)
        return tuple(shared if name in WHOLE_JOB else value for name, value, shared in values)

    def _find(self) -> None:
        living = {(member.pid, member.stat.comm) for member in self._whole.tree.living()}
        self._seen &= living
        for pid, comm in sorted(living - self._seen):
            if not proc.arguments(pid):
                continue
            self._seen.add((pid, comm))
            text = next(iter(proc.variables(pid, *_RANK_VARIABLES).values()), "")
            rank = int(text) if text.isdecimal() and len(text) < 8 else 0
            if rank in self._sensors:
                self._sensors[rank].adopt([pid])
            elif rank:
                job = FoundJob(f"rank{rank}", os.geteuid(), (pid,))
                self._sensors[rank] = Sensor(job, NodeConfig(), self._events, self._budget)
