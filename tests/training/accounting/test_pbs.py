from collections import Counter
from pathlib import Path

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
