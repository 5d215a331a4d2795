"""Saves finished runs as profiles, for training on the site's own jobs."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.machine import Machine
from lastlap.core.profile_files import SUFFIX, write_profile
from lastlap.core.profiles import Profile
from lastlap.core.series import Series
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.store.archive import Archive
from lastlap.forecast.trace import Trace

FOLDER = "profiles"
_FEWEST_DENSE = 2 * ch.WINDOW_SAMPLES


def profile_of(attempt: Attempt, archive: Archive) -> Profile | None:
    """The run as a profile, if its ending was sampled continuously."""
    nodes = attempt.node_readings.values()
    if len({readings.node for readings in nodes}) < len(nodes):
        # It left a node and came back, where its totals began again.
        return None
    series = tuple(_merged(readings, archive.samples(attempt, readings)) for readings in nodes)
    last = max(series, key=lambda one: one.ages_s[-1], default=None)
    if last is None or len(last.ages_s) <= _FEWEST_DENSE:
        return None
    if last.ages_s[-1] - last.ages_s[-1 - _FEWEST_DENSE] > 2 * _FEWEST_DENSE * ch.SAMPLE_PERIOD_S:
        return None
    size = dict(zip(last.channels, last.rows[-1], strict=True)).get(ch.INPUT_BYTES)
    machines = (readings.machine for readings in nodes)
    return Profile(
        app=attempt.app,
        input=f"{size:.0f} bytes" if size else "",
        user=attempt.job.user,
        duration_s=last.ages_s[-1],
        period_s=ch.SAMPLE_PERIOD_S,
        recorded_at=attempt.job.start,
        machine=next(filter(None, machines), Machine()),
        series=series,
        mica=attempt.mica,
        coverage=attempt.coverage,
    )


def collect(profile: Profile, state: Path, most: int) -> None:
    """Writes the profile, and removes its program's oldest beyond `most`."""
    folder = state / FOLDER / re.sub(r"[^A-Za-z0-9_]", "_", profile.app)[:60]
    write_profile(profile, folder)
    for path in sorted(folder.glob("*" + SUFFIX), key=lambda path: path.stat().st_mtime)[:-most]:
        path.unlink()


def _merged(readings: NodeReadings, samples: Iterable[Trace]) -> Series:
    traces = [readings.trace(), *(each for each in samples if each.channels == readings.channels)]
    ages_s = np.concatenate([trace.ages_s for trace in traces]).clip(min=0).round(4)
    ages_s, rows = np.unique(ages_s, return_index=True)
    values = np.concatenate([trace.values for trace in traces])[rows]
    return Trace(readings.channels, ages_s, values).series(readings.node)
