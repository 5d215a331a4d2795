"""`lastlap manuals`: man pages and shell completion, made from the commands themselves."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete
from click_man.man import ManPage

from lastlap import __version__
from lastlap.cli import lastlap
from lastlap.cli.commands import COMMANDS
from lastlap.cli.common.options import PATH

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
    """click-man's own walk would miss the lazy commands, cut the summaries and escape nothing."""
    command, page = context.command, ManPage(_name(context))
    page.version, page.date = f"lastlap {__version__}", ""
    page.short_help = _roff(_summary(context).rstrip("."))
    page.synopsis = " ".join(command.collect_usage_pieces(context))
    page.description = "\n\n".join(_paragraphs(command.help or ""))
    records = (parameter.get_help_record(context) for parameter in command.get_params(context))
    page.options = [(flags, _roff(says)) for flags, says in filter(None, records)]
    text = str(page).replace(f".B {_name(context)}", f".B {context.command_path}")
    # Its own list of commands loses the indent where a summary wraps.
    text += ".SH COMMANDS\n" * isinstance(command, click.Group)
    for child in _children(context):
        text += f".TP\n.BR {_roff(_name(child))} (1)\n{_roff(_summary(child))}\n"
    if command.epilog:
        text += f".SH EXAMPLES\n.nf\n{_roff(command.epilog.removeprefix('Example: '))}\n.fi\n"
    return text + (f".SH SEE ALSO\n.BR {_name(context.parent)} (1)\n" if context.parent else "")


def _paragraphs(text: str) -> Iterator[str]:
    """Click marks a paragraph that must keep its lines with a backspace."""
    for paragraph in _roff(inspect.cleandoc(text)).split("\n\n"):
        yield paragraph.replace("\b", ".nf") + "\n.fi" * ("\b" in paragraph)


def _roff(text: str) -> str:
    text = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("`", "\\(ga")
    text = "".join(c if c.isascii() else f"\\[u{ord(c):04X}]" for c in text)
    return re.sub(r"(?m)^\.", r"\\&.", text)
