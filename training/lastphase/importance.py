"""Permutation importance: how much F2 falls on held-out runs when one input is shuffled."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lastlap.forecast.sources.lastphase.reference_curves import PLACING
from lastlap.forecast.sources.lastphase.window_features import WindowFeatures
from lastlap.forecast.sources.lastphase.windows import Windows
from lastlap.training.folds import HoldOut
from lastlap.training.lastphase.cross_validation import CrossValidation, by_app
from lastlap.training.lastphase.fitting import FitSpec, fit
from lastlap.training.lastphase.runs import LabelledRun
from lastlap.training.lastphase.scores import Confusion
from lastlap.training.parallel import FitTask

SHUFFLES = 3


def importance(validation: CrossValidation, hold_out: HoldOut) -> dict[str, dict[str, float]]:
    """For each program, or for `general`, the mean fall by input, largest first."""
    tasks: list[FitTask] = []
    splits = validation.splits(validation.runs, hold_out)
    for split in splits:
        test = [run for run in split.test if run.trainable]
        if hold_out == "app":
            specs = validation.shared_specs(split.train, validation.gates([split.train])[0])
            tasks += [(specs["general"], test)] if specs and test else []
            continue
        trained = by_app(split.train)
        tested = by_app(run for run in test if run.app in trained)
        tasks += [(validation.spec("own", trained[app]), runs) for app, runs in tested.items()]
    falls: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    results = validation.runner.results("importance", _falls, dict[str, float], tasks)
    for (spec, runs), result in zip(tasks, results, strict=True):
        for name, fall in (result or {}).items():
            falls[runs[0].app if spec.kind == "own" else "general"][name].append(fall)
    means = {app: {n: float(np.mean(f)) for n, f in by.items()} for app, by in falls.items()}
    return {app: dict(sorted(by.items(), key=lambda item: -item[1])) for app, by in means.items()}


def _falls(spec: FitSpec, runs: Sequence[LabelledRun]) -> dict[str, float] | None:
    fitted = fit(spec)
    if fitted is None:
        return None
    samples = [run.sample(spec.settings.trained_windows) for run in runs]
    labels = np.concatenate([r.labels[s.owners] for r, s in zip(runs, samples, strict=True)])
    features = fitted.classifier.features
    inputs = features.inputs(WindowFeatures.of(Windows.joined(samples, samples[0].channels)))
    # Inputs made from one channel stand in for each other, so they are shuffled together.
    families = defaultdict(list)
    for index, name in enumerate(features.names):
        families["earlier runs" if name in PLACING else name.split()[0]].append(index)

    def f2(family: list[int], seed: int) -> float:
        shuffled = inputs.copy()
        order = np.random.default_rng(seed).permutation(len(inputs))
        shuffled[:, :, family] = inputs[order][:, :, family]
        return Confusion.of(labels, fitted.network(shuffled), np.ones(len(labels))).f2

    intact = f2([], 0)
    return {
        name: intact - float(np.mean([f2(family, seed) for seed in range(SHUFFLES)]))
        for name, family in families.items()
    }
