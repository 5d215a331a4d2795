"""Adds up what became of the jobs of a period, one at a time, for the report."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from lastlap.admin.report_owners import OwnerTotals
from lastlap.core.decisions import NOTES, Decision
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.rules import Rules
from lastlap.core.wire.admin import EndedJob

#: The refusals that rest on the forecast. Any other is the site's or the owner's own bar.
_JUDGEMENTS = ("forecast", "unknown", "stalled", "idle gpus")
_LARGEST = 25


@dataclass
class Amount:
    """Jobs and their work. Where it is an expectation, jobs need not be whole."""

    jobs: float = 0.0
    core_s: float = 0.0
    gpu_s: float = 0.0

    def add(self, job: Job, seconds: float, jobs: float = 1.0) -> None:
        self.jobs += jobs
        self.core_s += jobs * job.cores * seconds
        self.gpu_s += jobs * job.gpus * seconds


@dataclass
class Balance:
    """The walltime's worth of work in jobs that were saved, and the extra time of the others."""

    saved: Amount = field(default_factory=Amount)
    wasted: Amount = field(default_factory=Amount)

    def add(self, job: Job, work_s: float, extra_s: float, chance: float) -> None:
        self.saved.add(job, work_s, chance)
        self.wasted.add(job, extra_s, 1 - chance)


class ReportedJob(NamedTuple):
    """A job that reached its walltime. The serial number breaks ties."""

    core_s: float
    serial: int
    ending: EndedJob
    fate: str


class PeriodTotals:
    """Its size does not grow with the number of jobs."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.ended = Amount()
        self.timed_out = Amount()
        #: The jobs of chains that reached their walltime. No other sum of such jobs has them.
        self.chained = Amount()
        #: The extra time that those used.
        self.chained_extra = Amount()
        #: Of the jobs that reached their walltime; each stage is within the one before.
        self.stages = {name: Amount() for name in ("reached", "watched", "forecast", "permitted")}
        self.fates: defaultdict[str, Amount] = defaultdict(Amount)
        self.ours = Balance()
        #: What a flat grace of the same cap would have done at worst, as forecast, and at best.
        self.flat = {name: Balance() for name in ("worst", "forecast", "best")}
        #: Of the jobs that `observe` mode would have extended: those that then timed out, what
        #: their last forecasts expect of them, and those that did not need it.
        self.would_extend, self.would_save, self.needless = Amount(), Balance(), Amount()
        #: All changes but extensions at the limit, by action and whether only observed.
        self.others: Counter[tuple[str, bool]] = Counter()
        #: By level: how many forecasts could be checked, and how many jobs had ended by then.
        self.calibration = {level: [0, 0] for level in (0.1, 0.5, 0.9)}
        self.owners = OwnerTotals()
        self._largest: list[ReportedJob] = []

    @property
    def largest(self) -> list[ReportedJob]:
        return sorted(self._largest, reverse=True)

    def add(self, ending: EndedJob) -> None:
        job = ending.job
        self.ended.add(job, job.elapsed_s)
        self._calibrate(ending)
        self.owners.add(ending)
        self.others.update(
            ("extend early" if d.early else d.action, d.observed)
            for d in ending.decisions
            if (d.early or d.action not in (*NOTES, "extend")) and (d.applied or d.observed)
        )
        grants = [d for d in _on_limit(ending) if d.action == "extend"]
        requested_s = job.requested_s or job.limit_s or job.elapsed_s
        extended = any(grant.stands for grant in grants) and job.elapsed_s > requested_s
        if ending.chained and (job.state == "timeout" or extended):
            self.chained.add(job, job.elapsed_s)
            if extended:
                self.chained_extra.add(job, job.elapsed_s - requested_s)
            return
        if job.state == "timeout":
            self.timed_out.add(job, job.elapsed_s)
        if job.state == "timeout" or extended:
            self._reached(ending, requested_s, extended)
        elif any(grant.observed and not grant.by for grant in grants):
            self.needless.add(job, job.elapsed_s)

    def _reached(self, ending: EndedJob, requested_s: float, extended: bool) -> None:
        job = ending.job
        extra_s = max(job.elapsed_s - requested_s, 0.0)
        fate = _fate(ending, extended)
        self.fates[fate].add(job, requested_s)
        passed = (True, ending.windows, _was_forecast(ending), not fate.startswith("barred"))
        for stage, through in zip(self.stages.values(), passed, strict=True):
            if not through:
                break
            stage.add(job, requested_s)
        keep = heapq.heappush if len(self._largest) < _LARGEST else heapq.heappushpop
        keep(
            self._largest, ReportedJob(job.cores * requested_s, int(self.ended.jobs), ending, fate)
        )

        cap_s = self._rules.for_job(job, ending.app).max_extension.of(requested_s)
        if fate in ("saved", "extended"):
            self.ours.add(job, requested_s, extra_s, fate == "saved")
        if job.state == "timeout" and extra_s < cap_s:
            # It was cut off, so nobody knows how much more it needed.
            chance = Forecast(quantiles_s=ending.quantiles_s).chance_within(cap_s - extra_s) or 0.0
            chances, used_s = (0.0, chance, 1.0), cap_s
        else:
            chances = (float(job.state == "completed" and extra_s <= cap_s),) * 3
            used_s = min(extra_s, cap_s)
        for balance, each in zip(self.flat.values(), chances, strict=True):
            balance.add(job, requested_s, used_s, each)
        if fate == "observed":
            self.would_extend.add(job, requested_s)
            self.would_save.add(job, requested_s, used_s, chances[1])

    def _calibrate(self, ending: EndedJob) -> None:
        """Only instants within the job's limit count, since only there is the truth always seen."""
        job = ending.job
        if job.state not in ("completed", "timeout"):
            return
        for sample in ending.outlooks:
            spans_s = (sample.low_s, sample.middle_s, sample.high_s)
            for counts, span_s in zip(self.calibration.values(), spans_s, strict=True):
                by_s = sample.age_s + span_s
                if job.limit_s is None or by_s <= job.limit_s:
                    counts[0] += 1
                    counts[1] += job.state == "completed" and job.elapsed_s <= by_s


