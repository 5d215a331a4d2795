"""Divides a node's GPUs among its jobs, by the processes that the driver lists."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from lastlap.daemon.node.gpu.driver import GpuSample


def job_share(
    gpus: Sequence[GpuSample], pids: Set[int], held: Set[str], claimed: Set[str]
) -> list[GpuSample] | str:
    """A job's own part of each of its GPUs, or why that cannot be told.

    `held` has the GPUs that it had before, and `claimed` those that only jobs use or have used.
    """
    if not gpus:
        return "the driver lists no GPU"
    own = []
    for gpu in gpus:
        if gpu.trouble and any(id.partition(".")[0] == gpu.id for id in held):
            return _unreadable(gpu)
        if not pids.isdisjoint(gpu.memory_bytes):
            own.append(_part(gpu, pids))
        elif gpu.id in held and not computing(gpu):
            # Its programs may each be too short to be listed.
            own.append(replace(gpu, memory_bytes={}))
    if not any(gpu.memory_bytes for gpu in own):
        # It must not be called idle while it may be using a GPU unseen.
        for gpu in gpus:
            if gpu.trouble:
                return _unreadable(gpu)
            if gpu.id not in claimed and (gpu.busy or computing(gpu)):
                return f"GPU {gpu.id} is used by a process that belongs to no job"
    return own


def computing(gpu: GpuSample) -> Set[int]:
    return gpu.memory_bytes.keys() - gpu.drawing


def still_held(gpus: Sequence[GpuSample], pids: Set[int], held: Set[str]) -> set[str]:
    """A GPU stays a job's until only others compute on it."""
    taken = {gpu.id for gpu in gpus if computing(gpu)}
    return {*(held - taken), *(gpu.id for gpu in gpus if not pids.isdisjoint(gpu.memory_bytes))}


def _part(gpu: GpuSample, pids: Set[int]) -> GpuSample:
    """The power of a GPU that others use too cannot be divided."""
    if pids >= gpu.memory_bytes.keys():
        return gpu
    memory = {pid: size for pid, size in gpu.memory_bytes.items() if pid in pids}
    if pids >= computing(gpu):
        return replace(gpu, memory_bytes=memory)
    return GpuSample(id=gpu.id, memory_bytes=memory, busy=_busy(gpu.busy, gpu.busy_by_pid, pids))


def _busy(whole: float | None, by_pid: Mapping[int, float] | None, pids: Set[int]) -> float | None:
    if whole == 0:
        return 0.0
    # Under MPS the server is credited with its clients' kernels, so none of one's own is no proof.
    return min(sum(by_pid.get(pid, 0.0) for pid in pids), 1.0) or None if by_pid else None


def _unreadable(gpu: GpuSample) -> str:
    return f"GPU {gpu.id} cannot be read: {gpu.trouble}"
