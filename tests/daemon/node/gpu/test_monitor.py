"""NVIDIA's own bindings and the monitor, over the stand-in for the library."""

import ctypes
import os
import subprocess
import sys
import time
from contextlib import closing

import pynvml
import pytest

from lastlap.core import channels as ch
from lastlap.daemon.node.gpu import monitor
from lastlap.daemon.node.gpu.driver import GpuDriverError
from lastlap.daemon.node.gpu.monitor import GpuMonitor
from lastlap.daemon.node.gpu.nvml import Nvml
from tests.daemon.node.jobs import NODE, task_of
from tests.daemon.node.listener import Listener, last, until
from tests.gpus import stand_in
from tests.gpus.stand_in import IDLE, NOT_SUPPORTED, TRAINING

MIB = 1 << 20


@pytest.fixture
def read(gpus, nvml_library, monkeypatch):
    monkeypatch.setenv("NVML_STAND_IN", str(gpus.folder))
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(nvml_library)))
    return Nvml().read


class Node:
    def __init__(self, read, processes):
        self.samples, self._read, self._processes = 0, read, processes
        self.monitor = GpuMonitor(self._counted)

    def _counted(self):
        self.samples += 1
        return self._read()

    def job(self, command=("cat",)):
        process, began = self._processes.start(list(command)), time.monotonic()
        job = self.monitor.follow({process.pid}, lambda: time.monotonic() - began)
        job.pid, job.process = process.pid, process
        return job

    def values(self, job):
        """After two whole samples from now."""
        enough = self.samples + 3
        until(lambda: self.samples >= enough)
        return job.values(job.age_s())


@pytest.fixture
def node(read, processes, monkeypatch, gpus):
    for name in ("CRUISE_S", "SHORTEST_S", "RETRY_S"):
        monkeypatch.setattr(monitor, name, 0.01)
    monkeypatch.setattr(monitor, "_MAX_DUTY", 100)
    monkeypatch.setattr(monitor, "PATIENCE_S", 600)
    made = Node(read, processes)
    yield made
    made.monitor.close()
    gpus.set(0, IDLE)
    made.monitor.thread.join()


def test_the_stand_ins_codes_are_those_of_nvidias_bindings(read, gpus):
    for name, code in [
        ("NO_PERMISSION", stand_in.NO_PERMISSION),
        ("DRIVER_NOT_LOADED", stand_in.DRIVER_NOT_LOADED),
        ("GPU_IS_LOST", stand_in.GPU_IS_LOST),
        ("LIB_RM_VERSION_MISMATCH", stand_in.VERSION_MISMATCH),
    ]:
        assert getattr(pynvml, f"NVML_ERROR_{name}") == code
    gpus.set(0, stand_in.MIG)
    with pytest.raises(pynvml.NVMLError_Uninitialized):
        pynvml.nvmlDeviceGetCount()
    pynvml.nvmlInit()
    try:
        split, plain = map(pynvml.nvmlDeviceGetHandleByIndex, (0, 1))
        for error, query, *arguments in [
            (pynvml.NVMLError_InvalidArgument, pynvml.nvmlDeviceGetHandleByIndex, 8),
            (pynvml.NVMLError_NotSupported, pynvml.nvmlDeviceGetUtilizationRates, split),
            (pynvml.NVMLError_NoPermission, pynvml.nvmlDeviceGetComputeRunningProcesses, split),
            (pynvml.NVMLError_NotFound, pynvml.nvmlDeviceGetMigDeviceHandleByIndex, split, 2),
            (pynvml.NVMLError_NotSupported, pynvml.nvmlDeviceGetMigMode, plain),
            (pynvml.NVMLError_NotFound, pynvml.nvmlDeviceGetProcessUtilization, plain, 0),
        ]:
            with pytest.raises(error):
                query(*arguments)
        assert gpus.is_open_in(os.getpid())
    finally:
        pynvml.nvmlShutdown()


