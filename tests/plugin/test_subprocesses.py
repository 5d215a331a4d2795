import os
import time
from pathlib import Path

import pytest

from lastlap.core.errors import UnreachableError
from lastlap.plugin import subprocesses
from lastlap.plugin.subprocesses import Subprocesses
from tests.plugin.stage import wait_for


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path):
    noted = tmp_path / "pid"
    runner = Subprocesses(0.1, os.environ)
    while not (noted.exists() and noted.read_text()):
        runner.timeout_s *= 2
        with pytest.raises(UnreachableError, match="sh did not answer"):
            runner.run("sh", "-c", f"sleep 100 & echo $! >{noted}; wait")
    wait_for(lambda: not alive(int(noted.read_text())), pause_s=0.05)


def test_a_command_that_never_stops_printing_is_cut_off(monkeypatch):
    monkeypatch.setattr(subprocesses, "MAX_OUTPUT_BYTES", 1 << 20)
    with pytest.raises(UnreachableError, match="yes printed over 1 MiB"):
        Subprocesses(60, os.environ).run("yes")


def test_both_streams_and_the_status_come_back_whatever_the_bytes():
    reply = Subprocesses(60, os.environ).run("sh", "-c", r"printf 'a\351'; echo no >&2; exit 3")
    assert (os.fsencode(reply.out), reply.status) == (b"a\xe9", 3)
    assert reply.complaint == "sh failed: no"


def test_a_character_that_is_split_between_two_reads_stays_whole():
    script = r"printf 'caf\303'; sleep 0.1; printf '\251 \303'"
    out = Subprocesses(30, os.environ).output("sh", "-c", script)
    assert out == os.fsdecode(b"caf\xc3\xa9 \xc3")


def test_the_time_that_a_streams_reader_takes_is_not_the_commands(monkeypatch):
    pieces, clock = [], time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 100 * len(pieces))
    reply = Subprocesses(30, os.environ).stream(pieces.append, "seq", "100000")
    assert len(pieces) > 1
    assert "".join(pieces).split() == [str(n) for n in range(1, 100_001)]
    assert reply.complaint == "seq failed: 100000"
