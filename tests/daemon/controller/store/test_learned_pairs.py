"""Pairs go from a job's last window, through the database, to the node of the next job."""

import pytest
from msgspec.structs import replace

from lastlap.core.beliefs import Belief
from lastlap.core.learned_pairs import LearnedPairs, PairEvidence, RunPairs, SlotPair
from lastlap.core.wire.admin import AskExplanation
from lastlap.daemon.controller.store import learned_pairs
from tests.daemon.controller.site import windows_of
from tests.paced import paced

RUN = paced(10)
HELD = PairEvidence(SlotPair(1, 2), held=1, digests=(7,))
MISLED = PairEvidence(HELD.pair, misled=1)


def run(site, evidence, state="completed", nodes=("n1",), restart=False):
    job = site.new_job(nodes=nodes)
    site.show(job)
    *windows, last = windows_of(RUN, job, job.start)
    for node in nodes:
        site.report([*windows, replace(last, pairs=LearnedPairs((evidence,)))], node)
    if restart:
        site.db.commit()
        site.restart()
    site.end(job, state)


def sent(site, user="ann", **fields):
    job = site.new_job(user=user, nodes=("n7",))
    site.show(job)
    site.report([replace(windows_of(RUN, job, job.start)[0], wants_pairs=True, **fields)], "n7")
    return site.told.pop().pairs.pairs


def test_pairs_outlast_restarts_and_serve_only_that_user_program_and_key(site):
    run(site, HELD, nodes=("n1", "n2"), restart=True)
    site.restart()
    assert sent(site) == (HELD,)
    assert sent(site, user="bob") == sent(site, app="other") == sent(site, pairs_key_id=5) == ()


def test_a_node_that_does_not_ask_is_sent_nothing(site):
    run(site, HELD)
    site.start(RUN, 0.5)
    assert site.told == []


@pytest.mark.parametrize("state", ["timeout", "failed", "cancelled"])
def test_another_ending_can_only_show_that_a_pair_misleads(site, state):
    run(site, HELD, state)
    assert sent(site) == ()
    run(site, HELD)
    run(site, MISLED, state)
    assert [(each.held, each.misled, each.rank[0]) for each in sent(site)] == [(1, 1, False)]


def test_the_store_is_bounded_and_pruned(site, monkeypatch):
    monkeypatch.setattr(learned_pairs, "PROGRAMS_PER_USER", 2)
    store = site.dispatcher.learned_pairs
    for moment, app in enumerate("abc"):
        store.learn("ann", RunPairs(app, 0, LearnedPairs((HELD,))), True, moment * 86400)
    assert [app for app in "abc" if store.known("ann", app, 0).pairs] == ["b", "c"]
    store.prune(401.5 * 86400)
    assert [app for app in "abc" if store.known("ann", app, 0).pairs] == ["c"]


def test_nodes_without_the_log_do_not_erase_the_belief(site):
    job = site.new_job(nodes=("n1", "n2"))
    site.show(job)
    window, belief = windows_of(RUN, job, job.start)[0], Belief(0.5, 1, 2, "reader", "a log")
    site.report([replace(window, belief=belief, buffered=True)], "n1")
    site.report([window], "n2")
    assert site.dispatcher.attempts.get(job.attempt).belief == belief
    assert site.ask(AskExplanation(job.id)).buffered


def explained(site, **fields):
    job = site.new_job()
    site.show(job)
    site.report([replace(windows_of(RUN, job, job.start)[0], **fields)], "n1")
    return site.ask(AskExplanation(job.id)).forecast


@pytest.mark.parametrize(
    ("unread_by", "says"), [("", "was seen"), ("site", "does not read"), ("owner", "opted out")]
)
def test_explain_says_why_it_has_no_progress(site, unread_by, says):
    sources = explained(site, unread_by=unread_by).sources
    assert says in next(each.says for each in sources if each.source == "progress")


@pytest.mark.parametrize("traps", [False, True])
def test_a_forecast_tells_whether_the_job_waits_for_a_warning(site, traps):
    assert explained(site, traps_warning=traps).traps_warning == traps
