"""The adapter and the hook over made-up answers, for what a live Slurm cannot be made to say."""

import contextlib
import time

import pytest

from lastlap.admin.doctor import scheduler as doctor
from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.hook.release import release_holds
from lastlap.plugin.scheduler import Marker, RejectedError
from lastlap.plugin.slurm.accounting import Accounting
from lastlap.plugin.slurm.commands import SlurmCommands
from lastlap.plugin.slurm.jobs import read_job
from lastlap.plugin.subprocesses import Reply
from tests.plugin.slurm.accounting_programs import AccountingPrograms, captured
from tests.plugin.slurm.rows import CONFIG, PARTITION, Canned, row
from tests.plugin.stage import ScriptedController, configured, needs

ACT = """
extend.mode = "act"
preempt = { mode = "act", requeue = true, max_wait = "0" }
[slurm]
client = "commands"
"""
WAITING = {"State": "PENDING", "Reason": "Resources", "TimeUsed": "0:00", "NodeList": ""}


def crowded(slurmctld="22.05.8", squeue=None, reason="Resources"):
    """Job 1 needs an extension, and urgent job 3 needs the core of job 2."""
    canned = Canned(
        [
            row(JobID="1", TimeUsed="9:20", Requeue="0"),
            row(JobID="2"),
            row(JobID="3", Partition="urgent", **WAITING | {"Reason": reason}),
        ]
    )
    canned.texts |= {
        "config": CONFIG.replace("22.05.8", slurmctld).replace("_MEMORY", ""),
        "--version": f"slurm {squeue or slurmctld}\n",
        "partition": PARTITION + PARTITION.replace("main", "urgent").replace("Tier=1", "Tier=2"),
        "sinfo": "n1|allocated|2/0/0/2|1000|0|\n",
    }
    return canned


def cycle(canned, config):
    controller = ScriptedController(lambda: 1700000560)
    controller.script |= {"1": needs(80), "2": needs(9999)}
    Hook(config, canned.adapter(config), controller, controller.clock).cycle()
    return {(d.job, d.action): d.applied for d in controller.decisions(None, "extend", "requeue")}


@pytest.mark.parametrize(
    ("slurmctld", "squeue", "confirmed", "acts"),
    [
        ("26.05.9", None, None, True),
        ("26.11.0", None, None, False),
        ("26.11.0", "26.05.5", None, False),
        ("26.11.0", None, "26.11", True),
        ("27.05.0", None, "26.11", False),
        ("trunk", None, None, False),
        ("26.05.5", "trunk", "26.05", False),
        ("trunk", None, "unknown", True),
    ],
)
def test_an_untested_slurm_extends_but_requeues_only_once_confirmed(
    tmp_path, slurmctld, squeue, confirmed, acts
):
    config = configured(tmp_path, ACT + (f'confirmed_version = "{confirmed}"' if confirmed else ""))
    canned = crowded(slurmctld, squeue)
    assert cycle(canned, config) == {("1", "extend"): True, ("2", "requeue"): acts}
    assert (("scontrol", "requeue", "2") in canned.changes) == acts


@pytest.mark.parametrize(("version", "name"), [("26.11.0", "26.11"), ("trunk", "unknown")])
def test_doctor_names_the_key_that_confirms_an_untested_slurm(tmp_path, monkeypatch, version, name):
    monkeypatch.setattr(doctor, "open_scheduler", crowded(version).adapter)
    checks = doctor.checks(configured(tmp_path, ACT))
    check = next(each for each in checks if each.state != "ok")
    assert "preempt and backfill only observe" in check.says
    assert check.fix.endswith(f'slurm.confirmed_version = "{name}"')


def test_a_confirmed_version_must_name_a_series(tmp_path):
    with pytest.raises(LastlapError, match=r'a series such as "26\.11"'):
        configured(tmp_path, 'slurm.confirmed_version = "26.11.1"')


def test_pyslurm_is_not_used_where_its_attributes_are_unchecked(tmp_path):
    slurm = crowded("26.05.5").adapter(configured(tmp_path, 'slurm.client = "pyslurm"'))
    with pytest.raises(LastlapError, match=r"only up to Slurm 25\.11"):
        slurm.snapshot()


@pytest.mark.parametrize("reason", ["None", "No suitable topology unit found", "QOSGrpCpuLimit"])
def test_no_job_is_requeued_for_one_that_free_cores_may_not_start(tmp_path, reason):
    assert cycle(crowded(reason=reason), configured(tmp_path, ACT)) == {("1", "extend"): True}


