"""Tells a job that finished its work from one that saved it and left because time ran short.

Both exit with status 0. Taking the second for the first would teach that the work is shorter than
it is, while the opposite mistake only loses one run to learn from.
"""

from lastlap.core.beliefs import Belief
from lastlap.core.jobs import Job

#: Jobs that watch the clock, as with GROMACS's `-maxh`, leave in this last share of their request.
_OWN_CLOCK = 0.05
#: A job that was also short of its total may have left this much earlier.
_SHORT_OF_TOTAL = 0.25
#: Warnings are asked for up to 15 minutes ahead, and Slurm may send one a minute early.
_WARNING_S, _WARNING_SHARE = 960.0, 0.75
#: Progress from which the work counts as done, and below which it does not.
_DONE, _SHORT = 0.98, 0.9


def left_unfinished(job: Job, belief: Belief | None = None, traps_warning: bool = False) -> bool:
    """For an attempt that exited with status 0, given its last progress."""
    requested_s = job.requested_s or job.limit_s
    if not requested_s or (belief and belief.share >= _DONE):
        return False
    limit_s = job.limit_s or requested_s
    # A warning moves with the limit, but a job's own clock knows only the request.
    if traps_warning and limit_s - job.elapsed_s <= min(_WARNING_S, _WARNING_SHARE * limit_s):
        return True
    spare_s = requested_s - job.elapsed_s
    if belief and not belief.cap and belief.share < _SHORT:
        return spare_s <= _SHORT_OF_TOTAL * requested_s
    late_s = min(60.0, 0.01 * requested_s) if limit_s == requested_s else 0.0
    return -late_s <= spare_s <= _OWN_CLOCK * requested_s
