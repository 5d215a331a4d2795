import pytest
from msgspec.structs import replace

from lastlap.core.errors import LastlapError
from lastlap.training.replay.workload import Task, workload
from tests.training.replay.jobs import job


def test_the_machine_is_the_logs_peak_and_unusable_jobs_are_counted():
    jobs = [job(0, 50, 99, 3), job(10, 50, 99, 2), job(60, 5, 99, 4), job(70, 0, 99, 1)]
    assert workload(jobs, None).cores == 5
    assert workload(jobs, 3).left_out == {"too many cores": 1, "no runtime": 1}
    with pytest.raises(LastlapError, match="1 with no runtime"):
        workload(jobs[3:], None)


def test_jobs_come_in_order_of_submission_and_cut_to_their_requests():
    jobs = workload([job(9, 130, 100, 1), job(2, 50, 100, 1)], 1).jobs
    assert [(each.submit, each.elapsed_s) for each in jobs] == [(2, 50), (9, 100)]


@pytest.mark.parametrize(
    ("state", "ran_s", "marks_timeouts", "outcome"),
    [
        ("completed", 3590, True, "completed"),
        ("completed", 3590, False, "timeout"),
        ("unknown", 3600, True, "timeout"),
        ("unknown", 1000, True, "completed"),
        ("timeout", 1000, True, "cancelled"),
    ],
)
def test_only_a_job_that_reached_its_request_is_a_timeout(state, ran_s, marks_timeouts, outcome):
    work = workload([job(0, ran_s, 3600, 1, state=state)], 1, marks_timeouts=marks_timeouts)
    assert work.jobs[0].state == outcome


def test_the_job_that_the_policy_sees_holds_nothing_of_its_fate():
    short = job(5, 10, 100, 1)
    assert Task(short).job == Task(replace(short, state="failed", start=70, elapsed_s=99)).job
