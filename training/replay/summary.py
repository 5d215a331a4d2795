"""Replays a site's log as it ran and as it might have, and says in plain words what differs."""

from collections.abc import Callable
from dataclasses import replace

from lastlap.core.durations import format_duration
from lastlap.training.replay.scenario import Figures, Scenario, replay
from lastlap.training.replay.workload import Workload

#: By name: a title, the predictor, what happens at the limit, and who is preempted.
CASES = {
    "without": ("Without lastlap", "requested", "none", "youngest"),
    "flat_grace": ("A flat grace for all", "requested", "flat", "youngest"),
    "backfill_only": ("lastlap, backfill only", "lastlap", "none", "lastlap"),
    "lastlap": ("lastlap, history alone", "lastlap", "lastlap", "lastlap"),
    "ceiling": ("lastlap, perfect at the limit", "lastlap", "oracle", "lastlap"),
}

_CAUSES = {
    "planned start": "a waiting job was planned on its cores (extend.max_delay)",
    "maximum": "it asked for nearly all that its partition allows (extend.past_maximum)",
    "budget": "a budget was spent ([budgets])",
    "rule": "a rule excludes it ([[rules]])",
    "cap": "its cap rounds down to the scheduler's unit (extend.max_extension)",
    "forecast": "the policy judged it not worth the time (extend.waste_cost)",
}


def compare(
    workload: Workload, base: Scenario, advance: Callable[[int], None] = lambda _: None
) -> dict[str, Figures]:
    """One replay for each of `CASES`, all with the same jobs and assumed overruns."""
    return {
        name: replay(
            workload, replace(base, predictor=predictor, extend=extend, preempt=preempt), advance
        )
        for name, (_, predictor, extend, preempt) in CASES.items()
    }


def at_limit(workload: Workload, figures: Figures) -> str:
    used_hours = sum(job.cores * job.elapsed_s for job in workload.jobs) / 3600
    return (
        f"Jobs that hit their limit: {figures.at_limit_jobs:,}, with "
        f"{figures.at_limit_core_hours:,.0f} core-hours "
        f"({min(figures.at_limit_core_hours / used_hours, 1):.0%} of all). "
        f"Of these, {figures.possible_rescues:,} would have finished within the cap."
    )


def table(rows: dict[str, Figures]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells, for figures by title."""
    header = ["", "RESCUED", "SAVED", "WASTED", "MEAN WAIT", "LONGEST", "SLOWDOWN"]
    cells = []
    for title, each in rows.items():
        row = [title, f"{each.rescues:,}"]
        row += [f"{hours:,.0f}" for hours in (each.saved_core_hours, each.wasted_core_hours)]
        row += [format_duration(each.mean_wait_s), format_duration(each.max_wait_s)]
        row += [f"{each.mean_bounded_slowdown:.2f}"]
        if each.urgent_mean_wait_s is not None:
            header[7:] = ["PREEMPTED", "URGENT WAIT"]
            row += [f"{each.preempted_core_hours:,.0f}", format_duration(each.urgent_mean_wait_s)]
        cells.append(row)
    return header, cells


def blocked(figures: Figures) -> list[str]:
    """A line for each cause of a missed rescue, with the setting that governs it."""
    return [
        f"{share:6.1%}  {_CAUSES.get(cause, cause)}" for cause, share in figures.blocked.items()
    ]
