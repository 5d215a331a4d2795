from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError
from lastlap.plugin.markers import with_marker
from lastlap.plugin.scheduler import Marker

SAMPLES = Path(__file__).parent / "samples"
ROW = {
    "JobID": "5200_2",
    "JobIDRaw": "5217",
    "User": "u1",
    "JobName": "mesh",
    "State": "COMPLETED",
    "Submit": "2025-07-01T11:00:00",
    "Start": "2025-07-01T12:00:00",
    "End": "2025-07-01T12:20:00",
    "Elapsed": "00:20:00",
    "Timelimit": "01:00:00",
    "AllocCPUS": "8",
}


def sacct(*changes, without=()):
    rows = [ROW | change for change in changes or [{}]]
    names = [name for name in rows[0] if name not in without]
    return "".join(
        "|".join(line) + "\n" for line in [names, *([r[n] for n in names] for r in rows)]
    )


@given(st.permutations(list(ROW)), st.sampled_from(["|", "|#", ",", "\t", ";"]), st.booleans())
def test_columns_come_in_any_order_between_any_delimiter(read, names, delimiter, closed):
    lines = (names, [ROW[name] for name in names])
    text = "".join(delimiter.join(line) + delimiter * closed + "\n" for line in lines)
    [job], _ = read(text, zone="Europe/Berlin")
    assert (job.id, job.raw_id, job.array, job.user, job.name) == (
        "5200_2",
        "5217",
        "5200",
        "u1",
        "mesh",
    )
    assert (job.start, job.elapsed_s, job.requested_s, job.cores) == (1751364000, 1200, 3600, 8)


@pytest.mark.parametrize(
    ("text", "limit_s"),
    [
        ("7:30", 450),
        ("3-06", 280800),
        ("45", 2700),
        ("2-03:04:05", 183845),
        ("40-00:00:01", 3456001),
        ("12:07.250", 727.25),
        ("UNLIMITED", None),
        ("Partition_Limit", None),
    ],
)
def test_limits_are_read_as_slurm_means_them(read, text, limit_s):
    assert read(sacct({"Timelimit": text}))[0][0].requested_s == limit_s


@pytest.mark.parametrize(
    "change",
    [
        {"Timelimit": "3-xx"},
        {"State": "DONE?"},
        {"Start": "soon"},
        {"Start": "9999-12-31T23:59:59"},
        {"JobID": "x y"},
        {"AllocCPUS": "-4"},
    ],
)
def test_a_bad_row_is_told_by_its_line_and_does_not_stop_the_rest(read, change):
    jobs, problems = read(sacct({"JobID": "1"}, change, {"JobID": "3"}))
    assert [job.id for job in jobs] == ["1", "3"]
    assert (problems.skipped, problems.first[0].line) == (1, 3)
    assert repr(*change.values()) in problems.first[0].reason


def test_steps_and_jobs_that_did_not_run_to_an_end_are_not_attempts(read):
    jobs, problems = read(
        sacct(
            {"JobID": "5300+1", "State": "CANCELLED by 20001"},
            {"JobID": "5300+1.0"},
            {"JobID": "5200_2.batch"},
            {"JobID": "5200_[3-5,9%2]", "State": "PENDING", "Start": "Unknown"},
            {"JobID": "5106", "State": "CANCELLED", "Start": "None"},
            {"JobID": "5107", "State": "CANCELLED", "Elapsed": "00:00:00"},
            {"JobID": "5108", "State": "RUNNING", "End": "Unknown"},
        )
    )
    assert [(job.id, job.state) for job in jobs] == [("5300+1", "cancelled")]
    assert (problems.skipped, problems.ignored.total()) == (0, 6)


def test_each_attempt_of_a_requeued_job_counts(read):
    jobs, _ = read("JobID|State|Elapsed\n5500|REQUEUED|03:00:00\n5500|COMPLETED|00:20:00\n")
    assert [(job.state, job.elapsed_s) for job in jobs] == [
        ("requeued", 10800),
        ("completed", 1200),
    ]


