import json
import time
from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace

from lastlap.core.jobs import ENDED
from lastlap.plugin.hook.release import release_holds
from lastlap.plugin.scheduler import Marker, RejectedError
from lastlap.plugin.slurm.adapter import Slurm
from tests.plugin.contract import RAISED, SchedulerContract, marker_of, seen
from tests.plugin.slurm.cluster import NEEDS_PYSLURM, Cluster, slurm_version
from tests.plugin.stage import configured, wait_for

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def cluster():
    modern = slurm_version() >= (23, 11)
    with Cluster(
        cpus=8,
        memory=True,
        partitions=["soft Nodes=n2 OverTimeLimit=2 PriorityTier=3"],
        scheduling="time_min_as_soft_limit" if modern else "",
    ) as cluster:
        yield cluster


@pytest.fixture
def site(cluster):
    yield cluster
    cluster.clear()


@pytest.fixture(params=["commands", pytest.param("pyslurm", marks=NEEDS_PYSLURM)])
def scheduler(request, site, tmp_path, monkeypatch):
    text = f'slurm.client = "{request.param}"\nbackfill.time_min = true\nhook.timeout = "60s"'
    # An administrator's own preferences must not filter what we see.
    environment = site.env | {"SQUEUE_USERS": "nobody", "SLURM_TIME_FORMAT": "relative"}
    with closing(Slurm(configured(tmp_path, text), environment)) as scheduler:
        outage = site.outage

        @contextmanager
        def impatiently():
            with outage(), monkeypatch.context() as patch:
                patch.setattr(scheduler._programs, "timeout_s", 1)
                yield

        monkeypatch.setattr(site, "outage", impatiently)
        yield scheduler


def hold(kind):
    return Marker(hold=kind, until=time.time() + 100)


