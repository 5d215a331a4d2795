import csv
import gzip
import tracemalloc
from contextlib import suppress

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lastlap.core import profile_files
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.machine import Machine
from lastlap.core.profile_files import read_profile, read_profiles, write_profile
from lastlap.core.profiles import Profile
from lastlap.core.series import Series
from lastlap.training.summary import summarise
from tests.damage import damaged

CHANNELS = ("task-clock", "progress")
PROFILE = Profile(
    app="solver",
    input="mesh",
    outcome="timeout",
    duration_s=0.4,
    period_s=0.2,
    machine=Machine(arch="aarch64", cores=8),
    series=(
        Series("rank0", CHANNELS, (0.0, 0.2, 0.4), ((0, None), (199.5, None), (398.25, 0.5))),
        Series("rank1", CHANNELS, (0.0, 0.4), ((0, None), (2**52, 0.5))),
    ),
    absent={"instructions": "no hardware counters"},
    tags={"run": "1"},
)


def text_of(profile, folder):
    return gzip.decompress(write_profile(profile, folder).read_bytes()).decode()


def test_a_profile_comes_back_as_it_was_written(tmp_path):
    assert read_profile(write_profile(PROFILE, tmp_path)) == PROFILE


@given(name=st.text(max_size=300))
def test_any_name_survives_and_stays_inside_the_folder(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("names")
    profile = replace(PROFILE, app=name, input="../" + name, tags={name: f", ={name}"})
    path = write_profile(profile, folder)
    assert list(folder.iterdir()) == [path]
    assert read_profiles(folder) == [profile]


def test_pandas_opens_it_with_missing_values_as_nan(tmp_path):
    table = pandas.read_csv(write_profile(PROFILE, tmp_path), skiprows=1)
    assert table.groupby("series")["task-clock"].last().to_dict() == {
        "rank0": 398.25,
        "rank1": 2**52,
    }
    assert table["progress"].isna().sum() == 3


def test_a_spreadsheet_finds_no_formula_in_it(tmp_path):
    series = Series("=node()", ("@event",), (0.0,), ((0,),))
    text = text_of(replace(PROFILE, app="a,=1+1, @b", series=(series,)), tmp_path)
    cells = [cell.strip() for row in csv.reader(text.splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_an_unpacked_copy_reads_the_same_however_an_editor_saved_it(tmp_path, encoding, newline):
    copy = tmp_path / "copy"
    text = text_of(PROFILE, tmp_path).replace("\n", " \n") + "\n"
    copy.write_text(text, encoding=encoding, newline=newline)
    assert read_profile(copy) == PROFILE


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("# lastlap-profile 1", "# lastlap-profile 2", "newer lastlap"),
        ("# lastlap-profile", "time,count", "not a lastlap profile"),
        ('"duration_s":0.4', '"duration_s":0', "above zero"),
        ('"timeout"', '"late"', "outcome"),
        ("age_s,task-clock", "age_s,progress", "names a channel twice"),
        ("199.5,", "199.5", "line 4 has 3 fields"),
        ("199.5", "many", "line 4"),
        ("199.5", "inf", "not finite"),
        ("199.5", "-199.5", "line 4 holds a number that is negative"),
        ("rank0,0.4", "rank0,0.1", "line 5 goes back in time"),
    ],
)
def test_a_damaged_profile_is_refused_with_the_cause(tmp_path, old, new, cause):
    copy = tmp_path / "copy"
    copy.write_text(text_of(PROFILE, tmp_path).replace(old, new))
    with pytest.raises(FormatError, match=cause):
        read_profile(copy)


@pytest.fixture(scope="module")
def good_file(tmp_path_factory):
    rows = tuple((200 * n if n < 12 else 2400, n / 20) for n in range(16))
    series = (Series("rank0", CHANNELS, tuple(n / 5 for n in range(16)), rows), PROFILE.series[1])
    profile = replace(PROFILE, outcome="completed", duration_s=3, series=series)
    return write_profile(profile, tmp_path_factory.mktemp("fuzz"))


@pytest.mark.fuzz
@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(data=st.data(), packed=st.booleans())
def test_a_damaged_file_gives_a_summary_or_a_format_error(good_file, data, packed):
    content = good_file.read_bytes()
    copy = good_file.with_name("copy")
    copy.write_bytes(data.draw(damaged(content if packed else gzip.decompress(content))))
    with suppress(FormatError):
        assert summarise(read_profile(copy)).duration_s > 0


def test_a_cut_off_download_is_refused(tmp_path):
    path = write_profile(PROFILE, tmp_path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(FormatError, match="damaged"):
        read_profile(path)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(profile_files, "MAX_PROFILE_BYTES", 1 << 20)
    path = tmp_path / "big.gz"
    path.write_bytes(gzip.compress(b"0" * (2 << 20)))
    with pytest.raises(FormatError, match="over 1 MiB"):
        read_profile(path)


def test_a_run_is_read_once_despite_an_unpacked_copy_and_a_macos_twin(tmp_path):
    path = write_profile(PROFILE, tmp_path / "deep")
    path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    path.with_name("._" + path.name).write_bytes(b"\0\5\26\7")
    assert read_profiles(tmp_path) == [PROFILE]


def test_an_empty_folder_says_how_to_make_profiles(tmp_path):
    with pytest.raises(LastlapError, match="lastlap record"):
        read_profiles(tmp_path)


def test_reading_holds_neither_the_text_nor_a_copy_of_each_repeated_value(tmp_path):
    rows = ((123456789.0,) * 50,) * 2000
    series = Series("job", tuple(f"c{n}" for n in range(50)), tuple(range(2000)), rows)
    path = write_profile(replace(PROFILE, series=(series,)), tmp_path)
    tracemalloc.start()
    read_profile(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * 50 * 2000
