"""Reads NVIDIA's GPUs through NVML, which makes no CUDA context."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

from lastlap.daemon.node.gpu.driver import GpuDriverError, GpuSample

#: These mean that a GPU or driver lacks one figure. Any other error is trouble with the GPU.
_NOT_OFFERED = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)


class Nvml:
    """One thread may use it."""

    def __init__(self) -> None:
        self._read_at_us = 0

    def read(self) -> list[GpuSample]:
        """NVML is shut down after each reading, because a GPU that is open cannot be reset."""
        since_us, self._read_at_us = self._read_at_us, time.time_ns() // 1000
        try:
            pynvml.nvmlInit()
            try:
                indexes = range(pynvml.nvmlDeviceGetCount())
                return [sample for index in indexes for sample in _samples(index, since_us)]
            finally:
                pynvml.nvmlShutdown()
        except pynvml.NVMLError as error:
            raise GpuDriverError(f"NVML says: {error}") from None


def _samples(index: int, since_us: int) -> list[GpuSample]:
    try:
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        model = _optional(pynvml.nvmlDeviceGetName, gpu) or "NVIDIA GPU"
        mode = _optional(pynvml.nvmlDeviceGetMigMode, gpu)
        if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            return _instances(gpu, index, model)
        return [_whole(gpu, index, model, since_us)]
    except pynvml.NVMLError as error:
        return [GpuSample(id=str(index), trouble=str(error))]


def _whole(gpu: Any, index: int, model: str, since_us: int) -> GpuSample:
    computing = _memory_by_pid(pynvml.nvmlDeviceGetComputeRunningProcesses_v3(gpu))
    computing |= _memory_by_pid(_optional(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, gpu))
    drawing = _memory_by_pid(_optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, gpu))
    rates = _optional(pynvml.nvmlDeviceGetUtilizationRates, gpu)
    return GpuSample(
        id=str(index),
        model=model,
        busy=None if rates is None else min(rates.gpu / 100, 1.0),
        watts=_thousandths(pynvml.nvmlDeviceGetPowerUsage, gpu),
        limit_watts=_thousandths(pynvml.nvmlDeviceGetEnforcedPowerLimit, gpu),
        joules=_thousandths(pynvml.nvmlDeviceGetTotalEnergyConsumption, gpu),
        memory_bytes=drawing | computing,
        drawing=frozenset(drawing.keys() - computing.keys()),
        busy_by_pid=_busy_by_pid(gpu, since_us) if len(drawing | computing) > 1 else None,
    )


def _instances(gpu: Any, index: int, model: str) -> list[GpuSample]:
    """NVML has no utilisation for a MIG instance, and power only for the whole GPU."""
    samples = []
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with suppress(pynvml.NVMLError_NotFound):
            instance = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, place)
            memory = _memory_by_pid(pynvml.nvmlDeviceGetComputeRunningProcesses_v3(instance))
            name = f"{model} MIG instance"
            samples.append(GpuSample(id=f"{index}.{place}", model=name, memory_bytes=memory))
    return samples


def _busy_by_pid(gpu: Any, since_us: int) -> dict[int, float] | None:
    """NVML lists only the processes that ran a kernel, and finds nothing if none did."""
    try:
        samples = _optional(pynvml.nvmlDeviceGetProcessUtilization, gpu, since_us)
    except pynvml.NVMLError_NotFound:
        return {}
    except pynvml.NVMLError_InsufficientSize:
        return None
    return None if samples is None else {each.pid: each.smUtil / 100 for each in samples}


def _memory_by_pid(processes: list[Any] | None) -> dict[int, int | None]:
    return {process.pid: process.usedGpuMemory for process in processes or ()}


def _thousandths(query: Callable[..., int], gpu: Any) -> float | None:
    value = _optional(query, gpu)
    return None if value is None else value / 1000


def _optional(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _NOT_OFFERED:
            return None
        raise
