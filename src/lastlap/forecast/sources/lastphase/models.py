"""The `lastphase` part of a bundle: its classifiers, and the jobs that each may be asked about."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from lastlap.forecast.sources.lastphase.features import Features
from lastlap.forecast.sources.lastphase.window_features import Inputs, WindowFeatures
from lastlap.forecast.sources.lastphase.window_stats import WindowStats
from lastlap.forecast.sources.lastphase.windows import Bools
from lastlap.forecast.trace import Floats

PART = "lastphase"
#: A chance from which a classifier's answer is yes.
YES = 0.5
#: Sampling periods that differ by more than this factor show different things.
PERIOD_TOLERANCE = 1.5

Network = Callable[[Inputs], Floats]


class Classifier(Struct, frozen=True, kw_only=True):
    """All that goes with one network."""

    features: Features
    period_s: float
    #: Values of age and size beyond which a job is unlike anything it was trained on.
    ceilings: dict[str, float]
    #: The ONNX file, which holds the scaler too.
    file: str = ""

    def __post_init__(self) -> None:
        if not self.period_s > 0:
            raise ValueError("a classifier's sampling period must be above zero")

    def suits(self, period_s: float) -> bool:
        return 1 / PERIOD_TOLERANCE <= period_s / self.period_s <= PERIOD_TOLERANCE

    def beyond(self, stats: WindowStats) -> Bools:
        """Indexed by window and ceiling."""
        return np.asarray(stats.named(tuple(self.ceilings)) > list(self.ceilings.values()))

    def chances(self, batch: WindowFeatures, network: Network) -> Floats:
        """The network's answer for each window; NaN for those that it must not be asked about."""
        fit = self.features.measured(batch.windows) & ~self.beyond(batch.stats).any(axis=1)
        chances = np.full(len(batch), np.nan)
        if count := np.count_nonzero(fit):
            asked = batch if count == len(batch) else batch.take(fit)
            chances[fit] = network(self.features.inputs(asked))
        return chances


class Application(Struct, frozen=True, kw_only=True):
    """An application that was in the training data."""

    #: Its classifier's F2 on held-out runs.
    f2: float
    #: `None` if that score did not pass the gate.
    classifier: Classifier | None = None


class LastPhasePart(Struct, frozen=True, kw_only=True):
    """The part's data."""

    gate: float
    apps: dict[str, Application]
    #: For other applications; `None` if too few were predictable.
    general: Classifier | None = None
    #: Whether to ask the general one; `None` if every application was predictable.
    predictability: Classifier | None = None

    @property
    def classifiers(self) -> list[Classifier]:
        own = (app.classifier for app in self.apps.values())
        return [one for one in (*own, self.general, self.predictability) if one]
