"""`lastlap advise`."""

import time

import click

from lastlap.cli.common.formatting import UNKNOWN, span
from lastlap.cli.common.options import json_option
from lastlap.cli.common.output import print_json, print_table, print_wrapped
from lastlap.core.errors import LastlapError
from lastlap.core.overruns import limit_option
from lastlap.core.wire.owner import AskAdvice, LimitAdvice, OwnAdvice
from lastlap.core.wire.owner_client import ask_daemon

_HEADER = ("NAME", "PROGRAM", "CORES", "RUNS", "TYPICAL", "ASKED", "ADVICE")
_PATIENCE_S = 60


@click.command(epilog="Example: lastlap advise")
@json_option
def advise(as_json: bool) -> None:
    """Suggest a time limit for each job that you run again and again.

    Runs count together if they have the same name, digits aside, the same number of cores and the
    same limit. The advice would have covered 95% of them, with a margin. A job with a shorter
    limit usually starts sooner.
    """
    answer = _ask()
    if as_json:
        print_json({"advice": answer.advice})
    elif not answer.advice:
        print_wrapped("No job of yours has run often enough for advice yet.")
    else:
        rows = [_cells(each, answer.scheduler) for each in answer.advice]
        print_table(_HEADER, rows, ("NAME", "PROGRAM"))


def _ask() -> OwnAdvice:
    """A controller reads its history for some seconds after a start or an import."""
    for _ in range(_PATIENCE_S):
        if (answer := ask_daemon(AskAdvice(), OwnAdvice)).ready:
            return answer
        time.sleep(1)
    raise LastlapError("lastlap is still reading past jobs; try again in a minute")


def _cells(each: LimitAdvice, scheduler: str) -> tuple[str, ...]:
    if each.suggested_limit_s is None:
        advice = f"more: {each.cut_short:,} ran out"
    elif each.suggested_limit_s == each.requested_s:
        advice = "keep it"
    else:
        advice = limit_option(each.suggested_limit_s, scheduler)
    names = each.name or UNKNOWN, each.app or UNKNOWN
    times = span(each.typical_s), span(each.requested_s)
    return *names, str(each.cores), f"{each.runs:,}", *times, advice
