"""Trains the `lastphase` part of a bundle, by the workflow of the AWTY paper's section 3.2."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from lastlap.core.errors import LastlapError
from lastlap.core.profiles import Profile
from lastlap.forecast.sources.lastphase.models import (
    PART,
    Classifier,
    LastPhasePart,
    TrainedProgram,
)
from lastlap.training.bundle import Part, card_table, machines_of
from lastlap.training.lastphase.cross_validation import (
    LEAST_APPS,
    LEAST_RUNS,
    CrossValidation,
    by_app,
    merged,
)
from lastlap.training.lastphase.fitting import REACH, FitSpec, fit
from lastlap.training.lastphase.runs import LEAST_WINDOWS, LabelledRun
from lastlap.training.lastphase.scores import confusion, mean
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner

_COLUMNS = ("Application", "Runs", "Inputs", "Length", "Labelled by a change", "F2", "Answers")


class Exported(Struct, frozen=True):
    """A classifier as a bundle holds it."""

    classifier: Classifier
    onnx: bytes


def train_last_phase(profiles: Sequence[Profile], settings: TrainSettings, runner: Runner) -> Part:
    validation = CrossValidation(profiles, settings, runner)
    apps = by_app(validation.trainable)
    (gates,) = validation.gates([validation.trainable])
    if not gates:
        most = max(map(len, apps.values()), default=0)
        raise LastlapError(
            f"too little data: a program needs {LEAST_RUNS} completed runs of at least "
            f"{LEAST_WINDOWS + 6} samples, and the most that any has is {most}"
        )
    passed = sorted(validation.predictable(gates))
    runner.report(
        f"{len(passed)} of {len(gates)} programs pass the gate of {settings.gate:g}"
        + (f"; {len(apps) - len(gates)} more have too few runs" if len(apps) > len(gates) else "")
    )
    shared = validation.shared_specs(validation.trainable, gates)
    specs = [*(validation.spec("own", apps[app]) for app in passed), *shared.values()]
    # The number keeps apart names that differ only in characters that a file name cannot have.
    names = [f"{n}-{re.sub('[^A-Za-z0-9_]+', '_', app)[:40]}" for n, app in enumerate(passed, 1)]
    exports = runner.results("final models", _export, Exported, [(one, ()) for one in specs])
    files, classifiers = {}, []
    for name, exported in zip([*names, *shared], exports, strict=True):
        file = f"{PART}-{name}.onnx"
        classifiers.append(replace(exported.classifier, file=file) if exported else None)
        if exported:
            files[file] = exported.onnx
    own = dict(zip(passed, classifiers, strict=False))
    general = dict(zip(shared, classifiers[len(passed) :], strict=True))
    models = LastPhasePart(
        gate=settings.gate,
        apps={
            app: TrainedProgram(f2=round(f2, 4), classifier=own.get(app))
            for app, f2 in gates.items()
        },
        general=general.get("general") if all(general.values()) else None,
        predictability=general.get("predictability"),
    )
    unseen = {}
    if models.general:
        unseen = _on_unseen(CrossValidation(profiles, settings, runner, first_runs=True))
    scores = {"f2": mean(gates.values()), "share_predictable": len(passed) / len(gates)}
    return Part(
        name=PART,
        data=models,
        models=files,
        machines=machines_of([run.profile for run in validation.trainable]),
        events=sorted({name for one in classifiers if one for name in one.features.channels}),
        scores=scores | unseen,
        card=_card(models, apps, settings, unseen),
    )


def _on_unseen(validation: CrossValidation) -> dict[str, float | None]:
    """The general classifier on held-out programs, with no gate before it."""
    answers = merged(validation.shared("general", validation.splits(validation.runs, "app")))
    pooled = [confusion(runs, answers) for runs in by_app(validation.trainable).values()]
    return {
        "f2_general": mean(one.f2 for one in pooled),
        "f2_always_yes": mean(one.always_yes.f2 for one in pooled),
    }


def _export(spec: FitSpec, _: Sequence[LabelledRun]) -> Exported | None:
    from lastlap.training.lastphase.network import Network

    fitted = fit(spec)
    if fitted is None or not isinstance(fitted.network, Network):
        return None
    return Exported(fitted.classifier, fitted.network.export(fitted.examples))


def _card(
    models: LastPhasePart,
    apps: dict[str, list[LabelledRun]],
    settings: TrainSettings,
    unseen: dict[str, float | None],
) -> str:
    rows = []
    for app, known in models.apps.items():
        runs = apps[app]
        lengths_s = [run.profile.duration_s for run in runs]
        cells = (
            app,
            len(runs),
            len({run.profile.input for run in runs}),
            f"{min(lengths_s):.0f} to {max(lengths_s):.0f} s",
            sum(run.phase is not None and run.phase.origin == "change" for run in runs),
            f"{known.f2:.2f}",
            "yes" if known.classifier else "cannot say",
        )
        rows.append(cells)
    if models.general is None:
        others = f'"cannot say", because fewer than {LEAST_APPS} programs scored well enough'
    elif models.predictability is None:
        others = "the general classifier"
    else:
        others = "the general classifier, unless their ending looks unpredictable"
    if unseen:
        others += (
            f".\nIt scores {unseen['f2_general']:.2f} on the first runs of held-out programs. "
            f"Always saying yes would score {unseen['f2_always_yes']:.2f}"
        )
    return "\n".join(
        [
            "## Last phase",
            "",
            "These classifiers say whether a job has reached its final work. They are",
            f"bidirectional LSTMs on the `{settings.variant}` inputs, with seed {settings.seed}.",
            "The runs are model-labelled by the AWTY paper's phase-change rule.",
            "",
            "F2 scores the yes answers from 0 to 1, on held-out inputs. For a program with one",
            f"input, runs are held out. A program gets answers only above {models.gate:g}.",
            "",
            f"Programs that are not listed get {others}.",
            f"A job counts as not listed beyond {REACH['age']:g} times its program's longest run.",
            "",
            *card_table(_COLUMNS, rows),
        ]
    )
