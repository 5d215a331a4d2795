"""Reads the lines by which a job reports its own progress and checkpoints."""

import re

from lastlap.core.beliefs import Belief
from lastlap.progress.shares import share_of

MARK = "LASTLAP_PROGRESS"
_NUMBER = r"([0-9]{1,18}(?:\.[0-9]{0,18})?(?:[eE][-+]?[0-9]{1,3})?)"
#: A launcher or a logger may put its own words first.
_LINE = re.compile(rf"{MARK}[ \t]+{_NUMBER}[ \t]+{_NUMBER}(?!\S)")
_CHECKPOINT_MARK = "LASTLAP_CHECKPOINT"
#: A script that prints itself, or is traced, shows the command too.
_CHECKPOINT_LINE = re.compile(rf"(?<!echo )(?<!\S){_CHECKPOINT_MARK}[ \t\r]*\n")


def reports_checkpoint(text: str) -> bool:
    return _CHECKPOINT_MARK in text and _CHECKPOINT_LINE.search(text) is not None


def reported(done: float, total: float) -> Belief | None:
    share = share_of(done, total)
    return None if share is None else Belief(share, done, total, "reported", "the job's own report")


def last_reported(lines: list[str]) -> Belief | None:
    for done, total in reversed(_LINE.findall("\n".join(lines))):
        if belief := reported(float(done), float(total)):
            return belief
    return None
