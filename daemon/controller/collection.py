"""Saves finished runs as profiles, for training on the site's own jobs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from lastlap.core import channels as ch
from lastlap.core.machine import Machine
from lastlap.core.profile_files import SUFFIX, write_profile
from lastlap.core.profiles import Profile
from lastlap.core.series import Row, Series
from lastlap.daemon.controller.archive import StoredWindow
from lastlap.daemon.controller.attempts import Attempt

FOLDER = "profiles"
_FEWEST_DENSE = 2 * ch.WINDOW_SAMPLES


def profile_of(attempt: Attempt, windows: Iterable[StoredWindow]) -> Profile | None:
    """The run as a profile, if its ending was sampled continuously."""
    by_node: defaultdict[str, dict[float, Row]] = defaultdict(dict)
    names: dict[str, tuple[str, ...]] = {}
    coverage: dict[str, float] = {}
    for stored in windows:
        window = stored.window
        channels = names.setdefault(stored.node, window.channels)
        coverage = window.coverage or coverage
        for age_s, row in zip(window.ages_s, window.rows, strict=True):
            values = dict(zip(window.channels, row, strict=True))
            by_node[stored.node][round(max(age_s + stored.offset_s, 0.0), 4)] = tuple(
                None if name in window.partial else values.get(name) for name in channels
            )
    series = tuple(
        Series(node, names[node], tuple(sorted(rows)), tuple(rows[age] for age in sorted(rows)))
        for node, rows in by_node.items()
    )
    last = max(series, key=lambda one: one.ages_s[-1], default=None)
    if last is None or len(last.ages_s) <= _FEWEST_DENSE:
        return None
    if last.ages_s[-1] - last.ages_s[-1 - _FEWEST_DENSE] > 2 * _FEWEST_DENSE * ch.SAMPLE_PERIOD_S:
        return None
    size = dict(zip(last.channels, last.rows[-1], strict=True)).get(ch.INPUT_BYTES)
    machines = (part.machine for part in attempt.parts.values())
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
        coverage=coverage,
    )


def collect(profile: Profile, state: Path, most: int) -> None:
    """Writes the profile, and removes its application's oldest beyond `most`."""
    folder = state / FOLDER / re.sub(r"[^A-Za-z0-9_]", "_", profile.app)[:60]
    write_profile(profile, folder)
    for path in sorted(folder.glob("*" + SUFFIX), key=lambda path: path.stat().st_mtime)[:-most]:
        path.unlink()
