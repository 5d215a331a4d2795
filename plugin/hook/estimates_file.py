"""The file of estimates that a scheduler's own submission hook reads.

    lastlap-estimates 1 EXPIRES LIFE_S
    UID LIMIT_S ESTIMATE_S NAME

A job submitted before EXPIRES by that user, with that name and limit, may be given the estimate
for LIFE_S seconds.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from lastlap.core.atomic_write import write_whole
from lastlap.core.jobs import Job

VERSION = 1
FILE_LIFE_S = 300
_PLAIN_NAME = re.compile(r"[!-~]{1,128}")


def write_estimates(
    path: Path, estimates: Iterable[tuple[Job, float]], now: float, life_s: float
) -> None:
    """Replaces the file in one step, so that a reader never sees half of it."""
    longest: dict[tuple[int, float, str], float] = {}
    for job, runtime_s in estimates:
        if job.uid is not None and job.limit_s and _PLAIN_NAME.fullmatch(job.name):
            key = (job.uid, job.limit_s, job.name)
            longest[key] = max(runtime_s, longest.get(key, 0.0))
    lines = [f"lastlap-estimates {VERSION} {now + FILE_LIFE_S:.0f} {life_s:.0f}"]
    lines += [f"{uid} {limit:.0f} {s:.0f} {name}" for (uid, limit, name), s in longest.items()]
    write_whole(path, ("\n".join(lines) + "\n").encode(), mode=0o644)
