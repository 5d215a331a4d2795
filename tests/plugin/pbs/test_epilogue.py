import os
import subprocess
import tempfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "deploy/pbs/epilogue.sh"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_the_epilogue_asks_as_the_owner_and_never_fails():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        stand_in = Path(folder, "lastlap")
        stand_in.write_text('#!/bin/sh\necho "$(id -un) $*"; exit 1\n')
        stand_in.chmod(0o755)
        command = [SCRIPT, "17[2].server", "daemon", "daemon", "$(id)"]
        settings = {"PATH": folder, "LASTLAP_EPILOG_TIMEOUT": "100"}
        output = subprocess.check_output(command, env=settings, text=True)
    assert output == "daemon epilog 17[2].server\n"
