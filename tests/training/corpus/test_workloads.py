from collections import Counter

import pytest

from lastlap.core.errors import FormatError, LastlapError
from lastlap.training.corpus.inputs import prepared, run_folder
from lastlap.training.corpus.workloads import GROUPS, chosen, missing, read_cases

LIST = """
[[workload]]
app = "solver"
command = "{here}/solve --cells {size} '${HOME} {{size}}'"
inputs.small = { size = 8 }
inputs.large = { size = 64 }
"""


@pytest.fixture
def cases(tmp_path):
    def cases(text, folder="my lists", **saving):
        path = tmp_path / folder / "list.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, **saving)
        return read_cases(path)

    return cases


def test_placeholders_are_filled_and_a_folder_with_spaces_stays_one_word(cases, tmp_path):
    expected = [f"{tmp_path}/my lists/solve", "--cells", "64", "${HOME} {size}"]
    assert cases(LIST)[1].command == expected


def test_a_list_saved_on_windows_reads_the_same(cases):
    assert cases(LIST, encoding="utf-16", newline="\r\n") == cases(LIST)


def test_a_recipe_follows_the_settings_and_not_where_the_list_lies(cases):
    before = [case.recipe for case in cases(LIST)]
    after = [case.recipe for case in cases(LIST.replace("64", "65"), folder="elsewhere")]
    assert (before[0] == after[0], before[1] == after[1]) == (True, False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LIST + "comand = 'x'", "unknown field `comand`"),
        (LIST + "inputs.odd = {}", "solver/odd has no setting for {size}"),
        (LIST + "generate = { a = 'poems' }", "no generator 'poems'"),
        (LIST + "files = { '../a' = '' }", "files"),
        (LIST + "inputs.odd = { size = 1, walltime = 5 }", "not a duration"),
        (LIST + "runs = 0", "runs"),
        (LIST + LIST, "solver/small is listed twice"),
        ("version = 2" + LIST, "newer lastlap"),
        ("[[workload", "list.toml"),
    ],
    ids=range(9),
)
def test_a_wrong_list_is_refused_with_the_cause(cases, text, cause):
    with pytest.raises(FormatError, match=cause):
        cases(text)


def test_cases_are_chosen_by_application_or_input(cases):
    assert len(chosen(cases(LIST), ["solver"])) == 2
    assert [case.input for case in chosen(cases(LIST), ["solver/large"])] == ["large"]
    with pytest.raises(LastlapError, match="solver/huge"):
        chosen(cases(LIST), ["solver/huge"])


def test_only_what_is_absent_is_called_missing(cases):
    needs = "needs = { sh = 'dash' }\nneeds_python = { no_such_module = 'some-wheel' }"
    assert missing(cases(LIST + needs)) == "no_such_module (pip install some-wheel)"


def test_a_failed_build_leaves_nothing_to_mistake_for_inputs(cases, tmp_path):
    case = cases(LIST + "build = 'touch half; echo no compiler; false; true'")[0]
    with pytest.raises(LastlapError, match="status 1: no compiler"):
        prepared(case, tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


def test_a_run_finds_its_inputs_and_nothing_from_the_run_before(cases, tmp_path):
    case = cases(LIST + "files = { mesh = '{size}' }\nbuild = 'mkfifo pipe'")[0]
    with run_folder(case, tmp_path / "cache") as place:
        (place / "result").touch()
    with run_folder(case, tmp_path / "cache") as place:
        assert sorted(path.name for path in place.iterdir()) == ["mesh", "pipe"]
        assert (place / "mesh").read_text() == "8"


def test_the_step_count_programs_are_tagged_and_share_no_name_with_the_general_ones():
    general = {case.app for case in read_cases(GROUPS["general"])}
    listed = read_cases(GROUPS["step-count"])
    inputs = Counter(case.app for case in listed)
    assert len(inputs) == 12 and min(inputs.values()) >= 4
    assert not general & set(inputs)
    for case in listed:
        assert case.tags["group"] == "step-count" and case.workload.needs
        if shared := general & set(case.app.split("-")):
            assert {case.tags["program"]} == shared
