"""Slurm's release series, and which of them lastlap has been tested on."""

import re

#: The year and month, such as `(24, 11)`.
Series = tuple[int, int]

NEWEST_TESTED: Series = (26, 5)
#: Every release so far has a version that we can read, so any other is taken for a later one.
UNKNOWN: Series = (99, 99)


def read_series(text: str) -> Series:
    """From a version such as `24.11.5` or `slurm-wlm 24.11.5`."""
    found = re.match(r"(?:\S+ )?([0-9]{2})\.([0-9]{2})\b", text)
    return (int(found[1]), int(found[2])) if found else UNKNOWN


def series_name(series: Series) -> str:
    return "unknown" if series == UNKNOWN else "{}.{:02}".format(*series)


def untested(series: Series, confirmed: str) -> str:
    """Why no job may be requeued or given a priority, as `WHAT; FIX`. Empty if one may."""
    name = series_name(series)
    if series <= NEWEST_TESTED or name == confirmed:
        return ""
    what = "Slurm's version cannot be read" if series == UNKNOWN else f"Slurm {name} is untested"
    return (
        f"{what} (the newest tested is {series_name(NEWEST_TESTED)}), so preempt and backfill "
        f'only observe; check their decisions, then set slurm.confirmed_version = "{name}"'
    )
