"""Recognises programs by what they print, and follows each log with its reader."""

import math
import re
from collections import deque
from collections.abc import Hashable, Sequence
from functools import partial

from lastlap.core.beliefs import Belief
from lastlap.progress.captures import Captures, look_up, number_in
from lastlap.progress.decks import Decks
from lastlap.progress.formulas import evaluate, holds
from lastlap.progress.lines import LineBatch
from lastlap.progress.patterns import PatternSearcher
from lastlap.progress.reader_files import LogReader
from lastlap.progress.shares import share_of

MAX_LOGS = 8
#: A reader is also shown this many lines from before the one that it recognised.
_BACKLOG_LINES = 500
_MAX_FORMS = 4096
_MAX_DECK_READINGS = 32

_FIELD = re.compile(r'"[^"]*"|[^\s,#"]+')
_WORDY = re.compile(r"[A-DF-Za-df-z]")
# What a line does, in the order in which it is done.
_START, _UNTIL, _SKIP, _ROW, _RULE = range(5)


class _Log:
    """One output file under one reader."""

    def __init__(self, reader: LogReader) -> None:
        self.reader = reader
        self.captures = Captures()
        self.deck = Captures()
        self.deck_version: int | None = None
        #: Ages at which it first and last gave a value.
        self.began_s = self.moved_s = -1.0
        self._rules = reader.rules
        self._line = 0
        self._skipping = False
        self._columns: dict[str, int] = {}
        self._width = 0

    def feed(self, lines: list[str], age_s: float, searcher: PatternSearcher) -> None:
        reader = self.reader
        sources = {_RULE + number: rule.match for number, rule in enumerate(self._rules)}
        if reader.start:
            sources[_START] = reader.start
        if reader.skip:
            sources |= {_SKIP: reader.skip.start, _UNTIL: reader.skip.until}
        events: list[tuple[int, int, re.Match[str] | None]] = [
            (index, kind, match)
            for kind, source in sources.items()
            for index, match in searcher.search(source, lines)
        ]
        if reader.columns:
            events += [(index, _ROW, None) for index in range(len(lines))]
        for index, kind, match in sorted(events, key=lambda event: event[:2]):
            if kind == _START:
                self.captures, self.deck, self.deck_version = Captures(), Captures(), None
                self.began_s, self._skipping = -1.0, False
            elif kind == _UNTIL:
                self._skipping = False
            elif kind == _SKIP:
                self._skipping = True
                self.captures.disjoin()
            elif not self._skipping:
                texts = self._groups(match, kind - _RULE) if match else self._row(lines[index])
                self._take(texts, self._line + index + 1, age_s)
        self._line += len(lines)

    def _groups(self, match: re.Match[str], rule: int) -> dict[str, str]:
        texts = {name: text for name, text in match.groupdict().items() if text is not None}

        def lookup(word: str, name: str) -> float:
            fresh = word == "last" and name in texts
            return number_in(texts[name]) if fresh else look_up(word, name, self.captures)

        when = self._rules[rule].when
        return texts if when == "1" or holds(evaluate(when, lookup)) else {}

    def _row(self, line: str) -> dict[str, str]:
        if not _WORDY.search(line):
            fields = line.replace(",", " ").split()
            fits = len(fields) == self._width
            return {name: fields[i] for name, i in self._columns.items()} if fits else {}
        if any(column in line for column in self.reader.columns):
            titles = [title.strip('"') for title in _FIELD.findall(line)]
            columns = {c.lower(): titles.index(c) for c in self.reader.columns if c in titles}
            if columns and not any(title[:1].isdigit() for title in titles):
                self._columns, self._width = columns, len(titles)
        return {}

    def _take(self, texts: dict[str, str], line: int, age_s: float) -> None:
        part = texts.pop("part", "")
        for name, text in texts.items():
            if math.isfinite(value := number_in(text.removesuffix("%"))):
                self.captures.add(name, value, line, part)
                self.moved_s = age_s
                self.began_s = age_s if self.began_s < 0 else self.began_s

    def belief(self, others: Sequence["_Log"]) -> Belief | None:
        """The position must be in this log. The total may also be in the deck or another log."""
        places = (self.captures, self.deck, *(other.captures for other in others))

        def lookup(word: str, name: str) -> float:
            return look_up(word, name, *places)

        def own(word: str, name: str) -> float:
            used.append(name in self.captures.histories)
            return lookup(word, name)

        value = partial(evaluate, lookup=lookup)
        for count in self.reader.count:
            used: list[bool] = []
            if holds(value(count.when)) and not math.isnan(total := value(count.total)):
                done = evaluate(count.done, own)
                if any(used) and (share := share_of(done, total)) is not None:
                    cap = holds(value(count.cap))
                    return Belief(share, done, total, "reader", count.source, count.unit, cap)
        return None


