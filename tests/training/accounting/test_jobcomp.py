from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

SHORT = (Path(__file__).parent / "samples/jobcomp.txt").read_text()
WHOLE = SHORT.rstrip() + (
    " ReservationName= Tres=cpu=32,node=2 Account=chem QOS=normal WcKey= Cluster=c "
    "SubmitTime=2025-03-04T07:00:00 EligibleTime=unknown DerivedExitCode=0:0 ExitCode=0:15 \n"
)


@pytest.mark.parametrize("text", [SHORT, WHOLE], ids=["short", "whole"])
def test_a_record_is_a_job(read, text):
    [job], _ = read(text)
    assert (job.id, job.user, job.state) == ("301", "ann", "timeout")
    assert (job.elapsed_s, job.limit_s, job.cores) == (3620, 3600, 32)


@pytest.mark.parametrize(
    ("old", "new", "field", "value"),
    [
        (" Derived", " ArrayJobId=299 ArrayTaskId=2 Derived", "id", "299_2"),
        (" Derived", " HetJobId=300 HetJobOffset=1 Derived", "id", "300+1"),
        ("TIMEOUT", "PENDING", "state", "requeued"),
        ("TimeLimit=60", "TimeLimit=UNLIMITED", "limit_s", None),
        ("", "", "submit", 1741071600),
    ],
)
def test_arrays_requeues_and_missing_limits(read, old, new, field, value):
    assert getattr(read(WHOLE.replace(old, new))[0][0], field) == value


def test_a_job_cancelled_in_the_queue_is_no_attempt(read):
    text = WHOLE.replace("TIMEOUT", "CANCELLED").replace("n[1-2]", "(null)")
    jobs, problems = read(text.replace("09:00:20", "08:00:00"))
    assert (jobs, problems.ignored) == ([], {"jobs that never started": 1})


@given(st.lists(st.sampled_from(["a", " b", "=", " n=4", " JobState=FAILED", " ProcCnt=1"])))
def test_a_name_is_kept_whole_or_the_row_is_bad(read, parts):
    name = "x" + "".join(parts[:8])
    jobs, problems = read(WHOLE.replace("relax", name))
    imitates = "JobState" in name or "ProcCnt" in name
    assert [(j.name, j.state, j.cores) for j in jobs] == [(name, "timeout", 32)] * (not imitates)
    assert problems.skipped == imitates
