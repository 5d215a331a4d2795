"""What an owner may see and ask, and what it may cost the controller."""

import time
from itertools import count

import pytest
from msgspec.structs import replace

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.decisions import ACTIONS, Decision
from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.core.wire import owner
from lastlap.core.wire.codec import Refusal
from lastlap.daemon.controller.api import owner_listings, owner_requests
from lastlap.daemon.controller.api.owner_access import own_decision
from tests.paced import paced


@pytest.fixture
def site(site):
    site.dispatcher.config = replace(site.config, extend=ExtendConfig(max_request=Cap("1h")))
    return site


def ask(site, request, user="ann", uid=1000, node=None):
    return site.ask(owner.Vouched(uid=uid, user=user, node=node, request=request))


def refusal(site, request, **who):
    with pytest.raises(LastlapError) as refused:
        ask(site, request, **who)
    return str(refused.value)


def about(job_id):
    return (
        owner.AskOwnJobs(id=job_id),
        owner.AskOwnExplanation(job_id),
        owner.AskTime(id=job_id, extra_s=60),
        owner.AskTimeOutcome(job_id, 1),
    )


@pytest.mark.parametrize(
    "who",
    [
        {"user": "bob", "uid": 1001},
        {"uid": 1001},
        {"user": "bob"},
        {"user": "root", "uid": 0},
        {"node": "n2"},
    ],
)
def test_another_users_job_looks_like_one_that_does_not_exist(site, who):
    ended, running = site.new_job(), site.new_job()
    before = [refusal(site, each, **who) for job in (ended, running) for each in about(job.id)]
    site.show(ended, running)
    site.end(ended)
    assert len(ask(site, owner.AskOwnJobs()).jobs) == 2
    after = [refusal(site, each, **who) for job in (ended, running) for each in about(job.id)]
    assert after == before
    listed = ask(site, owner.AskOwnJobs(), **who)
    assert (listed.jobs, listed.left_out, site.dispatcher.journal.orders()) == ((), 0, [])


def test_a_compute_node_tells_only_of_its_own_jobs(site):
    here, there = site.new_job(nodes=("n1.example", "n3")), site.new_job(nodes=("n2",))
    site.show(here, there, site.new_job(state="pending", start=None, nodes=()))
    assert [job.id for job in ask(site, owner.AskOwnJobs(), node="n1").jobs] == [here.id]
    assert len(ask(site, owner.AskOwnJobs()).jobs) == 3


def test_a_pbs_job_is_known_by_its_owners_name_and_its_short_id(site):
    site.show(site.new_job(id="17.server", raw_id="17.server", uid=None))
    assert ask(site, owner.AskOwnExplanation("17")).job.id == "17.server"
    assert "knows no job" in refusal(site, owner.AskOwnExplanation("17"), user="bob")


def test_a_recycled_id_shows_each_user_their_own_job(site):
    old = site.new_job(name="hers")
    site.show(old)
    site.end(old)
    site.show(site.new_job(id=old.id, raw_id=old.id, name="his", user="bob", uid=1001))
    assert ask(site, owner.AskOwnExplanation(old.id)).job.name == "hers"
    assert ask(site, owner.AskOwnExplanation(old.id), "bob", 1001).job.name == "his"


@pytest.mark.parametrize("action", ACTIONS)
def test_no_kind_of_decision_names_another_job(action):
    reason = "It gets no more time, as job 99_1 is planned to start on its nodes now."
    if ACTIONS[action].feature in ("preempt", "backfill"):
        reason = "It makes room for 99_1."
    decision = Decision(time=0, job="7", attempt="7@1", action=action, reason=reason)
    assert "99" not in own_decision(decision).reason


def test_looking_changes_nothing_that_is_stored_or_that_the_hook_is_told(site):
    job = site.start(paced(60), 0.5)
    before = list(site.db.iterdump())
    for request in (owner.AskOwnJobs(), *about(job.id)[:2]):
        ask(site, request)
    attempt = site.dispatcher.attempts.get(job.attempt)
    assert list(site.db.iterdump()) == before and site.dispatcher.forecasts.is_outdated(attempt)


def test_old_readings_give_no_forecast(site):
    site.teach(*map(paced, (40, 50, 70)))
    site.start(paced(60), 0.5)
    assert ask(site, owner.AskOwnJobs()).jobs[0].remaining_s
    site.now += 200
    row = ask(site, owner.AskOwnJobs()).jobs[0]
    assert row.remaining_s is row.warning is None and "old" in row.doubt


def test_one_user_on_many_hosts_is_held_to_one_rate(site):
    nodes = (f"n{number}" for number in range(owner.REQUEST_BURST + 1))
    *served, last = (ask(site, owner.AskOwnJobs(), node=node) for node in nodes)
    assert {*map(type, served)} == {owner.OwnJobs} and last == Refusal(owner.TOO_OFTEN)
    assert isinstance(ask(site, owner.AskOwnJobs(), "bob", 1001), owner.OwnJobs)
    site.now += 1
    assert isinstance(ask(site, owner.AskOwnJobs()), owner.OwnJobs)


def test_requests_for_time_have_their_limits(site, monkeypatch):
    jobs = [site.new_job() for _ in range(owner_requests.MOST_OPEN + 1)]
    site.show(*jobs, his := site.new_job(user="bob", uid=1001))
    *allowed, last = (owner.AskTime(id=job.id, extra_s=60, waits=True) for job in jobs)
    assert {ask(site, request).outcome for request in allowed} == {"open"}
    assert "has not been answered yet" in refusal(site, allowed[0])
    assert "20 requests for time open" in refusal(site, last)
    monkeypatch.setattr(owner_requests, "MOST_WAITING", len(allowed))
    request = owner.AskTime(id=his.id, extra_s=60)
    assert "without --wait" in refusal(site, replace(request, waits=True), user="bob", uid=1001)
    site.now += 1000
    assert "not heard from the scheduler" in refusal(site, request, user="bob", uid=1001)
    site.show()
    assert ask(site, request, "bob", 1001).outcome == "open"


def test_watchers_share_a_fixed_part_of_a_core_and_each_row_has_its_turn(site, monkeypatch):
    """By a clock on which each row takes 2 ms."""
    users, made = [f"user{number}" for number in range(20)], count()
    site.show(*(site.new_job(user=user) for user in users for _ in range(30)))
    cpu = {"s": 0.0}

    def make(attempt, newest):
        cpu["s"] += 0.002
        return owner_listings.bare_row(attempt.job, next(made), "newest" * newest)

    monkeypatch.setattr(time, "thread_time", lambda: cpu["s"])
    listings, attempts = site.dispatcher.owner_listings, site.dispatcher.attempts
    for now in range(0, 600, 5):
        rows = [listings.rows(user, [*attempts.of_user(user)], make, now) for user in users]
    assert cpu["s"] / 600 == pytest.approx(owner_listings.CPU_SHARE, rel=0.1)
    assert {row.app for listed in rows for row in listed} == {"newest"}
