import os
from contextlib import ExitStack, closing

import pytest

from lastlap.core.config.initial import InitialSettings
from lastlap.core.config.node import NodeConfig
from lastlap.daemon.node.perf import counters, event_open
from lastlap.daemon.node.perf.counters import Counters
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.event_open import SOFTWARE_TYPE, Code, Event
from lastlap.daemon.node.procfs.tree import _HELD_FILES

#: As many as by default: five of software and six of hardware.
EVENTS = [Event(f"e{n}", (Code(SOFTWARE_TYPE if n < 5 else 0, n),)) for n in range(11)]
OLD, NEW = NodeConfig().descriptors, InitialSettings().config().node.descriptors


@pytest.mark.parametrize(
    ("allowed", "jobs", "cpus", "threads", "by_cgroup", "each"),
    [
        (OLD, 64, 384, 6, False, 66),
        (NEW, 64, 384, 40, False, 440),
        (OLD, 64, 6, 1, True, 66),
        (OLD, 64, 6, 500, True, 66),
        (OLD, 1, 384, 800, True, 4224),
        (NEW, 1, 768, 768, True, 8448),
    ],
)
def test_every_job_on_a_large_node_keeps_every_event(
    tmp_path, monkeypatch, allowed, jobs, cpus, threads, by_cgroup, each
):
    """The events are made up, so that the test needs no rights and holds no descriptors."""
    monkeypatch.setattr(event_open, "open_event", lambda code, target: -1)
    monkeypatch.setattr(counters, "_close_all", lambda targets: sum(map(len, targets)))
    (tmp_path / "cpuset.cpus.effective").write_text(f"0-{cpus - 1}\n")
    budget = DescriptorBudget(0)
    budget.give(left := allowed - jobs * _HELD_FILES)
    with ExitStack() as stack:
        for _ in range(jobs):
            job = stack.enter_context(closing(Counters(EVENTS, budget)))
            job.attach_to_job(tmp_path, lambda: [os.getpid()] * threads)
            assert (job.trouble, job.by_cgroup) == (None, by_cgroup)
        assert budget.left == left - jobs * each
    assert budget.left == left
