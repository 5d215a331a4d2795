import re

from lastlap.core.profile_files import read_profile
from lastlap.core.wire.admin import AskExplanation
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


def follow(site, job, windows, near=True):
    for window in windows:
        site.report([window])
        site.forecast(job, near=near)


def verdict_counts(site, job):
    sources = site.ask(AskExplanation(job.id)).forecast.sources
    (says,) = (one.says for one in sources if one.source == "last phase")
    found = re.search(r"in (\d+) of its last (\d+) looks", says)
    return found and tuple(map(int, found.groups()))


def test_explain_tallies_the_verdicts_of_a_near_jobs_forecasts(site):
    job, windows = watched(site, 8)
    follow(site, job, windows)
    yes, of = verdict_counts(site, job)
    assert 0 < yes < of == site.dispatcher.forecasts.classified == 9


def test_windows_are_not_classified_until_a_forecast_needs_it(site):
    job, windows = watched(site, 8)
    site.report(windows)
    assert site.dispatcher.forecasts.classified == 1
    assert site.forecast(job, near=True).last_phase == "yes"
    assert verdict_counts(site, job) == (1, 2)


def test_a_far_job_has_a_verdict_and_no_tally(site):
    job, windows = watched(site, 8, near=False)
    follow(site, job, windows, near=False)
    assert site.dispatcher.forecasts.classified == 0
    assert verdict_counts(site, job) is None
    assert site.forecast(job).last_phase == "yes"


def test_the_tally_starts_anew_when_a_job_is_near_again(site):
    job, windows = watched(site, 8)
    follow(site, job, windows)
    site.now += 3600
    assert verdict_counts(site, job) is None
    site.forecast(job, near=True)
    assert verdict_counts(site, job) is None
