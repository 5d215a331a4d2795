"""All that any classifier may read of some windows, worked out for many jobs at once."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.sources.lastphase.share_done import (
    READING,
    SHARE_DONE_NAMES,
    share_done_forms,
)
from lastlap.forecast.sources.lastphase.window_stats import FEW_EVENTS, WindowStats
from lastlap.forecast.sources.lastphase.windows import POWERS, Ints, Rows, Windows
from lastlap.forecast.trace import Floats, Singles

#: Indexed by window, sample and input.
Inputs = Singles

#: What follows a channel's name in the names of its inputs.
GAUGE_FORMS = ("", " change", " growth")
COUNTER_FORMS = ("", " against its past", " trend")
#: A counter's bare sample, as the paper has it.
BARE = " rate"
#: In the name of each input that tells how much of its input files the job has read.
SHARE = "share of input"

_SHARE_FORMS = (
    *("so far", "nearly whole", "outlook", "longer outlook"),
    *(f"lately {power}" for power in POWERS),
)
SHARE_NAMES = tuple(f"{name} {SHARE} {form}" for name in READING for form in _SHARE_FORMS)


@dataclass(frozen=True, eq=False)
class WindowFeatures:
    """Windows with their stats and inputs."""

    windows: Windows
    stats: WindowStats
    #: Its last input stands for any that is unknown.
    table: Inputs

    @staticmethod
    def of(windows: Windows) -> "WindowFeatures":
        gauges, counters = _apart(windows.channels)
        blocks = [
            *_gauge_forms(windows.only(gauges)),
            *_counter_forms(windows.only(counters)),
            *(form[:, None, None] for form in share_done_forms(windows)),
            *(form[:, :, None] for name in READING for form in _shares(windows, name)),
        ]
        width = sum(block.shape[2] for block in blocks)
        table = np.full((len(windows), ch.WINDOW_SAMPLES, width + 1), np.nan, dtype=np.float32)
        at = 0
        for block in blocks:
            table[:, :, at : at + block.shape[2]] = block
            at += block.shape[2]
        # With no input in sight, none is seen to be read.
        shares = table[:, :, width - len(SHARE_NAMES) : width]
        shares[np.isnan(shares)] = 0
        return WindowFeatures(windows, WindowStats.of(windows), table)

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Rows) -> "WindowFeatures":
        return WindowFeatures(self.windows.take(rows), self.stats.take(rows), self.table[rows])

    def named(self, names: tuple[str, ...]) -> Inputs:
        """Indexed by window, sample and name. NaN is for the scaler to fill."""
        return self.table.take(_columns(self.windows.channels, names), axis=2)


@lru_cache(maxsize=1024)
def input_names(channels: tuple[str, ...], bare: bool) -> tuple[str, ...]:
    """The inputs that are made from these channels, in the order that a network reads them."""
    counter_forms, shares = ((BARE,), ()) if bare else (COUNTER_FORMS, SHARE_NAMES)
    forms = {name: GAUGE_FORMS if name in ch.GAUGES else counter_forms for name in channels}
    return (*(name + form for name in channels for form in forms[name]), *shares)


def relative_names(channels: tuple[str, ...]) -> tuple[str, ...]:
    """Those that set the job against its own past, and so mean the same in any job."""
    forms = {name: GAUGE_FORMS[2:] if name in ch.GAUGES else COUNTER_FORMS[1:] for name in channels}
    return tuple(name + form for name in channels for form in forms[name])


def _gauge_forms(windows: Windows) -> list[Floats]:
    readings = np.maximum(windows.readings, 0)
    logs = np.log1p(readings)
    growth = windows.recents[:, 1:2] / (readings[:, -1:] + 1)
    return [logs[:, 1:], np.cbrt(logs[:, 1:] - logs[:, :-1]), np.cbrt(growth)]


def _counter_forms(windows: Windows) -> list[Floats]:
    readings, recent = np.maximum(windows.readings, 0), np.maximum(windows.recents, 0)
    ages_s = windows.ages_s[:, :, None]
    rates = np.maximum(readings[:, 1:] - readings[:, :-1], 0) / (ages_s[:, 1:] - ages_s[:, :-1])
    lifetime = readings[:, 1:] / ages_s[:, 1:]
    longer, shorter = recent[:, :1], recent[:, -1:]
    return [
        np.log1p(rates),
        (rates - lifetime) / (rates + lifetime + 1),
        (shorter - longer) / (shorter + longer + FEW_EVENTS),
        rates,
    ]


def _shares(windows: Windows, channel: str) -> list[Floats]:
    """How much of its input the job has been through, and whether that is still moving."""
    size, ages_s = windows.column(ch.INPUT_BYTES)[:, -1:], windows.ages_s
    size = np.where(size > 0, size, np.nan)
    share = windows.column(channel) / size
    now, lately = share[:, -1:], (windows.recent(channel) / size).clip(0, 1.5)
    ahead, moving = np.maximum(1 - now, 0) + 1e-3, lately[:, 1:2]
    rate = (now - share[:, :1]) / (ages_s[:, -1:] - ages_s[:, :1])
    done = np.maximum(rate, 0) * ages_s[:, -1:]
    return [
        share[:, 1:].clip(0, 1.5),
        now.clip(0, 1) ** 8 * (now < 1.1) * np.minimum(4 * moving, 1),
        # The share of the run that is over if the input goes on being read at such a rate.
        (done / (done + ahead)) ** 4,
        (moving / (moving + ahead)) ** 8,
        *(lately[:, place, None] for place in range(len(POWERS))),
    ]


def _apart(channels: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The gauges and the counters."""
    gauges = tuple(name for name in channels if name in ch.GAUGES)
    return gauges, tuple(name for name in channels if name not in ch.GAUGES)


@lru_cache(maxsize=4096)
def _columns(channels: tuple[str, ...], names: tuple[str, ...]) -> Ints:
    gauges, counters = _apart(channels)
    every = [name + form for form in GAUGE_FORMS for name in gauges]
    every += [name + form for form in (*COUNTER_FORMS, BARE) for name in counters]
    places = {name: place for place, name in enumerate([*every, *SHARE_DONE_NAMES, *SHARE_NAMES])}
    return np.array([places.get(name, -1) for name in names], dtype=np.intp)
