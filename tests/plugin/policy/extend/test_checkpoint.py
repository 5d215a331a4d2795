import pytest

from lastlap.core.checkpoints import Checkpoints
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.plugin.policy.preempt.victims import Candidate, choose
from lastlap.plugin.scheduler import Partition, Reservation
from tests.plugin.stage import Stage, needs

UNKNOWN = {"quantiles_s": (), "doubt": "no source answered"}


@pytest.fixture
def stage(tmp_path):
    def staged(text="", on="true"):
        return Stage(tmp_path, f'extend.mode = "act"\nextend.checkpoints = {on}\n{text}')

    return staged


def saved_at(last_s, period_s=1800, remaining_s=50_000, reported=True, writing=False, **fields):
    """By default a job that is far from done, with a limit of 3600 s."""
    times = {"last_s": last_s, "period_s": period_s, "next_s": last_s + period_s + 60}
    return needs(
        remaining_s, checkpoints=Checkpoints(reported=reported, writing=writing, **times), **fields
    )


def changes(s):
    return [(d.action, d.cause, d.after_s) for d in s.decisions("1") if d.applied]


@pytest.mark.parametrize("fields", [{}, UNKNOWN, {"reported": False}])
def test_a_job_that_cannot_finish_is_carried_to_its_next_checkpoint(stage, fields):
    s = stage()
    s.add("1", saved_at(2000, **fields))
    s.run(300)
    assert changes(s) == [("extend", "checkpoint", 3900)]


def test_an_older_configuration_ignores_checkpoints(stage):
    s = stage(on="false")
    s.add("1", saved_at(2000))
    s.run()
    assert s.said("1") == [("refuse", "forecast")]


@pytest.mark.parametrize(
    "forecast",
    [
        saved_at(3200, 1000),
        saved_at(2800, 1300, reported=False),
        saved_at(2000, 1500),
        saved_at(2000, activity="idle"),
        saved_at(2000, data_age_s=999),
        saved_at(2000, remaining_s=50),
    ],
    ids=["costs more", "a guess counts half", "comes in time", "idle", "stale", "finishes"],
)
def test_no_time_is_given_for_a_checkpoint_that_is_not_worth_it(stage, forecast):
    s = stage()
    s.add("1", forecast)
    s.run(30)
    assert changes(s) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extend.max_extension = "4m"', "cap"),
        ("budgets.user = 0.05", "budget"),
        ("", "reservation"),
    ],
)
def test_it_gets_nothing_unless_every_bound_lets_it_reach_the_checkpoint(stage, text, cause):
    s = stage(text)
    if not text:
        s.queue.site["reservations"] = [
            Reservation(name="r", start=s.queue.now + 400, end=1e9, nodes=None)
        ]
    s.add("1", saved_at(2000))
    s.run()
    assert s.said("1") == [("refuse", cause)]
    assert "checkpoint" in s.decisions("1")[0].reason


@pytest.mark.parametrize(
    ("fields", "limit_s"),
    [({"reported": False}, 3780), ({}, 3600), ({"reported": False, "chained": True}, 3600)],
)
def test_only_more_than_a_guess_makes_a_doubtful_rescue_not_worth_trying(stage, fields, limit_s):
    s = stage()
    s.add("1", saved_at(3390, 1800, 1130, **fields))
    s.run()
    assert min(s.limit("1"), 3780) == limit_s


def test_a_checkpointing_job_that_will_surely_finish_gets_its_time(stage):
    s = stage()
    s.add("1", saved_at(3390, 1800, 500))
    s.run()
    assert s.said("1") == [("extend", "forecast")]


@pytest.mark.parametrize(
    ("text", "last_s", "reported", "early"),
    [
        ("", 130, True, True),
        ("", 1730, True, False),
        ("", 1730, False, True),
        ("extend.waste_cost = 50", 1730, False, False),
    ],
)
def test_early_time_must_be_worth_the_work_at_risk(stage, text, last_s, reported, early):
    """The checkpoint after the one at 1730 s comes 70 s before the limit."""
    s = stage(f"extend.early = true\n{text}")
    s.add("1", saved_at(last_s, 1800, 2560, reported), elapsed_s=1800)
    s.run()
    assert s.said("1") == [("extend", "early")] * early


