from lastlap.core.jobs import Job
from lastlap.plugin.slurm.arrays import FoldedTasks

RANGE = Job(id="5_[1,3-9]", raw_id="5", array="5", state="pending")
TASK = Job(id="5_1", raw_id="6", array="5", state="running")


def test_between_searches_only_a_task_that_has_gone_missing_is_asked_for():
    searches = iter([{"5"}, {"5", "8"}])
    folded = FoldedTasks(lambda: next(searches))
    for now in (0, 15):
        assert folded.missing_from([RANGE, TASK], now) == []
        folded.remember([RANGE, TASK], now)
    assert folded.missing_from([RANGE], 30) == ["6"]
    assert folded.missing_from([RANGE], 300) == ["6", "8"]


def test_without_a_range_nothing_is_searched():
    assert FoldedTasks(lambda: {"8"}).missing_from([TASK], 0) == []
