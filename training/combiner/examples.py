"""What the combiner learns from: out-of-fold likelihoods at moments all through many runs.

A site's controller meets programs with two runs and with twenty, on quiet nodes and busy
ones, with and without each source, so the examples are drawn from all of those.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.profiles import Profile
from lastlap.forecast.likelihood import Answer, Likelihood
from lastlap.forecast.sources.table import SOURCES
from lastlap.training.combiner.augment import contended, scaled, with_only
from lastlap.training.folds import grouped
from lastlap.training.held_out import HeldOutRun, Recording, held_out_runs, with_earlier_runs

#: About this many examples come from each way of holding out, however many runs there are.
_PER_SETTING = 1200
_MOST_MOMENTS = 40
_MANY = 14
_BARE = (ch.TASK_CLOCK, ch.RSS_BYTES, ch.INPUT_BYTES)


@dataclass(frozen=True, eq=False)
class Example:
    """The likelihoods at one moment, and the share of the run that was then done."""

    app: str
    likelihoods: list[Likelihood]
    share: float


def examples_of(
    profiles: Sequence[Profile], settings: Sequence[Sequence[HeldOutRun]], seed: int
) -> list[Example]:
    """From the runs that have trained sources, and from harder settings without those."""
    rng = np.random.default_rng(seed)
    complete = [profile for profile in profiles if profile.outcome == "completed"]
    # A corpus is sized to run for about the same time, which would make the clock look too good.
    efforts = {(p.app, p.input): rng.lognormal(0, 0.3) for p in complete}
    busy = [contended(p, rng, efforts[p.app, p.input]) for p in complete]
    repeated = held_out_runs(complete, "run")
    drawn = [
        *settings,
        repeated,
        held_out_runs(complete, "app"),
        held_out_runs(busy, "input"),
        held_out_runs(busy, "run"),
        held_out_runs(busy, "input", cruising=True),
        list(_with_few_earlier_runs(repeated, rng)),
    ]
    examples = [example for runs in drawn for example in _moments(runs, rng)]
    examples += _moments(list(_with_shorter_runs(repeated, rng)), rng, outliving=True)
    for bare in (False, True):
        examples += _moments(list(_with_many_inputs(complete, rng, bare)), rng)
    return examples


def _with_few_earlier_runs(
    runs: Sequence[HeldOutRun], rng: np.random.Generator
) -> Iterator[HeldOutRun]:
    """Each run with two or three others to go by, as on a program's first day."""
    by_app = grouped(runs, lambda run: run.profile.app)
    for run in runs:
        others = [other for other in by_app[run.profile.app] if other is not run]
        unlike = [other for other in others if other.profile.input != run.profile.input]
        pool = unlike if len(unlike) >= 2 else others
        chosen = rng.permutation(len(pool))[: rng.integers(2, 4)]
        yield from with_earlier_runs([run.recording], [pool[i].recording for i in chosen])


def _with_shorter_runs(
    runs: Sequence[HeldOutRun], rng: np.random.Generator
) -> Iterator[HeldOutRun]:
    """Each run after a few repeats of a shorter one: a trial, and then the job that matters."""
    by_app = grouped(runs, lambda run: run.profile.app)
    for run in runs:
        length_s = run.profile.duration_s
        shorter = [o.profile for o in by_app[run.profile.app] if o.profile.duration_s < length_s]
        if shorter:
            trial = shorter[rng.integers(len(shorter))]
            repeats = [Recording(contended(trial, rng)) for _ in range(rng.integers(2, 4))]
            yield from with_earlier_runs([run.recording], repeats)


def _with_many_inputs(
    profiles: Sequence[Profile], rng: np.random.Generator, bare: bool
) -> Iterator[HeldOutRun]:
    """Copies of each program's runs at many sizes, as a step of a pipeline has.

    `bare` leaves only time, memory and size.
    """
    for own in grouped(profiles, lambda profile: profile.app).values():
        chosen = own[rng.integers(len(own))]
        alike = [profile for profile in own if profile.input == chosen.input]
        originals = alike if len(alike) >= 3 and rng.random() < 0.5 else own
        scatter, growth = 0.01 * 25 ** rng.random(), rng.random() ** 2
        copies = []
        for place in rng.permutation(max(len(originals), _MANY))[:_MANY] % len(originals):
            original, size = originals[place], rng.lognormal(0, 0.6)
            seen = {name for one in original.series for name in one.channels}
            kept = with_only(original, _BARE if bare else seen - {*ch.PROGRESS_CHANNELS})
            copy = scaled(kept, size, memory=size**growth * rng.lognormal(0, 0.05))
            copies.append(Recording(contended(copy, rng, rng.lognormal(0, scatter), load=0.2)))
        for asked in copies:
            yield from with_earlier_runs([asked], [one for one in copies if one is not asked])


def _moments(
    runs: Sequence[HeldOutRun], rng: np.random.Generator, outliving: bool = False
) -> Iterator[Example]:
    """Moments spread evenly through each run, the same number for each program.

    Runs that were picked for `outliving` their earlier ones count only once that shows.
    """
    complete = [run for run in runs if run.profile.outcome == "completed"]
    counts = Counter(run.profile.app for run in complete)
    for run in complete:
        profile = run.profile
        wanted = _PER_SETTING / len(counts) / counts[profile.app]
        count = int(min(wanted + rng.random(), _MOST_MOMENTS))
        for share in (np.arange(count) + rng.random(count)) / max(count, 1):
            age_s = run.recording.age_at(share * profile.duration_s)
            if age_s is None or (outliving and any(age_s < one.length_s for one in run.earlier)):
                continue
            ((_, answers),) = run.forecaster.ask([run.inputs(age_s)])
            likelihoods = [
                one
                for name, answer in answers.items()
                if isinstance(answer, Answer) and rng.random() >= SOURCES[name].dropout
                for one in answer.likelihoods
            ]
            if likelihoods:
                yield Example(profile.app, likelihoods, age_s / profile.duration_s)
