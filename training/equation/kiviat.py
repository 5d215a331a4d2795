"""Compares the start of a run with the whole of it, as Z-scores and as Kiviat diagrams."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable
from lastlap.core.mica import METRICS, WHOLE_RUN
from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.equation.sample import PERF
from lastlap.forecast.trace import Floats
from lastlap.training.equation.runs import SampledRun, column, runs_of, sample_length_s

AXES = (*METRICS, *PERF)
MOST_DIAGRAMS = 64


@dataclass(frozen=True, eq=False)
class ZScores:
    """Z-scores against the whole runs: a row for each run, a column for each of `AXES`."""

    apps: tuple[str, ...]
    sample: Floats
    whole: Floats

    def gaps(self) -> dict[str, dict[str, float | None]]:
        """How far apart the two are on each metric, in standard deviations."""
        found: dict[str, dict[str, float | None]] = {}
        for name, gaps in zip(AXES, np.abs(self.sample - self.whole).T, strict=True):
            known = gaps[np.isfinite(gaps)]
            found[name] = {
                key: float(np.quantile(known, level)) if len(known) else None
                for key, level in (("median", 0.5), ("p90", 0.9))
            }
        return found


def compare(profiles: Sequence[Profile]) -> ZScores:
    """The four perf counters are compared as rates, since their totals grow with the run."""
    sample_s = sample_length_s(profiles)
    runs = runs_of(profiles, sample_s)
    if len(runs) < 2:
        raise LastlapError(f"the comparison needs two completed runs of over {sample_s:g} s")
    sample = np.column_stack([column(runs, n) / (sample_s if n in PERF else 1) for n in AXES])
    whole = np.array([_whole_run(run) for run in runs], dtype=np.float64)
    known = np.ma.masked_invalid(whole)
    mean, spread = known.mean(axis=0).filled(np.nan), known.std(axis=0).filled(np.nan)
    spread[spread == 0] = np.nan
    apps = tuple(run.profile.app for run in runs)
    return ZScores(apps, (sample - mean) / spread, (whole - mean) / spread)


def _whole_run(run: SampledRun) -> list[float | None]:
    trace = Evidence.of(run.profile).whole
    totals = (trace.latest(name) for name in PERF)
    return [
        *(run.profile.mica.get(WHOLE_RUN + name) for name in METRICS),
        *(None if total is None else total / trace.ages_s[-1] for total in totals),
    ]


def plot(comparison: ZScores, path: Path) -> None:
    """One diagram for each program's mean: the whole run in grey, the sample dashed."""
    from matplotlib.figure import Figure

    apps = sorted(set(comparison.apps))
    if len(apps) > MOST_DIAGRAMS:
        raise LastlapError(f"a plot holds {MOST_DIAGRAMS} programs, and there are {len(apps)}")
    across = math.ceil(math.sqrt(len(apps)))
    down = math.ceil(len(apps) / across)
    figure = Figure(figsize=(2.4 * across + 2.5, 2.5 * down), layout="constrained")
    angles = np.linspace(0, 2 * np.pi, len(AXES) + 1)
    for index, app in enumerate(apps, 1):
        rows = np.array(comparison.apps) == app
        whole, sample = (_outline(z[rows]) for z in (comparison.whole, comparison.sample))
        drawn = np.isfinite(whole + sample)
        axes = figure.add_subplot(down, across, index, projection="polar")
        axes.fill(angles[drawn], whole[drawn], color="0.75")
        ring = np.resize(np.flatnonzero(drawn), drawn.sum() + 1) if drawn.any() else drawn
        axes.plot(angles[ring], sample[ring], "k--", linewidth=1)
        axes.set_xticks(angles[:-1], [str(n) for n in range(1, len(AXES) + 1)], fontsize=7)
        axes.set(ylim=(-3, 3), yticks=(-2, 0, 2), yticklabels=())
        axes.set_title(printable(app), fontsize=10, parse_math=False)
    key = [f"{number}  {name}" for number, name in enumerate(AXES, 1)]
    notes = ["", "grey: whole run", "dashed: sample", "rings: Z = -2, 0, 2"]
    figure.supylabel("\n".join(key + notes), rotation=0, fontsize=9, multialignment="left")
    try:
        figure.savefig(path, dpi=80)
    except (OSError, ValueError) as error:
        raise LastlapError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _outline(scores: Floats) -> Floats:
    mean = np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan).clip(-3, 3)
    return np.append(mean, mean[0])
