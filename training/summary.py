"""Condenses a profile into the few figures that describe its run."""

import numpy as np
from msgspec import Struct

from lastlap.core.channels import GAUGES
from lastlap.core.jobs import State
from lastlap.core.machine import Machine
from lastlap.core.profiles import Profile
from lastlap.forecast.trace import Trace, summed
from lastlap.training.lastphase.labels import LastPhaseLabel, last_phase


class ProfileSummary(Struct, frozen=True, kw_only=True):
    """A profile's description, with its readings reduced to totals over all nodes or ranks."""

    app: str
    input: str
    outcome: State
    #: Intervals between readings.
    samples: int
    duration_s: float
    period_s: float
    series: list[str]
    totals: dict[str, float]
    peaks: dict[str, float]
    #: Only a completed run has one.
    last_phase: LastPhaseLabel | None
    machine: Machine
    mica: dict[str, float]
    coverage: dict[str, float]
    absent: dict[str, str]
    tags: dict[str, str]


def summarise(profile: Profile) -> ProfileSummary:
    whole = summed([Trace.of(series) for series in profile.series])
    measured = {name: last for name in whole.channels if (last := whole.latest(name)) is not None}
    return ProfileSummary(
        app=profile.app,
        input=profile.input,
        outcome=profile.outcome,
        samples=len(whole) - 1,
        duration_s=profile.duration_s,
        period_s=profile.period_s,
        series=[series.name for series in profile.series],
        totals={name: _tidy(last) for name, last in measured.items() if name not in GAUGES},
        peaks={name: _tidy(np.nanmax(whole.column(name))) for name in measured if name in GAUGES},
        last_phase=last_phase(profile) if profile.outcome == "completed" else None,
        machine=profile.machine,
        mica=profile.mica,
        coverage=profile.coverage,
        absent=profile.absent,
        tags=profile.tags,
    )


def _tidy(value: float) -> float:
    return int(value) if value.is_integer() else round(float(value), 6)
