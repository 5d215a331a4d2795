"""Turns a job's arguments, inputs, output and file names into a record of candidates."""

import collections
import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from lastlap.core.keyed_hash import blake2b
from lastlap.core.run_numbers import Place, RisingNumber, RunNumbers, StatedNumber
from lastlap.progress import names
from lastlap.progress.frames import FrameCounter
from lastlap.progress.slots import Slot, SlotReader, in_arguments, value_of, without_prefixes

MAX_SLOTS = 4096
#: Stated numbers from each of the arguments, the inputs and the output; and from one input.
#: Those with a telling name have `_SPARE` more.
MAX_STATED, _MAX_PER_INPUT, _SPARE = 512, 192, 64
MAX_COUNTERS = 32
MAX_READINGS = 128
MAX_NAMES = 256
_INPUT_LINES = 1000
_MAX_RESTARTS = 3
#: A counter that fails sooner than this was chance, and is forgotten.
_MEMORABLE_RISES = 8

_NUMBERED = re.compile(r"(.*?)([0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)((?:\.[A-Za-z]\w*)*|\D*)")


class _SlotValues:
    """The values of one slot in one file."""

    def __init__(self, slot: Slot, value: float, leading: bool) -> None:
        self.slot, self.leading = slot, leading
        self.first = self.last = value
        self.hash = self.rises = self.line = self.false_starts = self.rises_at_restart = 0
        self.carried = self.origin = self.gap_s = 0.0
        self.strides: list[float] = []
        self.readings: list[tuple[float, float]] = []
        self.restarts_s: tuple[float, ...] = ()
        self.until_s: float | None = None
        #: The hash under which its first value stands as a stated number.
        self.stated: int | None = None

    def rise(self, value: float, age_s: float) -> None:
        if self.rises == 0 and self.first > 2.5 * (value - self.first):
            self.origin = self.first
        self.strides = [*self.strides[-2:], value - self.last]
        self.last = value
        self.rises += 1
        self._read(age_s)

    def _read(self, age_s: float) -> None:
        readings = self.readings
        crowded = len(readings) > 1 and readings[-1][0] - readings[-2][0] < self.gap_s
        if readings and (crowded or readings[-1][0] >= age_s):
            readings.pop()
        readings.append((age_s, self.carried + self.last))
        if len(readings) > MAX_READINGS:
            self.gap_s = 2 * (age_s - readings[0][0]) / MAX_READINGS
            spread = {(age - readings[0][0]) // self.gap_s: (age, v) for age, v in readings[1:]}
            self.readings = [readings[0], *spread.values()]

    def fall(self, value: float, age_s: float) -> None:
        if self.rises < 2 and self.false_starts < 2:
            # A header may print some other number in the counter's place.
            self.first = self.last = value
            self.readings = []
            self.rises, self.origin, self.false_starts = 0, 0.0, self.false_starts + 1
        elif (
            self.rises >= self.rises_at_restart + 2
            and len(self.restarts_s) < _MAX_RESTARTS
            and value.is_integer()
            and 0 <= value <= self.first
        ):
            self.carried += self.last
            self.last, self.rises_at_restart = value, self.rises
            self.restarts_s += (age_s,)
            self._read(age_s)
        else:
            self.until_s = age_s

    def counter(self) -> RisingNumber:
        stride = sorted(self.strides)[(len(self.strides) - 1) // 2]
        return RisingNumber(
            self.hash,
            tuple(self.readings),
            self.slot.counts,
            self.leading,
            self.origin,
            stride,
            self.rises,
            self.line,
            self.restarts_s,
            self.until_s,
        )


class NumberRecorder:
    """One run. Lessons apply only to records that were made with the same key."""

    def __init__(self, key: bytes) -> None:
        self._key = blake2b(key).digest()
        self._readers: dict[Hashable, SlotReader] = {}
        self._frames: dict[Hashable, FrameCounter] = collections.defaultdict(FrameCounter)
        self._tracks: dict[tuple[Hashable, str], _SlotValues] = {}
        self._counters: list[_SlotValues] = []
        #: By hash, the latest slot to rise for the first time.
        self._risen: dict[int, _SlotValues] = {}
        self._stated: dict[int, StatedNumber] = {}
        self._held: collections.Counter[Place] = collections.Counter()
        self._series: collections.Counter[str] = collections.Counter()
        self._line = 0

    def numbers(self, expected: Iterable[int] = ()) -> RunNumbers:
        """A counter has risen twice, or once if earlier runs make its slot `expected`."""
        tracks = sorted(self._counters, key=_worth, reverse=True)[:MAX_COUNTERS]
        new = (self._risen.get(slot) for slot in dict.fromkeys(expected))
        tracks += [track for track in new if track and track.rises == 1]
        return RunNumbers(tuple(self._stated.values()), tuple(track.counter() for track in tracks))

    def forget(self, file: Hashable) -> None:
        self._readers.pop(file, None)
        self._frames.pop(file, None)

    def arguments(self, arguments: Sequence[str], age_s: float) -> None:
        for slot, value in in_arguments(arguments):
            self._state("arguments", slot.name, slot, value, age_s)

    def input(self, name: str, text: str, age_s: float) -> None:
        reader, kind = SlotReader(is_input=True), PurePosixPath(name).suffix
        rows = [
            reader.read(without_prefixes(line[:4000]))
            for line in text.splitlines()[:_INPUT_LINES]
            if not line.lstrip().startswith(("#", "!", ";", "//"))
        ]
        alike = collections.Counter(slots for slots, _ in rows)
        seen: collections.Counter[str] = collections.Counter()
        taken = 0
        for slots, numbers in rows:
            # A table, such as of coordinates, is data and would match any count by chance.
            if len(slots) >= 3 and alike[slots] >= 3 and not any(s.role or s.bare for s in slots):
                continue
            for slot, digits in zip(slots, numbers, strict=False):
                seen[slot.name] += 1
                taken += 1
                if taken <= _MAX_PER_INPUT or slot.role:
                    place = f"{kind} {slot.name} {seen[slot.name]}"
                    self._state("input", place, slot, value_of(digits), age_s)

    def output(self, file: Hashable, lines: Iterable[str], age_s: float) -> None:
        reader = self._readers.get(file) or self._readers.setdefault(file, SlotReader())
        for line in lines:
            self._line += 1
            slots, numbers = reader.read(line)
            for slot, digits in zip(slots, numbers, strict=False):
                track = self._tracks.get((file, slot.name))
                if track is None:
                    leading = slot.leading and digits.isdigit()
                    track = self._begin(file, slot, value_of(digits), leading)
                    if not slot.bare:
                        track.stated = self._state("output", slot.name, slot, track.first, age_s)
                elif track.until_s is None and (value := value_of(digits)) != track.last:
                    self._move(track, value, age_s)

    def frames(self, file: Hashable, text: str, skipped_chars: int, age_s: float) -> None:
        frames = self._frames[file]
        if count := float(frames.count(text, skipped_chars)):
            slot = Slot(f"frames/{frames.name}", "frame")
            track = self._tracks.get((file, slot.name)) or self._begin(file, slot, 0.0, False)
            if track.until_s is None and count > track.last:
                self._move(track, count, age_s)

    def names(self, paths: Sequence[str], age_s: float) -> None:
        """Numbered checkpoints and time folders."""
        found = (_NUMBERED.fullmatch(PurePosixPath(path).name[-80:]) for path in paths[-MAX_NAMES:])
        for value, before, after in sorted((float(m[2]), m[1], m[3]) for m in found if m):
            before = re.sub("[0-9]+", "", before)
            track = self._tracks.get((None, f"{before}/{after}"))
            if track is None:
                counts = names.counted([before]) if before or after else names.TIME
                track = self._begin(None, Slot(f"{before}/{after}", counts), value, leading=True)
            elif value > track.last:
                if track.rises == 0:
                    # What comes before the number is often the run's own name.
                    self._series[after] += 1
                    track.slot = track.slot._replace(name=f"/{after}/{self._series[after]}")
                self._move(track, value, age_s)

    def _hash(self, text: str) -> int:
        digest = blake2b(text.encode(errors="replace"), key=self._key, digest_size=6)
        return int.from_bytes(digest.digest())

    def _state(self, place: Place, name: str, slot: Slot, value: float, age_s: float) -> int | None:
        if not 0 < value < 1e18 or self._held[place] >= MAX_STATED + _SPARE * bool(slot.role):
            return None
        if (key := self._hash(f"{place} {name}")) in self._stated:
            return None
        self._held[place] += 1
        line = self._line if place == "output" else 0
        self._stated[key] = StatedNumber(
            key, value, place, slot.role, slot.unit, age_s, line, bare=slot.bare
        )
        return key

    def _begin(self, file: Hashable, slot: Slot, value: float, leading: bool) -> _SlotValues:
        if len(self._tracks) >= MAX_SLOTS:
            counters = set(self._counters)
            self._tracks = {key: t for key, t in self._tracks.items() if t in counters}
            self._risen.clear()
            self._series = collections.Counter(dict(self._series.most_common(MAX_NAMES)))
        track = self._tracks[file, slot.name] = _SlotValues(slot, value, leading)
        return track

    def _move(self, track: _SlotValues, value: float, age_s: float) -> None:
        if track.stated is not None:
            stated = self._stated[track.stated]
            if stated.since_s < age_s:
                self._stated[stated.slot] = replace(stated, until_s=age_s)
            else:
                del self._stated[stated.slot]
                self._held["output"] -= 1
            track.stated = None
        if not abs(value) < 1e18 or track.last < 0:
            track.until_s = age_s
        elif value < track.last:
            track.fall(value, age_s)
        else:
            track.rise(value, age_s)
            if track.rises == 1:
                track.hash, track.line = self._hash(f"counter {track.slot.name}"), self._line
                self._risen[track.hash] = track
            elif track.rises == 2:
                if len(self._counters) >= 8 * MAX_COUNTERS:
                    self._counters = sorted(self._counters, key=_worth)[4 * MAX_COUNTERS :]
                self._counters.append(track)
        if track.until_s is not None and track.rises < _MEMORABLE_RISES and track in self._counters:
            self._counters.remove(track)


def _worth(track: _SlotValues) -> tuple[bool, bool, int]:
    return bool(track.slot.counts or track.leading), track.until_s is None, track.rises
