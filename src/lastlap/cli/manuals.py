"""`lastlap manuals`: man pages and shell completion, made from the commands themselves."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from lastlap import __version__
from lastlap.cli import lastlap
from lastlap.cli.commands import COMMANDS
from lastlap.cli.options import PATH

_COMPLETIONS = {
    "bash-completion/completions/lastlap": BashComplete,
    "zsh/site-functions/_lastlap": ZshComplete,
    "fish/vendor_completions.d/lastlap.fish": FishComplete,
}


@click.command(epilog="Example: lastlap manuals /usr/local/share")
@click.argument("share", metavar="DIR", type=PATH)
def manuals(share: Path) -> None:
    """Write the man pages, and completion for bash, zsh and fish, under DIR."""
    files = {
        f"man/man1/{_name(context)}.1": _page(context)
        for context in contexts(click.Context(lastlap, info_name="lastlap"))
    }
    pages = len(files)
    for name, shell in _COMPLETIONS.items():
        script = shell(lastlap, {}, "lastlap", "_LASTLAP_COMPLETE")
        files[name] = script.source_template % script.source_vars()
    for name, text in files.items():
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_text(text, encoding="utf-8")
    click.echo(f"Wrote {pages} man pages and {len(_COMPLETIONS)} completion scripts under {share}")


def contexts(context: click.Context) -> Iterator[click.Context]:
    """A command and all below it."""
    yield context
    for child in _children(context):
        yield from contexts(child)


def _children(context: click.Context) -> Iterator[click.Context]:
    group = context.command
    if isinstance(group, click.Group):
        for name in group.list_commands(context):
            try:
                command = group.get_command(context, name)
            except ModuleNotFoundError:
                command = click.Command(name, help="It needs lastlap's `train` extra.")
            if command is not None:
                yield click.Context(command, context, name)


def _name(context: click.Context) -> str:
    return context.command_path.replace(" ", "-")


def _summary(context: click.Context) -> str:
    if context.parent is not None and context.parent.parent is None:
        return COMMANDS[context.info_name or ""][1]
    return context.command.get_short_help_str(200)


def _page(context: click.Context) -> str:
    command = context.command
    lines = [
        f'.TH {_name(context).upper()} 1 "" "lastlap {__version__}" "lastlap manual"',
        ".SH NAME",
        f"{_roff(_name(context))} \\- {_roff(_summary(context).rstrip('.'))}",
        ".SH SYNOPSIS",
        f".B {context.command_path}",
        _roff(" ".join(command.collect_usage_pieces(context))),
        ".SH DESCRIPTION",
        *_paragraphs(command.help or ""),
        ".SH OPTIONS",
    ]
    for parameter in command.get_params(context):
        if record := parameter.get_help_record(context):
            lines += [".TP", f"\\fB{_roff(record[0])}\\fR", _roff(record[1])]
    if children := list(_children(context)):
        lines.append(".SH COMMANDS")
        for child in children:
            lines += [".TP", f".BR {_roff(_name(child))} (1)", _roff(_summary(child))]
    if command.epilog:
        lines += [".SH EXAMPLES", *_paragraphs(command.epilog.replace("Example: ", "\b\n"))]
    if context.parent is not None:
        lines += [".SH SEE ALSO", f".BR {_roff(_name(context.parent))} (1)"]
    return "\n".join(filter(None, lines)) + "\n"


def _paragraphs(text: str) -> Iterator[str]:
    """Click marks a paragraph that must keep its lines with a backspace."""
    for number, paragraph in enumerate(inspect.cleandoc(text).split("\n\n")):
        lines = [_roff(line.strip()) for line in paragraph.replace("\b", "").strip().split("\n")]
        yield ".PP" if number else ""
        yield from (".nf", *lines, ".fi") if "\b" in paragraph else lines


def _roff(text: str) -> str:
    text = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")
    text = "".join(c if c.isascii() else f"\\[u{ord(c):04X}]" for c in text)
    return "\\&" + text if text.startswith(".") else text
