"""The run-time workflow of the AWTY paper's section 3.1: which classifier to ask, if any."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from lastlap.core.channels import SAMPLE_PERIOD_S, WINDOW_SAMPLES
from lastlap.forecast.bundle import Bundle
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.onnx_sessions import Session, refusing
from lastlap.forecast.sources.lastphase.models import (
    PART,
    YES,
    Classifier,
    LastPhasePart,
    is_unsure,
)
from lastlap.forecast.sources.lastphase.window_features import Inputs, WindowFeatures
from lastlap.forecast.sources.lastphase.windows import (
    Strategy,
    Windows,
    newest_windows,
    voted,
    windows_at,
)
from lastlap.forecast.trace import Floats, Trace

#: Larger batches are no faster, and would grow the arena that all models share.
BATCH = 128
#: The places of the jobs for each program's classifier, and under `None` for the general one.
_Batches = dict[str | None, list[int]]


class _Outgrown(Abstention):
    """The job is older or larger than a classifier's ceilings."""


@dataclass(frozen=True, kw_only=True)
class LastPhaseAnswer:
    """One classifier's answer about one job."""

    verdict: Literal["yes", "no"]
    #: The network's output. It was trained on balanced classes, so this overstates the chance.
    probability: float
    #: `own` for the program's classifier, or `general`.
    model: Literal["own", "general"]
    says: str

    @staticmethod
    def of(app: str | None, chance: float) -> "LastPhaseAnswer":
        """From that program's classifier, or with none from the general one."""
        who = "the general classifier" if app is None else f"the classifier for {app}"
        sees = "sees" if chance >= YES else "does not see"
        return LastPhaseAnswer(
            verdict="yes" if chance >= YES else "no",
            probability=chance,
            model="general" if app is None else "own",
            says=f"{who} {sees} a last phase (score {chance:.2f})",
        )


class LastPhaseModels:
    """Judges running jobs with a bundle's classifiers. Refuses a bundle with one that fails."""

    def __init__(self, bundle: Bundle, strategy: Strategy = "aggregate") -> None:
        self._bundle = bundle
        self._strategy = strategy
        self._models = bundle.part(PART, LastPhasePart)
        for classifier in self._models.classifiers if self._models else ():
            _try_out(bundle, classifier)

    def judge(self, evidences: Sequence[Evidence]) -> list[LastPhaseAnswer | Abstention]:
        """An answer for each job, in order. An abstention is the paper's "cannot say"."""
        models = self._models
        if models is None:
            return [Abstention("the bundle has no last-phase classifiers")] * len(evidences)
        answers: dict[int, LastPhaseAnswer | Abstention] = {}
        batches: _Batches = defaultdict(list)
        for index, job in enumerate(evidences):
            if reason := _unserved(models, job.app):
                answers[index] = Abstention(reason)
            else:
                batches[job.app if job.app in models.apps else None].append(index)
        answers.update(self._in_batches(models, evidences, batches))
        if models.general and not models.general.ceilings:
            # A job that has outgrown its program's runs is like one of a new program.
            outgrown = [index for index, answer in answers.items() if isinstance(answer, _Outgrown)]
            answers.update(
                self._in_batches(models, evidences, {None: outgrown} if outgrown else {})
            )
        return [answers[index] for index in range(len(evidences))]

    def _in_batches(
        self, models: LastPhasePart, evidences: Sequence[Evidence], batches: _Batches
    ) -> Iterable[tuple[int, LastPhaseAnswer | Abstention]]:
        if not batches:
            return ()
        order = [index for indices in batches.values() for index in indices]
        jobs = [evidences[index] for index in order]
        spans = pairwise(accumulate(map(len, batches.values()), initial=0))
        judged = self._judged(models, jobs, dict(zip(batches, spans, strict=True)))
        return zip(order, judged, strict=True)

    def _judged(
        self, models: LastPhasePart, jobs: list[Evidence], spans: dict[str | None, tuple[int, int]]
    ) -> Iterator[LastPhaseAnswer | Abstention]:
        """Each span of the jobs is one program's, or for the general classifier."""
        batch = WindowFeatures.of(self._windows(jobs))
        owners = batch.windows.owners
        starts = owners.searchsorted(np.arange(len(jobs) + 1)).tolist()
        # The second row is the predictability classifier's.
        chances = np.full((2, len(batch)), np.nan)
        questions = []
        for app, (first, end) in spans.items():
            rows = slice(starts[first], starts[end])
            for row, classifier in zip(chances, _classifiers(models, app), strict=False):
                questions.append((row[rows], classifier, *classifier.question(batch.take(rows))))
        for row, classifier, fit, inputs in questions:
            if inputs is not None:
                row[fit] = run_network(self._bundle.session(classifier.file), inputs)
        votes = np.transpose([voted(row, owners, len(jobs)) for row in chances]).tolist()
        for app, span in spans.items():
            asked = _classifiers(models, app)
            for index in range(*span):
                job, rows = jobs[index], slice(starts[index], starts[index + 1])
                for classifier, chance in zip(asked, votes[index], strict=False):
                    if chance != chance or not classifier.suits(job.period_s):
                        yield _obstacle(classifier, job, batch.take(rows))
                        break
                else:
                    yield _answer(app, asked[0].sure, *votes[index])

    def _windows(self, jobs: list[Evidence]) -> Windows:
        """The jobs' newest windows, owned by the job's place in the list."""
        many = [newest_windows(job, self._strategy) for job in jobs]
        kinds = dict.fromkeys(one.channels for one in many)
        return Windows.joined(many, tuple(dict.fromkeys(name for kind in kinds for name in kind)))


