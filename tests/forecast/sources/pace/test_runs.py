import pytest

from lastlap.forecast.sources.pace import runs as kept
from lastlap.forecast.sources.pace.runs import RUNS_PER_USER, USERS_PER_APP, PaceRuns
from tests.paced import forecast_at, paced, run_of

RUN = run_of(paced(10))


def test_a_user_with_runs_of_their_own_is_compared_with_nobody_else():
    runs, odd = PaceRuns(), run_of(paced(1))
    for user, run in [("ann", RUN), ("ann", RUN)] + [("odd", odd)] * 20:
        runs.learn("xz", user, run)
    assert runs.comparable("xz", "ann") == [RUN, RUN]


def test_a_newcomer_borrows_a_few_runs_of_each_user_but_never_of_a_script():
    runs = PaceRuns()
    for user in ["ann"] * 2 + ["bob"] * 20:
        runs.learn("xz", user, RUN)
    assert len(runs.comparable("xz", "new")) == 2 + 4
    assert runs.comparable("xz", "new", scripted=True) == []


def test_what_is_kept_of_an_application_is_bounded():
    runs = PaceRuns()
    for user in range(2 * USERS_PER_APP):
        for _ in range(2 * RUNS_PER_USER):
            runs.learn("xz", str(user), RUN)
    assert runs.counts() == {"xz": USERS_PER_APP * RUNS_PER_USER}


def test_past_the_total_the_application_run_longest_ago_is_forgotten(monkeypatch):
    monkeypatch.setattr(kept, "MOST_RUNS", 5)
    runs = PaceRuns()
    for app in ("old", "new", "old", "new", "new", "newest"):
        runs.learn(app, "ann", RUN)
    assert runs.counts() == {"new": 3, "newest": 1}


def test_runs_of_no_visible_size_that_the_job_has_far_outlasted_are_set_aside():
    earlier = [paced(length_s, sized=False) for length_s in (10, 10.2, 10.4, 40, 41, 42)]
    forecast = forecast_at(paced(41.5, sized=False), 0.7, earlier)
    assert "with 3 finished runs" in forecast.sources[2].says
    assert forecast.remaining_s() == pytest.approx(12, rel=0.2)


def test_one_run_from_a_pipe_does_not_stop_the_others_being_scaled_by_size():
    earlier = [paced(length_s, reads_until=0.01) for length_s in (50, 60, 80, 100, 120)]
    job = paced(30, reads_until=0.01)
    spoiled = forecast_at(job, 0.9, [*earlier, paced(85, reads_until=0.01, sized=False)])
    assert spoiled.quantiles_s == forecast_at(job, 0.9, earlier).quantiles_s
    assert spoiled.remaining_s() == pytest.approx(3, abs=1.5)


def test_a_faster_use_of_the_same_program_is_kept_apart():
    slow = [paced(length_s, reads_until=0.4) for length_s in (10, 15, 22)]
    fast = [paced(length_s / 30, speed=3e7) for length_s in (10, 15, 22, 30)]
    forecast = forecast_at(paced(40, reads_until=0.4), 0.7, slow + fast)
    assert "with 3 finished runs" in forecast.sources[2].says
    assert forecast.remaining_s() == pytest.approx(12, rel=0.2)
