"""Made-up profiles whose runtimes follow known laws."""

import numpy as np

from lastlap.core import mica
from lastlap.core.machine import Machine
from lastlap.core.profiles import Profile
from lastlap.core.series import Series
from lastlap.forecast.evidence import Evidence

FAST, SLOW = Machine(arch="x86_64", cpu="fast"), Machine(arch="x86_64", cpu="slow")
CHANNELS = ("cpu-clock", "task-clock", "page-faults", "context-switches", "size-hint")
#: Each dwarf's multiply share, and the power of the size that its time follows.
LAWS = {"dense": (0.4, 1.5), "sparse": (0.2, 1.0), "grapht": (0.0, 0.5)}


def true_s(dwarf, size, machine=FAST):
    return 10 * (size / 100) ** LAWS[dwarf][1] * (3 if machine == SLOW else 1)


def run(dwarf, size, *, app=None, machine=FAST, seed=0, noise=0.02, **changes):
    rng = np.random.default_rng([seed, int(size), list(LAWS).index(dwarf)])
    duration_s = true_s(dwarf, size, machine) * float(np.exp(rng.normal(0, noise)))
    ages_s = (0.0, 1.0, 2.0, 2.6, (duration_s + 2.6) / 2, duration_s)
    faults, switches = rng.uniform(900, 1100), rng.uniform(5, 15)
    rows = tuple((1000 * a, 1000 * a, faults * a, switches * a, size) for a in ages_s)
    metrics = dict(zip(mica.METRICS, rng.uniform(0.4, 0.6, 8).tolist(), strict=True))
    metrics[mica.MULTIPLY_SHARE] = LAWS[dwarf][0] + rng.uniform(0, 0.05)
    fields = {
        "app": app or f"{dwarf}0",
        "input": str(size),
        "duration_s": duration_s,
        "period_s": 0.2,
        "machine": machine,
        "series": (Series("job", CHANNELS, ages_s, rows),),
        "mica": metrics | {mica.SAMPLED_UNTIL: 2.6},
        "tags": {"dwarf": dwarf},
    }
    return Profile(**fields | changes)


def corpus(machine=FAST, programs=2, sizes=(100, 150, 220, 330, 500), noise=0.02):
    return [
        run(dwarf, size, app=f"{dwarf}{n}", machine=machine, seed=n, noise=noise)
        for dwarf in LAWS
        for n in range(programs)
        for size in sizes
    ]


def early(profile):
    return Evidence.of(profile).until(2.6)
