"""Weighs the sources' answers into beliefs about the share done, for many jobs at once."""

from collections.abc import Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from lastlap.forecast.combine import (
    Quantiles,
    belief,
    information,
    quantiles_of,
    weighted_support,
    within,
)
from lastlap.forecast.combiner import Combiner
from lastlap.forecast.likelihood import Answer, Likelihood
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.table import SOURCES, SourceAnswers
from lastlap.forecast.trace import Floats

Asked = tuple[SourceInputs, SourceAnswers]


class Pooled(NamedTuple):
    """What one job's answers come to."""

    trusted: dict[str, Answer]
    #: The chance of each share done; `None` if no trusted source answered.
    chances: Floats | None
    quantiles: Quantiles | None
    #: How much each trusted answer counted.
    weights: dict[str, float]
    #: What each source that answered says alone, trusted or not.
    by_source: dict[str, Quantiles]


class _Answers(NamedTuple):
    every: dict[str, Answer]
    trusted: dict[str, Answer]
    #: Beside the primary source the others count for little, which must not hide their own answers.
    apart: dict[str, Answer]

    @staticmethod
    def of(inputs: SourceInputs, said: SourceAnswers) -> "_Answers":
        every = {name: one for name, one in said.items() if isinstance(one, Answer)}
        trusted = {name: one for name, one in every.items() if name not in inputs.distrusted}
        apart = {n: one for n, one in every.items() if not (SOURCES[n].primary and n in trusted)}
        return _Answers(every, trusted, apart)


def pool(jobs: Sequence[Asked], combiner: Combiner | None) -> list[Pooled]:
    answers = [_Answers.of(*job) for job in jobs]
    if not any(one.every for one in answers):
        return [Pooled({}, None, None, {}, {}) for _ in jobs]
    together, alone, wholes = _beliefs(answers, combiner)
    in_pool, apart, pools = iter(together), iter(alone), iter(wholes)
    nats, mixed = iter(information(together).tolist()), []
    rows: list[Floats] = []
    ages_s: list[float] = []
    for (inputs, _), one in zip(jobs, answers, strict=True):
        each = dict(zip(one.trusted, in_pool, strict=False))
        each.update(zip(one.apart, apart, strict=False))
        chances = next(pools) if one.trusted else None
        chances, weights = _with_outrights(one, each, chances, [*islice(nats, len(one.trusted))])
        mixed.append((one.trusted, [*each], chances, weights))
        rows += each.values() if chances is None else (chances, *each.values())
        ages_s += [inputs.age_s] * (len(rows) - len(ages_s))
    quantiles = iter(quantiles_of(np.array(rows), ages_s))
    return [
        Pooled(
            trusted,
            chances,
            next(quantiles) if trusted else None,
            weights,
            dict(zip(names, quantiles, strict=False)),
        )
        for trusted, names, chances, weights in mixed
    ]


def _beliefs(answers: list[_Answers], combiner: Combiner | None) -> list[Floats]:
    """Rows for the trusted answers as weighed in their pools, those apart, and the pools."""
    trusted = [one.trusted.values() for one in answers if one.trusted]
    pooled = [answer.likelihoods for each in trusted for answer in each]
    apart = [answer.likelihoods for one in answers for answer in one.apart.values()]
    pools: list[Sequence[Likelihood]] = [
        [one for answer in each for one in answer.likelihoods] for each in trusted
    ]
    sums = _sums(weighted_support(pools + apart, combiner), [*map(len, pooled + apart)])
    wholes = _sums(sums[: len(pooled)], [*map(len, trusted)])
    return np.split(belief(np.concatenate([sums, wholes])), [len(pooled), len(sums)])


def _sums(rows: Floats, counts: list[int]) -> Floats:
    """Of so many rows at a time."""
    return np.add.reduceat(rows, [*accumulate(counts, initial=0)][:-1]) if counts else rows


def _with_outrights(
    answers: _Answers, each: dict[str, Floats], chances: Floats | None, nats: list[float]
) -> tuple[Floats | None, dict[str, float]]:
    """The pool's belief and the weights, with outright answers mixed into them and into `each`."""
    trusted, total = answers.trusted, sum(nats) or 1.0
    weights = {name: own / total for name, own in zip(trusted, nats, strict=True)}
    for name, answer in answers.every.items():
        if (outright := answer.outright) is None:
            continue
        each[name] = outright.mixed(each[name])
        if name in trusted and chances is not None:
            chances = outright.mixed(chances)
            weights = {other: (1 - outright.certainty) * old for other, old in weights.items()}
            weights[name] += outright.certainty
    if chances is not None:
        chances = within(chances, [each[name] for name in trusted])
    return chances, weights
