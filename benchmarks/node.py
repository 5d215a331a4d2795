"""What the node daemon costs: the real `lastlap node`, finding jobs as it would under Slurm."""

import argparse
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.meters import cpu_s, memory_mb
from lastlap.daemon.node.inspection.progress import YOUNG_S
from tests.daemon.node.jobs import Processes, proceed, python, task_of
from tests.daemon.node.listener import Listener

#: Reads an input, writes a log, and computes for the share of the time that it is given.
JOB = """
import os, sys, time, zlib
busy, data, log = float(sys.argv[1]), open("input", "rb"), open(f"{os.getpid()}.log", "w", 1)
for step in range(10**6):
    end = time.monotonic() + 0.2 * busy
    while time.monotonic() < end:
        zlib.compress(os.pread(data.fileno(), 20_000, 0))
    print(f"step {step}/1000000", file=log)
    time.sleep(0.2 * (1 - busy))
"""
#: Prints a header, and then a hundred lines a second: far more than one look reads.
TALKATIVE = """
import os, time
log = open(f"{os.getpid()}.log", "w", 1)
print("LAMMPS (2 Aug 2023)\\nrun 100000000\\n   Step Temp E_pair TotEng Press", file=log)
for step in range(0, 10**8, 20):
    log.write("".join(f"{step + n:8} 1.{n}312 -4.7{n}51 -2.28{n} 5.{n}17\\n" for n in range(20)))
    time.sleep(0.2)
"""
READING = "progress = true\nprogress_inputs = true"
#: For each line that it reads, does the same work and prints how long that took.
TIMED = """
import sys, time, zlib
data = open("input", "rb").read()
for _ in sys.stdin:
    began = time.perf_counter()
    for _ in range(12):
        bytearray(8 << 20), zlib.compress(data)
    print(time.perf_counter() - began)
"""
#: Holds 4,000 threads and 4,000 files, prints a line without end, and keeps starting programs
#: with long lists of arguments.
HEAVY = """
import os, resource, subprocess, threading, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
threading.stack_size(1 << 16)
names = [f"part{n}" for n in range(4000)]
for name in names:
    threading.Thread(target=time.sleep, args=[999]).start()
log, parts = open("line", "w"), [os.open(name, os.O_WRONLY | os.O_CREAT) for name in names]
print()
while True:
    print("9" * 100_000, end="", file=log, flush=True)
    subprocess.run(["sh", "-c", "sleep 0.2", *names])
"""
#: By this age a job has slowed to one window every 30 s.
CRUISING_AGE_S = 120
EVENTS = "task-clock,cpu-clock,page-faults,minor-faults,major-faults,context-switches"


@contextmanager
def daemon(processes, node, settings):
    """Runs `lastlap node` against a listener, from its first heartbeat on."""
    folder = Path(tempfile.mkdtemp(dir=processes.folder))
    with closing(Listener(folder, node=f"sample_share = 0.0\n{settings}")) as controller:
        command = [sys.executable, "-m", "lastlap", "node", "--name", node, "--config"]
        env = os.environ | {"SLURM_CONF": str(processes.folder / "slurm.conf")}
        process = processes.start([*command, controller.config], env=env)
        controller.until(lambda: controller.reports)
        try:
            yield process, controller
        finally:
            process.terminate()
            process.wait()


def shares(pids, seconds):
    """The share of one core that each process takes."""
    before = [cpu_s(pid) for pid in pids]
    time.sleep(seconds)
    return [(cpu_s(pid) - spent) / seconds for pid, spent in zip(pids, before, strict=True)]


def cruising(processes, started, seconds, node="eight", settings=""):
    time.sleep(max(0, started + CRUISING_AGE_S - time.monotonic()))
    with daemon(processes, node, settings) as (process, controller):
        controller.until(lambda: len(controller.windows()) >= 8)
        time.sleep(5)
        [share] = shares([process.pid], seconds)
        controller.listen()
        windows = len(controller.windows()) - 8
        counted = len({window.key for window in controller.windows() if window.belief})
        print(
            f"cruising over {node} jobs: {share:.3%} of a core, {memory_mb(process.pid):.1f} MB "
            f"at its peak ({windows} windows in {seconds} s; {counted} jobs with a step count)"
        )


