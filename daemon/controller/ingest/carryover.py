"""Continues a job's totals across a restart of its node's daemon, which keeps no state.

A new daemon knows nothing of the files that the job has closed, nor of threads and detached
processes that have gone. Its totals are raised by what the earlier daemon had seen of those.
"""

import numpy as np
from msgspec import Struct

from lastlap.core import channels as ch
from lastlap.forecast.trace import Floats, Trace

_FILE_TOTALS = (ch.INPUT_BYTES, ch.INPUT_OFFSET, ch.OUTPUT_BYTES)


class Carryover(Struct, frozen=True, kw_only=True):
    """What a restart has lost, by channel."""

    #: The totals before the restart.
    before: dict[str, float]
    #: What is added to the new daemon's totals. A channel enters with its first new reading.
    added: dict[str, float]

    @staticmethod
    def of(earlier: Trace) -> "Carryover":
        totals = (
            name for name in earlier.channels if name in _FILE_TOTALS or name not in ch.GAUGES
        )
        before = {name: total for name in totals if (total := earlier.latest(name))}
        # A job that had stopped finding new input may open the same files again.
        halfway = earlier.until(earlier.ages_s[-1] / 2).latest(ch.INPUT_BYTES)
        all_input_seen = halfway is not None and halfway >= before.get(ch.INPUT_BYTES, 0.0)
        return Carryover(before=before, added={ch.INPUT_BYTES: 0.0} if all_input_seen else {})

    def continued(self, fresh: Trace) -> tuple["Carryover", Floats]:
        """What is known after these readings of the new daemon, and their raised values."""
        added, values = dict(self.added), fresh.values.copy()
        for index, name in enumerate(fresh.channels):
            known = ~np.isnan(values[:, index])
            if name in self.before and known.any():
                if name not in added:
                    added[name] = self._lost(fresh, name, int(known.argmax()))
                values[:, index] = np.maximum(values[:, index] + added[name], self.before[name])
        if {ch.INPUT_OFFSET, ch.INPUT_BYTES} <= {*fresh.channels}:
            offset = values[:, fresh.channels.index(ch.INPUT_OFFSET)]
            size = values[:, fresh.channels.index(ch.INPUT_BYTES)]
            np.copyto(offset, size, where=offset > size)
        return Carryover(before=self.before, added=added), values

    def keeps_name(self, cpu_ms: float | None) -> bool:
        """The new daemon knows only the programs that still run, and may name a lesser one."""
        return cpu_ms is not None and cpu_ms < 2 * self.before.get(ch.TASK_CLOCK, 0.0)

    def _lost(self, fresh: Trace, name: str, row: int) -> float:
        before, first = self.before[name], float(fresh.column(name)[row])
        if first >= before:
            return 0.0
        read, read_before = fresh.column(ch.READ_BYTES)[row], self.before.get(ch.READ_BYTES)
        if name == ch.INPUT_OFFSET and read_before and read > read_before:
            # The job read on while no daemon ran, and /proc has kept count of that.
            before += float(read - read_before) * min(1.0, before / read_before)
        return before - first
