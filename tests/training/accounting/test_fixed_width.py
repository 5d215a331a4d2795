import pytest
from hypothesis import given
from hypothesis import strategies as st

WIDTHS = {"JobID": -12, "JobName": 10, "Elapsed": 10, "State": 10, "AllocTRES": 10}
ROW = dict(zip(WIDTHS, ["7", "mesh", "00:20:00", "COMPLETED", "cpu=8,mem=1G"], strict=True))


def table(*changes, names=tuple(WIDTHS)):
    """As sacct prints it: padded and cut by bytes, but for a duration."""

    def line(row):
        cells = []
        for name in names:
            value, width = row[name].encode(), WIDTHS[name]
            if len(value) > abs(width) and name != "Elapsed":
                value = value[: abs(width) - 1] + b"+"
            cells.append(b"%*s " % (width, value))
        return b"".join(cells) + b"\n"

    rule = {name: "-" * abs(width) for name, width in WIDTHS.items()}
    return b"".join(map(line, [{n: n for n in names}, rule, *(ROW | each for each in changes)]))


@given(
    names=st.permutations(list(WIDTHS)),
    name=st.text("a |,模", max_size=3).map(str.strip),
    days=st.sampled_from([0, 3, 40]),
)
def test_columns_are_found_by_the_rule_under_their_names(read, names, name, days):
    [job], _ = read(table({"JobName": name, "Elapsed": f"{days}-00:20:00"}, names=names))
    assert (job.id, job.name, job.elapsed_s, job.cores) == ("7", name, days * 86400 + 1200, 8)


def test_spaces_at_the_ends_of_lines_change_nothing(read):
    jobs, _ = read(table({}))
    assert read(table({}).replace(b"\n", b"   \n"))[0] == jobs != []
    assert read(table({}).replace(b" \n", b"\n"))[0] == jobs


def test_cut_steps_states_and_names_are_read_and_the_cut_is_told(read):
    jobs, problems = read(
        table(
            {"State": "CANCELLED by 5", "JobName": "a-very-long-name"}, {"JobID": "7654321.batch"}
        )
        + table({"JobID": "8", "State": "OUT_OF_MEMORY"}, names=list(WIDTHS)[::-1])
    )
    assert [(job.state, job.name) for job in jobs] == [
        ("cancelled", "a-very-lo+"),
        ("failed", "mesh"),
    ]
    assert (problems.skipped, problems.ignored) == (0, {"job steps": 1})
    assert "cut some names" in next(iter(problems.cautions))


@pytest.mark.parametrize("change", [{"JobID": "12345678_1234"}, {"AllocTRES": "billing=8,cpu=8"}])
def test_a_row_whose_id_or_cores_were_cut_is_bad(read, change):
    jobs, problems = read(table(change, {}))
    assert (len(jobs), problems.first[0].line) == (1, 3)
