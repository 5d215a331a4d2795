import json

import pytest

from lastlap.core.profile_files import read_profiles
from tests.daemon.node.listener import last

COPY = """
runs = 2
[[workload]]
app = "copy"
generate = { "in.txt" = "text" }
build = "echo built >> {here}/builds"
command = "cat"
stdin = "in.txt"
stdout = "out.txt"
env = { LASTLAP_SIZE = "{size}" }
tags = { kind = "copy-{size}" }
inputs.small = { size = 0.1 }
inputs.large = { size = 0.2 }
"""
OTHER = """
[[workload]]
app = "other"
runs = 1
"""


@pytest.fixture
def record(lastlap, tmp_path):
    def record(workloads, *options):
        (tmp_path / "list.toml").write_text(workloads)
        paths = ["--workloads=list.toml", "--cache=cache", "-o", "out"]
        return lastlap("corpus", "record", *paths, *options, cwd=tmp_path)

    return record


def test_a_recording_resumes_and_does_all_first_runs_first(record, tmp_path):
    assert "1 of 4 runs are in out; run this again" in record(COPY, "--for=1ms").stdout
    assert record(COPY).stdout == "4 of 4 runs are in out\n"
    profiles = sorted(read_profiles(tmp_path / "out"), key=lambda profile: profile.recorded_at)
    assert [(p.input, p.tags["run"]) for p in profiles] == [
        *(("small", "1"), ("large", "1")),
        *(("small", "2"), ("large", "2")),
    ]
    assert profiles[1].tags["kind"] == "copy-0.2"
    assert (tmp_path / "builds").read_text() == "built\n" * 2
    assert not list((tmp_path / "cache").glob("scratch-*"))


def test_a_run_is_given_its_environment_and_its_standard_input(record, tmp_path):
    # It lives until the walltime, so that even a recorder that is held up sees its files.
    lasting = COPY.replace('"cat"', '"sleep 600"').replace("0.2 }", '0.2, walltime = "2s" }')
    record(lasting, "--only=copy/large", "--for=1ms")
    [profile] = read_profiles(tmp_path / "out")
    seen = last(profile.series[0])
    assert (seen["size-hint"], seen["input-bytes"]) == (0.2, 200_000)


def test_a_resized_input_is_recorded_again_and_its_old_runs_are_set_aside(record, tmp_path):
    record(COPY, "--only=copy/small")
    record(COPY.replace("0.1", "0.3"), "--only=copy/small", "--for=1ms")
    assert [p.tags["kind"] for p in read_profiles(tmp_path / "out")] == ["copy-0.3"]
    assert len(list((tmp_path / "out").glob("*.superseded"))) == 2


def test_a_failing_program_is_reported_and_a_hung_one_is_kept_as_a_timeout(record, tmp_path):
    done = record(
        OTHER + "command = \"sh -c '{script}'\"\n"
        'inputs.broken = { script = "echo no licence >&2; exit 3" }\n'
        'inputs.hung = { script = "sleep 600", walltime = "500ms" }\n'
    )
    assert done.returncode == 1
    assert "other/broken run 1: sh failed: no licence" in done.stderr
    assert [(p.input, p.outcome) for p in read_profiles(tmp_path / "out")] == [("hung", "timeout")]


def test_a_missing_program_is_named_with_its_package_before_anything_runs(record, tmp_path):
    needy = 'command = "true"\nneeds = { no-such-solver = "solver-bin" }\ninputs.one = {}\n'
    done = record(COPY + OTHER + needy)
    assert done.returncode == 1
    assert "no-such-solver (apt install solver-bin)" in done.stderr
    assert not (tmp_path / "builds").exists()


def test_list_names_the_shipped_workloads(lastlap):
    listed = json.loads(lastlap("corpus", "list", "--json").stdout)["workloads"]
    runs = {workload["app"]: workload["runs"] for workload in listed}
    assert runs["gromacs"] == runs["hpcc"] == 9


def test_a_group_chooses_among_the_shipped_lists(lastlap, record):
    listed = json.loads(lastlap("corpus", "list", "--group=step-count", "--json").stdout)
    apps = {workload["app"] for workload in listed["workloads"]}
    assert "openfoam" in apps and "xz" not in apps
    assert "--group or --workloads, not both" in record(COPY, "--group=step-count").stderr
