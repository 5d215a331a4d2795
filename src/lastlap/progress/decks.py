"""Reads a job's arguments and decks for a reader, with their variables, includes and loops."""

import math
import re
from collections.abc import Callable, Sequence

from lastlap.progress.captures import Captures, number_in
from lastlap.progress.formulas import UNKNOWN, evaluate
from lastlap.progress.patterns import PatternSearcher
from lastlap.progress.reader_files import LogReader

#: The name under which a job's standard input is fed, when that is a file.
STDIN = "-"
#: Only this much of the start of an input is read.
INPUT_CHARS = 64 << 10
MAX_INPUTS = 16
#: How often, in a job's life, the caller is asked for a deck.
MAX_FETCHES = 32
_DECK_LINES = 4000
_MAX_INCLUDES = 8
_MAX_COMMANDS = 8
_MAX_VARIABLES = 512
_LINE_CHARS = 400
#: At one reading. This also ends variables that refer to each other.
_MAX_FORMULAS = 200

#: Takes a name relative to the job's folder, and the most bytes wanted. None if there is no file.
Fetch = Callable[[str, int], str | None]

_REFERENCE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_NOT_ARITHMETIC = re.compile(r"""\[expr|\bv_|[]"'{}$]""")


class Decks:
    """The commands and small inputs of one job."""

    def __init__(self, fetch: Fetch | None, searcher: PatternSearcher) -> None:
        #: Rises when there is more to read.
        self.version = 0
        self._fetch, self._searcher = fetch, searcher
        self._fetches = 0
        self._commands: list[str] = []
        self._inputs: dict[str, str] = {}

    def add_command(self, command: str) -> None:
        if command not in self._commands:
            self._commands = [command, *self._commands][:_MAX_COMMANDS]
            self.version += 1

    def add_input(self, name: str, text: str) -> bool:
        """False if it is no news, or there is no room."""
        known = self._inputs.get(name)
        if text == known or (known is None and len(self._inputs) >= MAX_INPUTS):
            return False
        self._inputs[name] = text
        self.version += 1
        return True

    def read(self, reader: LogReader) -> Captures:
        deck = _Deck(reader, self._text, self._searcher)
        for command in self._commands:
            # An option and the words after it make a line, so `^` anchors a pattern to an option.
            if deck.take(reader.arguments, re.split(r" (?=-\D)", command), arguments=True):
                break
        for name in deck.named or reader.deck_files:
            deck.include(name)
        return deck.captures

    def _text(self, name: str) -> str | None:
        if name in self._inputs:
            return self._inputs[name]
        outside = name.startswith("/") or ".." in name.split("/") or "\0" in name
        if outside or name == STDIN or not self._fetch or self._fetches >= MAX_FETCHES:
            return None
        self._fetches += 1
        return self._fetch(name, INPUT_CHARS)


class _Deck:
    """One reading, from top to bottom."""

    def __init__(
        self, reader: LogReader, text: Callable[[str], str | None], searcher: PatternSearcher
    ):
        self.captures = Captures()
        #: The decks that the arguments name.
        self.named: list[str] = []
        self._reader, self._text, self._searcher = reader, text, searcher
        self._variables: dict[str, str] = {}
        self._given: dict[str, str] = {}
        self._repeats: list[float] = []
        self._includes = self._formulas = 0
        self._lines_left = _DECK_LINES

    def include(self, name: str) -> None:
        self._includes += 1
        text = self._text(name) if self._includes <= _MAX_INCLUDES else None
        if text is None:
            return
        lines = text[:INPUT_CHARS].splitlines()
        if len(text) >= INPUT_CHARS or len(lines) > self._lines_left:
            # Its last line may be cut short, and what follows is unread.
            lines = lines[:-1][: self._lines_left]
            self._repeats.insert(0, UNKNOWN)
        self._lines_left -= len(lines)
        self.take(self._reader.deck, [line.partition("#")[0].strip() or line for line in lines])

    def take(self, patterns: Sequence[str], lines: list[str], arguments: bool = False) -> bool:
        found = [each for source in patterns for each in self._searcher.search(source, lines)]
        for _, match in sorted(found, key=lambda each: each[0]):
            groups = {name: text for name, text in match.groupdict().items() if text is not None}
            name, value = groups.pop("name", None), groups.pop("value", "")
            if name and len(self._variables) < _MAX_VARIABLES:
                (self._given if arguments else self._variables)[name] = self._expanded(value)
            if (file := groups.pop("include", None)) and arguments:
                self.named.append(file)
            elif file:
                self.include(self._expanded(file))
            for name, text in groups.items():
                number = self._number(self._expanded(text))
                self.captures.add(name, number, 0, times=math.prod(self._repeats))
                if name == "repeat":
                    self._repeats = [*self._repeats[:_MAX_INCLUDES], number]
                elif name == "end_repeat" and self._repeats:
                    self._repeats.pop()
        return bool(found)

    def _variable(self, name: str) -> str | None:
        return self._given.get(name) or self._variables.get(name)

    def _expanded(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            known = self._variable(match[1] or match[2]) or "unknown"
            return f"({known})" if re.search(r".[-+*]|[0-9)]/[0-9(v]", known) else known

        return _REFERENCE.sub(value, text.strip())[:_LINE_CHARS]

    def _number(self, text: str) -> float:
        if not math.isnan(number := number_in(text)) or self._formulas >= _MAX_FORMULAS:
            return number
        self._formulas += 1
        formula = _NOT_ARITHMETIC.sub("", text).replace("^", "**")
        return evaluate(formula, lambda _, name: self._number(self._variable(name) or "?"))
