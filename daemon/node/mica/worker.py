"""The process that takes bursts: one reply for each request, until its input closes.

Being apart from the daemon, it cannot delay a reading, and the stops that it causes are reported
to it and never to a parent that waits for the job.
"""

import os
import random
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from itertools import islice
from select import PIPE_BUF

from lastlap.core.wire.stream import Receiver, send
from lastlap.daemon.node.mica import snapshot
from lastlap.daemon.node.mica.counts import BURST_INSTRUCTIONS, BurstCounts
from lastlap.daemon.node.mica.decoding import decode
from lastlap.daemon.node.mica.measuring import measure
from lastlap.daemon.node.mica.sandbox import Sandbox
from lastlap.daemon.node.procfs import proc

#: A burst that a system call or a fault ends sooner than this says too little.
_FEWEST_INSTRUCTIONS = 100
_MOST_THREADS_TRIED = 256


def burst(sandbox: Sandbox, pids: Sequence[int], uid: int, cpus: set[int]) -> BurstCounts:
    """Steps on from one running thread, chosen at random. Empty if none gave a burst."""
    tids = [tid for pid in pids for tid in proc.threads(pid)]
    for tid in random.sample(tids, min(len(tids), _MOST_THREADS_TRIED)):
        cpu = snapshot.running_on(tid)
        if cpu is not None and snapshot.is_open_to(tid, uid):
            break
    else:
        return BurstCounts()
    try:
        taken = snapshot.take(tid)
    except (ProcessLookupError, ChildProcessError):
        return BurstCounts()
    # It may have run a setuid program since it was chosen.
    if taken is None or not snapshot.is_open_to(tid, uid):
        return BurstCounts()
    # Tracer and copy take turns, which is ten times as fast on one processor as on two.
    beside = {random.choice(sorted(cpus - {cpu} or cpus))}
    with suppress(OSError):
        os.sched_setaffinity(0, beside)
        os.sched_setaffinity(sandbox.pid, beside)
    states = list(islice(sandbox.run(taken), BURST_INSTRUCTIONS))
    if len(states) < _FEWEST_INSTRUCTIONS or not snapshot.is_open_to(tid, uid):
        return BurstCounts()
    return measure([(decode(sandbox.code_at(state.rip), state.rip), state) for state in states])


def serve() -> None:
    cpus = os.sched_getaffinity(0)
    with closing(Sandbox()) as sandbox:
        for count, pids, uid in Receiver(sys.stdin.fileno(), PIPE_BUF):
            counts, problem = BurstCounts(), None
            for _ in range(count):
                try:
                    counts.add(burst(sandbox, pids, uid, cpus))
                except PermissionError:
                    problem = "ptrace was refused (by Yama, a container's profile or a debugger)"
            _reply(counts, problem)


def _reply(counts: BurstCounts, problem: str | None) -> None:
    send(sys.stdout.fileno(), {"counts": asdict(counts), "problem": problem})


if __name__ == "__main__":
    try:
        serve()
    except OSError as error:
        _reply(BurstCounts(), f"ptrace cannot step a copy here: {error.strerror or error}")
    # The daemon waits for this exit, and tearing the interpreter down would take longer.
    os._exit(0)
