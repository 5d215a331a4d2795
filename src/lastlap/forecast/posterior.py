"""Turns the sources' answers into a forecast, or into the reason why there is none."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from lastlap.core.forecasts import LEVELS, Activity, Forecast, SourceReport, Verdict
from lastlap.core.gpus import GpuUse
from lastlap.forecast.activity import Lulls, activity, lulls, silence
from lastlap.forecast.combine import (
    belief,
    information,
    remaining_quantiles,
    weighted_support,
    within,
)
from lastlap.forecast.combiner import Combiner
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.gpu_use import gpu_use, is_at_work
from lastlap.forecast.likelihood import Answer
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.table import SOURCES, SourceAnswers
from lastlap.forecast.trace import Floats

#: A belief that says less than this many nats is no better than a guess.
_LEAST_INFORMATION = 0.2
#: A job whose GPUs are not measured may go without traffic or progress for this share of its age.
_GPU_SILENCE = 0.05
_LOW, _MIDDLE, _HIGH = (LEVELS.index(level) for level in (0.1, 0.5, 0.9))

#: Remaining time at 10%, 50% and 90%.
Quantiles = tuple[float, float, float]


@dataclass(frozen=True, eq=False, kw_only=True)
class Posterior:
    """What was concluded at a job's newest reading. It yields a forecast at any later moment."""

    age_s: float
    #: The chance of each share done; `None` when there is no forecast.
    chances: Floats | None = None
    doubt: str = ""
    activity: Activity = "unknown"
    last_phase: Verdict = "cannot say"
    sources: tuple[SourceReport, ...] = ()
    #: What each source that answered said alone, trusted or not, for scoring it later.
    by_source: dict[str, Quantiles] = field(default_factory=dict)
    bundle: str = ""
    counted: bool = False
    gpus: GpuUse | None = None

    def forecast(self, lag_s: float = 0.0) -> Forecast:
        """For a job that is still running `lag_s` after that reading."""
        chances = self.chances
        return Forecast(
            quantiles_s=() if chances is None else remaining_quantiles(chances, self.age_s, lag_s),
            doubt=self.doubt,
            last_phase=self.last_phase,
            activity=self.activity,
            sources=self.sources,
            data_age_s=lag_s,
            ran_s=self.age_s,
            bundle=self.bundle,
            counted=self.counted,
            gpus=self.gpus,
        )


def quantiles_of(chances: Floats, age_s: float) -> Quantiles:
    quantiles_s = remaining_quantiles(chances, age_s, 0.0)
    return quantiles_s[_LOW], quantiles_s[_MIDDLE], quantiles_s[_HIGH]


def combine_answers(
    inputs: SourceInputs, said: SourceAnswers, combiner: Combiner | None, bundle: str = ""
) -> Posterior:
    """Combines the trusted answers, and notes what each said and how much it counted."""
    answers = {name: one for name, one in said.items() if isinstance(one, Answer)}
    trusted = {name: one for name, one in answers.items() if name not in inputs.distrusted}
    # Beside the primary source the others count for little, which must not hide their own answers.
    apart = {n: one for n, one in answers.items() if not (SOURCES[n].primary and n in trusted)}
    together, alone, chances = _beliefs(trusted, apart, combiner)
    each = together | alone
    nats = {name: information(one) for name, one in together.items()}
    weights = {name: own / (sum(nats.values()) or 1.0) for name, own in nats.items()}
    for name, answer in answers.items():
        if (outright := answer.outright) is None:
            continue
        each[name] = outright.mixed(each[name])
        if name in trusted and chances is not None:
            chances = outright.mixed(chances)
            weights = {other: (1 - outright.certainty) * old for other, old in weights.items()}
            weights[name] += outright.certainty
    if chances is not None:
        chances = within(chances, [each[name] for name in trusted])
    by_source = {name: quantiles_of(one, inputs.age_s) for name, one in each.items()}

    # A job whose progress bar has been wrong cannot pass for working by printing one.
    trace = inputs.evidence.whole
    printing = not any(SOURCES[name].printed for name in inputs.distrusted)
    now = lulls(trace, printing)
    gpus = gpu_use(inputs.evidence, printing)
    unmeasured = gpus is not None and gpus.state == "unknown"
    doubt = ""
    if gpus and gpus.state == "hung":
        doubt = gpus.problem or ""
    elif unmeasured and (
        now is None or silence(trace, printing) is None or now.silent > _GPU_SILENCE
    ):
        doubt = "its GPUs are not measured, and neither its progress nor its I/O is advancing"
    elif chances is None or not any(answer.suffices for answer in trusted.values()):
        name, primary = next((name, one) for name, one in said.items() if SOURCES[name].primary)
        doubt = primary.reason if isinstance(primary, Abstention) else f"{name} is not reliable"
        if trusted:
            doubt += f", which leaves only weak evidence from {' and '.join(trusted)}"
    elif information(chances) < _LEAST_INFORMATION:
        doubt = "the evidence is too weak"

    usual = [run.lulls for run in inputs.comparison.runs]
    doing = "unknown" if unmeasured and doubt else activity(now, usual)
    if gpus and gpus.state == "hung":
        doing = "stalled"
    elif gpus and gpus.used and is_at_work(inputs.evidence):
        doing = "working"
    elif gpus and now and not unmeasured and silence(trace, progress=False) is None:
        # It may be loading data, which cannot be seen. GPUs that stay unused are called idle.
        doing = activity(Lulls(idle=now.idle), usual)
    verdicts = [one.last_phase for one in trusted.values() if one.last_phase != "cannot say"]
    return Posterior(
        age_s=inputs.age_s,
        chances=None if doubt else chances,
        doubt=doubt,
        activity=doing,
        gpus=gpus,
        last_phase=verdicts[0] if verdicts else "cannot say",
        sources=tuple(_report(name, one, by_source, weights) for name, one in said.items()),
        by_source=by_source,
        bundle=bundle,
        counted=not doubt and any(map(_is_counted, trusted.values())),
    )


def _is_counted(answer: Answer) -> bool:
    outright = answer.outright
    return outright is not None and outright.counted and outright.certainty > 0.5


def _beliefs(
    trusted: dict[str, Answer], apart: dict[str, Answer], combiner: Combiner | None
) -> tuple[dict[str, Floats], dict[str, Floats], Floats | None]:
    """Each trusted answer's belief as weighed in the pool, each of `apart` alone, and the pool."""
    if not (trusted or apart):
        return {}, {}, None
    pooled = [one for answer in trusted.values() for one in answer.likelihoods]
    pools = [pooled, *(answer.likelihoods for answer in apart.values())]
    rows = weighted_support([pool for pool in pools if pool], combiner)
    counts = [len(answer.likelihoods) for answer in (*trusted.values(), *apart.values())]
    sums = np.add.reduceat(rows, [*accumulate(counts[:-1], initial=0)], dtype=np.float64)
    *each, whole = belief(np.concatenate([sums, sums[: len(trusted)].sum(axis=0)[None]]))
    return (
        dict(zip(trusted, each, strict=False)),
        dict(zip(apart, each[len(trusted) :], strict=True)),
        whole.copy() if trusted else None,
    )


def _report(
    name: str, said: Answer | Abstention, by_source: dict[str, Quantiles], weights: dict[str, float]
) -> SourceReport:
    if isinstance(said, Abstention):
        return SourceReport(source=name, answered=False, says=said.reason)
    ignored = "" if name in weights else "; ignored, because it has been wrong about such jobs"
    return SourceReport(
        source=name,
        answered=True,
        says=said.says + ignored,
        remaining_s=by_source[name][1],
        weight=weights.get(name, 0.0),
    )
