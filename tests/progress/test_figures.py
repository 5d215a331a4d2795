import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.config.node import NodeConfig
from tests.progress.looks import last


def share_after(pieces, patterns=()):
    belief = last([*pieces, "\n"], readers=(), patterns=patterns)
    return belief.share if belief else None


@pytest.mark.parametrize(
    "line",
    [
        "{}% done\n",
        "progress: {}.0 %\r\n",
        "Fortschritt {},0%\n",
        "step {}/100, loss 0.31\n",
        "frame [ {} / 100 ]\n",
        "Rendered {} of 100 pixels\r",
        "{},000 out of 100,000 reads\n",
        "\r{0}%|████▌     | {0}/100 [00:04<00:05, 9.9it/s]",
        "\x1b[32m{}%\x1b[0m\n",
        "2026/12/25 07:00:{0} accuracy 9{0}% t={0}.0/100.0\n",
    ],
)
def test_recognises(line):
    assert share_after(line.format(n) for n in (10, 20, 45)) == pytest.approx(0.45)


@pytest.mark.parametrize(
    "line",
    [
        "accuracy: {}%\n",
        "{}% CPU\n",
        "12/{}/2026 started\n",
        "wrote out/{}/100/file\n",
        "{}0/100 over\n",
        "{}/0\n",
        "II{}%II\n",
        "50% always, {}\n",
    ],
)
def test_ignores(line):
    assert share_after(line.format(n) for n in (11, 20, 25, 28)) is None


def test_a_figure_counts_once_it_has_risen_twice():
    assert share_after(["10%\n", "20%\n"]) is None


def test_a_figure_that_wanders_is_not_progress():
    assert share_after(f"occupancy {n}%\n" for n in (50, 60, 55, 65, 52, 70, 75)) is None


def test_an_outer_loop_and_an_inner_one_give_one_share():
    lines = (f"epoch {e}/10 batch {b}/8\n" for e in range(1, 5) for b in range(1, 8))
    assert share_after(lines) == (3 + 7 / 8) / 10


def test_a_second_stage_takes_over_from_a_finished_one():
    stages = [f"loading {n}%\n" for n in (30, 60, 100)] + [f"solving {n}%\n" for n in (1, 2, 3)]
    assert share_after(stages) == 0.03


def test_a_bar_that_starts_again_gets_no_answer():
    assert share_after(f"{n}%\r" for n in (20, 40, 60, 80, 100, 10)) is None


def test_the_sites_pattern_comes_first():
    lines = (f"T={n} END=50 ({n}%)\n" for n in (5, 10, 20))
    assert share_after(lines, [r"T=(?P<done>\S+) END=(?P<total>\S+)"]) == 0.4


@pytest.mark.parametrize("pattern", ["(", r"(\d+)%", "(?P<done>.)"])
def test_a_pattern_that_cannot_give_a_share_is_refused(pattern):
    with pytest.raises(ValueError, match="progress pattern"):
        NodeConfig(progress_patterns=(pattern,))


@pytest.mark.fuzz
@given(st.lists(st.text("0123456789%/., of\r\n[]ena-", max_size=60), max_size=30))
def test_any_text_gives_a_share_or_nothing(pieces):
    share = share_after(pieces, [r"(?P<done>\S+) (?P<total>\S+)?"])
    assert share is None or 0 <= share <= 1