class TestSlurm(SchedulerContract):
    def test_reads_the_site(self, scheduler, site):
        reservation = ("StartTime=now+7200", "Duration=10", "Nodes=n1", "Users=root")
        site.run("scontrol", "create", "reservation", "ReservationName=new disks", *reservation)
        site.run("scontrol", "update", "NodeName=n2", "State=drain", "Reason=fan")
        try:
            snapshot = scheduler.snapshot()
        finally:
            site.run("scontrol", "update", "NodeName=n2", "State=resume")
            site.run("scontrol", "delete", "ReservationName=new disks")
        (reserved,) = snapshot.reservations
        assert (reserved.name, reserved.nodes) == ("new disks", {"n1"})
        assert reserved.end - reserved.start == 600
        assert {name: node.draining for name, node in snapshot.nodes.items()} == {
            "n1": False,
            "n2": True,
        }
        main, soft = snapshot.partitions["main"], snapshot.partitions["soft"]
        assert (main.max_s, main.grace_s, main.nodes) == (3600, 0, {"n1", "n2"})
        assert (soft.max_s, soft.grace_s, soft.tier) == (None, 120, 3)
        assert snapshot.late_s == 32

    def test_reads_what_a_job_asks_for(self, scheduler, site):
        wide = site.sbatch("-N2", "-n4", "--hold", "--exclusive", "--no-requeue", "-t5")
        fussy = site.sbatch(
            "-psoft", "-Aa|b", "-wn2", "--comment=run 4, lastlap:firm lastlap:quiet"
        )
        job = seen(scheduler, wide)
        assert (job.cores, job.node_count, job.exclusive, job.requeueable) == (4, 2, True, False)
        assert not (job.firm or job.quiet or job.particular)
        job = seen(scheduler, fussy, "running")
        assert (job.firm, job.particular, job.exclusive) == (True, True, False)
        assert (job.account, job.quiet) == ("a|b", True)

    def test_the_last_task_of_an_array_is_acted_on_alone(self, scheduler, site):
        array = site.sbatch("--array=0-2", "-t10")
        first, second, last = (seen(scheduler, f"{array}_{i}", "running") for i in range(3))
        assert (last.raw_id, first.array) == (array, array)
        scheduler.set_limit(last, 720, RAISED)
        scheduler.set_limit(first, 660, RAISED)
        assert [site.field(j.id, "TimeLimit") for j in (first, second, last)] == [
            "11:00",
            "10:00",
            "12:00",
        ]
        scheduler.cancel(seen(scheduler, last.id), Marker())
        seen(scheduler, last.id, *ENDED)
        assert [site.field(j.id, "State") for j in (first, second)] == ["RUNNING"] * 2

    def test_the_last_task_of_an_array_is_requeued_alone(self, scheduler, site):
        array = site.sbatch("--array=1-2", "-t10")
        first, last = (seen(scheduler, f"{array}_{i}", "running") for i in (1, 2))
        scheduler.requeue(last, Marker(reason="It is outranked."))
        wait_for(lambda: site.field(last.id, "RestartCnt") == "1")
        assert "It is outranked." in site.field(last.id, "admin_comment")
        assert seen(scheduler, first.id, "running").attempt == first.attempt

    def test_a_requeued_task_is_listed_beside_its_arrays_unstarted_ones(self, scheduler, site):
        task = seen(scheduler, site.sbatch("--array=1-9%1", "-t10") + "_1", "running")
        scheduler.lift(task, task.priority + 5, hold("lift"))
        site.requeue(task.id)
        wait_for(lambda: site.run("squeue", "-h", "-j", task.raw_id, "-o", "%T") == "PENDING")
        assert site.field(task.id, "State") is None, "squeue has folded it"
        for _ in range(2):
            assert [job.restarts for job in scheduler.snapshot().jobs if job.id == task.id] == [1]
        assert f"job {task.id}: its lift is" in site.lastlap("release", "--scheduler=slurm")
        assert "hold=" not in site.run("scontrol", "show", "job", task.raw_id)

    def test_waiting_array_tasks_are_one_row_that_is_never_changed(self, scheduler, site):
        array = site.sbatch("--array=3-5,9", "--hold", "-t10")
        job = seen(scheduler, f"{array}_[3-5,9]")
        with pytest.raises(RejectedError, match="several array tasks"):
            scheduler.set_limit(job, 720, RAISED)

    def test_each_part_of_a_heterogeneous_job_is_addressed_alone(self, scheduler, site):
        leader = site.sbatch("-t10", "-n1", ":", "-t10", "-n1")
        parts = [seen(scheduler, f"{leader}+{i}", "running") for i in range(2)]
        assert [part.leader for part in parts] == [leader, leader]
        scheduler.set_limit(parts[0], 720, RAISED)
        assert [site.field(part.id, "TimeLimit") for part in parts] == ["12:00", "10:00"]
        scheduler.set_limit(parts[1], 720, RAISED)
        assert [site.field(part.id, "TimeLimit") for part in parts] == ["12:00", "12:00"]

    def test_text_that_others_left_on_the_job_is_kept(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        site.run("scontrol", "update", f"JobId={job.id}", "AdminComment=ticket 81, a=b")
        scheduler.set_limit(job, 720, RAISED)
        assert site.field(job.id, "admin_comment") == (
            "ticket 81, a=b [lastlap/1 requested_s=600 limit_s=720: It needs about 2m more.]"
        )

    def test_a_limit_of_no_minutes_is_never_sent(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        with pytest.raises(RejectedError, match="whole minutes"):
            scheduler.set_limit(job, 0, RAISED)

    def test_a_lift_is_undone_unless_an_administrator_has_changed_it(self, scheduler, site):
        ours, theirs = (seen(scheduler, site.sbatch("-t5", "--begin=now+900")) for _ in range(2))
        for job in (ours, theirs):
            scheduler.lift(job, ours.priority + 5, hold("lift"))
            assert site.field(job.id, "PriorityLong") == str(ours.priority + 5)
        site.run("scontrol", "update", f"JobId={theirs.id}", "Priority=7")
        assert [each.error for each in release_holds(scheduler)] == ["", ""]
        assert [seen(scheduler, job.id).priority for job in (ours, theirs)] == [ours.priority, 7]
        assert marker_of(scheduler, ours) is None

    def test_time_min_is_written_only_as_a_soft_limit_and_never_over_an_owners(
        self, scheduler, site
    ):
        owned = site.sbatch("-t10", "--time-min=4", "--hold")
        assert seen(scheduler, owned).estimate_s == 240
        assert seen(scheduler, site.submit(600)).estimate_s is None
        why = "its owner has set" if slurm_version() >= (23, 11) else "needs Slurm 23.11"
        with pytest.raises(RejectedError, match=why):
            scheduler.estimate(seen(scheduler, owned), 120, hold("estimate"))
        assert "TimeMin=00:04:00" in site.run("scontrol", "show", "job", owned)

    def test_a_comment_in_json_stays_json(self, scheduler, site):
        job = seen(scheduler, site.submit(600), "running")
        site.run("scontrol", "update", f"JobId={job.id}", 'AdminComment={"gpu": "a 1"}')
        scheduler.set_limit(job, 720, RAISED)
        assert json.loads(site.field(job.id, "admin_comment"))["gpu"] == "a 1"
        assert marker_of(scheduler, job) == RAISED

    def test_reads_memory_and_a_deadline(self, scheduler, site):
        waiting = site.sbatch("-t5", "-N2", "--mem=300", "--hold", "--deadline=now+9000")
        job = seen(scheduler, waiting)
        assert (job.memory_mb, job.firm) == (600, True)
        assert seen(scheduler, site.sbatch("-wn1", "--mem=300"), "running").memory_mb == 300
        assert scheduler.snapshot().nodes["n1"].free_mb == 700

    def test_a_job_within_its_walltime_is_not_ended_but_can_give_time_back(self, scheduler, site):
        job = replace(seen(scheduler, site.submit(720), "running"), requested_s=600)
        by_a_wrong_clock = replace(job, elapsed_s=660)
        for change, why in (
            (lambda: scheduler.cancel(job, Marker()), "not past its walltime"),
            (lambda: scheduler.set_limit(by_a_wrong_clock, 600, Marker()), "not past its walltime"),
            (lambda: scheduler.set_limit(job, 540, Marker()), "less than its owner"),
        ):
            with pytest.raises(RejectedError, match=why):
                change()
        assert seen(scheduler, job.id, "running").limit_s == 720
        scheduler.set_limit(job, 600, Marker())
        assert seen(scheduler, job.id, "running").limit_s == 600

    def test_room_is_made_only_for_a_job_that_waits_for_any_node(self, scheduler, site):
        seen(scheduler, site.sbatch("-N2", "-n16", "-t10"), "running")
        plain, fussy = site.sbatch("-t5"), site.sbatch("-t5", "--exclude=n1")
        wait_for(lambda: "None" not in (site.field(each, "Reason") for each in (plain, fussy)))
        job = seen(scheduler, plain)
        scheduler.confirm(job)
        site.cancel(plain)
        for other in (job, seen(scheduler, fussy)):
            with pytest.raises(RejectedError, match="no room is made"):
                scheduler.confirm(other)
