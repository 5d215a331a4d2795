"""Readings of a job's channels over time, and how a long series is kept bounded."""

from collections.abc import Sequence

from msgspec import Struct

from lastlap.core.channels import WINDOW_SAMPLES

Row = tuple[float | None, ...]


class Series(Struct, frozen=True):
    """Readings from one node or rank.

    Counters are running totals, so dropping a reading loses resolution but no counts.
    """

    name: str
    channels: tuple[str, ...]
    #: The job's age at each reading, strictly rising.
    ages_s: tuple[float, ...]
    rows: tuple[Row, ...]


def thinned(ages_s: Sequence[float], most: int, ending: int) -> list[int]:
    """Chooses at most `most` readings to keep: the last `ending` and evenly spread windows.

    Whole windows are kept, not single readings, so that the rest still trains a classifier.
    """
    count = len(ages_s)
    if count <= most:
        return list(range(count))
    size = WINDOW_SAMPLES + 1
    body = count - ending
    starts = range(0, body - size + 1, size)
    wanted = (most - ending) // size
    stride_s = (ages_s[body] - ages_s[0]) / max(wanted, 1)
    kept: list[int] = []
    slot = -1
    for start in starts:
        here = int((ages_s[start] - ages_s[0]) / stride_s)
        if here > slot and len(kept) < wanted * size:
            kept.extend(range(start, start + size))
            slot = here
    return kept + list(range(body, count))
