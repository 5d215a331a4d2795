"""Measures how fast a job's count rises, and so how long its remaining steps will take."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.trace import Floats, Trace

#: The spread of ln(true / estimated time) that even a perfectly steady count leaves.
_LEAST_SIGMA = 0.06
#: The same for a percentage, which may be of work that is harder in some parts than in others.
_UNEVEN_SIGMA = 0.18
#: The same for a rate that was measured between two moves, and for one taken from the job's start.
_TWO_MOVES_SIGMA, _ONE_MOVE_SIGMA = 0.12, 0.25
#: Start-up is taken to last as long as this share of the steps, which it may slow by this factor.
_START_UP_SHARE, _MOST_START_UP = 0.02, 3.0
#: A count has stopped after this many of its longest pauses. Few moves say little of its pauses,
#: as when output comes in blocks, so the second number is added once, spread over them.
_PAUSES, _UNSEEN_PAUSES = 3.0, 16.0
_SHORTEST_STOP = 0.05
#: A share this high is a count that ran to its end.
FULL = 0.995


@dataclass(frozen=True, eq=False)
class Moves:
    """The ages at which the share rose since its last revision, and what it rose to."""

    ages_s: Floats
    shares: Floats
    #: How many earlier counts the job ran to their end.
    finished_counts: int
    revised: bool

    @staticmethod
    def of(trace: Trace) -> "Moves | None":
        """`None` if there is no share now, or if it fell without a new revision."""
        shares = trace.column(ch.PROGRESS)
        known = ~np.isnan(shares)
        revisions = trace.column(ch.PROGRESS_REVISION)[known]
        if not len(revisions) or (not known[-1] and not np.isnan(revisions[-1])):
            return None
        # A node of an earlier release sends only the share.
        moved_s = np.fmin(trace.column(ch.PROGRESS_MOVED_S), trace.ages_s)[known]
        shares = np.minimum(shares[known], 1.0)
        ends = (np.abs(revisions[1:] - revisions[:-1]) > 0).nonzero()[0]
        finished, first = int((shares[ends] > 0.9).sum()), ends[-1] + 1 if len(ends) else 0
        shares, moved_s = shares[first:], np.maximum.accumulate(moved_s[first:])
        if (shares[1:] - shares[:-1] < -0.02).any():
            return None
        shares = np.maximum.accumulate(shares)
        rose = np.concatenate([[True], (shares[1:] > shares[:-1]) & (moved_s[1:] > moved_s[:-1])])
        return Moves(moved_s[rose], shares[rose], finished, bool(first))

    @property
    def share(self) -> float:
        return float(self.shares[-1])

    @property
    def pause_s(self) -> float:
        """The longest time between two of its later moves."""
        pauses_s = np.diff(self.ages_s) if len(self.ages_s) > 1 else self.ages_s
        return float(pauses_s[len(pauses_s) // 3 :].max())

    def has_stopped(self, age_s: float) -> bool:
        """A count that is within a stride of its total has ended, which is not the same."""
        stride = self.share - self.shares[-2] if len(self.shares) > 2 else 0.0
        if self.share + min(1.5 * stride, 0.1) >= FULL:
            return False
        allowed_s = self.pause_s * (_PAUSES + _UNSEEN_PAUSES / len(self.ages_s))
        return bool(age_s - self.ages_s[-1] > max(allowed_s, _SHORTEST_STOP * age_s))


@dataclass(frozen=True)
class StepsLeft:
    """The time from the count's last move to its total."""

    median_s: float
    log_sigma: float
    #: How far the rate has differed between stretches of the run, as the log of a ratio.
    unsteadiness: float
    #: The shares between which the rate was measured.
    stretch: tuple[float, float] = (0.0, 0.0)


def steps_left(moves: Moves, even: bool) -> StepsLeft | None:
    """`None` until there is a rate. Steps are `even`; the parts of a percentage may not be."""
    ages_s, shares, left = moves.ages_s, moves.shares, 1 - moves.share
    if len(ages_s) == 1:
        if moves.revised or not 0 < moves.share < FULL or ages_s[0] <= 0:
            return None
        # Start-up is in this rate, and the fewer the steps so far, the more of it.
        start_up = 1 + _START_UP_SHARE / shares[0]
        median_s = left * ages_s[0] / shares[0] / min(start_up, _MOST_START_UP)
        sigma = _ONE_MOVE_SIGMA + 0.7 * math.log(min(start_up, _MOST_START_UP))
        return StepsLeft(median_s, sigma, _ONE_MOVE_SIGMA)
    if len(ages_s) > 3:
        # The first step often includes start-up, and the first share may have been seen late.
        ages_s, shares = ages_s[1:], shares[1:]
    span_s = float(ages_s[-1] - ages_s[0])

    def slowness(first: int, last: int = -1) -> float:
        return float((ages_s[last] - ages_s[first]) / (shares[last] - shares[first]))

    def since(past_s: float) -> int:
        return int(np.abs(ages_s[:-1] - (ages_s[-1] - past_s)).argmin())

    # The further the end, the more of the past it takes to tell a drift from a passing change.
    past_s = min(max(left * slowness(since(span_s / 2)), span_s / 3), span_s * 2 / 3)
    median_s = left * slowness(since(past_s))
    marks = sorted({*(since(span_s * part / 4) for part in (1, 2, 3)), len(ages_s) - 1})
    if len(marks) < 3:
        marks = sorted({0, *marks})
    changes = np.diff(np.log([slowness(*stretch) for stretch in pairwise(marks)]))
    unsteadiness = float(np.sqrt(np.mean(changes**2))) if len(changes) else _TWO_MOVES_SIGMA
    reach = math.log1p(median_s / span_s)
    least = _LEAST_SIGMA if even else _UNEVEN_SIGMA
    sigma = math.hypot(least * (1 + reach), 0.8 * unsteadiness, 0.1 / len(ages_s))
    return StepsLeft(median_s, sigma, unsteadiness, (float(shares[since(past_s)]), moves.share))
