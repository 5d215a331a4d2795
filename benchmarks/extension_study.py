"""Extensions on the public logs, with the settings that `init` writes, as a Markdown table."""

import argparse
import sys
from pathlib import Path

from lastlap.training.accounting.log import Log
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import workload

#: Where each is under the folder, and its cores unless its header has them.
LOGS = {
    "KTH": ("swf/KTH*", None),
    "SDSC-SP2": ("swf/SDSC-SP2*", None),
    "CTC": ("swf/CTC*", None),
    "Mira": ("accounting/mira*", 786_432),
    "Curie": ("swf/CEA-Curie*", None),
}
HEADER = (
    "Log",
    "Flat grace: saved",
    "Wait",
    "Perfect: saved",
    "Wait",
    "Realistic: saved",
    "Of perfect",
    "Wait",
    "Waste, of flat's",
    "Saved, chains apart",
)


def load(folder, name):
    pattern, cores = LOGS[name]
    path = next(folder.glob(pattern), None)
    if path is None:
        sys.exit(f"{folder} has no {pattern}; set LASTLAP_DATA (see docs/results/replay.md)")
    log = Log([path])
    jobs = list(log.distinct_jobs(lambda _: None))
    return workload(jobs, cores or log.problems.cores, marks_timeouts=log.problems.format != "swf")


def cells(work, **choices):
    none, flat, oracle, forecast = (
        replay(work, Scenario(extend=extend, **choices))
        for extend in ("none", "flat", "oracle", "forecast")
    )

    def saved(figures):
        return f"{figures.saved_core_hours / figures.at_limit_core_hours:.1%}"

    def wait(figures):
        return f"{figures.mean_wait_s / none.mean_wait_s:.2f}"

    apart = (forecast.saved_core_hours - forecast.chained_saved_core_hours) / (
        forecast.at_limit_core_hours - forecast.chained_core_hours
    )
    return (
        *(saved(flat), wait(flat), saved(oracle), wait(oracle), saved(forecast)),
        f"{forecast.saved_core_hours / oracle.saved_core_hours:.0%}",
        wait(forecast),
        f"{forecast.wasted_core_hours / flat.wasted_core_hours:.0%}",
        f"{apart:.1%}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds swf/ and accounting/")
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--plan-depth", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| " + " | ".join(HEADER) + " |\n" + "|---" * len(HEADER) + "|")
    for name in options.logs:
        row = cells(load(options.folder, name), plan_depth=options.plan_depth, seed=options.seed)
        print("| " + " | ".join((name, *row)) + " |", flush=True)


if __name__ == "__main__":
    main()
