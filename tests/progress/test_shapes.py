import pytest

from lastlap.core.learned_pairs import LearnedPairs
from lastlap.progress.learning import learn_from_run, learned, merge
from tests.progress.looks import job_with, play, shares
from tests.progress.shapes import NAMED, UNNAMED


def run(shape, looks, pairs=None):
    command, inputs, header, line = shape(looks)
    job = job_with((), command, inputs)
    job.learned_pairs = pairs or LearnedPairs()
    course = play(job, [header * (k == 1) + line(k) + "\n" for k in range(1, looks + 1)])
    return course, job.numbers(), merge([learn_from_run(job.numbers(), looks)])


@pytest.mark.parametrize("name", NAMED)
def test_names_tell_the_total_on_a_first_run(name):
    course, *_ = run(NAMED[name], 20)
    assert shares(course)[4:] == pytest.approx([k / 20 for k in range(5, 21)], abs=0.01)


@pytest.mark.parametrize("name", UNNAMED)
def test_without_names_a_first_run_gets_at_most_a_cap(name):
    assert all(each.best is None or each.best.cap for each in run(UNNAMED[name], 20)[0])


@pytest.mark.parametrize(
    ("command", "share"),
    [
        ("heat 512 2000 987654", 0.75),
        ("heat -n 2000 --width 4096", 0.75),
        ("heat 4096 2000", None),
        ("heat --width 2000", None),
    ],
)
def test_a_bare_argument_is_a_cap_if_no_other_could_be(command, share):
    course = play(job_with((), command), [f"iter {k * 100}\n" for k in range(1, 16)])
    assert shares(course)[-1] == share


@pytest.mark.parametrize("name", NAMED | UNNAMED)
def test_one_run_teaches_a_longer_one(name):
    shape = (NAMED | UNNAMED)[name]
    course, *_ = run(shape, 48, run(shape, 20)[2])
    assert shares(course, "learned")[35] == pytest.approx(0.75, abs=0.03)


def test_a_learned_counter_serves_from_its_first_rise_and_is_replayed_alike():
    shape = UNNAMED["bare arguments"]
    pairs = run(shape, 20)[2]
    course, numbers, _ = run(shape, 4, pairs)
    assert shares(course) == [None, 0.5, 0.75, 1.0]
    assert learned(numbers, pairs, 2).share == 0.5


def two_tables(looks):
    """A warm-up of five looks, whose count a wider table carries on."""
    return (
        "md",
        {"md.in": f"run 500\nrun {looks * 100 - 500}\n"},
        "",
        lambda k: f"{k * 100} 0.{k % 3}" + " 7.5" * (k > 5),
    )


def test_a_count_that_moves_to_another_slot_is_one_count():
    course, *_ = run(two_tables, 40, run(two_tables, 20)[2])
    assert shares(course)[3] == pytest.approx(0.1)
    assert (course[29].best.done, course[29].best.total) == (3000, 4000)
    assert course[-1].best.revision == 0


def test_a_guess_from_one_flushed_block_lasts_as_long_as_its_rate_asks():
    block = "".join(f"step {k}\n" for k in range(1, 21))
    course = play(job_with((), "sim --steps 100"), ["", "", block, *[""] * 14])
    assert shares(course)[2:] == [0.2] * 12 + [None] * 3


@pytest.mark.parametrize("line", ["epoch {}", "Epoch {}/50"])
@pytest.mark.parametrize(
    ("option", "cap"),
    [("--patience 5", True), ("--early-stopping-rounds 5", True), ("--patience 80", False)],
)
def test_a_patience_that_can_run_out_makes_the_total_a_cap(line, option, cap):
    job = job_with((), f"train --epochs 50 {option}")
    belief = play(job, [line.format(k) + "\n" for k in range(1, 11)])[-1].best
    assert (belief.share, belief.cap) == (0.2, cap)
