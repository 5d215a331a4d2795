import math

from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.jobs import ENDED, Job
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.sources import history as module
from lastlap.forecast.sources.history import History


def job(elapsed_s=0.0, state="completed", **fields):
    fields = {"user": "u1", "name": "sim", "requested_s": 10_000.0} | fields
    return Job(id="1", raw_id="1", state=state, elapsed_s=elapsed_s, **fields)


def taught(*jobs):
    history = History()
    for each in jobs:
        history.observe(each)
    return history


def test_it_abstains_until_a_job_has_run_and_ended():
    history = taught(job(50, "running"), job(0, "cancelled"))
    assert isinstance(history.distribution(job()), Abstention)


def test_a_users_own_jobs_outweigh_the_sites():
    history = taught(*[job(1000)] * 3, *[job(8000, user="u2")] * 40)
    answer = history.distribution(job())
    assert (answer.quantile(0.5), answer.own_jobs) == (1000, 3)


def test_a_new_user_gets_the_sites_share_of_the_request():
    answer = taught(*[job(5000)] * 40).distribution(job(user="new", requested_s=12_000))
    assert (answer.quantile(0.5), answer.own_jobs) == (6000, 0)


def test_name_and_size_each_pick_out_the_like_jobs():
    for field, short, long in (("name", "prep1", "solve1"), ("cores", 1, 64)):
        history = taught(*[job(100, **{field: short}), job(7000, **{field: long})] * 20)
        assert history.distribution(job(**{field: short})).quantile(0.5) == 100
        assert history.distribution(job(**{field: long})).quantile(0.5) == 7000


def test_one_job_is_not_taken_for_a_certainty():
    answer = taught(job(5000)).distribution(job())
    assert answer.quantile(0.05) < 5000 < answer.quantile(0.9)


def test_age_rules_out_the_short_runs():
    answer = taught(*[job(7000), job(100), job(100)] * 20).distribution(job())
    assert (answer.quantile(0.5), answer.quantile(0.5, age_s=200)) == (100, 7000)


def test_timeouts_put_the_runtime_beyond_the_request():
    assert taught(*[job(10_020, "timeout")] * 40).distribution(job()).quantile(0.1) > 10_000


def test_leaving_just_before_the_limit_is_no_natural_end():
    assert taught(*[job(9980)] * 40).distribution(job()).quantile(0.1) > 10_000


def test_a_job_at_its_limit_is_not_called_finished_though_all_before_it_were_short():
    answer = taught(*[job(100)] * 64).distribution(job())
    assert answer.quantile(0.5, age_s=10_000) > 12_500


def test_it_learns_from_the_request_and_not_from_a_raised_limit():
    history = taught(*[job(11_000, limit_s=12_500)] * 40)
    assert history.distribution(job(limit_s=20_000)).quantile(0.5) == 11_000


def test_failures_free_the_nodes_but_say_nothing_of_finishing():
    history = taught(*[job(6000), job(30, "failed"), job(30, "failed")] * 20)
    assert history.distribution(job()).quantile(0.5) == 30
    assert history.distribution(job(), natural=True).quantile(0.5) == 6000


def test_a_requeued_attempt_is_only_a_lower_bound():
    history = taught(*[job(6000), job(30, "requeued"), job(30, "preempted")] * 20)
    assert history.distribution(job()).quantile(0.5) == 6000


def test_jobs_with_no_limit_are_forecast_from_their_like():
    history = taught(job(700, requested_s=None), job(20), job(700, requested_s=None))
    assert history.distribution(job(requested_s=None)).quantile(0.5) == 700


def test_old_jobs_and_absent_users_are_forgotten(monkeypatch):
    monkeypatch.setattr(module, "MAX_USERS", 2)
    history = taught(job(5, user="gone"), *[job(5)] * 200, job(5, user="u2"))
    assert history.distribution(job()).own_jobs == module.USER_JOBS
    assert history.distribution(job(user="gone")).own_jobs == 0


seconds = st.floats(0.001, 1e8)
jobs = st.builds(
    job,
    seconds,
    st.sampled_from(sorted(ENDED)),
    requested_s=st.none() | seconds,
    cores=st.integers(0, 10**6),
)


@given(st.lists(jobs, min_size=1, max_size=12), st.floats(0, 1e9), st.booleans())
def test_remaining_times_are_positive_finite_and_rising(past, age_s, natural):
    remaining = taught(*past).distribution(past[0], natural=natural).remaining_s(age_s)
    assert list(remaining) == sorted(remaining)
    assert 0 < remaining[0] <= remaining[-1] < math.inf
