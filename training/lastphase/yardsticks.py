"""Makes an application's yardstick from its finished runs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.lastphase.yardstick import (
    AGE,
    MEAN,
    OFFSET_SHARE,
    PACE,
    RATE,
    SHARES,
    STEPS,
    Yardstick,
    marks,
)
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.runs import Run

MOST_COURSES = 8
#: Runs of one input share a course if their lengths are within this factor.
_ALIKE = 1.5

_SIZES = (ch.INPUT_BYTES, ch.SIZE_HINT)
_CLOCKS = (ch.TASK_CLOCK, ch.SYSTEM_CLOCK)
# Spreads, in logarithms, that a handful of runs cannot be trusted to show: for any mark, for those
# that follow the machine's speed, and for rates, which one second measures poorly.
_LEAST_SPREAD, _CLOCK_SPREAD, _RATE_SPREAD = 0.005, 0.05, 0.15
#: What is assumed of another input: marks miss the line by this much, and by a share of the
#: differences between the known inputs.
_NEW_SPREAD, _NEW_SHARE = 0.02, 0.15
#: How firmly the line holds to "work grows with size" where the known inputs are much alike.
_SLOPE_PRIOR = 0.003


class Courses:
    """An application's runs as marks at each step, from which yardsticks of any subset follow."""

    def __init__(self, runs: Sequence[Run], channels: Sequence[str]) -> None:
        names = _mark_names(channels)
        courses = np.stack([_course(run, names) for run in runs])
        usable = np.isfinite(courses).all(axis=(0, 2)) & (courses.max(axis=(0, 2)) > 0)
        self.runs = runs
        self._names = tuple(name for name, keep in zip(names, usable, strict=True) if keep)
        courses = courses[:, usable]
        # Below its unit a mark counts as about nothing: a few events more or less mean little.
        least = [1e-3 if name in (AGE, OFFSET_SHARE, *_SIZES) else 3.0 for name in self._names]
        self._units = np.maximum(0.05 * np.median(courses.max(axis=2), axis=0), least)
        self._courses = np.log1p(courses / self._units[:, None])
        self.inputs = [_input_of(run) for run in runs]

    def yardstick(self, places: Sequence[int]) -> Yardstick:
        """The yardstick of the runs at these places."""
        log_s = np.log([run.profile.duration_s for run in self.runs])
        members = sorted(self._alike(places, log_s), key=lambda group: log_s[group].mean())
        means = np.stack([self._courses[group].mean(axis=0) for group in members])
        sizes = np.array([log_s[group].mean() for group in members])
        within = self._within(members, means)
        centre, slope, across = self._line(means, sizes - sizes.mean(), within)
        kept = np.unique(np.linspace(0, len(means) - 1, MOST_COURSES).round().astype(int))
        tables = np.concatenate(
            [np.sqrt([within]), [centre, slope], np.sqrt([across]), means[kept]]
        )
        ending = np.mean([_ending(self.runs[place]) for place in places], axis=0)
        return Yardstick(
            names=self._names,
            units=tuple(self._units.tolist()),
            ending=tuple(ending.round(3).tolist()),
            tables=tables.astype("<f4").tobytes(),
        )

    def _alike(self, places: Sequence[int], log_s: Floats) -> list[list[int]]:
        """Groups the runs of each input, apart from those whose lengths show another set-up."""
        groups: dict[str, list[list[int]]] = defaultdict(list)
        for place in sorted(places, key=lambda place: log_s[place]):
            same = groups[self.inputs[place]]
            if not same or log_s[place] - log_s[same[-1][0]] > np.log(_ALIKE):
                same.append([])
            same[-1].append(place)
        return [group for same in groups.values() for group in same]

    def _within(self, members: list[list[int]], means: Floats) -> Floats:
        """The variance of a run around its input's course."""
        pairs = zip(members, means, strict=True)
        squares = sum(((self._courses[group] - mean) ** 2).sum(axis=0) for group, mean in pairs)
        repeats = sum(len(group) - 1 for group in members)
        least = np.array([_least_spread(name) for name in self._names])[:, None]
        between_steps = (np.gradient(means, axis=2) ** 2).mean(axis=0) / 4
        return np.asarray(_smoothed(squares / np.maximum(repeats, 1)) + least**2 + between_steps)

    def _line(self, means: Floats, sizes: Floats, within: Floats) -> tuple[Floats, Floats, Floats]:
        """The centre, slope and variance of a course as its input grows."""
        centre = means.mean(axis=0)
        off = means - centre
        expected = self._growth(centre)[:, None] * -np.expm1(-centre)
        slope = np.tensordot(sizes, off, 1) + _SLOPE_PRIOR * expected
        slope /= sizes @ sizes + _SLOPE_PRIOR
        missed = ((off - slope * sizes[:, None, None]) ** 2).sum(axis=0) / max(len(means) - 2, 1)
        differences = (off**2).mean(axis=0) if len(means) > 1 else expected**2 / 4 + 0.1
        variance = within + _smoothed(missed + _NEW_SHARE**2 * differences) + _NEW_SPREAD**2
        return centre, slope, variance

    def _growth(self, centre: Floats) -> Floats:
        """How each mark is expected to grow with the input: totals do, apart from start-up."""
        early, final = np.expm1(centre[:, STEPS // 5]), np.expm1(centre[:, -1])
        growth = np.clip((1 - early / np.maximum(final, 1e-9)) / 0.8, 0, 1)
        for index, name in enumerate(self._names):
            if name in _SIZES:
                growth[index] = 1.0
            elif name == ch.RSS_BYTES:
                growth[index] = 0.5
            elif name.endswith((MEAN, RATE)) or name == OFFSET_SHARE:
                growth[index] = 0.0
        return np.asarray(growth)


def _mark_names(channels: Sequence[str]) -> tuple[str, ...]:
    """Only one mark follows the machine's speed, or a slow day would outvote the work done."""
    names = [ch.TASK_CLOCK if ch.TASK_CLOCK in channels else AGE]
    for name in channels:
        if name in _CLOCKS:
            names += [name + MEAN, name + RATE]
        else:
            names += [name] if name in ch.GAUGES else [name, name + PACE]
    return (*names, *_SIZES, ch.OUTPUT_BYTES, OFFSET_SHARE)


def _course(run: Run, names: tuple[str, ...]) -> Floats:
    """Indexed by mark and step; NaN for a mark that the run never showed."""
    windows = run.sample(4 * STEPS)
    shares = run.moments_s[windows.owners] / run.profile.duration_s
    course = np.full((len(names), STEPS), np.nan)
    for index, values in enumerate(marks(windows, names).T):
        known = np.isfinite(values)
        if known.any():
            course[index] = np.interp(SHARES, shares[known], values[known])
    return course


def _ending(run: Run) -> Floats:
    start_s = run.phase.start_s if run.phase else np.inf
    return np.asarray(start_s < SHARES * run.profile.duration_s, dtype=np.float64)


def _input_of(run: Run) -> str:
    """The input's name or, where nobody named it, its size to within a fifth."""
    sizes = np.nan_to_num(marks(run.windows, _SIZES)[-1])
    return run.profile.input or str(np.round(4 * np.log2(1 + sizes)))


def _least_spread(name: str) -> float:
    if name.endswith((MEAN, RATE, PACE)):
        return _RATE_SPREAD
    return _CLOCK_SPREAD if name in (AGE, ch.TASK_CLOCK) else _LEAST_SPREAD


def _smoothed(table: Floats) -> Floats:
    """Averages over neighbouring steps, since a few runs give a ragged variance."""
    near = np.abs(SHARES[:, None] - SHARES) < 0.045
    return np.asarray(table @ (near / near.sum(axis=0)))
