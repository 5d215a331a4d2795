"""`lastlap corpus`: lists, prepares and records the training workloads."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from lastlap.cli.common.options import DURATION, PATH, json_option
from lastlap.cli.common.output import print_json, print_table
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable
from lastlap.training.corpus.inputs import default_cache, prepared
from lastlap.training.corpus.recording import PlannedRun, pending, record_run
from lastlap.training.corpus.workloads import GROUPS, WorkloadCase, chosen, missing, read_cases

Item = TypeVar("Item")

_workloads_option = click.option(
    "--workloads",
    type=PATH,
    metavar="FILE",
    help="A list of your own, in place of a shipped one.",
)
_group_option = click.option(
    "--group",
    type=click.Choice(list(GROUPS)),
    show_default="general",
    help="Which of the shipped lists.",
)
_only_option = click.option(
    "--only",
    metavar="APP[/INPUT]",
    multiple=True,
    help="Only these; repeat it, or put commas between names.",
)
_cache_option = click.option(
    "--cache",
    type=PATH,
    metavar="DIR",
    default=default_cache,
    show_default="~/.cache/lastlap/corpus",
    help="Where inputs are kept and programs run.",
)


@click.group()
def corpus() -> None:
    """Record the training corpus on this hardware.

    \b
    Example:
      lastlap corpus record -o profiles
    """


@corpus.command("list")
@_group_option
@_workloads_option
@json_option
def list_(group: str | None, workloads: Path | None, as_json: bool) -> None:
    """List the workloads, and what each needs that is not installed.

    \b
    Example:
      lastlap corpus list
    """
    apps: dict[str, list[WorkloadCase]] = {}
    for case in _cases(group, workloads):
        apps.setdefault(case.app, []).append(case)
    rows = [
        (app, [case.input for case in cases], sum(case.runs for case in cases), missing(cases))
        for app, cases in apps.items()
    ]
    if as_json:
        keys = ("app", "inputs", "runs", "missing")
        print_json({"workloads": [dict(zip(keys, row, strict=True)) for row in rows]})
    else:
        print_table(
            ["APP", "INPUTS", "RUNS", "MISSING"],
            ([app, " ".join(inputs), str(runs), lacks or "-"] for app, inputs, runs, lacks in rows),
        )


@corpus.command()
@_group_option
@_workloads_option
@_only_option
@_cache_option
def prepare(group: str | None, workloads: Path | None, only: Sequence[str], cache: Path) -> None:
    """Generate the inputs now, so that recording takes less of a quiet machine's time.

    \b
    Example:
      lastlap corpus prepare --cache /scratch/corpus
    """

    def make(case: WorkloadCase) -> str:
        return str(prepared(case, cache))

    cases = _cases(group, workloads, only)
    _require(cases)
    _work_through({case.name: case for case in cases}, make)


@corpus.command()
@_group_option
@_workloads_option
@_only_option
@_cache_option
@click.option("--for", "for_s", type=DURATION, help="Start no new run after this long.")
@click.option(
    "-o",
    "--output",
    "folder",
    type=PATH,
    metavar="DIR",
    default="profiles",
    show_default=True,
    help="Where profiles go. Runs that are there already are not repeated.",
)
def record(
    group: str | None,
    workloads: Path | None,
    only: Sequence[str],
    cache: Path,
    for_s: float | None,
    folder: Path,
) -> None:
    """Record each workload's runs, one at a time. Run it again to carry on.

    \b
    Example:
      lastlap corpus record --only xz,gromacs --for 10m -o profiles
    """

    def make(run: PlannedRun) -> str:
        profile = record_run(run, folder, cache)
        return f"{profile.outcome} after {profile.duration_s:.1f}s"

    cases = _cases(group, workloads, only)
    with _locked(folder):
        runs = pending(cases, folder)
        _require([run.case for run in runs])
        named = {f"{run.case.name} run {run.number}": run for run in runs}
        left = len(runs) - _work_through(named, make, for_s)
    total = sum(case.runs for case in cases)
    advice = "; run this again to carry on" if left else ""
    click.echo(f"{total - left} of {total} runs are in {printable(str(folder))}{advice}")


def _cases(
    group: str | None, workloads: Path | None, only: Sequence[str] = ()
) -> list[WorkloadCase]:
    if group and workloads:
        raise click.UsageError("give --group or --workloads, not both")
    names = (name for names in only for name in names.replace(",", " ").split())
    return chosen(read_cases(workloads or GROUPS[group or "general"]), names)


def _require(cases: Sequence[WorkloadCase]) -> None:
    if lacking := missing(cases):
        raise LastlapError(f"not installed: {lacking}; or choose other workloads with --only")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LastlapError(f"another recording is writing to {folder}") from None
        except OSError:
            pass  # Some cluster filesystems have no locks.
        yield
    finally:
        os.close(descriptor)


def _work_through(
    items: dict[str, Item], work: Callable[[Item], str], for_s: float | None = None
) -> int:
    """Returns how many were done. One that fails does not keep the rest from being tried."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    began, done, failed = time.monotonic(), 0, []
    # The bar is redrawn only between runs, to leave the processor to the program being measured.
    with Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        speed_estimate_period=3600,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=len(items))
        for index, (name, item) in enumerate(items.items(), 1):
            if for_s is not None and index > 1 and time.monotonic() - began >= for_s:
                break
            bar.update(task, description=name, refresh=True)
            try:
                result = work(item)
                done += 1
            except (LastlapError, OSError) as error:
                result = str(error)
                failed.append(name)
            console.print(printable(f"[{index}/{len(items)}] {name}: {result}"))
            bar.advance(task)
    if failed:
        raise LastlapError(f"{len(failed)} failed, first {failed[0]}; the other {done} are kept")
    return done
