"""What an owner is told about a job: the kinds of notice, and the rule and words of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from lastlap.core.beliefs import Belief
from lastlap.core.decisions import Decision
from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Finite, Job
from lastlap.core.overruns import limit_option, overrun

#: The kind of the one message that stands for the notices of an array's tasks.
DIGEST = "digest"


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One notice, as it is stored and as the site's command gets it."""

    kind: str
    time: Finite
    #: The id as the scheduler prints it; in a digest, the array's.
    job: str
    attempt: str
    user: str
    #: The owner chose it.
    name: str
    #: What follows the job's id in a subject line.
    headline: str
    #: Whole sentences, with no text of the owner's.
    text: str
    array: str = ""
    limit_s: Finite | None = None
    suggested_limit_s: Finite | None = None
    #: It was only recorded: the job is observed, its owner has opted out, or no channel is set.
    withheld: bool = False


@dataclass(frozen=True, kw_only=True)
class Occasion:
    """What is known of a job at a moment when it may deserve a notice."""

    job: Job
    scheduler: str
    forecast: Forecast
    belief: Belief | None = None
    #: It has just passed one of the shares of its limit at which overruns are checked for.
    at_check: bool = False
    #: How much more time lastlap may give it unasked.
    cap_s: float = 0.0
    #: The site's rules let its owner ask for time.
    may_ask: bool = False
    #: It stops at its limit on purpose.
    self_timed: bool = False
    #: For how long it has made no progress, once that is long enough to be a hang.
    hung_s: float | None = None
    #: Its GPUs have been idle for as long as a hang would take.
    gpus_idle: bool = False
    #: The extension that it has just been given.
    extension: Decision | None = None


class Wording(NamedTuple):
    text: str
    suggested_limit_s: float | None = None


class NoticeKind(NamedTuple):
    headline: str
    #: `None` if the occasion calls for no notice of this kind.
    wording: Callable[[Occasion], Wording | None]
    #: The owner can still save work, so an array's digest does not wait for the array's end.
    urgent: bool = True


def _will_miss(now: Occasion) -> Wording | None:
    job = now.job
    found = overrun(now.forecast, job.elapsed_s, job.limit_s, job.signal_s)
    if found is None or not now.at_check or now.self_timed:
        return None
    # An early extension may yet make the warning needless.
    needed_s = found.runtime_s + job.signal_s
    if needed_s <= found.limit_s + now.cap_s and job.elapsed_s < found.limit_s / 2:
        return None
    other_way = " Or request more time for this run, with lastlap ask." if now.may_ask else ""
    # In the job's comment this takes the place of the notice on its GPUs.
    if idle := _idle_gpus(now):
        other_way = f" {idle.text}"
    return Wording(found.sentence(now.scheduler) + other_way, found.suggested_limit_s)


def _hung(now: Occasion) -> Wording | None:
    if now.hung_s is None:
        return None
    gpus, seen = (
        now.forecast.gpus,
        f"It has made no progress for at least {format_duration(now.hung_s)}.",
    )
    if gpus and gpus.state == "hung":
        seen = f"It seems to have hung: {gpus.problem}."
    return Wording(f"{seen} Look at its output, and cancel it if it is stuck.")


def _idle_gpus(now: Occasion) -> Wording | None:
    if not now.gpus_idle or now.forecast.gpus is None:
        return None
    return Wording(
        f"Its GPUs have been idle for {format_duration(now.forecast.gpus.for_s)}, and it gets no "
        "extra time while they are. Check that it uses them, or submit it without GPUs."
    )


def _extended(now: Occasion) -> Wording | None:
    grant = now.extension
    if grant is None or grant.before_s is None or grant.after_s is None:
        return None
    before, after = format_duration(grant.before_s), format_duration(grant.after_s)
    text = f"Its limit was raised from {before} to {after}."
    # No later notice says so if it is.
    if grant.cause in ("early", "checkpoint"):
        text += " The extra time may be taken back if it proves to be of no use."
    return Wording(text)


def _timed_out(now: Occasion) -> Wording | None:
    job = now.job
    if job.state != "timeout" or now.self_timed or now.forecast.chained:
        return None
    return stopped_wording(now, f"It timed out after {format_duration(job.elapsed_s)}")


def stopped_wording(now: Occasion, opening: str) -> Wording:
    """How far a job had come when its time ran out, and the limit that it needs."""
    text = f"{opening}{_how_far(now)}."
    if found := overrun(now.forecast, now.job.elapsed_s, now.job.elapsed_s, now.job.signal_s):
        option = limit_option(found.suggested_limit_s, now.scheduler)
        return Wording(f"{text} Submit it with {option}.", found.suggested_limit_s)
    return Wording(text)


def _how_far(now: Occasion) -> str:
    left_s, ran_s = now.forecast.remaining_s(), now.job.elapsed_s
    if now.belief:
        words = f", {min(now.belief.share, 0.99):.0%} of the way by its own count"
    elif left_s is not None and not now.forecast.resting:
        words = f", about {min(ran_s / (ran_s + left_s or 1.0), 0.99):.0%} of the way"
    else:
        words = ", and lastlap could not tell how far it had come"
    return words + ("; it was making no progress" if now.forecast.resting else "")


KINDS = {
    "overrun": NoticeKind("will miss its time limit", _will_miss),
    "idle-gpus": NoticeKind("leaves its GPUs idle", _idle_gpus),
    "hung": NoticeKind("seems to have hung", _hung),
    "extended": NoticeKind("was given more time", _extended, urgent=False),
    "timeout": NoticeKind("timed out", _timed_out),
}


def notices_for(occasion: Occasion, now: float) -> list[Notice]:
    job = occasion.job
    return [
        Notice(
            kind=name,
            time=now,
            job=job.id,
            attempt=job.attempt,
            user=job.user,
            name=job.name,
            headline=kind.headline,
            text=wording.text,
            array=job.array or "",
            limit_s=job.limit_s,
            suggested_limit_s=wording.suggested_limit_s,
        )
        for name, kind in KINDS.items()
        if (wording := kind.wording(occasion))
    ]


def digest_of(notices: list[Notice], now: float) -> Notice:
    """For the notices of one array's tasks: a paragraph on each kind, and its neediest task."""
    paragraphs, headlines = [], []
    for name, kind in KINDS.items():
        if own := [notice for notice in notices if notice.kind == name]:
            worst = max(own, key=lambda notice: notice.suggested_limit_s or 0.0)
            others = f" So far this is true of {len(own):,} tasks." if len(own) > 1 else ""
            paragraphs.append(f"Task {worst.job}: {worst.text}{others}")
            headlines.append(kind.headline)
    first = notices[0]
    return Notice(
        kind=DIGEST,
        time=now,
        job=first.array,
        attempt="",
        user=first.user,
        name=first.name,
        headline=f"has a task that {headlines[0]}",
        text="\n\n".join([*paragraphs, "This is the only message about this array."]),
        array=first.array,
        limit_s=first.limit_s,
        suggested_limit_s=max(notice.suggested_limit_s or 0.0 for notice in notices) or None,
    )
