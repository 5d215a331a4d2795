"""What checking every running job for notices costs the controller, in CPU time."""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.controller import NODES_PER_MODEL, prepare
from benchmarks.load import Cluster
from lastlap.core.config import load_config
from lastlap.core.overruns import CHECKS
from lastlap.daemon.controller.dispatch import Dispatcher
from lastlap.daemon.controller.notices import checks
from lastlap.daemon.controller.store.database import open_database

STEPS = 100


def cpu_s_of_steps(dispatcher, now):
    began = time.process_time()
    for _ in range(STEPS):
        dispatcher.notice_checks.step(now)
    return time.process_time() - began


def main(nodes):
    now = time.time()
    cluster = Cluster(nodes, max(nodes // NODES_PER_MODEL, 1), now)
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), cluster, now)
        config = load_config(Path(folder, "lastlap.toml"))
        with open_database(config.state) as db:
            dispatcher = Dispatcher(config, db, lambda *_: None)
            running = [attempt for attempt in dispatcher.attempts if attempt.windows]
            busy_s = cpu_s_of_steps(dispatcher, now)
            checked = sum(dispatcher.forecasts.log(attempt).windows > 0 for attempt in running)
            # The same looks, with no job ever found to be due.
            is_due = checks.NoticeChecks._is_due
            with mock.patch.object(checks.NoticeChecks, "_is_due", lambda *a: is_due(*a) and False):
                look_s = cpu_s_of_steps(dispatcher, now) / STEPS / checks.LOOKS_AT_ONCE
    # A job that runs to its limit has every check, so this is the most.
    per_s = sum(len(CHECKS) / attempt.job.limit_s for attempt in running)
    looks_per_s = min(checks.LOOKS_AT_ONCE, len(running)) / checks.STEP_S
    limits_s = sorted(attempt.job.limit_s for attempt in running)
    print(f"{len(running):,} running jobs, median limit {limits_s[len(running) // 2] / 3600:.1f} h")
    print(f"A look: {1e6 * look_s:.0f} us, at each job every {len(running) / looks_per_s:.0f} s")
    print(f"A check: {1e3 * busy_s / checked:.1f} ms, {per_s:.1f} a second")
    print(f"Share of a core: {looks_per_s * look_s + per_s * busy_s / checked:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    main(parser.parse_args().nodes)
