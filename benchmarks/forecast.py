"""CPU time of one whole forecast in the controller, from stored readings to the stored answer."""

import argparse
import time
from pathlib import Path

from benchmarks.controller import prepared
from benchmarks.load import Hook
from lastlap.core.config import load_config
from lastlap.daemon.controller.dispatch import Dispatcher
from lastlap.daemon.controller.store.database import open_database

NODES, JOBS, TRIALS = 2000, 1000, 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the state between runs")
    with prepared(NODES, parser.parse_args().keep) as (folder, cluster):
        config, now = load_config(folder / "lastlap.toml"), cluster.epoch
        with open_database(config.state) as db:
            dispatcher = Dispatcher(config, db, lambda *_: None)
            hook = Hook(cluster, lambda request, _: dispatcher.answer(request, now))
            hook.tell(now)
            while not dispatcher.history.is_current:
                dispatcher.history.catch_up(now)
            # No job is asked about twice, since it would get its stored forecast.
            half = len(cluster.slots) // 2
            orders = {
                "each of another program than the last": cluster.slots[:half],
                "program by program": sorted(cluster.slots[half:], key=lambda slot: slot.app),
            }
            for order, slots in orders.items():
                spent_ms = []
                for at in range(0, TRIALS * JOBS, JOBS):
                    began = time.process_time()
                    list(hook.forecasts(hook.attempts(slots[at : at + JOBS])))
                    spent_ms.append(1000 * (time.process_time() - began) / JOBS)
                print(f"{order:40}{min(spent_ms):.1f} ms (slowest trial {max(spent_ms):.1f})")


if __name__ == "__main__":
    main()
