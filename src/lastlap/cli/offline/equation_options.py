"""The options for fitting runtime equations, which `train` and `evaluate runtime` share."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import click

from lastlap.training.equation.selection import DEFAULTS, PAPER

_Command = Callable[..., None]


def _colony_option(name: str, kind: click.IntRange, text: str) -> Callable[[_Command], _Command]:
    ours, papers = (getattr(settings.colony, name) for settings in (DEFAULTS, PAPER))
    return click.option(
        f"--{name}", type=kind, metavar="N", help=f"{text}  [default: {ours}; paper: {papers}]"
    )


def equation_options(command: _Command) -> _Command:
    """Adds the options, and hands them to the command as `equations`."""

    @click.option(
        "--paper", is_flag=True, help="Fit equations as the ALICE paper does; may take hours."
    )
    @click.option("--no-per-app", is_flag=True, help="Fit only dwarf and pooled equations.")
    @_colony_option("bees", click.IntRange(3, 30_000), "The size of the bee colony.")
    @_colony_option("iterations", click.IntRange(1, 100_000), "The length of each search.")
    @wraps(command)
    def gathered(
        *, paper: bool, no_per_app: bool, bees: int | None, iterations: int | None, **others: Any
    ) -> None:
        settings = PAPER if paper else replace(DEFAULTS, per_application=not no_per_app)
        usual = settings.colony
        colony = replace(usual, bees=bees or usual.bees, iterations=iterations or usual.iterations)
        command(equations=replace(settings, colony=colony), **others)

    return gathered
