from dataclasses import replace

import numpy as np
import pytest

from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.lastphase.windows import POWERS, newest_windows, voted, windows_at
from lastlap.forecast.trace import Trace
from tests.shipped import shipped_job


def node(rate, until_s=100.0, from_s=0.0):
    ages_s = np.arange(round(from_s * 5), round(until_s * 5) + 1) / 5
    values = np.stack([rate * ages_s, np.full(len(ages_s), 500.0)], axis=1)
    return Trace(("task-clock", "input-bytes"), ages_s, values)


def rates(strategy, *parts, silent_nodes=0, at_s=100.0):
    evidence = Evidence(app="a", parts=parts, silent_nodes=silent_nodes)
    windows = windows_at(evidence, np.array([at_s]), strategy)
    assert (windows.column("input-bytes") == 500).all()
    return (np.diff(windows.column("task-clock")) / np.diff(windows.ages_s))[:, -1].round().tolist()


@pytest.mark.parametrize(
    ("strategy", "expected"), [("aggregate", [40]), ("vote", [20, 60]), ("select", [20])]
)
def test_each_strategy_speaks_for_the_whole_job(strategy, expected):
    assert rates(strategy, node(10), node(30)) == expected


@pytest.mark.parametrize("strategy", ["aggregate", "vote", "select"])
def test_late_and_silent_nodes_do_not_look_like_a_slowdown(strategy):
    late = node(10, until_s=50)
    assert set(rates(strategy, late, node(10), node(10), silent_nodes=1)) == {40}


def test_with_most_nodes_gone_only_select_has_a_window():
    parts = (node(10, until_s=50), node(10))
    assert rates("aggregate", *parts, silent_nodes=1) == rates("vote", *parts, silent_nodes=1) == []
    assert rates("select", *parts, silent_nodes=1) == [30]


def test_nodes_that_cruise_out_of_step_count_together():
    assert rates("aggregate", node(10, 3600, 3599), node(30, 3575, 3574), at_s=3600) == [40]


def test_a_window_never_spans_a_gap():
    whole = node(10)
    kept = np.r_[0, 100:106, 498:501]
    thinned = Trace(whole.channels, whole.ages_s[kept], whole.values[kept])
    assert rates("aggregate", thinned) == []
    assert rates("aggregate", thinned, at_s=21) == [10]


def test_a_third_of_the_nodes_carry_the_vote():
    chances = np.array([0.1, 0.9, 0.2, 0.9, 0.1, 0.2, 0.3, np.nan])
    result = voted(chances, np.array([0, 0, 0, 1, 1, 1, 1, 2]), 4)
    np.testing.assert_array_equal(result, [0.9, 0.3, np.nan, np.nan])


def test_recent_totals_follow_the_rate_and_survive_thinning():
    whole = node(10)
    stopped = Trace(whole.channels, whole.ages_s, np.minimum(whole.values, [900, 500]))
    kept = np.r_[0:495:12, -6:0]
    thinned = Trace(whole.channels, whole.ages_s[kept], stopped.values[kept])

    def recent(part):
        windows = windows_at(Evidence(app="a", parts=(part,)), np.array([100.0]), "aggregate")
        return windows.recent("task-clock")[0]

    assert recent(whole) == pytest.approx([1000] * len(POWERS))
    assert recent(stopped) == pytest.approx(1000 * 0.9 ** np.add(POWERS, 1))
    assert recent(thinned) == pytest.approx(recent(stopped), rel=0.05)


@pytest.mark.parametrize("kept", [np.r_[0:40], np.r_[0:30:4, 34:40], np.r_[0:30, 36:40], [0, 1]])
def test_the_newest_window_is_the_one_at_the_newest_reading(kept):
    job = shipped_job("xz", 0.99)
    (whole,) = job.parts
    job = replace(job, parts=(Trace(whole.channels, whole.ages_s[kept], whole.values[kept]),))
    quick = newest_windows(job, "aggregate")
    usual = windows_at(job, job.whole.ages_s[-1:], "aggregate")
    np.testing.assert_array_equal(quick.ages_s, usual.ages_s)
    np.testing.assert_allclose(quick.values, usual.values, atol=1e-6)
