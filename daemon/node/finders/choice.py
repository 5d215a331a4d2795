"""Chooses the finder for a scheduler, and loads no other."""

from pkgutil import resolve_name

from lastlap.core.errors import LastlapError
from lastlap.core.schedulers import SCHEDULERS
from lastlap.daemon.node.finders.base import Finder


def finder_for(scheduler: str, node: str) -> Finder:
    if not (name := SCHEDULERS[scheduler].finder):
        raise LastlapError("the local scheduler has its own node daemon, inside `lastlap run`")
    finder: Finder = resolve_name(name)(node)
    return finder
