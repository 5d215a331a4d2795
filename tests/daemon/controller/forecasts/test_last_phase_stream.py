import re

import pytest

from lastlap.core.profile_files import read_profile
from lastlap.core.wire.admin import AskExplanation
from lastlap.daemon.controller.forecasts import last_phase_stream
from tests.daemon.controller.site import windows_of
from tests.shipped import CORPUS

XZ = read_profile(min(CORPUS.glob("xz-large-*")))


def watched(site, windows_left, near=True):
    """A job that has been asked about once, and the windows that it has yet to send."""
    job = site.new_job()
    site.show(job)
    windows = windows_of(XZ, job, job.start, 0.995)
    site.report(windows[:-windows_left])
    site.forecast(job, near=near)
    return job, windows[-windows_left:]


def follow(site, windows):
    for window in windows:
        site.report([window])
        site.dispatcher.last_phase.classify(site.now + last_phase_stream.GATHER_S)


def verdict_counts(site, job):
    sources = site.ask(AskExplanation(job.id)).forecast.sources
    (says,) = (one.says for one in sources if one.source == "last phase")
    found = re.search(r"in (\d+) of its last (\d+) looks", says)
    return found and tuple(map(int, found.groups()))


def test_each_window_of_a_near_job_is_classified_and_explain_shows_the_run(site):
    job, windows = watched(site, 8)
    follow(site, windows)
    yes, of = verdict_counts(site, job)
    assert 0 < yes < of == site.dispatcher.last_phase.classified == 8


def test_a_far_job_is_classified_only_on_demand(site):
    job, windows = watched(site, 8, near=False)
    follow(site, windows)
    assert site.dispatcher.last_phase.classified == 0
    assert verdict_counts(site, job) is None
    assert site.forecast(job).last_phase == "yes"


def test_a_forecast_that_is_behind_carries_the_newest_verdict(site):
    job, windows = watched(site, 8)
    attempt = site.dispatcher.attempts.get(job.attempt)
    assert site.dispatcher.forecasts.forecast(attempt, site.now).last_phase == "no"
    follow(site, windows)
    assert site.dispatcher.forecasts.forecast(attempt, site.now).last_phase == "yes"


def test_an_older_verdict_does_not_replace_a_forecasts(site):
    job, (first, *later, last) = watched(site, 8)
    follow(site, [first])
    site.report(later)
    assert site.forecast(job).last_phase == "yes"
    site.report([last])
    attempt = site.dispatcher.attempts.get(job.attempt)
    assert site.dispatcher.last_phase.verdicts[attempt][0] == b"\0"
    assert site.dispatcher.forecasts.forecast(attempt, site.now).last_phase == "yes"


def test_a_job_that_has_ended_no_longer_waits(site):
    job, windows = watched(site, 2)
    site.report(windows)
    site.end(job)
    site.dispatcher.last_phase.classify(site.now)
    assert site.dispatcher.last_phase.classified == 0


def test_the_run_starts_anew_when_a_job_is_near_again(site):
    job, windows = watched(site, 8)
    follow(site, windows)
    site.now += 3600
    assert verdict_counts(site, job) is None
    site.forecast(job, near=True)
    assert verdict_counts(site, job) is None


def test_an_applications_jobs_gather_into_one_batch(site):
    began = site.now
    _, (first, _) = watched(site, 2)
    site.now = began
    _, (second, _) = watched(site, 2)
    site.report([first])
    site.dispatcher.last_phase.classify(site.now)
    assert site.dispatcher.last_phase.classified == 0
    site.now += 0.5
    site.report([second])
    site.dispatcher.last_phase.classify(site.now + 0.3)
    assert site.dispatcher.last_phase.classified == 2


@pytest.mark.parametrize("calls", [1, 2, 3])
def test_with_too_many_near_jobs_each_call_is_bounded_and_they_take_turns(site, monkeypatch, calls):
    monkeypatch.setattr(last_phase_stream, "MOST_NODES_IN_BATCH", 2)
    began, started = site.now, []
    for _ in range(5):
        site.now = began
        started.append(watched(site, 2))
    for call in range(calls):
        if call < 2:
            site.report(windows[call] for _, windows in started)
        site.dispatcher.last_phase.classify(site.now + last_phase_stream.GATHER_S)
    counts = [len(verdicts) for verdicts, _ in site.dispatcher.last_phase.verdicts.values()]
    counts += [0] * (len(started) - len(counts))
    assert sum(counts) == 2 * calls
    assert max(counts) - min(counts) == 1
