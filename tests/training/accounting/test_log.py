import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError
from lastlap.training.accounting.log import Log

TABLE = "JobID|JobName|State|Elapsed\n1|café|COMPLETED|00:01:00\n"
SWF = """\
; UnixStartTime: 1000000000
; MaxProcs: 16
1 10 5 60 4 -1 -1 -1 600 -1 1 7 2 3 1 -1 -1 -1
2 20 0 610 4 -1 -1 2 600 -1 0 7 2 -1 1 -1 -1 -1
3 30 -1 -1 -1 -1 -1 2 600 -1 5 7 2 -1 1 -1 -1 -1
4 40 0 60 4
5 50 0 nan 4 -1 -1 2 600 -1 0 7 2 -1 1 -1 -1 -1
"""
SONAR = (
    "JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,"
    "ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,"
    "Suspended,SystemCPU,TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName"
)
XDMOD = (
    "jobid,jobidraw,cluster,partition,qos,account,group,gid,user,uid,submit,eligible,start,end,"
    "elapsed,exitcode,state,nnodes,ncpus,reqcpus,reqmem,reqtres,alloctres,timelimit,nodelist,jobname"
)


def test_swf_gives_epoch_times_the_machine_and_its_bad_rows(read):
    jobs, problems = read(SWF)
    assert [(j.state, j.submit, j.start, j.cores, j.name) for j in jobs] == [
        ("completed", 1e9 + 10, 1e9 + 15, 4, "3"),
        ("timeout", 1e9 + 20, 1e9 + 20, 2, ""),
    ]
    assert (problems.format, problems.cores, [p.line for p in problems.first]) == (
        "swf",
        16,
        [6, 7],
    )


@pytest.mark.parametrize(
    "row",
    [
        "6 99999999999999 0 60 4 -1 -1 2 600 -1 1 7 2 -1 1 -1 -1 -1",
        "6 60 0 60 4 -1 -1 99999999999 600 -1 1 7 2 -1 1 -1 -1 -1",
        "6 60 0 999999999 4 -1 -1 2 600 -1 1 7 2 -1 1 -1 -1 -1",
    ],
)
def test_an_impossible_swf_row_is_a_bad_one(read, row):
    jobs, problems = read(SWF + row)
    assert (len(jobs), problems.first[-1].line) == (2, 8)


def test_progress_adds_up_to_the_size_of_the_files(tmp_path):
    paths, steps = [tmp_path / "short", tmp_path / "long"], []
    paths[0].write_text(TABLE)
    paths[1].write_text(TABLE + "2|x|FAILED|1\n" * 9000)
    assert len(list(Log(paths).jobs(steps.append))) == 9002
    assert sum(steps) == sum(path.stat().st_size for path in paths)


@pytest.mark.parametrize(
    "saved",
    [
        *(packer.compress(TABLE.encode()) for packer in (bz2, lzma)),
        gzip.compress(TABLE.encode(), mtime=0),
        *(TABLE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(TABLE.replace("\n", ending).encode() for ending in ("\r\n", "\r", "\n\n")),
    ],
    ids=range(10),
)
def test_packing_encoding_and_line_endings_change_nothing(read, saved):
    jobs, problems = read(saved)
    assert ([job.name for job in jobs], problems.skipped) == (["café"], 0)


def test_a_cut_archive_gives_what_it_has_and_says_so(read):
    rows = "".join(f"{n}|x|FAILED|{n}\n" for n in range(2, 9000))
    jobs, problems = read(gzip.compress((TABLE + rows).encode())[:-2000])
    assert 5000 < len(jobs) < 8999
    assert "cut off" in problems.first[-1].reason


def test_an_endless_line_is_passed_over(read):
    jobs, problems = read(TABLE + "x" * 3_000_000 + "\n2|y|FAILED|1\n")
    assert (len(jobs), [problem.line for problem in problems.first]) == (2, [3])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("Dear all,\n", "not sacct's output"),
        ("JobID   State\n------ -----\n1  FAILED\n", "needs an Elapsed column"),
        ("JobID|State\n1|FAILED\n", "needs an Elapsed column"),
        ("User|Elapsed\nu|1\n", "no JobID"),
        (b"PK\x03\x04", "spreadsheet"),
        (b"\x1f\x8bnot gzip", "damaged"),
    ],
)
def test_a_file_that_is_no_log_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(FormatError, match=cause):
        read(content)


@given(st.sampled_from([TABLE.replace("é", "e"), SWF]), st.binary(max_size=60))
def test_rubbish_after_a_log_loses_none_of_it(read, text, rubbish):
    whole = read(text)[0]
    assert read(text.encode() + rubbish)[0][: len(whole)] == whole


@pytest.mark.parametrize(
    ("name", "columns", "attempts"),
    [
        ("slurm/gcm/sample-sacct-one-multiline.txt", "", 2),
        ("slurm/gcm/sample-sacct-running-output.txt", "", 0),
        ("slurm/nrel-eagle/sample_eagle_data.csv", "", 1000),
        ("slurm/xdmod/phillips.log", XDMOD, 4046),
        ("slurm/gcm/sample-sacct-output.txt", "", 0),
        ("slurm/sonar/sacct-output.txt", SONAR, 29),
        ("slurm/sonar/sacct_output.txt", SONAR, 55),
        ("pbs/qhist/testdata", "", 5),
    ],
)
def test_other_sites_logs_have_no_bad_rows(public_data, name, columns, attempts):
    log = Log([public_data / name], columns=columns.split(",") if columns else ())
    assert (len(list(log.distinct_jobs())), log.problems.first) == (attempts, [])


def test_a_file_of_long_comments_is_refused_from_its_beginning(tmp_path):
    path, steps = tmp_path / "log", []
    path.write_text(("#" + "x," * 50_000 + "\n") * 100)
    with pytest.raises(FormatError, match="no header"):
        list(Log([path]).jobs(steps.append))
    assert sum(steps) < 3 << 20
