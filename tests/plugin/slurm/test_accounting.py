"""What Slurm's accounting limits leave to a job, from captured output."""

import math

import pytest

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.plugin.slurm.accounting import Accounting
from lastlap.plugin.slurm.accounting_listings import (
    Limits,
    read_holdings,
    read_limits,
    read_parents,
)
from lastlap.plugin.slurm.site import read_settings
from tests.plugin.slurm.accounting_programs import CAPTURED, AccountingPrograms, captured

JOBS = {
    each.raw_id: Job(
        id=each.raw_id,
        raw_id=each.raw_id,
        state="running",
        account=each.account,
        user=each.user,
        partition=each.partition,
        qos=each.qos,
    )
    for each in read_holdings(captured("squeue"))
}
SCIENCE_CPU = "the GrpTRESMins (cpu) of account science"
#: Jobs 5 to 9: their CPUs, their usage factor and their limit in minutes.
IN_SCIENCE = [(4, 1, 30), (2, 0.5, 20), (2, 1, 40), (3, 1, 25), (8, 0, 60)]


@pytest.fixture
def programs():
    return AccountingPrograms()


def charges(programs, *ids, safe=False, overrun_s=32, knows_tree=True):
    """By job and allocation, what is left and the job's rate."""
    accounting = Accounting(programs)
    accounting.partition_qos = {"main": "N/A", "paid": "paid"}
    accounting.overrun_s = {"main": overrun_s, "paid": overrun_s}
    if knows_tree:
        accounting.parents = read_parents(captured("assoc_mgr"))
    config = captured("config").replace("limits,qos", "limits,qos,safe" if safe else "limits,qos")
    found = accounting.charges([JOBS[each] for each in ids], read_settings(config))
    return {job: {c.allocation: (c.left, c.rate) for c in each} for job, each in found.items()}


@pytest.mark.parametrize(
    ("enforced", "limits", "safe"),
    [("none", False, False), ("associations,limits", True, False), ("limits,safe", True, True)],
)
def test_the_settings_say_how_limits_are_enforced(enforced, limits, safe):
    settings = read_settings(captured("config").replace("associations,limits,qos", enforced))
    assert (settings.enforces_limits, settings.safe, settings.usage_period_s) == (limits, safe, 60)


def test_a_job_draws_on_every_limit_above_it_at_its_usage_factor(programs):
    rates = {name: rate for name, (_, rate) in charges(programs, "6")["6"].items()}
    assert rates == {
        "the GrpTRESMins (gres/gpu) of QOS cheap": 1,
        "the GrpTRESMins (license/matlab) of daemon in account physics": 1.5,
        "the GrpTRESMins (mem) of account physics": 10,
        "the GrpTRESMins (node) of account physics": 0.5,
        SCIENCE_CPU: 1,
        "the GrpTRESMins (billing) of account science": 1,
        "the MaxTRESMinsPerJob (cpu) of QOS cheap": 2,
    }


def test_memory_billing_and_wall_are_counted_in_slurms_units(programs):
    found = charges(programs, "5", "7")
    assert found["5"]["the GrpTRESMins (mem) of account physics"][1] == 1536
    assert found["7"]["the GrpTRESMins (billing) of account science"][1] == 6
    left_s = 60 * (900 - 0.35 - 1) - (40 * 60 + 32)
    assert found["7"]["the GrpWall of QOS paid"] == (pytest.approx(left_s), 1)


@pytest.mark.parametrize("knows_tree", [True, False])
@pytest.mark.parametrize(("safe", "overrun_s"), [(False, 32), (True, 0)])
def test_the_jobs_of_sibling_accounts_keep_their_time(programs, safe, overrun_s, knows_tree):
    theirs = sum(cpus * factor * (60 * limit + overrun_s) for cpus, factor, limit in IN_SCIENCE)
    found = charges(programs, "5", safe=safe, knows_tree=knows_tree)
    assert found["5"][SCIENCE_CPU] == (60 * (1000 - 3 - 1) - theirs, 4)


