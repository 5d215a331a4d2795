"""The rescue benchmark on recorded GPU training runs, and how often those are called hung.

Each completed run is replayed with the shipped bundle, knowing its user's other completed runs.
The last line is one JSON object.
"""

import argparse
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as amended

from benchmarks import gpu_runs
from lastlap.core import channels as ch
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.gpu_use import SHORTEST_PAUSE_S, gpu_use
from lastlap.forecast.trace import Trace
from lastlap.training.bootstrap import interval
from lastlap.training.folds import grouped
from lastlap.training.held_out import HeldOutRun, Recording, with_earlier_runs
from lastlap.training.rescue.benchmark import BenchmarkTerms, ReplayForecaster, averaged, score_apps
from lastlap.training.rescue.calibration import calibration

#: The moments of a run at which any forecast of a rest is counted.
SHARES = np.linspace(0.05, 0.95, 19)


@dataclass(frozen=True, eq=False)
class GpuRun(HeldOutRun):
    """One that its scheduler gave a GPU, if the GPU's channels are there to judge it by."""

    def inputs(self, age_s):
        inputs = super().inputs(age_s)
        gpus = int(ch.GPUS in inputs.evidence.whole.channels)
        return replace(inputs, evidence=replace(inputs.evidence, gpus=gpus))


def held_out(profiles, in_order=False):
    """`in_order`, a run knows only those that had ended when it began."""
    forecaster, runs = Forecaster.of(load_bundle(shipped_bundle_path())), []
    for own in grouped(map(Recording, profiles), lambda one: one.profile.user).values():
        for one in own:
            began = one.profile.recorded_at if in_order else math.inf
            ended = (each for each in own if _end(each.profile) <= began and each is not one)
            (run,) = with_earlier_runs([one], list(ended))
            runs.append(GpuRun(run.recording, run.earlier, run.history, forecaster))
    return runs


def _end(profile):
    return profile.recorded_at + profile.duration_s


def without_gpus(profile):
    trace = Trace.of(profile.series[0])
    names = tuple(name for name in trace.channels if name not in ch.GPU_CHANNELS)
    narrow = Trace(names, trace.ages_s, np.column_stack([*map(trace.column, names)]))
    return amended(profile, series=(narrow.series("job"),))


def without_output(profile):
    return amended(profile, progress=None)


def gpu_states(trace, since_s=0.0):
    """At every sample where the GPUs pause. Output is left out, which could only clear a run."""
    paused = trace.ages_s - trace.column(ch.GPU_WORKED_S) >= SHORTEST_PAUSE_S
    paused &= trace.ages_s >= since_s
    moments = (Evidence(app="", parts=(trace.until(s),), gpus=1) for s in trace.ages_s[paused])
    return {gpu_use(evidence).state for evidence in moments}


def ever_rests(run, forecast_at):
    return any(forecast_at(run, share * run.profile.duration_s).resting for share in SHARES)


def row(name, runs, forecast_at=None):
    forecast_at = forecast_at or ReplayForecaster(())
    apps = score_apps(runs, forecast_at, BenchmarkTerms())
    mean = averaged(apps.values())
    print(f"| {name} | {len(runs)} | {mean.kept:.2f} | {mean.waste:.2f} |", flush=True)
    return {"runs": len(runs), "kept": round(mean.kept, 3), "waste": round(mean.waste, 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with index.csv and each run's tables")
    folder = parser.parse_args().folder
    if not (folder / "index.csv").is_file():
        parser.error(f"{folder} has no index.csv; LASTLAP_DATA must name the folder of public data")
    listed = gpu_runs.completed_runs(folder)
    profiles = [gpu_runs.profile_of(folder, each) for each in listed]
    runs, forecast_at = held_out(profiles), ReplayForecaster(())

    print("| Runs | Number | Kept | Waste |\n|---|---|---|---|")
    by_app = grouped(runs, lambda run: run.profile.app)
    apps = {app: row(app, by_app[app], forecast_at) for app in sorted(by_app)}
    result = row("All", runs, forecast_at)
    stating = [run for run in runs if run.profile.tags]
    result["stated_total"] = row("Those that state a total", stating, forecast_at)
    result["in_order"] = row("All, knowing only earlier runs", held_out(profiles, in_order=True))
    silent = [*map(without_output, profiles)]
    for key, name, variant in (
        ("without_gpus", "All, without the GPU channels", map(without_gpus, profiles)),
        ("without_output", "All, without output", silent),
        ("without_either", "All, without either", map(without_gpus, silent)),
    ):
        result[key] = row(name, held_out(variant))

    traces = [gpu_runs.trace_of(folder, each) for each in listed]
    states = [*map(gpu_states, traces)]
    # The recorded power includes the host's other GPUs, and so may pass for high when it is low.
    flat = [gpu_states(gpu_runs.trace_of(folder, each, math.inf)) for each in listed]
    called = {
        "hung": ["hung" in seen for seen in states],
        "hung_if_any_power_were_low": ["hung" in seen for seen in flat],
        "gpus_idle": ["idle" in seen for seen in states],
        "gpus_idle_late": ["idle" in gpu_states(each, each.ages_s[-1] / 3) for each in traces],
        "resting": [ever_rests(run, forecast_at) for run in runs],
    }
    for key, verdicts in called.items():
        print(f"Ever called {key.replace('_', ' ')}: {sum(verdicts)} of {len(verdicts)}")
        result[key] = round(float(np.mean(verdicts)), 4)
    for key in ("kept", "waste"):
        result[f"{key}_interval"] = interval([score[key] for score in apps.values()], 0)
    print(json.dumps(result | {"coverage": calibration(runs, forecast_at).coverage, "apps": apps}))


if __name__ == "__main__":
    main()
