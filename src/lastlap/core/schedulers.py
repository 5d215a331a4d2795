"""The table of schedulers. Code is named as `module:attribute`, and imported only when used."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class Backend(NamedTuple):
    """What lastlap has for one scheduler. A part that it lacks is empty."""

    #: Limits are whole multiples of this.
    unit_s: float
    #: Makes its `Scheduler` from a `Config`.
    adapter: str = ""
    #: Makes its `Finder` from a node's name.
    finder: str = ""
    #: The scheduler's program that starts jobs on a node.
    node_daemon: str = ""
    #: Yields `doctor`'s own checks for it, from a `Config` and the adapter's `features`.
    checks: str = ""
    #: Finds its accounting history on this host, for `init`.
    history: str = ""


SCHEDULERS = {
    "slurm": Backend(
        unit_s=60.0,
        adapter="lastlap.plugin.slurm.adapter:Slurm",
        finder="lastlap.daemon.node.finders.slurm:SlurmFinder",
        node_daemon="slurmd",
        checks="lastlap.admin.doctor.scheduler:slurm_checks",
        history="lastlap.admin.history_import:slurm_history",
    ),
    "pbs": Backend(
        unit_s=1.0,
        adapter="lastlap.plugin.pbs.adapter:Pbs",
        finder="lastlap.daemon.node.finders.pbs:PbsFinder",
        node_daemon="pbs_mom",
        checks="lastlap.admin.doctor.scheduler:pbs_checks",
        history="lastlap.admin.history_import:pbs_history",
    ),
    # `lastlap run` makes this one's parts itself.
    "local": Backend(unit_s=0.01),
}
CLUSTER_SCHEDULERS = [name for name, backend in SCHEDULERS.items() if backend.adapter]

if TYPE_CHECKING:
    SchedulerName = str
else:
    SchedulerName = Literal[*SCHEDULERS]
