"""Reads GPUs from Slurm's generic resources: those of a job, and those of a node."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from lastlap.core.jobs import Job
from lastlap.plugin.slurm.fields import EMPTY

#: Such as `gres:gpu`, `gres/gpu:a100:2` or `gres/gpu=2`. A type may begin with a digit.
_GPU = re.compile(r"(?:gres[/:])?gpu(?::([^:=]{1,64}))??(?:[:=]([0-9]{1,9}))?")
_NO_DEMAND = re.compile(r"cpu[:=][0-9]+|(?:gres[/:])?none")
#: Sockets or indexes, as in `gpu:a100:2(IDX:0,3)`, and the `(null)` of a missing type.
_DETAILS = re.compile(r":\(null\)|\([^()]*\)")
_SHARED_IN_USE = re.compile(r"(?:^|,)(?:shard|mps)(?::[^:,]+)?:[1-9][0-9]*[KM]?(?:,|$)")
_MOST = 1 << 20
#: For `squeue --Format`. None of these fields holds an owner's free text.
PER_GPU_LAYOUT = "JobID:|,cpus-per-tres:|,mem-per-tres:|"


class ListedGpus(NamedTuple):
    total: int = 0
    type: str = ""
    per_node: int = 0
    #: It asks for another generic resource, or for GPUs in a way that a count does not capture.
    particular: bool = False


def of_job(fields: Mapping[str, str], nodes: int, tasks: int) -> ListedGpus:
    """From squeue's fields. `tres-alloc` has only what accounting tracks: by default, no GPU."""
    times = {"job": 1, "node": nodes, "socket": nodes, "task": tasks}
    read = {per: _counts(fields[f"tres-per-{per}"]) for per in times}
    asked = {per: counts.total() for per, (counts, _) in read.items()}
    wanted = max(asked[per] * times[per] for per in times)
    named = {kind for counts, _ in read.values() for kind in counts if kind}
    # Accounting may track the total, some of the types, or both.
    tracked, _ = _counts(fields["tres-alloc"])
    total = min(tracked[""] or max(tracked.total(), wanted), _MOST)
    kinds = {kind for kind in tracked if kind and tracked[kind] == total} or named
    # Slurm gives a job with GPUs at least one on each of its nodes.
    per_node = total if nodes == 1 else max(asked["node"], asked["task"], min(total, 1))
    return ListedGpus(
        total,
        min(kinds) if len(kinds) == 1 else "",
        per_node,
        particular=any(other or len(counts) > 1 for counts, other in read.values())
        or len(named) > 1
        or total != wanted
        or asked["socket"] > 0
        # It may be given more nodes than the least that it names, and split unevenly over them.
        or (tasks if asked["task"] else total) % nodes > 0,
    )


def may_want_more(job: Job) -> bool:
    return job.eligible and job.gpus > 0 and not job.particular


def with_per_gpu_demands(jobs: Sequence[Job], listing: str) -> list[Job]:
    """Until a job starts, its figures lack `--cpus-per-gpu`, `DefCpuPerGPU` and `DefMemPerGPU`."""
    rows = {row[0]: row for line in listing.splitlines() if len(row := line.split("|")) == 4}

    def whole(job: Job) -> Job:
        if job.raw_id not in rows:
            return replace(job, particular=True)
        _, cpus, memory, _ = rows[job.raw_id]
        (cores, odd_cores), (megabytes, odd_memory) = _counts(cpus), _counts(memory)
        return replace(
            job,
            cores=max(job.cores, cores.total() * job.gpus),
            memory_mb=max(job.memory_mb, megabytes.total() * job.gpus),
            particular=odd_cores or odd_memory,
        )

    return [whole(job) if may_want_more(job) else job for job in jobs]


def memory_is_unknown(shown: str) -> bool:
    """By `scontrol show job`: its memory goes by its cores, and those go by its GPUs."""
    by_core = re.search(r"\bMinMemoryCPU=[1-9]", shown) and "MemPerTres=" not in shown
    return bool(by_core) and "CpusPerTres=" in shown


@lru_cache(maxsize=4096)
def of_node(configured: str, used: str) -> tuple[Mapping[str, int], Mapping[str, int]]:
    """All its GPUs and the free ones, by type, from sinfo's `Gres` and `GresUsed`."""
    used = _DETAILS.sub("", used)
    (gpus, _), (taken, _) = _counts(_DETAILS.sub("", configured)), _counts(used)
    # The GPUs that are shared out in parts are not counted as used, and no job can have one whole.
    if _SHARED_IN_USE.search(used):
        return gpus, {}
    unknown = sum(count for kind, count in taken.items() if kind not in gpus)
    return gpus, {kind: max(count - taken[kind] - unknown, 0) for kind, count in gpus.items()}


def _counts(text: str) -> tuple[Counter[str], bool]:
    """The GPUs in a list by type, and whether it has any other demand."""
    counts: Counter[str] = Counter()
    other = False
    for item in () if text in EMPTY else text.split(","):
        if match := _GPU.fullmatch(item):
            counts[match[1] or ""] += int(match[2] or 1)
        else:
            other = other or not _NO_DEMAND.fullmatch(item)
    return +counts, other
