"""Reads the table that sacct prints without `--parsable`: names, a rule of dashes, and rows."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.training.accounting.columns import JobColumns
from lastlap.training.accounting.lines import NumberedLine, records
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.values import Calendar, shown

RULE = re.compile(r"-{1,999}(?: -{1,999}){1,200}\s*")
_CUT_STEP = re.compile(r"[0-9_+]+\.\w*\+")


def read_fixed_width(
    lines: Iterator[NumberedLine], calendar: Calendar, problems: ReadProblems
) -> Iterator[Job]:
    """Outputs that were joined may differ in their columns."""
    table = None
    for (number, text), (_, below) in pairwise(chain(records(lines), [(0, "")])):
        if RULE.fullmatch(below):
            table = _FixedTable(text, below, calendar, problems)
        elif table and not RULE.fullmatch(text):
            yield from problems.jobs_in([(number, text)], table.read)


class _FixedTable:
    def __init__(self, header: str, rule: str, calendar: Calendar, problems: ReadProblems) -> None:
        self._widths = [len(dashes) for dashes in rule.split()]
        self._problems = problems
        names = self._split(header)
        self._columns = JobColumns(names, calendar, sacct=True)
        problems.caution(self._columns.caution)

    def read(self, text: str) -> Job | str:
        row = self._split(text)
        cells = self._columns.cells(row)
        if _CUT_STEP.fullmatch(cells["id"]):
            return "job steps"
        # sacct ends a value that it cut short with a plus.
        cut = {field: cell for field, cell in cells.items() if cell.endswith("+")}
        if "cores" in cells or re.search("(?:^|,)cpu=[^,]+,", cut.get("tres", "")):
            cut.pop("tres", None)
        for field in ("raw_id", "tres", "note"):
            if field in cut and (field != "note" or "[lastlap" in cut[field]):
                raise FormatError(f"sacct cut {shown(cut[field])} short: run it with --parsable2")
        if cut.keys() & {"user", "name", "account", "partition"}:
            self._problems.caution("sacct cut some names short; --parsable2 keeps them whole")
        return self._columns.read(row)

    def _split(self, text: str) -> list[str]:
        # sacct pads to a number of bytes, not of letters.
        if not text.isascii():
            text = "".join(letter.ljust(len(letter.encode()), "\0") for letter in text)
        cells, start = [], 0
        for width in self._widths:
            # A long duration or number is not cut, and pushes the other columns to the right.
            end = text.find(" ", start + width)
            end = len(text) if end < 0 else end
            cells.append(text[start:end].replace("\0", "").strip())
            start = end + 1
        if text[start:].strip():
            raise FormatError("it does not fit the table's columns")
        return cells
