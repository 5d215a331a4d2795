"""`lastlap evaluate lastphase`: scores the last-phase classifiers."""

from pathlib import Path

import click
import msgspec

from lastlap.cli.common.formatting import score
from lastlap.cli.common.options import PATH, hold_out_option, json_option
from lastlap.cli.common.output import print_json, print_table
from lastlap.cli.offline.training_options import report, training_options
from lastlap.core.errors import LastlapError
from lastlap.core.profile_files import read_profiles
from lastlap.training.folds import HoldOut
from lastlap.training.lastphase.cross_validation import CrossValidation
from lastlap.training.lastphase.evaluation import AppScores, LastPhaseEvaluation, evaluate
from lastlap.training.lastphase.heatmaps import draw_heatmaps
from lastlap.training.lastphase.importance import importance
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@hold_out_option
@click.option("--app", "apps", multiple=True, metavar="NAME", help="Use only these programs.")
@click.option("--importance", "rank", is_flag=True, help="Rank inputs by permutation importance.")
@click.option("--heatmaps", type=PATH, metavar="DIR", help="Draw each program's runs here.")
@json_option
@training_options
def lastphase(
    folder: Path,
    hold_out: HoldOut,
    apps: tuple[str, ...],
    rank: bool,
    heatmaps: Path | None,
    as_json: bool,
    settings: TrainSettings,
    runner: Runner,
) -> None:
    """Score the last-phase classifiers on the profiles under DIR.

    \b
    Example:
      lastlap evaluate lastphase training/corpus/profiles --hold-out input
    """
    profiles = [profile for profile in read_profiles(folder) if not apps or profile.app in apps]
    if absent := set(apps) - {profile.app for profile in profiles}:
        raise LastlapError(f"no profile of {min(absent)} under {folder}")
    validation = CrossValidation(profiles, settings, runner, first_runs=hold_out == "app")
    result, answers = evaluate(validation, hold_out)
    falls = importance(validation, hold_out) if rank else None
    if heatmaps:
        drawn = draw_heatmaps(profiles, validation.given, answers, heatmaps)
        report(f"drew {len(drawn)} heatmaps in {heatmaps}")
    if as_json:
        print_json(msgspec.to_builtins(result) | {"importance": falls})
        return
    _print_scores(result)
    _print_gates(result)
    if falls:
        click.echo()
        rows = (
            (app, ", ".join(f"{name} {fall:.2f}" for name, fall in list(by.items())[:3]))
            for app, by in falls.items()
        )
        print_table(("CLASSIFIER", "LARGEST FALLS IN F2 WHEN SHUFFLED"), rows)


def _print_scores(result: LastPhaseEvaluation) -> None:
    def row(name: str, of: AppScores | LastPhaseEvaluation, *more: float | None) -> list[str]:
        rivals = (of.f2_counters, of.f2_paper, of.f2_xgboost, of.f2_age, of.f2_always_yes)
        shares = (of.f2, *rivals, *more)
        return [name, str(of.runs), *map(score, shares)]

    rivals = "COUNTERS", "PAPER", "XGBOOST", "AGE", "ALWAYS-YES"
    header = "APP", "RUNS", "F2", *rivals, "PRECISION", "RECALL"
    rows = [row(app, one, one.precision, one.recall) for app, one in result.apps.items()]
    print_table(header, [*rows, row("(mean)", result, None, None)])
    low, high = result.f2_interval
    origins = ", ".join(f"{f2:.2f} by {origin}" for origin, f2 in result.f2_by_origin.items())
    click.echo(f"\nWith each {result.hold_out} held out, mean F2 lies in {low:.2f} to {high:.2f}.")
    click.echo(f"F2 by the rule that made the label: {origins}.")
    if len(result.f2_by_group) > 1:
        groups = ", ".join(f"{f2:.2f} for {group}" for group, f2 in result.f2_by_group.items())
        click.echo(f"F2 by group: {groups}.")
    for app, reason in result.skipped.items():
        report(f"not scored: {app} has {reason}")


def _print_gates(result: LastPhaseEvaluation) -> None:
    live = result.workflow
    click.echo(
        f"Behind its gates the workflow answers {score(live.answered)} of windows, with F2 "
        f"{live.f2_answered:.2f} on those and {score(live.f2)} on all."
    )
    if gate := result.predictability:
        click.echo(
            f"{len(gate.predictable)} programs are predictable; on those the general "
            f"classifier scores {score(gate.f2_general_on_predictable)}.\n"
            f"The predictability classifier scores {gate.f2:.2f} (always yes: "
            f"{gate.f2_always_yes:.2f}) and lets through {score(gate.let_through)} of windows, "
            f"{score(gate.false_accepts)} of the unpredictable ones."
        )
    if result.false_alarms:
        click.echo()
        rows = (
            (kind, f"{one.runs_with_alarm} of {one.runs}", *map(score, shares))
            for kind, one in result.false_alarms.items()
            for shares in [(one.answered, one.rate, one.rate_ungated)]
        )
        print_table(("NEGATIVE", "RUNS ALARMED", "ANSWERED", "FALSE ALARMS", "UNGATED"), rows)
