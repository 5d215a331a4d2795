"""Real processes that write checkpoints, or say that they have."""

import shlex
import sys

import pytest

from lastlap.daemon.node.inspection import progress
from tests.daemon.node.jobs import proceed

PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def start(processes, folder):
    """Runs a script, whose stderr is a file, once each time that it is told to proceed."""

    def started(script, before=":", name="log"):
        with (folder / name).open("w") as log:
            loop = f"{before}; while echo; read _; do {script}; done"
            job = processes.start(["sh", "-c", loop], stderr=log)
        job.stdout.readline()
        return job

    return started


def found_by(sensor):
    sensor.read(last=True)
    return sensor.findings.checkpoints


@pytest.mark.parametrize(
    "script",
    [
        f"{PYTHON} -m lastlap checkpoint",
        f"{PYTHON} -c 'import lastlap; assert lastlap.report_checkpoint()'",
        "echo LASTLAP_CHECKPOINT >&2",
    ],
    ids=["command", "call", "line"],
)
def test_a_job_reports_a_checkpoint_for_itself_alone(start, sense, script):
    job, other = start(script), start(script, name="other")
    sensor, others = sense(job.pid), sense(other.pid)
    assert found_by(sensor) is None
    before_s = sensor.age_s()
    proceed(job)
    found = found_by(sensor)
    assert found.reported
    assert before_s - 0.1 < found.last_s < sensor.age_s() + 0.1
    assert found_by(sensor).last_s == found.last_s
    assert found_by(others) is None


@pytest.mark.parametrize(("where", "expected"), [("> state", True), (">&5", False)])
def test_a_rewritten_file_is_a_checkpoint_and_an_open_one_that_grows_is_not(
    start, sense, monkeypatch, where, expected
):
    monkeypatch.setattr(progress, "YOUNG_S", 1e9)
    job = start(f"printf %200000s x {where}", before="exec 5> trajectory")
    sensor = sense(job.pid)
    for age_s in range(0, 2000, 100):
        if age_s % 600 == 500:
            proceed(job)
        monkeypatch.setattr(sensor, "age_s", lambda age_s=age_s: age_s)
        found = found_by(sensor)
    assert (found is not None and found.period_s == 600) == expected
