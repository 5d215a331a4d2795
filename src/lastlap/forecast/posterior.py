"""Turns the sources' answers into a forecast, or into the reason why there is none."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lastlap.core.forecasts import Activity, Forecast, SourceReport, Verdict
from lastlap.core.gpus import GpuUse
from lastlap.forecast.activity import Lulls, activity, lulls, silence
from lastlap.forecast.combine import Quantiles, information, remaining_quantiles
from lastlap.forecast.combiner import Combiner
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.gpu_use import gpu_use, is_at_work
from lastlap.forecast.likelihood import Answer
from lastlap.forecast.pooled import Asked, Pooled, pool
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.table import SOURCES, SourceAnswers
from lastlap.forecast.trace import Floats

#: A belief that says less than this many nats is no better than a guess.
_LEAST_INFORMATION = 0.2
#: A job whose GPUs are not measured may go without traffic or progress for this share of its age.
_GPU_SILENCE = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Posterior:
    """What was concluded at a job's newest reading. It yields a forecast at any later moment."""

    age_s: float
    #: The chance of each share done; `None` when there is no forecast.
    chances: Floats | None = None
    quantiles: Quantiles | None = None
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


def combine_answers(
    jobs: Sequence[Asked], combiner: Combiner | None, bundle: str = ""
) -> list[Posterior]:
    """Combines each job's trusted answers, and notes what each said and how much it counted."""
    pairs = zip(jobs, pool(jobs, combiner), strict=True)
    return [_concluded(inputs, said, pooled, bundle) for (inputs, said), pooled in pairs]


def _concluded(inputs: SourceInputs, said: SourceAnswers, pooled: Pooled, bundle: str) -> Posterior:
    trusted, chances, quantiles, weights, by_source = pooled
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
        quantiles=None if doubt else quantiles,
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
