"""Builds and starts the small programs that bursts are tested on."""

import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import pytest

from lastlap.core.wire.stream import Receiver, send
from lastlap.daemon.node.mica.counts import BurstCounts
from tests import needs

x86_64_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="bursts need x86-64")

_LOOP = """
.intel_syntax noprefix
.globl _start
.lcomm data, 1 << 24
_start:
    mov eax, 1; mov edi, 1; lea rsi, [rip + data]; mov edx, 1; syscall
    lea rbx, [rip + data]; xor ecx, ecx; mov r8d, 1
again:
    {body}
    jmp again
"""


def build(folder, name, source, *flags):
    path = folder / name
    path.write_text(source)
    subprocess.run([needs.program("gcc"), *flags, path, "-o", folder / "program"], check=True)
    return folder / "program"


def build_loop(folder, body):
    """It runs `body` for ever, with rbx at 16 MiB of zeros, rcx at 0 and r8 at 1 to begin with."""
    return build(folder, "loop.s", _LOOP.format(body=body), "-nostdlib", "-static")


@contextmanager
def looping(folder, body):
    program = build_loop(folder, body)
    with subprocess.Popen([program], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.read(1)
            yield job
        finally:
            job.kill()


def start_worker(*launcher):
    command = [*launcher, sys.executable, "-m", "lastlap.daemon.node.mica.worker"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def ask(worker, count, pid, uid=None):
    uid = os.geteuid() if uid is None else uid
    send(worker.stdin.fileno(), [count, [pid], uid])


def answer(worker):
    reply = Receiver(worker.stdout.fileno(), 4096).receive()
    assert reply["problem"] is None
    return BurstCounts(**reply["counts"])


def counts_of(pid, count):
    """At least `count` bursts from the real worker, however busy the machine is."""
    counts = BurstCounts()
    with start_worker() as worker:
        while counts.bursts < count:
            ask(worker, count - counts.bursts, pid)
            counts.add(answer(worker))
    return counts
