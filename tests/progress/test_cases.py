"""Logs in the forms of real applications. Form feeds part each into evenly spaced looks."""

import pytest

from tests.progress.looks import CASES, READERS, job_with, play, shares


def course_of(name, readers=READERS):
    path = next(CASES.glob(f"{name}*"))
    files = {}
    if path.is_dir():
        files = {str(f.relative_to(path)): f.read_text() for f in path.rglob("*") if f.is_file()}
        path = path / next(name for name in files if name.startswith(("log", "rsl")))
    # The form feed also ends the line, as a bar's next carriage return would.
    pieces = [piece + "\f" for piece in path.read_bytes().decode().split("\f")]
    return play(job_with(readers, files=files), pieces)


def evenly(count):
    return [k / count for k in range(1, count + 1)]


TRAINING_BAR = [s for e in range(4) for s in evenly(48)[12 * e : 12 * e + 12] + [(e + 1) / 4] * 4]
RIGHT = {
    "p01": TRAINING_BAR,
    "p02": evenly(48),
    "p03": evenly(48),
    "p04": evenly(40),
    "p07": evenly(10),
    "p08": evenly(10),
    "p09": [None] * 6 + evenly(24),
    "p10": evenly(10),
    **{f"s{number:02}": evenly(20) for number in range(1, 12)},
}


@pytest.mark.parametrize("name", RIGHT)
def test_every_look_gives_the_right_share(name):
    course = course_of(name)
    assert shares(course) == pytest.approx(RIGHT[name])
    assert {(b.best.layer, b.best.revision, b.best.cap) for b in course if b.best} == {
        ("reader", 0, False)
    }


@pytest.mark.parametrize("name", ["p05", "p06"])
def test_one_stage_of_an_unknown_number_is_not_the_job(name):
    assert set(shares(course_of(name))) == {None}


@pytest.mark.parametrize("name", ["p01", "p02", "p03", "p04", "p07", "p09", "p10", "s01", "s02"])
def test_with_no_readers_the_guess_is_right_after_a_few_looks(name):
    guessed, right = shares(course_of(name, readers=())), RIGHT[name]
    start = right.count(None) + 2
    assert guessed[start:] == pytest.approx(right[start:])
    assert all(share in (None, pytest.approx(r)) for share, r in zip(guessed, right, strict=True))
