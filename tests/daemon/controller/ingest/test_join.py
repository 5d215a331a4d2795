"""Windows that are late, early, too many or absurd, and clocks that disagree."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.machine import Machine
from lastlap.core.wire.admin import AskExplanation, AskJobs, AskModels, AskNodes
from lastlap.core.wire.hook import AskForecasts, Lease, SnapshotChunk
from lastlap.core.wire.node import Report
from lastlap.daemon.controller.api import jobs as job_queries
from lastlap.daemon.controller.ingest import join, unmatched
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.thinning import NEWEST, PAST
from tests.daemon.controller.site import Site, reread, windows_of
from tests.paced import paced

RUN = paced(60)


def started(site, **fields):
    job = site.new_job(**fields)
    site.show(job)
    return job, windows_of(RUN, job, job.start)


def arrive(site, *windows, node="n1", sent_at=None, route=None, **fields):
    """Received, and not yet worked on."""
    report = Report(node=node, sent_at=sent_at or site.now, windows=windows, **fields)
    site.dispatcher.joiner.take(report, route or node.encode(), site.now)


def node_readings(site, job):
    return list(site.dispatcher.attempts.get(job.attempt).node_readings.values())


def test_under_overload_far_windows_are_dropped_and_counted_but_not_near_or_final_ones(
    site, monkeypatch
):
    monkeypatch.setattr(join, "WAITING_BYTES", 8000)  # Five of these windows.
    (near, nears), (ending, endings), (far, fars) = (started(site) for _ in range(3))
    site.report(nears[:1])
    site.forecast(near, near=True, near_s=600)
    site.now += 60
    arrive(site, endings[-1], *nears[1:], *fars[:-1])
    site.dispatcher.joiner.work(site.now, 0)
    assert [site.windows(job) for job in (near, ending, far)] == [20, 1, 0]
    site.dispatcher.joiner.work(site.now, 100)
    assert node_readings(site, far)[0].age_s == fars[-2].ages_s[-1]
    assert site.dispatcher.joiner.counts == {"joined": 26, "dropped": 14}


def test_a_bad_window_is_refused_and_the_others_of_its_report_are_kept(site):
    (job, windows), (other, others) = started(site), started(site)
    with pytest.raises(LastlapError, match="do not fit its channels"):
        arrive(site, replace(others[0], readings=b"odd"), windows[0])
    site.dispatcher.joiner.work(site.now, 100)
    assert [site.windows(job), site.windows(other)] == [1, 0]


def test_large_windows_fill_the_line_sooner(site, monkeypatch):
    monkeypatch.setattr(join, "WAITING_BYTES", 1 << 20)
    _, windows = started(site)
    names = tuple(f"{number:0128}" for number in range(128))
    arrive(site, *[replace(windows[0], partial=names)] * 100)
    assert 30 < site.dispatcher.joiner.backlog < 50


def test_what_nodes_say_of_themselves_is_bounded_over_all_names(site, monkeypatch):
    monkeypatch.setattr(join, "DESCRIPTION_BYTES", 1 << 20)
    absent = {f"{number}": "x" * 512 for number in range(128)}

    def describe(name):
        report = Report(node=name, sent_at=site.now, machine=Machine(), absent=absent)
        site.dispatcher.joiner.take(report, b"route", site.now)

    for _ in range(100):
        describe("n1")
    with pytest.raises(LastlapError, match="descriptions pass 1 MiB"):
        for number in range(20):
            describe(f"m{number}")
    site.dispatcher.joiner.forget_nodes(site.now + 1)
    describe("n2")


def test_a_far_window_that_has_waited_too_long_is_dropped(site):
    _, windows = started(site)
    arrive(site, windows[0])
    site.dispatcher.joiner.work(site.now + join.WAIT_S + 1, 100)
    assert site.dispatcher.joiner.counts == {"dropped": 1}


def test_a_node_that_floods_with_unknown_jobs_displaces_only_its_own_early_windows(
    site, monkeypatch
):
    monkeypatch.setattr(unmatched, "NODE_BYTES", 25_000)
    job = site.new_job()
    windows = windows_of(RUN, job, job.start, 0.2)
    site.report(windows)
    site.report([replace(windows[0], key="9")] * 100, "n2")
    assert site.dispatcher.joiner.counts["unmatched"] > 80
    site.show(replace(job, elapsed_s=site.now - job.start))
    assert site.windows(job) == len(windows)
    site.now += unmatched.HOLD_S
    site.show()
    assert site.dispatcher.joiner.counts["unmatched"] == 100


def test_a_window_that_was_held_up_on_the_way_does_not_pass_for_fresh(site):
    job, windows = started(site)
    site.report(windows[:5])
    sent_at = job.start + windows[5].ages_s[-1]
    site.now = sent_at + 200
    arrive(site, windows[5], sent_at=sent_at)
    site.dispatcher.joiner.work(site.now, 1)
    assert site.forecast(job).data_age_s == pytest.approx(200, abs=1)


def test_a_node_that_was_frozen_and_then_had_its_clock_set_is_fresh_again(site):
    job, windows = started(site)
    site.report(windows[:5])
    sent_at = job.start + windows[5].ages_s[-1]
    site.now = sent_at + 200
    arrive(site, windows[5], sent_at=sent_at, stepped_s=200)
    site.dispatcher.joiner.work(site.now, 1)
    assert site.forecast(job).data_age_s == 0
    assert site.ask(AskNodes()).nodes[0].skew_s == pytest.approx(0, abs=1)


@pytest.mark.parametrize("ahead_s", [0.4, 3600, -3600])
def test_a_daemon_restarted_under_another_clock_does_not_count_the_job_twice(site, ahead_s):
    job, windows = started(site)
    site.report(windows[:5])
    again = windows_of(RUN, job, job.start + ahead_s)[8]
    site.now = job.start + again.ages_s[-1]
    arrive(site, again, sent_at=site.now + ahead_s, route=b"new")
    site.dispatcher.joiner.work(site.now, 1)
    assert [part.age_s for part in node_readings(site, job)] == [again.ages_s[-1]]


@pytest.mark.parametrize("ahead_s", [3600, -3600])
def test_jobs_old_and_new_stay_joined_when_the_schedulers_clock_jumps(site, ahead_s):
    old, windows = started(site)
    site.report(windows[:5])
    new = site.new_job(start=site.now + ahead_s)
    began, moved = site.now, replace(old, elapsed_s=max(15.0 + ahead_s, 0.0))
    site.ask(SnapshotChunk(read_at=site.now + ahead_s, jobs=(moved, new)))
    site.report(windows_of(RUN, new, began, 0.25))
    site.report(windows[5:10])
    assert [node_readings(site, job)[0].age_s for job in (old, new)] == pytest.approx([30, 15])


def test_a_snapshot_that_was_slow_to_come_does_not_move_a_requeued_jobs_start(site):
    site.show()
    job = site.new_job(restarts=1)
    site.now += 12
    site.ask(SnapshotChunk(read_at=job.start, jobs=(job,)))
    site.report(windows_of(RUN, job, job.start, 0.25))
    assert site.windows(job) == 5


def test_a_late_window_of_the_attempt_before_a_requeue_is_not_the_new_ones(site):
    first, windows = started(site)
    site.now += 20
    site.end(first, "requeued")
    second = replace(first, start=site.now, restarts=1)
    site.show(second)
    site.report(windows[:3])
    assert site.windows(second) == 0


def test_readings_saved_before_the_clock_was_set_back_are_not_fresh(site):
    job = site.start(RUN, 0.5)
    site.restart()
    site.now -= 3600
    assert site.forecast(job).data_age_s > 3000


def test_a_job_with_a_node_cut_off_has_no_forecast_until_it_returns_and_teaches_nothing(site):
    job = site.new_job(nodes=("n1", "n2"))
    site.show(job)
    windows = windows_of(paced(600), job, job.start)

    def report(some, *nodes):
        for window in some:
            for node in nodes:
                site.report([window], node)
        return site.forecast(job)

    assert report(windows[:8], "n1", "n2").quantiles_s
    cut_off = report(windows[8:12], "n1")
    assert (cut_off.quantiles_s, cut_off.activity) == ((), "unknown")
    assert cut_off.doubt == "1 of its 2 nodes have stopped reporting"
    assert report(windows[12:14], "n1", "n2").quantiles_s
    report(windows[14:], "n1")
    site.end(job)
    assert site.ask(AskModels()).learned == {}


def test_a_job_that_breaks_a_model_costs_no_other_its_forecast(site, monkeypatch):
    sound = Forecaster.assess

    def fragile(self, cases):
        assert all(case.evidence.user != "odd" for case in cases)
        return sound(self, cases)

    monkeypatch.setattr(Forecaster, "assess", fragile)
    jobs = [site.start(RUN, 0.8, user=user) for user in ("ann", "odd", "bob")]
    forecasts = site.ask(AskForecasts(attempts=tuple(job.attempt for job in jobs))).forecasts
    doubts = [forecast.doubt for forecast in forecasts.values()]
    assert doubts == ["", "the models cannot use its readings", ""]


def test_the_whole_queue_is_wanted_again_when_another_hook_has_held_the_lease(site):
    for holder in "aba":
        site.now += 100
        site.ask(Lease(holder=holder, for_s=60))
        assert site.show().wants_full
        site.show(full=True)
        site.ask(Lease(holder=holder, for_s=60))
        site.ask(Lease(holder="standing by", for_s=60))
        assert not site.show().wants_full


def test_a_long_queue_is_listed_in_pages_that_miss_nothing_as_jobs_leave(site, monkeypatch):
    monkeypatch.setattr(job_queries, "_PAGE", 2)
    jobs = [site.new_job(state="pending", start=None, nodes=()) for _ in range(5)]
    site.show(*jobs)
    listed, after = [], 0
    while after is not None:
        page = site.ask(AskJobs(after=after))
        listed, after = listed + [row.id for row in page.jobs], page.more_after
        site.show(gone=(jobs[0].attempt,))
    assert listed == [job.id for job in jobs]


def test_nothing_is_left_of_jobs_and_nodes_after_the_retention(site):
    site.teach(RUN, RUN)
    site.now += site.config.controller.retention + 1
    site.dispatcher.prune(site.now)
    assert site.ask(AskNodes()).nodes == ()
    for table in ("attempts", "readings", "samples"):
        assert site.db.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


@given(st.lists(st.integers(0, 400), min_size=1, max_size=120), st.sampled_from([1.0, 30.0]))
def test_windows_in_any_order_leave_true_rising_readings_that_end_with_the_newest(order, apart_s):
    (sample, *_) = windows_of(paced(20), Job(id="1", raw_id="1", state="running"), 0.0)
    part = NodeReadings("n1", "1", 0.0, 0.0)
    for number in (*range(min(order)), *order):
        ages_s = tuple(apart_s * number + i / 5 for i in range(NEWEST))
        rows = tuple((7 * age_s,) for age_s in ages_s)
        window = reread(sample, ages_s, rows, channels=("task-clock",))
        part.add(window, ages_s[0], ages_s[-1], 0.0)
    trace = part.restored().trace()
    assert len(trace) <= PAST + NEWEST
    assert (np.diff(trace.ages_s) > 0).all()
    assert trace.ages_s[-NEWEST:] == pytest.approx(apart_s * max(order) + np.arange(NEWEST) / 5)
    assert (trace.column("task-clock") == 7 * trace.ages_s).all()


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("taught"))
    site.teach(paced(10), paced(15), paced(20))
    yield site
    site.close()


_EXTREME = st.sampled_from([0.0, 5e-324, 1e-9, 1.0, 1e30]) | st.floats(0, 1e30)


@pytest.mark.fuzz
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(
    rows=st.lists(st.tuples(*[st.none() | _EXTREME] * 6), min_size=8, max_size=8),
    ages_s=st.sets(_EXTREME | st.floats(0, 9), min_size=1, max_size=8).map(sorted),
)
def test_any_readings_that_the_wire_lets_through_can_be_forecast_learned_and_read_back(
    taught, rows, ages_s
):
    site = taught
    job, (window, *_) = started(site, user=f"user{site.now}")
    site.now += 9
    arrive(site, reread(window, ages_s, rows, final=True))
    site.dispatcher.joiner.work(site.now, 1)
    forecast = site.forecast(job)
    assert msgspec.json.decode(msgspec.json.encode(forecast), type=type(forecast)) == forecast
    site.end(job)
    assert site.ask(AskExplanation(job.id)).job.state == "completed"
