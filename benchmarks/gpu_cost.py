"""What watching eight GPUs adds to a cruising node daemon, on the stand-in for NVIDIA's library.

Two daemons watch the same eight jobs at the same time, and only one of them reads the GPUs.
"""

import compileall
import os
import tempfile
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from benchmarks.meters import memory_mb
from benchmarks.node import CRUISING_AGE_S, JOB, daemon, shares
from lastlap.core.channels import GPU_CLOCK
from tests.daemon.node.jobs import Processes, python, task_of
from tests.daemon.node.listener import last
from tests.gpus import stand_in

SECONDS = 120


def main():
    # pip does this as it installs. Compiling the bindings in the daemon would take 15 MB more.
    compileall.compile_file(find_spec("pynvml").origin, quiet=1)
    with tempfile.TemporaryDirectory() as name, closing(Processes(Path(name))) as processes:
        Path(name, "input").write_text(os.urandom(100_000).hex())
        gpus = stand_in.StandInGpus(stand_in.build(name), Path(name, "gpus"))
        os.environ.update(gpus.environment)
        for number in range(8):
            job = processes.stepd(f"{number}.batch", python(JOB, 0.01), node="eight")
            gpus.set(number, stand_in.TRAINING)
            gpus.run(number, task_of(job))
        time.sleep(CRUISING_AGE_S)
        with (
            daemon(processes, "eight", "gpus = false") as (plain, _),
            daemon(processes, "eight", "gpus = true") as (reading, controller),
        ):
            time.sleep(10)
            without, with_gpus = shares([plain.pid, reading.pid], SECONDS)
            controller.listen()
            seen = {window.key for window in controller.windows() if last(window)[GPU_CLOCK]}
            added_mb = memory_mb(reading.pid) - memory_mb(plain.pid)
            print(
                f"watching {len(seen)} jobs' GPUs adds {with_gpus - without:.3%} of a core "
                f"({with_gpus:.3%} against {without:.3%}) and {added_mb:.1f} MB"
            )


if __name__ == "__main__":
    main()
