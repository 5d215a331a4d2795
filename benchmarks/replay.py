"""Times the import of a million accounting rows into a real controller, and replays of Curie.

Usage: replay.py [import] [replay]. The replays need the public logs in $LASTLAP_DATA/swf.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

ROWS = 1_000_000
LASTLAP = [sys.executable, "-m", "lastlap"]


def measured(*arguments):
    """Runs the command, and returns its JSON with a line on its time and memory."""
    began = time.monotonic()
    with subprocess.Popen(
        [*LASTLAP, *map(str, arguments), "--json"], stdout=subprocess.PIPE
    ) as run:
        output = run.stdout.read()
        cost = reaped(run)
    if run.returncode:
        sys.exit(f"lastlap {arguments[0]} failed")
    return json.loads(output), f"{time.monotonic() - began:.1f} s, {cost}"


def reaped(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU-s, {usage.ru_maxrss / 1024:.0f} MB"


def write_accounting(path):
    """Every row is a job, which costs more than the steps that fill a real log."""
    draw = random.Random(1)
    with path.open("w") as file:
        file.write("JobID|JobIDRaw|User|Account|Partition|State|Submit|Start|End|Elapsed|")
        file.write("Timelimit|AllocCPUS|JobName\n")
        submit = time.time() // 1 - 20 * ROWS - 86400
        for job in range(1, ROWS + 1):
            submit += 20
            start, ran = submit + draw.randrange(3600), draw.randrange(1, 7200)
            times = (datetime.fromtimestamp(t, UTC) for t in (submit, start, start + ran))
            user = draw.randrange(2000)
            file.write(
                f"{job}|{job}|u{user}|a{user % 90}|batch|COMPLETED|"
                + "|".join(each.isoformat()[:19] for each in times)
                + f"|{ran // 3600:02}:{ran // 60 % 60:02}:{ran % 60:02}|0{2 + user % 8}:00:00|"
                f"{1 << draw.randrange(8)}|run{draw.randrange(99)}\n"
            )


def time_import():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_accounting(folder / "sacct.txt")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            listen = f"127.0.0.1:{probe.getsockname()[1]}"
        site = [folder / "site", "--scheduler", "slurm", "--listen", listen]
        subprocess.run([*LASTLAP, "init", *site], check=True, stdout=subprocess.DEVNULL)
        config = ["--config", folder / "site/lastlap.toml"]
        controller = subprocess.Popen([*LASTLAP, "controller", *config], stderr=subprocess.PIPE)
        try:
            controller.stderr.readline()
            result, cost = measured("history", "import", folder / "sacct.txt", *config)
        finally:
            controller.terminate()
            served = reaped(controller)
    print(f"import of {result['added']:,} jobs: {cost}; the controller: {served}")


def time_replays():
    folder = os.environ.get("LASTLAP_DATA")
    curie = next(Path(folder, "swf").glob("CEA-Curie*"), None) if folder else None
    if curie is None:
        print("replay: skipped, as LASTLAP_DATA does not lead to the Curie log")
        return
    for predictor in ("requested", "lastlap"):
        result, cost = measured("replay", curie, "--predictor", predictor, "--procs", 80_640)
        print(
            f"replay of {result['jobs']:,} jobs with {predictor}: {cost}; "
            f"slowdown {result['mean_bounded_slowdown']:.2f}, mean wait "
            f"{result['mean_wait_s']:.0f} s, longest {result['max_wait_s'] / 86400:.1f} days",
            flush=True,
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("import", "replay"):
        {"import": time_import, "replay": time_replays}[part]()