def test_no_gpu_stays_open_after_a_reading_even_if_one_fails(read, gpus):
    gpus.set(3, stand_in.OFF_THE_BUS)
    assert [gpu.trouble for gpu in read()] == [None] * 3 + ["GPU is lost"] + [None] * 4
    assert not gpus.is_open_in(os.getpid())


@pytest.mark.parametrize(
    ("status", "words"),
    [(stand_in.DRIVER_NOT_LOADED, "Driver Not Loaded"), (stand_in.VERSION_MISMATCH, "mismatch")],
)
def test_a_driver_that_cannot_start_says_why(read, gpus, status, words):
    gpus.set_driver(status)
    with pytest.raises(GpuDriverError, match=words):
        read()


def test_each_job_gets_its_own_gpus_and_ranks_on_one_gpu_count_once(node, gpus):
    pair, single = node.job(["sh", "-c", "cat; :"]), node.job()
    rank = until(lambda: task_of(pair.process))
    for index, pid in [(0, pair.pid), (0, rank), (1, rank), (5, single.pid)]:
        gpus.set(index, TRAINING._replace(swing_watts=0))
        gpus.run(index, pid, megabytes=100)
    before, after = node.values(pair), node.values(pair)
    assert (after[ch.GPUS], after[ch.GPU_MEMORY_BYTES]) == (2, 300 * MIB)
    assert after[ch.GPU_CLOCK] > before[ch.GPU_CLOCK] and after[ch.GPU_JOULES] > 0
    assert after[ch.GPU_CLOCK] <= 2 * 960 * pair.age_s()
    assert node.values(single)[ch.GPUS] == 1


def test_a_job_that_touches_no_gpu_reads_zero(node):
    job = node.job()
    values = node.values(job)
    assert (values[ch.GPUS], values[ch.GPU_CLOCK]) == (0, 0)
    assert node.values(job)[ch.GPU_USED_S] == values[ch.GPU_USED_S]


def test_jobs_that_share_a_gpu_get_their_own_memory_and_no_power(node, gpus):
    first, second = node.job(), node.job()
    gpus.run(0, first.pid, megabytes=10, percent=70)
    gpus.run(0, second.pid, megabytes=20, percent=0)
    gpus.set(0, TRAINING)
    busy, other = node.values(first), node.values(second)
    assert (busy[ch.GPU_MEMORY_BYTES], other[ch.GPU_MEMORY_BYTES]) == (10 * MIB, 20 * MIB)
    assert busy[ch.GPU_CLOCK] > 0 and other[ch.GPU_CLOCK] is None
    assert busy[ch.GPU_JOULES] is busy[ch.GPU_WORKED_S] is None


def test_a_display_server_does_not_make_a_gpu_shared(node, gpus):
    job = node.job()
    for index in range(8):
        gpus.run(index, os.getpid(), percent=0, kind="G")
    assert node.values(job)[ch.GPUS] == 0
    gpus.set(0, TRAINING)
    gpus.run(0, job.pid, megabytes=5)
    values = node.values(job)
    assert values[ch.GPU_JOULES] > 0 and values[ch.GPU_MEMORY_BYTES] == 5 * MIB


def test_on_a_mig_instance_utilisation_is_missing_not_zero(node, gpus):
    gpus.set(2, stand_in.MIG)
    job = node.job()
    gpus.run("2.1", job.pid, megabytes=64)
    values = node.values(job)
    assert {name for name, value in values.items() if value is not None} == {
        ch.GPUS,
        ch.GPU_MEMORY_BYTES,
    }
    assert node.monitor.models.count("NVIDIA Stand-in MIG instance") == 2


def test_an_old_gpu_without_an_energy_counter_is_charged_by_its_power(node, gpus):
    job = node.job()
    gpus.set(0, TRAINING._replace(counts_energy=False, limit_watts=NOT_SUPPORTED))
    gpus.run(0, job.pid, megabytes=NOT_SUPPORTED)
    values = node.values(job)
    assert 0 < values[ch.GPU_JOULES] <= 360 * job.age_s() and values[ch.GPU_MEMORY_BYTES] is None


