from collections import defaultdict
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.training.accounting.log import Log
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.predictors import PREDICTORS, SCHEDULER_MODELS, Hindsight
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import Task, workload
from tests.training.replay.jobs import job, predictor, random_jobs, run

CORES = 6
LADDER_S = [60, 300, 900, 1800]


@dataclass(eq=False)
class Entry:
    submit: float
    ran_s: float
    request_s: float
    cores: int
    user: str
    first_s: float = 0
    plan_s: float = 0
    steps: int = 0
    start: float = 0


def plain_pass(queue, running, now, shortest_first):
    def free_at(instant):
        return CORES - sum(each.cores for each in running if each.start + each.plan_s > instant)

    def start(entry):
        entry.start = now
        queue.remove(entry)
        running.append(entry)

    while queue and queue[0].cores <= free_at(now):
        start(queue[0])
    if not queue:
        return
    ends = (each.start + each.plan_s for each in running)
    shadow = min(end for end in ends if free_at(end) >= queue[0].cores)
    for entry in sorted(queue[1:], key=lambda each: each.plan_s * shortest_first):
        harmless = now + entry.plan_s <= shadow or entry.cores + queue[0].cores <= free_at(shadow)
        if entry.cores <= free_at(now) and harmless:
            start(entry)


def plain_easy(jobs, name, shortest_first):
    """The published rules with no shortcuts: everything is worked out afresh at each event."""
    entries = [Entry(j.submit, j.elapsed_s, j.requested_s, j.cores, j.user) for j in jobs]
    coming, queue, running, ran = list(entries), [], [], defaultdict(list)
    while coming or running:
        due = [each.start + min(each.plan_s, each.ran_s) for each in running]
        now = min(due + [each.submit for each in coming])
        for each in running:
            if each.start + each.plan_s == now and each.plan_s < each.ran_s:
                each.plan_s = min(each.first_s + LADDER_S[each.steps], each.request_s)
                each.steps += 1
        while coming and coming[0].submit == now:
            new = coming.pop(0)
            last_s = sum(ran[new.user][-2:]) // 2 if len(ran[new.user]) > 1 else new.request_s
            guess_s = {"requested": new.request_s, "oracle": new.ran_s, "last2": last_s}[name]
            new.plan_s = new.first_s = min(guess_s, new.request_s)
            queue.append(new)
            plain_pass(queue, running, now, shortest_first)
        for each in [each for each in running if each.start + each.ran_s == now]:
            running.remove(each)
            ran[each.user].append(each.ran_s)
            plain_pass(queue, running, now, shortest_first)
    return [each.start for each in entries]


# Whole minutes, so that many events share a second.
minutes = st.integers(1, 12).map(lambda n: 60 * n)
crowds = st.lists(
    st.builds(job, minutes, minutes, minutes, st.integers(1, CORES), st.sampled_from("ab")),
    min_size=15,
    max_size=40,
)


@pytest.mark.parametrize("name", ["requested", "last2", "oracle"])
@given(crowds, st.integers(1, 12), st.booleans())
def test_every_job_starts_when_the_rules_say(name, jobs, spread, shortest_first):
    jobs = [job(j.submit * spread, j.elapsed_s, j.requested_s, j.cores, j.user) for j in jobs]
    jobs = workload(jobs, CORES).jobs
    tasks = [Task(each) for each in jobs]
    Easy(CORES, predictor(name), shortest_first=shortest_first).run(tasks)
    assert [task.start for task in tasks] == plain_easy(jobs, name, shortest_first)


@given(
    st.sampled_from(list(PREDICTORS)), st.sampled_from(list(SCHEDULER_MODELS)), st.integers(0, 999)
)
def test_no_job_starts_before_it_is_submitted_or_on_cores_in_use(name, scheduler, seed):
    tasks = [Task(each) for each in workload(random_jobs(seed, 40), CORES).jobs]
    easy = Easy(CORES, predictor(name, scheduler), hindsight=Hindsight())
    easy.run(tasks)
    for task in tasks:
        beside = (each for each in tasks if each.start <= task.start < each.start + each.needs_s)
        assert task.start >= task.submit
        assert sum(each.cores for each in beside) <= CORES
    assert (easy.free, easy.queue, easy.plan) == (CORES, [], [])


def test_a_job_passes_the_first_in_line_only_if_its_estimate_fits_the_gap():
    jobs = [job(0, 900, 1000, 3), job(1, 10, 20, 4), job(2, 100, 5000, 1)]
    assert run(jobs).mean_wait_s == (899 + 908) / 3
    assert run(jobs, predictor="oracle").mean_wait_s == 899 / 3


def test_slowdown_counts_a_short_job_as_ten_seconds_and_is_never_below_one():
    figures = run([job(0, 2, 60, 4), job(1, 99, 600, 4), job(2, 1, 60, 4)])
    assert figures.mean_bounded_slowdown == pytest.approx((1 + 100 / 99 + 100 / 10) / 3)
    assert figures.max_wait_s == 99


@pytest.mark.parametrize(
    ("log", "name", "order", "published"),
    [
        ("KTH", "requested", "fcfs", 92.5765),
        ("KTH", "last2", "sjbf", 63.5007),
        ("KTH", "oracle", "sjbf", 49.8477),
        ("CTC", "requested", "fcfs", 49.5713),
    ],
)
def test_slowdown_is_the_published_one(public_data, log, name, order, published):
    log = Log(list(public_data.glob(f"swf/{log}*")))
    work = workload(list(log.jobs()), log.problems.cores, marks_timeouts=False)
    figures = replay(work, Scenario(predictor=name, order=order))
    assert round(figures.mean_bounded_slowdown, 4) == published
