"""When bursts are taken, and what is said when there are none."""

import os
import platform
import signal
import subprocess
import time
from contextlib import closing

from lastlap.core import mica
from lastlap.daemon.node.mica import Bursts, ptrace
from tests.daemon.node.mica.programs import looping, x86_64_only

BODY = "imul rax, [rbx]; mov [rbx], rax; test r8, r8; jz again"


def hold_at(bursts, pid, age_s):
    """The job's age is ours to tell, so it stands still until the bursts due by then are in."""
    bursts.step([pid], age_s)
    while bursts._worker and bursts._worker.busy:
        time.sleep(0.01)
        bursts.step([pid], age_s)


@x86_64_only
def test_metrics_appear_when_the_sample_ends_and_nothing_is_left_running(tmp_path):
    with looping(tmp_path, BODY) as job, closing(Bursts(sample_s=60)) as bursts:
        before = os.listdir("/proc/self/fd")
        hold_at(bursts, job.pid, 19)
        assert bursts._asked == 0
        hold_at(bursts, job.pid, 28)
        assert (bursts.metrics(), bursts.absent) == ({}, None)
        bursts.step([job.pid], 60.1)
        assert set(bursts.metrics()) == {*mica.METRICS, mica.SAMPLED_UNTIL}
        assert bursts.metrics()[mica.SAMPLED_UNTIL] == 60.1
        assert len(os.listdir("/proc/self/fd")) <= len(before)


@x86_64_only
def test_the_whole_run_is_reported_beside_a_sample_that_stays_fixed(tmp_path):
    with closing(Bursts(whole_run=True)) as bursts:
        with looping(tmp_path, BODY) as job:
            hold_at(bursts, job.pid, 1.2)
        with looping(tmp_path, "inc rax") as job:
            hold_at(bursts, job.pid, 2.5)
        metrics = bursts.metrics()
    assert metrics[mica.MULTIPLY_SHARE] == 0.2
    assert metrics[mica.WHOLE_RUN + mica.MULTIPLY_SHARE] < 0.1


@x86_64_only
def test_a_refused_ptrace_is_the_reason_given(tmp_path):
    with looping(tmp_path, BODY) as job, closing(Bursts()) as bursts:
        ptrace.request(ptrace.SEIZE, job.pid)  # A thread can have only one tracer.
        hold_at(bursts, job.pid, 1.2)
        bursts.step([job.pid], 2.6)
    assert bursts.metrics() == {}
    assert "ptrace was refused" in bursts.absent


@x86_64_only
def test_a_sleeping_job_gives_no_metrics():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        job.stdin.write(b"x")
        job.stdout.read(1)
        bursts = Bursts()
        hold_at(bursts, job.pid, 1.2)
        bursts.step([job.pid], 2.6)
    assert "too little computing" in bursts.absent


@x86_64_only
def test_a_worker_that_gets_no_processor_time_is_the_reason_given(tmp_path):
    with looping(tmp_path, BODY) as job, closing(Bursts()) as bursts:
        hold_at(bursts, job.pid, 0.9)
        bursts._worker._process.send_signal(signal.SIGSTOP)
        bursts.step([job.pid], 2.0)
        bursts.step([job.pid], 2.6)
    assert "too busy" in bursts.absent


@x86_64_only
def test_a_job_first_seen_late_is_left_alone():
    bursts = Bursts()
    bursts.step([os.getpid()], 500)
    assert bursts.absent == "the job was not seen during its first 2.5 s"


def test_another_processor_is_the_reason_given(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    bursts = Bursts()
    bursts.step([os.getpid()], 1.5)
    assert "aarch64" in bursts.absent
    assert bursts.metrics() == {}
