"""Turns the demo's coloured output on stdin into an SVG; see `make demo-picture`."""

import io
import re
import sys

from rich.console import Console
from rich.text import Text

# The live status line is drawn, erased and drawn again; only what stays on screen is wanted.
lines = [line.rpartition("\x1b[2K")[2] for line in sys.stdin.read().split("\n")]
console = Console(record=True, width=120, file=io.StringIO())
console.print(Text.from_ansi(re.sub(r"\x1b\[\?25[hl]", "", "\n".join(lines)).strip()))
# Without the web fonts, so that looking at the picture fetches nothing.
print(re.sub(r"@font-face \{.*?\}\s*", "", console.export_svg(title="make demo"), flags=re.DOTALL))
