"""Reads what PBS's commands print, in either JSON dialect or as text, into flat records.

qstat writes a job's environment into its JSON unchecked, so one job can make the whole listing
invalid. So each job is read on its own, with its environment cut out, and repaired if need be.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lastlap.core.errors import FormatError

#: Values are text, and resources have dotted names such as `Resource_List.walltime`.
Record = dict[str, str]

#: With this in a job's environment, its owner wants no more time than was asked for.
FIRM = "LASTLAP_FIRM"
#: Likewise, its owner wants no notices.
QUIET = "LASTLAP_QUIET"
USED = "resources_used.walltime"
JOB_ID = re.compile(r"[0-9]{1,20}(?:\[[0-9]{0,10}\])?(?:\.[\w.-]{1,255})?(?:@[\w.:-]{1,255})?")

_ENVIRONMENT = re.compile(r'\n([ \t]+)"Variable_List":[ \t]*\{(?=\r?\n)')
_SWITCHES = {
    name: re.compile(rf'(?:^|[,"]){name}(?:=|":\s*"?)(?:1|true|yes)\b', re.IGNORECASE)
    for name in (FIRM, QUIET)
}
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[^\s"{}\[\]:,]++')
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')
_ATTRIBUTE = re.compile(r"(?: {4})?([A-Za-z_][\w.-]*) = ?(.*)")
_DECODE_ERRORS = (ValueError, RecursionError)


@dataclass
class Listing:
    """One command's records, by the name or id of what each describes."""

    records: dict[str, Record] = field(default_factory=dict)
    unreadable: int = 0
    #: When it was printed. Text does not say.
    timestamp: float | None = None
    #: Of each job's text, less its usage, `mtime`, `eligible_time` and any comment with no marker.
    digests: dict[str, int] = field(default_factory=dict, compare=False)


def read_whole(text: str) -> Listing:
    """Reads `qstat -f` as text, or as JSON that is not laid out in PBS's own way."""
    if not text.lstrip().startswith("{"):
        return read_text(text, "Job Id:")
    try:
        document, _ = _decode(_without_environments(text))
    except _DECODE_ERRORS:
        raise FormatError("qstat printed JSON that cannot be read") from None
    # With no jobs there is only the header.
    if "Jobs" not in document and set(document) != {"timestamp", "pbs_version", "pbs_server"}:
        raise FormatError("qstat printed JSON that is not a list of jobs")
    return _listing(document, "Jobs")


def read_section(text: str, section: str) -> dict[str, Record]:
    """Reads the servers, queues or nodes of a JSON document: all of them, or none."""
    with suppress(*_DECODE_ERRORS):
        listing = _listing(_decode(text)[0], section)
        if listing.records and not listing.unreadable:
            return listing.records
    raise FormatError(f"PBS's answer holds no readable {section!r} section")


def read_text(text: str, heading: str) -> Listing:
    """Reads records that start with `heading`, and whose long values go on after a tab."""
    listing = Listing()
    first, *blocks = ("\n" + text.replace("\r\n", "\n")).split("\n" + heading)
    if first.strip() and not blocks:
        raise FormatError(f"expected {heading!r} from PBS, not {first.strip()[:60]!r}")
    repeated = set()
    for block in blocks:
        block = block.replace("\n\t", "")
        name, *lines = block.split("\n")
        name = name.strip()
        if name in listing.records:
            repeated.add(name)
        pairs = [(match[1], match[2]) for match in map(_ATTRIBUTE.fullmatch, lines) if match]
        listing.records[name] = _flat(_merged(pairs))
        # A line break in one variable parts the rest of the environment from its key.
        listing.records[name] |= _switched_on(block)
    # A value with a line break can pose as another job, and there is no telling which is real.
    for name in repeated:
        del listing.records[name]
    listing.unreadable = len(repeated)
    return listing


def read_body(body: str) -> Record | None:
    """One job's JSON object, unless it is beyond repair."""
    try:
        members, rest = _decode(_without_environments(body))
    except _DECODE_ERRORS:
        return None
    return _flat(members) if rest.strip() in ("", ",") else None


def _without_environments(text: str) -> str:
    """No value holds a bare line break, so the environment ends at a brace of its own depth."""
    kept, at = [], 0
    while match := _ENVIRONMENT.search(text, at):
        end = text.find(f"\n{match[1]}}}", match.end())
        if end < 0:
            break
        kept.append(text[at : match.end()])
        if text.find("LASTLAP_", match.end(), end) >= 0:
            kept.append(",".join(f'"{name}":1' for name in _switched_on(text[match.end() : end])))
        at = end
    return "".join((*kept, text[at:]))


def _decode(text: str) -> tuple[dict[str, Any], str]:
    """The object that the text starts with, and the rest of the text."""
    text = text.lstrip()
    try:
        document, end = _DECODER.raw_decode(text)
    except ValueError:
        text = _TOKEN.sub(_repaired, text)
        document, end = _DECODER.raw_decode(text)
    if not isinstance(document, dict):
        raise ValueError("not an object")
    return document, text[end:]


def _repaired(match: re.Match[str]) -> str:
    """Quotes a bare word such as `nan` or `0042`, and doubles a backslash that escapes nothing."""
    token = match[0]
    if not token.startswith('"'):
        return json.dumps(token)
    return _ESCAPE.sub(lambda each: each[0] if each[1] else "\\\\", token)


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """PBS repeats a key for each entry of a list. A repeated job is not to be believed."""
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    members = {}
    for key, value in pairs:
        if key not in members:
            members[key] = value
        elif JOB_ID.fullmatch(key):
            members[key] = None
        elif isinstance(value, dict) and isinstance(members[key], dict):
            members[key] = _merged([*members[key].items(), *value.items()])
        else:
            members[key] = f"{members[key]},{value}"
    return members


# Numbers stay as they were written: a job may be named `1.50`.
_DECODER = json.JSONDecoder(
    object_pairs_hook=_merged, parse_float=str, parse_int=str, parse_constant=str, strict=False
)


def _listing(document: dict[str, Any], section: str) -> Listing:
    members = document.get(section, {})
    if not isinstance(members, dict):
        raise FormatError(f"PBS's {section!r} section is not a table")
    records = {name: _flat(each) for name, each in members.items() if isinstance(each, dict)}
    return Listing(records, len(members) - len(records), read_timestamp(document.get("timestamp")))


def read_timestamp(value: object) -> float | None:
    return float(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,11}", value) else None


def _flat(members: dict[str, Any]) -> Record:
    record: Record = {}
    for key, value in members.items():
        if key == "Variable_List":
            record |= _switched_on(value if isinstance(value, str) else _switches(value))
        elif type(value) is str:
            record[key] = value
        elif type(value) is dict:
            for name, each in value.items():
                record[f"{key}.{name}"] = each if type(each) is str else _word(each)
        else:
            record[key] = _word(value)
    return record


def _switches(environment: object) -> str:
    known = environment if isinstance(environment, dict) else {}
    return ",".join(f'"{name}":{known[name]}' for name in _SWITCHES if name in known)


def _switched_on(text: str) -> Record:
    return {name: "1" for name, on in _SWITCHES.items() if name in text and on.search(text)}


def _word(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else json.dumps(value)
