"""`lastlap read-log`: what the node daemon would read from a job's logs."""

import shlex
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

import click

from lastlap.cli.common.options import PATH, json_option
from lastlap.cli.common.output import print_fields, print_json, print_table, warn
from lastlap.core.beliefs import Belief
from lastlap.core.config.node import NodeConfig
from lastlap.core.errors import LastlapError
from lastlap.progress.decks import INPUT_CHARS, STDIN
from lastlap.progress.job import Beliefs, JobProgress
from lastlap.progress.lines import PIECE_CHARS
from lastlap.progress.reader_files import load_readers

_MAX_LOG_BYTES = 256 << 20
_ROWS = 10


@click.command(epilog="Example: lastlap read-log log.lammps --command 'lmp -in melt.in'")
@click.argument("logs", nargs=-1, required=True, type=PATH)
@click.option("--command", default="", metavar="TEXT", help="The job's command line.")
@click.option(
    "--deck",
    "decks",
    multiple=True,
    type=PATH,
    metavar="FILE",
    help="An input file. The first also stands for standard input.",
)
@click.option(
    "--folder",
    type=PATH,
    metavar="DIR",
    help="The job's working folder, where readers look for decks.  [default: the first log's]",
)
@click.option("--readers", "site", type=PATH, metavar="DIR", help="A folder of your own readers.")
@click.option("--pattern", "patterns", multiple=True, help="As in node.progress_patterns.")
@json_option
def read_log(
    logs: tuple[Path, ...],
    command: str,
    decks: tuple[Path, ...],
    folder: Path | None,
    site: Path | None,
    patterns: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show what progress is read from a job's logs."""
    try:
        NodeConfig(progress_patterns=patterns)
        arguments = shlex.split(command)
    except ValueError as error:
        raise click.UsageError(str(error)) from None

    def fetch(name: str, most_bytes: int) -> str | None:
        path = (folder or logs[0].parent) / name
        return _start_of(path, most_bytes) if path.is_file() else None

    job = JobProgress(load_readers(site), patterns, fetch=fetch)
    job.feed_arguments(arguments, 0)
    for name, path in [*((str(path), path) for path in decks), *((STDIN, p) for p in decks[:1])]:
        job.feed_input(name, _start_of(path, INPUT_CHARS), 0)
    course = list(_course(job, logs))
    for pattern in job.slow_patterns:
        warn(f"this pattern was too slow, and was turned off: {pattern}")
    last = course[-1]
    if as_json:
        shares = [beliefs.best.share if beliefs.best else None for beliefs in course]
        print_json({"applications": job.programs, "beliefs": last, "shares": shares})
        return
    layers = {"Reported": last.reported, "Reader": last.reader, "Guessed": last.guessed}
    print_fields(
        {"Recognised": ", ".join(job.programs) or "no program"}
        | {name: _sentence(belief) for name, belief in layers.items()}
    )
    click.echo()
    rows = ((f"{n / _ROWS:.0%}", *_cells(beliefs.best)) for n, beliefs in enumerate(course, 1))
    print_table(("LOG READ", "SHARE", "LAYER"), rows)


def _course(job: JobProgress, logs: tuple[Path, ...]) -> Iterator[Beliefs]:
    """The beliefs after each tenth of the logs. The amount read stands in for the job's age."""
    for path in logs:
        if path.is_file() and path.stat().st_size > _MAX_LOG_BYTES:
            raise LastlapError(f"{path} holds over {_MAX_LOG_BYTES >> 20} MiB, which is the limit")
    texts = [_start_of(path, _MAX_LOG_BYTES) for path in logs]
    for row in range(_ROWS):
        tenths = [text[len(text) * row // _ROWS : len(text) * (row + 1) // _ROWS] for text in texts]
        for pieces in zip_longest(*map(_pieces, tenths), fillvalue=""):
            for file, piece in enumerate(pieces):
                job.feed_output(file, piece, row + 1)
        for file in range(len(texts)) if row == _ROWS - 1 else ():
            job.feed_output(file, "\n", _ROWS)
        yield job.beliefs(row + 1)


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS))


def _start_of(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            return file.read(most_bytes).decode(errors="replace")
    except OSError as error:
        raise LastlapError(f"cannot read {path}: {error.strerror}") from None


def _sentence(belief: Belief | None) -> str:
    if belief is None:
        return "nothing"
    return belief.sentence()


def _cells(belief: Belief | None) -> tuple[str, str]:
    return (f"{belief.share:.1%}", belief.layer) if belief else ("-", "-")
