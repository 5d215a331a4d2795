"""What every scheduler adapter must do.

A test class inherits `SchedulerContract` and provides two fixtures. `scheduler` is the adapter.
`site` acts behind its back, as users and administrators do:

    site.submit(limit_s, name="job", held=False) -> id    a job that runs until it is ended
    site.set_limit(id, limit_s), site.requeue(id), site.suspend(id), site.cancel(id)
    site.shown(id)        what the scheduler's own command prints about a job
    site.outage()         a context in which the scheduler cannot be reached
    site.odd_names        the nastiest job names that it accepts
"""

import time

import pytest

from lastlap.core.errors import LastlapError
from lastlap.core.jobs import ENDED
from lastlap.plugin.hook.release import release_holds
from lastlap.plugin.policy.job_record import job_record
from lastlap.plugin.scheduler import Marker, RejectedError
from tests.plugin.stage import wait_for

RAISED = Marker(requested_s=600, limit_s=720, reason="It needs about 2m more.")


def seen(scheduler, job_id, *states):
    """The job as the adapter lists it, once it is in one of those states."""

    def listed():
        jobs = scheduler.snapshot().jobs
        return next((j for j in jobs if j.id == job_id and j.state in (states or [j.state])), None)

    return wait_for(listed, pause_s=0.2)


def marker_of(scheduler, job):
    return scheduler.snapshot().markers.get(job.raw_id)


class SchedulerContract:
    def test_lists_running_and_waiting_jobs(self, scheduler, site):
        running, waiting = site.submit(600, "solver"), site.submit(1200, held=True)
        job = seen(scheduler, running, "running")
        assert (job.name, job.limit_s, job.restarts, len(job.nodes)) == ("solver", 600, 0, 1)
        assert job.user
        assert abs(job.start + job.elapsed_s - time.time()) < 150
        job = seen(scheduler, waiting, "pending")
        assert (job.limit_s, job.start, job.elapsed_s, job.nodes) == (1200, None, 0, ())
        assert not job.eligible
        snapshot = scheduler.snapshot()
        assert snapshot.unreadable == 0
        assert snapshot.reservations is not None
        assert all(node.cores >= node.free >= 0 for node in snapshot.nodes.values())

    def test_odd_names_hide_no_job(self, scheduler, site):
        ids = {site.submit(600, name, held=True): name for name in site.odd_names}
        snapshot = scheduler.snapshot()
        assert {job.id: job.name for job in snapshot.jobs if job.id in ids} == ids
        assert snapshot.unreadable == 0

    def test_a_limit_is_absolute_and_touches_one_job(self, scheduler, site):
        first, second = site.submit(600), site.submit(600)
        job = seen(scheduler, first, "running")
        scheduler.set_limit(job, 720, RAISED)
        scheduler.set_limit(job, 720, RAISED)
        assert seen(scheduler, first).limit_s == 720
        assert seen(scheduler, first).attempt == job.attempt
        assert seen(scheduler, second).limit_s == 600

    def test_the_owners_request_can_be_read_from_the_job(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        scheduler.set_limit(job, 720, RAISED)
        raised = seen(scheduler, job.id)
        assert job_record(raised, marker_of(scheduler, job), ()).requested_s == 600

    def test_a_notice_and_the_marker_leave_each_other_whole(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        scheduler.leave_notice(job, "It seems to have hung.")
        assert (seen(scheduler, job.id).limit_s, marker_of(scheduler, job)) == (600, None)
        scheduler.set_limit(job, 720, RAISED)
        assert "[lastlap: It seems to have hung.]" in site.shown(job.id)
        scheduler.leave_notice(seen(scheduler, job.id), "It needs 3h: --time=03:00:00.")
        assert "[lastlap: It needs 3h: --time=03:00:00.]" in site.shown(job.id)
        assert "hung" not in site.shown(job.id) and marker_of(scheduler, job) == RAISED

    def test_an_administrators_change_is_not_overwritten(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        site.set_limit(job.id, 900)
        with pytest.raises(RejectedError):
            scheduler.set_limit(job, 720, RAISED)
        assert seen(scheduler, job.id).limit_s == 900

    def test_a_requeue_makes_another_attempt(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        site.requeue(job.id)
        wait_for(lambda: seen(scheduler, job.id).restarts == 1)
        with pytest.raises(RejectedError):
            scheduler.set_limit(job, 720, RAISED)
        assert seen(scheduler, job.id).limit_s == 600

    def test_an_ended_job_is_listed_and_cannot_be_changed(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        site.cancel(job.id)
        ended = seen(scheduler, job.id, *ENDED)
        assert (ended.state, ended.attempt) == ("cancelled", job.attempt)
        assert ended.end >= ended.start
        with pytest.raises(RejectedError):
            scheduler.set_limit(job, 720, RAISED)

    def test_a_suspended_job_stays_the_same_attempt(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        site.suspend(job.id)
        assert seen(scheduler, job.id, "suspended").attempt == job.attempt

    def test_an_outage_is_not_an_empty_queue(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        with site.outage():
            with pytest.raises(LastlapError):
                scheduler.snapshot()
            with pytest.raises(LastlapError):
                scheduler.set_limit(job, 720, RAISED)
        assert seen(scheduler, job.id, "running").limit_s == 600

    def test_cancelling_ends_one_job(self, scheduler, site):
        if "cancel" not in scheduler.snapshot().abilities:
            pytest.skip("this scheduler has no grace of its own to cancel within")
        first, second = site.submit(600), site.submit(600)
        scheduler.cancel(seen(scheduler, first, "running"), Marker(reason="It is far from done."))
        assert seen(scheduler, first, *ENDED).state == "cancelled"
        assert seen(scheduler, second, "running")

    def test_an_estimate_leaves_the_limit_alone_and_expires(self, scheduler, site):
        if "estimate" not in scheduler.snapshot().abilities:
            pytest.skip("this scheduler takes no estimates")
        job = seen(scheduler, site.submit(600, held=True), "pending")
        until = round(time.time()) + 1000
        scheduler.estimate(job, 120, Marker(hold="estimate", until=until))
        assert list(release_holds(scheduler, expired_by=until - 1)) == []
        estimated = seen(scheduler, job.id)
        assert (estimated.estimate_s, estimated.limit_s) == (120, 600)
        released = [(each.job, each.error) for each in release_holds(scheduler, expired_by=until)]
        assert released == [(job.id, "")]
        assert seen(scheduler, job.id).estimate_s is None
        assert list(release_holds(scheduler)) == []
