from itertools import pairwise

import msgspec
import pytest

from lastlap.core.learned_pairs import MAX_PAIRS, LearnedPairs
from lastlap.core.run_numbers import RunNumbers
from lastlap.progress.learning import learn_from_run, learned, merge
from lastlap.progress.recorder import MAX_READINGS
from tests.progress.looks import job_with, play, shares

#: For a run of n looks: its command, its input, its header, and what it prints at look k, from 1.
#: No name tells anything.
PROGRAMS = {
    "an argument": lambda n: (f"sim 64 {n * 50} 7", "", "", lambda k: f"at {k * 50} e=-3.{k % 7}"),
    "a JSON file": lambda n: (
        "",
        f'{{"a": "x{"y" * n}", "q": {n}, "r": 3}}',
        "",
        lambda k: f"q {k}",
    ),
    "a header": lambda n: ("", "", f"v2.1 budget {n * 10}\n", lambda k: f" {k * 10} 0.{k % 3} 5"),
    "bare lines": lambda n: ("", f"128\n0.5\n{n * 3}\n", "", lambda k: f"#{k * 3} ok"),
    "from zero": lambda n: (f"sim -k{n}", "", "", lambda k: f"lap {k - 1}"),
    "from two": lambda n: (f"sim -k {n}", "", "", lambda k: f"lap {k + 1}"),
    "steps times dt": lambda n: ("", f"q={n * 40}\ndt=0.002\n", "", lambda k: f"x {k * 0.08:.3f}"),
    "end over dt": lambda n: ("", f"q={n * 0.7:.1f}\ndt=0.01\n", "", lambda k: f"x {k * 70}"),
    "two parts": lambda n: (f"sim -a 50 -b {n * 10 - 50}", "", "", lambda k: f"x {k * 10}"),
    "two passes": lambda n: (
        f"sim -a 50 -b {n * 10 - 50}",
        "",
        "",
        lambda k: f"x {k * 10 if k <= 5 else k * 10 - 50}",
    ),
    "timestamps": lambda n: (
        f"sim {n}",
        "",
        "",
        lambda k: f"{'Mon Jan' if k % 2 else 'Tue Feb'} 12:00:{k:02},123 did {k}",
    ),
}


def run(command, deck, header, line, looks, learned_pairs=None, key=b"key", tail=0):
    job = job_with((), command, {"in.json": deck}, key=key)
    job.learned_pairs = learned_pairs or LearnedPairs()
    pieces = [header * (k == 1) + line(k) + "\n" for k in range(1, looks + 1)]
    course = play(job, pieces + [""] * tail)
    return (
        course,
        job.numbers(),
        merge([job.learned_pairs, learn_from_run(job.numbers(), looks + tail, job.learned_pairs)]),
    )


