"""The choices that decide what last-phase training produces."""

from dataclasses import dataclass
from typing import Literal

from lastlap.forecast.sources.lastphase.models import Variant
from lastlap.forecast.sources.lastphase.windows import Strategy
from lastlap.training.lastphase.labels import PAPER_LABELS, LabelSettings

Learner = Literal["network", "xgboost"]


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """Equal settings and profiles give equal models."""

    variant: Variant = "context"
    strategy: Strategy = "aggregate"
    labels: LabelSettings = PAPER_LABELS
    seed: int = 0
    #: The F2 that a program's own classifier must exceed on held-out runs.
    gate: float = 0.7
    #: `None` leaves out one group at a time, as the paper does.
    folds: int | None = 3
    #: The most windows of one run that are trained on, and that are scored.
    trained_windows: int = 200
    scored_windows: int = 1000
    #: Batches for a program's classifier; one over all programs gets five times as many.
    steps: int = 30


DEFAULTS = TrainSettings()
