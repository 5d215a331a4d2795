"""A log of one or more files: tells each file's format, and reads its jobs in turn."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.core.text_files import read_pieces
from lastlap.training.accounting import pbs, swf, table
from lastlap.training.accounting.lines import NumberedLine, numbered_lines
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.values import Calendar
from lastlap.training.delimiters import DELIMITERS

#: How many lines, comments aside, may come before the header or the first sound record.
_HEAD_LINES = 50
_MOST_COMMENTS = 2000


class Log:
    """Streams the attempts that started and ended, so that a log of any length fits in memory."""

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        columns: Sequence[str] = (),
        calendar: Calendar | None = None,
    ) -> None:
        self.paths = paths
        self.problems = ReadProblems()
        self._columns = columns
        self._calendar = calendar or Calendar()
        self._pbs = pbs.PbsReader()

    def jobs(self, advance: Callable[[int], None] = lambda _: None) -> Iterator[Job]:
        """Every attempt, as often as the log has it. `advance` is told of the bytes read."""
        for path in self.paths:
            self.problems.file = str(path)
            lines = numbered_lines(read_pieces(path, advance=advance), self.problems)
            head = _head(lines)
            try:
                yield from self._read(head, chain(head, lines))
            except FormatError as error:
                raise FormatError(f"{path}: {error}") from None
        if not self.problems.format:
            raise FormatError(f"{self.problems.file} is empty")

    def distinct_jobs(self, advance: Callable[[int], None] = lambda _: None) -> Iterator[Job]:
        """Each attempt once, though outputs for overlapping periods repeat some."""
        seen = set()
        for job in self.jobs(advance):
            attempt = (job.id, job.start, job.state)
            if job.start is not None and attempt in seen:
                self.problems.ignored["repeated rows"] += 1
            else:
                seen.add(attempt)
                yield job

    def _read(self, head: list[NumberedLine], lines: Iterator[NumberedLine]) -> Iterator[Job]:
        problems = self.problems
        texts = [text for _, text in head if text.strip()]
        if not texts:
            return iter(())
        if any(map(pbs.RECORD.match, texts)):
            problems.format = "pbs"
            return self._pbs.read(lines, problems)
        if any(map(swf.is_row, texts)):
            problems.format = "swf"
            return swf.read_swf(lines, problems)
        layout = table.find_header(head)
        if self._columns:
            layout = table.given_layout(self._columns, head)
        if layout is None:
            raise FormatError(_unrecognised(texts))
        problems.format = "csv" if layout.quoted else "sacct"
        return table.read_table(lines, layout, self._calendar, problems)


def _head(lines: Iterator[NumberedLine]) -> list[NumberedLine]:
    head = []
    others = 0
    for line in islice(lines, _MOST_COMMENTS):
        head.append(line)
        others += line[1].lstrip()[:1] not in ("", ";", "#")
        if others == _HEAD_LINES:
            break
    return head


def _unrecognised(texts: list[str]) -> str:
    if texts[0].startswith(("PK\x03\x04", "\xd0\xcf\x11\xe0")):
        return "this is a spreadsheet or a zip archive: save or unpack it as text"
    if any(text.startswith("-----") for text in texts[:3]):
        return "this is sacct's table for the eye, which cuts values short: run it with --parsable2"
    if texts[0].replace("\t", "").isprintable() and max(map(texts[0].count, DELIMITERS)) >= 2:
        return (
            "it has no header that names known columns: "
            "give them in order, as in --columns JobID,User,State,Start,End,Timelimit"
        )
    return "this is not sacct's parsable output, a PBS accounting log, SWF or CSV"
