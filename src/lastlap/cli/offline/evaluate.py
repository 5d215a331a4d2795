"""`lastlap evaluate`: gathers the evaluations."""

import click

from lastlap.cli.offline.evaluate_lastphase import lastphase
from lastlap.cli.offline.evaluate_rescue import rescue
from lastlap.cli.offline.evaluate_runtime import runtime, sample


@click.group(commands=[lastphase, rescue, runtime, sample])
def evaluate() -> None:
    """Score the forecasts on held-out profiles."""
