"""What a GPU job's extension costs, and which GPU jobs get none."""

import pytest
from msgspec.structs import replace

from lastlap.core.forecasts import Forecast
from lastlap.core.gpus import GpuUse
from tests.plugin.stage import needs

HOUR = 3600
COUNTED = "gpus.counted = true\nbudgets.billing = true\n"
JOB = {"limit_s": 10 * HOUR, "elapsed_s": 10 * HOUR - 300, "cores": 4, "gpus": 2, "billing": 100}


def drawn(s):
    spent = s.controller.journal.drawn("user", 0)
    return spent.amounts.get("ann", 0), spent.gpu_s.get("ann", 0)


@pytest.mark.parametrize(
    ("text", "rates"), [(COUNTED, (4, 2)), ("budgets.billing = true", (100, 0)), ("", (4, 0))]
)
def test_gpus_are_paid_for_once_and_only_for_the_time_that_was_run(stage, text, rates):
    s = stage(text)
    s.add("1", 11 * HOUR, **JOB)
    s.run()
    paid_s = s.decisions("1")[0].paid_s - 10 * HOUR
    assert paid_s >= HOUR and drawn(s) == tuple(paid_s * rate for rate in rates)
    s.queue.edit("1", state="completed", elapsed_s=10 * HOUR + 600, end=s.queue.now)
    s.run()
    assert drawn(s) == pytest.approx([600 * rate for rate in rates])


@pytest.mark.parametrize(
    "budget",
    [
        "gpus.user = 3",
        "gpus.account = 3",
        "gpus.user_floor = 3",
        '[[rules]]\nuser = "ann"\nuser_gpu_budget = 3',
    ],
)
def test_a_short_budget_of_gpu_hours_pays_for_the_best_rescue_and_bars_no_cpu_job(stage, budget):
    s = stage(COUNTED + budget)
    s.add("dear", 11.3 * HOUR, account="lab", **JOB)
    s.add("cheap", 11 * HOUR, account="lab", **JOB)
    s.add("cpu", 11 * HOUR, account="lab", **JOB | {"gpus": 0})
    s.run()
    s.restart("hook and controller")
    s.run()
    assert s.said("cheap") == s.said("cpu") == [("extend", "forecast")]
    assert s.said("dear") == [("refuse", "budget")]
    assert "of its budget of 3 GPU-hours" in s.decisions("dear")[0].reason


@pytest.mark.parametrize(("used_hours", "action"), [(0, "refuse"), (100, "extend")])
def test_a_share_is_of_the_payers_own_use_of_gpus(stage, used_hours, action):
    s = stage(COUNTED + "gpus.user_floor = 0")
    s.controller.usage["ann"], s.controller.gpu_usage["ann"] = 1e12, used_hours * HOUR
    s.add("1", 11 * HOUR, **JOB)
    s.run()
    assert s.decisions("1")[0].action == action


@pytest.mark.parametrize(("state", "cause"), [("idle", "idle gpus"), ("hung", "stalled")])
@pytest.mark.parametrize("forecast", [needs(900), Forecast(data_age_s=1.0)])
def test_a_job_that_wastes_its_gpus_gets_no_time_and_keeps_its_own(stage, state, cause, forecast):
    s = stage('extend.on_unknown = "grace"\nextend.max_request = "1h"\nend.mode = "act"')
    s.add("1", replace(forecast, gpus=GpuUse(state=state, for_s=HOUR)), **JOB)
    s.request("1", 600)
    s.run(240)
    assert set(s.said("1")) == {("refuse", cause), ("refuse", "request")} and not s.queue.changes
    assert all("its GPUs have been" in each.reason for each in s.decisions("1"))
    s.script["1"] = replace(forecast, gpus=GpuUse(state="working"))
    s.run()
    assert s.limit("1") > 10 * HOUR


def test_idle_gpus_bar_early_time_too(stage):
    s = stage("extend.early = true")
    for state in ("idle", "working"):
        s.add(state, needs(6 * HOUR, gpus=GpuUse(state=state)), **JOB | {"elapsed_s": 5 * HOUR})
    s.run()
    assert (s.said("idle"), s.said("working")) == ([], [("extend", "early")])
