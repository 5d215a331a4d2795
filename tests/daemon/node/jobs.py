"""Real processes that play the parts of jobs and of Slurm's step daemons."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from lastlap.daemon.node.procfs import proc
from tests.daemon.node.listener import until

NOBODY = 65534
#: A step that shows no SLURM_CONF goes by its node alone, so no Slurm on this host may share it.
NODE = f"test{os.getpid()}"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def python(code, *arguments):
    return [sys.executable, "-S", "-u", "-c", code, *map(str, arguments)]


class Processes:
    """Starts each command in a session of its own, and ends them all when closed."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, command, **options):
        options = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "cwd": self.folder,
        } | options
        options.setdefault("stderr", subprocess.DEVNULL)
        self._started.append(
            subprocess.Popen(command, start_new_session=True, bufsize=0, **options)
        )
        return self._started[-1]

    def stepd(self, step, command, node=NODE, conf=None, title_chars=None, **options):
        """A shell with the name, title and socket of a slurmstepd, running one task."""
        shell = self.folder / "slurmstepd"
        if not shell.exists():
            shutil.copy("/bin/sh", shell)
        with socket.socket(socket.AF_UNIX) as listening:
            # An abstract name needs no short path, and shows in /proc/net/unix like any other.
            job, _, name = step.partition(".")
            number = {"batch": 0xFFFFFFFB, "extern": 0xFFFFFFFC}.get(name, 0)
            listening.bind(f"\0{os.urandom(8).hex()}/{node}_{job}.{number}")
            stepd = self.start(
                [f"slurmstepd: [{step}]"[:title_chars], "-c", '"$@"; exit $?', "-", *command],
                executable=shell,
                pass_fds=[listening.fileno()],
                env=os.environ | {"SLURM_CONF": str(conf or self.folder / "slurm.conf")},
                **options,
            )
        # A new task has its parent's name until late in its exec.
        until(lambda: (pid := task_of(stepd)) and proc.stat(pid).comm != b"slurmstepd")
        return stepd

    def close(self):
        for process in self._started:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            with process:
                pass
        self._started.clear()


def in_user_namespace(command):
    """Root's namespace, as Slurm makes it. The command waits for `map_every_user`."""
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("cannot make namespaces here")
    return ["unshare", "-U", "sh", "-c", 'echo; read _; exec "$@"', "-", *command]


def map_every_user(process, pid):
    process.stdout.readline()
    try:
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{pid}/{name}").write_text("0 0 4294967295\n")
    except PermissionError:
        pytest.skip("this root has only some of the host's users")
    process.stdin.write(b"\n")


def task_of(process):
    return next(iter(proc.children(process.pid, process.pid)), None)


def await_rest(process):
    """What a process writes can be seen before the kernel has counted it, or moved its offset."""
    until(lambda: proc.read(f"/proc/{process.pid}/stat").rpartition(b") ")[2][:1] in b"SZ")


def await_end(*pids):
    until(lambda: not any((stat := proc.stat(pid)) and stat.alive for pid in pids))


def proceed(process):
    """Lets a process that waits for a line go on, until it has printed one and waits again."""
    process.stdin.write(b"\n")
    line = process.stdout.readline()
    await_rest(process)
    return line


def finish(process):
    """Closes its input and waits for its exit, leaving it a zombie."""
    process.stdin.close()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
