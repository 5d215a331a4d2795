"""Fits one classifier on one training fold. Nothing here sees a held-out run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median_low
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from lastlap.core import channels as ch
from lastlap.forecast.sources.lastphase.models import YES, Classifier, Features, Network
from lastlap.forecast.sources.lastphase.reference_curves import CHANCE, PLACING
from lastlap.forecast.sources.lastphase.share_done import SHARE_DONE_NAMES
from lastlap.forecast.sources.lastphase.window_features import (
    SHARE,
    Inputs,
    WindowFeatures,
    relative_names,
)
from lastlap.forecast.sources.lastphase.window_stats import AGE, WindowStats
from lastlap.forecast.sources.lastphase.windows import Bools, voted
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.reference_curves import RunCurves
from lastlap.training.lastphase.runs import LabelledRun
from lastlap.training.lastphase.scaler import Scaler
from lastlap.training.lastphase.settings import Learner, TrainSettings

if TYPE_CHECKING:
    from lastlap.training.lastphase.balance import Balanced

Kind = Literal["own", "general", "predictability"]

#: How many times the largest value in training a job may reach before the classifier abstains.
REACH = {
    AGE: 3.0,
    ch.TASK_CLOCK: 8.0,
    ch.RSS_BYTES: 8.0,
    ch.INPUT_BYTES: 8.0,
    ch.SIZE_HINT: 8.0,
}
#: The general classifier leans to yes where nothing shows the end. From this score it has cause.
SURE = 0.8
#: The most windows that one classifier is trained on, before oversampling.
MOST_WINDOWS = 20_000

# These nearly repeat another channel, which would then count twice.
_DUPLICATES = {ch.CPU_CLOCK: ch.TASK_CLOCK, ch.MINOR_FAULTS: ch.PAGE_FAULTS}


class _Scaling(NamedTuple):
    """The spread of each sort of input after scaling, and of the noise added in training.

    A few runs teach a network of this size their accidents. Noise drowns those, and an input that
    is turned down is learned only if its signal is clear.
    """

    #: Rates and gauges as they are, their changes against the job's past, its input read, and
    #: whether a share is near its end.
    levels: float
    changes: float
    shares: float
    nearness: float
    noise: float
    #: Added to the logit. F2 counts a miss four times as much as a false alarm, and the general
    #: classifier is surer of itself than new programs bear out.
    bias: float = 0.0


_SCALINGS: dict[Kind, _Scaling] = {
    "own": _Scaling(0.05, 0.05, 0.05, 1.0, noise=0.3),
    "general": _Scaling(0.05, 0.2, 0.2, 2.0, noise=0.6, bias=0.7),
    "predictability": _Scaling(0.3, 0.3, 1.0, 1.0, noise=0.3),
}
_PAPER_SCALING = _Scaling(1.0, 1.0, 1.0, 1.0, noise=0.0)
# The reference's inputs other than its chance.
_PLACING_SPREAD = 0.25


@dataclass(frozen=True, eq=False)
class FitSpec:
    """What one classifier is to be fitted on."""

    kind: Kind
    runs: tuple[LabelledRun, ...]
    settings: TrainSettings
    learner: Learner = "network"
    #: The positive class of the predictability classifier.
    predictable: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class FittedClassifier:
    """A classifier in memory."""

    classifier: Classifier
    network: Network
    #: Some of its training inputs, to check an export with.
    examples: Inputs

    def chances(self, run: LabelledRun) -> Floats:
        """Its answer at each moment of the run; NaN where it abstains."""
        if not self.classifier.suits(run.profile.period_s):
            return np.full(len(run.moments_s), np.nan)
        chances = self.classifier.chances(WindowFeatures.of(run.windows), self.network)
        return voted(chances, run.windows.owners, len(run.moments_s))


def fit(spec: FitSpec) -> FittedClassifier | None:
    """`None` if the runs that share their channels and period do not show both classes."""
    from lastlap.training.lastphase.balance import balance

    settings = spec.settings
    classifier = _outline(spec)
    features = classifier.features
    runs = [
        run
        for run in spec.runs
        if classifier.suits(run.profile.period_s) and features.measured(run.windows).any()
    ]
    if not (runs and (features.channels or features.optional)):
        return None
    views = [(run, features) for run in runs]
    if spec.kind == "own" and settings.variant == "context":
        curves = RunCurves(runs, features.channels)
        views = list(_held_out_views(curves, features))
        features = replace(features, reference=curves.reference(range(len(runs))))
    inputs, labels, groups = _examples(spec, views)
    if labels.all() or not labels.any():
        return None
    emphasis = [_emphasis(name, spec, features) for name in features.names]
    scaler = Scaler.of(inputs, np.array(emphasis, dtype=np.float32))
    data = balance(scaler(inputs), labels, groups, settings.seed)
    examples = inputs[:: len(inputs) // 256 + 1]
    return FittedClassifier(
        replace(classifier, features=features), _learn(spec, scaler, data), examples
    )


def _scaling(spec: FitSpec) -> _Scaling:
    return _SCALINGS[spec.kind] if spec.settings.variant == "context" else _PAPER_SCALING


def _emphasis(name: str, spec: FitSpec, features: Features) -> float:
    scaling = _scaling(spec)
    if name in PLACING:
        return 1.0 if name == CHANCE else _PLACING_SPREAD
    if name in SHARE_DONE_NAMES:
        return scaling.nearness
    if name in features.channels:
        return scaling.levels
    return scaling.shares if SHARE in name else scaling.changes


def _outline(spec: FitSpec) -> Classifier:
    """The channels, period and ceilings that most of the runs agree on."""
    counts = Counter(
        name
        for run in spec.runs
        for name in run.windows.channels
        if np.isfinite(run.windows.column(name)).all(axis=1).mean() > 0.5
    )
    common = {name for name, count in counts.items() if count > len(spec.runs) / 2}
    period_s = median_low(run.profile.period_s for run in spec.runs)
    if spec.settings.variant == "paper":
        features = Features(variant="paper", channels=tuple(sorted(common - ch.GAUGES)))
        return Classifier(features=features, period_s=period_s, ceilings=_ceilings(spec))
    channels = tuple(sorted(n for n in common - ch.WHOLE_JOB if _DUPLICATES.get(n) not in common))
    own = spec.kind == "own"
    # The classifiers for all programs read nothing that grows with a job's size or length.
    optional = SHARE_DONE_NAMES + (() if own else relative_names(channels))
    return Classifier(
        features=Features(variant="context", channels=channels if own else (), optional=optional),
        period_s=period_s,
        ceilings=_ceilings(spec) if own else {},
        any_period=True,
        sure=SURE if spec.kind == "general" else YES,
    )


def _ceilings(spec: FitSpec) -> dict[str, float]:
    reached = [WindowStats.of(run.windows).named((*REACH,)) for run in spec.runs]
    peaks = np.fmax.reduce(np.concatenate(reached))
    pairs = zip(REACH.items(), peaks.tolist(), strict=True)
    ceilings = {name: reach * peak for (name, reach), peak in pairs if peak > 0}
    if spec.kind != "own":
        ceilings.pop(ch.SIZE_HINT, None)  # Each program has its own unit.
    return ceilings


def _held_out_views(
    curves: RunCurves, features: Features
) -> Iterator[tuple[LabelledRun, Features]]:
    """Each run beside a reference made without it, and one made without its input.

    A run fits a reference that holds it too well, and the network would learn to trust that.
    """
    places = range(len(curves.runs))
    for place, run in enumerate(curves.runs):
        others = tuple(p for p in places if p != place) or (place,)
        unseen = tuple(p for p in places if curves.inputs[p] != curves.inputs[place])
        for kept in dict.fromkeys([others, unseen or others]):
            yield run, replace(features, reference=curves.reference(kept))


def _examples(
    spec: FitSpec, views: list[tuple[LabelledRun, Features]]
) -> tuple[Inputs, Bools, list[tuple[str, str]]]:
    most = min(spec.settings.trained_windows, max(MOST_WINDOWS // len(views), 20))
    inputs, labels, groups = [], [], []
    for run, features in views:
        windows = run.sample(most)
        windows = windows.take(features.measured(windows))
        inputs.append(features.inputs(WindowFeatures.of(windows)))
        if spec.kind == "predictability":
            labels.append(np.full(len(windows), run.app in spec.predictable))
        else:
            labels.append(run.labels[windows.owners])
        groups += [(run.app, run.profile.input)] * len(windows)
    return np.concatenate(inputs), np.concatenate(labels), groups


def _learn(spec: FitSpec, scaler: Scaler, data: "Balanced") -> Network:
    settings, scaling = spec.settings, _scaling(spec)
    if spec.learner == "network":
        from lastlap.training.lastphase import network

        steps = settings.steps * (1 if spec.kind == "own" else 5)
        # Bare samples take longer to learn from than a reference.
        steps *= 2 if settings.variant == "paper" else 1
        return network.Network(scaler, data, steps, settings.seed, scaling.noise, scaling.bias)

    import xgboost

    trees = xgboost.XGBClassifier(
        n_estimators=50, max_depth=4, max_bin=64, n_jobs=1, random_state=settings.seed
    )
    rows = data.inputs.reshape(len(data.labels), -1)
    trees.fit(rows, data.labels, sample_weight=data.weights * len(rows))

    def chances(inputs: Inputs) -> Floats:
        logits = trees.predict(scaler(inputs).reshape(len(inputs), -1), output_margin=True)
        return np.asarray(1 / (1 + np.exp(-logits - scaling.bias)), dtype=np.float64)

    return chances
