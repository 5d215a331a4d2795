"""What an administrator's commands ask the controller."""

from typing import Annotated

from msgspec import Meta, Struct

from lastlap.core.decisions import Decision
from lastlap.core.forecasts import Activity, Forecast, Verdict
from lastlap.core.jobs import Job, State
from lastlap.core.wire.codec import Message

Name = Annotated[str, Meta(max_length=512)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]


class JobRow(Struct, frozen=True, kw_only=True):
    """One line of `lastlap jobs`."""

    id: str
    state: State
    user: str
    name: str
    partition: str
    app: str | None
    windows: int
    elapsed_s: float
    limit_s: float | None
    requested_s: float | None
    #: The median, and the range from 10% to 90%.
    remaining_s: float | None
    remaining_low_s: float | None
    remaining_high_s: float | None
    #: The chance of finishing within the limit in force.
    p_finish: float | None
    last_phase: Verdict
    activity: Activity


class AskJobs(Message, frozen=True, kw_only=True):
    """Asks for the queue and the jobs that ended lately. Answered with `JobRows`."""

    user: Name | None = None
    partition: Name | None = None
    node: Name | None = None
    ended_within_s: Annotated[float, Meta(ge=0, le=1e12)] = 3600.0


class JobRows(Message, frozen=True, kw_only=True):
    """Jobs, in the order in which the controller heard of them."""

    jobs: tuple[JobRow, ...]
    #: How long ago the hook last reported; `None` if it has not since the controller started.
    queue_age_s: float | None


class AskExplanation(Message, frozen=True):
    """Asks about the latest attempt with this id, printed or raw. Answered with `Explanation`."""

    id: Name


class Explanation(Message, frozen=True, kw_only=True):
    """All that is known about one attempt."""

    row: JobRow
    job: Job
    #: Of an ended job, the last one made while it ran.
    forecast: Forecast
    decisions: tuple[Decision, ...]
    #: The main channels' rates (gauges' values) over equal spans of the job's life.
    rates: dict[str, tuple[float | None, ...]]


class AskDecisions(Message, frozen=True, kw_only=True):
    """Asks for the latest decisions, of one job or of all. Answered with `Entries`."""

    id: Name | None = None
    limit: Count = 1000


class SourceScore(Struct, frozen=True, kw_only=True):
    """How a source's forecasts, or the combined ones, compare with the endings that followed."""

    source: str
    endings: int
    #: The share of endings inside the 10-90% range; 0.8 is calibrated.
    covered: float | None
    #: The median error in the share of the run done, over all endings and the latest fifth.
    error: float | None
    recent_error: float | None
    #: The users and arrays for which it is now ignored.
    distrusted: tuple[str, ...]


class BundleRow(Struct, frozen=True, kw_only=True):
    """A bundle in use."""

    path: str
    version: str
    machines: tuple[str, ...]
    events: tuple[str, ...]
    #: Held-out scores, by part.
    scores: dict[str, dict[str, float | None]]
    #: Why the version now on disk was not loaded.
    problem: str | None


class AskModels(Message, frozen=True):
    """Answered with `Models`."""


class Models(Message, frozen=True, kw_only=True):
    """What forecasts are made from, and how they have done."""

    bundles: tuple[BundleRow, ...]
    #: How many finished runs pace holds, by application.
    learned: dict[str, int]
    sources: tuple[SourceScore, ...]


AdminRequest = AskJobs | AskExplanation | AskDecisions | AskModels
