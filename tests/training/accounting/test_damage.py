"""Whatever a file holds, reading gives sound jobs or one FormatError."""

import bz2
import gzip
import lzma
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.durations import LONGEST_S
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.jobs import ENDED, Job
from lastlap.core.wire import codec
from lastlap.core.wire.history import ImportJobs
from lastlap.training.accounting.values import Calendar, count, duration_s
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import workload
from tests.damage import damaged, damaged_text
from tests.training.accounting.test_fixed_width import table
from tests.training.accounting.test_jobcomp import WHOLE
from tests.training.accounting.test_sacct_json import entry, output

pytestmark = pytest.mark.fuzz

SACCT = b"""\
JobID|User|State|Submit|Start|End|Elapsed|Timelimit|AllocTRES|AdminComment|JobName
7_1|u1|TIMEOUT|1761430000|2025-10-26T02:30:00|2025-10-26T03:30:00|01:00:00|1:00:00|cpu=2K||a|b
7_1.batch||CANCELLED|1761430000|1761430001|1761430061|01:00||cpu=2||batch
8+0|u2|CANCELLED by 5|1761430000|1761430009|1761430099|00:01:30|2-06|cpu=4|\
[lastlap/1 requested_s=60 limit_s=120: Nearly done.]|two
lines
"""
CSV = b"""\
Jobs;;;;;;
job_id;state;submit_time;end_time;run_time;wallclock_req;name
1;completed;01.07.2025 11:00;2025-07-01 12:20:00+02:00;90,5;3.600,0;"a;""b""
c"
1;failed;1751364000000;2025/07/01 1:20 PM;0 days 00:05:00;1h30m;z
"""
SWF = b"""\
; UnixStartTime: 1000000000
; MaxProcs: 16
1 10 5 60 4 -1 -1 -1 600 -1 1 7 2 3 1 -1 -1 -1
2 20 0 610 4 -1 -1 2 600 -1 0 7 2 -1 1 -1 -1 -1
"""
_RECORDS = (Path(__file__).parent / "samples/accounting_preempt.log").read_bytes().splitlines(True)
PBS = b"".join(line for line in _RECORDS if b";12.pbs1;" in line)
JSON = output(entry(), entry("22.05", task=3), indent=None).encode()
PACKED = [gzip.compress(SACCT, mtime=0), bz2.compress(SWF), lzma.compress(CSV)]


def check(read, content, **options):
    try:
        jobs, problems = read(content, zone="Europe/Berlin", **options)
    except FormatError:
        return
    assert all(problem.line > 0 and len(problem.reason) < 300 for problem in problems.first)
    for job in jobs:
        assert isinstance(job, Job)
        assert job.state in {*ENDED, "unknown"}
        assert 0 <= job.elapsed_s <= LONGEST_S
        assert job.requested_s is None or 0 < job.requested_s <= LONGEST_S
        for instant in (job.submit, job.start, job.end):
            assert instant is None or 1950 < datetime.fromtimestamp(instant).year < 2300
    codec.encode(ImportJobs(tuple(jobs)))
    with suppress(LastlapError):
        work = workload(jobs, problems.cores)
        assert replay(work, Scenario(predictor="lastlap", extend="lastlap")).jobs == len(work.jobs)


@pytest.mark.parametrize(
    "sample",
    [SACCT, CSV, SWF, PBS, JSON, WHOLE.encode() * 2, table({}, {"JobName": "café"})],
    ids=["sacct", "csv", "swf", "pbs", "json", "jobcomp", "fixed"],
)
@given(data=st.data())
def test_a_damaged_log(read, sample, data):
    check(read, data.draw(damaged(sample)))


@given(damaged(*PACKED, SACCT.decode().encode("utf-16")))
def test_a_damaged_archive_or_encoding(read, content):
    check(read, content)


@given(damaged(SACCT.partition(b"\n")[2]), damaged_text(SACCT.split()[0].decode()))
def test_a_damaged_log_with_damaged_columns(read, content, names):
    check(read, content, columns=names.replace("|", ","))


@given(damaged_text("2-03:04:05.5", "1h30m", "3.600,0", "2K", "2025-07-01T12:00:00", "1751364000"))
def test_a_damaged_value(text):
    for parse in (count, Calendar().instant, lambda text: duration_s(text, 60)):
        with suppress(FormatError):
            assert -86400 < (parse(text) or 0) < 2**33