def simple(total, looks, learned_pairs=None, banner=77777, **options):
    return run(
        f"sim {total}", "", f"build {banner}\n", "at {}0".format, looks, learned_pairs, **options
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_run_teaches_the_next(name):
    first, _, learned_pairs = run(*PROGRAMS[name](20), 20)
    assert set(shares(first)) == {None}
    second, *_ = run(*PROGRAMS[name](36), 36, learned_pairs)
    assert shares(second)[2:] == pytest.approx([k / 36 for k in range(3, 37)])
    assert (second[-1].best.layer, second[-1].best.cap) == ("learned", False)


def test_a_counter_that_stops_a_stride_short_is_learned():
    def program(total):
        return f"sim {total}", "", "", lambda k: f"at {(k - 1) * 100}"

    learned_pairs = run(*program(2000), 20)[2]
    assert run(*program(4000), 11, learned_pairs)[0][-1].best.share == 0.25


def test_numbered_files_are_learned_whatever_the_run_is_called():
    def files(name, total, count):
        job = job_with(command=f"sim {total}")
        for k in range(1, count + 1):
            job.feed_names([f"{name}.{k * 25:05}.vtk"], k)
        return job.numbers()

    assert learned(files("b", 1000, 10), learn_from_run(files("a", 400, 16), 16), 10).share == 0.25


def test_a_restart_counts_from_where_it_began():
    learned_pairs = simple(200, 20)[2]
    for total in (5400, 400):
        course = run(f"sim {total}", "", "", lambda k: f"at {4990 + 10 * k}", 11, learned_pairs)[0]
        assert course[-1].best.share == 0.25


def test_a_coincidence_loses_to_a_pair_that_holds_over_different_totals():
    learned_pairs = simple(200, 20, banner=200)[2]
    assert len(learned_pairs.pairs) == 2
    course, _, learned_pairs = simple(120, 12, learned_pairs, banner=200)
    assert course[5].best.share == 0.5
    assert [len(evidence.digests) for evidence in learned_pairs.pairs] == [2, 1]
    belief = simple(160, 8, learned_pairs, banner=200)[0][-1].best
    assert (belief.share, belief.cap) == (0.5, False)


def test_a_pair_is_dropped_when_it_misleads_even_in_a_run_that_timed_out():
    learned_pairs = simple(200, 20)[2]
    course, numbers, _ = simple(100, 30, learned_pairs)
    assert course[-1].best is None
    learned_pairs = merge(
        [learned_pairs, learn_from_run(numbers, 30, learned_pairs, completed=False)]
    )
    assert simple(200, 10, learned_pairs)[0][-1].best is None
    assert simple(200, 10, simple(200, 20, learned_pairs)[2])[0][-1].best is None


def test_a_run_that_timed_out_teaches_no_pair_and_no_cap():
    learned_pairs = simple(200, 20)[2]
    assert learn_from_run(simple(200, 20)[1], 20, completed=False) == LearnedPairs()
    assert learn_from_run(simple(900, 20)[1], 20, learned_pairs, completed=False) == LearnedPairs()


def test_a_total_is_a_cap_after_a_run_stops_early_until_others_reach_it():
    learned_pairs = simple(900, 20, simple(200, 20)[2])[2]
    assert simple(300, 10, learned_pairs)[0][-1].best.cap
    for looks in (21, 22, 23):
        learned_pairs = simple(looks * 10, looks, learned_pairs)[2]
    assert not simple(300, 10, learned_pairs)[0][-1].best.cap


def test_early_stopping_makes_a_named_total_a_cap():
    program = "train --epochs 90", "", "", "epoch {}".format
    course, _, learned_pairs = run(*program, 20)
    assert not course[-1].best.cap and run(*program, 10, learned_pairs)[0][-1].best.cap


def test_a_readers_cap_is_lifted_once_a_run_has_reached_it():
    def relaxation(learned_pairs, looks):
        job = job_with()
        job.learned_pairs = learned_pairs
        lines = [f" Step number {k} out of a maximum of  20\n" for k in range(1, looks + 1)]
        return play(job, lines)[-1].best, learn_from_run(job.numbers(), looks, capped=True)

    belief, learned_pairs = relaxation(LearnedPairs(), 20)
    again = relaxation(learned_pairs, 5)[0]
    assert (belief.cap, again.cap, again.layer) == (True, False, "reader")


def test_work_after_the_last_step_is_learned():
    assert simple(300, 10, simple(200, 20, tail=6)[2])[0][-1].best.after_s == 6


def test_a_summary_a_start_up_count_and_a_settling_value_teach_nothing():
    assert run("", "", "", lambda k: f"at {k}" + "\ndid 20" * (k == 20), 20)[2] == LearnedPairs()
    assert simple(50, 5, tail=30)[2] == LearnedPairs()
    assert run("sim 300", "", "", lambda k: f"T {300 - 200 / 2**k}", 20)[2] == LearnedPairs()


def test_a_match_among_many_numbers_must_hold_at_a_second_total():
    def crowded(total, looks, learned_pairs=None):
        header = "".join(f"{'x' * n} {97 + 7 * n}\n" for n in range(1, 40))
        return run("", "", f"goal {total}\n{header}", "at {}0".format, looks, learned_pairs)

    course, _, learned_pairs = crowded(120, 12, crowded(200, 20)[2])
    assert set(shares(course)) == {None}
    assert crowded(160, 8, learned_pairs)[0][-1].best.share == 0.5


def test_elapsed_seconds_are_not_paired_with_a_banner():
    assert run("", "", "built on day 20\n", "took {} s".format, 20)[2] == LearnedPairs()


def test_a_run_whose_output_came_all_at_its_end_still_teaches():
    learned_pairs = run(
        "sim 200", "", "", lambda _: "\n".join(f"at {k}0" for k in range(1, 21)), 1
    )[2]
    assert simple(400, 10, learned_pairs)[0][-1].best.share == 0.25


def test_a_stored_record_replays_as_it_was_live_and_holds_no_text():
    learned_pairs = simple(200, 20)[2]
    course, numbers, _ = run(
        "secret 360", "hidden 5", "private 9\n", "at {}0".format, 36, learned_pairs
    )
    stored = msgspec.msgpack.encode(numbers)
    assert not any(word in stored for word in (b"secret", b"hidden", b"private"))
    numbers = msgspec.msgpack.decode(stored, type=RunNumbers)
    replayed = [(b := learned(numbers, learned_pairs, age_s)) and b.share for age_s in range(1, 37)]
    assert replayed == shares(course, "learned") and replayed[17] == 0.5


def test_a_lesson_holds_no_stated_number_and_needs_its_key():
    learned_pairs = run("sim 123450", "", "", lambda k: f"at {k * 12345}", 10)[2]
    stored = msgspec.json.encode(learned_pairs)
    assert learned_pairs.pairs and b"12345" not in stored
    assert msgspec.json.decode(stored, type=LearnedPairs) == learned_pairs
    assert simple(400, 10, learned_pairs)[0][-1].best.share == 0.25
    assert simple(400, 10, learned_pairs, key=b"other")[0][-1].best is None


def test_a_long_run_keeps_a_bounded_record_that_covers_all_of_it():
    _, numbers, learned_pairs = run("sim" + " 9990" * 99, "", "", "at {}0".format, 999)
    ages = [age_s for age_s, _ in numbers.counters[0].readings]
    assert len(ages) <= MAX_READINGS and len(learned_pairs.pairs) == MAX_PAIRS
    assert ages[-1] == 999 and max(b - a for a, b in pairwise(ages)) < 40


def test_reaching_a_total_says_nothing_of_a_cap_in_the_same_place():
    def relaxation(known, looks, capped):
        job = job_with()
        job.learned_pairs = known
        lines = [f" Step number {k} out of a maximum of  20\n" for k in range(1, looks + 1)]
        best = play(job, lines)[-1].best
        return best, merge([known, learn_from_run(job.numbers(), looks, known, capped=capped)])

    belief, known = relaxation(relaxation(LearnedPairs(), 20, False)[1], 9, True)
    assert (belief.cap, belief.reached) == (True, None)
    assert relaxation(known, 5, True)[0].reached < 0.2


@pytest.mark.parametrize(
    "program",
    [
        lambda n: (f"sim {n}k", "", "", lambda k: f"at {k * 1000}"),
        lambda n: ("", f"go 10p {n * 0.1:.1f}u\n", "", lambda k: f"at {k * 1e-7:.3e}"),
        lambda n: ("", f"days = {n}\n", "", lambda k: f"at {k * 86400}"),
    ],
)
def test_a_total_in_another_unit_is_learned(program):
    learned_pairs = run(*program(17), 17, run(*program(23), 23)[2])[2]
    assert run(*program(40), 10, learned_pairs)[0][-1].best.share == pytest.approx(0.25)


def test_a_count_whose_last_lines_a_long_summary_hid_is_learned():
    job = job_with((), "sim 3000")
    looks = ["".join(f"at {100 * look + k}\n" for k in range(1, 101)) for look in range(29)]
    play(job, [*looks, "summary\n"])
    longer = job_with((), "sim 8000")
    longer.learned_pairs = learn_from_run(job.numbers(), 30)
    assert play(longer, looks[:20])[-1].best.share == 0.25
