"""`lastlap train`: makes a model bundle from profiles."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from lastlap.cli.common.options import PATH, default_option
from lastlap.cli.offline.equation_options import equation_options
from lastlap.cli.offline.training_options import training_options
from lastlap.core.errors import LastlapError
from lastlap.core.profile_files import read_profiles
from lastlap.forecast.sources.lastphase.models import Variant
from lastlap.training.bundle import MODEL_CARD, machines_of
from lastlap.training.equation import selection
from lastlap.training.lastphase.settings import DEFAULTS, TrainSettings
from lastlap.training.parallel import Runner
from lastlap.training.train import PARTS, train_bundle


@click.command()
@click.argument("folders", metavar="DIR...", type=PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=PATH, metavar="BUNDLE", required=True, help="A folder.")
@click.option(
    "--only",
    type=click.Choice(PARTS),
    multiple=True,
    help="Replace this part of the bundle and keep the others.",
)
@click.option("--machine", metavar="TEXT", help="Use profiles whose machine type holds this text.")
@default_option(
    "--variant",
    click.Choice(get_args(Variant)),
    DEFAULTS.variant,
    "The last-phase inputs: with the job's context, or the paper's bare samples.",
)
@equation_options
@training_options
def train(
    folders: tuple[Path, ...],
    output: Path,
    only: tuple[str, ...],
    machine: str | None,
    variant: Variant,
    equations: selection.SearchSettings,
    settings: TrainSettings,
    runner: Runner,
) -> None:
    """Train a model bundle from the profiles under each DIR.

    Stopped and started again, it goes on from the fits that it had finished.

    \b
    Example:
      lastlap train /var/lib/lastlap/profiles -o /var/lib/lastlap/bundle
    """
    found = [profile for folder in folders for profile in read_profiles(folder)]
    profiles = [p for p in found if (machine or "").lower() in p.machine.kind.lower()]
    if not profiles:
        kinds = "; ".join(one.kind for one in machines_of(found))
        raise LastlapError(f"no profile's machine type holds {machine!r}; there are: {kinds}")
    settings = replace(settings, variant=variant)
    manifest = train_bundle(profiles, output, settings, equations, runner, only)
    click.echo(f"Wrote bundle {manifest.version} ({', '.join(manifest.parts)}) to {output}.")
    click.echo(f"Its scores and limits are in {output / MODEL_CARD}.")
