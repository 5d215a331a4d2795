"""The totals, gauges and rates of a window, by name: `age`, a channel, or one with suffixes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.sources.lastphase.share_done import outlook
from lastlap.forecast.sources.lastphase.windows import POWERS, Ints, Rows, Windows
from lastlap.forecast.trace import Floats

AGE = "age"
#: The share of the run that is over, by its progress.
OUTLOOK = "outlook"
#: Suffixes of a channel's name: its mean rate over the job's life, its rate in the window, and the
#: total that a whole life at that rate would give, which a faster machine leaves unchanged.
MEAN, RATE, PACE = ":mean", ":rate", ":pace"
#: Its recent totals, and each over the next longer one, which neither size nor speed changes.
RECENT = tuple(f":recent{power}" for power in POWERS)
SHAPE = tuple(f":shape{power}" for power in POWERS)
#: Suffixes that divide a stat by the job's size.
PER_SIZE = {":per-byte": ch.INPUT_BYTES, ":per-hint": ch.SIZE_HINT}
#: So few events mean nothing.
FEW_EVENTS = 3.0

_FORMS = ("", MEAN, RATE, PACE, *RECENT, *SHAPE)
# The table's first columns. The sizes follow, and then each form of each channel.
_UNKNOWN, _ONE, _AGE, _OUTLOOK, _SIZES = range(5)


@dataclass(frozen=True, eq=False)
class WindowStats:
    """Every stat of some windows, worked out at once since each model reads dozens."""

    channels: tuple[str, ...]
    table: Floats

    @staticmethod
    def of(windows: Windows) -> "WindowStats":
        readings, recent, ages_s = windows.readings, windows.recents, windows.ages_s[:, :, None]
        last, age_s = readings[:, -1:], ages_s[:, -1:]
        rate = (last - readings[:, :1]) / (age_s - ages_s[:, :1])
        longer = np.maximum(np.concatenate([last, recent[:, :-1]], axis=1), 0)
        forms = [last, last / age_s, rate, rate * age_s, recent, recent / (longer + FEW_EVENTS)]
        sizes = np.array([windows.column(name)[:, -1] for name in PER_SIZE.values()]).T
        columns = [
            np.full((len(windows), 2), (np.nan, 1.0)),
            age_s[:, 0],
            outlook(windows)[:, None],
            np.where(sizes > 0, sizes, np.nan),
            *(form[:, place] for form in forms for place in range(form.shape[1])),
        ]
        return WindowStats(windows.channels, np.maximum(np.concatenate(columns, axis=1), 0))

    def take(self, rows: Rows) -> "WindowStats":
        return WindowStats(self.channels, self.table[rows])

    def less_input(self, fixed_bytes: float) -> "WindowStats":
        """With totals for each byte taken over the input less those bytes, or a hundredth of it."""
        if not fixed_bytes:
            return self
        table = self.table.copy()
        table[:, _SIZES] = np.maximum(table[:, _SIZES] - fixed_bytes, 0.01 * table[:, _SIZES])
        return WindowStats(self.channels, table)

    def named(self, names: tuple[str, ...]) -> Floats:
        """Indexed by window and name; NaN for what was not measured."""
        stats, divisors = _columns(self.channels, names)
        return self.table.take(stats, axis=1) / self.table.take(divisors, axis=1)


# A classifier has three lists of names, and a site few sets of channels.
@lru_cache(maxsize=8192)
def _columns(channels: tuple[str, ...], names: tuple[str, ...]) -> tuple[Ints, Ints]:
    every = (channel + form for form in _FORMS for channel in channels)
    places = {name: place for place, name in enumerate(every, _SIZES + len(PER_SIZE))}
    places |= {AGE: _AGE, OUTLOOK: _OUTLOOK}
    sizes = {suffix: place for place, suffix in enumerate(PER_SIZE, _SIZES)}
    stats, divisors = [], []
    for name in names:
        suffix = next(filter(name.endswith, sizes), "")
        stats.append(places.get(name.removesuffix(suffix), _UNKNOWN))
        divisors.append(sizes.get(suffix, _ONE))
    return np.array(stats, dtype=np.intp), np.array(divisors, dtype=np.intp)
