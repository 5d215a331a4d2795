"""The `lastphase` part of a bundle: its classifiers, and the jobs that each may be asked about."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from msgspec import Struct, field

from lastlap.forecast.sources.lastphase.reference_curves import PLACING, ReferenceCurves
from lastlap.forecast.sources.lastphase.window_features import Inputs, WindowFeatures, input_names
from lastlap.forecast.sources.lastphase.window_stats import WindowStats
from lastlap.forecast.sources.lastphase.windows import Bools, Windows
from lastlap.forecast.trace import Floats

PART = "lastphase"
#: A chance from which a classifier's answer is yes.
YES = 0.5
#: Sampling periods that differ by more than this factor show different things.
PERIOD_TOLERANCE = 1.5

Network = Callable[[Inputs], Floats]
#: `paper` reads five bare samples of the counters; `context` adds what came before them.
Variant = Literal["context", "paper"]


class Features(Struct, frozen=True, kw_only=True):
    """What one classifier reads."""

    variant: Variant
    #: It abstains without any of these. File sizes are read too, but many jobs have none.
    channels: tuple[str, ...]
    #: How the program's earlier runs went; only its own classifier has one.
    reference: ReferenceCurves | None = field(default=None, name="yardstick")
    #: More inputs, by name. It answers without those that were not measured.
    optional: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Of its inputs, in order."""
        names = input_names(self.channels, bare=self.variant == "paper") + self.optional
        return names if self.reference is None else names + PLACING

    def measured(self, windows: Windows) -> Bools:
        """Which windows have every channel that is needed."""
        return np.asarray(np.isfinite(windows.only(self.channels).readings).all(axis=(1, 2)))

    def inputs(self, batch: WindowFeatures) -> Inputs:
        """Indexed by window, sample and input."""
        inputs = batch.named(self.names)
        if self.reference is not None:
            inputs[:, :, -len(PLACING) :] = self.reference.place(batch.stats)[:, None]
        return inputs


class Classifier(Struct, frozen=True, kw_only=True):
    """All that goes with one network."""

    features: Features
    period_s: float
    #: Values of age and size beyond which a job is unlike anything it was trained on.
    ceilings: dict[str, float]
    #: The ONNX file, which holds the scaler too.
    file: str = ""
    #: Bare samples mean something only at the period of training; a job's context holds at any.
    any_period: bool = False
    #: A score from `YES` up to this means only that nothing speaks against a last phase.
    sure: float = YES

    def __post_init__(self) -> None:
        if not self.period_s > 0:
            raise ValueError("a classifier's sampling period must be above zero")

    def suits(self, period_s: float) -> bool:
        ratio = period_s / self.period_s
        return self.any_period or 1 / PERIOD_TOLERANCE <= ratio <= PERIOD_TOLERANCE

    def beyond(self, stats: WindowStats) -> Bools:
        """Indexed by window and ceiling."""
        return np.asarray(stats.named(tuple(self.ceilings)) > list(self.ceilings.values()))

    def chances(self, batch: WindowFeatures, network: Network) -> Floats:
        """The network's answer for each window; NaN for those that it must not be asked about."""
        fit, inputs = self.question(batch)
        chances = np.full(len(batch), np.nan)
        if inputs is not None:
            chances[fit] = network(inputs)
        return chances

    def question(self, batch: WindowFeatures) -> tuple[Bools, Inputs | None]:
        """The windows that the network may be asked about, and their inputs if there are any."""
        fit = self.features.measured(batch.windows) & ~self.beyond(batch.stats).any(axis=1)
        if not (count := np.count_nonzero(fit)):
            return fit, None
        return fit, self.features.inputs(batch if count == len(batch) else batch.take(fit))


def is_unsure(chances: Floats | float, sure: float) -> Bools:
    return np.asarray((chances >= YES) & (chances < sure))


class TrainedProgram(Struct, frozen=True, kw_only=True):
    """A program that was in the training data."""

    #: Its classifier's F2 on held-out runs.
    f2: float
    #: `None` if that score did not pass the gate.
    classifier: Classifier | None = None


class LastPhasePart(Struct, frozen=True, kw_only=True):
    """The part's data."""

    gate: float
    apps: dict[str, TrainedProgram]
    #: For other programs; `None` if too few were predictable.
    general: Classifier | None = None
    #: Whether to ask the general one; `None` if every program was predictable.
    predictability: Classifier | None = None

    @property
    def classifiers(self) -> list[Classifier]:
        own = (app.classifier for app in self.apps.values())
        return [one for one in (*own, self.general, self.predictability) if one]
