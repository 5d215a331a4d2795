"""The progress source: how far along does the job say that it is?"""

import math
from dataclasses import replace

import numpy as np

from lastlap.core.beliefs import Belief, Layer, UnreadBy
from lastlap.core.channels import PROGRESS
from lastlap.core.durations import format_duration
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer, Outright
from lastlap.forecast.sources.extrapolation import extrapolate, joined
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.pace.runs import STAGES, PaceRun
from lastlap.forecast.sources.progress.bend import bent
from lastlap.forecast.sources.progress.ending import ending_chances, upper_bound
from lastlap.forecast.sources.progress.epochs import by_epochs
from lastlap.forecast.sources.progress.rate import FULL, Moves, StepsLeft, steps_left

NAME = "progress"
_WHAT = "printed progress"
_UNSEEN: dict[UnreadBy, str] = {
    "": f"no {_WHAT} was seen",
    "site": "it reports no progress, and this site does not read jobs' output for step counts",
    "owner": "it reports no progress, and its owner has opted out of having its output read",
}
_LEAST_RISE = 0.0005
#: The chance that a layer's count is of the whole job.
_WHOLE_JOB: dict[Layer, float] = {"reported": 0.98, "reader": 0.97, "learned": 0.97, "guessed": 0.9}
#: The chance that a cap is reached, until runs show it. A guess knows a cap only by its name.
_CAP_REACHED, _GUESSED_CAP_REACHED = 0.05, 0.4
#: A count whose rate changes by this much between stretches, as a log, is believed half as much.
_UNSTEADY = 0.8
#: A share that runs further ahead of the clock than this leaves much work out.
_MOST_AHEAD = 0.15
#: How likely a job is to be still running, where its count does not tell its end.
_RUNNING_ANYWAY = 0.5


def answer(inputs: SourceInputs) -> Answer | Abstention:
    stated, belief = _towards_total(inputs), inputs.evidence.belief
    if isinstance(stated, Answer) and not (belief and belief.cap):
        return stated
    usual = by_epochs(inputs.evidence.whole, inputs.runs)
    if usual is None or isinstance(stated, Abstention):
        return usual or stated
    if not (stated.outright and usual.outright):
        return stated
    # Where it does not reach its cap, it stops as earlier runs did.
    first = stated.outright.certainty
    second = (1 - first) * usual.outright.certainty
    chances = (first * stated.outright.chances + second * usual.outright.chances) / (first + second)
    outright = Outright(chances, first + second, stated.outright.counted and first > 0.5)
    return replace(stated, says=f"{stated.says}; {usual.says}", outright=outright)


def _towards_total(inputs: SourceInputs) -> Answer | Abstention:
    trace, belief, age_s = inputs.evidence.whole, inputs.evidence.belief, inputs.age_s
    likelihoods, runs, _ = inputs.comparison
    compared = [one for one in likelihoods if one.family == "progress"]
    against = f"its {_WHAT} is compared with {len(runs)} finished runs"
    moves = Moves.of(trace)
    if moves is None:
        fell = not np.isnan(trace.column(PROGRESS)[-1])
        reason = f"its {_WHAT} has started again, so it does not measure the whole run"
        unseen = _UNSEEN[inputs.evidence.unread_by]
        return joined(compared, against, Abstention(reason if fell else unseen))
    position = belief.sentence() if belief else f"its {_WHAT} is at {moves.share:.0%}"
    if moves.has_stopped(age_s):
        waited = format_duration(age_s - moves.ages_s[-1])
        stopped = Abstention(f"{position}, but that has not moved for {waited}")
        return stopped if belief else joined(compared, against, stopped)
    ages_s, shares = np.append(moves.ages_s, age_s), np.append(moves.shares, moves.share)
    rising = extrapolate(ages_s, shares, "progress", _WHAT, _LEAST_RISE)
    # Peaks are compared, and after a revision the peak is of an earlier count.
    compared = [] if moves.revised else compared
    pooled = joined(compared, against, rising)
    steps = steps_left(moves, even=belief is not None and belief.unit != "percent")
    # With nothing known of where a share came from, it must have been seen to rise steadily.
    if steps is None or (belief is None and isinstance(rising, Abstention)):
        if belief and isinstance(pooled, Abstention):
            return Abstention(f"{position}, but its rate is not known yet")
        return pooled

    steps = steps if moves.revised else bent(steps, runs)
    moved_s = float(moves.ages_s[-1])
    chances = ending_chances(steps, moved_s, belief.after_s if belief else None, age_s)
    running = float(chances.sum())
    if running <= 0:
        return pooled
    outlook = f"on course for {format_duration(max(moved_s + steps.median_s, age_s))}"
    if moves.share >= FULL:
        outlook = "but work may follow that it does not measure"
    weighed = pooled.likelihoods if isinstance(pooled, Answer) else ()
    if belief and belief.cap:
        # Where earlier runs stopped, as at a target score, still says where this one may.
        weighed, outlook = (*compared, upper_bound(chances)), f"{outlook} unless it stops early"
    certainty = _whole_job(belief, moves, steps, runs) * _reached(belief, moves)
    certainty *= running / (certainty * running + (1 - certainty) * _RUNNING_ANYWAY)
    return Answer(
        weighed or (upper_bound(chances),),
        f"{position}, {outlook}",
        outright=Outright(chances / running, certainty, bool(belief and belief.layer != "guessed")),
    )


def _whole_job(
    belief: Belief | None, moves: Moves, steps: StepsLeft, runs: tuple[PaceRun, ...]
) -> float:
    """The chance that the count, going on as it has, ends with the job."""
    layer = belief.layer if belief else "guessed"
    chance = _WHOLE_JOB[layer] / (1 + (steps.unsteadiness / _UNSTEADY) ** 4)
    if layer != "reported":
        # One count may have been a preparation, but several are a loop of unknown length.
        chance /= max(moves.finished_counts, 1)
    if layer == "guessed":
        shown = [_ended_with_run(run) for run in runs if PROGRESS in run.names]
        chance *= (sum(shown) + 0.5) / (len(shown) + 0.5)
    return chance


def _ended_with_run(run: PaceRun) -> bool:
    """Whether an earlier run's share was nearly full at its end, and not long before."""
    shares = run.curves[run.names.index(PROGRESS)]
    return bool(shares[-1] > 0.9 and (shares < STAGES + _MOST_AHEAD).all())


def _reached(belief: Belief | None, moves: Moves) -> float:
    """The chance that the job goes on to its total, given that it has come this far."""
    if belief is None or not belief.cap:
        return 1.0
    reached = belief.reached
    if reached is None:
        reached = _GUESSED_CAP_REACHED if belief.layer == "guessed" else _CAP_REACHED
    # A job that stops early is taken to do so anywhere in the last three powers of e.
    not_yet = min(-math.log(max(moves.share, 1e-9)) / 3, 1.0)
    return reached / (reached + (1 - reached) * not_yet) if reached else 0.0
