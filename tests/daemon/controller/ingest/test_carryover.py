"""A node daemon that is restarted under a running job."""

import numpy as np
import pytest
from msgspec.structs import replace

from lastlap.core.wire.node import Window, pack_readings
from lastlap.daemon.controller.ingest.carryover import Carryover
from lastlap.forecast.trace import Trace
from tests.daemon.controller.site import windows_of
from tests.daemon.node.conftest import folder, processes, sense  # noqa: F401
from tests.daemon.node.inspection.test_processes import old_file
from tests.daemon.node.jobs import proceed, python
from tests.paced import paced

FILES = ("input-bytes", "input-offset")
READER = """
import sys
for name in sys.argv[1:]:
    with open(name, "rb", 0) as file:
        for _ in range(4):
            input(); file.read(1_000_000); print(); input(); print()
"""


def whole(site, job):
    (part,) = site.dispatcher.attempts.get(job.attempt).node_readings.values()
    return part.trace()


def test_a_first_run_over_many_files_is_forecast_like_its_twin(site, processes, sense):  # noqa: F811
    names = [old_file(processes.folder / f"part{n}", 4_000_000) for n in range(26)]
    process = processes.start(python(READER, *names))
    twin, job = site.new_job(), site.new_job()
    site.show(twin, job)
    proceed(process)
    sensors = {twin.attempt: sense(process.pid), job.attempt: sense(process.pid)}
    for second in range(1, 81):
        # The daemon is away for five seconds on two occasions, and the controller restarts too.
        if second in (35, 65):
            sensors[job.attempt] = sense(process.pid)
        if second == 50:
            site.restart()
            site.show(*(replace(each, elapsed_s=49.0) for each in (twin, job)))
        for each in (twin,) if second % 30 < 5 < second else (twin, job):
            sensor = sensors[each.attempt]
            window = Window(
                key=each.raw_id,
                uid=each.uid,
                began=each.start,
                found_s=sensor.found_s,
                app="reader",
                channels=sensor.channels,
                readings=pack_readings([(second, sensor.read()[1])]),
            )
            site.report([window])
        proceed(process), proceed(process)
    assert whole(site, twin).latest("input-offset") == 80_000_000
    assert whole(site, job).latest("input-offset") == pytest.approx(80_000_000, rel=0.01)
    ours, twins = site.forecast(job), site.forecast(twin)
    assert twins.quantiles_s and ours.remaining_s() == pytest.approx(twins.remaining_s(), rel=0.15)


def continued(channels, past, fresh):
    def trace(rows, first_s):
        return Trace(channels, np.arange(len(rows)) + first_s, np.array(rows, float))

    carryover, rows = Carryover.of(trace(past, 1.0)), []
    for row in fresh:
        carryover, values = carryover.continued(trace([row], 99.0))
        rows += [tuple(None if v != v else v for v in values[0])]
    return rows


def test_totals_go_on_from_their_last_values_and_other_gauges_do_not():
    channels = ("context-switches", "task-clock", "output-bytes", "rss-bytes")
    fresh = [(10, 700, None, 5), (30, 800, 40, 5), (31, 900, 50, 5)]
    expected = [(500, 700, None, 5), (520, 800, 300, 5), (521, 900, 310, 5)]
    assert continued(channels, [(500, 600, 300, 90)], fresh) == expected


def test_a_job_that_goes_on_finding_files_adds_them_to_those_before():
    past = [(100, 50), (200, 150), (300, 250)]
    assert continued(FILES, past, [(100, 60), (200, 130)]) == [(300, 250), (400, 320)]


def test_files_that_are_read_again_are_not_counted_twice():
    assert continued(FILES, [(300, 300)] * 3, [(100, 60), (300, 280)]) == [(300, 300)] * 2


def restarted(site, share):
    job = site.new_job()
    site.show(job)
    windows = windows_of(paced(60), job, job.start)
    cut = round(share * len(windows))
    site.report(windows[:cut])
    return job, [replace(window, found_s=1.0, app="tar") for window in windows[cut:-1]]


@pytest.mark.parametrize(("share", "renamed"), [(0.2, True), (0.8, False)])
def test_a_late_restart_does_not_name_the_job_after_its_last_program(site, share, renamed):
    job, later = restarted(site, share)
    site.report(later)
    assert (site.dispatcher.attempts.get(job.attempt).app == "tar") == renamed


def test_the_new_daemon_is_told_of_a_near_decision(site):
    job, later = restarted(site, 0.5)
    for window in later[:3]:
        site.forecast(job, near=True, near_s=600)
        site.report([window])
    assert len(site.told) == 2