def test_a_short_budget_goes_to_the_job_with_more_work_at_risk(stage):
    s = stage("budgets.user = 0.2")
    s.add("1", saved_at(3000, 1800, 600))
    s.add("2", needs(650))
    s.run()
    assert (s.said("1"), s.said("2")) == ([("refuse", "budget")], [("extend", "forecast")])


def carried(stage, text='end.mode = "act"', **fields):
    """A job that has been extended to 4200 s, and has now run for 3805 s."""
    s = stage(text)
    s.add("1", saved_at(2000, 2100, **fields))
    s.run(405)
    assert changes(s) == [("extend", "checkpoint", 4200)]
    return s


@pytest.mark.parametrize("fields", [{}, UNKNOWN])
def test_the_rest_is_taken_back_once_it_has_stopped_writing(stage, fields):
    s = carried(stage, **fields)
    for forecast in (Forecast(), needs(50_000), saved_at(3800, writing=True, **fields)):
        s.script["1"] = forecast
        s.run(15)
        assert s.limit("1") == 4200
    s.script["1"] = saved_at(3800, **fields)
    s.run()
    assert changes(s)[1:] == [("end", "checkpoint", 3840)]


@pytest.mark.parametrize(("fields", "state"), [({}, "cancelled"), (UNKNOWN, "running")])
def test_a_checkpoint_alone_does_not_cost_a_job_the_sites_own_grace(stage, fields, state):
    s = stage('end.mode = "act"\nend.cancel = true')
    s.queue.site |= {"partitions": {"main": Partition(grace_s=600)}, "abilities": {"cancel"}}
    s.add("1", saved_at(2100, 2100, **fields))
    s.run(600)
    assert changes(s) == [("extend", "checkpoint", 3660)]
    s.script["1"] = saved_at(3990, 2100, **fields)
    s.run(60)
    assert s.queue.jobs["1"].state == state


@pytest.mark.parametrize("fields", [{"chained": True}, {"remaining_s": 300}, {"last_phase": "yes"}])
def test_a_job_that_may_finish_or_needs_its_signal_keeps_the_rest(stage, fields):
    s = carried(stage)
    s.script["1"] = saved_at(3800, **fields)
    s.run(30)
    assert s.limit("1") == 4200


@pytest.mark.parametrize(("signal", "limit_s"), [("1h", 72_000 + 3000), ("1m", 73_140)])
def test_without_ending_it_keeps_time_for_its_warning_signal(stage, signal, limit_s):
    s = stage(f'extend.longest_signal = "{signal}"')
    s.add("1", saved_at(60_000, 14_940, 1e6), limit_s=72_000, elapsed_s=71_900)
    s.run(120)
    s.script["1"] = saved_at(72_010, 14_940, 1e6)
    s.run()
    assert s.limit("1") == limit_s


def test_it_is_topped_up_for_a_late_checkpoint_but_not_carried_to_a_second(stage):
    s = carried(stage, "")
    s.script["1"] = saved_at(2000, 2190)
    s.run(150)
    assert s.limit("1") == 4260
    s.script["1"] = saved_at(3900, 320)
    s.run(200)
    assert s.limit("1") == 4260


def test_a_hopeless_job_is_not_ended_just_before_a_checkpoint(stage):
    s = stage('end.mode = "act"')
    s.add("1", 4000)
    s.run(210)
    limit_s = s.limit("1")
    s.script["1"] = saved_at(2000, 1650)
    s.run(30)
    assert s.limit("1") == limit_s > 3710
    s.script["1"] = saved_at(3630, 1650)
    s.run()
    assert s.said("1")[-1] == ("end", "forecast")


@pytest.mark.parametrize(
    ("reported", "other_s", "victim"),
    [(True, 1000, "old"), (False, 1000, "new"), (False, 7000, "old")],
)
def test_a_victim_loses_only_its_work_since_a_checkpoint(reported, other_s, victim):
    def candidate(name, elapsed_s, forecast):
        return Candidate(
            Job(id=name, raw_id=name, state="running", elapsed_s=elapsed_s), forecast, 1
        )

    old = candidate("old", 10_000, saved_at(9900, reported=reported))
    choice = choose([old, candidate("new", other_s, Forecast())], 1, 0)
    assert [job.id for job in choice.victims] == [victim]
