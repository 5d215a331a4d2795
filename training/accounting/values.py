"""Numbers, durations and instants as accounting logs and spreadsheets write them."""

import re
from dataclasses import dataclass
from datetime import datetime, tzinfo

from lastlap.core.durations import LONGEST_S, parse_duration
from lastlap.core.errors import FormatError
from lastlap.training.locale_numbers import decimal_mark, in_doubt, number

#: Words that stand where a log has no value.
BLANKS = frozenset(
    {"", "-", "unknown", "none", "n/a", "#n/a", "na", "nan", "nat", "null", "\\n", "invalid"}
)
_NO_LIMIT = BLANKS | {"unlimited", "infinite", "partition_limit"}

_THOUSANDS = re.compile(r"[0-9]{1,3}(?:,[0-9]{3}|\.(?!000)[0-9]{3})")
_CLOCK = re.compile(
    r"(?:([0-9]{1,5})(?:-| days?,? ))?([0-9]{1,7})(?::([0-5]?[0-9]))?(?::([0-5]?[0-9]))?"
    r"([.,][0-9]{1,9})?"
)
_DATE = re.compile(
    r"([0-9]{1,4})([./-])([0-9]{1,2})\2([0-9]{1,4})[T ,]+([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?"
    r" ?([AP]M)?",
    re.IGNORECASE,
)
#: No instant in a log lies past this, in the year 2242.
LATEST = 2.0**33
MOST_CORES = 10**9


def amount(text: str) -> float:
    """A number in a log, where no other cell says which mark is the decimal one."""
    if text.isascii() and text.isdigit() and len(text) < 16:
        return float(text)
    value = number(text, decimal_mark([text]) or ".")
    if value is None:
        raise FormatError(f"{shown(text)} is not a number")
    if in_doubt(text) and not text.endswith(".000"):
        raise FormatError(f"{text!r} could be thousands or a fraction: write plain digits")
    return value


def count(text: str) -> int:
    """A number of cores, which sacct shortens to `2K` from 1024 up."""
    if _THOUSANDS.fullmatch(text):
        text = text[:-4] + text[-3:]  # Cores are whole, so this is no fraction.
    value = amount(text[:-1]) * 1024 if text.endswith("K") else amount(text)
    if value > MOST_CORES:
        raise FormatError(f"{shown(text)} is too many")
    return round(value)


def duration_s(text: str, bare_s: float) -> float | None:
    """Slurm's forms, PBS's clock, `1h30m`, or a bare number of units of `bare_s`."""
    if text.lower() in _NO_LIMIT:
        return None
    if (":" in text or "-" in text) and (match := _CLOCK.fullmatch(text)):
        days, first, second, third, fraction = match.groups()
        if days is None and third is None:
            total = int(first) * 60.0 + int(second)
        else:
            hours = int(days or 0) * 24 + int(first)
            total = hours * 3600.0 + int(second or 0) * 60 + int(third or 0)
        total += float(fraction.replace(",", ".")) if fraction else 0.0
    else:
        try:
            total = parse_duration(text) if text[-1].isalpha() else amount(text) * bare_s
        except FormatError as error:
            if "thousands" in str(error):
                raise
            raise FormatError(f"{shown(text)} is not a duration") from None
    if total > LONGEST_S:
        raise FormatError(f"{shown(text)} is over ten years")
    return total


@dataclass(frozen=True)
class Calendar:
    """How to read the dates of a log that does not give epoch seconds."""

    #: `None` is this machine's zone.
    zone: tzinfo | None = None
    #: For `strptime`, where the dates are not ISO 8601.
    pattern: str | None = None

    def instant(self, text: str, fold: int = 0) -> float | None:
        """Epoch seconds. `fold` 1 takes the later of an hour that the clocks repeat."""
        if text.lower() in BLANKS:
            return None
        try:
            if not self.pattern and ":" not in text and "-" not in text and "T" not in text:
                return _epoch(text)
            moment = self._moment(text)
            if moment.tzinfo is None and (self.zone or fold):
                moment = moment.replace(tzinfo=self.zone, fold=fold)
            epoch = moment.timestamp()
        except (ValueError, OverflowError, OSError, re.error):
            raise FormatError(
                f"{shown(text)} is not a date and time; --time-format takes another form"
            ) from None
        if not -86400 < epoch < LATEST:
            raise FormatError(f"{shown(text)} is not a time at which a job could have run")
        return epoch

    def _moment(self, text: str) -> datetime:
        if self.pattern:
            return datetime.strptime(text, self.pattern)
        try:
            return datetime.fromisoformat(text.replace(" UTC", "Z"))
        except ValueError:
            match = _DATE.fullmatch(text)
            if match is None:
                raise
        first, month, last, hour, minute = map(int, match.group(1, 3, 4, 5, 6))
        if first < 1000:
            if match[2] != "." or last < 1000:
                raise FormatError(
                    f"{text!r} may have its day or its month first: say which, as in "
                    "--time-format '%d/%m/%Y %H:%M:%S'"
                )
            first, last = last, first
        if match[8]:
            hour = hour % 12 + (12 if match[8].upper() == "PM" else 0)
        return datetime(first, month, last, hour, minute, int(match[7] or 0))


#: For logs that give epoch seconds.
EPOCH = Calendar()


def _epoch(text: str) -> float | None:
    value = amount(text)
    if not value:
        return None  # What Slurm's database holds for a time that never came.
    if 1e11 < value < LATEST * 1000:
        return value / 1000
    if not 1e8 < value < LATEST:
        raise FormatError(f"{text!r} is not epoch seconds; save a spreadsheet's dates as text")
    return value


def shown(text: str) -> str:
    """A value, short enough to quote in a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
