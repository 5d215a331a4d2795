"""All that the sources may know about a running job. It leaves out the job's limit on purpose."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from lastlap.core.beliefs import Belief, UnreadBy
from lastlap.core.channels import SAMPLE_PERIOD_S
from lastlap.core.machine import Machine
from lastlap.core.profiles import Profile
from lastlap.forecast.trace import Trace, summed


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """A job's own past, live from the controller or cut from a profile."""

    app: str
    user: str = ""
    #: One for each node or rank that reports. Live, all but the newest readings are thinned.
    parts: tuple[Trace, ...]
    #: Nodes that the job holds and that have no fresh readings.
    silent_nodes: int = 0
    period_s: float = SAMPLE_PERIOD_S
    machine: Machine = field(default_factory=Machine)
    mica: dict[str, float] = field(default_factory=dict)
    gpus: int = 0
    #: What its newest share of progress rests on. A node of an earlier release does not say.
    belief: Belief | None = None
    unread_by: UnreadBy = ""

    @staticmethod
    def of(profile: Profile) -> "Evidence":
        """A whole recorded run; `until` gives what was known during it."""
        return Evidence(
            app=profile.app,
            user=profile.user,
            parts=tuple(Trace.of(series) for series in profile.series),
            period_s=profile.period_s,
            machine=profile.machine,
            mica=profile.mica,
        )

    def until(self, age_s: float) -> "Evidence":
        return replace(self, parts=tuple(part.until(age_s) for part in self.parts), belief=None)

    @cached_property
    def whole(self) -> Trace:
        """The job's parts added up."""
        return summed(self.parts)


@dataclass(frozen=True)
class Abstention:
    """A source's reason for giving no answer, as a clause such as "no earlier run of xz"."""

    reason: str
