"""Splits sacct's parsable output or a CSV file into rows, mending those that free text broke."""

import re
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.training.accounting.columns import JobColumns, is_header, key
from lastlap.training.accounting.lines import NumberedLine
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.values import Calendar
from lastlap.training.delimiters import DELIMITERS, likely_delimiters, split_row

#: The most lines that one row may span.
MAX_ROW_LINES = 200

#: Digits in a delimiter, as in `|58203917|`, which the owner of a job could not know.
_SECRET = re.compile("[0-9]{6,40}")
_MARKS = r'[^\w\s"]{1,40}'
_BETWEEN_NAMES = re.compile(f"(?<=[A-Za-z]){_MARKS}(?:{_SECRET.pattern}{_MARKS})?(?=[A-Za-z])")
_LONGEST_HEADER = 16384


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    delimiter: str
    #: The header's line, which is zero if the names came from an option.
    line: int = 0
    #: Whether fields may be in quotes. sacct never quotes.
    quoted: bool = False


def find_header(head: Sequence[NumberedLine]) -> Layout | None:
    """The first line that names columns, past any title above it."""
    for number, text in head:
        if len(text) > _LONGEST_HEADER:
            continue
        # sacct's --delimiter takes any string, such as `|#`.
        own = _BETWEEN_NAMES.search(text)
        layouts = []
        for delimiter in (*([own[0]] if own else ()), *likely_delimiters([text])):
            quoted = len(delimiter) == 1 and ("|" not in delimiter or '"' in text)
            names = (split_row(text, delimiter) if quoted else None) or text.split(delimiter)
            if is_header(names):
                layouts.append(Layout(tuple(names), delimiter, number, quoted))
        if layouts:
            # A delimiter with digits may hold a plain one, which then seems to give more columns.
            return max(layouts, key=lambda layout: sum(map(bool, map(key, layout.names))))
    return None


def given_layout(names: Sequence[str], head: Sequence[NumberedLine]) -> Layout:
    """The layout of a file with no header, checked against its first lines."""
    texts = [text for _, text in head if text.strip()]
    for delimiter in ("|", *DELIMITERS):
        widths = {text.count(delimiter) + 1 for text in texts}
        if len(names) in widths:
            return Layout(tuple(names), delimiter, quoted=delimiter != "|")
        # `sacct --parsable` ends each line with the delimiter.
        if len(names) + 1 in widths and any(text.endswith(delimiter) for text in texts):
            return Layout((*names, ""), delimiter, quoted=delimiter != "|")
    found = max(map(texts[0].count, DELIMITERS)) + 1
    raise FormatError(f"--columns names {len(names)} columns, but its first row has {found}")


def read_table(
    lines: Iterator[NumberedLine], layout: Layout, calendar: Calendar, problems: ReadProblems
) -> Iterator[Job]:
    """The ended attempts in the lines below the header."""
    table = _Table(lines, layout, calendar, problems)
    below = (line for line in iter(table.next_line, None) if line[0] > layout.line)
    jobs = problems.jobs_in(below, table.read)
    return map(_ArrayTasks().numbered, jobs) if layout.quoted else jobs


class _ArrayTasks:
    """Some exports give every task of an array the array's id. This numbers them: `52#2`."""

    _REMEMBERED = 50_000

    def __init__(self) -> None:
        #: By id: its last row, and how many tasks have shared it.
        self._last: OrderedDict[str, tuple[Job, int]] = OrderedDict()

    def numbered(self, job: Job) -> Job:
        last, tasks = self._last.pop(job.id, (job, 1))
        # The attempts of one job follow each other, so two at once are two jobs.
        tasks += tasks > 1 or (last != job and _overlap(last, job))
        self._last[job.id] = job, tasks
        if len(self._last) > self._REMEMBERED:
            self._last.popitem(last=False)
        if tasks == 1:
            return job
        return replace(job, id=f"{job.id}#{tasks}", raw_id=f"{job.id}#{tasks}", array=job.id)


def _overlap(one: Job, other: Job) -> bool:
    if one.start is None or other.start is None:
        return False
    return -other.elapsed_s < other.start - one.start < one.elapsed_s


