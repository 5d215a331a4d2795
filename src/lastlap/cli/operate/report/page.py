"""Fills the report's templates. Every value is escaped, and the page runs and fetches nothing."""

import time
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lastlap import __version__
from lastlap.cli.common import formatting
from lastlap.core.escaping import printable

#: What became of a job that reached its walltime, and the setting that governs that.
FATES = {
    "saved": ("Extended, and finished", ""),
    "extended": ("Extended, and did not finish", "extend.waste_cost"),
    "checkpoint": (
        "Extended to a checkpoint; not counted as saved or wasted",
        "extend.checkpoints",
    ),
    "by hand": (
        "Extended because its owner or an administrator asked; not counted as saved or wasted",
        "",
    ),
    "observed": ("Would have been extended", "extend.mode"),
    "forecast": ("Forecast to need too long", "extend.max_extension"),
    "left": ("Forecast to finish in time", ""),
    "stalled": ("Idle or stalled", ""),
    "idle gpus": ("Its GPUs were idle", ""),
    "unknown": ("Watched, but with no forecast", "extend.on_unknown"),
    "unwatched": ("No node reported on it", "lastlap nodes"),
    "undecided": ("No decision: the hook was down, or extension was off", "lastlap doctor"),
    "failed": ("The scheduler did not take the extension", "lastlap doctor"),
    "missed": ("Its extension came too late", "hook.max_writes"),
    "barred cap": ("Its cap was used up, or too small", "extend.max_extension"),
    "barred budget": ("A budget was spent", "[budgets]"),
    "barred planned start": ("A waiting job was planned on its nodes", "extend.max_delay"),
    "barred maximum": ("At the maximum of its partition or QOS", "extend.past_maximum"),
    "barred allocation": ("An accounting limit left no room, or could not be read", ""),
    "barred reservation": ("A reservation was in the way", ""),
    "barred draining": ("One of its nodes was draining", ""),
    "barred rule": ("A rule excludes it", "[[rules]]"),
    "barred firm": ("Its owner said that the limit is firm", ""),
    "barred exempt": ("Exempted, or its limit was changed by hand", ""),
    "barred fixed": ("The scheduler cannot alter it", ""),
    "barred manual": ("An administrator's order could not be carried out", ""),
}


def render(name: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    environment.filters |= {
        "span": formatting.span,
        "percent": formatting.percent,
        "hours": formatting.core_hours,
        "action": formatting.action_of,
        "reason": formatting.reason_of,
        "count": lambda jobs: f"{round(jobs, 1):,g}" if jobs < 100 else f"{jobs:,.0f}",
        "date": lambda instant: time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(instant)),
        "clock": formatting.instant,
        "reading": formatting.reading,
        "peak": formatting.peak,
        "of": lambda part, whole: part / whole if whole else None,
        "fate": lambda fate: FATES.get(fate, (fate, "")),
    }
    template = environment.get_template(f"{name}.html")
    return template.render(values, version=__version__, now=time.time())


def _as_text(value: object) -> object:
    """Escaping leaves direction marks, with which a job's name could turn a whole row around."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
