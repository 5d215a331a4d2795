"""The `lastlap` command: finds the subcommand, and turns expected errors into one line."""

import gc
import importlib
import io
import os
import signal
import sys
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING

import click

from lastlap import __version__
from lastlap.cli.commands import COMMANDS, TASKS
from lastlap.core.errors import LastlapError, cause_of
from lastlap.core.escaping import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def _imported(name: str) -> ModuleType:
    """Searching what an import makes for garbage, now and at exit, slows a short command."""
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            importlib.import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return importlib.import_module(name)


class _Commands(click.Group):
    """Imports only the subcommand that was asked for, so that each starts quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(_imported(f"lastlap.cli.{module}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if near := get_close_matches(args[0], COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near[0]!r}?")
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = (name for name in COMMANDS if name.startswith(incomplete))
        commands = [CompletionItem(name, help=COMMANDS[name][1]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(n.ljust(width), says) for n, (_, says) in commands.items()])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: lastlap run --walltime 10m -- xz big.tar",
)
@click.version_option(__version__, prog_name="lastlap")
def lastlap() -> None:
    """Extends the jobs that are about to finish, and only those."""


def main() -> None:
    """Runs the command line and exits."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Or the next file opened would take its number. A child still finds it closed.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A job's name may hold characters that the locale has no way to print.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = lastlap.main(prog_name="lastlap", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        status = _complain(" ".join(error.format_message().split()), error.exit_code)
    except LastlapError as error:
        status = _complain(str(error))
    except (click.Abort, KeyboardInterrupt):
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except MemoryError:
        status = _complain("there is not enough memory for this input")
    except OSError as error:
        status = _complain(cause_of(error))
    except ModuleNotFoundError as error:
        status = _complain(f"this needs {error.name}, which is not installed; {_remedy(error)}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python would try again at exit, and put its own status in place of ours.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status if isinstance(status, int) else 0)


def _remedy(error: ModuleNotFoundError) -> str:
    from importlib.util import find_spec

    if not find_spec("numpy"):
        return "this host has only the package lastlap-node, so use one that has lastlap too"
    if (error.name or "").startswith("lastlap."):
        return "install lastlap again, from a clone that has its symbolic links"
    return "for training and evaluation run `pip install '.[train]'` in lastlap's source"


def _complain(message: str, status: int = 1) -> int:
    with suppress(OSError):
        print(f"lastlap: {printable(message)}", file=sys.stderr)
    return status