def test_a_job_is_not_called_idle_while_a_process_outside_every_job_uses_a_gpu(node, gpus):
    """That is how a container looks that Docker's own daemon has started."""
    job = node.job()
    gpus.set(4, TRAINING)
    gpus.run(4, os.getpid())
    assert node.values(job) == {} and "GPU 4" in job.trouble


def test_a_job_is_not_called_idle_while_such_a_process_shares_another_jobs_gpu(node, gpus):
    job, other = node.job(), node.job()
    gpus.set(4, TRAINING)
    gpus.run(4, other.pid)
    assert node.values(job)[ch.GPUS] == 0
    gpus.run(4, os.getpid())
    assert node.values(job) == {} and "GPU 4" in job.trouble


def test_a_job_is_not_called_idle_by_a_driver_that_lists_no_gpu(node):
    node._read = list
    job = node.job()
    assert node.values(job) == {} and job.trouble == "the driver lists no GPU"


def test_a_gpu_off_the_bus_costs_only_its_jobs_channels_until_it_is_back(node, gpus):
    unlucky, other = node.job(), node.job()
    for index, job in enumerate((unlucky, other)):
        gpus.set(index, TRAINING)
        gpus.run(index, job.pid)
    before = node.values(unlucky)
    gpus.set(0, stand_in.OFF_THE_BUS)
    assert node.values(unlucky) == {} and node.monitor.trouble == "GPU 0: GPU is lost"
    assert node.values(other)[ch.GPU_CLOCK] > 0
    gpus.set(0, TRAINING)
    assert node.values(unlucky)[ch.GPU_CLOCK] > before[ch.GPU_CLOCK]


def test_a_call_that_hangs_makes_the_channels_missing_and_blocks_nobody(node, gpus, monkeypatch):
    job = node.job()
    assert node.values(job)
    gpus.set(0, stand_in.NO_ANSWER)
    monkeypatch.setattr(monitor, "PATIENCE_S", 0.05)
    until(lambda: job.values(job.age_s()) == {} and "does not answer" in str(node.monitor.trouble))
    node.job().close()
    monkeypatch.setattr(monitor, "PATIENCE_S", 600)
    gpus.set(0, IDLE)
    assert node.values(job)[ch.GPUS] == 0


def test_a_stuck_collective_is_busy_and_does_no_work(node, gpus):
    job = node.job()
    gpus.run(0, job.pid)
    gpus.set(0, stand_in.STUCK_COLLECTIVE)
    *_, before, after = (node.values(job) for _ in range(4))
    assert after[ch.GPU_WORKED_S] == before[ch.GPU_WORKED_S]
    assert after[ch.GPU_USED_S] > before[ch.GPU_USED_S]


def test_without_a_driver_the_bindings_are_not_imported():
    code = (
        "import sys, lastlap.daemon.node.service as s\n"
        "assert (s.GpuMonitor.start() is not None) == ('pynvml' in sys.modules)\n"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_daemon_reports_a_slurm_jobs_gpus_whatever_its_variables_say(folder, processes, gpus):
    settings = 'scan = "0.05s"\ncruise = "0s"\ngpus = true'
    env = os.environ | gpus.environment | {"SLURM_CONF": str(folder / "slurm.conf")}
    gpus.set(6, TRAINING)
    script = f"{gpus.claim(6)}; CUDA_VISIBLE_DEVICES=0,1,2 exec cat"
    with closing(Listener(folder, node=settings)) as controller:
        command = [sys.executable, "-m", "lastlap", "node", "--name", NODE, "--config"]
        processes.start([*command, controller.config], env=env)
        processes.stepd("7.batch", ["sh", "-c", script])
        seen = controller.until(lambda: [w for w in controller.windows() if last(w)[ch.GPU_CLOCK]])
    assert last(seen[0])[ch.GPUS] == 1
    assert controller.reports[0].gpus == ("NVIDIA Stand-in",) * 8
