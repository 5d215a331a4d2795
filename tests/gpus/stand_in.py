"""Builds the stand-in for NVIDIA's library, and sets what its GPUs do.

Start a node daemon with `environment`, and put a job's process on a GPU with `run`, or from the
job's own script with `claim`. The `gpus` fixture gives eight idle ones.
"""

import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

NOT_SUPPORTED = -1
NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH = 4, 9, 15, 18


class Behaviour(NamedTuple):
    #: What every call returns; at -1 they do not return until the behaviour changes.
    status: int = 0
    percent: int = 0
    watts: float = 55
    swing_watts: float = 0
    limit_watts: float = 400
    counts_energy: bool = True
    mig_instances: int = NOT_SUPPORTED


IDLE = Behaviour()
TRAINING = Behaviour(percent=96, watts=310, swing_watts=50)
STUCK_COLLECTIVE = Behaviour(percent=100, watts=90)
MIG = Behaviour(mig_instances=2)
OFF_THE_BUS = Behaviour(status=GPU_IS_LOST)
NO_ANSWER = Behaviour(status=-1)


def build(folder, compiler="gcc"):
    library = Path(folder) / "libnvidia-ml.so.1"
    flags = ["-shared", "-fPIC", "-Wall", "-Werror"]
    subprocess.run([compiler, *flags, "-o", library, Path(__file__).parent / "nvml.c"], check=True)
    return library


class StandInGpus:
    """The GPUs of one node."""

    def __init__(self, library, folder, count=8):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        paths = filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
        self.environment = {"LD_LIBRARY_PATH": ":".join(paths), "NVML_STAND_IN": str(folder)}
        self._energy = {}
        for index in range(count):
            self.set(index, IDLE)
            self._pids(index).touch()
            self._pids(index).chmod(0o666)

    def set(self, index, behaviour):
        now = time.monotonic()
        joules, watts, since = self._energy.get(index, (1e6, 0, now))
        joules += max(watts, 0) * (now - since)
        self._energy[index] = (joules, behaviour.watts, now)
        counted = joules if behaviour.counts_energy else NOT_SUPPORTED
        self._write(index, *behaviour[:5], counted, now, behaviour.mig_instances)

    def set_driver(self, status):
        self._write("driver", status)

    def run(self, index, pid, megabytes=1024, percent=None, kind="C"):
        """`index` may be an instance, such as "0.1". `kind` is C, G for graphics, or M for MPS."""
        more = "" if percent is None else f"{percent} {kind}"
        with self._pids(index).open("a") as file:
            print(pid, megabytes, more, file=file)

    def claim(self, index):
        """A command by which a shell puts itself on that GPU."""
        return f"echo $$ >> {self._pids(index)}"

    def is_open_in(self, pid):
        """A GPU cannot be reset while this is so."""
        return self.folder.resolve() in map(Path.resolve, Path(f"/proc/{pid}/fd").iterdir())

    def _pids(self, index):
        return self.folder / f"{index}.pids"

    def _write(self, name, *values):
        (self.folder / "new").write_text(" ".join(map(str, values)))
        (self.folder / "new").replace(self.folder / str(name))
