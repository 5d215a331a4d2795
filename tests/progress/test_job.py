import itertools
import random

import msgspec
import pytest

from lastlap.progress import figures, recorder
from lastlap.progress.job import MAX_OUTPUTS
from lastlap.progress.learning import learn_from_run, merge
from lastlap.progress.lines import HEAD_CHARS, PIECE_CHARS, LineCutter, spans_to_read
from lastlap.progress.patterns import PatternSearcher, bounded
from tests.progress.looks import CASES, job_with, last, play

TEXTS = [path.read_bytes().decode() for path in sorted(CASES.glob("*.log"))]
ODD = [
    "1e999",
    "-1",
    "0",
    "9" * 400,
    "nan",
    "\0",
    "\ud800",
    "٣",
    "/",
    "%",
    "\r",
    "1e-320",
    "$(",
    ".",
]


def damaged(chance):
    words = " ".join(chance.sample(TEXTS, 2)).split(" ")
    for _ in range(len(words) // 10):
        words[chance.randrange(len(words))] = chance.choice([*ODD, str(chance.randrange(999))])
    return " ".join(words)


def split(text, chance, count):
    cuts = [0, *sorted(chance.randrange(len(text)) for _ in range(count)), len(text)]
    return [text[a:b] for a, b in itertools.pairwise(cuts)]


def test_the_jobs_own_report_wins():
    belief = last(["0: LASTLAP_PROGRESS 2.5 10\n", "9 of 10 steps (90%) done\n"])
    assert (belief.share, belief.done, belief.total, belief.layer) == (0.25, 2.5, 10, "reported")


@pytest.mark.parametrize("words", ["5", "5 0", "20 10", "-1 10", "5 1e999", "5 10x", "$i $n"])
def test_a_report_that_is_no_share_is_ignored(words):
    assert last(["LASTLAP_PROGRESS 1 10\n", f"LASTLAP_PROGRESS {words}\n"]).share == 0.1


def test_a_report_may_come_by_a_call_and_a_slip_is_held():
    job = job_with()
    assert job.report(6, 10) and not job.report(float("nan"), 10)
    assert job.beliefs(1).best.share == 0.6
    job.report(5, 10)
    assert (job.beliefs(2).best.share, job.beliefs(2).best.revision) == (0.6, 0)


def test_a_count_that_ended_long_ago_gives_way_to_a_later_program():
    pieces = [
        "Info: NUMBER OF STEPS 5\nENERGY: 5 1.0\n",
        *(f"frame {k}/40\n" for k in range(1, 11)),
    ]
    assert last(pieces).share == 0.25


def test_no_number_is_read_across_a_skip():
    job = job_with()
    job.feed_output("log", "LASTLAP_PROGRESS 1 10\nLASTLAP_PROGRESS 2 1", 1)
    job.feed_output("log", "0\n", 2, skipped=True)
    assert job.beliefs(2).best.share == 0.1


def test_a_long_file_is_read_at_its_head_and_its_end():
    size = 10**9
    assert spans_to_read(0, 0, 100) == [(0, 100)]
    assert spans_to_read(0, 100, 100) == []
    assert spans_to_read(7, 7, size) == [(7, HEAD_CHARS), (size - PIECE_CHARS, PIECE_CHARS)]
    assert spans_to_read(0, size - 5, size) == [(size - 5, 5)]


def test_a_rare_line_survives_thinning():
    lines = LineCutter(head=False).cut("rare 1\n" + "".join(f"row {n}\n" for n in range(999))).lines
    assert lines == ["rare 1", "row 996", "row 997", "row 998"]


@pytest.mark.parametrize("seed", range(30))
def test_any_split_of_the_text_gives_the_same(seed):
    chance = random.Random(seed)
    text = damaged(chance) if seed % 2 else chance.choice(TEXTS)
    results = []
    for count in (0, 7, 300):
        job = job_with(command="a --steps 20")
        for piece in split(text, chance, count):
            job.feed_output("log", piece, 1)
        results.append((job.beliefs(1), job.numbers()))
    assert results[0] == results[1] == results[2]


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", range(40))
def test_damaged_text_never_raises_and_a_share_never_falls_within_a_revision(seed):
    chance = random.Random(seed)
    deck = "".join(f"{chance.choice(['run', 'dt', 'endTime'])} {odd}\n" for odd in ODD) + damaged(
        chance
    )
    job = job_with(
        command=" ".join(chance.choices([*ODD, "--steps", "-in", "deck", "20"], k=20)),
        inputs={"deck": deck, "-": deck},
        patterns=[r"(?P<done>\S+) (?P<total>\S+)?"],
    )
    course = []
    for age_s, piece in enumerate(split(damaged(chance), chance, 40)):
        job.feed_output(chance.randrange(2), piece, age_s, *(chance.random() < 0.1 for _ in "ab"))
        job.feed_names([chance.choice(ODD), f"a{age_s}"], age_s)
        if age_s % 10 == 0:
            job.learned_pairs = merge(
                [job.learned_pairs, learn_from_run(job.numbers(), age_s, job.learned_pairs)]
            )
        course.append(msgspec.structs.astuple(job.beliefs(age_s)))
    for layer in zip(*course, strict=True):
        steps = [(belief.revision, belief.share) for belief in layer if belief]
        assert steps == sorted(steps) and all(0 <= share <= 1 for _, share in steps)


def test_a_log_of_ever_new_lines_in_ever_new_files_leaves_a_bounded_state():
    chance, job = random.Random(0), job_with(readers=())
    for look in range(60):
        words = ["".join(chance.choices("abcdefgh", k=8)) for _ in range(40)]
        text = "".join(f"{word} {k}/9 {k} {k} 4\n" for word in words for k in (1, 2, 3))
        job.feed_output(look, text + "x" * 10**5, look)
    numbers = job.numbers()
    assert len(numbers.counters) == recorder.MAX_COUNTERS
    assert len(numbers.stated) <= recorder.MAX_STATED
    assert len(job._recorder._tracks) <= recorder.MAX_SLOTS
    assert len(job._figures._figures) == figures.MAX_FIGURES
    assert len(job._outputs) == MAX_OUTPUTS


@pytest.mark.parametrize(
    "pattern", [r"(a+)+$", r"(a|aa)+$", r"(a*)*b", ".*" * 9 + "b", "a*" * 9 + "b"]
)
def test_a_pattern_that_would_backtrack_for_years_returns(pattern):
    assert PatternSearcher().search(pattern, ["a" * 99 + "!", "a" * 999 + "!"]) == []


def test_an_ordinary_pattern_keeps_its_meaning_and_most_of_a_line():
    regex, *_ = bounded(r"(?:\w+ )+?(?P<done>(\d+,)*\d+)\s+of\s+(?P<total>\S+)\s+.*left")
    assert regex.search("we did 1,200 of 5,000 with some left")["done"] == "1,200"
    assert bounded(r"step\s+(?P<done>[0-9.]+)\s+of\s+(?P<total>[0-9.]+) .*left").chars >= 240


def test_a_pattern_that_uses_too_much_time_is_turned_off():
    searcher = PatternSearcher(itertools.count(step=0.06).__next__)
    assert len(searcher.search("a", ["a"] * 999)) == 128
    assert searcher.turned_off == ["a"] and searcher.search("a", ["a"]) == []


def test_every_layer_answers_beside_the_winner():
    beliefs = play(job_with(), [TEXTS[1], "LASTLAP_PROGRESS 1 2\n"])[-1]
    assert (beliefs.best.share, beliefs.reader.share, beliefs.guessed.share) == (0.5, 1, 1)
