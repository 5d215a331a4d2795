from collections import Counter

import pytest

from lastlap.core.forecasts import LEVELS, Forecast
from tests.plugin.stage import RESTARTS

HOUR = 3600
NEAR = {"limit_s": 10 * HOUR, "elapsed_s": 9.8 * HOUR}


def spent_h(s):
    return s.controller.journal.spent("user", 0).get("ann", 0) / HOUR


def run_to_the_end(s, cycle_s=300):
    while running := [job for job in s.queue.jobs.values() if job.state == "running"]:
        s.hook.cycle()
        s.queue.advance(cycle_s)
        for job in running:
            if s.script[job.id] <= min(s.limit(job.id), job.elapsed_s + cycle_s):
                s.queue.edit(job.id, state="completed", elapsed_s=s.script[job.id])
    s.hook.cycle()
    return Counter(job.state for job in s.queue.jobs.values())


@pytest.mark.parametrize("early", ["false", "true"])
@pytest.mark.parametrize(("tasks", "finished"), [(150, 115), (100, 100)])
def test_an_arrays_budget_pays_for_whole_rescues(stage, early, tasks, finished):
    s = stage(f"extend.early = {early}\nbudgets.array = 2000")
    for task in range(tasks):
        s.add(str(task), 11 * HOUR, limit_s=10 * HOUR, elapsed_s=8 * HOUR, cores=16, array="a")
    ends = run_to_the_end(s)
    assert ends["completed"] >= finished
    assert spent_h(s) == 16 * ends["completed"] <= 2000


@pytest.mark.parametrize("restarted", RESTARTS)
def test_a_reserve_is_kept_from_other_jobs_and_pays_for_the_later_steps(stage, restarted):
    s = stage("budgets.user = 2.2")
    s.add("1", 12 * HOUR, **NEAR)
    s.run()
    assert s.limit("1") < 12 * HOUR < 10 * HOUR + spent_h(s) * HOUR
    s.restart(restarted)
    s.add("2", 10.25 * HOUR, **NEAR)
    run_to_the_end(s)
    assert [job.state for job in s.queue.jobs.values()] == ["completed", "timeout"]
    assert (s.said("2")[0], spent_h(s)) == (("refuse", "budget"), 2)


def test_a_job_that_the_budget_would_probably_not_save_gets_no_first_step(stage):
    s = stage("budgets.user = 0.95")
    s.add("1", 11 * HOUR, **NEAR)
    s.run()
    assert s.said("1") == [("refuse", "budget")]


def test_a_short_budget_goes_to_the_jobs_that_save_the_most(stage):
    s = stage("budgets.user = 2.2")
    s.add("1", 12 * HOUR, limit_s=10 * HOUR, elapsed_s=9.9 * HOUR)
    for job_id in "23":
        s.add(job_id, 11 * HOUR, **NEAR)
    run_to_the_end(s)
    assert [job.state for job in s.queue.jobs.values()] == ["timeout", "completed", "completed"]


@pytest.mark.parametrize(
    ("text", "used_h", "extended"),
    [
        ('budgets.user = "10%"\nbudgets.user_floor = 50', 1200, True),
        ('budgets.user = "10%"\nbudgets.user_floor = 50', 900, False),
        ('budgets.user = "10%"\nbudgets.user_floor = 120', 0, True),
        ("budgets.user = 50", 1e6, False),
        ('budgets.user = 50\n[[rules]]\nuser_budget = "10%"', 1e6, True),
        ('budgets.user = "10%"\n[[rules]]\nuser_budget = 0', 1e6, False),
        ('budgets.array = "10%"\nbudgets.array_floor = 0', 900, False),
        ('budgets.array = "10%"\nbudgets.array_floor = 0', 1200, True),
        ('budgets.account = "10%"\nbudgets.account_floor = 0', 900, False),
        ('budgets.account = "10%"\nbudgets.account_floor = 0', 1200, True),
    ],
)
def test_a_budget_is_a_share_of_use_with_a_floor_or_plain_core_hours(stage, text, used_h, extended):
    s = stage(text)
    s.controller.usage.update(dict.fromkeys(("ann", "physics", "a"), used_h * HOUR))
    s.add("1", 11 * HOUR, cores=100, account="physics", array="a", **NEAR)
    s.run()
    assert (s.limit("1") > 10 * HOUR) == extended


@pytest.mark.parametrize(
    ("setting", "billing", "rate"), [("true", 40, 40), ("true", 0, 4), ("false", 40, 4)]
)
def test_billing_weights_count_where_the_site_says_so(stage, setting, billing, rate):
    s = stage(f"budgets.billing = {setting}")
    s.add("1", 11 * HOUR, cores=4, billing=billing, **NEAR)
    run_to_the_end(s)
    assert spent_h(s) == rate


DOUBLE = '[[rules]]\nmax_counted_extension = "100%"\n'


@pytest.mark.parametrize(
    ("text", "spread", "counted", "extended"),
    [
        (DOUBLE, 0.5, True, True),
        (DOUBLE, 0.1, False, True),
        (DOUBLE, 0.5, False, False),
        ("", 0.1, True, False),
        ('[[rules]]\nmax_extension = "1h"\n' + DOUBLE, 0.1, True, False),
        (DOUBLE + '[[rules]]\nmax_extension = "1h"', 0.1, True, True),
    ],
)
def test_a_rule_may_give_a_well_founded_forecast_a_larger_cap(
    stage, text, spread, counted, extended
):
    quantiles_s = tuple(6 * HOUR * (1 + spread * (level - 0.5)) for level in LEVELS)
    s = stage(text)
    s.add("1", Forecast(quantiles_s=quantiles_s, counted=counted, data_age_s=1), **NEAR)
    s.run()
    assert (s.limit("1") > 12.5 * HOUR) == extended == (s.limit("1") > 10 * HOUR)
