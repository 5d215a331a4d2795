from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.core.jobs import Job
from lastlap.plugin.policy.preempt.victims import Candidate, choose

PATIENCE_S = 600


def running(id, cores, elapsed_s, needs_s=None, limit_s=10**6):
    job = Job(id=id, raw_id=id, state="running", cores=cores, elapsed_s=elapsed_s, limit_s=limit_s)
    forecast = Forecast(quantiles_s=() if needs_s is None else (needs_s,) * len(LEVELS))
    return Candidate(job, forecast, cores)


def ids(jobs):
    return [job.id for job in jobs]


def test_a_small_old_job_goes_before_a_wide_young_one_that_has_done_more():
    choice = choose([running("wide", 64, 1800), running("small", 2, 7200)], 2, PATIENCE_S)
    assert (
        choice.reason
        == "Preempting job small makes room, and loses the least work: about 4 core-hours."
    )


def test_a_job_that_would_time_out_anyway_goes_first():
    candidates = [running("fine", 4, 3000, 2000), running("doomed", 4, 4000, 9000, limit_s=6000)]
    assert ids(choose(candidates, 4, PATIENCE_S).victims) == ["doomed"]


def test_a_job_about_to_finish_is_waited_for_but_only_so_long():
    candidates = [running("ending", 4, 36_000, 120), running("other", 4, 7200, 50_000)]
    patient = choose(candidates, 4, PATIENCE_S)
    assert (ids(patient.awaited), patient.victims) == (["ending"], ())
    for waited_s in (500, 600, 9000):
        assert ids(choose(candidates, 4, PATIENCE_S - waited_s).victims) == ["other"]


def test_nobody_is_waited_for_without_a_forecast():
    assert ids(choose([running("unknown", 4, 36_000)], 4, PATIENCE_S).victims) == ["unknown"]


@pytest.mark.parametrize("need", [0, 9])
def test_nobody_is_preempted_to_no_purpose(need):
    choice = choose([running("a", 4, 10), running("b", 4, 10, 5)], need, PATIENCE_S)
    assert choice.victims == choice.awaited == ()


def test_a_huge_cluster_still_gets_enough_and_none_to_spare():
    candidates = [running(str(i), 1 + i % 61, 10 + i) for i in range(3000)]
    sizes = [job.cores for job in choose(candidates, 50_000, PATIENCE_S).victims]
    assert sum(sizes) - min(sizes) < 50_000 <= sum(sizes)


@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 99)), min_size=1, max_size=7), st.data()
)
def test_no_other_set_frees_enough_for_less(shapes, data):
    need = data.draw(st.integers(1, sum(cores for cores, _ in shapes)))
    choice = choose([running(str(i), *shape) for i, shape in enumerate(shapes)], need, PATIENCE_S)
    least = min(
        sum(cores * elapsed_s for cores, elapsed_s in group)
        for size in range(1, len(shapes) + 1)
        for group in combinations(shapes, size)
        if sum(cores for cores, _ in group) >= need
    )
    assert sum(job.cores for job in choice.victims) >= need
    assert choice.loss_core_s == least
