"""What a reader found in a log besides jobs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job

MAX_PROBLEMS = 100

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}"


@dataclass
class ReadProblems:
    """Filled in as the log is read."""

    file: str = ""
    format: str = ""
    #: The size of the machine, if the log states it.
    cores: int | None = None
    #: Rows that could not be read, and the first of them.
    skipped: int = 0
    first: list[Problem] = field(default_factory=list)
    #: Sound rows that are not ended attempts, by what they are.
    ignored: Counter[str] = field(default_factory=Counter)
    #: Doubts about rows that were read, each with the first file that raised it.
    cautions: dict[str, str] = field(default_factory=dict)
    #: Whether a job's name could have passed for a row of its own.
    forgeable: bool = False

    def jobs_in(
        self, rows: Iterable[tuple[int, _Row]], read: Callable[[_Row], Job | str | None]
    ) -> Iterator[Job]:
        """`read` gives a job, a phrase for what else the row is, or `None` to pass it over."""
        for line, row in rows:
            try:
                found = read(row)
            except FormatError as error:
                self.skip(line, error)
                continue
            if isinstance(found, Job):
                yield found
            elif found:
                self.ignored[found] += 1

    def caution(self, doubt: str) -> None:
        if doubt:
            self.cautions.setdefault(doubt, self.file)

    def skip(self, line: int, reason: object) -> None:
        self.skipped += 1
        if len(self.first) < MAX_PROBLEMS:
            self.first.append(Problem(self.file, line, str(reason)))