@pytest.mark.parametrize(
    ("said", "error"),
    [
        ("Cannot modify scrontab jobs through scontrol for job 22", RejectedError),
        ("Job is in held state, pending scheduler release for job 4", RejectedError),
        ("Job can not be altered now, try again later for job 4", RejectedError),
        ("17_[1]: Job is pending execution", RejectedError),
        ("scontrol: error: ask us\nUnspecified error for job 15", RejectedError),
        ("17_[1]: Unspecified error (ask us\nfirst)", RejectedError),
        ("scontrol: error: Access/permission denied", RejectedError),
        ("Socket timed out on send/recv operation for job 4", UnreachableError),
        ("scontrol: X is no longer used\nMessage receive failure for job 4", UnreachableError),
    ],
)
def test_a_refusal_is_told_from_an_outage(said, error):
    canned = Canned()
    canned.run = lambda program, *_: Reply(program, 1, "", said + "\n")
    with pytest.raises(error):
        SlurmCommands(canned).update(read_job(row()), {"TimeLimit": 5})


def released(tmp_path, priority, comment, priorities="basic"):
    """The changes that releasing makes to a waiting job, where backfill can undo changes."""
    canned = Canned([row(PriorityLong=str(priority), admin_comment=comment, **WAITING)])
    canned.texts["config"] = CONFIG.replace("(null)", "bf_continue").replace("basic", priorities)
    list(release_holds(canned.adapter(configured(tmp_path, ACT)), time.time()))
    return [change[1:] for change in canned.changes]


def test_a_lift_that_backfill_puts_back_is_released_again(tmp_path):
    lifted = "[lastlap/1 until=1 was=5 value=9 hold=lift]"
    ((*_, priority, comment),) = released(tmp_path, 9, lifted)
    assert priority == "Priority=5"
    comment = comment.removeprefix("AdminComment=")
    assert released(tmp_path, 5, comment) == released(tmp_path, 7, comment) == []
    assert [change[2] for change in released(tmp_path, 9, comment)] == ["Priority=5"]
    assert released(tmp_path, 9, "[lastlap/1 until=1 was=5 value=9]") == []


def test_a_job_whose_lift_backfill_undid_ages_again(tmp_path):
    lifted = "[lastlap/1 until=1 was=5 value=9 hold=lift]"
    assert released(tmp_path, 5, lifted, "multifactor")[0] == ("release", "5217")


def test_an_operator_spends_only_one_call_on_finding_that_it_cannot_mark_jobs(tmp_path):
    class AsOperator(Canned):
        def run(self, program, *arguments):
            reply = super().run(program, *arguments)
            marks = any(each.startswith("AdminComment=") for each in arguments)
            return Reply(program, 1, "", "Access/permission denied") if marks else reply

    canned = AsOperator([row(JobID=job_id) for job_id in "123"])
    slurm = canned.adapter(configured(tmp_path, ACT))
    for job in slurm.snapshot().jobs:
        slurm.set_limit(job, 1200, Marker(limit_s=1200))
    sent = [change[-1].partition("=")[0] for change in canned.changes]
    assert sent == ["AdminComment", "TimeLimit", "TimeLimit", "TimeLimit"]


@pytest.mark.parametrize(
    ("old", "new", "extended"),
    [
        ("cpu=1000(3)", "cpu=1000(3)", True),
        # The running jobs of account science may still use 300.3 CPU minutes, and job 5 has four.
        ("cpu=1000(3)", "cpu=1000(694)", True),
        ("cpu=1000(3)", "cpu=1000(695)", False),
        ("cpu=1000(3)", "cpu=many(3)", False),
    ],
)
def test_an_extension_must_fit_in_a_parent_accounts_allocation(tmp_path, old, new, extended):
    job = {"UserName": "root", "Account": "physics", "QOS": "normal", "TimeUsed": "9:20"}
    canned = Canned([row(JobID="5", **job)])
    canned.texts |= {"config": captured("config"), "flags=assoc": captured("assoc_mgr")}
    canned.texts["partition"] += PARTITION.replace("main", "paid")
    config, accounting = configured(tmp_path, ACT), AccountingPrograms()
    accounting.edit("scontrol", old, new)
    slurm = canned.adapter(config)
    slurm._accounting = Accounting(accounting)
    controller = ScriptedController(lambda: 1700000560)
    controller.script["5"] = needs(80)
    Hook(config, slurm, controller, controller.clock).cycle()
    (decision,) = controller.decisions("5")
    assert decision.cause == ("forecast" if extended else "allocation")
    assert len(canned.changes) == extended


@pytest.mark.parametrize(("behind_s", "sent"), [(0, True), (400, False)])
def test_time_is_not_given_back_by_a_clock_that_is_behind_slurmctlds(tmp_path, behind_s, sent):
    canned = Canned([row(TimeLimit="12:00", EndTime=str(1700000720 - behind_s))])
    slurm = canned.adapter(configured(tmp_path, ACT))
    (job,) = slurm.snapshot().jobs
    with contextlib.nullcontext() if sent else pytest.raises(RejectedError, match="too late"):
        slurm.set_limit(job, 600, Marker(requested_s=600, limit_s=600))
    assert len(canned.changes) == sent


def test_a_jobs_billing_weight_is_read(tmp_path):
    canned = Canned([row(**{"tres-alloc": "cpu=2,mem=8G,node=1,billing=14"}), row(JobID="2")])
    jobs = canned.adapter(configured(tmp_path, ACT)).snapshot().jobs
    assert [job.billing for job in jobs] == [14, 0]
