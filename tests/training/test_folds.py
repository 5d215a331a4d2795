import pytest

from lastlap.core.profiles import Profile
from lastlap.training.folds import folds


def run(app, name, at, **fields):
    return Profile(
        app=app, input=name, recorded_at=at, duration_s=9, period_s=1, series=(), **fields
    )


RUNS = [run(app, name, at) for app in "abcdef" for name in "xyz" for at in (1, 2, 3)]


def folds_by(key, numbers):
    groups = {}
    for profile, number in zip(RUNS, numbers, strict=True):
        groups.setdefault(key(profile), set()).add(number)
    return list(groups.values())


def test_a_held_out_run_has_its_input_in_the_other_folds():
    assert folds_by(lambda p: (p.app, p.input), folds(RUNS, "run")) == [{0, 1, 2}] * 18


def test_an_input_lies_in_one_fold_and_its_application_in_all():
    numbers = folds(RUNS, "input")
    assert {len(found) for found in folds_by(lambda p: (p.app, p.input), numbers)} == {1}
    assert folds_by(lambda p: p.app, numbers) == [{0, 1, 2}] * 6


def test_applications_are_shared_out_evenly_and_whole():
    found = sorted(map(tuple, folds_by(lambda p: p.app, folds(RUNS, "app"))))
    assert found == [(0,), (0,), (1,), (1,), (2,), (2,)]


@pytest.mark.parametrize(("hold_out", "count"), [("run", 9), ("input", 3), ("app", 6)])
def test_without_a_count_each_group_is_left_out_alone(hold_out, count):
    assert set(folds(RUNS, hold_out, None)) == set(range(count))


@pytest.mark.parametrize("hold_out", ["run", "input", "app"])
def test_neither_order_nor_negatives_move_a_run(hold_out):
    negatives = [run(app, "w", 0, tags={"negative": "stall"}) for app in "ag"]
    assert folds(RUNS[::-1] + negatives, hold_out)[:-2] == folds(RUNS, hold_out)[::-1]


def test_another_workload_of_a_program_is_held_out_with_it():
    again = run("a-again", "x", 1, tags={"program": "a"})
    numbers = folds(RUNS, "app", None)
    assert folds([*RUNS, again], "app", None) == [*numbers, numbers[0]]
