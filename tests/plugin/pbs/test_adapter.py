"""What is particular to PBS. Tests that take `pbs` run on the fake and on a real server."""

import time

import pytest
from msgspec.structs import replace

from lastlap.core.errors import UnreachableError
from lastlap.plugin.hook.release import release_holds
from lastlap.plugin.scheduler import Marker, RejectedError
from tests.plugin.pbs.server import TOO_MANY

URGENT = ("-q", "urgent")
SOFT = "Resource_List.soft_walltime"
TARGETS = "Resource_List.preempt_targets"
EVERYONE = "queue=workq,queue=urgent"


def hold(kind, for_s=600):
    return Marker(hold=kind, until=round(time.time()) + for_s, reason="It's 50% sure, x=1.")


def tag(job_id):
    return f"Resource_List.lastlap_tag=j{job_id.partition('.')[0]}"


def test_an_extension_is_absolute_and_tells_the_owner_why(pbs):
    job_id = pbs.start("walltime=600")
    marker = Marker(requested_s=600, limit_s=661, reason="It's 50% sure, or so.")
    for _ in range(2):
        pbs.adapter.set_limit(pbs.job(job_id), 661, marker)
    record = pbs.record(job_id)
    assert record["Resource_List.walltime"] == "00:11:01"
    assert record["comment"].startswith("Job run at") and record["comment"].count("50% sure") == 1
    assert pbs.look(job_id)[1] == marker


def test_a_comment_with_quotes_survives_our_marker(pbs):
    job_id = pbs.start("walltime=600")
    pbs.run("qalter", "-W", "comment='see \"ticket\", a=b'", job_id)
    pbs.adapter.set_limit(pbs.job(job_id), 660, Marker(requested_s=600, limit_s=660))
    assert pbs.record(job_id)["comment"].startswith('see "ticket", a=b [lastlap/1')


def test_a_subjob_is_listed_but_never_altered(pbs):
    array = pbs.submit("walltime=600", options=("-J", "1-2"))
    subjob = array.replace("[]", "[1]")
    pbs.await_state(subjob, "R")
    job, parent = pbs.job(subjob), pbs.job(array)
    assert (job.state, job.array, parent.state, parent.eligible) == ("running", array, "pending", 0)
    with pytest.raises(RejectedError, match="array subjob"):
        pbs.adapter.set_limit(job, 660, Marker())
    assert pbs.programs.run("qalter", "-l", "walltime=660", subjob).status == 156


def test_an_owner_can_do_without_notices(pbs):
    quiet = pbs.submit("walltime=600", TOO_MANY, options=("-v", "LASTLAP_QUIET=1"))
    both = pbs.submit("walltime=600", TOO_MANY, options=("-v", "LASTLAP_FIRM=1,LASTLAP_QUIET=1"))
    assert [(job.quiet, job.firm) for job in map(pbs.job, (quiet, both))] == [(1, 0), (1, 1)]


def test_an_owner_can_make_the_limit_firm(pbs):
    firm = pbs.submit("walltime=600", TOO_MANY, options=("-v", "LASTLAP_FIRM=1"))
    other = pbs.submit("walltime=600", TOO_MANY, options=("-v", "NOT_LASTLAP_FIRM=1"))
    assert (pbs.job(firm).firm, pbs.job(other).firm) == (True, False)


def test_an_estimate_follows_the_job_from_waiting_to_running_and_is_released(pbs):
    pbs.qmgr("set server scheduling=false")
    job_id = pbs.submit("walltime=3600")
    pbs.adapter.estimate(pbs.job(job_id), 99.5, hold("estimate"))
    pbs.qmgr("set server scheduling=true")
    pbs.await_state(job_id, "R")
    job, marker = pbs.look(job_id)
    assert (job.estimate_s, marker.hold) == (100, "estimate")

    revised = hold("estimate", 900)
    pbs.adapter.estimate(job, 200, revised)
    job, marker = pbs.look(job_id)
    assert (job.estimate_s, marker.until) == (200, revised.until)
    pbs.adapter.release(job, marker)
    job, marker = pbs.look(job_id)
    assert (job.estimate_s, job.limit_s, marker) == (None, 3600, None)


@pytest.mark.parametrize("runtime_s", [0, 0.4, -1, 601, float("nan"), float("inf")])
def test_an_estimate_lies_between_one_second_and_the_walltime(fake_pbs, runtime_s):
    job_id = fake_pbs.start("walltime=600")
    with pytest.raises(RejectedError, match="between one second and the walltime"):
        fake_pbs.adapter.estimate(fake_pbs.job(job_id), runtime_s, hold("estimate"))
    assert SOFT not in fake_pbs.record(job_id)


def test_a_shrink_to_fit_job_gets_no_estimate(pbs):
    job_id = pbs.submit("min_walltime=60", "max_walltime=600", TOO_MANY)
    with pytest.raises(RejectedError, match="shrink-to-fit"):
        pbs.adapter.estimate(pbs.job(job_id), 30, hold("estimate"))
    assert pbs.programs.run("qalter", "-l", "soft_walltime=30", job_id).status == 76


