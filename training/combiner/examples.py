"""What the combiner learns from: out-of-fold clues at moments all through many runs.

A site's controller meets applications with two runs and with twenty, on quiet nodes and busy
ones, with and without each source, so the examples are drawn from all of those.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lastlap.core.profiles import Profile
from lastlap.forecast.likelihood import Answer, Likelihood, Source
from lastlap.training.combiner.augment import contended
from lastlap.training.held_out import HeldOutRun, held_out_runs, with_earlier_runs

#: About this many examples come from each way of holding out, however many runs there are.
_PER_SETTING = 1200
_MOST_MOMENTS = 40
#: How often each source is taken away. Progress is off unless a site turns it on.
_DROPPED: dict[Source, float] = {
    "progress": 0.5,
    "pace": 0.1,
    "history": 0.25,
    "equation": 0.25,
    "last phase": 0.25,
}


@dataclass(frozen=True, eq=False)
class Example:
    """The clues at one moment, and the share of the run that was then done."""

    app: str
    clues: list[Likelihood]
    share: float


def examples_of(
    profiles: Sequence[Profile], settings: Sequence[Sequence[HeldOutRun]], seed: int
) -> list[Example]:
    """From the subjects that have trained sources, and from harder settings without those."""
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
        list(_barely_taught(repeated, rng)),
    ]
    return [example for subjects in drawn for example in _moments(subjects, rng)]


def _barely_taught(
    subjects: Sequence[HeldOutRun], rng: np.random.Generator
) -> Iterator[HeldOutRun]:
    """Each run with two or three others to go by, as on an application's first day."""
    by_app = defaultdict(list)
    for subject in subjects:
        by_app[subject.profile.app].append(subject)
    for subject in subjects:
        others = [other for other in by_app[subject.profile.app] if other is not subject]
        unlike = [other for other in others if other.profile.input != subject.profile.input]
        pool = unlike if len(unlike) >= 2 else others
        chosen = rng.permutation(len(pool))[: rng.integers(2, 4)]
        yield with_earlier_runs(subject, [pool[i] for i in chosen])


def _moments(subjects: Sequence[HeldOutRun], rng: np.random.Generator) -> Iterator[Example]:
    """Moments spread evenly through each run, the same number for each application."""
    complete = [subject for subject in subjects if subject.profile.outcome == "completed"]
    runs = Counter(subject.profile.app for subject in complete)
    for subject in complete:
        profile = subject.profile
        count = int(min(_PER_SETTING / len(runs) / runs[profile.app] + rng.random(), _MOST_MOMENTS))
        for share in (np.arange(count) + rng.random(count)) / max(count, 1):
            look = subject.look(share * profile.duration_s)
            if look is None:
                continue
            case, findings = look
            clues = [
                clue
                for source, answer in findings.answers.items()
                if isinstance(answer, Answer) and rng.random() >= _DROPPED[source]
                for clue in answer.clues
            ]
            if clues:
                done = float(case.evidence.whole.ages_s[-1]) / profile.duration_s
                yield Example(profile.app, clues, done)
