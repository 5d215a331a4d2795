import random

import pytest

from lastlap.core import channels as ch
from lastlap.core.checkpoints import Checkpoints, of_whole_job
from lastlap.core.profile_files import read_profiles
from lastlap.forecast.evidence import Evidence
from lastlap.progress.checkpoints import CheckpointFinder
from lastlap.progress.reported import reports_checkpoint
from tests.shipped import CORPUS

MB = 1_000_000


def watched(written, until_s, open_sizes=lambda age_s: {}, read=lambda age_s: 0, every_s=30):
    """Each of the functions is of the job's age."""
    finder = CheckpointFinder()
    for age_s in range(0, until_s + 1, every_s):
        finder.look(age_s, written(age_s), open_sizes(age_s), read(age_s))
    return finder.checkpoints()


def periodic(age_s):
    return age_s // 910 * 50 * MB


def at(*ages_s):
    return lambda age_s: sum(each <= age_s for each in ages_s) * 50 * MB


@pytest.mark.parametrize("every_s", [1, 30, 120])
@pytest.mark.parametrize("steady", [0, 100, 50_000])
def test_regular_bursts_are_checkpoints_and_the_next_comes_within_its_bound(every_s, steady):
    found = watched(lambda age_s: periodic(age_s) + steady * age_s, 4200, every_s=every_s)
    assert 3640 - every_s <= found.last_s <= 3640
    assert found.period_s == pytest.approx(910, abs=every_s)
    assert 4550 < found.next_s < 4620 + 2 * every_s
    assert not (found.reported or found.writing)


def test_two_bursts_show_no_period():
    assert watched(periodic, 2700) is None


@pytest.mark.parametrize(
    "written",
    [
        lambda age_s: age_s * MB,
        lambda age_s: age_s // 910 * 4096,
        lambda age_s: (age_s // 910) ** 3 * MB,
        lambda age_s: age_s // 45 * MB,
        at(300, 1500, 1900, 3900),
        at(600, 1200, 1800),
        lambda age_s: None if age_s == 4020 else periodic(age_s),
    ],
    ids=["steady", "small", "growing", "too fast", "irregular", "stopped", "unknown"],
)
def test_doubt_means_no_checkpoint(written):
    assert watched(written, 4200) is None


def test_a_trajectory_is_no_checkpoint_and_hides_none():
    def trajectory(age_s):
        return age_s // 400 * 500 * MB

    def appended(age_s):
        return {"trajectory": 9000 * MB + trajectory(age_s)}

    assert watched(trajectory, 4200, appended) is None
    found = watched(lambda age_s: trajectory(age_s) + periodic(age_s), 4200, appended)
    assert found.period_s == pytest.approx(910, abs=30)


def test_a_frame_that_is_seen_before_it_is_counted_makes_no_burst():
    assert watched(periodic, 4200, lambda age_s: {"trajectory": periodic(age_s + 30)}) is None


def test_a_trajectory_in_numbered_parts_is_no_checkpoint():
    assert watched(lambda s: s * MB, 4200, lambda s: {s // 900: s % 900 * MB}) is None


def test_a_job_that_passes_its_input_on_in_bursts_is_not_checkpointing():
    assert watched(periodic, 4200, read=lambda age_s: age_s * 50_000) is None


def test_a_copy_at_the_start_hides_no_checkpoint():
    assert watched(lambda age_s: periodic(age_s) + (age_s > 40) * 900 * MB, 3000).last_s == 2700


def test_a_slow_checkpoint_counts_only_once_its_file_is_closed():
    def partial(age_s):
        return min(max(age_s % 900 - 700, 0), 100) * MB

    def after(until_s):
        return watched(
            lambda s: s // 900 * 100 * MB + partial(s),
            until_s,
            lambda s: {s // 900: partial(s)} if 700 <= s % 900 < 850 else {},
            every_s=10,
        )

    during, done = after(3540), after(3590)
    assert (during.last_s, during.writing, during.write_s) == (2490, True, 160)
    assert (done.last_s, done.writing) == (3390, False)


def test_writes_at_random_are_seldom_taken_for_checkpoints():
    chance = random.Random(1)
    jobs = (at(*(chance.uniform(0, 36_000) for _ in range(20))) for _ in range(100))
    assert sum(watched(job, 36_000, every_s=120) is not None for job in jobs) <= 2


def test_in_the_corpus_only_a_program_that_checkpoints_is_taken_to():
    """A profile does not say which outputs were open, so all count as one that is."""
    taken = set()
    for profile in read_profiles(CORPUS):
        trace, finder = Evidence.of(profile).whole, CheckpointFinder()
        columns = map(trace.column, (ch.WRITE_BYTES, ch.OUTPUT_BYTES, ch.INPUT_OFFSET))
        for age_s, written, output, offset in list(zip(trace.ages_s, *columns, strict=True))[::5]:
            if written >= 0 and output >= 0:
                finder.look(age_s, written, {0: output}, offset if offset > 0 else 0)
                taken |= {profile.app} if finder.checkpoints() else set()
    assert taken <= {"checkpointing-lammps"}


def reported(*ages_s, now_s):
    finder = CheckpointFinder()
    for age_s in ages_s:
        finder.report(age_s)
    finder.look(now_s, 0, {})
    return finder.checkpoints()


def test_the_ranks_reports_of_one_checkpoint_count_once():
    found = reported(600, 601, 603, 1200, 1203, now_s=1300)
    assert (found.reported, found.last_s, found.period_s) == (True, 1203, 600)
    assert 1803 < found.next_s < 1860


def test_a_late_checkpoint_is_waited_for_a_while_and_the_last_report_stands():
    assert reported(600, 1200, now_s=1900).next_s > 1900
    found = reported(600, 1200, now_s=2100)
    assert (found.last_s, found.next_s) == (1200, None)


def test_only_a_whole_line_reports_a_checkpoint():
    assert reports_checkpoint("step 5\n3: LASTLAP_CHECKPOINT\r\nstep 6")
    for text in (
        "+ echo LASTLAP_CHECKPOINT\n",
        "LASTLAP_CHECKPOINT=1\n",
        "NO_LASTLAP_CHECKPOINT\n",
    ):
        assert not reports_checkpoint(text)


def test_guessed_work_is_saved_only_when_every_node_has_written():
    done = Checkpoints(last_s=1800, period_s=900, next_s=2760)
    behind = Checkpoints(last_s=900, period_s=900, next_s=1860, writing=True)
    assert of_whole_job([done, behind]) == behind
    told = of_whole_job([behind, Checkpoints(reported=True, last_s=1790, period_s=900)])
    assert (told.last_s, told.writing) == (1790, True)
