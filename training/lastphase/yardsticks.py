"""Makes an application's yardstick from its finished runs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.lastphase.yardstick import (
    AGE,
    MEAN,
    PACE,
    PER_SIZE,
    RATE,
    SHARES,
    STEPS,
    Courses,
    Yardstick,
    marks,
)
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.runs import Run

MOST_COURSES = 8
#: Runs of one input share a course if their lengths are within this factor.
_ALIKE = 1.5

_SIZES = tuple(PER_SIZE.values())
_CLOCKS = (ch.TASK_CLOCK, ch.SYSTEM_CLOCK)
_GROWING_GAUGES = (ch.RSS_BYTES, ch.INPUT_OFFSET)
_INPUT_READ = (f"{ch.INPUT_OFFSET}:per-byte", f"{ch.READ_BYTES}:per-byte")

# Spreads, in logarithms, that a handful of runs cannot be trusted to show. On a known input: for
# any mark, for the clock, which follows the machine's speed, and for rates.
_KNOWN_SPREAD, _KNOWN_CLOCK_SPREAD, _KNOWN_RATE_SPREAD = 0.005, 0.08, 0.2
# On another input: for any mark, for the share of the input that has been read, and for rates.
_OTHER_SPREAD, _OTHER_READ_SPREAD, _OTHER_RATE_SPREAD = 0.1, 0.015, 0.5
#: A total is divided by the job's size unless that makes it vary this many times as much.
_FAVOUR_SIZE = 4.0


class Survey:
    """An application's runs as marks at each step, from which yardsticks of any subset follow."""

    def __init__(self, runs: Sequence[Run], channels: Sequence[str]) -> None:
        self.runs = runs
        self.inputs = [_input_of(run) for run in runs]
        known, other = _known_marks(channels), _other_marks(channels)
        names = tuple(dict.fromkeys([*known, *(name for forms in other for name in forms)]))
        courses = np.stack([_course(run, names) for run in runs])
        usable = np.isfinite(courses).all(axis=(0, 2)) & (courses.max(axis=(0, 2)) > 0)
        usable[0] = True  # The clock stays, so that a job that only sleeps has a mark.
        self._names = [name for name, keep in zip(names, usable, strict=True) if keep]
        courses = courses[:, usable]
        # Below its unit a mark counts as about nothing: a few events more or less mean little.
        least = [1e-12 if n.endswith((AGE, *_SIZES, *PER_SIZE)) else 3.0 for n in self._names]
        self._units = np.maximum(0.05 * np.median(courses.max(axis=2), axis=0), least)
        self._courses = np.log1p(courses / self._units[:, None])
        self._known = self._rows(known)
        self._other = [rows for forms in other if (rows := self._rows(forms))]

    def yardstick(self, places: Sequence[int]) -> Yardstick:
        """The yardstick of the runs at these places."""
        groups = self._alike(places)
        means = np.stack([self._courses[group].mean(axis=0) for group in groups])
        squares = sum(len(group) * self._courses[group].var(axis=0) for group in groups)
        repeats = max(len(places) - len(groups), 1)
        between_steps = (np.gradient(means, axis=2) ** 2).mean(axis=0) / 4
        within = _smoothed(np.asarray(squares) / repeats) + between_steps
        across = _smoothed(means.var(axis=0, ddof=min(1, len(groups) - 1)))

        late = across[:, STEPS // 2 :].mean(axis=1) + 1e-9
        late *= [1.0 if name.endswith(tuple(PER_SIZE)) else _FAVOUR_SIZE for name in self._names]
        steadiest = [min(rows, key=lambda row: late[row]) for rows in self._other]
        kept = np.unique(np.linspace(0, len(means) - 1, MOST_COURSES).round().astype(int))
        known_least = np.array([[_known_spread(name)] for name in self._names])
        other_least = np.array([[_other_spread(name)] for name in self._names])
        ending = np.mean([_ending(self.runs[place]) for place in places], axis=0)
        return Yardstick(
            known=self._packed(self._known, within + known_least**2, means[kept]),
            other=self._packed(
                steadiest, within + 2 * across + other_least**2, means.mean(axis=0, keepdims=True)
            ),
            ending=tuple(ending.round(3).tolist()),
        )

    def _rows(self, names: Sequence[str]) -> list[int]:
        return [self._names.index(name) for name in names if name in self._names]

    def _alike(self, places: Sequence[int]) -> list[list[int]]:
        """Groups the runs of each input, apart from those whose lengths show another set-up."""
        lengths_s = [run.profile.duration_s for run in self.runs]
        inputs: dict[str, list[list[int]]] = defaultdict(list)
        for place in sorted(places, key=lengths_s.__getitem__):
            same = inputs[self.inputs[place]]
            if not same or lengths_s[place] > _ALIKE * lengths_s[same[-1][0]]:
                same.append([])
            same[-1].append(place)
        groups = [group for same in inputs.values() for group in same]
        return sorted(groups, key=lambda group: lengths_s[group[0]])

    def _packed(self, rows: list[int], variance: Floats, courses: Floats) -> Courses:
        tables = np.concatenate([np.sqrt([variance]), courses])[:, rows]
        return Courses(
            names=tuple(self._names[row] for row in rows),
            units=tuple(self._units[rows].tolist()),
            tables=tables.astype("<f4").tobytes(),
        )


def _known_marks(channels: Sequence[str]) -> list[str]:
    """Only one of them follows the machine's speed, or a slow day would outvote the work done."""
    names = [ch.TASK_CLOCK if ch.TASK_CLOCK in channels else AGE]
    for name in channels:
        if name in _CLOCKS:
            names += [name + MEAN, name + RATE]
        else:
            names += [name] if name in ch.GAUGES else [name, name + PACE]
    return [*names, *_SIZES, ch.INPUT_OFFSET, ch.OUTPUT_BYTES]


def _other_marks(channels: Sequence[str]) -> list[tuple[str, ...]]:
    """For each, the forms in which it may carry over to another input."""
    forms: list[tuple[str, ...]] = []
    for name in (*channels, ch.INPUT_OFFSET, *(() if ch.TASK_CLOCK in channels else (AGE,))):
        if name in ch.GAUGES and name not in _GROWING_GAUGES:
            forms.append((name,))
            continue
        forms.append((name, *(name + suffix for suffix in PER_SIZE)))
        if name in channels and name not in ch.GAUGES:
            forms.append((name + RATE,))
    return forms


def _known_spread(name: str) -> float:
    if name.endswith((MEAN, RATE, PACE)):
        return _KNOWN_RATE_SPREAD
    return _KNOWN_CLOCK_SPREAD if name in (AGE, ch.TASK_CLOCK) else _KNOWN_SPREAD


def _other_spread(name: str) -> float:
    if name.endswith(RATE):
        return _OTHER_RATE_SPREAD
    return _OTHER_READ_SPREAD if name in _INPUT_READ else _OTHER_SPREAD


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


def _smoothed(table: Floats) -> Floats:
    """Averages over neighbouring steps, since a few runs give a ragged variance."""
    near = np.abs(SHARES[:, None] - SHARES) < 0.045
    return np.asarray(table @ (near / near.sum(axis=0)))
