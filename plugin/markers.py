"""Keeps our marker and our notice in a comment on a job, beside whatever others have written there.

[lastlap/1 requested_s=3600 limit_s=3900: It needs about 4m more and has 1m left. ...]
[lastlap: It will probably miss its limit of 1h: ...]
"""

import json
import re
from typing import Any

from lastlap.core.decisions import HOLDS
from lastlap.plugin.scheduler import Marker

VERSION = 1

_MARKER = r"\[lastlap/([0-9]{1,4})((?: [a-z_]+=[a-z0-9]{1,20})*)(?:: ([^\]\"]*))?\]"
_FIND = re.compile(_MARKER)
_STRIP = re.compile(rf'(?:, )?"lastlap": ?"{_MARKER}"| ?{_MARKER}')
_NOTICE = r"\[lastlap: [^\]\"]*\]"
_STRIP_NOTICE = re.compile(rf'(?:, )?"lastlap_notice": ?"{_NOTICE}"| ?{_NOTICE}')
_NUMBERS = ("requested_s", "limit_s", "until", "was", "value")


def read_marker(comment: str) -> Marker | None:
    """Raises ValueError on a marker that this release cannot read."""
    if "[lastlap/" not in comment:
        return None
    match = _FIND.search(comment)
    if match is None or int(match[1]) != VERSION:
        raise ValueError("its marker is damaged, or from another release of lastlap")
    words = dict(word.split("=") for word in match[2].split())
    values: dict[str, Any] = {key: int(words[key]) for key in _NUMBERS if key in words}
    values["hold"] = words.get("hold")
    if values["hold"] not in (None, *HOLDS):
        raise ValueError("its marker names an unknown hold")
    if ("limit_s" in values) != bool(values.get("requested_s")):
        raise ValueError("its marker lacks the owner's walltime")
    # Some sites copy an owner's text into the comment. Undoing must never be a way to gain.
    if values.get("requested_s", 0) > values.get("limit_s", 0) or (
        words.get("hold") in ("lift", "shield") and values.get("was", 0) > values.get("value", 0)
    ):
        raise ValueError("its marker is not one that lastlap writes")
    return Marker(reason=match[3] or "", **values)


def with_marker(comment: str, marker: Marker | None) -> str:
    """The comment with this marker in place of any earlier one. A JSON object stays one."""
    rest = _stripped(_STRIP, comment)
    if marker is None:
        return rest
    words = [
        f"{key}={value:.0f}" for key in _NUMBERS if (value := getattr(marker, key)) is not None
    ]
    words += [f"hold={marker.hold}"] if marker.hold else []
    reason = re.sub(r"[^A-Za-z0-9 .,;:%()'_+@-]", "?", marker.reason[:300])
    text = " ".join([f"[lastlap/{VERSION}", *words]) + (f": {reason}]" if reason else "]")
    return _appended(rest, "lastlap", text)


def with_notice(comment: str, text: str) -> str:
    """The comment with this notice to the owner in place of any earlier one."""
    words = re.sub(r"[^A-Za-z0-9 .,;:%()=-]", "?", text[:300])
    return _appended(_stripped(_STRIP_NOTICE, comment), "lastlap_notice", f"[lastlap: {words}]")


def _stripped(ours: re.Pattern[str], comment: str) -> str:
    """What we wrote may have come first, and leave the separator of what followed it."""
    rest = ours.sub("", comment)
    return rest if rest == comment else re.sub(r'^ (?=\[lastlap)|(?<=\{), (?="lastlap)', "", rest)


def _appended(rest: str, key: str, text: str) -> str:
    members = _json_members(rest)
    if members is None:
        return f"{rest} {text}" if rest else text
    head, brace, tail = rest.rpartition("}")
    return f'{head}{", " if members else ""}"{key}": "{text}"{brace}{tail}'


def _json_members(text: str) -> int | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return len(value) if isinstance(value, dict) else None
