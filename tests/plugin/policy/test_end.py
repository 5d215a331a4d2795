"""What stands between a gloomy forecast and the end of a job."""

import math

import pytest

from lastlap.core.decisions import Order
from lastlap.core.forecasts import Forecast
from lastlap.plugin.scheduler import Partition
from tests.paced import forecast_at, paced
from tests.plugin.stage import needs

ENDING = 'end.mode = "act"\n'
HOPELESS = needs(99999)


@pytest.fixture
def lenient(stage):
    """A site with a grace of its own, within which we may cancel."""

    def build(text="", grace_s=math.inf, cancel="true"):
        s = stage(f"{ENDING}end.cancel = {cancel}\n{text}")
        s.queue.site |= {
            "partitions": {"main": Partition(grace_s=grace_s)},
            "abilities": {"cancel"},
        }
        return s

    return build


def extended(stage):
    s = stage(ENDING)
    s.add("1", 4300)
    s.run()
    s.script["1"] = 99999
    return s


def test_an_extension_is_taken_back_only_past_the_owners_walltime(stage):
    s = extended(stage)
    s.run(195)
    assert s.limit("1") > 4000
    s.run(15)
    assert (s.limit("1"), s.said("1")[-1]) == (3600, ("end", "forecast"))
    s.script["1"] = 3700
    s.run(60)
    assert (s.limit("1"), s.queue.jobs["1"].state) == (3600, "timeout")


@pytest.mark.parametrize("grace_s", [3000, math.inf])
@pytest.mark.parametrize(
    ("cancel", "forecast", "state"),
    [
        ("true", HOPELESS, "cancelled"),
        ("false", HOPELESS, "running"),
        ("true", needs(400), "running"),
        ("true", needs(99999, data_age_s=500), "running"),
        ("true", needs(99999, data_age_s=60), "running"),
        ("true", needs(99999, last_phase="yes"), "running"),
        ("true", Forecast(data_age_s=1), "running"),
    ],
)
def test_cancelling_takes_consent_and_readings_from_past_the_walltime(
    lenient, grace_s, cancel, forecast, state
):
    s = lenient(grace_s=grace_s, cancel=cancel)
    s.add("1", forecast, elapsed_s=3590)
    s.run()
    assert s.queue.changes == []
    s.run(30)
    assert s.queue.jobs["1"].state == state


@pytest.mark.parametrize(("length_s", "state"), [(37_000, "cancelled"), (3900, "running")])
def test_a_real_forecast_is_evidence_enough(lenient, length_s, state):
    s, share = lenient(), round(3700 / length_s, 2)
    earlier = [paced(each_s) for each_s in (2000, 5000, 9000)]
    forecast = forecast_at(paced(length_s), share, earlier)
    assert forecast.ran_s == pytest.approx(share * length_s)
    s.add("1", forecast, elapsed_s=3710)
    s.run()
    assert s.queue.jobs["1"].state == state


def test_a_clock_that_jumps_forward_ends_no_job_early_even_across_a_restart(lenient):
    s = lenient()
    s.add("1", HOPELESS, elapsed_s=3000)
    s.run()
    s.set_clock(7200)
    s.run(300)
    s.restart_hook()
    s.run(300)
    assert s.queue.changes == []
    s.run(15)
    assert s.queue.jobs["1"].state == "cancelled"


def test_time_spent_suspended_does_not_make_a_job_overdue(lenient):
    s = lenient()
    s.add("1", needs(99999, ran_s=9000), elapsed_s=3500)
    s.run(90)
    assert s.queue.changes == []


@pytest.mark.parametrize("app", ["gmx", ""])
@pytest.mark.parametrize(
    "setting", ["self_timed = true", "never = true", 'end = "off"', 'end = "observe"']
)
def test_a_program_that_a_rule_may_protect_keeps_its_grace(lenient, app, setting):
    s = lenient(f'[[rules]]\napp = "gmx"\n{setting}')
    s.add("1", needs(99999, app=app), elapsed_s=3700)
    s.add("2", needs(99999, app="xz"), elapsed_s=3700)
    s.run()
    assert s.queue.changes == [("cancel", "2", None)]


@pytest.mark.parametrize("journal", ["kept", "lost"])
def test_a_manual_extension_passes_the_cap_and_is_never_taken_back(stage, journal):
    s = stage(ENDING)
    s.add("1", 99999)
    s.controller.journal.order(
        Order(attempt=s.queue.jobs["1"].attempt, action="extend", by="root", extra_s=3600)
    )
    s.run()
    if journal == "lost":
        s.controller.db.execute("DELETE FROM decisions")
        s.controller.restart()
    s.run(600)
    assert s.queue.changes == [("set_limit", "1", 7200)]


def test_a_limit_that_an_administrator_puts_back_to_our_value_is_still_theirs(stage):
    s = extended(stage)
    ours_s = s.limit("1")
    s.queue.edit("1", limit_s=9000)
    s.run()
    s.queue.edit("1", limit_s=ours_s)
    s.restart_hook()
    s.run(400)
    assert s.limit("1") == ours_s


@pytest.mark.parametrize("sign", ["chained", "traps_warning"])
def test_a_job_that_waits_for_its_warning_signal_keeps_its_extension(stage, sign):
    s = extended(stage)
    limit_s, s.script["1"] = s.limit("1"), needs(99999, **{sign: True})
    s.run(240)
    assert s.limit("1") == limit_s


def test_an_owners_request_is_answered_before_the_job_is_ended(stage):
    s = stage(f'{ENDING}extend.max_request = "100%"')
    s.add("1", 4300)
    s.run(240)
    limit_s, s.script["1"] = s.limit("1"), HOPELESS
    s.request("1", 1800)
    s.run(60)
    assert s.limit("1") == limit_s + 1800
