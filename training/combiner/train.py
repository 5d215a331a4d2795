"""Trains the bundle's combiner."""

from collections.abc import Sequence

from lastlap.core.errors import LastlapError
from lastlap.core.profiles import Profile
from lastlap.forecast.combiner import COMBINER, FEATURES_VERSION, CombinerPart, FeatureLayout
from lastlap.training.bundle import Part
from lastlap.training.combiner.examples import examples_of
from lastlap.training.combiner.fit import fit_combiner
from lastlap.training.held_out import Fitting, held_out_runs
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner

#: What it learns must hold across programs, so a few would only teach it their quirks.
FEWEST_APPS = 8
_FILE = f"{COMBINER}.onnx"


def train_combiner(profiles: Sequence[Profile], settings: TrainSettings, runner: Runner) -> Part:
    apps = {profile.app for profile in profiles if profile.outcome == "completed"}
    if len(apps) < FEWEST_APPS:
        raise LastlapError(
            f"it needs completed runs of {FEWEST_APPS} programs and has {len(apps)}; "
            "the shipped combiner will stand in"
        )
    fitting = Fitting(settings=settings, runner=runner)
    held_out = [held_out_runs(profiles, "input", fitting), held_out_runs(profiles, "app", fitting)]
    examples = examples_of(profiles, held_out, settings.seed)
    if not examples:
        raise LastlapError("no source has an answer for any run")
    runner.report(f"fitting on {len(examples)} out-of-fold examples")
    model, layout = fit_combiner(examples, settings.seed)
    # The lowest version that describes it, so that an older controller can load it too.
    version = 1 if layout == FeatureLayout() else FEATURES_VERSION
    return Part(
        name=COMBINER,
        data=CombinerPart(_FILE, version, tuple(sorted(apps)), layout),
        models={_FILE: model},
        card=(
            "## Combiner\n\n"
            "The combiner decides how far to believe each source of a forecast.\n"
            f"It was fitted on {len(examples):,} held-out moments of {len(apps)} programs.\n"
            "It reads no event by name and no absolute time, so it serves jobs of any length.\n"
            "`lastlap evaluate rescue` scores it."
        ),
    )
