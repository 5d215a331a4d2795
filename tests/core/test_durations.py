import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.durations import LONGEST_S, Cap, format_duration, parse_duration
from lastlap.core.errors import FormatError


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("20m", 1200),
        ("1h30m", 5400),
        (" 1H 30M ", 5400),
        ("01:30:00", 5400),
        ("120:00:00", 432000),
        ("2-03:04:05", 183845),
        ("2.5s", 2.5),
        ("200ms", 0.2),
    ],
)
def test_durations_read_as_written(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "7:30", "-5s", "30m1h", "1:75:00", "nans", "99999d"])
def test_an_ambiguous_or_impossible_duration_is_refused(text):
    with pytest.raises(FormatError):
        parse_duration(text)


def test_a_cap_is_a_duration_or_a_share_of_the_request():
    assert (Cap("25%").of(200), Cap("1m").of(200)) == (50, 60)
    with pytest.raises(FormatError, match="percentage"):
        Cap("-5%")


@given(st.floats(0, LONGEST_S))
def test_a_printed_duration_reads_back_closely(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.06, abs=0.06)


@given(st.text("0123456789dhms:-.% ", max_size=12))
def test_any_text_is_an_amount_or_a_clear_error(text):
    try:
        assert Cap(text).of(100) >= 0
    except FormatError as error:
        assert repr(text) in str(error)