def _on_limit(ending: EndedJob) -> list[Decision]:
    """Less the early grants that were given back whole."""
    kept: list[Decision] = []
    for each in ending.decisions:
        if each.action in ("extend", "refuse", "leave"):
            kept.append(each)
        elif each.action == "return" and each.after_s == each.requested_s and not each.error:
            kept = [d for d in kept if not (d.early and d.observed == each.observed)]
    return kept


def _was_forecast(ending: EndedJob) -> bool:
    """A job that a rule bars is refused without a look at its forecast."""
    decisions = _on_limit(ending)
    if any(decision.chance is not None for decision in decisions):
        return True
    return bool(ending.quantiles_s) and not any(d.cause in ("unknown", "grace") for d in decisions)


def _fate(ending: EndedJob, extended: bool) -> str:
    """In a word, why a job that reached its walltime ended as it did."""
    if extended:
        if any(d.action == "extend" and d.stands and d.by for d in ending.decisions):
            return "by hand"
        if ending.job.state == "completed":
            return "saved"
        causes = [d.cause for d in ending.decisions if d.action == "extend" and d.stands]
        return "checkpoint" if causes[-1] == "checkpoint" else "extended"
    decisions = [d for d in _on_limit(ending) if not (d.by and d.observed)]
    if any(decision.action == "extend" and decision.observed for decision in decisions):
        return "observed"
    if not decisions:
        return "undecided"
    # An order that came too late, or was refused, does not undo the hook's own reason.
    last = ([decision for decision in decisions if not decision.by] or decisions)[-1]
    if last.action != "refuse":
        return "left" if last.action == "leave" else "failed"
    if last.cause not in _JUDGEMENTS:
        return "missed" if last.cause == "missed" else f"barred {last.cause}"
    return last.cause if ending.windows else "unwatched"
