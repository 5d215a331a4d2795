"""Lays out a job's two pictures, in the units of their SVG."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lastlap.cli.common.formatting import span
from lastlap.core.wire.admin import Explanation

#: The plot within a picture of 760 by 300.
LEFT, RIGHT, TOP, BOTTOM = 120, 730, 32, 256
_TICKS_S = (
    *(0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(86400 * days for days in (1, 2, 7, 14, 30, 90, 365)),
)


class Tick(NamedTuple):
    at: float
    label: str


class ForecastChart(NamedTuple):
    """The whole runtime as forecast at each age. The lines are SVG points."""

    band: str
    middle: str
    #: Horizontal lines, by their style.
    levels: dict[str, Tick]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class Cell(NamedTuple):
    x: float
    width: float
    #: The share of the channel's peak.
    heat: float
    value: float


def forecast_chart(answer: Explanation) -> ForecastChart | None:
    job, samples = answer.job, answer.outlooks
    if not samples:
        return None
    levels_s = {"limit": ("limit", job.limit_s)}
    if job.requested_s != job.limit_s:
        levels_s["asked"] = ("asked for", job.requested_s)
    if job.state == "completed":
        levels_s["ended"] = ("finished", job.elapsed_s)
    wide_s = max(job.elapsed_s, samples[-1].age_s, 0.1)
    # An early forecast may reach far above all else, and would flatten the picture.
    known_s = max(wide_s, samples[-1].age_s + samples[-1].middle_s)
    high_s = 1.4 * max(known_s, min(job.limit_s or 0.0, 3 * known_s))

    def x(age_s: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * age_s / wide_s, 1)

    def y(total_s: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * min(total_s / high_s, 1.0), 1)

    def points(pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{x(age_s)},{y(age_s + left_s)}" for age_s, left_s in pairs)

    edges = [(o.age_s, o.high_s) for o in samples] + [(o.age_s, o.low_s) for o in samples[::-1]]
    return ForecastChart(
        band=points(edges),
        middle=points((o.age_s, o.middle_s) for o in samples),
        levels={
            style: Tick(y(total_s), f"{name} {span(total_s)}")
            for style, (name, total_s) in levels_s.items()
            if total_s and total_s < high_s
        },
        x_ticks=[Tick(x(at_s), span(at_s)) for at_s in _ticks_s(wide_s)],
        y_ticks=[Tick(y(at_s), span(at_s)) for at_s in _ticks_s(high_s)],
    )


def heatmap(rates: Mapping[str, Sequence[float | None]]) -> dict[str, list[Cell]]:
    """A row for each channel, from the job's start to its newest reading."""
    rows = {}
    for name, values in rates.items():
        width = (RIGHT - LEFT) / max(len(values), 1)
        peak = max((value or 0.0 for value in values), default=0.0) or 1.0
        rows[name] = [
            Cell(round(LEFT + i * width, 1), round(width - 1, 1), max(value / peak, 0.0), value)
            for i, value in enumerate(values)
            if value is not None
        ]
    return rows


def _ticks_s(most_s: float) -> list[float]:
    step_s = next((step_s for step_s in _TICKS_S if most_s / step_s <= 7), most_s / 5)
    return [i * step_s for i in range(int(most_s / step_s) + 1)]
