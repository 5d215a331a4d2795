"""What every command does with values at the ends of their ranges."""

import os
import subprocess
import sys

import click
import pytest

from lastlap.cli import lastlap
from lastlap.cli.setup.manuals import contexts


@pytest.mark.parametrize("value", ["nan", "inf", "-1", "9" * 30])
def test_no_option_takes_a_number_that_nothing_could_use(value):
    taken = []
    for context in contexts(click.Context(lastlap, info_name="lastlap")):
        for option in context.command.params:
            for kind in getattr(option.type, "types", [option.type]):
                if kind.name.startswith(("integer", "float", "duration", "cap")):
                    try:
                        taken.append((context.command_path, option.name, kind(value)))
                    except click.BadParameter:
                        continue
    assert taken == []


@pytest.mark.parametrize("command", ["run --walltime 1m true", "corpus prepare"])
def test_an_account_without_a_home_is_told_what_to_set(command):
    script = "import pwd, lastlap.cli; pwd.getpwuid = {}.__getitem__; lastlap.cli.main()"
    line = [sys.executable, "-c", script, *command.split()]
    done = subprocess.run(line, env={"PATH": os.defpath}, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "set HOME or XDG_" in done.stderr
