"""`lastlap evaluate rescue`: the rescue benchmark."""

from pathlib import Path
from typing import get_args

import click
from msgspec.structs import replace

from lastlap.cli.common.formatting import percent
from lastlap.cli.common.options import PATH, NumberRange, default_option, json_option
from lastlap.cli.common.output import print_json, print_table
from lastlap.cli.offline.training_options import training_options
from lastlap.core.errors import LastlapError
from lastlap.core.profile_files import read_profiles
from lastlap.forecast.sources.table import SOURCES, opt_in_sources
from lastlap.progress.history import without_readers
from lastlap.training.combiner.augment import scaled
from lastlap.training.folds import HoldOut, group_of
from lastlap.training.held_out import Fitting
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner
from lastlap.training.rescue.benchmark import Score
from lastlap.training.rescue.calibration import GrantBand
from lastlap.training.rescue.evaluation import (
    Details,
    GroupScore,
    RescueEvaluation,
    RescueHoldOut,
    evaluate,
)
from lastlap.training.rescue.plot import draw

_BY_FLAG = {source.replace(" ", ""): source for source in SOURCES}


@click.command(epilog="Example: lastlap evaluate rescue training/corpus/profiles --hold-out input")
@click.argument("folder", metavar="DIR", type=PATH)
@default_option(
    "--hold-out",
    click.Choice([*get_args(HoldOut), "later"]),
    "input",
    "What the models have not seen. With `later`, runs are learned in order of time.",
)
@click.option(
    "--with",
    "added",
    type=click.Choice([flag for flag, source in _BY_FLAG.items() if source in opt_in_sources()]),
    multiple=True,
    help="Also use what a cluster has off by default.",
)
@click.option("--without", type=click.Choice(list(_BY_FLAG)), multiple=True, help="Drop a source.")
@click.option("--no-readers", is_flag=True, help="Read progress as if no program had a reader.")
@click.option("--group", metavar="NAME", help="Use only this group, such as general or step-count.")
@click.option("--details", is_flag=True, help="Add baselines, each source's effect, harder terms.")
@click.option(
    "--plot",
    "picture",
    type=PATH,
    metavar="FILE",
    help="Draw kept against waste there, as PNG, SVG or PDF.",
)
@click.option(
    "--scale",
    type=NumberRange(1e-3, 1e6),
    help="First multiply every time and total by this.",
)
@json_option
@training_options
def rescue(
    folder: Path,
    hold_out: RescueHoldOut,
    added: tuple[str, ...],
    without: tuple[str, ...],
    no_readers: bool,
    group: str | None,
    details: bool,
    picture: Path | None,
    scale: float | None,
    as_json: bool,
    settings: TrainSettings,
    runner: Runner,
) -> None:
    """Replay the runs under DIR against limits that are too short.

    KEPT is the jobs saved and WASTE the time spent on jobs that time out anyway, each over
    what a flat 25% grace would give.
    """
    if picture and (picture.suffix not in (".png", ".svg", ".pdf") or not picture.parent.is_dir()):
        problem = "it must end in .png, .svg or .pdf, in a folder that exists"
        raise click.BadParameter(problem, param_hint="--plot")
    profiles = [one for one in read_profiles(folder) if group in (None, group_of(one))]
    if group and not profiles:
        raise LastlapError(f"no profile of the group {group} under {folder}")
    if no_readers:
        profiles = [
            replace(p, progress=p.progress and without_readers(p.progress)) for p in profiles
        ]
    if scale:
        profiles = [scaled(profile, scale) for profile in profiles]
    ignored = (opt_in_sources() - {_BY_FLAG[on] for on in added}) | {
        _BY_FLAG[off] for off in without
    }
    fitting = Fitting(settings=settings, runner=runner, without=ignored)
    result = evaluate(profiles, hold_out, fitting, detailed=details or picture is not None)
    if picture and result.details:
        draw(result, result.details, picture)
    if as_json:
        print_json(result)
        return
    _print_scores("APP", result.apps)
    if len(result.groups) > 1:
        _print_groups(result.groups)
    _print_grants(result.grants)
    _print_headline(result)
    if result.details:
        _print_details(result.details)


def _print_headline(result: RescueEvaluation) -> None:
    calibration, longest, outlived = result.calibration, result.longest, result.outlived
    unseen = "later run" if result.hold_out == "later" else result.hold_out
    click.echo(
        f"Over {result.runs} runs with each {unseen} held out, against flat grace:\n"
        f"  kept   {result.kept:.2f}  ({_range(result.kept_interval)})\n"
        f"  waste  {result.waste:.2f}  ({_range(result.waste_interval)})\n"
        f"There was a forecast at {percent(calibration.answered)} of moments, and its 10-90% "
        f"range held {percent(calibration.coverage)} of endings.\n"
        f"On runs longer than all their earlier ones, those were {percent(longest.answered)} and "
        f"{percent(longest.coverage)}; once they had outlived them, {percent(outlived.answered)} "
        f"and {percent(outlived.coverage)}.\n"
        f"At a quarter, the total's median error was {percent(result.error_at_quarter)}.\n"
        f"By half the limit, owners were warned of {percent(result.warned)} of too short limits "
        f"and of {percent(result.false_warnings)} of sufficient ones."
    )


def _print_grants(bands: tuple[GrantBand, ...]) -> None:
    rows = (
        (f"{b.low:.0%} to {b.high:.0%}", str(b.grants), percent(b.stated), percent(b.finished))
        for b in bands
    )
    print_table(("STATED CHANCE", "GRANTS", "MEAN", "FINISHED"), rows)
    click.echo()


def _print_groups(groups: dict[str, GroupScore]) -> None:
    rows = (
        (name, str(one.runs), f"{one.kept:.2f}", f"{one.waste:.2f}", percent(one.error_at_quarter))
        for name, one in groups.items()
    )
    print_table(("GROUP", "RUNS", "KEPT", "WASTE", "ERROR AT A QUARTER"), rows)
    click.echo()


def _print_details(details: Details) -> None:
    click.echo()
    _print_scores(
        "TERMS",
        {f"without {source}": score for source, score in details.without.items()}
        | {
            "history alone": details.history_alone,
            "oracle": details.oracle,
            "deciding 10% ahead": details.early,
            "cruising": details.cruising,
            "ending within a flat grace": details.ending,
            "limits of 0.2 to 1.5": details.wide_limits,
        }
        | {f"waste_cost {cost:g}": score for cost, score in details.curve.items()},
    )
    click.echo(f"Needless extensions: {percent(details.wide_limits.needless)} of ample limits.")
    if details.hung:
        print_table(("HUNG", "WASTE"), ((app, f"{w:.2f}") for app, w in details.hung.items()))


def _print_scores(title: str, scores: dict[str, Score]) -> None:
    rows = ((name, f"{score.kept:.2f}", f"{score.waste:.2f}") for name, score in scores.items())
    print_table((title, "KEPT", "WASTE"), rows)
    click.echo()


def _range(ends: tuple[float, float]) -> str:
    return f"95% interval {ends[0]:.2f} to {ends[1]:.2f}"
