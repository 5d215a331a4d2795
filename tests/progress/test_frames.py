import pytest

from lastlap.core.learned_pairs import LearnedPairs
from lastlap.progress.frames import FrameCounter
from lastlap.progress.learning import learn_from_run, merge
from tests.progress.looks import job_with, play

FRAME = "3\n energy: -5.07\nO 0.0 0.0 0.0\nH 0.9 0.0 0.0\nH 0.0 0.9 0.0\n"


@pytest.mark.parametrize("frame", [FRAME, "working\n"])
@pytest.mark.parametrize("chars", [1, 7, 20, 1000])
def test_frames_are_counted_however_the_text_is_cut(chars, frame):
    text, frames = frame * 12, FrameCounter()
    counts = [frames.count(text[at : at + chars], 0) for at in range(0, len(text), chars)]
    assert counts[-1] == 11


def test_frames_that_were_skipped_are_estimated():
    frames = FrameCounter()
    frames.count(FRAME * 50, 0)
    assert frames.count(FRAME * 50, 400 * len(FRAME)) == pytest.approx(500, rel=0.03)


def test_a_silent_program_is_followed_by_its_trajectory():
    def run(picoseconds, looks, known):
        job = job_with((), inputs={"md.inp": f"time={picoseconds}\ndump=20.0\n"})
        job.learned_pairs = known
        best = play(job, [FRAME] * looks)[-1].best
        return best, merge([known, learn_from_run(job.numbers(), looks, known)])

    known = run(0.9, 45, run(0.5, 25, LearnedPairs())[1])[1]
    belief = run(4.0, 50, known)[0]
    assert (belief.share, belief.unit) == (pytest.approx(0.25, abs=0.01), "frame")
