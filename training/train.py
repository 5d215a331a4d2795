"""Trains every part of a bundle from one set of profiles."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lastlap.core.errors import LastlapError
from lastlap.core.profiles import Profile
from lastlap.forecast.bundle import Manifest
from lastlap.training.bundle import Part, check_target, machines_of, write_bundle
from lastlap.training.combiner.train import train_combiner
from lastlap.training.equation import selection
from lastlap.training.equation.train import train_equations
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.lastphase.train import train_last_phase
from lastlap.training.parallel import Runner

PARTS = ("lastphase", "equations", "combiner")


def train_bundle(
    profiles: Sequence[Profile],
    folder: Path,
    settings: TrainSettings,
    equations: selection.SearchSettings,
    runner: Runner,
    only: Collection[str] = (),
) -> Manifest:
    """Writes a new bundle or, given `only`, replaces those parts. A failure changes nothing."""
    check_target(folder)
    if len(kinds := [machine.kind for machine in machines_of(profiles)]) > 1:
        runner.report(f"mixing machine types ({'; '.join(kinds)}); --machine picks one")
    trainers: dict[str, Callable[[Runner], Part]] = {
        "lastphase": partial(train_last_phase, profiles, settings),
        "equations": lambda runner: train_equations(
            profiles, seed=settings.seed, report=runner.report, settings=equations
        ),
        "combiner": partial(train_combiner, profiles, settings),
    }
    parts = []
    for name in PARTS:
        if only and name not in only:
            continue
        try:
            parts.append(trainers[name](_announcing(name, runner)))
        except LastlapError as error:
            # The last phase asks for the least data; the other parts may wait for more.
            if only or name == "lastphase":
                raise
            runner.report(f"{name}: left out, because {error}")
    return write_bundle(folder, parts, keep_others=bool(only))


def _announcing(name: str, runner: Runner) -> Runner:
    return replace(runner, report=lambda line: runner.report(f"{name}: {line}"))
