"""Replays a site's log as it ran and as it might have, and says in plain words what differs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from lastlap.core.config import Config
from lastlap.core.durations import Cap, Duration, format_duration
from lastlap.training.replay.scenario import Figures, Scenario, replay
from lastlap.training.replay.workload import Workload

#: By name: a title, the predictor, what happens at the limit, and who is preempted.
CASES = {
    "without": ("Without lastlap", "requested", "none", "youngest"),
    "flat_grace": ("A flat grace for all", "requested", "flat", "youngest"),
    "backfill_only": ("lastlap, backfill only", "lastlap", "none", "lastlap"),
    "lastlap": ("lastlap, history alone", "lastlap", "lastlap", "lastlap"),
    "forecast": ("lastlap, realistic forecasts", "lastlap", "forecast", "lastlap"),
    "ceiling": ("lastlap, perfect forecasts", "lastlap", "oracle", "lastlap"),
}
#: The caps and delays that are tried beside the site's own.
_OTHER_SETTINGS = (("25%", 0), ("25%", 1800), ("50%", 0), ("100%", 0))

_CAUSES = {
    "planned start": "a waiting job was planned on its cores (extend.max_delay)",
    "maximum": "it asked for nearly all that its partition allows (extend.past_maximum)",
    "budget": "a budget was spent ([budgets], [gpus])",
    "rule": "a rule excludes it ([[rules]])",
    "cap": "its cap rounds down to the scheduler's unit (extend.max_extension)",
    "forecast": "the policy judged it not worth the time (extend.waste_cost)",
}


@dataclass(frozen=True, kw_only=True)
class Alternative:
    """What one cap and one delay give, on realistic forecasts and with the scheduler's backfill."""

    max_extension: str
    max_delay_s: float
    #: The lines that set them.
    config: str
    figures: Figures


def with_extend(config: Config, **settings: object) -> Config:
    """With these keys of `[extend]` changed."""
    return msgspec.structs.replace(
        config, extend=msgspec.structs.replace(config.extend, **settings)
    )


def settings_tried(config: Config) -> list[tuple[str, float]]:
    """Each cap and delay, the site's own first."""
    own = (config.extend.max_extension, config.extend.max_delay)
    return list(dict.fromkeys((own, *_OTHER_SETTINGS)))


def alternatives(
    workload: Workload, base: Scenario, advance: Callable[[int], None] = lambda _: None
) -> list[Alternative]:
    """One replay for each of `settings_tried`."""
    found = []
    for cap, delay_s in settings_tried(base.config):
        config = with_extend(base.config, max_extension=Cap(cap), max_delay=Duration(delay_s))
        lines = f'[extend]\nmax_extension = "{cap}"\nmax_delay = "{_exact(delay_s)}"'
        figures = replay(workload, replace(base, extend="forecast", config=config), advance)
        found.append(
            Alternative(
                max_extension=str(cap), max_delay_s=float(delay_s), config=lines, figures=figures
            )
        )
    return found


def _exact(seconds: float) -> str:
    return f"{seconds / 60:.0f}m" if seconds % 60 == 0 else f"{seconds:.15g}s"


def title(alternative: Alternative) -> str:
    delay_s = alternative.max_delay_s
    delay = f"a delay of up to {format_duration(delay_s)}" if delay_s else "no delay"
    return f"A cap of {alternative.max_extension}, {delay}"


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


def chains(figures: Figures) -> str:
    """The same count with chains apart; empty if the log has none."""
    if not figures.chained_jobs:
        return ""
    other_hours = figures.at_limit_core_hours - figures.chained_core_hours
    return (
        f"Chains, which time out on purpose and are submitted again, make up "
        f"{figures.chained_jobs:,} of the jobs at their limit, with "
        f"{figures.chained_core_hours:,.0f} core-hours. A chain probably loses only the work since "
        f"its last checkpoint. The other jobs have {other_hours:,.0f} core-hours."
    )


def table(rows: dict[str, Figures]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells, for figures by title."""
    header = ["", "RESCUED", "SAVED", "IN CHAINS", "WASTED", "MEAN WAIT", "LONGEST", "SLOWDOWN"]
    cells = []
    for name, each in rows.items():
        row = [name, f"{each.rescues:,}"]
        work = (each.saved_core_hours, each.chained_saved_core_hours, each.wasted_core_hours)
        row += [f"{hours:,.0f}" for hours in work]
        row += [format_duration(each.mean_wait_s), format_duration(each.max_wait_s)]
        row += [f"{each.mean_bounded_slowdown:.2f}"]
        if each.urgent_mean_wait_s is not None:
            header[8:] = ["PREEMPTED", "URGENT WAIT"]
            row += [f"{each.preempted_core_hours:,.0f}", format_duration(each.urgent_mean_wait_s)]
        cells.append(row)
    return header, cells


def gpus_at_limit(workload: Workload, figures: Figures) -> str:
    used_hours = sum(job.gpus * job.elapsed_s for job in workload.jobs) / 3600
    return (
        f"The jobs that hit their limit also held {figures.at_limit_gpu_hours:,.0f} GPU-hours "
        f"({min(figures.at_limit_gpu_hours / used_hours, 1):.0%} of all). In GPU-hours:"
    )


def gpu_table(rows: dict[str, Figures]) -> tuple[list[str], list[list[str]]]:
    preempts = any(each.urgent_mean_wait_s is not None for each in rows.values())
    header = ["", "SAVED", "WASTED", *["PREEMPTED"] * preempts]
    cells = []
    for name, each in rows.items():
        work = (each.saved_gpu_hours, each.wasted_gpu_hours, each.preempted_gpu_hours)
        cells.append([name, *(f"{hours:,.0f}" for hours in work)][: len(header)])
    return header, cells


def blocked(figures: Figures) -> list[str]:
    """A line for each cause of a missed rescue, with the setting that governs it."""
    return [
        f"{share:6.1%}  {_CAUSES.get(cause, cause)}" for cause, share in figures.blocked.items()
    ]
