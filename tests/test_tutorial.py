"""Types the tutorial's commands into one shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import ROOT, blocks


@pytest.mark.live
def test_the_tutorial_shows_what_its_commands_print(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    demo, *steps = blocks(page, "sh")
    # The demo takes minutes, and has tests of its own.
    assert demo == "make demo\n"
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    printed = subprocess.run(
        ["bash", "-c", "exec 2>&1\n" + "".join(steps)],
        cwd=ROOT,
        env=os.environ | {"PATH": path, "TMPDIR": str(tmp_path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout

    guess, timeout, _, rescue = blocks(page, "text")
    # The size of the extension depends on the machine's load.
    wanted = (guess, timeout, re.sub(r"by \S+", "by", rescue))
    assert [
        text for text in wanted if text not in re.sub(r"(extended by) \S+", r"\1", printed)
    ] == []
    refused, rescued = printed.split(timeout)
    assert re.search(r"^progress .* step \d+ of 200", refused, re.MULTILINE)
    assert re.search(r"^\S+ \S+ +extend ", rescued, re.MULTILINE)
