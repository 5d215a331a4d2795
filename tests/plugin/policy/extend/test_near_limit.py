import pytest

from lastlap.core.decisions import Order
from lastlap.core.forecasts import Forecast
from lastlap.plugin.scheduler import Node, Partition, Reservation
from tests.plugin.stage import needs


def test_a_job_is_extended_in_steps_until_it_should_finish(stage):
    s = stage()
    s.add("1", needs(4000), elapsed_s=1000)
    s.run()
    assert s.said("1") == []
    s.queue.advance(2400)
    s.script["1"] = 4100
    s.run(690)
    assert s.queue.jobs["1"].state == "running"
    assert 4100 <= s.limit("1") <= 4500
    assert {action for action, _ in s.said("1")} == {"extend"}
    assert sum(d.after_s - d.before_s for d in s.decisions("1") if d.applied) == s.limit("1") - 3600
    assert s.controller.jobs[s.queue.jobs["1"].attempt].requested_s == 3600


def test_a_refusal_is_journalled_once_and_still_reconsidered(stage):
    s = stage()
    s.add("1", 9000)
    s.run(120)
    s.script["1"] = 3700
    s.run()
    assert s.said("1") == [("refuse", "forecast"), ("extend", "forecast")]


def test_observe_mode_records_one_decision_and_changes_nothing(stage):
    s = stage(mode="observe")
    s.add("1", 3700)
    s.run(300)
    assert [(d.action, d.observed, d.applied) for d in s.decisions()] == [("extend", True, False)]
    assert (s.queue.changes, s.queue.jobs["1"].state) == ([], "timeout")
    assert s.controller.journal.spent("user", 0) == {}


@pytest.mark.parametrize("age_s", [None, 121])
def test_a_stale_forecast_is_no_forecast(stage, age_s):
    s = stage()
    s.add("1", needs(300, data_age_s=age_s))
    s.run()
    assert s.said("1") == [("refuse", "unknown")]


@pytest.mark.parametrize(
    ("text", "fields", "cause"),
    [
        (
            '[[rules]]\nuser = "a*"\nextend = "act"\n[[rules]]\npartition = "main"\nnever = true',
            {},
            "rule",
        ),
        ('[[rules]]\nqos = ["long", "huge"]\nmax_extension = "0"', {"qos": "long"}, "cap"),
        ('[[rules]]\naccount = "poor"\naccount_budget = 0', {"account": "poor"}, "budget"),
        ('[[rules]]\napp = "gmx*"\nself_timed = true', {}, "rule"),
        ("budgets.array = 1", {"array": "1", "cores": 64}, "budget"),
        ("", {"firm": True}, "firm"),
        ("", {"fixed": "it is a subjob"}, "fixed"),
    ],
)
def test_rules_refuse_a_job_that_the_forecast_would_save(stage, text, fields, cause):
    s = stage(text)
    s.add("1", needs(300, app="gmx_mpi"), **fields)
    s.add("2", needs(300, app="xz"), user="bob", partition="other")
    s.run()
    assert s.said("1") == [("refuse", cause)]
    assert s.said("2") == [("extend", "forecast")]


def test_a_rule_can_act_on_one_partition_while_the_rest_is_observed(stage):
    s = stage('[[rules]]\npartition = "pilot"\nextend = "act"', mode="observe")
    s.add("1", 3700, partition="pilot")
    s.add("2", 3700)
    s.run()
    assert [job_id for _, job_id, _ in s.queue.changes] == ["1"]


def reserved(s, start_in_s, name="r", end_in_s=9999, nodes=None):
    now = s.queue.now
    reservation = Reservation(name=name, start=now + start_in_s, end=now + end_in_s, nodes=nodes)
    s.queue.site["reservations"] = [reservation]


@pytest.mark.parametrize(
    ("grace_s", "start_in_s", "limit_s"), [(0, 354, 3660), (0, 355, 3720), (60, 355, 3660)]
)
def test_an_extension_stops_short_of_a_reservation_with_grace_and_kill_wait(
    stage, grace_s, start_in_s, limit_s
):
    s = stage('extend.on_unknown = "grace"')
    s.queue.site["partitions"] = {"main": Partition(grace_s=grace_s)}
    reserved(s, start_in_s)
    s.add("1")
    s.run(60)
    assert s.limit("1") == limit_s