def test_a_soft_walltime_that_an_administrator_set_is_kept(pbs):
    job_id = pbs.submit("walltime=600", TOO_MANY)
    pbs.adapter.estimate(pbs.job(job_id), 100, hold("estimate"))
    job, marker = pbs.look(job_id)
    pbs.run("qalter", "-l", "soft_walltime=300", job_id)
    with pytest.raises(RejectedError, match="someone else"):
        pbs.adapter.estimate(job, 120, hold("estimate"))
    pbs.adapter.release(job, marker)
    assert pbs.job(job_id).estimate_s == 300


def test_taking_back_an_extension_is_not_blocked_by_our_own_estimate(pbs):
    job_id = pbs.start("walltime=600")
    pbs.adapter.set_limit(pbs.job(job_id), 700, Marker(requested_s=600, limit_s=700))
    pbs.adapter.estimate(pbs.job(job_id), 650, hold("estimate"))
    assert pbs.programs.run("qalter", "-l", "walltime=610", job_id).status == 166
    pbs.adapter.set_limit(pbs.job(job_id), 610, Marker(requested_s=600, limit_s=610))
    job, marker = pbs.look(job_id)
    assert (job.limit_s, job.estimate_s, marker.hold, marker.requested_s) == (610, None, None, 600)


def test_asking_for_a_cycle_never_undoes_a_pause(pbs):
    job_id = pbs.submit("walltime=600", TOO_MANY)
    pbs.adapter.estimate(pbs.job(job_id), 100, hold("estimate"))
    pbs.qmgr("set server scheduling=false")
    pbs.adapter.flush()
    assert "scheduling = False" in pbs.qmgr("list sched")


def test_a_cycle_is_asked_for_once_and_only_after_a_change(fake_pbs):
    job = fake_pbs.job(fake_pbs.submit("walltime=600", TOO_MANY))
    before = fake_pbs.programs.cycles
    fake_pbs.adapter.flush()
    assert fake_pbs.programs.cycles == before
    fake_pbs.adapter.estimate(job, 100, hold("estimate"))
    fake_pbs.adapter.flush()
    fake_pbs.adapter.flush()
    assert fake_pbs.programs.cycles == before + 1


@pytest.mark.parametrize("victims", [0, 2])
def test_a_list_of_targets_is_cleared_only_once_it_has_lapsed(pbs, victims):
    running = [pbs.start("walltime=600") for _ in range(victims)]
    urgent = pbs.submit("walltime=600", TOO_MANY, options=URGENT)
    marker = hold("steer")
    pbs.adapter.steer(pbs.job(urgent), [pbs.job(each) for each in running], marker)
    assert pbs.record(urgent)[TARGETS] == (",".join(map(tag, running)) or "NONE")
    assert not list(release_holds(pbs.new_adapter(), marker.until - 1))
    released = list(release_holds(pbs.new_adapter(), marker.until))
    assert [(each.job, each.error) for each in released] == [(urgent, "")]
    assert pbs.record(urgent)[TARGETS] == EVERYONE
    assert "Resource_List.lastlap_hold" not in pbs.record(urgent)


def test_a_list_cannot_be_unset_and_one_that_names_every_queue_counts_as_none(pbs):
    urgent = pbs.submit("walltime=600", TOO_MANY, f"preempt_targets={EVERYONE}", options=URGENT)
    assert pbs.programs.run("qalter", "-l", "preempt_targets=", urgent).status == 166
    assert not pbs.job(urgent).particular
    pbs.adapter.steer(pbs.job(urgent), [], hold("steer"))
    assert pbs.record(urgent)[TARGETS] == "NONE"


def test_a_list_stays_marked_while_the_queues_cannot_be_read(fake_pbs):
    urgent = fake_pbs.submit("walltime=600", TOO_MANY, options=URGENT)
    fake_pbs.adapter.steer(fake_pbs.job(urgent), [], hold("steer"))
    fake_pbs.programs.queues = {}
    assert [each.error for each in release_holds(fake_pbs.adapter)] == [
        "the queues could not be read"
    ]
    assert fake_pbs.look(urgent)[1].hold == "steer"


def test_an_owners_own_targets_are_kept(pbs):
    urgent = pbs.submit("walltime=600", TOO_MANY, "preempt_targets=NONE", options=URGENT)
    assert pbs.job(urgent).particular
    with pytest.raises(RejectedError, match="someone else"):
        pbs.adapter.steer(pbs.job(urgent), [], hold("steer"))


def test_a_new_urgent_job_may_preempt_all_but_the_shielded(pbs):
    victim, spared = pbs.start("walltime=600"), pbs.start("walltime=600")
    shield = hold("shield")
    pbs.adapter.shield(pbs.job(spared), shield)
    pbs.adapter.flush()
    urgent = pbs.submit("walltime=600", TOO_MANY, options=URGENT)
    assert pbs.record(urgent)[TARGETS] == f"queue=urgent,{tag(victim)}"
    assert (pbs.look(urgent)[1].hold, pbs.look(urgent)[1].until) == ("steer", shield.until)
    assert TARGETS not in pbs.record(pbs.submit("walltime=600", TOO_MANY))

    pbs.run("qdel", spared)
    pbs.await_state(spared, "F")
    assert [each.job for each in release_holds(pbs.adapter, time.time())] == [urgent]
    assert pbs.record(urgent)[TARGETS] == EVERYONE
    assert TARGETS not in pbs.record(pbs.submit("walltime=600", TOO_MANY, options=URGENT))


