"""Simple predictors of runtime that the equations have to beat."""

from collections.abc import Callable, Sequence

import numpy as np

from lastlap.core.mica import METRICS
from lastlap.forecast.sources.equation.model import apply
from lastlap.forecast.sources.equation.sample import SIZE, VARIABLES
from lastlap.forecast.trace import Floats
from lastlap.training.equation.runs import SampledRun, column, durations_s
from lastlap.training.equation.selection import power_law

_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)


def constant(seen: Sequence[SampledRun], asked: Sequence[SampledRun]) -> Floats:
    """The median time of all runs."""
    return np.full(len(asked), np.median(durations_s(seen)))


def median(seen: Sequence[SampledRun], asked: Sequence[SampledRun]) -> Floats:
    """The median time of the program's runs, or of all if it is new."""
    return np.array([np.median(durations_s(_peers(seen, run))) for run in asked])


def size_alone(seen: Sequence[SampledRun], asked: Sequence[SampledRun]) -> Floats:
    """A power of the size, fitted on the program's runs, or on all if it is new."""
    estimates = median(seen, asked)
    for index, run in enumerate(asked):
        peers = [peer for peer in _peers(seen, run) if peer.sample.unit == run.sample.unit]
        if peers and SIZE in run.sample.values:
            law = power_law(SIZE, {SIZE: column(peers, SIZE)}, durations_s(peers))
            estimates[index] = law.seconds(run.sample.values)
    return estimates


def ridge(seen: Sequence[SampledRun], asked: Sequence[SampledRun]) -> Floats:
    """One ridge regression of log time on all variables, its penalty chosen by leave-one-out."""
    both = [*seen, *asked]
    columns = [apply("linear" if n in METRICS else "ln", n, column(both, n)) for n in VARIABLES]
    table = np.zeros((len(both), len(columns)))
    for index, values in enumerate(columns):
        known = values[: len(seen)][np.isfinite(values[: len(seen)])]
        if len(known) and np.ptp(known) > 0:
            table[:, index] = np.nan_to_num((values - known.mean()) / known.std())
    x, y = table[: len(seen)], np.log(durations_s(seen))
    fits = []
    for penalty in _PENALTIES:
        solver = np.linalg.solve(x.T @ x + penalty * np.eye(len(columns)), x.T)
        slopes = solver @ (y - y.mean())
        leverage = np.einsum("ij,ji->i", x, solver) + 1 / len(seen)
        left_out = (y - y.mean() - x @ slopes) / np.maximum(1 - leverage, 1e-9)
        fits.append((float(left_out @ left_out), slopes))
    slopes = min(fits, key=lambda fit: fit[0])[1]
    return np.asarray(np.exp(y.mean() + table[len(seen) :] @ slopes))


def _peers(seen: Sequence[SampledRun], run: SampledRun) -> Sequence[SampledRun]:
    return [peer for peer in seen if peer.profile.app == run.profile.app] or seen


BASELINES: dict[str, Callable[[Sequence[SampledRun], Sequence[SampledRun]], Floats]] = {
    "ridge": ridge,
    "size_alone": size_alone,
    "median": median,
    "constant": constant,
}
