import re

import pytest
from msgspec.structs import replace

from lastlap.core.decisions import Decision
from lastlap.core.overruns import CHECKS
from lastlap.core.wire.admin import SetPaused
from lastlap.core.wire.hook import AppendDecisions, CloseComments, CloseDecisions, Lease, Outcome
from lastlap.daemon.controller.notices.checks import NoticeChecks
from tests.daemon.controller.notices.conftest import ACT
from tests.daemon.controller.site import windows_of
from tests.gpus.made_up import with_gpus
from tests.gpus.stand_in import IDLE, STUCK_COLLECTIVE, TRAINING
from tests.paced import paced

LONG = paced(1200)
TOLD = 'comment = true\ncommand = ["true"]\n'


def kinds(site):
    return [notice.kind for notice in site.notices()]


def extend(site, job, after_s, error="", cause="forecast"):
    site.comments()
    grant = Decision(
        time=site.now, job=job.id, attempt=job.attempt, action="extend", reason="", pending=True
    )
    grant = replace(grant, before_s=job.limit_s, after_s=after_s, cause=cause)
    (entry,) = site.ask(AppendDecisions(holder="hook", decisions=(grant,))).decisions
    site.ask(CloseDecisions(holder="hook", outcomes=(Outcome(entry.serial, error),)))


def test_a_job_that_needs_three_times_its_limit_is_warned_early_and_once(site):
    site.configure(TOLD)
    job = site.run(LONG, 0.3, limit_s=400.0)
    site.restart()
    site.tick()
    (notice,) = site.notices()
    assert (notice.kind, notice.job) == ("overrun", job.id)
    assert notice.time - job.start < 200 and 1200 <= notice.suggested_limit_s <= 1800
    assert site.waiting() == ["command", "comment"]


def test_a_job_with_time_enough_gets_no_notice_and_few_checks(site, monkeypatch):
    site.configure(TOLD)
    checked, check = [], NoticeChecks.check
    monkeypatch.setattr(NoticeChecks, "check", lambda *a: (checked.append(a), check(*a)))
    site.end(site.run(LONG, 1.0, limit_s=1400.0))
    assert site.notices() == [] and len(checked) == len(CHECKS)


@pytest.mark.parametrize(("cap", "early"), [("0", True), ("200%", False)])
def test_the_warning_waits_for_an_extension_that_would_be_enough(site, cap, early):
    site.configure(TOLD, f'{ACT}max_extension = "{cap}"')
    job = site.run(LONG, 0.4, limit_s=700.0)
    (notice,) = site.notices()
    assert (notice.time - job.start < 350) == early


@pytest.mark.parametrize(("most", "offered"), [("0", False), ("1h", True)])
def test_the_warning_points_to_ask_only_where_the_site_allows_it(site, most, offered):
    site.configure(TOLD, f'{ACT}max_request = "{most}"')
    site.run(LONG, 0.15, limit_s=400.0)
    assert ("lastlap ask" in site.notices()[0].text) == offered


def test_a_job_that_fits_its_limit_but_not_its_stated_signal_is_warned(site):
    site.configure(TOLD)
    site.run(LONG, 0.55, limit_s=1400.0, signal_s=700.0)
    (notice,) = site.notices()
    assert "its warning signal comes" in notice.text and notice.suggested_limit_s >= 1900


def test_old_readings_give_no_warning(site):
    site.configure(TOLD)
    site.run(LONG, 0.1, limit_s=700.0)
    site.tick(200)
    assert site.notices() == []


@pytest.mark.parametrize("spins", [False, True])
def test_a_job_that_hangs_is_told_so_and_not_to_ask_for_more_time(site, spins):
    site.configure(TOLD + 'hung_after = "2m"')
    site.run(paced(1200, hangs_at=0.2, spins=spins), 0.95, limit_s=1500.0)
    assert kinds(site) == ["hung"]


@pytest.mark.parametrize(
    ("late", "hangs_at", "kind", "words"),
    [
        (STUCK_COLLECTIVE, 0.2, "hung", "stuck collective"),
        (IDLE, None, "idle-gpus", "GPUs have been idle for"),
    ],
)
def test_an_owner_is_told_of_gpus_that_hang_or_idle(site, late, hangs_at, kind, words):
    site.configure(TOLD)
    profile = paced(1200, hangs_at=hangs_at, spins=True)
    profile = with_gpus(profile, lambda share: [TRAINING if share < 0.2 else late])
    site.run(profile, 0.8, limit_s=1500.0, gpus=1)
    assert kinds(site) == [kind] and words in site.notices()[0].text


def test_gpus_that_wait_while_a_job_starts_up_bring_no_notice(site):
    site.configure(TOLD)
    profile = with_gpus(paced(1200), lambda share: [IDLE if share < 0.28 else TRAINING])
    site.run(profile, 0.8, limit_s=1500.0, gpus=1)
    assert site.notices() == []


def test_a_short_rest_is_no_hang(site):
    site.configure(TOLD)
    site.run(paced(1200, hangs_at=0.2), 0.5, limit_s=3600.0)
    assert site.notices() == []


def test_a_timeout_says_how_far_the_job_had_come(site):
    site.configure(TOLD)
    site.end(site.run(LONG, 0.5, limit_s=600.0), "timeout")
    warning, timeout = site.notices()
    assert (warning.kind, timeout.kind) == ("overrun", "timeout")
    assert re.search(r"after 10m, about (4[5-9]|5[0-5])% of the way.* --time=00:2", timeout.text)


