import pytest

from lastlap.plugin.hook.release import release_holds
from lastlap.plugin.scheduler import Node, Partition, Reservation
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


def test_a_lift_passes_a_planned_job_whatever_its_reason_for_waiting(blocked):
    s = blocked({"lift"})
    s.queue.edit("wide", eligible=False)
    s.run(15)
    assert s.queue.changes == [("lift", "short", 91)]


@pytest.mark.parametrize(
    ("key", "maxima"),
    [
        ("partitions", lambda s: {"a": Partition(), "b": Partition(max_s=s)}),
        ("qos_max_s", lambda s: {"q": s}),
        ("association_max_s", lambda s: {("lab", "ann", "b"): s}),
    ],
)
def test_an_estimate_stands_only_while_the_whole_limit_fits_every_maximum(blocked, key, maxima):
    s = blocked({"estimate"})
    s.queue.edit("short", partition="a,b", qos="q", account="lab", user="ann")
    s.queue.site |= {"estimates_overrun": True, key: maxima(7200)}
    s.run(30)
    s.queue.site[key] = maxima(7140)
    s.run(30)
    assert [change[:2] for change in s.queue.changes] == [
        ("estimate", "short"),
        ("release", "short"),
    ]


@pytest.mark.parametrize("ability", ["lift", "estimate"])
def test_on_an_untested_scheduler_backfill_only_observes(blocked, ability):
    s = blocked({ability})
    s.queue.site["untested"] = "it is new"
    s.run(60)
    assert (s.said("short"), s.queue.changes) == ([(ability, "backfill")], [])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s: s.script.update(first=1200),
        lambda s: s.script.pop("short"),
        lambda s: s.queue.edit("short", cores=5),
        lambda s: s.queue.edit("short", limit_s=1800),
        lambda s: s.queue.edit("wide", submit=s.queue.now - 61 * 3600),
        lambda s: s.queue.edit("short", cores=4, user="poor"),
    ],
    ids=["closing gap", "no forecast", "too wide", "fits anyway", "starving job", "no budget"],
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


def test_an_estimates_file_that_cannot_be_written_is_told_once_and_fails_no_cycle(blocked, caplog):
    s = blocked({"estimate"}, 'backfill.estimates_file = "missing/estimates"')
    s.run(45)
    assert s.queue.jobs["short"].estimate_s == 900
    assert caplog.text.count("new jobs get no estimates: cannot write") == 1


def test_an_outlived_estimate_is_revised_where_that_is_possible(blocked):
    s = blocked({"estimate", "revise"})
    s.run()
    s.queue.start("short")
    s.script["short"] = needs(1000)
    s.run(900)
    assert [1900 < value < 2100 for _, _, value in s.queue.changes] == [False, True]


def test_a_job_that_starves_elsewhere_does_not_stop_backfill_here(blocked):
    s = blocked({"lift"})
    s.queue.site["partitions"] = {
        "main": Partition(nodes=frozenset({"n1", "n2"})),
        "gpu": Partition(nodes=frozenset({"g1"})),
    }
    s.add("starving", state="pending", partition="gpu", submit=0.0)
    s.run()
    assert s.queue.changes == [("lift", "short", 91)]


@pytest.mark.parametrize(
    ("start_in_s", "end_in_s", "node", "estimate_s"),
    [
        (10_000, 20_000, "n2", None),
        (11_000, 20_000, "n2", 900),
        (10_000, 20_000, "g1", 900),
        (-10, 600, "n2", None),
        (-10, 20_000, "n2", 900),
    ],
)
def test_an_estimate_goes_when_the_limit_could_run_into_a_reservation(
    blocked, tmp_path, start_in_s, end_in_s, node, estimate_s
):
    s = blocked({"estimate"}, 'backfill.estimates_file = "estimates"')
    partitions = {"main": Partition(nodes=frozenset({"n1", "n2"}))}
    s.queue.site |= {"estimates_overrun": True, "partitions": partitions}
    s.run()
    start, end = s.queue.now + start_in_s, s.queue.now + end_in_s
    reservation = Reservation(name="r", start=start, end=end, nodes=frozenset({node}))
    s.queue.site["reservations"] = [reservation]
    s.run()
    assert s.queue.jobs["short"].estimate_s == estimate_s
    offered = "mesh" in (tmp_path / "estimates").read_text()
    assert offered == (estimate_s is not None and node == "n2")


@pytest.mark.parametrize("cut", [True, False])
def test_a_job_that_started_with_our_estimate_as_its_limit_gets_its_owners_back(blocked, cut):
    s = blocked({"estimate"})
    s.run()
    s.queue.site |= {"abilities": frozenset(), "estimates_cut": cut}
    s.queue.start("short")
    s.queue.edit("short", limit_s=900)
    s.restart_hook()
    s.run(60)
    # Where estimates do not cut, it was its owner or an administrator who lowered the limit.
    assert s.limit("short") == (7200 if cut else 900)


def test_the_timer_withdraws_an_estimate_early_once_it_would_cut_the_limit(blocked):
    s = blocked({"estimate"})
    s.run()
    assert list(release_holds(s.queue, expired_by=s.queue.now)) == []
    s.queue.site["estimates_cut"] = True
    assert [each.job for each in release_holds(s.queue, expired_by=s.queue.now)] == ["short"]
