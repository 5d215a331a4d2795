"""Makes forecasts for a batch of jobs, for the controller and the benchmarks alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from lastlap.forecast.bundle import Bundle, Manifest
from lastlap.forecast.combiner import Combiner, combiner_of
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.pooled import Asked
from lastlap.forecast.posterior import Posterior, combine_answers
from lastlap.forecast.sources.equation import Estimator
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.lastphase import LastPhaseAnswer, LastPhaseModels, Strategy
from lastlap.forecast.sources.pace.compare import compare
from lastlap.forecast.sources.table import SOURCES

Classify = Callable[[Sequence[Evidence]], Sequence[LastPhaseAnswer | Abstention]]
#: So many jobs' answers, of about 100 kB each, are held at once.
_BATCH = 40
_EMPTY = Bundle(Path(), Manifest(version=""), {})
_NO_CLASSIFIERS, _NO_EQUATIONS = LastPhaseModels(_EMPTY), Estimator.of(_EMPTY)


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A bundle's models, or those of one fold of an evaluation. A missing model abstains."""

    bundle: Bundle = _EMPTY
    classify: Classify = _NO_CLASSIFIERS.judge
    equations: Estimator = _NO_EQUATIONS
    combiner: Combiner | None = None

    @staticmethod
    def of(bundle: Bundle, strategy: Strategy = "aggregate") -> "Forecaster":
        classify = LastPhaseModels(bundle, strategy).judge
        return Forecaster(bundle, classify, Estimator.of(bundle), combiner_of(bundle))

    def ask(self, jobs: Sequence[SourceInputs]) -> list[Asked]:
        """Runs the models, and then asks every source about each job."""
        phases = self.classify([job.evidence for job in jobs])
        estimates = [self.equations.estimate(job.evidence) for job in jobs]
        comparisons = compare([(job.evidence.whole, job.runs) for job in jobs])
        inputs = [
            replace(job, phase=phase, estimate=estimate, comparison=compared)
            for job, phase, estimate, compared in zip(
                jobs, phases, estimates, comparisons, strict=True
            )
        ]
        # One source at a time is a tenth faster, since its code stays in the processor's caches.
        said = {name: list(map(source.answer, inputs)) for name, source in SOURCES.items()}
        return [
            (job, {name: answers[place] for name, answers in said.items()})
            for place, job in enumerate(inputs)
        ]

    def assess(self, jobs: Sequence[SourceInputs]) -> list[Posterior]:
        version = self.bundle.version
        batches = (jobs[at : at + _BATCH] for at in range(0, len(jobs), _BATCH))
        combined = (combine_answers(self.ask(batch), self.combiner, version) for batch in batches)
        return [*chain.from_iterable(combined)]
