import os
import re
import subprocess
import sys

import pytest

from lastlap.daemon.node.inspection import file_status
from lastlap.daemon.node.inspection.file_status import FileStatus, cached_status
from tests import needs

WATCH = """
import os, subprocess
from lastlap.core.config.node import NodeConfig
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.inspection import owner_thread
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.sensor import Sensor
owner_thread.PATIENCE_S = 60
proc.descriptor_count = lambda *_: 0  # As before Linux 6.2.
config = NodeConfig(progress=True, progress_inputs=True)
sensor = Sensor(FoundJob("1", os.geteuid(), ({pid},)), config, (), DescriptorBudget(100))
for _ in range(5):
    row = sensor.read()[1]
print(row[sensor.channels.index("output-bytes")])
sensor.close()
"""


def test_it_agrees_with_stat(tmp_path):
    (file := tmp_path / "caf\udce9").write_text("12345")
    os.utime(file, ns=(1_500_000_000_123_456_789, 1_600_000_000_987_654_321))
    (link := tmp_path / "link").symlink_to(file)
    with file.open() as opened:
        for which in (str(file), str(link), str(tmp_path), opened.fileno()):
            real = os.stat(which)
            assert cached_status(which) == tuple(getattr(real, n) for n in FileStatus._fields)
    assert cached_status(str(link), follow_symlinks=False).st_ino == link.lstat().st_ino
    assert [cached_status(name) for name in (f"{file}x", f"{file}\0x", "", -1)] == [None] * 4


@pytest.mark.parametrize(("size", "whole"), [(0, True), (3, False)])
def test_the_server_is_asked_for_what_the_cache_lacks(tmp_path, monkeypatch, size, whole):
    (tmp_path / "input").write_text("12345")
    ask = file_status._ask

    def uncached(file, flags):
        status, _ = ask(file, flags)
        return (status._replace(st_size=size), whole) if flags else (status, True)

    monkeypatch.setattr(file_status, "_ask", uncached)
    assert cached_status(str(tmp_path / "input")).st_size == 5


def test_no_reading_makes_a_call_that_would_flush_an_output(processes, folder):
    job = processes.start(["sh", "-c", "exec 3>step1.dat; echo 12345 >&3; echo; exec cat"])
    job.stdout.readline()
    trace = [needs.program("strace"), "-ffqq", "-o", folder / "calls.log", "-e", "trace=%%stat"]
    watch = [sys.executable, "-c", WATCH.format(pid=job.pid)]
    assert subprocess.check_output([*trace, "-v", *watch]) == b"6\n"
    # Each call that got the file's inode back, by whichever path or descriptor.
    inode = (folder / "step1.dat").stat().st_ino
    traced = "".join(path.read_text() for path in folder.glob("calls.log.*"))
    calls = re.findall(rf".*_ino={inode},.*", traced)
    assert len(calls) >= 5
    assert [call for call in calls if "AT_STATX_DONT_SYNC" not in call] == []
