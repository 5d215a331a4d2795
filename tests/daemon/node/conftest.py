import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from lastlap.core.config.node import NodeConfig
from lastlap.daemon.node.finders import cgroups
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.inspection import owner_thread
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.events import probe
from lastlap.daemon.node.sensor import Sensor
from tests.daemon.node.jobs import Processes
from tests.daemon.node.listener import until


@pytest.fixture
def folder():
    """Unlike tmp_path, one that other users may enter."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def processes(folder):
    with closing(Processes(folder)) as started:
        yield started


@pytest.fixture
def perf_events():
    available = probe(())
    if "perf" in available.absent:
        pytest.skip(available.absent["perf"])
    return available.events


@pytest.fixture
def sense(monkeypatch):
    """Puts a sensor on a process. Its `now()` takes a reading, however loaded the machine is."""
    monkeypatch.setattr(owner_thread, "PATIENCE_S", 60)
    with ExitStack() as stack:

        def attach(pid, *, uid=None, cgroup=None, events=None, descriptors=4096, **settings):
            job = FoundJob("1", os.geteuid() if uid is None else uid, (pid,), cgroup=cgroup)
            events = probe(()).events if events is None else events
            sensor = Sensor(job, NodeConfig(**settings), events, DescriptorBudget(descriptors))
            sensor.now = lambda: dict(zip(sensor.channels, sensor.read()[1], strict=True))
            return stack.enter_context(closing(sensor))

        yield attach


@pytest.fixture
def cgroup(processes):
    """A new, empty cgroup of version 2."""
    try:
        top = Path(tempfile.mkdtemp(prefix="lastlap-test-", dir=cgroups.mounts()[cgroups.UNIFIED]))
    except (KeyError, OSError):
        pytest.skip("cannot make a cgroup of version 2 here")
    yield top
    processes.close()
    until(lambda: "populated 0" in (top / "cgroup.events").read_text())
    for below, _, _ in os.walk(top, topdown=False):
        os.rmdir(below)
