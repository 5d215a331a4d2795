import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from lastlap.admin.next_action import NextActions
from lastlap.core.gpus import GpuUse
from lastlap.core.wire.admin import JobRow, PolicyInputs
from lastlap.plugin.scheduler import Partition
from tests.plugin.stage import Stage, configured, needs

RULES = ["", "never = true", "self_timed = true", 'extend = "off"', 'extend = "observe"']
RULES += ['max_extension = "2m"', "user_budget = 0.05"]


def foreseen(config, status, job, forecast, decisions=()):
    """What `lastlap jobs` says of a job."""
    row = dict.fromkeys(JobRow.__struct_fields__) | {
        "elapsed_s": job.elapsed_s,
        "limit_s": job.limit_s,
        "activity": forecast.activity,
        "gpus": forecast.gpus,
        "data_age_s": forecast.data_age_s,
    }
    job = replace(job, requested_s=decisions[0].requested_s if decisions else job.limit_s)
    inputs = PolicyInputs(job=job, quantiles_s=forecast.quantiles_s, decisions=decisions)
    return NextActions(config, False, status).next(JobRow(**row), inputs)


def decided(folder, forecast, grace_s, rule="", **fields):
    rules = f'[[rules]]\nuser = "ann"\n{rule}' if rule else ""
    s = Stage(folder, f'extend.mode = "act"\n{rules}')
    s.queue.site["partitions"] = {"main": Partition(grace_s=grace_s)}
    s.add("1", forecast, **fields)
    job = s.queue.jobs["1"]
    s.run()
    return s.decisions("1"), foreseen(s.config, s.controller.status, job, forecast)


def test_a_job_that_will_finish_in_the_sites_grace_is_left(tmp_path):
    (decision,), next_action = decided(tmp_path, needs(200), 600, elapsed_s=3560)
    assert (decision.action, next_action.action) == ("leave", "leave")


def test_a_job_with_idle_gpus_is_shown_as_refused(tmp_path):
    forecast = needs(400, gpus=GpuUse(state="idle", for_s=3000))
    (decision,), next_action = decided(tmp_path, forecast, 0, gpus=1)
    assert (next_action.action, next_action.reason) == ("refuse", decision.reason)


@example(40, 200, 600, "", False, "working", 1)
@given(
    left_s=st.integers(-700, 500),
    needed_s=st.integers(1, 2000),
    grace_s=st.sampled_from([0, 0, 60, 600, math.inf]),
    rule=st.sampled_from(RULES),
    firm=st.booleans(),
    activity=st.sampled_from(["working", "working", "stalled"]),
    age_s=st.sampled_from([1, 1, 9000, None]),
)
def test_jobs_foresees_what_the_hook_decides(
    left_s, needed_s, grace_s, rule, firm, activity, age_s
):
    forecast = needs(needed_s, activity=activity, data_age_s=age_s)
    with tempfile.TemporaryDirectory() as folder:
        made, next_action = decided(
            Path(folder), forecast, grace_s, rule, elapsed_s=3600.0 - left_s, firm=firm
        )
    due = (
        [(next_action.action, next_action.reason, next_action.observed)]
        if next_action and not next_action.in_s
        else []
    )
    assert [(d.action, d.reason, d.observed) for d in made] == due


@pytest.mark.parametrize(("requested_s", "lead_s"), [(86400, 900), (3600, 360), (60, 35)])
def test_the_lead_shrinks_with_the_job_but_leaves_two_looks(tmp_path, requested_s, lead_s):
    _, next_action = decided(tmp_path, needs(10), 0, limit_s=requested_s, elapsed_s=0)
    assert next_action.in_s == requested_s - lead_s


def test_before_the_hook_has_reported_the_schedulers_own_unit_is_used(tmp_path):
    s = Stage(tmp_path, "")
    s.add("1", limit_s=120.0, elapsed_s=110.0)
    actions = [
        foreseen(configured(tmp_path, "", name), None, s.queue.jobs["1"], needs(20)).action
        for name in ("slurm", "pbs")
    ]
    assert actions == ["refuse", "extend"]


def test_jobs_foresees_an_early_grant_and_its_return(tmp_path):
    s = Stage(tmp_path, 'extend = { mode = "act", early = true }')
    s.add("1", limit_s=36000.0, elapsed_s=10800.0)
    for forecast in (needs(29000), needs(9000)):
        s.script["1"], job, earlier = forecast, s.queue.jobs["1"], tuple(s.decisions())
        s.run()
        made = s.decisions()[-1]
        next_action = foreseen(s.config, s.controller.status, job, forecast, earlier)
        assert next_action == (made.action, made.reason, 0, False)
    assert s.said("1") == [("extend", "early"), ("return", "forecast")]