def test_a_chain_is_left_in_peace_once_it_is_known_as_one(site):
    site.configure(TOLD)
    jobs = []
    for _ in range(4):
        jobs.append(site.run(LONG, 0.5, limit_s=600.0, name="chain", submit=site.now))
        site.end(jobs[-1], "timeout")
    assert {notice.job for notice in site.notices()} == {job.id for job in jobs[:2]}


def test_only_the_first_extension_that_took_effect_is_told(site):
    site.configure(TOLD)
    job = site.run(LONG, 0.05, limit_s=3600.0)
    extend(site, job, 3700.0, error="denied")
    extend(site, job, 3900.0)
    extend(site, job, 4200.0)
    assert [notice.text for notice in site.notices()] == ["Its limit was raised from 1h to 1h5m."]


@pytest.mark.parametrize("cause", ["early", "checkpoint"])
def test_an_owner_is_told_when_the_time_may_be_given_back(site, cause):
    site.configure(TOLD)
    extend(site, site.run(LONG, 0.05, limit_s=3600.0), 3900.0, cause=cause)
    assert "may be taken back" in site.notices()[0].text


@pytest.mark.parametrize(
    ("notices", "rest", "fields", "sent"),
    [
        ("", "", {}, False),
        ("in_observe = true", "", {}, True),
        ("", '[[rules]]\nuser = "ann"\nextend = "act"', {}, True),
        ("", f'{ACT}[[rules]]\nuser = "ann"\nextend = "observe"', {}, False),
        ("in_observe = true", f"{ACT}[[rules]]\nnever = true", {}, False),
        ('skip = ["overrun"]', ACT, {}, False),
        ("", ACT, {"quiet": True}, False),
    ],
)
def test_a_notice_is_recorded_even_where_it_is_not_sent(site, notices, rest, fields, sent):
    site.configure(TOLD + notices, rest)
    site.run(LONG, 0.15, limit_s=400.0, **fields)
    assert (kinds(site), bool(site.waiting())) == (["overrun"], sent)


def test_nothing_is_sent_during_a_pause(site):
    site.configure(TOLD)
    site.ask(SetPaused(paused=True, by="root"))
    site.run(LONG, 0.15, limit_s=400.0)
    assert (kinds(site), site.waiting()) == (["overrun"], [])


def test_one_user_gets_only_so_many_messages_in_an_hour(site):
    site.configure(TOLD + "per_hour = 2")
    site.run(LONG, 0.15, limit_s=400.0, count=3)
    assert site.waiting() == ["command"] * 2 + ["comment"] * 3
    site.tick(3700)
    site.run(LONG, 0.15, limit_s=400.0)
    assert site.waiting().count("command") == 3


def test_checks_that_fell_due_before_a_restart_come_with_the_renewals(site):
    site.configure(TOLD)
    jobs = [site.new_job(limit_s=400.0, requested_s=400.0, name=name) for name in "abcdefgh"]
    site.show(*jobs)
    for windows in zip(*(windows_of(LONG, job, job.start, 0.11) for job in jobs), strict=True):
        site.report(windows)
    site.db.commit()
    site.restart()
    site.tick()
    assert len(site.notices()) == 1
    for _ in jobs:
        site.tick(1)
    assert {notice.job for notice in site.notices()} == {job.id for job in jobs}


@pytest.mark.parametrize("early", [True, False])
def test_the_hook_is_told_once_of_a_job_that_may_overrun(site, early):
    site.configure(rest=f"extend.early = {str(early).lower()}")
    site.run(LONG, 0.2, limit_s=7200.0)
    short = site.run(LONG, 0.2, limit_s=600.0)
    lease = Lease(holder="hook", for_s=60)
    assert site.ask(lease).overrunning == ((short.raw_id,) if early else ())
    assert site.ask(lease).overrunning == ()


def test_an_array_gets_one_digest_though_the_controller_restarts(site):
    site.configure(TOLD)
    tasks = site.run(LONG, 0.1, limit_s=400.0, count=3, array="90")
    site.restart()
    site.tick(45)
    for task in tasks:
        site.end(task, "timeout")
    site.tick(45)
    (digest,) = (notice for notice in site.notices() if notice.kind == "digest")
    assert digest.job == "90" and "true of 3 tasks" in digest.text and "--time=" in digest.text
    assert site.waiting().count("command") == 1


def test_a_digest_of_extensions_waits_for_the_end_of_the_array(site):
    site.configure(TOLD)
    task = site.run(LONG, 0.05, limit_s=3600.0, array="90")
    extend(site, task, 3900.0)
    site.tick(700)
    assert kinds(site) == ["extended"]
    site.end(task)
    site.tick()
    assert kinds(site) == ["extended", "digest"]


def test_the_hook_is_offered_the_latest_comment_until_it_closes_it(site):
    site.configure(TOLD)
    job = site.run(LONG, 0.15, limit_s=400.0)
    extend(site, job, 500.0)
    site.tick(60)
    (comment,) = site.comments()
    assert "raised" in comment.text and comment.attempt == job.attempt
    site.tick(60)
    assert site.comments() == (comment,)
    site.ask(CloseComments((comment.serial,)))
    site.tick(60)
    assert site.comments() == ()
