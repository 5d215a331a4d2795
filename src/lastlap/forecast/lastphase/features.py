"""Turns windows into the network's inputs, for training and serving alike."""

from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lastlap.core import channels as ch
from lastlap.forecast.lastphase.windows import POWERS, Bools, Windows
from lastlap.forecast.lastphase.yardstick import FEW_EVENTS, PLACING, Yardstick
from lastlap.forecast.trace import Floats

Inputs = NDArray[np.float32]

#: `paper` reads five bare samples of the counters; `context` adds what came before them.
Variant = Literal["context", "paper"]

#: In the name of each input that tells how much of its input files the job has read.
SHARE = "share of input"

_PER_INPUT_BYTE = (ch.INPUT_OFFSET, ch.READ_BYTES)


class Features(Struct, frozen=True, kw_only=True):
    """What one classifier reads."""

    variant: Variant
    #: It abstains without any of these. File sizes are read too, but many jobs have none.
    channels: tuple[str, ...]
    #: How the application's earlier runs went; only its own classifier has one.
    yardstick: Yardstick | None = None

    def measured(self, windows: Windows) -> Bools:
        """Which windows have every channel that is needed."""
        total = sum((windows.column(name) for name in self.channels), windows.ages_s)
        return np.asarray(np.isfinite(total).all(axis=1))

    def named(self, windows: Windows) -> dict[str, Floats]:
        """Each input by window and sample, or by window alone. NaN is for the scaler to fill."""
        spans_s = np.diff(windows.ages_s)
        columns = {}
        for name in self.channels:
            readings = np.maximum(windows.column(name), 0)
            recent = windows.recent(name)
            if name in ch.GAUGES:
                columns[name] = np.log1p(readings[:, 1:])
                columns[f"{name} change"] = np.cbrt(np.diff(np.log1p(readings)))
                columns[f"{name} growth"] = np.cbrt(recent[:, 1:2] / (readings[:, -1:] + 1))
                continue
            rates = np.maximum(np.diff(readings), 0) / spans_s
            if self.variant == "paper":
                columns[name] = rates
                continue
            lifetime = readings[:, 1:] / windows.ages_s[:, 1:]
            columns[name] = np.log1p(rates)
            columns[f"{name} against its past"] = (rates - lifetime) / (rates + lifetime + 1)
            longer, shorter = np.maximum(recent[:, :1], 0), np.maximum(recent[:, -1:], 0)
            columns[f"{name} trend"] = (shorter - longer) / (shorter + longer + FEW_EVENTS)
        if self.variant == "context":
            columns |= _input_shares(windows)
        if self.yardstick is not None:
            columns |= zip(PLACING, self.yardstick.place(windows).T[:, :, None], strict=True)
        return columns

    def inputs(self, windows: Windows) -> Inputs:
        """Indexed by window, sample and input."""
        return stacked(self.named(windows))


def stacked(columns: dict[str, Floats]) -> Inputs:
    count = len(next(iter(columns.values())))
    inputs = np.empty((count, ch.WINDOW_SAMPLES, len(columns)), dtype=np.float32)
    for index, column in enumerate(columns.values()):
        inputs[:, :, index] = column
    return inputs


def _input_shares(windows: Windows) -> dict[str, Floats]:
    """How much of its input the job has been through, and whether that is still moving."""
    size = windows.column(ch.INPUT_BYTES)[:, -1:]
    size = np.where(size > 0, size, np.nan)
    columns: dict[str, Floats] = {}
    for name in _PER_INPUT_BYTE:
        share = windows.column(name) / size
        now, lately = share[:, -1:], np.clip(windows.recent(name) / size, 0, 1.5)
        ahead, moving = np.maximum(1 - now, 0) + 1e-3, lately[:, 1:2]
        rate = (now - share[:, :1]) / (windows.ages_s[:, -1:] - windows.ages_s[:, :1])
        done = np.maximum(rate, 0) * windows.ages_s[:, -1:]
        forms = {
            "so far": np.clip(share[:, 1:], 0, 1.5),
            "nearly whole": np.clip(now, 0, 1) ** 8 * (now < 1.1) * np.minimum(4 * moving, 1),
            # The share of the run that is over if the input goes on being read at such a rate.
            "outlook": (done / (done + ahead)) ** 4,
            "longer outlook": (moving / (moving + ahead)) ** 8,
            **{f"lately {power}": lately[:, [place]] for place, power in enumerate(POWERS)},
        }
        # With no input in sight, none is seen to be read.
        columns |= {f"{name} {SHARE} {form}": np.nan_to_num(one) for form, one in forms.items()}
    return columns
