"""Options and argument types that several commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from lastlap.core.durations import Cap, parse_duration
from lastlap.core.errors import FormatError
from lastlap.core.machine import short_host_name

F = TypeVar("F", bound=Callable[..., Any])


class _Amount(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, name: str, parse: Any) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except FormatError as error:
            self.fail(str(error), param, ctx)


class NumberRange(click.FloatRange):
    """Click's own lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a number", param, ctx)
        return number


def _job_id(text: str) -> str:
    if not (0 < len(job_id := text.strip()) <= 256 and job_id.isprintable()):
        raise FormatError("write a job's id as the scheduler prints it, such as 5200_2")
    return job_id


SHARE = NumberRange(0, 1)
COUNT = click.IntRange(1, 10**9)
SEED = click.IntRange(0, 2**32 - 1)
DURATION = _Amount("duration", parse_duration)
JOB_ID = _Amount("job", _job_id)
CAP = _Amount("cap", Cap)
PATH = click.Path(path_type=Path)
DEFAULT_CONFIG = Path("/etc/lastlap/lastlap.toml")


def default_option(
    name: str, kind: Any, default: Any, text: str, metavar: str | None = None
) -> Callable[[F], F]:
    """An option whose help shows its default. A tuple as the default asks for so many values."""
    count = len(default) if isinstance(default, tuple) else 1
    shown = " ".join(map(str, default)) if count > 1 else True
    return click.option(
        name,
        type=kind,
        default=default,
        nargs=count,
        show_default=shown,
        metavar=metavar,
        help=text,
    )


config_option = click.option(
    "--config",
    "config_path",
    type=PATH,
    metavar="FILE",
    envvar="LASTLAP_CONFIG",
    default=DEFAULT_CONFIG,
    show_default=True,
    show_envvar=True,
    help="The configuration.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
node_name_option = click.option(
    "--name",
    callback=lambda _, __, name: name or short_host_name(),
    help="The scheduler's name for this node.  [default: the short host name]",
)
hold_out_option = default_option(
    "--hold-out",
    click.Choice(["run", "input", "app"]),
    "input",
    "What the models have not seen when they are scored.",
)
