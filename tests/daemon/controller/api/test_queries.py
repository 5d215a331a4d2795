from contextlib import closing
from typing import get_args

from lastlap.core.wire import admin, hook
from lastlap.daemon.controller import dispatch
from tests.daemon.controller.site import Site, windows_of
from tests.paced import paced, with_channel

OVERSTATED = with_channel(paced(60, sized=False), "progress", lambda share: min(2 * share, 0.99))


def queries(job):
    return [
        admin.AskJobs(ended_within_s=3600),
        admin.AskExplanation(job.id),
        admin.AskDecisions(id=job.id),
        admin.AskStatus(),
        admin.AskNodes(),
        admin.AskModels(),
        admin.AskBudgets(3600),
        admin.AskEndings(since=0, until=2e9),
    ]


def budget_questions(job):
    return [
        hook.AskSpent(payer="user", names=(job.user,), window_s=3600),
        hook.AskUsage(payer="user", names=(job.user,), window_s=3600),
        hook.AskTrials(user=job.user, apps=("packer",)),
        hook.AskLedger(raw_ids=(job.raw_id,)),
    ]


def history(folder, *askers):
    """All that the hook was told and that was stored, with these questions after each window."""
    with closing(Site(folder)) as site:
        told = []
        # The hook asks about the last job alone, which is too few to lose a source its trust.
        for hook_asks_at in ((), (), (), (7, 11, 17)):
            job = site.new_job(limit_s=57.0, requested_s=57.0)
            site.show(job)
            for number, window in enumerate(windows_of(OVERSTATED, job, job.start, 0.95), 1):
                site.report([window])
                for questions in askers:
                    for question in questions(job):
                        site.ask(question)
                if number in hook_asks_at:
                    told.append(site.forecast(job))
            site.end(job, "timeout")
        assert any(forecast.quantiles_s for forecast in told)
        return told, site.ask(admin.AskModels()).sources, list(site.db.iterdump())


def test_queries_change_neither_the_hooks_forecasts_nor_trust_nor_the_database(tmp_path):
    assert history(tmp_path / "asked", queries) == history(tmp_path / "alone")


def test_the_hooks_budget_questions_write_nothing(tmp_path):
    assert history(tmp_path / "asked", budget_questions) == history(tmp_path / "alone")


def test_every_request_but_an_order_is_a_query_that_is_checked_here(site):
    requests = {*get_args(admin.AdminRequest)} - {*get_args(admin.Signed)}
    assert requests == dispatch.QUERIES.keys() == {*map(type, queries(site.new_job()))}


def test_the_hook_is_not_given_a_forecast_that_was_made_for_a_query(site):
    job = site.start(paced(60, reads_until=0.01), 0.75)
    assert site.ask(admin.AskExplanation(job.id)).forecast.quantiles_s == ()
    site.teach(*(paced(length_s, reads_until=0.01) for length_s in (10, 15, 20)))
    told = site.forecast(job)
    assert told.quantiles_s
    assert site.ask(admin.AskExplanation(job.id)).forecast == told


def test_a_listing_forecasts_a_job_once_for_each_window(site, monkeypatch):
    job = site.start(OVERSTATED, 0.3)
    (row,) = site.ask(admin.AskJobs()).jobs
    assert row.remaining_s
    with monkeypatch.context() as patch:
        patch.delattr("lastlap.daemon.controller.forecasts.cache.evidence_of")
        assert site.ask(admin.AskJobs()).jobs == (row,)
    site.report(windows_of(OVERSTATED, job, job.start, 0.4))
    assert site.ask(admin.AskJobs()).jobs[0].remaining_s < row.remaining_s


def test_nothing_is_cached_for_a_job_that_has_ended(site):
    job = site.start(OVERSTATED, 0.3)
    attempt = site.dispatcher.attempts.get(job.attempt)
    site.forecast(job)
    site.report(windows_of(OVERSTATED, job, job.start, 0.4))
    site.ask(admin.AskJobs())
    site.end(job)
    assert site.dispatcher.forecasts.log(attempt, preview=True).latest() is None


def test_a_later_page_is_empty_if_the_queue_has_emptied_meanwhile(site):
    assert site.ask(admin.AskJobs(after=1)).jobs == ()
