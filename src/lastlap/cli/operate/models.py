"""`lastlap models`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from lastlap.cli.common.client import ask
from lastlap.cli.common.formatting import UNKNOWN, counted, percent
from lastlap.cli.common.options import config_option, csv_option, json_option
from lastlap.cli.common.output import print_csv, print_fields, print_json, print_table
from lastlap.core.wire.admin import AskModels, BundleRow, ModelsStatus, SourceScore

#: A source has drifted when its recent error is this many times its usual one, and this large.
_DRIFT_FACTOR, _DRIFT_ERROR = 2.0, 0.05
_APPS_SHOWN = 20


@click.command(epilog="Example: lastlap models --json")
@config_option
@json_option
@csv_option
def models(config_path: Path, as_json: bool, as_csv: bool) -> None:
    """Show the bundles in use, what has been learned, and how the forecasts have done.

    COVERED is the share of endings inside the 10-90% range, and should be near 80%. ERROR is the
    median error in the share of a run that is done, and RECENT that of the latest fifth of the
    endings. --csv prints this table alone.
    """
    answer = ask(config_path, AskModels(), ModelsStatus)
    sources = [_fields(score) for score in answer.sources]
    if as_json:
        print_json({"bundles": answer.bundles, "learned": answer.learned, "sources": sources})
    elif as_csv:
        flat = (each | {"distrusted": "; ".join(each["distrusted"])} for each in sources)
        print_csv((*SourceScore.__struct_fields__, "drifting"), flat)
    else:
        for bundle in answer.bundles:
            print_fields(_bundle(bundle))
            click.echo()
        print_fields({"Pace has learned": _learned(answer.learned)})
        click.echo()
        print_table(
            ("SOURCE", "ENDINGS", "COVERED", "ERROR", "RECENT", "DRIFT", "IGNORED FOR"),
            map(_cells, answer.sources),
            colours={n: "yellow" for n, score in enumerate(answer.sources) if _drifting(score)},
        )


def _drifting(score: SourceScore) -> bool | None:
    if score.error is None or score.recent_error is None:
        return None
    return score.recent_error > max(_DRIFT_FACTOR * score.error, _DRIFT_ERROR)


def _fields(score: SourceScore) -> dict[str, Any]:
    return msgspec.structs.asdict(score) | {"drifting": _drifting(score)}


def _bundle(bundle: BundleRow) -> dict[str, str]:
    fields = {
        "Bundle": f"{bundle.version}, in {bundle.path}",
        "Trained on": "; ".join(bundle.machines) or UNKNOWN,
        "Reads": ", ".join(bundle.events) or UNKNOWN,
    }
    for part, scores in bundle.scores.items():
        known = (f"{name} {value:.3g}" for name, value in scores.items() if value is not None)
        fields[f"Part {part}"] = ", ".join(known) or "not scored"
    if bundle.problem:
        fields["Not replaced"] = bundle.problem
    return fields


def _learned(runs: dict[str, int]) -> str:
    most = sorted(runs.items(), key=lambda pair: (-pair[1], pair[0]))[:_APPS_SHOWN]
    words = [f"{app} ({counted(count, 'run')})" for app, count in most]
    if len(runs) > len(most):
        words.append(f"and {len(runs) - len(most):,} more")
    return ", ".join(words) or "nothing yet; it needs two finished runs of a program"


def _cells(score: SourceScore) -> tuple[str, ...]:
    return (
        score.source,
        str(score.endings),
        percent(score.covered),
        percent(score.error),
        percent(score.recent_error),
        {True: "yes", False: "no", None: UNKNOWN}[_drifting(score)],
        ", ".join(score.distrusted) or UNKNOWN,
    )
