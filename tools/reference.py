"""Writes the reference for commands and configuration from the code: `make reference`.

Each page has an introduction that is written by hand, then `MARK`, then the generated part.
"""

import inspect
import json
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from lastlap.cli import lastlap
from lastlap.cli.commands import TASKS
from lastlap.cli.setup.manuals import contexts
from lastlap.core.config import Config, known_keys, parse_config
from lastlap.core.config.hook import Rule
from lastlap.core.config.initial import InitialSettings
from lastlap.core.config.section import Section
from lastlap.core.durations import Duration, format_duration

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- `make reference` writes the rest of this page from the code. -->\n"
#: The page that explains each table.
_EXPLAINED_IN = {
    "controller": "[Installing](install.md)",
    "node": "[Sensing](sensing.md) and [Progress](progress.md)",
    "notices": "[Notices](notices.md)",
    "slurm": "[Slurm](slurm.md)",
}


def pages() -> dict[Path, str]:
    """What each page should hold."""
    parts = {DOCS / "commands.md": _commands(), DOCS / "configuration.md": _configuration()}
    return {
        path: path.read_text().partition(MARK)[0] + MARK + "\n" + "\n\n".join(blocks) + "\n"
        for path, blocks in parts.items()
    }


def _table(header: tuple[str, ...], rows: Sequence[Sequence[str]]) -> str:
    head, *body = (
        "| " + " | ".join(c.replace("|", "\\|") for c in r) + " |" for r in (header, *rows)
    )
    return "\n".join([head, "|---" * len(header) + "|", *body])


def _commands() -> Iterator[str]:
    rows = [
        (task if name == next(iter(commands)) else "", f"[`{name}`](#{name})", says)
        for task, commands in TASKS.items()
        for name, (_, says) in commands.items()
    ]
    yield _table(("For", "Command", "What it does"), rows)
    _, *commands = contexts(click.Context(lastlap, info_name="lastlap"))
    for context in commands:
        yield from _command(context)


def _command(context: click.Context) -> Iterator[str]:
    command, path = context.command, context.command_path
    yield f"{'#' * len(path.split())} {path.removeprefix('lastlap ')}"
    yield f"```text\n{' '.join([path, *command.collect_usage_pieces(context)])}\n```"
    for paragraph in filter(None, inspect.cleandoc(command.help or "").split("\n\n")):
        # Click marks a paragraph that must keep its lines with a backspace.
        kept = paragraph.removeprefix("\b\n")
        yield _plain(paragraph) if kept == paragraph else f"```text\n{kept}\n```"
    options = (each for each in command.params if isinstance(each, click.Option))
    records = filter(None, (option.get_help_record(context) for option in options))
    # A bar cannot be escaped within code in a table in a way that all renderers accept.
    rows = [
        (f"`{flags.replace('|', ', ')}`", _plain(" ".join(says.split()))) for flags, says in records
    ]
    if rows:
        yield _table(("Option", "Meaning"), rows)
    if command.epilog:
        yield f"```sh\n{command.epilog.removeprefix('Example: ')}\n```"


def _plain(text: str) -> str:
    """Escapes what Markdown would take for a tag or for emphasis, except within code."""
    return re.sub(r"`[^`]*`|[<*]", lambda m: {"<": "&lt;", "*": "\\*"}.get(m[0], m[0]), text)


def _configuration() -> Iterator[str]:
    path = Path("lastlap.toml")
    defaults, initial = parse_config('scheduler = "local"', path), InitialSettings().config()
    for table, section in _sections():
        if not table:
            yield "## Top level"
        else:
            yield f"## `[[{table}]]`" if section is Rule else f"## `[{table}]`"
            page = _EXPLAINED_IN.get(table, "[Decisions](decisions.md)")
            yield f"{inspect.getdoc(section)} See {page}."
        meanings, rows = _comments(section), []
        for name in section.__struct_fields__:
            if (key := f"{table}.{name}".lstrip(".")) not in known_keys():
                continue
            if name not in meanings:
                raise SystemExit(f"{section.__name__}.{name} needs a `#:` comment above it")
            says = meanings[name]
            if section is Rule:
                value = getattr(Rule(), name)
                shown = "any" if value == () else _shown(value)
            else:
                value, written = attrgetter(key)(defaults), attrgetter(key)(initial)
                shown = "required" if key == "scheduler" else _shown(value)
                if written != value:
                    says += f" `lastlap init` writes {_shown(written)}."
            rows.append((f"`{name}`", shown, says))
        yield _table(("Key", "Default", "Meaning"), rows)


def _sections() -> Iterator[tuple[str, type[Section]]]:
    yield "", Config
    for setting in msgspec.structs.fields(Config):
        if setting.name not in known_keys():
            yield setting.name, next(iter(get_args(setting.type)), setting.type)


def _comments(section: type[Section]) -> dict[str, str]:
    """The `#:` comment above each field."""
    found = re.findall(r"((?:^    #: .*\n)+)    (\w+):", inspect.getsource(section), re.MULTILINE)
    return {name: " ".join(comment.replace("#:", "").split()) for comment, name in found}


def _shown(value: Any) -> str:
    """As it would be written in the file."""
    if value is None:
        return "none"
    if isinstance(value, Duration):
        value = format_duration(value)
    elif isinstance(value, Path):
        value = value.name
    return f"`{json.dumps(value)}`"


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
