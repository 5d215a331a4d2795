"""Runs a bundle's models and the other sources over a batch of jobs."""

from collections.abc import Sequence

from msgspec import Struct

from lastlap.core.errors import FormatError
from lastlap.core.forecasts import Verdict
from lastlap.forecast.bundle import Bundle, load_bundle, shipped_bundle_path
from lastlap.forecast.combine import FEATURES_VERSION
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.onnx_sessions import Session
from lastlap.forecast.posterior import Posterior, combine_answers
from lastlap.forecast.sources.equation import Equations
from lastlap.forecast.sources.lastphase import LastPhaseModels
from lastlap.forecast.sources.table import Phase, SourceInputs, ask_sources

COMBINER = "combiner"


class CombinerPart(Struct, frozen=True):
    """The bundle's description of its combiner."""

    file: str
    features_version: int
    #: The applications that it was fitted on, so that none of them is scored with it.
    apps: tuple[str, ...] = ()


def combiner_of(bundle: Bundle) -> Session | None:
    """The bundle's combiner. It suits any hardware, so the shipped one stands in for none."""
    if COMBINER not in bundle.manifest.parts and bundle.path != shipped_bundle_path():
        bundle = load_bundle(shipped_bundle_path())
    part = bundle.part(COMBINER, CombinerPart)
    if part is None:
        return None
    if part.features_version != FEATURES_VERSION:
        raise FormatError(f"bundle {bundle.path} has a combiner from another release of lastlap")
    return bundle.session(part.file)


class Forecaster:
    """One bundle, ready to answer."""

    def __init__(self, bundle: Bundle, last_phase: LastPhaseModels | None = None) -> None:
        self.bundle = bundle
        self.last_phase = last_phase or LastPhaseModels(bundle)
        self._equations = Equations(bundle)
        self._combiner = combiner_of(bundle)

    def assess(self, cases: Sequence[SourceInputs]) -> list[Posterior]:
        """Each case must have at least one reading after age zero."""
        judged = self.last_phase.judge([case.evidence for case in cases])
        assessments = []
        for case, answer in zip(cases, judged, strict=True):
            phase: Phase | Abstention
            verdict: Verdict
            if isinstance(answer, Abstention):
                phase, verdict = answer, "cannot say"
            else:
                verdict = answer.verdict
                conclusive = verdict == "yes" and answer.model == "own"
                phase = Phase(answer.probability, conclusive, answer.says)
            findings = ask_sources(case, phase, self._equations.estimate(case.evidence))
            assessments.append(
                combine_answers(case, findings, self._combiner, verdict, self.bundle.version)
            )
        return assessments
