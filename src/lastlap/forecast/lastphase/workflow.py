"""The run-time workflow of the AWTY paper's section 3.1: which classifier to ask, if any."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from lastlap.core.channels import SAMPLE_PERIOD_S, WINDOW_SAMPLES
from lastlap.core.errors import FormatError
from lastlap.forecast.bundle import Bundle
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.lastphase.features import Inputs
from lastlap.forecast.lastphase.models import PART, YES, Classifier, Models
from lastlap.forecast.lastphase.windows import Strategy, Windows, voted, windows_at
from lastlap.forecast.trace import Floats, Trace

#: Larger batches are no faster, and would grow the arena that all models share.
BATCH = 128


@dataclass(frozen=True, kw_only=True)
class LastPhaseAnswer:
    """One classifier's answer about one job."""

    verdict: Literal["yes", "no"]
    #: The network's output. It was trained on balanced classes, so this overstates the chance.
    probability: float
    #: `own` for the application's classifier, or `general`.
    model: Literal["own", "general"]
    says: str


class LastPhase:
    """Judges running jobs with a bundle's classifiers. Refuses a bundle with one that fails."""

    def __init__(self, bundle: Bundle, strategy: Strategy = "aggregate") -> None:
        self._bundle = bundle
        self._strategy = strategy
        self._models = bundle.part(PART, Models)
        for classifier in self._models.classifiers if self._models else ():
            _try_out(bundle, classifier)

    def judge(self, evidences: Sequence[Evidence]) -> list[LastPhaseAnswer | Abstention]:
        """An answer for each job, in order. An abstention is the paper's "cannot say"."""
        models = self._models
        if models is None:
            return [Abstention("the bundle has no last-phase classifiers")] * len(evidences)
        batches: dict[str | None, list[int]] = defaultdict(list)
        for index, evidence in enumerate(evidences):
            batches[evidence.app if evidence.app in models.apps else None].append(index)
        answers: dict[int, LastPhaseAnswer | Abstention] = {}
        for app, indices in batches.items():
            jobs = [evidences[index] for index in indices]
            batch = self._general(models, jobs) if app is None else self._own(models, app, jobs)
            answers.update(zip(indices, batch, strict=True))
        return [answers[index] for index in range(len(evidences))]

    def _own(
        self, models: Models, app: str, jobs: list[Evidence]
    ) -> Sequence[LastPhaseAnswer | Abstention]:
        known = models.apps[app]
        if known.classifier is None:
            reason = f"the classifier for {app} scored {known.f2:.2f}, under {models.gate:g}"
            return [Abstention(reason)] * len(jobs)
        chances = self._ask(known.classifier, jobs, self._windows(jobs))
        return [_answer(chance, "own", f"the classifier for {app}") for chance in chances]

    def _general(
        self, models: Models, jobs: list[Evidence]
    ) -> Sequence[LastPhaseAnswer | Abstention]:
        if models.general is None:
            return [Abstention(f"the bundle has no classifier for {job.app}") for job in jobs]
        windows = self._windows(jobs)
        chances = self._ask(models.general, jobs, windows)
        if models.predictability is not None:
            for index, gate in enumerate(self._ask(models.predictability, jobs, windows)):
                if isinstance(chances[index], Abstention):
                    continue
                if isinstance(gate, Abstention):
                    chances[index] = gate
                elif gate < YES:
                    chances[index] = Abstention("it runs like programs whose end does not show")
        return [_answer(chance, "general", "the general classifier") for chance in chances]

    def _windows(self, jobs: list[Evidence]) -> Windows:
        """The jobs' newest windows, owned by the job's place in the list."""
        many = []
        for job in jobs:
            newest_s = [part.ages_s[-1] for part in job.parts if len(part)]
            moments_s = np.array([max(newest_s)] if newest_s else [])
            many.append(windows_at(job, moments_s, self._strategy))
        channels = dict.fromkeys(name for names in {one.channels for one in many} for name in names)
        return Windows.joined(many, tuple(channels))

    def _ask(
        self, classifier: Classifier, jobs: list[Evidence], windows: Windows
    ) -> list[float | Abstention]:
        network = partial(run_network, self._bundle.session(classifier.file))
        chances = classifier.chances(windows, network)
        answers: list[float | Abstention] = []
        starts = windows.owners.searchsorted(np.arange(len(jobs) + 1))
        for index, chance in enumerate(voted(chances, windows.owners, len(jobs)).tolist()):
            job = jobs[index]
            if chance == chance and classifier.suits(job.period_s):
                answers.append(chance)
            else:
                own = windows.take(np.arange(starts[index], starts[index + 1]))
                answers.append(Abstention(_obstacle(classifier, job, own)))
        return answers


def run_network(session: Any, inputs: Inputs) -> Floats:
    """An exported network's output for each window."""
    batches = (inputs[at : at + BATCH] for at in range(0, len(inputs), BATCH))
    outputs = [session.run(None, {"inputs": batch})[0][:, 0] for batch in batches]
    return np.concatenate(outputs, dtype=np.float64)


def _try_out(bundle: Bundle, classifier: Classifier) -> None:
    """Asks about a made-up job, so that a fault shows while the old bundle can still be kept."""
    session, channels = bundle.session(classifier.file), classifier.features.channels
    ages_s = np.linspace(0.0, WINDOW_SAMPLES * SAMPLE_PERIOD_S, WINDOW_SAMPLES + 1)
    job = Evidence(app="", parts=(Trace(channels, ages_s, np.ones((len(ages_s), len(channels)))),))
    windows = windows_at(job, ages_s[[-1, -1]], "aggregate")
    try:
        classifier.beyond(windows)
        chances = run_network(session, classifier.features.inputs(windows))
        if chances.shape != (len(windows),) or not 0 <= chances[0] <= 1:
            raise ValueError("it gives no chance")
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        cause = " ".join(str(error).split())
        raise FormatError(f"bundle {bundle.path}: {classifier.file} fails: {cause}") from None


def _answer(
    chance: float | Abstention, model: Literal["own", "general"], who: str
) -> LastPhaseAnswer | Abstention:
    if isinstance(chance, Abstention):
        return chance
    sees = "sees" if chance >= YES else "does not see"
    return LastPhaseAnswer(
        verdict="yes" if chance >= YES else "no",
        probability=chance,
        model=model,
        says=f"{who} {sees} a last phase (score {chance:.2f})",
    )


def _obstacle(classifier: Classifier, job: Evidence, windows: Windows) -> str:
    """Why a classifier was not asked."""
    if not classifier.suits(job.period_s):
        return (
            f"it is sampled every {job.period_s:g} s, not {classifier.period_s:g} s as in training"
        )
    if not len(windows):
        if len(job.parts) + job.silent_nodes > 1:
            return "too few of its nodes have five fresh samples in a row"
        return "it has no five fresh samples in a row"
    for name, passed in zip(classifier.ceilings, classifier.beyond(windows)[0], strict=True):
        if passed:
            return f"its {name} is far beyond that of the runs in training"
    lacking = [n for n in classifier.features.channels if not np.isfinite(windows.column(n)).all()]
    return f"{', '.join(lacking)} was not measured" if lacking else "its readings make no sense"
