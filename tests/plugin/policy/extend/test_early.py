import math
from statistics import NormalDist

import pytest
from msgspec.structs import replace

from lastlap.core.decisions import Order
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.core.wire.hook import AskForecasts, Lease
from lastlap.plugin.scheduler import Charge, Partition, Reservation
from tests.plugin.stage import RESTARTS, needs

HOUR = 3600
ASKED_S = 10 * HOUR
EARLY = "extend.early = true\n"


def running(stage, runtime=11 * HOUR, text="", mode="act", elapsed_s=3 * HOUR, **fields):
    s = stage(EARLY + text, mode)
    s.add("1", runtime, limit_s=ASKED_S, elapsed_s=elapsed_s, **fields)
    return s


def secured(stage, **options):
    s = running(stage, **options)
    s.run()
    assert s.said("1") == [("extend", "early")]
    return s


def spent_s(s, observed=False):
    return s.controller.journal.spent("user", 0, observed=observed).get("ann", 0)


def test_a_job_that_will_overrun_gets_all_that_it_needs_at_once(stage):
    s = secured(stage)
    assert 11 * HOUR < s.limit("1") < 12 * HOUR
    assert spent_s(s) == s.limit("1") - ASKED_S
    s.run(8 * HOUR - 300, cycle_s=300)
    assert s.said("1")[1:] == [("return", "forecast")] and s.limit("1") > 11 * HOUR


def test_an_older_configuration_waits_for_the_limit(stage):
    s = stage()
    s.add("1", 11 * HOUR, limit_s=ASKED_S, elapsed_s=3 * HOUR)
    s.run()
    assert not s.decisions() and not any(type(ask) is AskForecasts for ask in s.controller.asked)


@pytest.mark.parametrize(
    ("forecast", "fields"),
    [
        (11 * HOUR, {"elapsed_s": HOUR}),
        (11 * HOUR, {"firm": True}),
        (11 * HOUR, {"mode": "off"}),
        (11 * HOUR, {"text": "budgets.user = 0.5"}),
        (9 * HOUR, {}),
        (9.7 * HOUR, {}),
        (10.1 * HOUR, {"text": "extend.early_confidence = 0.8"}),
        (13 * HOUR, {}),
        (needs(8 * HOUR, data_age_s=999), {}),
        (needs(8 * HOUR, activity="stalled"), {}),
        (Forecast(), {"text": 'extend.on_unknown = "grace"'}),
    ],
)
def test_any_other_job_waits_and_nothing_is_journalled(stage, forecast, fields):
    s = running(stage, forecast, **fields)
    s.run()
    assert not s.decisions()


@pytest.mark.parametrize("obstacle", ["planned start", "reservation", "maximum", "allocation"])
def test_it_gets_its_time_at_the_first_moment_when_nothing_is_in_the_way(stage, obstacle):
    s = running(stage)
    end, clear = s.queue.now + 7 * HOUR, dict(s.queue.site)
    if obstacle == "planned start":
        s.add("2", state="pending", planned_start=end, planned_nodes=("n1",))
    s.queue.site |= {
        "reservation": {"reservations": [Reservation(name="r", start=end + 600, end=1e9)]},
        "maximum": {"partitions": {"main": Partition(max_s=ASKED_S + 600)}},
        "allocation": {"has_allocations": True},
    }.get(obstacle, {})
    s.queue.charged["1"] = [Charge(allocation="minutes", left=600, rate=1)]
    s.run(60)
    assert not s.decisions()
    s.queue.jobs.pop("2", None)
    s.queue.site = clear | {"has_allocations": obstacle == "allocation"}
    s.queue.charged["1"] = [Charge(allocation="minutes", left=9 * HOUR, rate=1)]
    s.run()
    assert s.limit("1") > 11 * HOUR


def test_it_is_topped_up_near_its_limit(stage):
    s = secured(stage)
    s.script["1"] = s.limit("1") + 300
    s.queue.advance(s.limit("1") - 3 * HOUR - 600)
    s.run()
    assert s.said("1")[1:] == [("extend", "forecast")]


def test_the_parts_of_a_heterogeneous_job_get_and_return_time_together(stage):
    s = running(stage, leader="1")
    s.add("2", limit_s=ASKED_S, elapsed_s=3 * HOUR, leader="1")
    s.run()
    assert s.limit("1") == s.limit("2") > ASKED_S
    s.script["1"] = 8 * HOUR
    s.run()
    assert s.limit("1") == s.limit("2") == ASKED_S


