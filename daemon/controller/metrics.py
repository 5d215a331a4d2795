"""The controller's state as Prometheus metrics. No label names a job, a user or a node."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, get_args

import msgspec
from prometheus_client import Metric

from lastlap import __version__
from lastlap.core.decisions import Action, Decision
from lastlap.core.wire.admin import AskStatus
from lastlap.core.wire.hook import HookStatus
from lastlap.daemon.controller.api import cluster
from lastlap.daemon.controller.ingest.join import WINDOW_OUTCOMES
from lastlap.daemon.controller.notifier import outcome_of
from lastlap.daemon.controller.server import CAUSES
from lastlap.daemon.controller.service import Controller

_HOOK_COUNTS = {
    "cycles": "Cycles that the hook has begun.",
    "failed_cycles": "Cycles that it could not finish.",
    "scheduler_calls": "Its calls to the scheduler.",
    "writes": "Changes that it has tried to make to jobs.",
    "failed_writes": "Changes that were rejected or not confirmed.",
    "missed_deadlines": "Jobs that reached their limit while their extension waited.",
}
_TIME_MOVED = {
    "granted": "Time added to limits.",
    "granted_early": "The part of that which was added early.",
    "returned": "Early time that was given back.",
}
_OUTCOMES = ("applied", "observed", "failed", "noted")
_CAUSES = (
    *("forecast", "unknown", "stalled", "cap", "budget", "reservation", "maximum", "allocation"),
    *("planned start", "draining", "rule", "firm", "exempt", "fixed", "manual", "missed"),
    *("request", "waiting", "idle gpus"),
)


class Metrics:
    """Measured in the controller's thread, and collected from any other."""

    def __init__(
        self,
        controller: Controller,
        notified: Mapping[str, int],
        delivered: Mapping[tuple[str, str], int],
    ) -> None:
        self._controller = controller
        self._notified = notified
        self._delivered = delivered
        # A counter that first appears at 1 shows no increase, so these start at zero.
        self._decisions = Counter({(a, o): 0 for a in get_args(Action) for o in _OUTCOMES})
        self._refusals = Counter(dict.fromkeys(_CAUSES, 0))
        self._core_s = {name: {"applied": 0.0, "observed": 0.0} for name in _TIME_MOVED}
        self._gpu_s = {name: {"applied": 0.0, "observed": 0.0} for name in _TIME_MOVED}
        self._latest: list[Metric] = []

    def count(self, decision: Decision) -> None:
        outcome = outcome_of(decision)
        self._decisions[decision.action, outcome] += 1
        if decision.action == "refuse":
            self._refusals[decision.cause] += 1
        if outcome not in ("applied", "observed"):
            return
        # What is drawn from the budgets is no guide: it has reserves and billing weights in it.
        added_s = (decision.after_s or 0.0) - (decision.before_s or 0.0)
        for name, counts in (
            ("granted", decision.action == "extend"),
            ("granted_early", decision.early),
            ("returned", decision.action == "return"),
        ):
            self._core_s[name][outcome] += counts * abs(added_s) * decision.cores
            self._gpu_s[name][outcome] += counts * abs(added_s) * decision.gpus

    def measure(self, now: float) -> None:
        self._latest = [*self._cluster(now), *self._models(), *self._hook(), *self._journal()]

    def collect(self) -> list[Metric]:
        return self._latest

    def _cluster(self, now: float) -> Iterator[Metric]:
        state = self._controller.dispatcher
        status, states = cluster.status(state, AskStatus(), now), cluster.node_counts(state, now)
        running = watched = forecast = 0
        for attempt in state.attempts:
            if attempt.job.state == "running":
                running += 1
                watched += attempt.windows > 0
                forecast += state.forecasts.log(attempt).has_forecast
        jobs = {"running": running, "watched": watched, "forecast": forecast}
        windows = {name: state.joiner.counts[name] for name in WINDOW_OUTCOMES}
        refused = {cause: self._controller.server.refused[cause] for cause in CAUSES}
        yield _family("build_info", "The controller's release.", {__version__: 1}, "version")
        yield _family("measured_timestamp_seconds", "When these were measured.", now)
        yield _family("paused", "1 while an administrator has paused actions.", status.paused)
        yield _family("queue_age_seconds", "Time since the hook reported.", status.queue_age_s)
        yield _family("jobs", "Running jobs, and how far each has come.", jobs, "stage")
        yield _family("nodes", "Nodes by the state of their daemon.", states, "state")
        quiet = state.forecasts.quiet_together
        yield _family("quiet_jobs", "Jobs held back for going quiet together.", quiet)
        yield _family("windows_total", "Windows by what became of them.", windows, "fate")
        text = "Forecasts near a decision with a last-phase verdict."
        yield _family("classified_total", text, state.forecasts.classified)
        text = "99th percentile of a forecast's age over its job's limit."
        yield _family("forecast_age_ratio", text, state.rounds.age_share(now))
        yield _family("refused_messages_total", "Messages turned away.", refused, "cause")

    def _models(self) -> Iterator[Metric]:
        state = self._controller.dispatcher
        bundles, scores = state.bundles.rows(), state.source_scores.summary()
        stuck = sum(bundle.problem is not None for bundle in bundles)
        yield _family("bundle_info", "Bundles in use.", {b.version: 1 for b in bundles}, "version")
        yield _family("bundle_problems", "Bundles whose new version cannot be loaded.", stuck)
        for name, field, text in (
            ("scored_endings", "endings", "Completed jobs that the scores rest on."),
            ("coverage_ratio", "covered", "Endings inside the 10-90% range."),
            ("error_ratio", "error", "Median error in the share of the run done."),
            ("recent_error_ratio", "recent_error", "That error over the latest fifth."),
        ):
            values = {score.source: getattr(score, field) for score in scores}
            yield _family(f"forecast_{name}", text, values, "source")
        ignored = {score.source: len(score.distrusted) for score in scores}
        text = "Users' programs and arrays for which the source is ignored."
        yield _family("forecast_distrusted", text, ignored, "source")

    def _hook(self) -> Iterator[Metric]:
        counts = msgspec.structs.asdict(self._controller.dispatcher.queue.status or HookStatus())
        yield _family("hook_unreadable_jobs", "Jobs that it could not read.", counts["unreadable"])
        for name, text in _HOOK_COUNTS.items():
            yield _family(f"hook_{name}_total", text, counts[name])

    def _journal(self) -> Iterator[Metric]:
        yield _family("decisions_total", "Decisions.", self._decisions, "action", "outcome")
        yield _family("refusals_total", "Refused extensions.", self._refusals, "cause")
        for name, text in _TIME_MOVED.items():
            yield _family(f"{name}_core_seconds_total", text, self._core_s[name], "outcome")
            yield _family(f"{name}_gpu_seconds_total", text, self._gpu_s[name], "outcome")
        yield _family("notifications_total", "Runs of on_decision.", self._notified, "outcome")
        yield _family("notices_total", "Tries at delivery.", self._delivered, "channel", "outcome")


def _family(name: str, text: str, values: Any, *labels: str) -> Metric:
    """`values` is one number, or numbers by their labels' values. `None` is left out."""
    kind = "counter" if name.endswith("_total") else "gauge"
    family = Metric(f"lastlap_{name.removesuffix('_total')}", text, kind)
    for key, value in (values if labels else {(): values}).items():
        if value is not None:
            named = dict(zip(labels, (key,) if isinstance(key, str) else key, strict=True))
            family.add_sample(f"lastlap_{name}", named, float(value))
    return family
