"""Makes shields work: the file that tells PBS's submission hook which jobs may be preempted.

PBS preempts within a second of qsub, so the choice must be in place beforehand. While any job is
shielded, each new job in an urgent queue is given a `preempt_targets` that names all the others.

    lastlap-targets 1 EXPIRES UNTIL
    URGENT_QUEUE ...
    TARGET,...

The file is void after EXPIRES, and a list that was taken from it lapses at UNTIL.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lastlap.core.atomic_write import write_whole
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job

_VERSION = 1
_NAME = "targets"
#: Past this many entries no list is made, since PBS compares each with every running job.
MOST_TARGETS = 2000


def whole_queues(queues: Iterable[str]) -> list[str]:
    """Names every job in these queues."""
    return [f"queue={name}" for name in queues]


def targets(
    running: Sequence[Job], tags: Mapping[str, str], shielded: Iterable[str], queues: Iterable[str]
) -> list[str]:
    """Names every job but the shielded ones; by its queue, where that spares nobody."""
    spared = set(shielded)
    split = {job.partition for job in running if job.id in spared}
    # A job that we cannot name would be spared by accident.
    split -= {job.partition for job in running if job.id not in spared and job.id not in tags}
    named = (tags[job.id] for job in running if job.partition in split and job.id not in spared)
    return whole_queues(name for name in queues if name not in split) + list(dict.fromkeys(named))


def write_targets(
    folder: Path, urgent: Sequence[str], entries: Sequence[str], expires: float, until: float
) -> None:
    """Replaces the file in one step, so that a reader never sees half of it."""
    header = f"lastlap-targets {_VERSION} {min(expires, until):.0f} {until:.0f}"
    text = f"{header}\n{' '.join(urgent)}\n{','.join(entries) or 'NONE'}\n"
    write_whole(folder / _NAME, text.encode(), mode=0o600)


def remove_targets(folder: Path) -> None:
    try:
        (folder / _NAME).unlink(missing_ok=True)
    except OSError as error:
        raise LastlapError(f"cannot remove {folder / _NAME}: {error.strerror}") from None