class _Table:
    def __init__(
        self,
        lines: Iterator[NumberedLine],
        layout: Layout,
        calendar: Calendar,
        problems: ReadProblems,
    ) -> None:
        self._lines = lines
        self._ahead: deque[NumberedLine] = deque()
        self._calendar = calendar
        self._delimiter = layout.delimiter
        self._quoted = layout.quoted
        self._problems = problems
        self._take_header(layout.names)
        self._after_row = False

    def _take_header(self, names: Sequence[str]) -> None:
        self._columns = JobColumns(names, self._calendar, sacct=not self._quoted)
        self._problems.caution(self._columns.caution)
        if self._columns.free_text and not self._quoted and not _SECRET.search(self._delimiter):
            self._problems.forgeable = True

    def next_line(self) -> NumberedLine | None:
        return self._ahead.popleft() if self._ahead else next(self._lines, None)

    def read(self, text: str) -> Job | str | None:
        """Reads the row that begins with this line. A bad one takes no other line with it."""
        columns = self._columns
        taken: list[NumberedLine] = []
        try:
            if self._quoted and '"' in text:
                row = self._quoted_row(text, taken)
            else:
                row = text.split(self._delimiter)
                if len(row) < columns.width and not self._quoted:
                    row = self._continued(row, taken)
            found = columns.read(row) if len(row) == columns.width else self._mended(row)
        except FormatError:
            self._ahead.extendleft(reversed(taken))
            if self._is_decoration(text):
                return None
            raise
        self._after_row = True
        return found

    def _is_decoration(self, text: str) -> bool:
        """Whether a line that is no row is blank, a comment, a new header or the end of a field."""
        row = text.split(self._delimiter)
        if not text.strip(self._delimiter + ' \t"\x1a') or text.startswith("#"):
            return True
        if (
            len(text) <= _LONGEST_HEADER
            and is_header(row)
            and not any(cell.strip().isdigit() for cell in row)
        ):
            # Outputs that were joined may differ in their columns.
            try:
                self._take_header(row)
            except FormatError:
                return False
            return True
        runs_on = self._columns.ends_in_lines and self._after_row and not self._quoted
        return runs_on and len(row) <= self._columns.width // 2 and not row[0].isdigit()

    def _quoted_row(self, text: str, taken: list[NumberedLine]) -> list[str]:
        while (row := split_row(text, self._delimiter)) is None:
            if len(taken) == MAX_ROW_LINES or (line := self.next_line()) is None:
                raise FormatError("a quotation mark is out of place")
            taken.append(line)
            text += "\n" + line[1]
        return row

    def _continued(self, row: list[str], taken: list[NumberedLine]) -> list[str]:
        """Joins the lines of a row that has line breaks in its free text."""
        width, free_text = self._columns.width, self._columns.free_text
        whole = list(row)
        while free_text and free_text[0] < len(whole) < width and len(taken) < MAX_ROW_LINES:
            if (line := self.next_line()) is None:
                break
            taken.append(line)
            more = line[1].split(self._delimiter)
            if len(more) >= width and len(whole) > 1:
                break  # That is a row by itself, so this one was cut short.
            whole[-1] += "\n" + more[0]
            whole += more[1:]
        return whole if len(whole) >= width else row

    def _mended(self, row: list[str]) -> Job | str:
        """Reads a row with the delimiter in its free text, if that can be done in only one way."""
        columns = self._columns
        surplus = len(row) - columns.width
        if surplus > 0 and self._quoted and not "".join(row[columns.width :]).strip():
            return columns.read(row[: columns.width])
        readings: list[Job | str] = []
        for place in columns.free_text if surplus > 0 else ():
            rest = place + surplus + 1
            try:
                text = self._delimiter.join(row[place:rest])
                readings.append(columns.read([*row[:place], text, *row[rest:]]))
            except FormatError:
                continue
        jobs = [each for each in readings if isinstance(each, Job)]
        if len({replace(job, name="") for job in jobs}) > 1:
            raise FormatError(
                f"{self._delimiter!r} is inside one of several text fields, and which is unclear: "
                "give sacct a rarer --delimiter"
            )
        if not readings:
            raise FormatError(f"it has {len(row)} fields, not {columns.width}")
        return (jobs or readings)[0]