class RecognisedLogs:
    """All the logs of one job that some reader knows."""

    def __init__(
        self, readers: Sequence[LogReader], decks: Decks, searcher: PatternSearcher
    ) -> None:
        self._readers, self._decks, self._searcher = readers, decks, searcher
        self._logs: dict[tuple[Hashable, int], _Log] = {}
        self._backlogs: dict[Hashable, deque[str]] = {}
        self._tried: set[tuple[Hashable, bytes]] = set()
        self._deck_readings = 0

    @property
    def programs(self) -> list[str]:
        return sorted({log.reader.name for log in self._logs.values()})

    @property
    def allows_guesses(self) -> bool:
        return not self._logs or max(self._logs.values(), key=_rank).reader.guess

    def forget(self, file: Hashable) -> None:
        self._backlogs.pop(file, None)

    def feed(self, file: Hashable, batch: LineBatch, age_s: float) -> None:
        for (its_file, _), log in self._logs.items():
            if its_file == file:
                log.feed(batch.lines, age_s, self._searcher)
        backlog = self._backlogs.setdefault(file, deque(maxlen=_BACKLOG_LINES))
        if len(self._tried) > _MAX_FORMS:
            self._tried.clear()
        # Only a line of a new form can show a new program, and most looks bring none.
        new = []
        for index, form in enumerate(batch.forms):
            if (file, form[:80]) not in self._tried:
                self._tried.add((file, form[:80]))
                new.append(index)
        lines = [batch.lines[index] for index in new]
        for number, reader in enumerate(self._readers if new else ()):
            if (file, number) in self._logs:
                continue
            if found := self._searcher.search(reader.detect, lines):
                first = new[found[0][0]]
                earlier = [*backlog, *batch.lines[:first]][-_BACKLOG_LINES:]
                if len(self._logs) >= MAX_LOGS:
                    del self._logs[min(self._logs, key=lambda key: _rank(self._logs[key]))]
                log = self._logs[file, number] = _Log(reader)
                log.feed(earlier + batch.lines[first:], age_s, self._searcher)
        backlog.extend(batch.lines)

    def belief(self) -> Belief | None:
        logs = sorted(self._logs.values(), key=_rank, reverse=True)
        for log in logs:
            self._read_deck(log)
        best: tuple[_Log, Belief] | None = None
        for log in logs:
            # One run often writes two logs, and buffering holds one back. Older logs are past runs.
            if best and (log.reader is not best[0].reader or log.moved_s <= best[0].began_s):
                continue
            belief = log.belief([o for o in logs if o.reader is log.reader and o is not log])
            if belief and best is None:
                best = log, belief
            elif belief and best and belief.total == best[1].total and belief.share > best[1].share:
                best = best[0], belief
        return best[1] if best else None

    def _read_deck(self, log: _Log) -> None:
        # A deck that has been read stays: later commands belong to later runs.
        due = log.deck_version != self._decks.version and not log.deck.histories
        wanted = log.reader.arguments or log.reader.deck
        if due and wanted and self._deck_readings < _MAX_DECK_READINGS:
            self._deck_readings += 1
            log.deck, log.deck_version = self._decks.read(log.reader), self._decks.version


def _rank(log: _Log) -> tuple[bool, float, float]:
    return log.reader.workflow, log.moved_s, log.began_s
