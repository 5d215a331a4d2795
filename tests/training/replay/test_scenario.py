from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from lastlap.core.config.hook import BackfillConfig, BudgetsConfig, ExtendConfig, Rule
from lastlap.core.durations import Cap, Duration
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.plugin.policy.backfill import BackfillSettings
from lastlap.training.accounting.log import Log
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.extensions import EXTENDERS
from lastlap.training.replay.overruns import Overrun
from lastlap.training.replay.predictors import IMITATIONS, PREDICTORS, Hindsight
from lastlap.training.replay.preemption import PREEMPTORS
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import Task, workload


def job(submit, ran_s, request_s, cores, user="u1"):
    return Job(
        id=str(submit),
        raw_id=str(submit),
        state="timeout" if ran_s >= request_s else "completed",
        user=user,
        submit=submit,
        start=submit,
        elapsed_s=ran_s,
        requested_s=request_s,
        cores=cores,
    )


def run(jobs, cores=4, tables=None, **choices):
    config = replace(Scenario().config, **tables or {})
    return replay(workload(jobs, cores), Scenario(config=config, **choices))


def random_jobs(seed, count):
    draw = Random(seed)
    return [
        job(
            300 * n,
            draw.randint(1, 2400),
            draw.choice([600, 1800, 7200]),
            draw.randint(1, 4),
            f"u{n % 3}",
        )
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("log", "predictor", "order", "published"),
    [
        ("KTH", "requested", "fcfs", 92.5765),
        ("KTH", "last2", "sjbf", 63.5007),
        ("KTH", "oracle", "sjbf", 49.8477),
        ("CTC", "requested", "fcfs", 49.5713),
    ],
)
def test_slowdown_is_the_published_one(public_data, log, predictor, order, published):
    log = Log(list(public_data.glob(f"swf/{log}*")))
    work = workload(list(log.jobs()), log.tally.cores, marks_timeouts=False)
    figures = replay(work, Scenario(predictor=predictor, order=order))
    assert round(figures.mean_bounded_slowdown, 4) == published


def test_a_job_passes_the_first_in_line_only_if_its_estimate_fits_the_gap():
    jobs = [job(0, 900, 1000, 3), job(1, 10, 20, 4), job(2, 100, 5000, 1)]
    assert run(jobs).mean_wait_s == (899 + 908) / 3
    assert run(jobs, predictor="oracle").mean_wait_s == 899 / 3


def test_no_estimate_depends_on_a_job_that_had_not_ended():
    def estimates(jobs):
        tasks = [Task(each) for each in workload(jobs, 4).jobs]
        predictor = PREDICTORS["lastlap"](IMITATIONS["ideal"], BackfillSettings())
        Easy(4, predictor, hindsight=Hindsight()).run(tasks)
        return tasks

    jobs, cut = random_jobs(1, 120), 300 * 80
    tasks = estimates(jobs)
    changed = [
        replace(each, elapsed_s=each.requested_s) if task.start + task.needs_s > cut else each
        for each, task in zip(jobs, tasks, strict=True)
    ]
    before, after = ([task.hope_s for task in each] for each in (tasks, estimates(changed)))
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


@pytest.mark.parametrize(
    ("jobs", "tables", "cause"),
    [
        ([*KILLED, job(5, 10, 20, 1)], {}, "planned start"),
        (KILLED[:1], {}, "maximum"),
        (KILLED, {"budgets": BudgetsConfig(user=0)}, "budget"),
        (KILLED, {"rules": (Rule(user="u*", never=True),)}, "rule"),
    ],
)
def test_a_missed_rescue_is_put_down_to_the_rule_that_blocked_it(jobs, tables, cause):
    figures = run(jobs, tables=tables, extend="oracle", overrun=NEAR)
    assert (figures.rescues, figures.blocked) == (0, {cause: 1})


def test_a_site_that_allows_a_delay_gets_the_rescue_and_the_wait():
    jobs = [*KILLED, job(5, 10, 20, 1)]
    lenient = {"extend": ExtendConfig(max_delay=Duration(600))}
    figures = run(jobs, tables=lenient, extend="oracle", overrun=NEAR)
    assert figures.rescues == 1
    assert 3595 < figures.max_wait_s <= 3595 + 360


def test_the_default_overruns_are_lanls():
    draw = Random(1)
    overruns = [Overrun().draw_s(1000, draw) for _ in range(4000)]
    assert sum(each <= 250 for each in overruns) / 4000 == pytest.approx(0.283, abs=0.02)


def test_the_policy_preempts_less_work_than_youngest_first():
    jobs = random_jobs(2, 400)
    lost = {
        name: run(jobs, 8, urgent=0.2, preempt=name).preempted_core_hours for name in PREEMPTORS
    }
    assert 0 < lost["lastlap"] < lost["youngest"]


def test_the_machine_is_the_logs_peak_and_unusable_jobs_are_counted():
    jobs = [job(0, 50, 99, 3), job(10, 50, 99, 2), job(60, 5, 99, 4), job(70, 0, 99, 1)]
    assert workload(jobs, None).cores == 5
    assert workload(jobs, 3).left_out == {"too many cores": 1, "no runtime": 1}
    with pytest.raises(LastlapError, match="1 with no runtime"):
        workload(jobs[3:], None)


@settings(max_examples=40)
@given(
    st.builds(
        Scenario,
        predictor=st.sampled_from(list(PREDICTORS)),
        order=st.sampled_from(["fcfs", "sjbf"]),
        scheduler=st.sampled_from(list(IMITATIONS)),
        extend=st.sampled_from(list(EXTENDERS)),
        preempt=st.sampled_from(list(PREEMPTORS)),
        urgent=st.sampled_from([0, 0.2]),
        seed=st.integers(0, 99),
    )
)
def test_in_any_scenario_every_job_ends_and_every_possible_rescue_is_accounted_for(scenario):
    figures = replay(workload(random_jobs(scenario.seed, 60), 6), scenario)
    assert figures.jobs == 60
    if scenario.extend != "none" and figures.possible_rescues:
        missed = sum(figures.blocked.values())
        assert figures.rescues / figures.possible_rescues + missed == pytest.approx(1)