@pytest.mark.parametrize(
    ("arrange", "cause"),
    [
        (lambda s: reserved(s, -100, "mine", end_in_s=250), "reservation"),
        (lambda s: s.queue.site.update(reservations=None), "reservation"),
        (lambda s: s.queue.site.update(partitions={"main": Partition(max_s=3600)}), "maximum"),
        (lambda s: s.queue.site.update(qos_max_s={"": 3630}), "maximum"),
        (lambda s: s.queue.site.update(association_max_s={("", "ann", ""): 3600}), "maximum"),
        (lambda s: s.queue.site.update(association_max_s={("", "ann", ""): 600}), "forecast"),
        (
            lambda s: s.queue.site.update(nodes={"n1": Node(cores=1, free=0, draining=True)}),
            "draining",
        ),
        (lambda s: reserved(s, 0, nodes=frozenset({"n2"})), "forecast"),
        (lambda s: reserved(s, -100, end_in_s=-1), "forecast"),
    ],
)
def test_the_cluster_bounds_an_extension(stage, arrange, cause):
    s = stage()
    s.add("1", 3700, reservation="mine")
    arrange(s)
    s.run()
    assert s.said("1") == [("extend" if cause == "forecast" else "refuse", cause)]


def test_the_delay_allowed_to_a_waiting_job_is_for_all_steps_together(stage):
    s = stage('extend.on_unknown = "grace"\nextend.max_delay = "4m"')
    s.add("1")
    s.add("2", state="pending", planned_nodes=("n1",))
    for _ in range(30):
        s.queue.edit("2", planned_start=s.queue.jobs["1"].start + s.limit("1"))
        s.run()
        s.queue.advance(15)
    assert s.limit("1") == 3840
    assert s.said("1")[-1] == ("refuse", "planned start")


def test_a_job_planned_beside_this_one_does_not_stop_it(stage):
    s = stage()
    s.add("1", 3700)
    s.add("2", state="pending", planned_nodes=("n1",), planned_start=s.queue.now + 30)
    s.run()
    assert s.said("1") == [("extend", "forecast")]


def test_a_budget_holds_within_one_cycle_and_fills_again_as_it_rolls(stage):
    s = stage('budgets.user = 0.1\nbudgets.window = "1d"')
    for job_id in "123":
        s.add(job_id, 3700)
    s.run()
    assert sorted(map(s.limit, "123")) == [3600, 3780, 3780]
    s.queue.advance(86401)
    s.add("4", 3700)
    s.run()
    assert s.limit("4") == 3780


def test_one_part_can_bar_a_whole_heterogeneous_job(stage):
    s = stage()
    reserved(s, 240, nodes=frozenset({"n2"}))
    s.add("1", 3700, leader="1")
    s.add("2", leader="1", nodes=("n2",))
    s.run()
    assert s.said("1") == s.said("2") == [("refuse", "reservation")]


def test_trials_stop_after_two_failures(stage):
    s = stage("extend.trial = true")
    for job_id in "123":
        s.add(job_id, Forecast(app="sim", always_times_out=True, data_age_s=1))
        s.run(15)
        s.queue.advance(2000)
    assert list(map(s.limit, "123")) == [4500, 4500, 3600]


def test_a_manual_extension_does_not_pass_a_reservation(stage):
    s = stage()
    s.add("1", elapsed_s=100)
    reserved(s, 4000)
    for attempt in (s.queue.jobs["1"].attempt, "9@9"):
        s.controller.journal.order(Order(attempt=attempt, action="extend", by="root", extra_s=3600))
    s.run(30)
    assert s.said("1") == s.said("9") == [("refuse", "manual")]


def test_an_exempt_job_is_left_alone(stage):
    s = stage()
    s.add("1", 3700)
    s.controller.journal.order(Order(attempt=s.queue.jobs["1"].attempt, action="exempt", by="root"))
    s.run(30)
    assert (s.queue.changes, s.said("1")[-1]) == ([], ("refuse", "exempt"))


def test_a_job_with_grace_to_spare_waits_for_one_with_none(stage):
    s = stage('extend.on_unknown = "grace"\nhook.max_writes = 1')
    s.queue.site["partitions"] = {"soft": Partition(grace_s=600)}
    s.add("1", elapsed_s=3610, partition="soft")
    s.add("2", elapsed_s=3580)
    s.run()
    assert [job_id for _, job_id, _ in s.queue.changes] == ["2"]


def test_an_ending_waits_for_an_extension(stage):
    s = stage('end = { mode = "act", cancel = true }\nhook.max_writes = 1')
    s.queue.site["abilities"] = frozenset({"cancel"})
    s.queue.site["partitions"] = {"soft": Partition(grace_s=60)}
    s.add("1", 90_000, elapsed_s=3620, partition="soft")
    s.add("2", 3700, elapsed_s=3540)
    s.run(15)
    assert [change[:2] for change in s.queue.changes] == [("set_limit", "2"), ("cancel", "1")]
