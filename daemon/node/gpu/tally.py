"""Adds up the samples of one job's GPUs into its channels, for the daemon and evaluation alike."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from lastlap.core import channels as ch
from lastlap.daemon.node.gpu.driver import GpuSample

#: A GPU that waits in a collective runs a kernel all the time, and draws little, steadily.
_FULLY_BUSY = 0.98
_LOW_OF_LIMIT, _LOW_OF_USUAL = 0.45, 0.6
_FLAT_SAMPLES, _FLAT_SHARE, _FLAT_WATTS = 5, 0.04, 3.0


@dataclass(slots=True)
class _GpuPast:
    joules: float | None = None
    #: Its power at the latest samples, for as long as it has been fully busy.
    recent_watts: deque[float] = field(default_factory=lambda: deque(maxlen=_FLAT_SAMPLES))
    #: The sum and the count of its power at the samples where it worked.
    working_watts: float = 0.0
    working_samples: int = 0

    def works(self, busy: float, watts: float, limit_watts: float | None) -> bool:
        """Whether it is busy with more than waiting."""
        recent = self.recent_watts
        if busy < _FULLY_BUSY:
            recent.clear()
        else:
            recent.append(watts)
        flat_watts = max(_FLAT_SHARE * watts, _FLAT_WATTS)
        if len(recent) == _FLAT_SAMPLES and max(recent) - min(recent) <= flat_watts:
            usual_watts = self.working_watts / self.working_samples
            if watts <= max(_LOW_OF_LIMIT * (limit_watts or 0.0), _LOW_OF_USUAL * usual_watts):
                return False
        if busy:
            self.working_watts += watts
            self.working_samples += 1
        return busy > 0

    def joules_since(self, joules: float | None, watts: float, span_s: float) -> float:
        """GPUs before Volta count no energy, and the count restarts with the driver."""
        before, self.joules = self.joules, joules
        counted = joules is not None and before is not None and joules >= before
        return (joules or 0.0) - (before or 0.0) if counted else watts * span_s


class GpuTally:
    """Each GPU counts once, however many of the job's ranks use it."""

    def __init__(self, age_s: float = 0.0) -> None:
        #: Nothing is known of the time before `age_s`, so it is not held against the job.
        self._age_s = self._used_s = self._worked_s = age_s
        self._busy_ms = self._joules = 0.0
        self._past: dict[str, _GpuPast] = {}
        self._values: dict[str, float | None] = {}

    def add(self, age_s: float, gpus: Sequence[GpuSample] | None) -> None:
        """Takes the job's own part of each of its GPUs; `None` if that could not be told."""
        span_s, self._age_s = max(age_s - self._age_s, 0.0), age_s
        self._past = {gpu.id: self._past.get(gpu.id) or _GpuPast() for gpu in gpus or ()}
        if gpus is None:
            self._used_s = self._worked_s = age_s
            self._values = {}
            return
        works = False
        for gpu in gpus:
            self._busy_ms += 1000 * span_s * (gpu.busy or 0.0)
            if gpu.watts is not None:
                past = self._past[gpu.id]
                self._joules += past.joules_since(gpu.joules, gpu.watts, span_s)
                works |= past.works(gpu.busy or 0.0, gpu.watts, gpu.limit_watts)
        has_busy = all(gpu.busy is not None for gpu in gpus)
        has_watts = all(gpu.watts is not None for gpu in gpus)
        if not has_busy or any(gpu.busy for gpu in gpus):
            self._used_s = age_s
        if works or not (has_busy and has_watts):
            self._worked_s = age_s
        memory = [size for gpu in gpus for size in gpu.memory_bytes.values()]
        self._values = {
            ch.GPUS: len(gpus),
            ch.GPU_MEMORY_BYTES: None if None in memory else sum(filter(None, memory)),
            ch.GPU_CLOCK: self._busy_ms if has_busy else None,
            ch.GPU_JOULES: self._joules if has_watts else None,
            ch.GPU_USED_S: self._used_s if has_busy else None,
            ch.GPU_WORKED_S: self._worked_s if has_busy and has_watts else None,
        }

    def values(self, age_s: float) -> dict[str, float | None]:
        """For a reading at that age. What the GPUs did at the last sample, they still do."""
        values = self._values
        going_on = (name for name in ch.GPU_AGES if values.get(name) == self._age_s)
        return values | dict.fromkeys(going_on, max(age_s, 0.0))
