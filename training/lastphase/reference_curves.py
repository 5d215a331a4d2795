"""Makes a program's reference curves from its finished runs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.sources.lastphase.reference_curves import (
    SHARES,
    STEPS,
    Curves,
    ReferenceCurves,
    packed,
)
from lastlap.forecast.sources.lastphase.window_stats import (
    AGE,
    FEW_EVENTS,
    MEAN,
    OUTLOOK,
    PACE,
    PER_SIZE,
    RATE,
    RECENT,
    SHAPE,
    WindowStats,
)
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.runs import LabelledRun
from lastlap.training.median_line import median_line

MOST_CURVES = 8
#: More inputs than curves show how far runs differ, so a stat's least spread shrinks to this share.
_SHOWN = 0.3
#: Runs of one input share a curve if their lengths are within this factor.
_ALIKE = 1.5
#: A total is divided by the job's size unless that makes it vary this many times as much.
_FAVOUR_SIZE = 4.0

_SIZES = tuple(PER_SIZE.values())
_CLOCKS = (ch.TASK_CLOCK, ch.SYSTEM_CLOCK)
# These tell more about the node's other load than about an unseen input.
_OF_THE_NODE = (ch.CONTEXT_SWITCHES, ch.CPU_MIGRATIONS, ch.MAJOR_FAULTS, ch.SYSTEM_CLOCK)


class _Stat(NamedTuple):
    name: str
    #: The least spread, in logarithms; a handful of runs cannot be trusted to show it.
    spread: float
    votes: float = 1.0


class RunCurves:
    """A program's runs as stats at each step, from which references of any subset follow."""

    def __init__(self, runs: Sequence[LabelledRun], channels: Sequence[str]) -> None:
        self.runs = runs
        self.inputs = [_input_of(run) for run in runs]
        close, loose = _close_stats(channels), _loose_stats(channels)
        every = [*close, *(stat for forms in loose for stat in forms)]
        names = tuple(dict.fromkeys(stat.name for stat in every))
        self._fixed_bytes = _fixed_bytes(runs)
        curves = np.stack([_curve(run, names, self._fixed_bytes) for run in runs])
        # A run whose count never showed has nothing to say against the others' counts.
        outlooks = curves[:, names.index(OUTLOOK)]
        shown = np.isfinite(outlooks).all(axis=1)
        outlooks[~shown] = np.median(outlooks[shown], axis=0) if shown.any() else np.nan
        usable = np.isfinite(curves).all(axis=(0, 2)) & (curves.max(axis=(0, 2)) > 0)
        usable[0] = True  # The clock stays, so that a job that only sleeps has a stat.
        self._rows = {names[index]: row for row, index in enumerate(np.flatnonzero(usable))}
        curves = curves[:, usable]
        # Below its unit a stat counts as about nothing. Start-up would set that too high.
        peaks = np.median(curves[:, :, STEPS // 2 :].max(axis=2), axis=0)
        self._units = np.maximum(0.05 * peaks, [_least_unit(name) for name in self._rows])
        self._curves = np.log1p(curves / self._units[:, None])
        self._endings = np.stack([_ending(run) for run in runs])
        self._close = self._usable(close)
        self._loose = [usable for forms in loose if (usable := self._usable(forms))]

    def reference(self, places: Sequence[int]) -> ReferenceCurves:
        """The reference of the runs at these places."""
        groups = self._alike(places)
        means = np.stack([self._curves[group].mean(axis=0) for group in groups])
        squares = sum(len(group) * self._curves[group].var(axis=0) for group in groups)
        repeats = max(len(places) - len(groups), 1)
        between_steps = (np.gradient(means, axis=2) ** 2).mean(axis=0) / 4
        within = _smoothed(np.asarray(squares) / repeats) + between_steps
        many = len(groups) > MOST_CURVES
        if many:
            # One odd input must not widen every spread, and the curves already show the variety.
            deviations = np.abs(means - np.median(means, axis=0))
            across = _smoothed(np.quantile(deviations, 0.68, axis=0) ** 2)
        else:
            across = _smoothed(2 * means.var(axis=0, ddof=min(1, len(groups) - 1)))

        def unsteadiness(stat: _Stat) -> float:
            late = float(across[self._rows[stat.name], STEPS // 2 :].mean()) + 1e-9
            return late if stat.name.endswith(tuple(PER_SIZE)) else _FAVOUR_SIZE * late

        steadiest = [min(forms, key=unsteadiness) for forms in self._loose]
        if many:
            steadiest = [stat._replace(spread=stat.spread * _SHOWN) for stat in steadiest]
        kept = np.unique(((np.arange(MOST_CURVES) + 0.5) * len(means) / MOST_CURVES).astype(int))
        endings = np.stack([self._endings[groups[index]].mean(axis=0) for index in kept])
        any_ending = np.tile(self._endings[list(places)].mean(axis=0), (len(kept), 1))
        return ReferenceCurves(
            close=self._packed(self._close, within, means[kept], endings),
            loose=self._packed(steadiest, within + across, means[kept], any_ending),
            fixed_bytes=self._fixed_bytes,
        )

    def _usable(self, wanted: Sequence[_Stat]) -> list[_Stat]:
        return [stat for stat in wanted if stat.name in self._rows]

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

    def _packed(
        self, chosen: list[_Stat], variance: Floats, levels: Floats, endings: Floats
    ) -> Curves:
        rows = [self._rows[stat.name] for stat in chosen]
        return Curves(
            names=tuple(stat.name for stat in chosen),
            units=tuple(self._units[rows].tolist()),
            votes=tuple(stat.votes for stat in chosen),
            spreads=packed(np.sqrt(variance[rows] + [[stat.spread**2] for stat in chosen])),
            levels=packed(levels[:, rows]),
            endings=packed(endings),
        )


def _close_stats(channels: Sequence[str]) -> list[_Stat]:
    """Only the first follows the machine's speed, or a slow day would outvote the work done."""
    exact, rough = 0.005, 0.2
    chosen = [_Stat(ch.TASK_CLOCK if ch.TASK_CLOCK in channels else AGE, 0.08)]
    for name in channels:
        if name in _CLOCKS:
            chosen += [_Stat(name + MEAN, rough), _Stat(name + RATE, rough)]
        elif name in ch.GAUGES:
            chosen.append(_Stat(name, exact))
        else:
            chosen += [_Stat(name, exact), _Stat(name + PACE, rough)]
            chosen += [_Stat(name + suffix, 0.15, votes=0.6) for suffix in RECENT]
    # Another size means another input, whatever the other stats say.
    chosen += [_Stat(name, exact, votes=4.0) for name in _SIZES]
    return [*chosen, _Stat(ch.INPUT_OFFSET, exact), _Stat(ch.OUTPUT_BYTES, exact)]


def _loose_stats(channels: Sequence[str]) -> list[list[_Stat]]:
    """For each, the forms in which it may carry over to another input."""

    def sized(name: str, spread: float) -> list[_Stat]:
        reads = name in (ch.INPUT_OFFSET, ch.READ_BYTES)
        per_byte, per_hint = (name + suffix for suffix in PER_SIZE)
        share_read = _Stat(per_byte, 0.015 if reads else spread)
        return [_Stat(name, spread), share_read, _Stat(per_hint, spread)]

    forms = [
        [_Stat(OUTLOOK, 0.02, votes=2.0)],
        sized(ch.INPUT_OFFSET, 0.25),
        *([] if ch.TASK_CLOCK in channels else [sized(AGE, 0.1)]),
    ]
    for name in channels:
        if name in ch.GAUGES:
            forms.append(sized(name, 0.1) if name == ch.RSS_BYTES else [_Stat(name, 0.1)])
        elif name not in _OF_THE_NODE:
            forms += [sized(name, 0.1 if name in _CLOCKS else 0.25), [_Stat(name + RATE, 0.5)]]
            forms += [[_Stat(name + suffix, 0.2)] for suffix in SHAPE]
    return forms


def _least_unit(name: str) -> float:
    if name.endswith((*SHAPE, OUTLOOK)):
        return 0.003
    return 1e-12 if name.endswith((AGE, *_SIZES, *PER_SIZE)) else FEW_EVENTS


def _curve(run: LabelledRun, names: tuple[str, ...], fixed_bytes: float) -> Floats:
    """Indexed by stat and step; NaN for a stat that the run never showed."""
    windows = run.sample(4 * STEPS)
    shares = run.moments_s[windows.owners] / run.profile.duration_s
    curve = np.full((len(names), STEPS), np.nan)
    for index, values in enumerate(WindowStats.of(windows).less_input(fixed_bytes).named(names).T):
        known = np.isfinite(values)
        # A count that showed only at the very end would look complete all along.
        if known.mean() > (0.3 if names[index] == OUTLOOK else 0):
            curve[index] = np.interp(SHARES, shares[known], values[known])
    return curve


def _fixed_bytes(runs: Sequence[LabelledRun]) -> float:
    """The size at which a line through the runs' lengths reaches zero, if they show one."""
    sizes = np.array([run.windows.column(ch.INPUT_BYTES)[-1, -1] for run in runs])
    if not (sizes > 0).all() or len(np.unique(sizes)) <= MOST_CURVES:
        return 0.0
    intercept, slope = median_line(sizes, np.array([run.profile.duration_s for run in runs]))
    return -intercept / slope if slope > 0 else 0.0


def _ending(run: LabelledRun) -> Floats:
    start_s = run.phase.start_s if run.phase else np.inf
    return np.asarray(start_s < SHARES * run.profile.duration_s, dtype=np.float64)


def _input_of(run: LabelledRun) -> str:
    """The input's name or, where nobody named it, its size to within a fifth."""
    sizes = np.nan_to_num(WindowStats.of(run.windows).named(_SIZES)[-1])
    return run.profile.input or str(np.round(4 * np.log2(1 + sizes)))


def _smoothed(table: Floats) -> Floats:
    """Averages over neighbouring steps, since a few runs give a ragged variance."""
    near = np.abs(SHARES[:, None] - SHARES) < 0.045
    return np.asarray(table @ (near / near.sum(axis=0)))
