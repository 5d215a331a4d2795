from collections import Counter
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "samples"


def sample(name):
    return (SAMPLES / f"accounting_{name}.log").read_text()


def test_the_request_is_the_walltime_at_the_start_even_from_an_earlier_file(read):
    before, mark, after = sample("walltime").partition("12/25/2026 05:25:14;E;")
    jobs, problems = read(before, mark + after)
    extended = next(job for job in jobs if job.name == "ext")
    assert (extended.state, extended.limit_s, extended.elapsed_s) == ("timeout", 150, 157)
    assert extended.requested_s == 20
    assert problems.skipped == 0


def test_outcomes_arrays_and_quoted_values(read):
    jobs, problems = read(sample("states"))
    by_id = {job.id.removesuffix(".pbs1"): job for job in jobs}
    outcomes = {
        "0": "completed",
        "1": "failed",
        "2": "cancelled",
        "9[2]": "cancelled",
        "31": "timeout",
    }
    assert {id: by_id[id].state for id in outcomes} == outcomes
    assert (by_id["9[1]"].array, problems.ignored["array parents"]) == ("9[].pbs1", 1)
    assert (by_id["29"].account, by_id["29"].requested_s, by_id["2"].cores) == ("a b;c=d", None, 2)


def test_a_rerun_job_has_two_attempts(read):
    jobs, _ = read(sample("preempt"))
    attempts = [(job.state, job.start) for job in jobs if job.id == "12.pbs1"]
    assert attempts == [("requeued", 1798176367), ("cancelled", 1798176397)]
    assert Counter(job.state for job in jobs)["requeued"] == 3


def test_a_damaged_record_costs_only_itself(read):
    whole = sample("walltime")
    first_end = next(n for n, line in enumerate(whole.splitlines(), 1) if ";E;" in line)
    jobs, problems = read(whole.replace("Exit_status=-29", "Exit_status=x", 1) + "torn\n")
    assert len(jobs) == len(read(whole)[0]) - 1
    assert [problem.line for problem in problems.first] == [first_end, whole.count("\n") + 1]


def test_torques_cores_are_its_slots_and_not_its_ncpus(read):
    jobs, _ = read((SAMPLES / "torque-cores.pbs").read_text())
    assert [job.cores for job in jobs] == [6, 16]


@pytest.mark.parametrize(
    ("resources", "cores"),
    [
        ("exec_host=n1/0-3,8,10-11+n2/0", 8),
        ("Resource_List.nodes=2:ppn=4:ib+n7:ppn=2+3", 13),
        ("Resource_List.procs=24", 24),
        ("exec_host=n1/0 Resource_List.ncpus=12", 12),
        ("exec_host=n1/0*2+n2/0*0+n3/0*0 exec_vnode=(n1:ncpus=2) Resource_List.ncpus=2", 2),
    ],
)
def test_cores_are_found_however_they_were_asked_for(read, resources, cores):
    record = "03/04/2025 12:00:00;E;7.head;start=1741075200 end=1741078800 Exit_status=0 "
    assert read(record + resources)[0][0].cores == cores


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("", "", "timeout"),
        ("root@", "maui@", "timeout"),
        ("Exit_status=271", "Exit_status=0", "timeout"),
        ("root@", "ann@", "cancelled"),
        ("used.walltime=04:00:31", "used.walltime=03:00:00", "cancelled"),
    ],
)
def test_a_job_that_the_scheduler_deleted_past_its_limit_timed_out(read, old, new, state):
    [job], _ = read((SAMPLES / "torque-limit-kill.pbs").read_text().replace(old, new))
    assert job.state == state


def test_gpus_are_read_from_ngpus(read):
    ncpus = "Resource_List.ncpus="
    jobs, _ = read(sample("walltime").replace(ncpus, f"Resource_List.ngpus=3 {ncpus}"))
    assert {job.gpus for job in jobs} == {3}