def test_only_the_past_that_slurm_may_not_have_added_up_is_counted_again(programs):
    before = charges(programs, "5")["5"][SCIENCE_CPU][0]
    programs.edit("squeue", "25:00|0:47", "25:00|10:00")
    assert charges(programs, "5")["5"][SCIENCE_CPU][0] == before + 3 * (600 - 120)


def test_a_job_that_may_run_for_ever_leaves_its_group_nothing(programs):
    assert charges(programs, "5", overrun_s=math.inf)["5"][SCIENCE_CPU][0] == -math.inf
    programs.edit("squeue", "free|1:00:00", "free|UNLIMITED")
    assert charges(programs, "5")["5"][SCIENCE_CPU][0] > 0
    programs.edit("squeue", "25:00", "UNLIMITED")
    assert charges(programs, "5")["5"][SCIENCE_CPU][0] == -math.inf


@pytest.mark.parametrize(
    ("placed", "whose", "left_min"),
    [
        ("main|normal", "daemon in account biology on partition main", 90 - 75),
        ("main|paid", "QOS paid", 100 - 75),
        ("paid|normal", "QOS paid", 100 - 75),
        ("paid|cheap", "QOS cheap", 400 - 75),
    ],
)
def test_the_limit_for_one_job_is_the_one_that_slurm_applies(programs, placed, whose, left_min):
    programs.edit("squeue", "daemon|main|normal", f"daemon|{placed}")
    root = "Account=biology UserName=root(0)"
    programs.edit("scontrol", root, root.replace("root(0)", "daemon(1)"))
    own = {name: each for name, each in charges(programs, "8")["8"].items() if "PerJob" in name}
    assert own == {f"the MaxTRESMinsPerJob (cpu) of {whose}": (60 * left_min, 3)}


def test_a_job_with_no_limits_or_no_cost_is_free(programs):
    assert charges(programs, "10") == {"10": {}}
    assert programs.called == ["scontrol"]
    assert charges(programs, "9") == {"9": {}}


def test_usage_is_read_after_the_jobs(programs):
    charges(programs, "5", "6", "7", "8")
    assert programs.called == ["scontrol", "sacctmgr", "squeue", "scontrol"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda p: p.texts.update(sacctmgr=None),
        lambda p: p.texts.update(squeue=None),
        lambda p: p.edit("sacctmgr", "normal|1.000000|\n", ""),
        lambda p: p.edit("sacctmgr", "0.500000", "half"),
        lambda p: p.edit("squeue", "cpu=3,mem=30M,node=1,billing=3", "N/A"),
        lambda p: p.edit("scontrol", "Account=science UserName= ", "Account=hidden UserName= "),
        lambda p: p.edit("scontrol", "physics UserName=root(0)", "physics UserName=ann(7)"),
    ],
)
def test_there_is_no_answer_for_a_job_whose_limits_are_in_doubt(programs, spoil):
    spoil(programs)
    assert charges(programs, "5", "10") == {"10": {}}


@pytest.mark.parametrize(
    ("old", "new"), [("cpu=1000(3)", "cpu=1K(3)"), ("GrpWall=", "Wall="), ("QOS=paid", "Q=paid")]
)
def test_an_unknown_format_is_never_taken_for_no_limit(programs, old, new):
    programs.edit("scontrol", old, new)
    with pytest.raises(FormatError, match="accounting limits"):
        charges(programs, "5")


def test_slurm_26_05s_limits_are_read():
    text = (CAPTURED.with_name("accounting-26.05") / "assoc_mgr.txt").read_text()
    limits = {str(holder): each for holder, each in read_limits(text).items()}
    assert read_parents(text) == {"root": "", "top": "root", "a": "top"}
    assert limits["account top"].group_left == {"cpu": 200}
    assert limits["QOS perjob"].per_job == {"cpu": 40}
    assert limits["root in account a"] == Limits(group_left={}, per_job={})
