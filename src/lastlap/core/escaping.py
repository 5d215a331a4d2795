"""Keeps text that users chose (job names, program names) from acting as anything but text."""

import re


def printable(text: str) -> str:
    """Escapes control and direction characters, so that text cannot steer a terminal or log."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def csv_cell(text: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def plain_name(text: str) -> str:
    """For a mail header or a chat, where punctuation can be markup, a mention or an encoding."""
    return re.sub(r"[^\w .+-]", "_", text[:64])