def test_outputs_that_were_joined_repeat_no_job_and_may_differ_in_columns(read):
    jobs, problems = read(sacct() + sacct({}, {"JobID": "9"}, without=["User"]))
    assert ([job.id for job in jobs], problems.skipped) == (["5200_2", "9"], 0)


@pytest.mark.parametrize("without", [(), ("Elapsed",)])
def test_suspended_time_is_not_runtime(read, without):
    row = {"End": "2025-07-01T18:00:00", "Elapsed": "04:00:00", "Suspended": "02:00:00"}
    assert read(sacct(row, without=without))[0][0].elapsed_s == 14400


def test_a_run_over_the_end_of_summer_time_has_its_extra_hour(read):
    row = {"Start": "2025-10-25T22:00:00", "End": "2025-10-26T06:00:00"}
    assert read(sacct(row, without=["Elapsed"]), zone="Europe/Berlin")[0][0].elapsed_s == 32400


def test_the_repeated_hour_is_settled_by_elapsed_or_refused(read):
    row = {"Start": "2025-10-26T02:30:00", "End": "2025-10-26T03:30:00", "Elapsed": "01:00:00"}
    assert read(sacct(row), zone="Europe/Berlin")[0][0].start == 1761442200
    jobs, problems = read(sacct(row, without=["Elapsed"]), zone="Europe/Berlin")
    assert not jobs
    assert "SLURM_TIME_FORMAT" in problems.first[0].reason


def test_a_date_that_could_be_either_way_round_needs_its_format(read):
    text = "JobID,State,Start,Elapsed\n1,COMPLETED,01/02/2024 10:00,60\n"
    assert "--time-format" in read(text)[1].first[0].reason
    assert read(text, pattern="%d/%m/%Y %H:%M")[0][0].start == 1706781600


@given(
    st.text('ab|"# \n', min_size=1, max_size=8)
    .map("x{}y".format)
    .filter(lambda s: "\n" not in s or "|" not in s)
)
def test_a_name_may_hold_the_delimiter_or_line_breaks(read, name):
    jobs, problems = read(
        sacct({"JobName": name, "WorkDir": "/w"}, {"JobID": "9", "WorkDir": "/w"})
    )
    assert ([job.name for job in jobs], problems.skipped) == ([name, "mesh"], 0)


def test_a_last_field_of_many_lines_is_no_bad_row(read):
    jobs, problems = read(
        sacct({"SubmitLine": "sbatch --wrap a\nb | c"}, {"JobID": "9", "SubmitLine": ""})
    )
    assert (len(jobs), problems.skipped) == (2, 0)


def test_a_row_cut_short_does_not_swallow_the_next(read):
    header, row = sacct().splitlines()
    jobs, problems = read(f"{header}\n7|7|u1|cut\n{row}\n")
    assert ([job.id for job in jobs], problems.first[0].line) == (["5200_2"], 2)


def test_a_limit_that_we_raised_is_not_taken_for_the_request(read):
    note = with_marker("", Marker(requested_s=3000, limit_s=3600, reason="Nearly done."))
    [job], _ = read(sacct({"AdminComment": note}))
    assert (job.requested_s, job.limit_s) == (3000, 3600)


@pytest.mark.parametrize("ending", ["\n", "|\n"])
def test_a_file_with_no_header_takes_its_columns_from_the_option(read, ending):
    text = f"5104|COMPLETED|90|2{ending}5105|FAILED|5|2{ending}"
    jobs, _ = read(text, columns="jobid,state%20,elapsedraw,timelimitraw")
    assert [(job.elapsed_s, job.requested_s) for job in jobs] == [(90, 120), (5, 120)]
    with pytest.raises(FormatError, match="--columns JobID"):
        read(text)
    with pytest.raises(FormatError, match="names 2 columns"):
        read(text, columns="jobid,elapsed")


