import gzip
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError
from lastlap.training.profile_import import read_samples
from tests import needs
from tests.damage import damaged

SAMPLES = Path(__file__).with_name("perf")
GOOD = sorted(
    path for path in SAMPLES.iterdir() if path.stem.split(".")[0] not in ("error", "README")
)
FAULTS = re.compile(
    r'^(?! *summary).*?([0-9]+)(?:,,| +|\.0+", "unit" : "", "event" : ")page-faults', re.M
)


def totals(samples):
    return {name: sum(filter(None, column)) for name, column in samples.columns.items()}


@pytest.mark.parametrize("path", GOOD, ids=lambda path: path.name)
def test_each_form_of_output_gives_the_sum_of_its_lines(path):
    samples = read_samples(path)
    profile = samples.profile("bursty")
    series = profile.series[0]
    faults = sum(map(int, FAULTS.findall(path.read_text())))
    assert series.rows[-1][series.channels.index("page-faults")] == faults > 0
    assert (series.ages_s[0], set(series.rows[0])) == (0, {0})
    assert profile.period_s == pytest.approx(0.2, abs=0.01)
    assert "cycles" in profile.absent
    assert not samples.notes


def test_the_intervals_add_up_to_perfs_own_summary():
    path = SAMPLES / "launch.summary.csv"
    summary = float(re.search(r"summary,([0-9.]+),msec,task-clock", path.read_text())[1])
    assert totals(read_samples(path))["task-clock"] == pytest.approx(summary, abs=0.1)


def test_gzip_windows_line_ends_and_the_jobs_own_output_change_nothing(read):
    text = (SAMPLES / "attach.csv").read_text()
    noisy = "step 1, 2, 3\n" + text.replace("\n", "\n12,5 percent done\n{a: 1}\n", 20)
    assert read(gzip.compress(noisy.replace("\n", "\r\n").encode())) == read(text)


def test_switches_counted_in_user_space_only_are_missing_and_not_zero():
    samples = read_samples(SAMPLES / "attach.unprivileged.csv")
    assert {"context-switches", "cpu-migrations"} <= samples.absent.keys() - samples.columns.keys()
    assert totals(samples)["major-faults"] == 0


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("0.200000000;187,25;msec;task-clock;187250000;100,00;;", {"task-clock": 187.25}),
        ("0.200000000,187250000,,task-clock,187250000,100.00,,", {"task-clock": 187.25}),
        ('"  0.200000000","7","","cs","200000000","100.00"', {"context-switches": 7}),
        ("0.400512;81000;;branch-misses;200000000;100.00", {"branch-misses": 81000}),
        ("0.400512;CPU3;81000;;branch-misses;200000000;100.00", {"branch-misses": 81000}),
        ("0.200000000\t7\t\tcs\t200000000\t100.00\t\t", {"context-switches": 7}),
        ("0.200000000,S0-D0-C1,2,70,,faults,200000000,100.00,,", {"page-faults": 70}),
        ("0.200000000,70,,faults,job_7,200000000,100.00,,", {"page-faults": 70}),
        ("0.200000000,9,,cpu/event=0x3c,umask=0/,2,100.00,,", {"cpu/event=0x3c,umask=0/": 9}),
        (
            "0.200000000,5,,cycles:u,2,100.00,,\n0.200000000,3,,cycles:k,2,100.00,,",
            {"cycles:u": 5, "cycles:k": 3},
        ),
        ("0.200000000,5,,cycles,2,100.00,,\n0.200000000,5,,cycles,2,100.00,,", {"cycles": 5}),
        ("0.200000000,5,,cycles,2,100.00,,\n0.200000000,,,,,0.5,stalls per insn", {"cycles": 5}),
        (
            "  0.200000000  1,234,567  cycles  # 2.1 GHz\n  0.200000000  # 0.5 stalls",
            {"cycles": 1234567},
        ),
        ("  0.200000000      1.234  cycles", {"cycles": 1234}),
        ("  0.200000000      1,234  cycles", {"cycles": 1234}),
        ("  0.200000000  1\u202f234\u202f567  cycles", {"cycles": 1234567}),
        ("  0.200000000  1.187,25 msec task-clock  #  5,9 CPUs utilized", {"task-clock": 1187.25}),
        ("  0.200000000  187.250000  task-clock (msec)", {"task-clock": 187.25}),
        ("  0.200000000 CPU0  4  cycles\n  0.200000000 CPU1  5  cycles", {"cycles": 9}),
        ("  0.200000000 S0  16  400  cycles\n  0.200000000 S1  16  500  cycles", {"cycles": 900}),
        ("  0.200000000  my job-71  4  cycles\n  0.200000000  my job-72  5  cycles", {"cycles": 9}),
        (
            '{"interval" : 0.200000000, "cpu" : "0", "counter-value" : "1,500000", '
            '"unit" : "msec", "event" : "cpu-clock", "pcnt-running" : 100,00, '
            '"metric-value" : -nan}',
            {"cpu-clock": 1.5},
        ),
    ],
)
def test_locales_and_optional_columns_are_read(read, lines, expected):
    assert totals(read(lines + "\n")) == expected


def test_an_unsupported_event_is_missing_and_a_zero_is_zero(read):
    samples = read(
        "0.2;<not supported>;;cache-misses;0;100.00\n0.2;0;;major-faults;200000000;100.00\n"
    )
    assert (samples.columns, list(samples.absent)) == ({"major-faults": [0]}, ["cache-misses"])


