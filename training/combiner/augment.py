"""Copies of a run as it would have gone at another speed or another size."""

import numpy as np
from msgspec.structs import replace

from lastlap.core import channels as ch
from lastlap.core.mica import SAMPLED_UNTIL
from lastlap.core.profiles import Profile
from lastlap.forecast.trace import Trace

_CLOCKS = (ch.TASK_CLOCK, ch.CPU_CLOCK, ch.SYSTEM_CLOCK)
_NOT_TOTALS = (*ch.PROGRESS_CHANNELS, ch.THREADS, ch.PROCESSES, ch.OPEN_FILES)


def scaled(profile: Profile, factor: float) -> Profile:
    """The same run with every time and total multiplied."""
    series = []
    for one in profile.series:
        trace = Trace.of(one)
        factors = np.array([1.0 if name in _NOT_TOTALS else factor for name in trace.channels])
        grown = Trace(trace.channels, trace.ages_s * factor, trace.values * factors)
        series.append(grown.series(one.name))
    return replace(
        profile,
        series=tuple(series),
        duration_s=profile.duration_s * factor,
        period_s=profile.period_s * factor,
        mica={k: v * factor if k == SAMPLED_UNTIL else v for k, v in profile.mica.items()},
    )


def contended(profile: Profile, rng: np.random.Generator, effort: float = 1.0) -> Profile:
    """The same work on a busy node, whose speed differs from run to run and drifts within one.

    Part of a slow-down is waiting for a core, which the CPU clocks do not count; nor do they
    notice that now and then a run has half or twice the cores. They do count `effort`, which
    stands for an input that takes more or less computing for each byte.
    """
    knots_s = np.linspace(0, profile.duration_s, 9)
    slowness = np.exp(rng.normal(0, 0.12) + np.cumsum(rng.normal(0, 0.04, len(knots_s) - 1)))
    warped_s = np.append(0.0, np.cumsum(slowness * np.diff(knots_s)))
    on_cpu = rng.uniform(0.3, 1.0)
    pace = float(rng.choice([0.5, 1.0, 2.0], p=[0.05, 0.9, 0.05])) / effort
    series = []
    for one in profile.series:
        trace = Trace.of(one)
        ages_s = np.interp(trace.ages_s, knots_s, warped_s)
        ages_s += np.maximum(trace.ages_s - profile.duration_s, 0.0)
        stretch = np.append(1.0, np.diff(ages_s) / np.diff(trace.ages_s)) ** on_cpu
        for index, name in enumerate(trace.channels):
            if name in _CLOCKS and not np.isnan(trace.values[:, index]).any():
                steps = np.diff(trace.values[:, index], prepend=0.0)
                trace.values[:, index] = np.cumsum(steps * stretch) * effort
        series.append(Trace(trace.channels, ages_s / pace, trace.values).series(one.name))
    return replace(profile, series=tuple(series), duration_s=float(warped_s[-1]) / pace)
