"""Profiles on disk: gzipped CSV, with the run's description as JSON in a first comment line."""

import csv
import gzip
import hashlib
import io
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import msgspec

from lastlap.core.atomic_write import write_whole
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.escaping import csv_cell
from lastlap.core.profiles import Profile
from lastlap.core.series import Row, Series
from lastlap.core.text_files import read_pieces, split_lines

PROFILE_VERSION = 1
SUFFIX = ".profile.csv.gz"
MAGIC = "# lastlap-profile"
#: The most that a profile may unpack to.
MAX_PROFILE_BYTES = 256 << 20
_LONGEST_LINE = 16 << 20
#: Far above any count, and low enough for sums and squares to stay finite.
_LARGEST = 1e40


def write_profile(profile: Profile, folder: Path) -> Path:
    """Writes one file, whole or not at all. The same profile always gets the same name."""
    description = msgspec.to_builtins(msgspec.structs.replace(profile, series=()))
    del description["series"]
    if profile.progress is None:
        del description["progress"]
    channels = list(dict.fromkeys(name for series in profile.series for name in series.channels))
    text = io.StringIO()
    text.write(f"{MAGIC} {PROFILE_VERSION} {_inert_json(description)}\n")
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["series", "age_s", *map(csv_cell, channels)])
    for series in profile.series:
        name = csv_cell(series.name)
        for age_s, row in zip(series.ages_s, series.rows, strict=True):
            values = dict(zip(series.channels, row, strict=True))
            table.writerow([name, _cell(age_s), *(_cell(values.get(c)) for c in channels)])
    content = text.getvalue().encode()
    words = (profile.app, profile.input, hashlib.sha256(content).hexdigest()[:10])
    stem = "-".join(re.sub(r"[^A-Za-z0-9_]+", "_", word)[:60] for word in words if word)
    path = folder / (stem + SUFFIX)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LastlapError(f"cannot write {path}: {error.strerror}") from None
    write_whole(path, gzip.compress(content, mtime=0))
    return path


def read_profile(path: Path) -> Profile:
    """Reads a profile, gzipped or not."""
    lines = map(str.strip, split_lines(read_pieces(path, MAX_PROFILE_BYTES), _LONGEST_LINE))
    first = next(filter(None, lines), "")
    head = re.fullmatch(MAGIC + r" ([0-9]{1,9}) (\{.*\})\s*", first)
    if head is None:
        raise FormatError(f"{path} is not a lastlap profile; `lastlap profile import` converts")
    if int(head[1]) > PROFILE_VERSION:
        raise FormatError(f"{path} has profile format {head[1]}, from a newer lastlap")
    try:
        profile = msgspec.convert(msgspec.json.decode(head[2]) | {"series": ()}, Profile)
        if profile.duration_s <= 0 or profile.period_s <= 0:
            raise ValueError("its duration and period must be above zero")
        return msgspec.structs.replace(profile, series=_series(lines))
    except (ValueError, csv.Error, RecursionError, msgspec.DecodeError) as error:
        raise FormatError(f"{path} is damaged: {error}") from None


def profile_paths(folder: Path) -> list[Path]:
    """The profiles at any depth under a folder, in a fixed order."""
    if not folder.is_dir():
        raise LastlapError(f"{folder} is not a folder")
    paths = [*folder.rglob("*" + SUFFIX), *folder.rglob("*" + SUFFIX.removesuffix(".gz"))]
    # `gunzip -k` leaves one run in two files, and macOS adds a `._` twin to each file it copies.
    runs = {str(path).removesuffix(".gz"): path for path in paths if path.name[0] != "."}
    return sorted(runs.values())


def read_profiles(folder: Path) -> list[Profile]:
    paths = profile_paths(folder)
    if not paths:
        raise LastlapError(f"no profiles under {folder}; `lastlap record` makes them")
    return [read_profile(path) for path in paths]


def _inert_json(description: object) -> str:
    """A spreadsheet splits this line at its commas too, and must find no formula after one."""
    text = msgspec.json.encode(description).decode()
    return re.sub(r"(?<=[,;])( *)([=+@-])", lambda m: f"{m[1]}\\u{ord(m[2]):04x}", text)


def _cell(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return ""
    return str(int(value)) if value == int(value) else repr(round(value, 6))


def _series(lines: Iterator[str]) -> tuple[Series, ...]:
    table = csv.reader(lines)
    # Many values repeat, and a shared one takes a quarter of the memory.
    value = lru_cache(maxsize=4096)(lambda cell: float(cell) if cell else None)
    header = next(table, [])
    if header[:2] != ["series", "age_s"]:
        raise ValueError("line 2 should begin with series,age_s")
    if len(set(header[2:])) < len(header) - 2:
        raise ValueError("line 2 names a channel twice")
    readings: dict[str, tuple[list[float], list[Row]]] = {}
    for cells in table:
        if not any(map(str.strip, cells)):
            continue
        line = f"line {table.line_num + 1}"
        if len(cells) != len(header):
            raise ValueError(f"{line} has {len(cells)} fields, not {len(header)}")
        try:
            age_s, row = float(cells[1]), tuple(map(value, cells[2:]))
        except ValueError as error:
            raise ValueError(f"{line}: {error}") from None
        numbers = [age_s, *filter(None, row)]
        if not (min(numbers) >= 0 and sum(numbers) < _LARGEST):
            raise ValueError(f"{line} holds a number that is negative, huge or not finite")
        ages_s, rows = readings.setdefault(cells[0], ([], []))
        if ages_s and age_s <= ages_s[-1]:
            raise ValueError(f"{line} goes back in time")
        ages_s.append(age_s)
        rows.append(row)
    if not readings:
        raise ValueError("it has no readings")
    return tuple(
        Series(name, tuple(header[2:]), tuple(ages_s), tuple(rows))
        for name, (ages_s, rows) in readings.items()
    )