@pytest.mark.parametrize("restarted", RESTARTS)
@pytest.mark.parametrize(("runtime", "cause"), [(8 * HOUR, "forecast"), (20 * HOUR, "hopeless")])
def test_time_is_given_back_when_the_evidence_turns(stage, runtime, cause, restarted):
    s = secured(stage)
    s.restart(restarted)
    s.script["1"] = runtime
    s.run(60)
    assert (s.said("1")[1:], s.limit("1"), spent_s(s)) == ([("return", cause)], ASKED_S, 0)


def test_a_job_keeps_the_part_that_it_may_still_need(stage):
    s = secured(stage)
    s.script["1"] = Forecast(quantiles_s=(7.5 * HOUR,) * len(LEVELS), data_age_s=1)
    s.run()
    assert (s.limit("1"), spent_s(s)) == (10.5 * HOUR, 0.5 * HOUR)


@pytest.mark.parametrize("signal_s", [600, HOUR])
def test_a_job_keeps_time_for_its_warning_signal(stage, signal_s):
    s = secured(stage, text=f'extend.longest_signal = "{signal_s}s"')
    s.queue.advance(6.7 * HOUR)
    s.script["1"] = needs(60)
    s.run()
    left_s = s.limit("1") - s.queue.jobs["1"].elapsed_s
    assert s.said("1")[1:] == [("return", "forecast")]
    assert 30 < left_s - max(signal_s, 900) < 300


def test_a_hopeless_job_keeps_its_time_once_its_request_is_near(stage):
    s = secured(stage, runtime=12 * HOUR)
    s.queue.advance(6.5 * HOUR)
    s.script["1"] = 20 * HOUR
    s.run()
    assert len(s.decisions()) == 1


def test_a_stalled_job_gives_its_time_back_only_at_the_last_chance(stage):
    s = secured(stage)
    s.script["1"] = Forecast(activity="stalled", data_age_s=1)
    s.run(5 * HOUR, cycle_s=600)
    assert s.limit("1") > ASKED_S
    s.run(HOUR, cycle_s=600)
    assert (s.said("1")[1:], s.limit("1")) == ([("return", "stalled")], ASKED_S)


def vague(total_s, elapsed_s):
    """A forecast whose 10% to 90% range spans a factor of two in the time left."""
    factors = (math.exp(0.27 * NormalDist().inv_cdf(level)) for level in LEVELS)
    return Forecast(quantiles_s=tuple((total_s - elapsed_s) * f for f in factors), data_age_s=1)


def test_a_wide_forecast_secures_the_whole_cap_while_it_is_free(stage):
    s = secured(stage, runtime=vague(12.5 * HOUR, 3 * HOUR))
    assert s.limit("1") > 12.25 * HOUR


def test_time_that_could_not_be_given_back_needs_a_surer_forecast(stage):
    s = running(stage, vague(12.5 * HOUR, 3 * HOUR), 'extend.longest_signal = "7h"')
    s.run()
    assert not s.decisions()
    s.script["1"] = 11 * HOUR
    s.run()
    assert s.said("1") == [("extend", "early")]


@pytest.mark.parametrize(("total_h", "kept"), [(12.5, True), (14, False)])
def test_time_that_is_unlikely_to_save_a_job_is_given_back_at_the_last_chance(stage, total_h, kept):
    s = secured(stage, runtime=12.4 * HOUR)
    s.queue.advance(5 * HOUR)
    s.script["1"] = vague(total_h * HOUR, 8.6 * HOUR)
    s.run()
    assert s.limit("1") > 12 * HOUR
    s.queue.advance(0.6 * HOUR)
    s.run()
    assert s.said("1")[1:] == ([] if kept else [("return", "unlikely")])
    assert (s.limit("1") > 12 * HOUR, s.limit("1") == ASKED_S) == (kept, not kept)


