"""Made-up runs on the stand-in's kinds of GPU, through the daemon's own tally."""

import random

import numpy as np
from msgspec.structs import replace

from lastlap.core import channels as ch
from lastlap.daemon.node.gpu.driver import GpuSample
from lastlap.daemon.node.gpu.tally import GpuTally
from lastlap.forecast.trace import Trace


def with_gpus(profile, behaviours_at):
    """The profile with GPU channels. `behaviours_at(share)` lists what each GPU does by then."""
    trace, tally, rows = Trace.of(profile.series[0]), GpuTally(), []
    noise = random.Random(0)
    for age_s in trace.ages_s.tolist():
        behaviours = enumerate(behaviours_at(age_s / profile.duration_s))
        tally.add(age_s, [_sample(index, behaviour, noise) for index, behaviour in behaviours])
        rows.append([*map(tally.values(age_s).get, ch.GPU_CHANNELS)])
    values = np.column_stack([trace.values, np.array(rows, dtype=float)])
    wider = Trace((*trace.channels, *ch.GPU_CHANNELS), trace.ages_s, values)
    return replace(profile, series=(wider.series("job"),))


def _sample(index, behaviour, noise):
    if behaviour.mig_instances > 0:
        return GpuSample(id=f"{index}.0")
    return GpuSample(
        id=str(index),
        busy=behaviour.percent / 100,
        watts=behaviour.watts + noise.uniform(-1, 1) * behaviour.swing_watts,
        limit_watts=behaviour.limit_watts if behaviour.limit_watts > 0 else None,
    )
