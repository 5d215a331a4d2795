"""The `[node]` table."""

from lastlap.core.config.section import Section
from lastlap.core.durations import Duration


class NodeConfig(Section, frozen=True, kw_only=True):
    """How the node daemon finds and samples jobs."""

    #: Time between windows while no decision is near.
    cruise: Duration = Duration(30)
    #: Whether the end of a job's output may be read for its progress.
    progress: bool = False
