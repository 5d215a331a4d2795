import pytest
from msgspec.structs import replace

from lastlap.admin.report_totals import Amount, PeriodTotals
from lastlap.core.decisions import Decision
from lastlap.core.jobs import Job
from lastlap.core.notices import Notice
from lastlap.core.rules import Rules
from lastlap.core.wire.admin import EndedJob, ForecastSample
from lastlap.plugin.backends import default_config
from tests.plugin.stage import needs


def decided(action, cause="forecast", chance=0.5, **fields):
    return Decision(
        time=0,
        job="1",
        attempt="1@0",
        action=action,
        reason="",
        cause=cause,
        chance=chance,
        **fields,
    )


def ended(state, elapsed_s, *decisions, **fields):
    limits = {"requested_s": 1000.0, "limit_s": max(elapsed_s, 1000.0)}
    job = Job(id="1", raw_id="1", state=state, elapsed_s=elapsed_s, cores=2, **limits)
    return EndedJob(job=job, decisions=decisions, **{"windows": 9} | fields)


def totals_of(*endings):
    totals = PeriodTotals(Rules(default_config("slurm")))
    for ending in endings:
        totals.add(ending)
    return totals


GRANT = decided("extend", applied=True)


def test_only_a_job_that_used_its_extension_and_finished_is_saved():
    totals = totals_of(
        ended("completed", 1100, GRANT),
        ended("completed", 990, GRANT),
        ended("completed", 1020),
        ended("failed", 1030, GRANT),
        ended("timeout", 1250, GRANT),
    )
    assert totals.ours.saved == Amount(1, 2000)
    assert totals.ours.wasted == Amount(2, 2 * (30 + 250))
    assert totals.flat["worst"] == totals.flat["best"] == totals.ours


def test_an_administrators_order_is_not_put_down_to_the_forecast():
    totals = totals_of(
        ended("completed", 1100, decided("extend", applied=True, by="root")),
        ended("completed", 900, decided("extend", observed=True, by="root")),
        ended("timeout", 1000, decided("refuse"), decided("extend", observed=True, by="root")),
    )
    assert list(totals.fates) == ["by hand", "forecast"]
    assert totals.ours.saved.jobs == totals.needless.jobs == totals.would_extend.jobs == 0


def test_flat_grace_is_bounded_where_the_truth_was_cut_off():
    near = ended("timeout", 1000, quantiles_s=needs(100).quantiles_s)
    flat = totals_of(near, ended("timeout", 1000)).flat
    assert (flat["worst"].saved.jobs, flat["worst"].wasted.core_s) == (0, 2 * 2 * 250)
    assert (flat["best"].saved.core_s, flat["best"].wasted.core_s) == (4000, 0)
    assert flat["forecast"].saved.jobs == pytest.approx(0.99)


def test_each_job_that_reached_its_walltime_has_one_fate_and_the_stages_narrow():
    totals = totals_of(
        ended("timeout", 1000, decided("refuse", "unknown", None), windows=0),
        ended("timeout", 1000, decided("refuse", "unknown", None)),
        ended("timeout", 1000, decided("leave"), decided("refuse", "reservation")),
        ended("timeout", 1000, decided("extend", error="denied")),
        ended("timeout", 1000, decided("leave")),
    )
    assert list(totals.fates) == ["unwatched", "unknown", "barred reservation", "failed", "left"]
    assert [stage.jobs for stage in totals.stages.values()] == [5, 4, 3, 2]


def test_what_was_only_observed_is_never_counted_as_saved():
    would = decided("extend", observed=True)
    totals = totals_of(
        ended("timeout", 1000, would, quantiles_s=needs(100).quantiles_s),
        ended("completed", 1010, would),
    )
    assert (totals.ours.saved.jobs, totals.would_extend.jobs, totals.needless.jobs) == (0, 1, 1)
    assert totals.would_save.saved.core_s == pytest.approx(0.99 * 2000)


