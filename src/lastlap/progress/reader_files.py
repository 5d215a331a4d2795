"""Loads and checks readers: the TOML files that each describe one program's log and deck."""

import re
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.text_files import read_text
from lastlap.progress.formulas import names_in
from lastlap.progress.patterns import bounded

SHIPPED = Path(__file__).with_name("readers")
MAX_READERS = 100
_MAX_FILE_BYTES = 1 << 20

_WORDS = r"\A[ -~]{1,60}\Z"
Words = Annotated[str, Meta(pattern=_WORDS)]
Regex = Annotated[str, Meta(min_length=1, max_length=500)]
Regexes = Annotated[tuple[Regex, ...], Meta(max_length=16)]


class LogPattern(Struct, frozen=True, forbid_unknown_fields=True):
    """A pattern whose groups are taken only if a formula holds."""

    match: Regex
    when: str = "1"


class SkippedStretch(Struct, frozen=True, forbid_unknown_fields=True):
    """A stretch of the log whose steps do not count."""

    start: Regex
    until: Regex


class CountFormulas(Struct, frozen=True, forbid_unknown_fields=True):
    """One way to tell the share. The first that gives an answer is used."""

    done: str
    total: str
    source: Words
    unit: Words = "step"
    when: str = "1"
    cap: str = "0"


class LogReader(Struct, frozen=True, forbid_unknown_fields=True):
    name: Words
    detect: Regex
    count: Annotated[tuple[CountFormulas, ...], Meta(min_length=1, max_length=16)]
    log: Annotated[tuple[Regex | LogPattern, ...], Meta(max_length=16)] = ()
    columns: Annotated[tuple[Words, ...], Meta(max_length=16)] = ()
    start: Regex | None = None
    skip: SkippedStretch | None = None
    arguments: Regexes = ()
    deck_files: Annotated[tuple[Words, ...], Meta(max_length=16)] = ()
    deck: Regexes = ()
    #: It runs other programs, whose own counts are not the job's.
    workflow: bool = False
    #: False where the log is full of inner counts that a guess would take for the job's.
    guess: bool = True

    @property
    def rules(self) -> list[LogPattern]:
        return [LogPattern(rule) if isinstance(rule, str) else rule for rule in self.log]


def load_readers(site_folder: Path | None = None) -> tuple[LogReader, ...]:
    """The shipped readers and a site's. A site's file replaces the shipped one of its name."""
    paths = {path.name: path for path in SHIPPED.glob("*.toml")}
    if site_folder is not None:
        try:
            paths |= {path.name: path for path in site_folder.iterdir() if path.suffix == ".toml"}
        except OSError as error:
            raise LastlapError(f"cannot read {site_folder}: {error.strerror}") from None
    if len(paths) > MAX_READERS:
        raise FormatError(f"{site_folder} makes {len(paths)} readers; the limit is {MAX_READERS}")
    return tuple(_loaded(paths[name]) for name in sorted(paths))


def _loaded(path: Path) -> LogReader:
    text = read_text(path, _MAX_FILE_BYTES)
    try:
        reader = msgspec.convert(tomllib.loads(text), LogReader)
        _check(reader)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, FormatError) as error:
        cause = str(error).replace(f"`str` matching regex {_WORDS!r}", "1 to 60 ASCII characters")
        raise FormatError(f"{path} is not a valid reader: {cause}") from None
    return reader


def _check(reader: LogReader) -> None:
    marks = [
        reader.detect,
        reader.start,
        *(msgspec.structs.astuple(reader.skip) if reader.skip else ()),
    ]
    for source in filter(None, marks):
        _groups(source)
    known = {column.lower() for column in reader.columns}
    for source in (*(rule.match for rule in reader.rules), *reader.arguments, *reader.deck):
        if not (groups := _groups(source)):
            raise FormatError(f"the pattern '{source}' has no named group, such as (?P<step>\\d+)")
        known |= groups
    formulas = [rule.when for rule in reader.rules]
    formulas += [f for c in reader.count for f in (c.done, c.total, c.when, c.cap)]
    for formula in formulas:
        if unknown := names_in(formula) - known:
            raise FormatError(f"{formula!r} uses {min(unknown)}, which no pattern or column gives")


def _groups(source: str) -> set[str]:
    try:
        return set(bounded(source).regex.groupindex)
    except (re.error, OverflowError) as error:
        raise FormatError(f"the pattern '{source}': {error}") from None
