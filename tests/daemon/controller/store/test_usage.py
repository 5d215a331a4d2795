import pytest
from msgspec.structs import replace

from lastlap.core.decisions import Decision
from lastlap.core.wire import admin, hook
from tests.daemon.controller.store.test_database import upgraded

HOUR = 3600


def usage(site, payer="user", name="ann", window_s=24 * HOUR, billing=False):
    ask = hook.AskUsage(payer=payer, names=(name,), window_s=window_s, billing=billing)
    return site.ask(ask).amounts[name]


def test_use_counts_running_and_ended_jobs_once_and_for_one_window(site):
    job = site.new_job(cores=4, billing=10, account="physics", array="7")
    site.show(job)
    site.now += 100
    assert (usage(site), usage(site, billing=True), usage(site, name="bob")) == (400, 1000, 0)
    site.end(job)
    site.db.commit()
    site.restart()
    assert usage(site) == usage(site, "account", "physics") == usage(site, "array", "7") == 400
    (row,) = site.ask(admin.AskBudgets(24 * HOUR, True, {"user": "ann"})).drawn
    assert (row.name, row.core_s, row.usage_core_s) == ("ann", 0, 1000)
    site.now += 26 * HOUR
    assert usage(site) == 0


def test_an_older_databases_ended_jobs_count_as_use(site):
    upgraded(site)
    ended = [record.job for record in site.dispatcher.archive.closed_between(0, 1e12, 100)]
    user = ended[0].user
    used_core_s = sum(job.cores * job.elapsed_s for job in ended if job.user == user)
    assert used_core_s > 0
    ask = hook.AskUsage(payer="user", names=(user,), window_s=1, billing=True, gpus_counted=True)
    assert site.dispatcher.usage.ended(ask, 0).amounts == {user: pytest.approx(used_core_s)}


def test_counted_gpus_are_use_of_their_own_and_leave_the_billed_use(site):
    job = site.new_job(cores=4, gpus=2, billing=100)
    site.show(job)
    site.now += 10
    for step in (lambda job: None, site.end):
        step(job)
        for counted, core_s in ((True, 40), (False, 1000)):
            (row,) = site.ask(admin.AskBudgets(HOUR, True, {"user": "ann"}, counted)).drawn
            assert (row.usage_core_s, row.usage_gpu_s) == (core_s, 20)


@pytest.mark.parametrize(
    ("state", "ran_s", "observed", "charged_s"),
    [
        ("completed", 3000, False, 0),
        ("completed", 3700, False, 100),
        ("timeout", 3900, False, 300),
        ("timeout", 9000, False, 600),
        (None, 3000, False, 300),
        ("completed", 3000, True, 0),
        ("timeout", 3600, True, 600),
    ],
)
def test_what_an_attempt_did_not_run_goes_back_to_the_budgets(
    site, state, ran_s, observed, charged_s
):
    job = site.new_job(cores=2)
    site.show(job)
    names = {"time": site.now, "job": job.id, "attempt": job.attempt, "user": "ann", "reason": ""}
    limits = {"requested_s": 3600, "before_s": 3600, "after_s": 3900, "paid_s": 4200}
    grant = Decision(action="extend", core_s=1200, rate=2, **names, **limits)
    grant = replace(grant, applied=not observed, observed=observed)
    shield = Decision(action="shield", core_s=7, applied=True, **names)
    site.ask(hook.Lease(holder="h", for_s=60))
    site.ask(hook.AppendDecisions(holder="h", decisions=(grant, shield)))
    site.now += ran_s
    if state:
        site.end(job, state)
    else:
        site.show(gone=(job.attempt,))
        site.dispatcher.close_ended(site.now + 60)
    assert site.dispatcher.journal.spent("user", 0, observed=True) == {"ann": 2 * charged_s + 7}
