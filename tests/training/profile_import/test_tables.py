import csv
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError
from lastlap.training.profile_import import read_samples, samples
from tests.damage import damaged

COLUMNS = {"instructions": [1234567, 2000, 30], "l3miss": [4, 0, 6]}


@pytest.mark.parametrize(
    "text",
    [
        "instructions,l3miss\n1234567,4\n2000,0\n30,6",
        "\ufeffInstructions ; l3miss;\r\n1.234.567;4;\r\n;;\r\n2.000;0;\r\n30,0;6;\r\n",
        'instructions,l3miss\n"1,234,567",4\n"2,000",0\n30,6\n',
        "instructions\tl3miss\n1 234 567\t4\n2e3\t0\n30\t6\n",
        "  instructions   l3miss\n  1234567   4\n  2000   0\n  30   6\n",
        "Node 7,\n# made on Monday\n\ninstructions,l3miss\n1234567,4\n2000,0\n30,6\nEnd of run,\n",
        "instructions,l3miss\n1234567,4\ninstructions,l3miss\n2000,0\n30,6\n",
        ",instructions,l3miss\n0,1234567,4\n1,2000,0\n2,30,6\nTotal,1236597,10\n",
        "instructions,l3miss\n-,count\n1234567,4\n2000,0\n30,6\n",
        "# instructions l3miss\n1.234567e+06 4.0e+00\n2e3 0\n30 6\n",
        "host,instructions,l3miss\nn1,1234567,4\nn1,2000,0\nn1,30,6\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    table = read(text, period_s=0.5)
    assert (table.columns, table.ends_s) == (COLUMNS, [0.5, 1.0, 1.5])


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("time", ["0.5", "1.0", "1.5"]),
        ("Time (ms)", ["500", "1000", "1500"]),
        ("elapsed_s", ["0", "0.5", "1"]),
        ("timestamp", ["1700000000", "1700000000.5", "1700000001"]),
        ("timestamp", ["2024-05-01T10:00:00", "2024-05-01T10:00:00.5", "2024-05-01 10:00:01"]),
    ],
)
def test_a_time_column_takes_the_place_of_the_period(read, name, times):
    table = read(f"{name},cycles\n" + "".join(f"{time},7\n" for time in times))
    assert (table.columns, table.ends_s) == ({"cycles": [7, 7, 7]}, [0.5, 1.0, 1.5])


def test_a_row_of_units_can_put_the_time_in_milliseconds(read):
    assert read("time,cycles\nms,count\n500,7\n").ends_s == [0.5]


def test_counters_become_running_totals_but_gauges_and_gaps_stay(read):
    profile = read("cycles,rss-bytes\n5,100\nNA,300\n7,200\n", period_s=1).profile("solver")
    assert profile.series[0].rows == ((0, None), (5, 100), (None, 300), (12, 200))


def test_a_table_of_running_totals_draws_a_warning(read):
    table = read("cycles\n" + "\n".join(map(str, range(30))), period_s=1)
    assert "not totals" in table.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n", "--period"),
        ("1,2\n3,4\n", "row of names"),
        ("time,b\n", "row of names"),
        ("time,b\n1,2\n2,-3\n", "line 3: '-3' under b is not a count"),
        ("a,time\n#DIV/0!,1\n2,2\n", "line 2: '#DIV/0!'"),
        ("time,b\n1,2\n2,1e999\n", "line 3"),
        ("time,b\n1,2\n2\n3,4\n", "line 3 has 1 fields"),
        ("time,b\n1,2\n2,3,4\n", "line 3 has 3 fields"),
        ("time,b\n1,2\ntime,c\n2,3\n", "line 3 holds no counts"),
        ("time,b\n2,2\n1,3\n", "line 3 is no later"),
        ("time;b\n1;1.234\n", "thousands or decimals"),
        ("time,cs,context-switches\n1,2,3\n", "2 columns are called 'context-switches'"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(FormatError, match=cause):
        read(text)


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(samples, "MAX_VALUES", 10)
    with pytest.raises(FormatError, match="over 10 counts"):
        read("a,b\n" + "1,2\n" * 6, period_s=1)


@given(
    rows=st.lists(st.tuples(*[st.integers(0, 10**13)] * 3), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t| "),
)
def test_the_last_reading_is_the_sum_of_each_column(read, rows, separator):
    text = "\n".join(separator.join(map(str, row)) for row in [("a", "b", "c"), *rows])
    series = read(text, period_s=0.05).profile("solver").series[0]
    assert series.rows[-1] == tuple(map(sum, zip(*rows, strict=True)))


@pytest.mark.fuzz
@given(
    damaged(
        b"time,cycles,rss-bytes\n0.2,1500,7\n0.4,NA,8\n0.6,1.5e3,9\nTotal,3000,24\n",
        b'Run 3\n\nt;"a b";note\nms;count;-\n50;1.234,5;x\n100;7;y\n',
        b"timestamp\ta\n2026-01-01T00:00:00Z\t1\n2026-01-01 00:00:01+00:00\t2\n",
        b"# a b\n1 2\n3 4\n",
    )
    | st.text('ab01.,;"#- \n', max_size=30)
)
def test_any_text_gives_a_readable_profile_or_a_format_error(import_and_show, content):
    import_and_show(content, period_s=1)


def test_public_hardware_counters_keep_every_row_and_count(public_data):
    folder = public_data / "counters"
    for entry in list(csv.DictReader((folder / "index.csv").read_text().splitlines()))[::10]:
        path = folder / entry["file"]
        rows = list(csv.DictReader(gzip.decompress(path.read_bytes()).decode().splitlines()))
        table = read_samples(path, period_s=float(entry["period_s"]))
        assert len(table.ends_s) == int(entry["rows"])
        assert sum(table.columns["cycles"]) == sum(int(row["cycles"]) for row in rows)