def run_network(session: Session, inputs: Inputs) -> Floats:
    """An exported network's output for each window."""
    batches = (inputs[at : at + BATCH] for at in range(0, len(inputs), BATCH))
    outputs = [session.run(None, {"inputs": batch})[0][:, 0] for batch in batches]
    return np.concatenate(outputs, dtype=np.float64)


def _try_out(bundle: Bundle, classifier: Classifier) -> None:
    """Asks about a made-up job, so that a fault shows while the old bundle can still be kept."""
    session, batch = bundle.session(classifier.file), _made_up(classifier.features.channels)
    with refusing(f"bundle {bundle.path}: {classifier.file} fails"):
        chances = run_network(session, classifier.features.inputs(batch))
        if chances.shape != (len(batch),) or not 0 <= chances[0] <= 1:
            raise ValueError("it gives no chance")


@lru_cache(maxsize=16)
def _made_up(channels: tuple[str, ...]) -> WindowFeatures:
    ages_s = np.linspace(0.0, WINDOW_SAMPLES * SAMPLE_PERIOD_S, WINDOW_SAMPLES + 1)
    job = Evidence(app="", parts=(Trace(channels, ages_s, np.ones((len(ages_s), len(channels)))),))
    return WindowFeatures.of(windows_at(job, ages_s[[-1, -1]], "aggregate"))


def _unserved(models: LastPhasePart, app: str) -> str:
    """Why there is no classifier to ask about this program; empty if there is one."""
    known = models.apps.get(app)
    if known is None:
        return "" if models.general else f"the bundle has no classifier for {app}"
    if known.classifier is None:
        return f"the classifier for {app} scored {known.f2:.2f}, under {models.gate:g}"
    return ""


def _classifiers(models: LastPhasePart, app: str | None) -> list[Classifier]:
    """The one that answers, and then any that says whether to believe it."""
    shared = [models.general, models.predictability]
    asked = shared if app is None else [models.apps[app].classifier]
    return [classifier for classifier in asked if classifier is not None]


def _answer(
    app: str | None, sure: float, chance: float, predictable: float
) -> LastPhaseAnswer | Abstention:
    if predictable < YES:
        return Abstention("it runs like programs whose end does not show")
    if is_unsure(chance, sure):
        return Abstention("nothing shows how near its end it is")
    return LastPhaseAnswer.of(app, chance)


def _obstacle(classifier: Classifier, job: Evidence, batch: WindowFeatures) -> Abstention:
    """Why a classifier was not asked."""
    windows = batch.windows
    if not classifier.suits(job.period_s):
        return Abstention(
            f"it is sampled every {job.period_s:g} s, not {classifier.period_s:g} s as in training"
        )
    if not len(windows):
        if len(job.parts) + job.silent_nodes > 1:
            return Abstention("too few of its nodes have five fresh samples in a row")
        return Abstention("it has no five fresh samples in a row")
    for name, passed in zip(classifier.ceilings, classifier.beyond(batch.stats)[0], strict=True):
        if passed:
            return _Outgrown(f"its {name} is far beyond that of the runs in training")
    lacking = [n for n in classifier.features.channels if not np.isfinite(windows.column(n)).all()]
    return Abstention(
        f"{', '.join(lacking)} was not measured" if lacking else "its readings make no sense"
    )
