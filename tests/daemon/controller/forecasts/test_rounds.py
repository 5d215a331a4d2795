import pytest

from lastlap.daemon.controller.forecasts import rounds
from tests.daemon.controller.site import windows_of
from tests.paced import paced

RUN = paced(1500)
LIMIT_S = 6000.0


def started(site, count, limit_s=LIMIT_S):
    """Jobs, and their windows in order of time."""
    jobs = [site.new_job(limit_s=limit_s, requested_s=limit_s) for _ in range(count)]
    site.show(*jobs)
    windows = list(zip(*(windows_of(RUN, job, job.start, 0.9) for job in jobs), strict=True))
    return jobs, windows


def step(site):
    site.dispatcher.rounds.step(site.now, with_notices=False)


def read_at(site, jobs):
    attempts, forecasts = site.dispatcher.attempts, site.dispatcher.forecasts
    return [forecasts.log(attempts.get(job.attempt)).read_at for job in jobs]


def renewed_by_step(site, jobs):
    before = read_at(site, jobs)
    step(site)
    return [job for job, a, b in zip(jobs, before, read_at(site, jobs), strict=True) if a != b]


def test_forecasts_stay_under_their_share_of_the_limit_and_are_not_made_for_every_window(site):
    jobs, windows = started(site, 40)
    began, made = site.now, 0
    step(site)
    for each in windows:
        site.report(each)
        made += len(renewed_by_step(site, jobs))
        assert site.now - max(min(read_at(site, jobs)), began) < 0.05 * LIMIT_S
    periods = (site.now - began) / (0.05 * LIMIT_S)
    assert periods > 4 and made <= len(jobs) * periods + len(windows)


def test_a_forecast_for_the_hook_puts_off_the_next(site):
    jobs, windows = started(site, 4)
    step(site)
    for each in windows[:-1]:
        site.report(each)
    site.forecast(jobs[0])
    site.report(windows[-1])
    assert renewed_by_step(site, jobs) == jobs[1:]


def test_a_job_that_ends_before_any_forecast_is_due_still_gets_one_to_be_scored_on(site):
    jobs, windows = started(site, 1, limit_s=7 * 86400.0)
    site.report(windows[0])
    assert renewed_by_step(site, jobs) == jobs


def test_a_step_is_bounded_and_the_next_goes_on_from_there(site, monkeypatch):
    monkeypatch.setattr(rounds, "FORECASTS_AT_ONCE", 2)
    jobs, windows = started(site, 5)
    step(site)
    for each in windows:
        site.report(each)
    assert [renewed_by_step(site, jobs) for _ in range(4)] == [jobs[:2], jobs[2:4], jobs[4:], []]


def test_a_job_that_ends_during_a_round_is_passed_over(site, monkeypatch):
    monkeypatch.setattr(rounds, "LOOKS_AT_ONCE", 1)
    jobs, windows = started(site, 2)
    site.report(windows[0])
    step(site)
    attempt = site.dispatcher.attempts.get(jobs[1].attempt)
    site.end(jobs[1])
    forecasts = site.dispatcher.forecasts
    step(site)
    assert not forecasts.log(attempt).windows


def test_after_a_restart_the_forecasts_are_spread_over_one_period(site):
    jobs, windows = started(site, 40)
    for each in windows[:-1]:
        site.report(each)
    site.db.commit()
    site.restart()
    assert len(renewed_by_step(site, jobs)) == 1
    site.now += 0.025 * LIMIT_S
    assert 17 <= len(renewed_by_step(site, jobs)) <= 23
    site.now += 0.025 * LIMIT_S
    step(site)
    assert all(read_at(site, jobs))


def test_the_reported_age_grows_while_no_step_is_taken(site):
    assert site.dispatcher.rounds.age_share(site.now) is None
    _, windows = started(site, 1)
    site.report(windows[0])
    step(site)
    assert site.dispatcher.rounds.age_share(site.now + 600) == pytest.approx(600 / LIMIT_S)
