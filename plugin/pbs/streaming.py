"""Reads `qstat -f` job by job while it is being printed, since the whole may be hundreds of MB."""

import re
from collections.abc import Mapping
from functools import cache

from lastlap.plugin.pbs.formats import USED, Listing, read_body, read_timestamp, read_whole

_FIRST_JOB = re.compile(r'"Jobs":[ \t]*\{(?=\r?\n(\t| {4})\1")')
_CLOSING = re.compile(r"\s*\}\s*\}")
#: A listing whose first job has not begun within so many characters is read whole.
_LONGEST_HEAD = 4096


class JobStream:
    """Takes any form of the listing. Of a job whose digest is `known`, it gives only `USED`.

    No value holds a bare line break, so indentation tells the jobs of a JSON listing apart.
    """

    def __init__(self, known: Mapping[str, int] | None = None) -> None:
        self._known = known or {}
        self._listing = Listing()
        self._unreadable: set[str] = set()
        self._head = ""
        #: Empty until the first job of a JSON listing has been found.
        self._indent = ""
        #: The job whose text is not known to be complete, and that text.
        self._job_id: str | None = None
        self._held: list[str] = []

    def feed(self, text: str) -> None:
        self._held.append(text)
        if not self._indent and len(self._head) < _LONGEST_HEAD:
            self._head += text[: _LONGEST_HEAD - len(self._head)]
            if self._head.lstrip().startswith("{") and (first := _FIRST_JOB.search(self._head)):
                stamp = re.search(r'"timestamp":\s*([0-9]+)', self._head[: first.start()])
                self._listing.timestamp = read_timestamp(stamp and stamp[1])
                self._indent, self._held = first[1], ["".join(self._held)[first.end() :]]
        if self._indent and _heading(self._indent).search(self._held[-1]):
            self._held = [self._read_complete("".join(self._held))]

    def finish(self) -> Listing:
        """Raises `FormatError` if nothing can be made of it."""
        text, listing = "".join(self._held), self._listing
        if not self._indent:
            return read_whole(text)
        text = self._read_complete(text)
        end = text.rfind(f"\n{self._indent}}}")
        whole = end >= 0 and _CLOSING.match(text, end)
        self._read(self._job_id or "", text[:end] if whole else text)
        for job_id in self._unreadable:
            listing.records.pop(job_id, None)
            listing.digests.pop(job_id, None)
        # If it was cut short, any number of jobs may be missing.
        listing.unreadable = max(len(self._unreadable), not whole)
        return listing

    def _read_complete(self, text: str) -> str:
        """Reads each job that another follows, and returns the text of the last."""
        body, *rest = _heading(self._indent).split(text)
        for job_id, following in zip(rest[::2], rest[1::2], strict=True):
            if self._job_id is not None or body.strip():
                self._read(self._job_id or "", body)
            self._job_id, body = job_id, following
        return body

    def _read(self, job_id: str, body: str) -> None:
        records, digests = self._listing.records, self._listing.digests
        if job_id in records or job_id in self._unreadable:
            # There is no telling which of the two is real.
            self._unreadable.add(job_id)
            return
        parts = _clocks(self._indent).split(body)
        # Usage comes before the other clocks. Anywhere else, its walltime counts as a change.
        used = parts.pop(1) if len(parts) > 1 else None
        digest = hash((used is None, *parts))
        if digest == self._known.get(job_id):
            records[job_id], digests[job_id] = {USED: used} if used else {}, digest
        elif (record := read_body(body)) is None:
            self._unreadable.add(job_id)
        else:
            records[job_id] = record
            if record.get(USED) == used:
                digests[job_id] = digest


@cache
def _heading(indent: str) -> re.Pattern[str]:
    return re.compile(rf'\n{indent * 2}"([^"\n]*)":[ \t]*(?=\{{)')


@cache
def _clocks(indent: str) -> re.Pattern[str]:
    """Matches what PBS rewrites while a job runs or waits, and captures the walltime used."""
    line, colon = rf"\n{indent * 3}", r":[ \t]*+"
    # With no bracket in it, a comment holds no marker.
    plain = r'"[^"\\\n\[]*+"'
    other = rf'{line}{indent}"(?!walltime")\w++"{colon}(?:{plain}|[0-9.]++)'
    walltime = rf'{line}{indent}"walltime"{colon}"([0-9:]++)"'
    usage = rf'resources_used"{colon}\{{(?:{other},)*+{walltime}(?:,{other})*+{line}\}}'
    return re.compile(rf'{line}"(?:{usage}|(?:mtime|eligible_time|comment)"{colon}{plain})')