def test_a_shield_and_the_estimate_under_it_are_released_together(pbs):
    job_id = pbs.start("walltime=600")
    pbs.adapter.estimate(pbs.job(job_id), 100, hold("estimate"))
    pbs.adapter.shield(pbs.job(job_id), hold("shield"))
    job, marker = pbs.look(job_id)
    assert (job.estimate_s, marker.hold) == (100, "shield")
    pbs.adapter.release(job, marker)
    assert pbs.look(job_id)[1] is None and SOFT not in pbs.record(job_id)


def test_a_job_without_a_tag_is_never_spared_by_accident(fake_pbs):
    old, new = fake_pbs.start("walltime=600"), fake_pbs.start("walltime=600")
    fake_pbs.adapter.shield(fake_pbs.job(new), hold("shield"))
    del fake_pbs.programs.jobs[old]["Resource_List.lastlap_tag"]
    with pytest.raises(RejectedError, match="no tag"):
        fake_pbs.adapter.shield(fake_pbs.job(new), hold("shield"))
    fake_pbs.adapter.flush()
    urgent = fake_pbs.submit("walltime=600", TOO_MANY, options=URGENT)
    assert fake_pbs.record(urgent)[TARGETS] == EVERYONE


def test_every_ending_is_seen_even_if_the_jobs_never_were(pbs):
    pbs.adapter.snapshot()
    array = pbs.submit("walltime=600", options=("-J", "1-2"))
    ids = [pbs.start("walltime=600") for _ in range(2)] + [array.replace("[]", "[2]")]
    pbs.await_state(ids[-1], "R")
    pbs.clear()
    ended = [job for job in pbs.adapter.snapshot().jobs if job.id in ids]
    assert [job.state for job in ended] == ["cancelled"] * 3
    assert all(job.start <= job.end for job in ended)


def test_a_suspended_job_is_not_changed_on_an_older_reading(pbs):
    job = pbs.job(pbs.start("walltime=600"))
    pbs.run("qsig", "-s", "suspend", job.id)
    pbs.await_state(job.id, "S")
    with pytest.raises(RejectedError, match="suspended now"):
        pbs.adapter.set_limit(job, 660, Marker())
    assert pbs.programs.run("qalter", "-l", "lastlap_hold=", job.id).status == 167


def test_a_limit_that_the_node_did_not_get_is_unconfirmed_and_sent_again(fake_pbs):
    fake, job_id = fake_pbs.programs, fake_pbs.start("walltime=600")
    marker = Marker(requested_s=600, limit_s=660)
    fake.mom_up = False
    with pytest.raises(UnreachableError):
        fake_pbs.adapter.set_limit(fake_pbs.job(job_id), 660, marker)
    job = fake_pbs.job(job_id)
    assert job.limit_s == 660 and job_id not in fake.in_force
    fake.server_up = False
    with pytest.raises(UnreachableError):
        fake_pbs.adapter.set_limit(job, 660, marker)
    fake.server_up = fake.mom_up = True
    fake_pbs.adapter.set_limit(job, 660, marker)
    assert fake.in_force[job_id] == 660


def test_a_dead_server_is_never_an_empty_queue(fake_pbs):
    fake_pbs.programs.server_up = False
    for ask in (fake_pbs.adapter.snapshot, fake_pbs.adapter.features):
        with pytest.raises(UnreachableError, match="cannot connect"):
            ask()


def test_a_cycle_costs_the_same_calls_however_long_the_queue(fake_pbs):
    for _ in range(30):
        fake_pbs.submit("walltime=600")
    before = fake_pbs.adapter.calls
    assert len(fake_pbs.adapter.snapshot().jobs) == 30
    assert fake_pbs.adapter.calls - before == 7


def test_without_history_a_finished_job_just_leaves(fake_pbs):
    job = fake_pbs.job(fake_pbs.start("walltime=600"))
    fake_pbs.programs.server["job_history_enable"] = "False"
    fake_pbs.programs.finish(job.id)
    assert not fake_pbs.adapter.snapshot().jobs
    assert "job_history_enable" in fake_pbs.adapter.features()["job history"]


def test_a_marker_from_another_release_leaves_the_job_alone(fake_pbs):
    job = fake_pbs.job(fake_pbs.submit("walltime=600", TOO_MANY))
    fake_pbs.run("qalter", "-l", "lastlap_hold=v2:new", job.id)
    assert "another release" in fake_pbs.job(job.id).fixed
    with pytest.raises(RejectedError, match="another release"):
        fake_pbs.adapter.estimate(replace(job, fixed=""), 100, hold("estimate"))
