"""Which inputs a network reads, in training and serving alike."""

from functools import lru_cache
from typing import Literal

import numpy as np
from msgspec import Struct, field

from lastlap.core import channels as ch
from lastlap.forecast.sources.lastphase.reference_curves import PLACING, ReferenceCurves
from lastlap.forecast.sources.lastphase.window_features import (
    BARE,
    COUNTER_FORMS,
    GAUGE_FORMS,
    SHARE_NAMES,
    Inputs,
    WindowFeatures,
)
from lastlap.forecast.sources.lastphase.windows import Bools, Windows

#: `paper` reads five bare samples of the counters; `context` adds what came before them.
Variant = Literal["context", "paper"]


class Features(Struct, frozen=True, kw_only=True):
    """What one classifier reads."""

    variant: Variant
    #: It abstains without any of these. File sizes are read too, but many jobs have none.
    channels: tuple[str, ...]
    #: How the application's earlier runs went; only its own classifier has one.
    reference: ReferenceCurves | None = field(default=None, name="yardstick")

    @property
    def names(self) -> tuple[str, ...]:
        """Of its inputs, in order."""
        return _names(self.variant, self.channels, self.reference is not None)

    def measured(self, windows: Windows) -> Bools:
        """Which windows have every channel that is needed."""
        return np.asarray(np.isfinite(windows.only(self.channels).readings).all(axis=(1, 2)))

    def inputs(self, batch: WindowFeatures) -> Inputs:
        """Indexed by window, sample and input."""
        inputs = batch.named(self.names)
        if self.reference is not None:
            inputs[:, :, -len(PLACING) :] = self.reference.place(batch.stats)[:, None]
        return inputs


@lru_cache(maxsize=1024)
def _names(variant: Variant, channels: tuple[str, ...], placed: bool) -> tuple[str, ...]:
    counter_forms, shares = (COUNTER_FORMS, SHARE_NAMES) if variant == "context" else ((BARE,), ())
    names = [
        name + form
        for name in channels
        for form in (GAUGE_FORMS if name in ch.GAUGES else counter_forms)
    ]
    return (*names, *shares, *(PLACING if placed else ()))