def test_a_spreadsheets_csv_reads_like_a_clean_one(read):
    text = (
        "Jobs in July;;;;\r\n\r\nJob ID;Name;Run time;Wallclock req;State\r\n"
        '1;"a;""b""\r\nc";90,5;3.600,0;completed\r\n;;;;\r\n2;"open;1;1;failed\r\n3;z;1;1;failed\r\n'
    )
    jobs, problems = read(text)
    assert [(j.name, j.elapsed_s, j.requested_s) for j in jobs] == [
        ('a;"b"\nc', 90.5, 3600),
        ("z", 1, 1),
    ]
    assert [problem.line for problem in problems.first] == [7]


@given(
    st.lists(st.text('0123456789:-|,."TeK\n\x00é_[', max_size=12), min_size=3, max_size=3),
    st.permutations(list(ROW)),
)
def test_nonsense_in_a_row_never_costs_the_next(read, texts, names):
    jobs, _ = read(sacct(dict(zip(names, texts, strict=False)), {"JobID": "77777"}))
    assert jobs[-1].id == "77777"


def test_array_tasks_that_share_an_id_in_a_csv_are_all_kept(read):
    rows = [(7, 0, 50), (7, 0, 50), (7, 50, 9), (8, 0, 50), (8, 0, 60), (8, 0, 60)]
    text = "".join(f"{id},{1_700_000_000 + start},{ran_s}\n" for id, start, ran_s in rows)
    jobs, _ = read("job_id,start_time,run_time\n" + text)
    assert [job.id for job in jobs] == ["7", "7", "8", "8#2", "8#3"]


@pytest.mark.parametrize("text", ["2048", "2K", "2,048", "2.048", "2 048", "2048.0"])
def test_cores_are_read_however_thousands_are_written(read, text):
    assert read(sacct({"AllocCPUS": text}))[0][0].cores == 2048


def test_cores_are_read_under_other_names_or_the_column_is_named(read):
    text = (SAMPLES / "cores-column.csv").read_text()
    jobs, problems = read(text)
    assert ([job.cores for job in jobs], problems.cautions) == ([128, 32], {})
    [doubt] = read(text.replace("num_cores_alloc", "granted_cpus"))[1].cautions
    assert "'granted_cpus'" in doubt


def test_ids_that_a_data_frame_made_floats_are_jobs_but_step_zero_is_a_step(read):
    text = (SAMPLES / "float-ids.txt").read_text()
    assert [job.id for job in read(text)[0]] == ["410", "411"]
    assert [job.id for job in read(text.replace("User", "Group"))[0]] == ["410", "411"]
    jobs, problems = read(sacct({"JobID": "7"}, {"JobID": "7.0"}, {"JobID": "8.0", "User": ""}))
    assert ([job.id for job in jobs], problems.ignored) == (["7"], {"job steps": 2})


def test_a_name_cannot_forge_a_row_without_knowing_the_delimiter(read):
    lines = ["JobID|User|State|Elapsed|JobName", "1|eve|COMPLETED|60|x"]
    forged = "\n2|ann|TIMEOUT|999|y\n"
    assert read("\n".join(lines) + forged)[1].forgeable
    jobs, problems = read("\n".join(lines).replace("|", "|058203917|") + forged)
    assert ([job.user for job in jobs], problems.skipped, problems.forgeable) == (["eve"], 1, False)


@pytest.mark.parametrize("line", ["1 " * 18, "03/04/2025 12:00:00;E;7;", "JobId=1 UserId=a", "- -"])
def test_a_name_cannot_change_the_format_of_the_log(read, line):
    jobs, _ = read(f"JobID|State|Elapsed|JobName\n1|FAILED|5|x\n{line}\n2|FAILED|5|y\n")
    assert [job.id for job in jobs] == ["1", "2"]


@pytest.mark.parametrize(
    ("cells", "gpus"),
    [
        ({"gpus": "2"}, 2),
        ({"gpus": "many"}, 0),
        ({"AllocTRES": "cpu=8,gres/gpu:a100=3,gres/gpu=4,gres/gpumem=9"}, 4),
        ({"AllocTRES": "cpu=8,gres/gpu:a100=3,gres/gpu:t4=2"}, 5),
        ({}, 0),
    ],
)
def test_gpus_come_from_their_column_or_from_the_tres(read, cells, gpus):
    (job,), _ = read(sacct(cells))
    assert job.gpus == gpus