@pytest.mark.parametrize("reason", ["stale", "unknown", "gift", "changed", "paused"])
def test_nothing_is_given_back_in_doubt_or_against_an_administrator(stage, reason):
    s = secured(stage)
    if reason == "gift":
        gift = Order(attempt=s.queue.jobs["1"].attempt, action="extend", by="root", extra_s=60)
        s.controller.journal.order(gift)
        s.run()
    elif reason == "changed":
        s.queue.edit("1", limit_s=13 * HOUR)
    s.controller.journal.set_paused(reason == "paused", "root", s.queue.now)
    limit_s = s.limit("1")
    s.script["1"] = {"stale": needs(60, data_age_s=999), "unknown": Forecast()}.get(
        reason, 8 * HOUR
    )
    s.run(60)
    assert s.limit("1") == limit_s


def test_time_is_given_back_after_a_pause(stage):
    s = secured(stage)
    s.script["1"] = 8 * HOUR
    for paused in (True, False):
        s.controller.journal.set_paused(paused, "root", s.queue.now)
        s.run(60)
    assert [d.applied for d in s.decisions("1", "return")] == [False, True]


def test_a_wavering_forecast_changes_the_limit_only_a_few_times(stage):
    s = running(stage)
    for runtime in [11 * HOUR, 8 * HOUR] * 10:
        s.script["1"] = runtime
        s.run()
    assert (len(s.queue.changes), s.limit("1"), spent_s(s)) == (6, ASKED_S, 0)


def test_observing_records_one_grant_and_one_return(stage):
    s = running(stage, mode="observe")
    s.run(120)
    assert spent_s(s, observed=True) > HOUR
    for runtime in [8 * HOUR, 11 * HOUR] * 2:
        s.script["1"] = runtime
        s.run(60)
    assert s.said("1") == [("extend", "early"), ("return", "forecast")]
    assert (s.queue.changes, spent_s(s, observed=True)) == ([], 0)
    s.run(7 * HOUR - 600, cycle_s=300)
    assert s.said("1")[2:] == [("extend", "forecast")]


def test_observing_does_not_record_the_same_time_again_at_the_limit(stage):
    s = secured(stage, mode="observe")
    s.run(7 * HOUR, cycle_s=300)
    assert len(s.decisions("1", "extend")) == 1


@pytest.mark.parametrize(("requeued_at", "again"), [(5 * HOUR, True), (11 * HOUR, False)])
def test_early_time_counts_against_the_cap_only_if_the_attempt_reached_it(
    stage, requeued_at, again
):
    s = secured(stage, runtime=12 * HOUR)
    s.run(requeued_at - 3 * HOUR, cycle_s=HOUR)
    s.queue.send_back("1")
    s.run(30)
    assert (s.limit("1"), spent_s(s) > 0) == (ASKED_S, not again)
    s.queue.start("1")
    s.run(3 * HOUR, cycle_s=HOUR)
    assert (s.limit("1") > 12 * HOUR) == again


def test_a_large_queue_is_looked_at_in_turn_and_without_continuous_sampling(stage):
    s = stage(EARLY)
    for number in range(1000):
        s.add(str(number), limit_s=ASKED_S, elapsed_s=3 * HOUR)
    s.run(45)
    asks = [ask for ask in s.controller.asked if type(ask) is AskForecasts]
    attempts = [attempt for ask in asks for attempt in ask.attempts]
    assert len(attempts) == len(set(attempts)) == 1000
    assert not any(ask.near for ask in asks)


def test_a_job_that_the_controller_finds_overrunning_does_not_wait_for_its_turn(stage, monkeypatch):
    s = stage(EARLY)
    for number in range(1000):
        s.add(str(number), limit_s=ASKED_S, elapsed_s=3 * HOUR)
    handle = s.controller.journal.handle

    def flagging(request, now):
        answer = handle(request, now)
        return replace(answer, overrunning=("999", "gone")) if type(request) is Lease else answer

    monkeypatch.setattr(s.controller.journal, "handle", flagging)
    s.run()
    asks = [ask for ask in s.controller.asked if type(ask) is AskForecasts]
    ids = [attempt.partition("@")[0] for ask in asks for attempt in ask.attempts]
    assert len(ids) == 250 and "999" in ids


def test_a_job_at_its_limit_goes_before_an_early_one(stage):
    s = running(stage, text="hook.max_writes = 1")
    s.add("2", 3700, elapsed_s=3560)
    s.run()
    assert [job for _, job, _ in s.queue.changes] == ["2"]