def test_calibration_counts_timeouts_against_a_forecast_and_skips_what_cannot_be_seen():
    outlooks = (ForecastSample(500, 100, 300, 600),)
    totals = totals_of(
        *(
            ended(s, e, outlooks=outlooks)
            for s, e in (("completed", 700), ("timeout", 1000), ("cancelled", 550))
        )
    )
    assert totals.calibration == {0.1: [2, 0], 0.5: [2, 1], 0.9: [0, 0]}


@pytest.mark.parametrize("action", ["refuse", "extend"])
def test_an_order_that_failed_does_not_hide_why_the_job_was_refused(action):
    order = decided(action, cause="manual", by="root", error="the job has ended")
    totals = totals_of(ended("timeout", 1000, decided("refuse", cause="budget"), order))
    assert list(totals.fates) == ["barred budget"]


def test_chains_are_counted_apart_from_what_was_lost_or_saved():
    totals = totals_of(
        ended("timeout", 1000, chained=True),
        ended("completed", 1100, GRANT, chained=True),
        ended("completed", 500, chained=True),
        ended("timeout", 1000),
    )
    assert (totals.chained, totals.chained_extra) == (Amount(2, 4200), Amount(1, 200))
    assert totals.timed_out == totals.stages["reached"] == Amount(1, 2000)
    assert totals.ours.saved == Amount()


@pytest.mark.parametrize("observed", [False, True])
def test_early_time_that_was_given_back_explains_no_timeout(observed):
    how = {"observed": observed, "applied": not observed, "requested_s": 1000}
    grant, back = decided("extend", "early", **how), decided("return", after_s=1000, **how)
    totals = totals_of(ended("timeout", 1010, grant, back, decided("refuse")))
    assert totals.fates.keys() == {"forecast"} and not totals.ours.wasted.jobs
    assert totals.others == {("extend early", observed): 1, ("return", observed): 1}


def test_time_for_a_checkpoint_is_not_counted_as_wasted():
    totals = totals_of(ended("timeout", 1100, decided("extend", "checkpoint", applied=True)))
    assert (list(totals.fates), totals.ours.wasted) == (["checkpoint"], Amount())


def test_a_warning_comes_true_if_the_job_reaches_the_limit_that_it_was_warned_of():
    texts = dict.fromkeys(("job", "attempt", "user", "name", "headline", "text"), "")
    sent = Notice(kind="overrun", time=0, limit_s=1000.0, **texts)
    recorded = replace(sent, withheld=True)
    owners = totals_of(
        ended("timeout", 1000, notices=(recorded, sent)),
        ended("completed", 1200, notices=(sent,)),
        ended("completed", 900, notices=(recorded,)),
        ended("cancelled", 500, notices=(sent,)),
        ended("timeout", 1000),
    ).owners
    counts = {"sent": 3, "recorded": 1, "timeout": 1, "outran": 1, "in time": 1, "stopped": 1}
    assert owners.notices == {("overrun", name): count for name, count in counts.items()}


def test_those_who_ask_for_the_most_time_that_they_do_not_need_come_first():
    def runs(user, cores, elapsed_s):
        one = ended("completed", elapsed_s)
        jobs = (replace(one.job, user=user, cores=cores, submit=3600.0 * n) for n in range(10))
        return [replace(one, job=job) for job in jobs]

    totals = totals_of(*runs("ann", 1, 100), *runs("bob", 8, 100), *runs("eve", 64, 900))
    assert totals.owners.gains == [(56_000, 80_000, 10, "bob"), (7000, 10_000, 10, "ann")]


def test_gpu_hours_are_summed_beside_core_hours():
    endings = [ended("completed", 1100, GRANT), ended("timeout", 1200, GRANT)]
    with_gpus = [replace(each, job=replace(each.job, gpus=3)) for each in endings]
    totals = totals_of(*with_gpus, *endings)
    amounts = (totals.ended, totals.timed_out, totals.ours.saved, totals.ours.wasted)
    assert [each.gpu_s for each in amounts] == [6900, 3600, 3000, 600]
