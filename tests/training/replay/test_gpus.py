"""GPU-hours in a replay."""

import pytest

from lastlap.core.config.hook import BudgetsConfig, GpusConfig
from lastlap.core.durations import Cap, Duration
from tests.cli.rig import cli
from tests.training.replay.jobs import Exactly, job, run

HOUR = 3600
#: It sets the partition's maximum far above the other requests.
LAST = job(900 * HOUR, 10, 1000 * HOUR, 1)


@pytest.mark.parametrize(("overrun", "expected"), [("10%", (20, 20, 0)), ("90%", (20, 0, 5))])
def test_gpu_hours_are_saved_and_wasted(overrun, expected):
    jobs = [job(0, 10 * HOUR, 10 * HOUR, 4, gpus=2), LAST]
    each = run(jobs, extend="flat", overrun=Exactly(Cap(overrun)))
    assert (each.at_limit_gpu_hours, each.saved_gpu_hours, each.wasted_gpu_hours) == expected


@pytest.mark.parametrize(
    ("earlier_gpus", "window_h", "rescues"), [(2, 720, 1), (0, 720, 0), (2, 50, 0)]
)
def test_a_share_grows_with_the_recent_use_of_gpus(earlier_gpus, window_h, rescues):
    earlier = job(0, 90 * HOUR, 99 * HOUR, 4, gpus=earlier_gpus)
    jobs = [earlier, job(200 * HOUR, 10 * HOUR, 10 * HOUR, 4, gpus=2), LAST]
    tables = {
        "gpus": GpusConfig(counted=True, user="2%", user_floor=0),
        "budgets": BudgetsConfig(window=Duration(window_h * HOUR)),
    }
    assert run(jobs, 4, tables, extend="oracle", overrun=Exactly(Cap("10%"))).rescues == rescues


def test_the_command_and_its_report_show_them(tmp_path):
    log, result, page = (tmp_path / name for name in ("log.csv", "replay.json", "replay.html"))
    log.write_text(
        "id,user,submit,runtime_s,requested_s,state,cores,gpus\n"
        "1,ann,1700000000,36000,36000,TIMEOUT,4,3\n2,ann,1700090000,36000,99000,COMPLETED,4,1\n"
    )
    assert "also held 30 GPU-hours (75% of all)" in cli("replay", log).out
    result.write_text(cli("replay", log, "--json").out)
    assert cli("report", "--replay", result, "-o", page).status == 0
    assert "held 30 GPU-hours" in page.read_text()
