"""A log of one or more files: tells each file's format, and reads its jobs in turn."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.core.text_files import read_pieces
from lastlap.training.accounting import fixed_width, jobcomp, pbs, swf, table
from lastlap.training.accounting.lines import NumberedLine, numbered_lines, records
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.sacct_json import read_sacct_json
from lastlap.training.accounting.values import Calendar
from lastlap.training.delimiters import DELIMITERS

#: How many lines, comments aside, may come before the header or the first sound record.
_HEAD_LINES = 50
_MOST_COMMENTS = 2000
_MOST_HEAD_TEXT = 2 << 20
#: Comments and sacct's own warnings may come first.
_JSON = re.compile(r'(?:(?:#|//|```|sacct: ).*\n|\s)*+(?:\[\s*)?\{\s*["}]')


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
            pieces = read_pieces(path, advance=advance)
            opening = next(pieces, "")
            try:
                yield from self._read(opening, chain([opening], pieces))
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

    def _read(self, opening: str, pieces: Iterator[str]) -> Iterator[Job]:
        problems = self.problems
        if _JSON.match(opening):
            problems.format = "sacct"
            return read_sacct_json(pieces, problems)
        lines = numbered_lines(pieces, problems)
        head = _head(lines)
        lines = chain(head, lines)
        texts = [text for _, text in head if text.strip()]
        if not texts:
            return iter(())
        layout = table.find_header(head)
        if layout and layout.names[0][:1] not in ("", ";", "#"):
            # What follows a header is its rows, whatever a job's name makes them look like.
            texts = [text for number, text in head if number <= layout.line and text.strip()]
        for text in texts:
            if pbs.RECORD.match(text):
                problems.format = "pbs"
                return problems.jobs_in(records(lines), self._pbs.read)
            if jobcomp.RECORD.match(text):
                problems.format, problems.forgeable = "jobcomp", True
                return jobcomp.read_jobcomp(lines, self._calendar, problems)
            if _JSON.match(text):
                raise FormatError("it holds JSON below other text: remove that text")
            if swf.is_row(text):
                problems.format = "swf"
                return swf.read_swf(lines, problems)
            if fixed_width.RULE.fullmatch(text) and text != texts[0]:
                problems.format = "sacct"
                return fixed_width.read_fixed_width(lines, self._calendar, problems)
        if self._columns:
            layout = table.given_layout(self._columns, head)
        if layout is None:
            raise FormatError(_unrecognised(texts))
        problems.format = "csv" if layout.quoted else "sacct"
        return table.read_table(lines, layout, self._calendar, problems)


def _head(lines: Iterator[NumberedLine]) -> list[NumberedLine]:
    head = []
    others = size = 0
    for line in islice(lines, _MOST_COMMENTS):
        head.append(line)
        others += line[1].lstrip()[:1] not in ("", ";", "#")
        size += len(line[1])
        if others == _HEAD_LINES or size > _MOST_HEAD_TEXT:
            break
    return head


def _unrecognised(texts: list[str]) -> str:
    if texts[0].startswith(("PK\x03\x04", "\xd0\xcf\x11\xe0")):
        return "this is a spreadsheet or a zip archive: save or unpack it as text"
    if texts[0].replace("\t", "").isprintable() and max(map(texts[0].count, DELIMITERS)) >= 2:
        return (
            "it has no header that names known columns: "
            "give them in order, as in --columns JobID,User,State,Start,End,Timelimit"
        )
    return "this is not sacct's output, a jobcomp log, a PBS accounting log, SWF or CSV"
