"""What a reader found in a log besides jobs."""

from collections import Counter
from dataclasses import dataclass, field

MAX_PROBLEMS = 100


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

    def skip(self, line: int, reason: object) -> None:
        self.skipped += 1
        if len(self.first) < MAX_PROBLEMS:
            self.first.append(Problem(self.file, line, str(reason)))
