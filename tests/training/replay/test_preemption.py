import pytest

from lastlap.core.config.hook import PreemptConfig
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.predictors import Hindsight
from lastlap.training.replay.preemption import PREEMPTORS
from lastlap.training.replay.workload import Task, workload
from tests.training.replay.jobs import job, predictor, random_jobs, run


def with_last_urgent(jobs, name):
    tasks = [Task(each) for each in workload(jobs, 4).jobs]
    tasks[-1].urgent = True
    preemptor = PREEMPTORS[name](600)
    return Easy(4, predictor("requested"), hindsight=Hindsight(), preemptor=preemptor).run(tasks)


@pytest.mark.parametrize(("name", "lost_core_s"), [("youngest", 3 * 900), ("lastlap", 1000)])
def test_the_youngest_job_is_not_always_the_least_loss(name, lost_core_s):
    jobs = [job(0, 9000, 9999, 1), job(100, 9000, 9999, 3), job(1000, 50, 99, 1)]
    waits = with_last_urgent(jobs, name)
    assert (waits.preempted_core_s, waits.urgent_wait_s, waits.jobs) == (lost_core_s, 0, 3)


@pytest.mark.parametrize(("ran_s", "preempted", "wait_s"), [(2000, 0, 200), (9000, 1, 600)])
def test_an_urgent_job_waits_for_a_likely_end_but_not_past_the_bound(ran_s, preempted, wait_s):
    habit = [job(2000 * n, 2000, 20_000, 4) for n in range(40)]
    waits = with_last_urgent(
        [*habit, job(90_000, ran_s, 20_000, 4), job(91_800, 50, 99, 4)], "lastlap"
    )
    assert (waits.preempted, waits.urgent_wait_s) == (preempted, wait_s)


def test_the_policy_preempts_less_work_than_youngest_first_unless_it_is_off():
    jobs = random_jobs(2, 400)
    youngest, ours, off = (
        run(jobs, 8, tables, urgent=0.2, preempt=name).preempted_core_hours
        for name, tables in (
            ("youngest", {}),
            ("lastlap", {}),
            ("lastlap", {"preempt": PreemptConfig(mode="off")}),
        )
    )
    assert 0 < ours < youngest == off
