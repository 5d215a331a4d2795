"""Sets up one replay of a workload, runs it, and gives its figures."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from random import Random

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.config.hook import Mode
from lastlap.core.config.initial import InitialSettings
from lastlap.training.replay.budgets import ReplayBudgets
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.extensions import FlatGrace, NoGrace
from lastlap.training.replay.hook_extensions import ByForecast, ByHistory, ByOracle
from lastlap.training.replay.lifts import ShortestThatFits
from lastlap.training.replay.node_planner import NodePlanner
from lastlap.training.replay.overruns import Overrun
from lastlap.training.replay.predictors import PREDICTORS, SCHEDULER_MODELS, Hindsight
from lastlap.training.replay.preemption import PREEMPTORS
from lastlap.training.replay.workload import Task, Workload

EXTENDERS: dict[str, type[NoGrace]] = {
    "none": NoGrace,
    "flat": FlatGrace,
    "lastlap": ByHistory,
    "forecast": ByForecast,
    "oracle": ByOracle,
}
_JITTER = 0.01
_HOUR_S = 3600


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """The names are those of `PREDICTORS`, `SCHEDULER_MODELS`, `EXTENDERS` and `PREEMPTORS`."""

    predictor: str = "requested"
    order: str = "fcfs"
    scheduler: str = "ideal"
    extend: str = "none"
    preempt: str = "youngest"
    #: How many waiting jobs are planned on named nodes. With none it is EASY, on one pool.
    plan_depth: int = 0
    #: The share of jobs, drawn by lot, that may preempt the others.
    urgent: float = 0.0
    overrun: Overrun = field(default_factory=Overrun)
    #: Any seed but zero also moves each first estimate by up to 1%.
    seed: int = 0
    #: The site's caps, budgets and rules. Its modes do not count, except for `off`.
    config: Config = field(default_factory=InitialSettings().config)


@dataclass(frozen=True, kw_only=True)
class Figures:
    """The outcome of one replay."""

    jobs: int
    mean_bounded_slowdown: float
    mean_wait_s: float
    max_wait_s: float
    #: Of the predictor's first estimates, whether or not the guard let them be used.
    mean_absolute_error_s: float
    at_limit_jobs: int
    at_limit_core_hours: float
    possible_rescues: int
    rescues: int
    saved_core_hours: float
    wasted_core_hours: float
    #: The share of the possible rescues that was missed, by cause.
    blocked: dict[str, float]
    preempted_jobs: int
    preempted_core_hours: float
    urgent_mean_wait_s: float | None
    #: The part of `at_limit_jobs`, `at_limit_core_hours` and `saved_core_hours` in chains.
    chained_jobs: int = 0
    chained_core_hours: float = 0.0
    chained_saved_core_hours: float = 0.0
    #: The jobs that got time early, and those of them that would have finished without it.
    early_jobs: int = 0
    needless_early_jobs: int = 0
    at_limit_gpu_hours: float = 0.0
    saved_gpu_hours: float = 0.0
    wasted_gpu_hours: float = 0.0
    preempted_gpu_hours: float = 0.0


def replay(
    workload: Workload, scenario: Scenario, advance: Callable[[int], None] = lambda _: None
) -> Figures:
    """`advance` is told of jobs as they are submitted."""
    config = _acting(scenario.config)
    budgets = ReplayBudgets(config, workload.jobs)
    predictor = PREDICTORS[scenario.predictor](SCHEDULER_MODELS[scenario.scheduler], budgets)
    lifts = predictor.foreign and predictor.scheduler_model.lifts
    extender = EXTENDERS[scenario.extend](budgets)
    preempt = "youngest" if config.preempt.mode == "off" else scenario.preempt
    preemptor = PREEMPTORS[preempt](config.preempt.max_wait, config.gpu_weight)
    forecasting = (scenario.predictor, scenario.extend, scenario.urgent and preempt)
    scheduler: Callable[..., Easy] = (
        partial(NodePlanner, workload, predictor, scenario.plan_depth)
        if scenario.plan_depth
        else partial(Easy, workload.cores, predictor)
    )
    waits = scheduler(
        shortest_first=scenario.order == "sjbf",
        hindsight=Hindsight() if "lastlap" in forecasting else None,
        extender=extender,
        preemptor=preemptor if scenario.urgent else None,
        lifter=ShortestThatFits(predictor, budgets) if lifts else None,
    ).run(_tasks(workload, scenario, advance))
    rescues = extender.rescues
    return Figures(
        jobs=waits.jobs,
        mean_bounded_slowdown=waits.slowdown / waits.jobs,
        mean_wait_s=waits.wait_s / waits.jobs,
        max_wait_s=waits.max_wait_s,
        mean_absolute_error_s=waits.error_s / waits.jobs,
        at_limit_jobs=rescues.at_limit,
        at_limit_core_hours=rescues.at_limit_core_s / _HOUR_S,
        possible_rescues=rescues.possible,
        rescues=rescues.rescued,
        saved_core_hours=rescues.saved_core_s / _HOUR_S,
        wasted_core_hours=rescues.wasted_core_s / _HOUR_S,
        blocked={cause: n / rescues.possible for cause, n in rescues.blocked.most_common()},
        preempted_jobs=waits.preempted,
        preempted_core_hours=waits.preempted_core_s / _HOUR_S,
        urgent_mean_wait_s=waits.urgent_wait_s / waits.urgent_jobs if waits.urgent_jobs else None,
        chained_jobs=rescues.chained,
        chained_core_hours=rescues.chained_core_s / _HOUR_S,
        chained_saved_core_hours=rescues.chained_saved_core_s / _HOUR_S,
        early_jobs=rescues.early,
        needless_early_jobs=rescues.needless,
        at_limit_gpu_hours=rescues.at_limit_gpu_s / _HOUR_S,
        saved_gpu_hours=rescues.saved_gpu_s / _HOUR_S,
        wasted_gpu_hours=rescues.wasted_gpu_s / _HOUR_S,
        preempted_gpu_hours=waits.preempted_gpu_s / _HOUR_S,
    )


def _acting(config: Config) -> Config:
    """With extensions made, wherever the site would only record them."""
    acts: dict[Mode | None, Mode] = {"observe": "act"}
    extend = replace(config.extend, mode=acts.get(config.extend.mode, config.extend.mode))
    rules = (replace(rule, extend=acts.get(rule.extend, rule.extend)) for rule in config.rules)
    return replace(config, extend=extend, rules=tuple(rules))


def _tasks(
    workload: Workload, scenario: Scenario, advance: Callable[[int], None]
) -> Iterator[Task]:
    # One stream each, so that every scenario with a seed meets the same overruns and urgent jobs.
    jitter, overruns, lots = (Random(3 * scenario.seed + i) for i in range(3))
    errors = Random(f"errors {scenario.seed}")
    for number, (job, chained) in enumerate(zip(workload.jobs, workload.chained, strict=True), 1):
        task = Task(job, 1 + jitter.uniform(-_JITTER, _JITTER) if scenario.seed else 1.0)
        if job.state == "timeout":
            task.overrun_s = scenario.overrun.draw_s(task.request_s, overruns)
            if scenario.extend != "none":
                task.needs_s = task.request_s + task.overrun_s
        task.urgent = lots.random() < scenario.urgent
        task.chained, task.lot = chained, errors.random()
        yield task
        if number % 1000 == 0:
            advance(1000)
    advance(len(workload.jobs) % 1000)
