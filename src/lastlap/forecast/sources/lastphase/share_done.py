"""What a window shows of the share of its run that is over, whatever the run's length."""

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.sources.lastphase.windows import Windows
from lastlap.forecast.trace import Floats

READING = (ch.INPUT_OFFSET, ch.READ_BYTES)
#: Of the inputs that `share_done_forms` gives.
SHARE_DONE_NAMES = tuple(
    f"{channel} {form} the end"
    for channel in (ch.PROGRESS, *READING)
    for form in ("near", "far from")
)
#: Where a last phase usually begins, a little early since a miss costs more, and how sharply.
_NEAR, _SHARPNESS = 0.88, 0.025
#: A count that should have ended this many times over was not of the whole job.
_OVERDUE = 1.25


def outlook(windows: Windows) -> Floats:
    """The share of the run that is over if its progress has gone on at the mean rate, or NaN."""
    shares, ages_s = windows.column(ch.PROGRESS)[:, -1], windows.ages_s[:, -1]
    # A node of an earlier release sends only the share.
    moved_s = np.fmin(windows.column(ch.PROGRESS_MOVED_S)[:, -1], ages_s)
    done = shares * ages_s / np.maximum(moved_s, 1e-9)
    return np.where(done < _OVERDUE, np.minimum(done, 1), np.nan)


def share_done_forms(windows: Windows) -> list[Floats]:
    """By window. Both of a pair are zero where that share does not show, or has stopped."""
    done = outlook(windows)
    forms = _near_and_far(done, np.ones(len(windows)))
    size = windows.column(ch.INPUT_BYTES)[:, -1]
    size = np.where(size > 0, size, np.nan)
    for channel in READING:
        read, lately = windows.column(channel)[:, -1] / size, windows.recent(channel)[:, 1] / size
        moving = (3 * lately / (read + 1e-9)).clip(0, 1) ** 2
        # Progress is the better guide, and reading past the input's size is of other files.
        forms += _near_and_far(read, moving * np.isnan(done) * (read < 1.1))
    return forms


def _near_and_far(done: Floats, weight: Floats) -> list[Floats]:
    near = 1 / (1 + np.exp((_NEAR - done.clip(0, 1)) / _SHARPNESS))
    return [np.nan_to_num(weight * near), np.nan_to_num(weight * (1 - near))]
