"""Saves finished runs as profiles, for training on the site's own jobs."""

import re
from collections.abc import Iterable
from pathlib import Path

from lastlap.core import channels as ch
from lastlap.core.machine import Machine
from lastlap.core.profile_files import SUFFIX, write_profile
from lastlap.core.profiles import Profile
from lastlap.core.series import Series
from lastlap.daemon.controller.archive import StoredWindow
from lastlap.daemon.controller.attempts import Attempt

FOLDER = "profiles"
_FEWEST_DENSE = 2 * ch.WINDOW_SAMPLES


def profile_of(attempt: Attempt, windows: Iterable[StoredWindow]) -> Profile | None:
    """The run as a profile, if its ending was sampled continuously."""
    parts = [part.trace().series(part.node) for part in attempt.parts.values()]
    names = {part.name: part.channels for part in parts}
    if len(names) < len(parts):
        # It left a node and came back, where its totals began again.
        return None
    by_node = {
        part.name: dict(zip(map(_rounded, part.ages_s), part.rows, strict=True)) for part in parts
    }
    coverage: dict[str, float] = {}
    for stored in sorted(windows, key=lambda stored: stored.window.ages_s):
        window = stored.window
        coverage = window.coverage or coverage
        for age_s, row in zip(window.ages_s, window.rows, strict=True):
            values = dict(zip(window.channels, row, strict=True))
            by_node[stored.node][_rounded(age_s + stored.offset_s)] = tuple(
                None if name in window.partial else values.get(name) for name in names[stored.node]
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


def _rounded(age_s: float) -> float:
    return round(max(age_s, 0.0), 4)