def test_sleep_is_zero_but_an_interval_without_a_counter_is_missing(read):
    samples = read(
        "0.2;12000;;cycles;50000000;25.00\n"
        "0.4;<not counted>;;cycles;0;100.00\n"
        "0.6;<not counted>;;cycles;0;0.00\n"
        "0.8;0;;cycles;0;0.00\n"
        "1.0;6000;;cycles;100000000;50.00\n"
    )
    assert samples.columns == {"cycles": [12000, 0, None, None, 6000]}
    assert samples.coverage == {"cycles": 0.35}


HYBRID = "0.2;{};;cpu_core/instructions:u/;1;{}\n0.2;{};;cpu_atom/instructions:u/;1;{}\n"


@pytest.mark.parametrize(
    ("fields", "hybrid", "expected"),
    [
        ((9_000_000, 75, 1_000_000, 25), None, 10_000_000),
        ((12_000_000, 75, 8_000_000, 25), None, 11_000_000),
        ((12_000_000, 75, 4_000_000, 25), "scaled", 10_000_000),
        ((9_000_000, 100, "<not counted>", 0), None, 9_000_000),
        ((9_000_000, 100, 1_000_000, 100), None, 10_000_000),
    ],
)
def test_core_types_add_up_without_being_scaled_twice(read, fields, hybrid, expected):
    samples = read(HYBRID.format(*fields), hybrid=hybrid)
    assert (samples.columns, samples.coverage) == ({"instructions": [expected]}, {})


def test_an_interval_torn_by_killing_perf_is_left_out_and_reported(read):
    lines = (SAMPLES / "attach.csv").read_text().splitlines(keepends=True)
    samples = read("".join(lines[:40]) + lines[40][:20])
    assert len(samples.ends_s) == 2
    assert "cut off" in samples.notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.200000000,187,25,msec,task-clock,187250000,100,00,,\n", "LC_ALL=C"),
        ("187,25;msec;task-clock;187250000;100,00;;\n", "no intervals"),
        ((SAMPLES / "attach.csv").read_text() * 2, "line 145 goes back in time"),
        ((SAMPLES / "attach.csv").read_text().replace("7731", "77x1", 1), "line 3 is not a count"),
        ((SAMPLES / "error.no-such-pid.txt").read_text(), "perf failed.*finding threads"),
        ((SAMPLES / "error.unknown-event.txt").read_text(), "perf failed.*valid events"),
        ("0.200000000,<not supported>,,cycles,0,100.00,,\n", "no event that was counted"),
        ("0.000000100,5,,cycles,2,100.00,,\n", "counts: an interval must last"),
        ("\n", "empty"),
        ("PERFILE2\0\0\0", "not a text file"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(FormatError, match=cause):
        read(text)


@pytest.mark.fuzz
@given(damaged(*(path.read_bytes()[:2000] for path in GOOD), HYBRID.format(9, 75, 1, 25).encode()))
def test_damage_gives_a_readable_profile_or_a_format_error(import_and_show, content):
    import_and_show(content)


@pytest.mark.parametrize("form", [["-x,"], ["-x;"], []], ids=str)
def test_the_installed_perf_is_understood(tmp_path, form):
    touch = "b'x' * (40 << 20); import time; time.sleep(0.25)"
    output = tmp_path / "perf.txt"
    events = ["-e", "task-clock,page-faults", "-o", output]
    command = [needs.program("perf"), "stat", "-I", "100", *form, *events]
    if subprocess.run([*command, sys.executable, "-Sc", touch]).returncode:
        pytest.skip("this kernel does not let us count")
    samples = read_samples(output)
    assert len(samples.ends_s) >= 2
    assert 1 < totals(samples)["task-clock"] < 1100 * samples.ends_s[-1]
    assert totals(samples)["page-faults"] > 100


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bar-on-stderr", {"task-clock": 1000, "page-faults": 50}),
        ("thousands-points", {"page-faults": 5645}),
        ("no-running-columns", {"instructions": 1500000}),
        ("other-separator", {"cycles": 21000}),
    ],
)
def test_unusual_output_gives_the_right_totals(name, expected):
    assert totals(read_samples(SAMPLES.with_name("odd_perf") / f"{name}.csv")) == expected


@given(
    path=st.sampled_from(GOOD),
    bar=st.sampled_from(["\r40%", "\r\x1b[K 3/7 [0.5it/s]", "." * 5000, "step 0.123456789 "]),
    every=st.integers(1, 12),
)
def test_a_progress_bar_before_any_row_loses_no_count(read, path, bar, every):
    lines = path.read_text().splitlines(keepends=True)
    noisy = [bar * (n % every == 0) + line for n, line in enumerate(lines)]
    assert read("".join(noisy)) == read("".join(lines))


def test_a_bar_whose_digits_touch_the_time_does_not_change_it(read):
    rows = [f"{bar}{s}.000000000,5,,cycles,2,100.00,,\n" for s, bar in [(9, ""), (10, "step 31")]]
    assert read("".join(rows)).ends_s == [9, 10]


def test_a_jobs_own_timings_are_not_counts(read):
    text = "0.200000000,5,,cycles,2,100.00,,\nat 0.300000000 7 steps done\n"
    assert read(text).columns == {"cycles": [5]}


@pytest.mark.parametrize("separator", ["'", "#", "||", "::", ", ", " | ", "@@@"])
def test_any_separator_reads_like_a_comma(read, separator):
    text = (SAMPLES / "attach.csv").read_text()
    assert read(text.replace(",", separator)) == read(text)


@pytest.mark.parametrize("row", ["5,cycles", "5,,cycles", "CPU0,5,cycles:u", "5,,cycles,job_7"])
def test_the_rows_of_old_releases_are_read(read, row):
    assert totals(read(f"1.001000000,{row}\n2.001000000,{row}\n")) == {"cycles": 10}
