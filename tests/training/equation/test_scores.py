import numpy as np
import pytest

from lastlap.training.equation import scores

# Table 6 of the ALICE paper: actual seconds, predicted seconds, and the printed MAEP and WAEP.
TABLE_6 = {
    "general purpose": (
        "3081 15841 233 694 694 111 286 894 11291 2168 96305 3067 12133 370 708",
        "3501 15559 253 5270 758 101 278 1062 12557 2477 76925 3333 9420 444 500",
        (1.34, 8.80),
    ),
    "compute optimized": (
        "2492 7572 159 438 438 74 186 785 9348 580 14174 2022 12457 245 507",
        "3168 7068 208 27971 495 98 196 839 9528 701 16133 2517 8729 296 349",
        (4.61, 3.57),
    ),
    "memory optimized": (
        "1822 5822 140 388 388 73 177 592 7020 883 26326 1193 2292 219 432",
        "2131 5801 145 5317 384 85 203 800 8293 801 18765 1173 2210 296 366",
        (2.05, 9.25),
    ),
}


def rows(machine):
    return [np.array(text.split(), dtype=float) for text in TABLE_6[machine][:2]]


@pytest.mark.parametrize("machine", TABLE_6)
def test_the_summary_figures_of_table_6_follow_from_its_rows(machine):
    found = scores.maep(*rows(machine)), scores.waep(*rows(machine))
    assert found == pytest.approx(TABLE_6[machine][2], abs=0.005)


def test_a_rows_error_is_as_printed():
    assert scores.ep(*rows("general purpose"))[10] == pytest.approx(20.12, abs=0.005)


def test_listing_rows_twice_halves_the_papers_figures_but_not_ours():
    once = rows("general purpose")
    twice = [np.tile(column, 2) for column in once]
    assert scores.maep(*twice) == pytest.approx(scores.maep(*once) / 2)
    assert scores.waep(*twice) == pytest.approx(scores.waep(*once) / 2)
    assert scores.error_total(*twice) == pytest.approx(0.2013, abs=1e-4)
    assert scores.errors(*twice)["error_median"] == scores.errors(*once)["error_median"]
