"""Runs the rescue benchmark on the profiles that a site's controller has kept."""

from pathlib import Path
from typing import NamedTuple

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.errors import LastlapError
from lastlap.core.profile_files import profile_paths, read_profile
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import combiner_of
from lastlap.forecast.sources.table import opt_in_sources
from lastlap.training.held_out import held_out_runs
from lastlap.training.rescue import benchmark
from lastlap.training.rescue.benchmark import BenchmarkTerms, ReplayForecaster, Score

#: The newest so many, which keeps the report to about a minute.
MOST_RUNS = 200


class SiteBenchmark(NamedTuple):
    """The scores, over all programs and for each."""

    runs: int
    overall: Score
    apps: dict[str, Score]


def run_site_benchmark(folder: Path, policy: ExtendConfig) -> SiteBenchmark:
    """Pace and history learn without each run's fold; the trained sources take no part.

    The combiner is the shipped one, since a site's own may have been fitted on these very runs.
    """
    paths = sorted(profile_paths(folder), key=lambda path: path.stat().st_mtime)[-MOST_RUNS:]
    profiles = [p for p in map(read_profile, paths) if p.outcome == "completed"]
    if len(profiles) < 3:
        raise LastlapError(f"it needs three completed runs, and {folder} has {len(profiles)}")
    combiner = combiner_of(load_bundle(shipped_bundle_path()))
    runs = [run.using(combiner) for run in held_out_runs(profiles, "run")]
    terms = BenchmarkTerms(policy=policy)
    apps = benchmark.score_apps(runs, ReplayForecaster(opt_in_sources()), terms)
    return SiteBenchmark(len(profiles), benchmark.averaged(apps.values()), apps)
