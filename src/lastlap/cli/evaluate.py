"""`lastlap evaluate`: gathers the evaluations."""

import click


@click.group()
def evaluate() -> None:
    """Score the forecasts on held-out profiles."""
