"""The jobs here follow the field lists of Slurm's dbv0.0.38 and data_parser plugins."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError
from lastlap.plugin.markers import with_marker
from lastlap.plugin.scheduler import Marker
from lastlap.training.accounting import sacct_json
from lastlap.training.accounting.problems import ReadProblems

VERSIONS = ["22.05", "23.02", "26.05"]


def entry(version="26.05", *, state=("TIMEOUT",), limit=60, task=None, part=None, **others):
    def optional(value):
        wrapped = {"set": value is not None, "infinite": False, "number": value or 0}
        return value if version == "22.05" else wrapped

    times = {"submission": 1741070000, "start": others.pop("start", 1741075200), "end": 1741078810}
    return {
        "job_id": 92,
        "name": "sim",
        "user": None if version == "22.05" else "ann",
        "association": {"user": "ann"},
        "nodes": "n1",
        "array": {"job_id": 0 if task is None else 90, "task_id": optional(task)},
        "het": {"job_id": 0 if part is None else 91, "job_offset": optional(part)},
        "state": {"current": state if version == "26.05" else state[-1], "reason": "None"},
        "time": times | {"elapsed": 3610, "suspended": 0, "limit": optional(limit)},
        "required": {"CPUs": 1},
        "tres": {"allocated": [{"type": "mem", "count": 900}, {"type": "cpu", "count": 8}]},
        "steps": [{"step": {"id": "92.batch"}}],
    } | others


def output(*entries, indent=2):
    return json.dumps(
        {"meta": {"command": ["sacct"]}, "errors": [], "jobs": entries}, indent=indent
    )


def test_json_on_one_line_is_read(read):
    jobs, _ = read((Path(__file__).parent / "samples/one-line.json").read_text())
    assert [(job.state, job.elapsed_s, job.limit_s, job.cores) for job in jobs] == [
        ("completed", 1800, 3600, 8),
        ("timeout", 3610, 3600, 8),
    ]


@pytest.mark.parametrize("version", VERSIONS)
def test_every_releases_schema_gives_the_same_jobs(read, version):
    note = with_marker("", Marker(requested_s=3000, limit_s=3600, reason="Nearly done."))
    jobs, problems = read(
        output(
            entry(version, comment={"administrator": note, "job": None}),
            entry(version, task=0, limit=None),
            entry(version, part=1, state=("PENDING", "REQUEUED")),
            entry(version, state=("RUNNING",)),
            entry(version, state=("CANCELLED",), start=4294967294),
        )
    )
    assert [(job.id, job.state, job.requested_s) for job in jobs] == [
        ("92", "timeout", 3000),
        ("90_0", "timeout", None),
        ("91+1", "requeued", 3600),
    ]
    assert {(j.raw_id, j.user, j.cores, j.start) for j in jobs} == {("92", "ann", 8, 1741075200)}
    assert (problems.skipped, problems.ignored.total(), problems.forgeable) == (0, 2, False)


@given(
    names=st.lists(st.text('a"\\\n|]},é', max_size=9) | st.just(output(entry())[:200]), max_size=4),
    size=st.integers(1, 900),
    indent=st.sampled_from([None, 2]),
)
def test_no_name_and_no_cut_between_pieces_changes_the_jobs(names, size, indent):
    text = output(*(entry(name=name) for name in names), indent=indent) * 2
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    jobs = sacct_json.read_sacct_json(pieces, ReadProblems())
    assert [job.name for job in jobs] == [name.strip() for name in names] * 2


def test_a_job_is_given_before_much_more_is_read():
    pieces = iter(['{"jobs": [', *[json.dumps(entry()) + ","] * 1000])
    next(sacct_json.read_sacct_json(pieces, ReadProblems()))
    assert len(list(pieces)) > 990


def test_a_bad_job_costs_only_itself_and_a_cut_file_only_its_end(read):
    text = output(entry(job_id=1), entry(time="soon"), entry(job_id=3), entry(job_id=4))
    jobs, problems = read(text[:-50])
    assert [job.id for job in jobs] == ["1", "3"]
    bad, cut = problems.first
    assert text.split("\n")[bad.line : bad.line + 1] == ['      "job_id": 92,']
    assert "cut off" in cut.reason


def test_a_job_past_the_limit_ends_the_reading(read, monkeypatch):
    monkeypatch.setattr(sacct_json, "MAX_JOB", 10_000)
    assert "--allocations" in read(output(entry(name="x" * 99_000)))[1].first[0].reason


def test_json_below_a_warning_is_read_and_below_other_text_is_refused(read):
    text = output(entry(), indent=None)
    assert len(read("# July\nsacct: warning: slow\n" + text)[0]) == 1
    with pytest.raises(FormatError, match="JSON below other text"):
        read("July\n" + text)


def test_other_json_is_refused_and_sacct_s_errors_are_told(read):
    with pytest.raises(FormatError, match="JSON has no list"):
        read('{"nodes": []}')
    [doubt] = read('{"jobs": [], "errors": [{"error": "refused"}]}')[1].cautions
    assert "reported errors" in doubt


def test_gpus_are_read_from_the_allocation(read):
    tres = {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]}
    (job,), _ = read(json.dumps({"jobs": [entry(tres=tres)]}))
    assert job.gpus == 2
