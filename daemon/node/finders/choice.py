"""Chooses the finder for a scheduler, and loads no other."""

from lastlap.core.errors import LastlapError
from lastlap.daemon.node.finders.base import Finder


def finder_for(scheduler: str, node: str) -> Finder:
    if scheduler == "slurm":
        from lastlap.daemon.node.finders.slurm import SlurmFinder

        return SlurmFinder(node)
    if scheduler == "pbs":
        from lastlap.daemon.node.finders.pbs import PbsFinder

        return PbsFinder()
    raise LastlapError("the local scheduler has its own node daemon, inside `lastlap run`")
