import pytest

from lastlap.core.wire.hook import AppendDecisions, CloseDecisions
from lastlap.plugin.scheduler import Charge, Partition, Reservation
from tests.plugin.stage import Crash, Stage

ALLOWING = '[extend]\nmode = "act"\nmax_request = "200%"\n'


def staged(folder, settings=ALLOWING, **fields):
    stage = Stage(folder, settings)
    stage.add("1", **{"elapsed_s": 600} | fields)
    return stage


def answer(stage, extra_s, **options):
    stage.request("1", extra_s, **options)
    stage.run(30)
    return stage.decisions("1")[-1].reason


def plan_a_start(stage, in_s):
    plan = {"planned_start": stage.queue.now + in_s, "planned_nodes": ("n1",)}
    stage.add("2", state="pending", user="bob", **plan)


def test_a_request_needs_no_forecast_is_charged_and_takes_effect_once(tmp_path):
    stage = staged(tmp_path, cores=4)
    assert answer(stage, 7230) == "Its owner asked for 2h more."
    assert stage.queue.changes == [("set_limit", "1", 10800)]
    assert stage.controller.journal.spent("user", 0) == {"ann": 4 * 7200}
    assert "of which it has had 2h. It could get no extra time now" in answer(stage, 60)


@pytest.mark.parametrize(
    ("settings", "fields", "says"),
    [
        ('[extend]\nmode = "act"', {}, "the site's rules do not allow that"),
        (ALLOWING + '[[rules]]\nuser = "ann"\nmax_request = "0"', {}, "do not allow that"),
        (
            ALLOWING + '[[rules]]\nmax_request = "45m"',
            {},
            "45m of extra time in all. It could get 45m",
        ),
        (ALLOWING + "[[rules]]\nnever = true", {}, "never extended"),
        (ALLOWING + '[[rules]]\napp = "x"\nnever = true', {}, "its program, which is not known"),
        (ALLOWING + '[[rules]]\nextend = "off"', {}, "Extension is off"),
        (ALLOWING + "[budgets]\nuser = 2", {"cores": 4}, "core-hours in 30d. It could get 30m"),
        (ALLOWING, {"firm": True}, "its limit is firm"),
        (ALLOWING, {"state": "suspended"}, "not running"),
        (ALLOWING, {"partition": "short"}, "short allows at most 1h20m. It could get 20m now"),
        (ALLOWING, {"partition": "endless"}, "would not change when it is ended"),
    ],
)
def test_a_refusal_names_its_cause_and_what_could_be_had(tmp_path, settings, fields, says):
    stage = staged(tmp_path, settings, **fields)
    partitions = {"short": Partition(max_s=4800), "endless": Partition(grace_s=float("inf"))}
    stage.queue.site["partitions"] = partitions
    assert says in answer(stage, 3600, waits=True)
    assert not stage.queue.changes and not stage.controller.journal.orders()


def test_an_accounting_limit_holds(tmp_path):
    stage = staged(tmp_path)
    stage.queue.site["has_allocations"] = True
    stage.queue.charged["1"] = [Charge(allocation="GrpTRESMins", rate=1, left=600)]
    assert "It could get 10m now" in answer(stage, 3600)


def test_less_than_the_schedulers_unit_is_refused(tmp_path):
    assert "the scheduler cannot add less than 1m" in answer(staged(tmp_path), 59)


def test_a_reservation_holds_and_what_was_offered_is_granted(tmp_path):
    stage = staged(tmp_path)
    start = stage.queue.now + 3000 + 35 + 900
    stage.queue.site["reservations"] = [Reservation(name="r", start=start, end=1e9, nodes=None)]
    assert "It could get 15m now" in answer(stage, 3600)
    answer(stage, 900)
    assert stage.limit("1") == 4500


def test_a_request_waits_for_a_gap_across_restarts_and_is_noted_once(tmp_path):
    stage = staged(tmp_path)
    plan_a_start(stage, 3000)
    assert "waits for a gap, as job 2 is planned" in answer(stage, 3600, waits=True)
    stage.restart("hook and controller")
    stage.run(900)
    del stage.queue.jobs["2"]
    stage.run(60)
    assert stage.said("1") == [("refuse", "waiting"), ("extend", "request")]
    assert stage.limit("1") == 7200


@pytest.mark.parametrize("fault", [None, (AppendDecisions, Crash, 2)])
def test_a_new_request_replaces_the_one_that_waits(tmp_path, fault):
    stage = staged(tmp_path)
    plan_a_start(stage, 3600)
    answer(stage, 3600, waits=True)
    stage.request("1", 600)
    stage.stumble(0, fault)
    del stage.queue.jobs["2"]
    stage.run(60)
    assert stage.limit("1") == 4200 and not stage.controller.journal.orders()


def test_neither_a_waiting_nor_a_refused_request_holds_up_a_rescue(tmp_path):
    for waits in (False, True):
        stage = staged(tmp_path, elapsed_s=3500, runtime=3800)
        plan_a_start(stage, 1000)
        stage.request("1", 3600, waits)
        stage.run()
        assert stage.limit("1") > 3600


def test_a_request_is_for_one_attempt_and_expires_unread(tmp_path):
    stage = staged(tmp_path)
    stage.request("1", 600, waits=True)
    stage.queue.send_back("1")
    stage.queue.start("1")
    stage.request("1", 600)
    stage.queue.advance(700)
    stage.run()
    over, expired = (each.reason for each in stage.decisions())
    assert "has ended" in over and "did not see" in expired and not stage.queue.changes


def test_a_crash_after_the_change_does_not_repeat_it(tmp_path):
    stage = staged(tmp_path)
    stage.request("1", 600)
    stage.stumble(0, (CloseDecisions, Crash, 0))
    stage.run(60)
    assert stage.queue.changes == [("set_limit", "1", 4200)] and stage.decisions("1")[0].applied


def test_all_parts_of_a_heterogeneous_job_get_the_time(tmp_path):
    stage = staged(tmp_path, leader="0")
    stage.add("0", elapsed_s=600, leader="0")
    answer(stage, 600)
    assert stage.limit("0") == stage.limit("1") == 4200
