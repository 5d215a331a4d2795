"""`lastlap evaluate runtime` and `sample`: score the equations and the sample that they read."""

from pathlib import Path
from typing import Any

import click

from lastlap.cli.common.formatting import score
from lastlap.cli.common.options import PATH, SEED, hold_out_option, json_option
from lastlap.cli.common.output import print_json, print_table
from lastlap.cli.offline.equation_options import equation_options
from lastlap.core.profile_files import read_profiles
from lastlap.training.equation.evaluation import evaluate, shuffled_times
from lastlap.training.equation.kiviat import AXES, compare, plot
from lastlap.training.equation.selection import SearchSettings
from lastlap.training.folds import HoldOut

_ERRORS = ("error_total", "error_median", "error_p90", "too_low")


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@hold_out_option
@click.option("--shuffle", is_flag=True, help="Shuffle the runtimes first, as a control.")
@click.option("--seed", type=SEED, default=0, help="Seeds the searches and folds.")
@json_option
@equation_options
def runtime(
    folder: Path,
    hold_out: HoldOut,
    shuffle: bool,
    seed: int,
    as_json: bool,
    equations: SearchSettings,
) -> None:
    """Score the dwarf classifier and the runtime equations.

    \b
    Example:
      lastlap evaluate runtime training/corpus/dwarfs --hold-out app
    """
    profiles = read_profiles(folder)
    if shuffle:
        profiles = shuffled_times(profiles, seed)
    result = evaluate(profiles, hold_out, equations, seed)
    if as_json:
        print_json(result)
    else:
        _print_runtime(result)


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--plot", "picture", type=PATH, metavar="FILE", help="Draw Kiviat diagrams here.")
@json_option
def sample(folder: Path, picture: Path | None, as_json: bool) -> None:
    """Compare the start of each run, which the equations read, with the whole of it.

    \b
    Example:
      lastlap evaluate sample training/corpus/dwarfs --plot kiviat.png
    """
    comparison = compare(read_profiles(folder))
    if picture:
        plot(comparison, picture)
    gaps = comparison.gaps()
    if as_json:
        rows = zip(comparison.apps, comparison.sample, comparison.whole, strict=True)
        runs = [{"app": app, "sample": start, "whole": whole} for app, start, whole in rows]
        print_json({"gaps": gaps, "metrics": AXES, "z_scores": runs})
        return
    click.echo(
        f"Sample against whole run, in standard deviations, over {len(comparison.apps)} runs"
    )
    lines = ([name, *map(score, gap.values())] for name, gap in gaps.items())
    print_table(["METRIC", "MEDIAN", "P90"], lines)


def _print_runtime(result: dict[str, Any]) -> None:
    click.echo(
        f"{result['runs']} runs, holding out by {result['hold_out']}; {result['skipped']} skipped "
        "as unfinished, too short or hard negatives\n"
    )
    for title, rows in (
        ("APP", result["apps"]),
        ("GROUP", result["groups"]),
        (
            "PREDICTOR",
            {"equations": result, "at a quarter": result["at_a_quarter"], **result["baselines"]},
        ),
    ):
        print_table(
            [title, "TOTAL ERROR", "MEDIAN", "P90", "TOO LOW"],
            ([name, *(_percent(row[key]) for key in _ERRORS)] for name, row in rows.items()),
        )
        click.echo()
    if result["skill"] > 0:
        click.echo(f"The equations remove {_percent(result['skill'])} of the constant's error.")
    else:
        click.echo("The equations show no skill: they do no better than the constant.")
    click.echo(
        f"Answered {_percent(result['answered'])} of runs; the rest are scored as the median.\n"
        f"The 90% interval held {_percent(result['coverage'])} of the answered runs."
    )
    if result["dwarf_accuracy"] is None:
        click.echo("No dwarf accuracy: it needs runs of two dwarfs, tagged and with MICA metrics.")
        return
    click.echo(
        f"Dwarf accuracy is {_percent(result['dwarf_accuracy'])}, and "
        f"{_percent(result['dwarf_accuracy_10_fold'])} under the paper's stratified 10-fold.\n"
    )
    confusion = result["confusion"]
    given = list(dict.fromkeys([*confusion, *(name for row in confusion.values() for name in row)]))
    print_table(
        ["TAGGED/GIVEN", *given],
        ([label, *(str(row.get(name, 0)) for name in given)] for label, row in confusion.items()),
    )


def _percent(share: float | None) -> str:
    return "none" if share is None else f"{share:.1%}"
