"""Made-up runs that work through an input at a known pace."""

import numpy as np

from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.pace.runs import PaceRun
from lastlap.forecast.trace import Trace

SILENT = Abstention("not asked")


def paced(
    length_s, *, speed=1e6, reads_until=1.0, hangs_at=None, spins=False, sized=True, **fields
):
    """Reads `speed * length_s` bytes in the first `reads_until` of its run, and writes after.

    From the share `hangs_at` on nothing moves, but for the CPU clock if it `spins`.
    """
    ages_s = np.linspace(0, length_s, 101)
    share = np.minimum(ages_s / length_s, hangs_at or 1)
    size = speed * length_s
    read = size * np.minimum(share / reads_until, 1)
    written = share if reads_until == 1 else np.maximum(share - reads_until, 0)
    columns = {
        "task-clock": 1000 * (ages_s if spins else share * length_s),
        "read-bytes": read,
        "write-bytes": 0.3 * size * written,
        "rss-bytes": np.full(101, 5e7),
        "input-bytes": np.full(101, size * sized),
        "input-offset": read * sized,
    }
    trace = Trace(tuple(columns), ages_s, np.column_stack(list(columns.values())))
    fields = {"app": "packer", "input": f"{size:g}"} | fields
    return Profile(
        duration_s=length_s, period_s=length_s / 100, series=(trace.series("job"),), **fields
    )


def with_channel(profile, name, value_at):
    """The profile with one more channel, a function of the share done."""
    trace = Trace.of(profile.series[0])
    column = [value_at(age_s / profile.duration_s) for age_s in trace.ages_s]
    wider = Trace((*trace.channels, name), trace.ages_s, np.column_stack([trace.values, column]))
    fields = {field: getattr(profile, field) for field in profile.__struct_fields__}
    return Profile(**fields | {"series": (wider.series("job"),)})


def run_of(profile):
    return PaceRun.of(Evidence.of(profile).whole)


def forecast_at(profile, share, earlier=(), combiner=None, gpus=0, **fields):
    """The forecast at that share of a run, knowing the earlier runs."""
    seen = Evidence.of(profile).until(share * profile.duration_s * 1.0001)
    evidence = Evidence(app=seen.app, parts=seen.parts, gpus=gpus)
    inputs = SourceInputs(
        evidence=evidence, runs=list(map(run_of, earlier)), **{"history": SILENT} | fields
    )
    return Forecaster(combiner=combiner).assess([inputs])[0].forecast()
