import pytest

from lastlap.plugin.scheduler import Node
from tests.plugin.stage import needs


@pytest.fixture
def blocked(stage):
    """`n2` idles until `wide` starts, when `first` has ended: by its limit, in 3,000 s."""

    def build(abilities, text="", mode="act"):
        s = stage(f'backfill.mode = "{mode}"\n{text}', mode="off")
        nodes = {"n1": Node(cores=4, free=0), "n2": Node(cores=4, free=4)}
        s.queue.site |= {"abilities": frozenset(abilities), "nodes": nodes}
        s.add("first", 2600, elapsed_s=600, cores=4)
        plan = {"planned_nodes": ("n1", "n2"), "planned_start": s.queue.now + 3000}
        s.add("wide", state="pending", priority=90, cores=8, node_count=2, **plan)
        s.add("short", 900, state="pending", priority=50, limit_s=7200, cores=4, name="mesh")
        return s

    return build


def test_a_job_that_fits_is_lifted_once_and_put_back_if_it_does_not_start(blocked):
    s = blocked({"lift"})
    s.run(600)
    assert s.queue.changes == [("lift", "short", 91), ("release", "short", None)]
    assert s.queue.jobs["short"].priority == 50


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s: s.script.update(first=1200),
        lambda s: s.script.pop("short"),
        lambda s: s.queue.edit("short", cores=5),
        lambda s: s.queue.edit("short", limit_s=1800),
        lambda s: s.queue.edit("wide", submit=s.queue.now - 49 * 3600),
        lambda s: s.queue.edit("short", cores=4, user="poor"),
    ],
    ids=["closing hole", "no forecast", "too wide", "fits anyway", "starving job", "no budget"],
)
def test_no_lift(blocked, spoil):
    s = blocked({"lift"}, '[[rules]]\nuser = "poor"\nuser_budget = 0.5')
    spoil(s)
    s.run(30)
    assert s.queue.changes == []


@pytest.mark.parametrize("ability", ["lift", "estimate"])
def test_observe_mode_records_it_once(blocked, ability):
    s = blocked({ability}, mode="observe")
    s.run(60)
    assert (s.said("short"), s.queue.changes) == ([(ability, "backfill")], [])


def test_an_estimate_is_renewed_and_is_withdrawn_for_a_starving_job(blocked):
    s = blocked({"estimate"}, 'backfill.expiry = "10m"')
    s.run(600)
    assert s.queue.changes == [("estimate", "short", 900)] * 2
    s.queue.edit("wide", submit=0.0)
    s.run()
    assert s.queue.jobs["short"].estimate_s is None


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("", {"estimate_s": 600}),
        ("", {"firm": True}),
        ('[[rules]]\nname = "mesh"\nself_timed = true', {}),
        ('[[rules]]\napp = "gmx"\nself_timed = true', {}),
    ],
)
def test_no_estimate_over_an_owners_or_for_what_may_stop_by_its_own_clock(blocked, text, fields):
    s = blocked({"estimate"}, text)
    s.queue.edit("short", **fields)
    s.run(30)
    assert s.queue.changes == []


def test_estimates_go_when_the_scheduler_stops_taking_them_as_soft(blocked, tmp_path):
    s = blocked({"estimate"}, 'backfill.estimates_file = "estimates"')
    s.run()
    assert (
        tmp_path / "estimates"
    ).read_text() == "lastlap-estimates 1 1000300 3600\n1000 7200 900 mesh\n"
    s.queue.site["abilities"] = frozenset()
    s.run()
    assert s.queue.jobs["short"].estimate_s is None
    assert (tmp_path / "estimates").read_text().count("\n") == 1


def test_an_outlived_estimate_is_revised_where_that_is_possible(blocked):
    s = blocked({"estimate", "revise"})
    s.run()
    s.queue.start("short")
    s.script["short"] = needs(1000)
    s.run(900)
    assert [1900 < value < 2100 for _, _, value in s.queue.changes] == [False, True]
