import pytest
from msgspec.structs import replace

from lastlap.core.config.hook import BackfillConfig, BudgetsConfig, Rule
from lastlap.core.durations import Duration
from lastlap.training.accounting.log import Log
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.predictors import Hindsight
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import Task, workload
from tests.training.replay.jobs import job, predictor, random_jobs, run

# User u1's jobs take 100 s of the 5000 that they ask for. Then a wide job has to wait 899 s, and
# one more of u1's comes at 9002.
HABIT = [job(200 * n, 100, 5000, 1) for n in range(40)]
GAP = [*HABIT, job(9000, 900, 1000, 3, "u2"), job(9001, 10, 20, 4, "u3"), job(9002, 100, 5000, 1)]
UNHELPED_S = 908


def last_wait_s(jobs=GAP, tables=None, **choices):
    figures = run(jobs, tables=tables, predictor="lastlap", **choices)
    return round(figures.mean_wait_s * figures.jobs) - 899


def replayed(jobs, name, scheduler="ideal"):
    tasks = [Task(each) for each in workload(jobs, 4).jobs]
    Easy(4, predictor(name, scheduler), hindsight=Hindsight()).run(tasks)
    return tasks


@pytest.mark.parametrize(
    ("scheduler", "wait_s"), [("ideal", 0), ("pbs", 13), ("slurm", 13), ("slurm-lift", 13)]
)
def test_a_habitually_short_job_fills_the_gap_in_the_hooks_next_cycle(scheduler, wait_s):
    assert last_wait_s(scheduler=scheduler) == wait_s


@pytest.mark.parametrize("scheduler", ["pbs", "slurm-lift"])
@pytest.mark.parametrize(
    "tables",
    [
        {"backfill": BackfillConfig(mode="off")},
        {"backfill": BackfillConfig(depth=1)},
        {"backfill": BackfillConfig(guard=Duration(0.5))},
        {"rules": (Rule(user="u1", never=True),)},
    ],
    ids=["off", "depth", "guard", "rule"],
)
def test_the_sites_settings_can_leave_the_gap_empty(scheduler, tables):
    assert last_wait_s(tables=tables, scheduler=scheduler) == UNHELPED_S


def test_a_self_timed_job_may_be_lifted_but_gets_no_estimate():
    tables = {"rules": (Rule(user="u1", self_timed=True),)}
    assert last_wait_s(tables=tables, scheduler="slurm") == UNHELPED_S
    assert last_wait_s(tables=tables, scheduler="slurm-lift") == 13


def test_lifts_come_one_a_cycle_and_stop_when_the_budget_is_spent():
    jobs = [*HABIT, job(9000, 900, 1000, 2, "u2"), *GAP[-2:], job(9003, 100, 5000, 1)]
    # With the first lifted job planned to run 5000 s, Slurm starts the second by itself.
    assert last_wait_s(jobs, scheduler="slurm-lift") == 13 + 12
    for core_s, wait_s in ((101, 13), (99, UNHELPED_S)):
        tables = {"budgets": BudgetsConfig(user=core_s / 3600)}
        assert last_wait_s(tables=tables, scheduler="slurm-lift") == wait_s


def test_no_job_is_lifted_into_a_gap_that_is_about_to_close():
    habit = [job(200 * n + 1, 90, 1000, 3, "u2") for n in range(40)]
    jobs = [*habit, *HABIT, job(9000, 90, 1000, 3, "u2"), *GAP[-2:]]
    # The wide job starts after 89 s, and the short one 10 s later. A lift would make that 114 s.
    assert run(jobs, predictor="lastlap", scheduler="slurm-lift").max_wait_s == 98


@pytest.mark.parametrize(
    ("scheduler", "first_s", "second_s"),
    [("ideal", 100, 160), ("slurm", 120, 2580), ("pbs-unrevised", 100, 200)],
)
def test_each_scheduler_rounds_and_corrects_an_estimate_in_its_own_way(
    scheduler, first_s, second_s
):
    last_two = predictor("last2", scheduler)
    for each in HABIT[:2]:
        last_two.ended(each)
    task = Task(job(0, 4000, 5000, 1))
    last_two.submitted(task)
    task.plan_s = task.first_plan_s = last_two.waiting_s(task)
    assert (task.plan_s, last_two.outlived_s(task, task.plan_s)) == (first_s, second_s)


def test_an_outlived_estimate_is_raised_and_never_ends_the_job():
    [*_, last] = replayed([*HABIT, job(9000, 4000, 5000, 1)], "lastlap")
    assert last.first_plan_s == 100
    assert 4000 <= last.plan_s <= last.limit_s == 5000


def test_no_estimate_depends_on_a_job_that_had_not_ended():
    jobs, cut = random_jobs(1, 120), 300 * 80
    tasks = replayed(jobs, "lastlap")
    changed = [
        replace(each, elapsed_s=each.requested_s) if task.start + task.needs_s > cut else each
        for each, task in zip(jobs, tasks, strict=True)
    ]
    before, after = (
        [t.predicted_s for t in each] for each in (tasks, replayed(changed, "lastlap"))
    )
    assert before[:81] == after[:81]
    assert before[81:] != after[81:]


def test_the_guard_ends_the_starving_of_a_wide_job():
    # A stream of new users' jobs looks short by the site's history, and each runs long.
    past = [job(n, 1, 4000, 1) for n in range(40)]
    stream = [job(100 + 100 * n, 1 if n % 8 else 3000, 4000, 1, f"new{n}") for n in range(400)]
    jobs = [*past, job(150, 10, 20, 8), *stream]
    waits = [
        run(jobs, 8, {"backfill": BackfillConfig(guard=Duration(guard_s))}, predictor="lastlap")
        for guard_s in (1000, 10**6)
    ]
    assert waits[0].max_wait_s <= 1000 + 4000 < 20_000 < waits[1].max_wait_s


def test_on_a_real_log_it_beats_the_mean_of_the_last_two(public_data):
    log = Log(list(public_data.glob("swf/KTH*")))
    work = workload(list(log.jobs()), log.problems.cores, marks_timeouts=False)
    ours, theirs = (replay(work, Scenario(predictor=p, order="sjbf")) for p in ("lastlap", "last2"))
    assert ours.mean_absolute_error_s < 0.78 * theirs.mean_absolute_error_s
    assert ours.mean_bounded_slowdown < theirs.mean_bounded_slowdown
    assert ours.max_wait_s < theirs.max_wait_s
