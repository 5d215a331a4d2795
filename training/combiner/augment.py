"""Copies of a run as it would have gone at another speed or another size."""

from collections.abc import Callable, Collection

import numpy as np
from msgspec.structs import replace

from lastlap.core import channels as ch
from lastlap.core.beliefs import Belief, ProgressHistory
from lastlap.core.mica import SAMPLED_UNTIL
from lastlap.core.profiles import Profile
from lastlap.core.run_numbers import RunNumbers
from lastlap.forecast.trace import Floats, Trace

_CLOCKS = (ch.TASK_CLOCK, ch.CPU_CLOCK, ch.SYSTEM_CLOCK)
_NOT_TOTALS = (ch.PROGRESS, ch.PROGRESS_REVISION, ch.THREADS, ch.PROCESSES, ch.OPEN_FILES)


def scaled(profile: Profile, factor: float, memory: float | None = None) -> Profile:
    """The same run with every time and total multiplied; its memory by `memory`, if given."""
    apart = dict.fromkeys(_NOT_TOTALS, 1.0) | {ch.RSS_BYTES: memory or factor}
    series = []
    for one in profile.series:
        trace = Trace.of(one)
        factors = np.array([apart.get(name, factor) for name in trace.channels])
        grown = Trace(trace.channels, trace.ages_s * factor, trace.values * factors)
        series.append(grown.series(one.name))
    return replace(
        profile,
        series=tuple(series),
        progress=profile.progress and _retimed(profile.progress, lambda age_s: age_s * factor),
        duration_s=profile.duration_s * factor,
        period_s=profile.period_s * factor,
        mica={k: v * factor if k == SAMPLED_UNTIL else v for k, v in profile.mica.items()},
    )


def with_only(profile: Profile, channels: Collection[str]) -> Profile:
    """The same run as a node would have seen it that measures nothing else, and reads no text."""
    series = []
    for one in profile.series:
        trace = Trace.of(one)
        kept = tuple(name for name in trace.channels if name in channels)
        values = trace.values[:, [trace.channels.index(name) for name in kept]]
        series.append(Trace(kept, trace.ages_s, values).series(one.name))
    return replace(profile, series=tuple(series), progress=None)


def contended(
    profile: Profile, rng: np.random.Generator, effort: float = 1.0, load: float = 1.0
) -> Profile:
    """The same work on a busy node, whose speed differs from run to run and drifts within one.

    Part of a slow-down is waiting for a core, which the CPU clocks do not count; nor do they
    notice that now and then a run has half or twice the cores. They do count `effort`, which
    stands for an input that takes more or less computing for each byte. A `load` under 1 is
    a quieter node.
    """
    knots_s = np.linspace(0, profile.duration_s, 9)
    drift = rng.normal(0, 0.12) + np.cumsum(rng.normal(0, 0.04, len(knots_s) - 1))
    slowness = np.exp(load * drift)
    warped_s = np.append(0.0, np.cumsum(slowness * np.diff(knots_s)))
    on_cpu = rng.uniform(0.3, 1.0)
    pace = float(rng.choice([0.5, 1.0, 2.0], p=[0.05, 0.9, 0.05])) / effort

    def warped(ages_s: Floats | float) -> Floats:
        beyond_s = np.maximum(ages_s - knots_s[-1], 0.0)
        return np.asarray(np.interp(ages_s, knots_s, warped_s) + beyond_s)

    series = []
    for one in profile.series:
        trace = Trace.of(one)
        ages_s = warped(trace.ages_s)
        stretch = np.append(1.0, np.diff(ages_s) / np.diff(trace.ages_s)) ** on_cpu
        for index, name in enumerate(trace.channels):
            if name in _CLOCKS and not np.isnan(trace.values[:, index]).any():
                steps = np.diff(trace.values[:, index], prepend=0.0)
                trace.values[:, index] = np.cumsum(steps * stretch) * effort
            elif name in ch.AGES:
                trace.values[:, index] = warped(trace.values[:, index]) / pace
        series.append(Trace(trace.channels, ages_s / pace, trace.values).series(one.name))
    progress = profile.progress and _retimed(profile.progress, lambda s: float(warped(s)) / pace)
    duration_s = float(warped_s[-1]) / pace
    return replace(profile, series=tuple(series), progress=progress, duration_s=duration_s)


def _retimed(history: ProgressHistory, at: Callable[[float], float]) -> ProgressHistory:
    def dated(belief: Belief | None) -> Belief | None:
        return belief and replace(belief, moved_s=at(belief.moved_s))

    stated = tuple(
        replace(one, since_s=at(one.since_s), until_s=one.until_s and at(one.until_s))
        for one in history.numbers.stated
    )
    counters = tuple(
        replace(
            one,
            readings=tuple((at(age_s), value) for age_s, value in one.readings),
            restarts_s=tuple(map(at, one.restarts_s)),
            until_s=one.until_s and at(one.until_s),
        )
        for one in history.numbers.counters
    )
    changes = (
        replace(
            change,
            age_s=at(change.age_s),
            **{layer: dated(getattr(change, layer)) for layer in ("reported", "reader", "guessed")},
        )
        for change in history.changes
    )
    return ProgressHistory(RunNumbers(stated, counters), tuple(changes))