def continuous(processes, job, started, seconds):
    """`job` waits for a line before it computes. Near a decision a job is no longer young."""
    time.sleep(max(0, started + YOUNG_S - time.monotonic()))
    job.stdin.write(b"\n")
    with ExitStack() as stack:
        pids = {}
        for name, settings in {"lastlap": "", "lastlap with progress": READING}.items():
            process, _ = stack.enter_context(daemon(processes, "one", f'cruise = "0s"\n{settings}'))
            pids[name] = process.pid
        if shutil.which("perf"):
            command = ["perf", "stat", "-I", "200", "-x,", "-e", EVENTS, "-p", str(task_of(job))]
            perf = processes.start(command, stdout=subprocess.DEVNULL)
            stack.callback(perf.kill)
            pids["perf stat -I 200"] = perf.pid
        time.sleep(5)
        for (name, pid), share in zip(pids.items(), shares(pids.values(), seconds), strict=True):
            print(f"one job, continuously, {name}: {share:.3%} of a core, {memory_mb(pid):.1f} MB")
    os.killpg(job.pid, 9)


def heavy(processes, seconds):
    job = processes.stepd("25.batch", python(HEAVY), node="heavy")
    job.stdout.readline()
    with daemon(processes, "heavy", f'cruise = "0s"\n{READING}') as (process, controller):
        controller.until(controller.windows)
        [share] = shares([process.pid], seconds)
        controller.listen()
        windows = len(controller.windows()) - 1
        print(
            f"a job with 4,000 threads and files: {share:.1%} of a core, "
            f"{memory_mb(process.pid):.1f} MB ({windows} windows in {seconds} s)"
        )
    os.killpg(job.pid, 9)


def slow_down(processes, seconds):
    """Two like jobs take turns, and only one is watched. Halfway they swap parts."""
    jobs = {node: processes.stepd("30.batch", python(TIMED), node=node) for node in ("a", "b")}
    halves = []
    for watched, plain in ("ab", "ba"):
        with daemon(processes, watched, 'cruise = "0s"') as (_, controller):
            controller.until(controller.windows)
            ratios, end = [], time.monotonic() + seconds / 2
            while time.monotonic() < end:
                order = (watched, plain, plain, watched)
                first, second, third, fourth = (float(proceed(jobs[node])) for node in order)
                ratios.append(math.log((first + fourth) / (second + third)))
            halves.append(ratios)
    mean = statistics.fmean(map(statistics.fmean, halves))
    error = math.hypot(*(statistics.stdev(r) / math.sqrt(len(r)) for r in halves)) / 2
    print(
        f"slow-down of a job sampled continuously: {math.expm1(mean):+.2%} "
        f"+- {2 * error:.2%} (two standard errors, {sum(map(len, halves))} comparisons)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=["continuous", "heavy", "slow-down", "cruising", "talkative"]
    )
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name, closing(Processes(Path(name))) as processes:
        Path(name, "input").write_text(os.urandom(100_000).hex())
        os.environ["SLURM_JOB_NUM_NODES"] = "1"
        started = time.monotonic()
        if only in (None, "cruising"):
            for number in range(8):
                processes.stepd(f"{number}.batch", python(JOB, 0.01), node="eight")
        if only in (None, "talkative"):
            Path(name, "in.melt").write_text("run 100000000\n")
            for number in range(10, 18):
                command = python(TALKATIVE, "-in", "in.melt")
                processes.stepd(f"{number}.batch", command, node="eight-talkative")
        if only in (None, "continuous"):
            job = processes.stepd("20.batch", python("input()" + JOB, 1), node="one")
            continuous(processes, job, time.monotonic(), 30)
        if only in (None, "heavy"):
            heavy(processes, 45)
        if only in (None, "slow-down"):
            slow_down(processes, 60)
        if only in (None, "cruising"):
            cruising(processes, started, 60)
        if only in (None, "talkative"):
            cruising(processes, started, 90, "eight-talkative", READING)


if __name__ == "__main__":
    main()
