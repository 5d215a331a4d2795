from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.training.replay.node_planner import NodePlanner
from lastlap.training.replay.overruns import Overrun
from lastlap.training.replay.workload import Task, workload
from tests.training.replay.jobs import job, predictor, random_jobs, run


def planned(jobs, cores, depth, name="requested"):
    work = workload(jobs, cores)
    tasks = [Task(each) for each in work.jobs]
    NodePlanner(work, predictor(name), depth).run(tasks)
    return tasks


@pytest.mark.parametrize(("depth", "starts"), [(1, [0, 100, 503, 3]), (2, [0, 100, 200, 300])])
def test_a_job_may_not_pass_any_of_those_that_are_planned(depth, starts):
    jobs = [job(0, 100, 100, 3), job(1, 100, 100, 2), job(2, 100, 100, 4), job(3, 500, 500, 1)]
    assert [task.start for task in planned(jobs, 4, depth)] == starts


@given(st.integers(0, 99), st.sampled_from([1, 3, 50]), st.sampled_from(["requested", "last2"]))
def test_each_job_has_its_nodes_to_itself(seed, depth, name):
    tasks = planned(random_jobs(seed, 40), 5, depth, name)
    assert all(task.nodes.bit_count() == task.cores and task.nodes < 1 << 5 for task in tasks)
    for a, b in combinations(tasks, 2):
        if a.start < b.start + b.needs_s and b.start < a.start + a.needs_s:
            assert not a.nodes & b.nodes


@given(st.integers(0, 99))
def test_with_every_job_planned_and_true_runtimes_no_later_job_delays_one(seed):
    jobs = random_jobs(seed, 30)
    few, many = (planned(some, 5, 30, "oracle") for some in (jobs[:20], jobs))
    assert [task.start for task in few] == [task.start for task in many[:20]]


@pytest.mark.parametrize(("depth", "blocked"), [(1, {}), (2, {"planned start": 1})])
def test_the_second_waiting_job_blocks_a_rescue_only_if_it_is_planned(depth, blocked):
    running = [job(0, 1000, 3000, 2), job(1, 3600, 3600, 1), job(2, 9000, 86_400, 1)]
    waiting = [job(1500, 9000, 86_400, 2), job(1501, 10, 20, 2), job(1502, 10, 20, 1)]
    near = Overrun(Cap("10%"))
    figures = run(running + waiting, extend="oracle", overrun=near, plan_depth=depth)
    assert figures.blocked == blocked


def test_a_machine_of_too_many_nodes_is_refused():
    with pytest.raises(LastlapError, match="at most 200,000 nodes"):
        run([job(0, 10, 20, 1)], cores=10**9, plan_depth=1)
