"""Made-up runs whose last phase is known, for testing classifiers without recording anything."""

import numpy as np

from lastlap.core.machine import Machine
from lastlap.core.profiles import Profile
from lastlap.core.series import Series

CHANNELS = ("task-clock", "page-faults", "write-bytes", "rss-bytes")
MACHINE = Machine(arch="x86_64", cpu="Test CPU")
PERIOD_S = 0.2


def simulated_run(
    app="writer", samples=80, seed=0, *, wrap_up=0.93, faults=2000, nodes=1, **fields
):
    """A steady job that, from the share `wrap_up` on, computes less and writes its result.

    With `wrap_up=None` nothing shows that its end is near.
    """
    random = np.random.default_rng([seed, samples, *app.encode()])
    ending = np.arange(samples) >= round(samples * (wrap_up or 1))
    rates = np.where(ending[:, None], [80, faults, 4e6], [195, faults, 1e4])
    ages_s = tuple(round(PERIOD_S * index, 3) for index in range(samples + 1))
    series = []
    for node in range(nodes):
        counts = rates * random.uniform(0.98, 1.02, rates.shape)
        totals = np.vstack([np.zeros(3), counts.cumsum(axis=0)]).round()
        rows = tuple((*row, 5e7) for row in totals.tolist())
        series.append(Series(f"node{node}", CHANNELS, ages_s, rows))
    fields = {"input": f"size{samples}", "machine": MACHINE, "recorded_at": float(seed)} | fields
    return Profile(
        app=app, duration_s=ages_s[-1], period_s=PERIOD_S, series=tuple(series), **fields
    )


def simulated_corpus():
    """Three applications whose end shows, one whose end does not, and a job that never ends."""
    runs = [
        simulated_run(app, samples, faults=faults)
        for app, faults in (("writer", 2000), ("solver", 3000), ("mesher", 2500))
        for samples in (70, 90, 120)
    ]
    runs += [simulated_run("steady", n, wrap_up=None, faults=40) for n in (40, 80, 160)]
    stuck = {"outcome": "timeout", "tags": {"negative": "stall"}}
    return [*runs, simulated_run("stuck", wrap_up=None, **stuck)]
