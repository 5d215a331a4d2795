from random import Random

import numpy as np
import pytest

from lastlap.core.config.hook import BudgetsConfig, ExtendConfig, Rule
from lastlap.core.durations import Cap, Duration
from lastlap.training.accounting.log import Log
from lastlap.training.replay.overruns import Overrun
from tests.training.replay.jobs import Exactly, job, run

# The last job sets the partition's maximum far above the first one's request.
KILLED = [job(0, 3600, 3600, 4), job(90_000, 10, 86_400, 1)]
NEAR = Overrun(Cap("10%"))


@pytest.mark.parametrize(("extend", "saved"), [("none", 0), ("flat", 4), ("oracle", 4)])
def test_a_job_that_needed_a_little_more_is_saved(extend, saved):
    figures = run(KILLED, extend=extend, overrun=NEAR)
    assert (figures.at_limit_core_hours, figures.saved_core_hours) == (4, saved)


def test_a_flat_grace_wastes_its_time_on_a_hopeless_job_and_a_perfect_forecast_none():
    far = Overrun(Cap("100d"))
    wasted = [
        run(KILLED, extend=each, overrun=far).wasted_core_hours for each in ("flat", "oracle")
    ]
    assert wasted == [1, 0]


def test_history_alone_cannot_tell_a_hopeless_job_but_keeps_to_the_cap():
    jobs = [job(-9000, 100, 3600, 4), *KILLED]
    assert run(jobs, extend="lastlap", overrun=NEAR).rescues == 1
    assert 0 < run(jobs, extend="lastlap", overrun=Overrun(Cap("100d"))).wasted_core_hours <= 1


@pytest.mark.parametrize(
    ("jobs", "tables", "cause"),
    [
        ([*KILLED, job(5, 10, 20, 1)], {}, "planned start"),
        (KILLED[:1], {}, "maximum"),
        (KILLED, {"budgets": BudgetsConfig(user=0)}, "budget"),
        (KILLED, {"rules": (Rule(user="u*", never=True),)}, "rule"),
        (KILLED, {"extend": ExtendConfig(mode="off")}, "rule"),
    ],
)
def test_a_missed_rescue_is_put_down_to_the_rule_that_blocked_it(jobs, tables, cause):
    figures = run(jobs, tables=tables, extend="oracle", overrun=NEAR)
    assert (figures.rescues, figures.blocked) == (0, {cause: 1})


@pytest.mark.parametrize(("scheduler", "rescues"), [("pbs", 1), ("slurm-lift", 0)])
def test_slurm_grants_only_whole_minutes(scheduler, rescues):
    jobs = [job(0, 180, 180, 4), KILLED[1]]
    assert run(jobs, extend="oracle", overrun=NEAR, scheduler=scheduler).rescues == rescues


def test_a_site_that_allows_a_delay_gets_the_rescue_and_the_wait():
    jobs = [*KILLED, job(5, 10, 20, 1)]
    lenient = {"extend": ExtendConfig(max_delay=Duration(600))}
    figures = run(jobs, tables=lenient, extend="oracle", overrun=NEAR)
    assert figures.rescues == 1
    assert 3595 < figures.max_wait_s <= 3595 + 360


def test_a_job_may_run_on_while_the_waiting_one_still_lacks_other_cores():
    jobs = [job(0, 3600, 3600, 2), job(1, 7000, 86_400, 2), job(5, 10, 20, 4)]
    figures = run(jobs, extend="oracle", overrun=NEAR)
    assert (figures.rescues, figures.max_wait_s) == (1, run(jobs).max_wait_s)


@pytest.mark.parametrize(("window_s", "rescues"), [(86_400, 1), (3600, 2)])
def test_a_spent_budget_returns_once_its_window_has_passed(window_s, rescues):
    jobs = [*KILLED, job(20_000, 3600, 3600, 4)]
    # One step of 5% on four cores.
    budgets = BudgetsConfig(user=0.2, window=Duration(window_s))
    figures = run(jobs, tables={"budgets": budgets}, extend="oracle", overrun=Exactly(Cap("5%")))
    assert figures.rescues == rescues


def test_the_default_overruns_are_lanls(public_data):
    jobs = Log(list(public_data.glob("swf/LANL*"))).jobs()
    ratios = [job.elapsed_s / job.requested_s - 1 for job in jobs if job.requested_s and job.cores]
    draw = Random(1)
    drawn = [Overrun().draw_s(10_000, draw) / 10_000 for _ in range(20_000)]
    real = np.array([ratio for ratio in ratios if ratio > 0])
    for most in (0.1, 0.25, 1):
        assert np.mean(np.array(drawn) <= most) == pytest.approx(np.mean(real <= most), abs=0.01)


def test_the_stated_assumption_is_the_one_that_is_drawn():
    draw = Random(1)
    share = np.mean([Overrun().draw_s(1000, draw) <= 250 for _ in range(4000)])
    assert share == pytest.approx(0.28, abs=0.02)
    assert "28% up to a quarter" in str(Overrun())
