"""Bursts leave the job as it was, whatever becomes of the tracer."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lastlap.daemon.node.mica import snapshot
from tests.daemon.node.jobs import NOBODY, await_end, needs_root, python
from tests.daemon.node.mica import programs
from tests.daemon.node.mica.programs import answer, ask, counts_of, looping, start_worker

pytestmark = programs.x86_64_only

# Until SIGTERM, it checks its own arithmetic and that each signal it raises arrives exactly once.
SELF_CHECKING = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static volatile long caught, done, start = 1;
static void count(int number) { caught++; }
static void finish(int number) { done = 1; }
static double work(void) {
    double x = start;
    for (int i = 0; i < 400; i++) x = x * 1.0001 + i;
    return x;
}
int main(void) {
    long raised = 0, wrong = 0;
    double first = work();
    signal(SIGUSR1, count), signal(SIGTERM, finish);
    puts("ready"), fflush(stdout);
    for (; !done; raised++) wrong += work() != first, raise(SIGUSR1);
    printf("%.3f wrong %ld lost %ld\n", first, wrong, raised - caught);
    return 42;
}
"""


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def copy_of(worker):
    return int(Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text())


def outcome(program, disturb):
    with subprocess.Popen([program], stdout=subprocess.PIPE, text=True) as job:
        try:
            job.stdout.readline()
            disturb(job.pid)
            job.terminate()
            return job.communicate(timeout=120)[0], job.returncode
        finally:
            job.kill()


def test_killing_the_tracer_at_random_moments_leaves_output_and_status_unchanged(tmp_path):
    program = programs.build(tmp_path, "job.c", SELF_CHECKING, "-O1")
    chance = random.Random(1)

    def kill_tracers(pid):
        for attempt in range(16):
            with start_worker() as worker:
                ask(worker, 1, pid)
                answer(worker)
                copy = copy_of(worker)
                ask(worker, 10**6, pid)
                # The job is held for so short a time that chance alone would seldom hit it.
                deadline = time.monotonic() + chance.uniform(0, 0.1)
                while time.monotonic() < deadline:
                    if attempt % 2 and status(pid)["TracerPid"] != ["0"]:
                        break
                worker.kill()
            await_end(copy)
            assert status(pid)["TracerPid"] == ["0"]

    undisturbed = outcome(program, lambda pid: None)
    assert undisturbed[0].endswith("wrong 0 lost 0\n")
    assert outcome(program, kill_tracers) == undisturbed == (undisturbed[0], 42)


def test_no_signal_is_lost_or_doubled_by_many_stops(tmp_path):
    def stop_often(pid):
        assert any([snapshot.take(pid) for _ in range(300)])  # noqa: C419

    output, code = outcome(programs.build(tmp_path, "job.c", SELF_CHECKING, "-O1"), stop_often)
    assert (output.split()[1:], code) == (["wrong", "0", "lost", "0"], 42)


def test_the_copy_has_no_privileges_and_no_files(tmp_path):
    with looping(tmp_path, "inc rax") as job, start_worker() as worker:
        ask(worker, 1, job.pid)
        assert answer(worker).bursts == 1
        copy = status(copy_of(worker))
        assert os.listdir(f"/proc/{copy_of(worker)}/fd") == []
    assert "0" not in copy["Uid"]
    assert int(copy["CapEff"][0], 16) == int(copy["CapPrm"][0], 16) == 0
    assert (copy["NoNewPrivs"], copy["Seccomp"]) == (["1"], ["2"])


def test_bursts_work_where_no_page_may_be_both_written_and_run(tmp_path):
    # PR_SET_MDWE, as systemd sets it for MemoryDenyWriteExecute.
    deny = "import ctypes, os, sys; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) and sys.exit(1)"
    if subprocess.run(python(deny)).returncode:
        pytest.skip("this kernel is older than Linux 6.3")
    launcher = python(f"{deny}; os.execv(sys.argv[1], sys.argv[1:])")
    # Its second page of code is read as data before it is run.
    body = "mov rax, [rip + 1f]; mov [rbx], rax; jmp 1f; .skip 8192; 1:"
    with looping(tmp_path, body) as job, start_worker(*launcher) as worker:
        ask(worker, 8, job.pid)
        assert answer(worker).bursts == 8


@needs_root
@pytest.mark.parametrize(
    ("user", "dumpable", "bursts"), [(NOBODY, 1, 1), (NOBODY, 0, 0), (0, 1, 0)]
)
def test_root_steps_only_what_the_jobs_owner_could_trace(tmp_path, user, dumpable, bursts):
    """As a setuid helper in a job is, the process is another user's or is not dumpable."""
    source = f"""
#include <sys/prctl.h>
#include <unistd.h>
int main(void) {{
    setuid({user}), prctl(PR_SET_DUMPABLE, {dumpable}), write(1, "!", 1);
    for (;;);
}}"""
    program = programs.build(tmp_path, "job.c", source)
    with subprocess.Popen([program], stdout=subprocess.PIPE) as job, start_worker() as worker:
        try:
            job.stdout.read(1)
            ask(worker, 3, job.pid, uid=NOBODY)
            assert min(1, answer(worker).bursts) == bursts
        finally:
            job.kill()


def test_a_burst_ends_at_a_system_call_without_making_it(tmp_path):
    # The call is one that the filter allows; made in the copy, it would not end the burst.
    unmap = "mov eax, 11; mov edi, 0x10000; mov esi, 4096; syscall"
    with looping(tmp_path, f"mov edx, 200; 1: dec edx; jnz 1b; {unmap}") as job:
        counts = counts_of(job.pid, 5)
    assert counts.trials["multiply-share"] <= 405 * counts.bursts


def test_what_the_copy_stores_never_reaches_the_job(tmp_path):
    # The loop leaves as soon as its count in memory differs from its count in a register.
    body = "inc qword ptr [rbx]; inc rcx; cmp rcx, [rbx]; je again; mov eax, 60; syscall"
    with looping(tmp_path, body) as job, start_worker() as worker:
        ask(worker, 20, job.pid)
        answer(worker)
        assert job.poll() is None


def test_a_waiting_parent_sees_no_stop_and_a_stopped_job_stays_stopped(tmp_path):
    with looping(tmp_path, "inc rax") as job:
        counts_of(job.pid, 3)
        assert os.waitpid(job.pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED) == (0, 0)
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        with start_worker() as worker:
            ask(worker, 3, job.pid)
            assert answer(worker).bursts == 0
        assert status(job.pid)["State"][0] == "T"
