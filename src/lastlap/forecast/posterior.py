"""Turns the sources' findings into a forecast, or into the reason why there is none."""

from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from lastlap.core.forecasts import LEVELS, Activity, Forecast, Testimony, Verdict
from lastlap.forecast.activity import activity, lulls, silence
from lastlap.forecast.combine import belief, information, remaining_quantiles, weigh_clues
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer, Source
from lastlap.forecast.onnx_sessions import Session
from lastlap.forecast.sources.table import SourceAnswers, SourceInputs
from lastlap.forecast.trace import Floats

#: A belief that says less than this many nats is no better than a guess.
_LEAST_INFORMATION = 0.2
#: A GPU job may go without traffic or progress for this share of its age.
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
    sources: tuple[Testimony, ...] = ()
    #: What each source that answered said alone, trusted or not, for scoring it later.
    claims: dict[str, Quantiles] = field(default_factory=dict)
    bundle: str = ""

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
        )


def quantiles_of(chances: Floats, age_s: float) -> Quantiles:
    quantiles_s = remaining_quantiles(chances, age_s, 0.0)
    return quantiles_s[_LOW], quantiles_s[_MIDDLE], quantiles_s[_HIGH]


def combine_answers(
    case: SourceInputs,
    findings: SourceAnswers,
    network: Session | None,
    last_phase: Verdict = "cannot say",
    bundle: str = "",
) -> Posterior:
    """Combines the trusted answers, and notes what each said and how much it counted."""
    age_s = float(case.evidence.whole.ages_s[-1])
    answers = {name: a for name, a in findings.answers.items() if isinstance(a, Answer)}
    trusted = {name: a for name, a in answers.items() if name not in case.distrusted}
    # Beside pace the others count for little, which must not hide what they would have said.
    apart = {name: a for name, a in answers.items() if name != "pace" or name not in trusted}
    together, alone, chances = _beliefs(trusted, apart, network)
    said = {name: information(one) for name, one in together.items()}
    claims: dict[str, Quantiles] = {
        name: quantiles_of(one, age_s) for name, one in (together | alone).items()
    }

    # A job whose bar has lied cannot pass for working by printing one.
    trace, printing = case.evidence.whole, "progress" not in case.distrusted
    now = lulls(trace, printing)
    doubt = ""
    if case.evidence.gpus and (
        now is None or silence(trace, printing) is None or now.silent > _GPU_SILENCE
    ):
        doubt = "it uses GPUs and neither its progress nor its I/O is advancing"
    elif chances is None or not any(answer.suffices for answer in trusted.values()):
        pace = findings.answers["pace"]
        doubt = pace.reason if isinstance(pace, Abstention) else "its pace is no guide"
        doubt += (
            f", which leaves only weak evidence from {' and '.join(trusted)}" if trusted else ""
        )
    elif information(chances) < _LEAST_INFORMATION:
        doubt = "the evidence is too weak"

    total = sum(said.values()) or 1.0
    state = activity(now, [run.lulls for run in findings.kin])
    if case.evidence.gpus and doubt:
        state = "unknown"
    return Posterior(
        age_s=age_s,
        chances=None if doubt else chances,
        doubt=doubt,
        activity=state,
        last_phase="cannot say" if "last phase" in case.distrusted else last_phase,
        sources=tuple(
            _testimony(name, answer, claims.get(name), said[name] / total if name in said else None)
            for name, answer in findings.answers.items()
        ),
        claims=claims,
        bundle=bundle,
    )


def _beliefs(
    trusted: dict[Source, Answer], apart: dict[Source, Answer], network: Session | None
) -> tuple[dict[Source, Floats], dict[Source, Floats], Floats | None]:
    """Each trusted answer's belief in the others' company, each of `apart` alone, and the pool."""
    if not (trusted or apart):
        return {}, {}, None
    company = [clue for answer in trusted.values() for clue in answer.clues]
    companies = [company, *(answer.clues for answer in apart.values())]
    rows = weigh_clues([clues for clues in companies if clues], network)
    counts = [len(answer.clues) for answer in (*trusted.values(), *apart.values())]
    sums = np.add.reduceat(rows, [*accumulate(counts[:-1], initial=0)], dtype=np.float64)
    *each, pooled = belief(np.concatenate([sums, sums[: len(trusted)].sum(axis=0)[None]]))
    return (
        dict(zip(trusted, each, strict=False)),
        dict(zip(apart, each[len(trusted) :], strict=True)),
        pooled.copy() if trusted else None,
    )


def _testimony(
    source: Source, answer: Answer | Abstention, claim: Quantiles | None, weight: float | None
) -> Testimony:
    if isinstance(answer, Abstention) or claim is None:
        says = answer.reason if isinstance(answer, Abstention) else answer.says
        return Testimony(source=source, answered=False, says=says)
    ignored = "; ignored, having been wrong about this user's jobs" if weight is None else ""
    return Testimony(
        source=source,
        answered=True,
        says=answer.says + ignored,
        remaining_s=claim[1],
        weight=weight or 0.0,
    )
