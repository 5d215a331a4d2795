import json
import os
import subprocess
import sys
import threading
from itertools import pairwise

import pandas
import pytest

from lastlap.core.channels import GAUGES
from lastlap.core.profile_files import profile_paths, read_profile
from lastlap.daemon.node.procfs import proc
from lastlap.training import record as recorder
from tests.daemon.node.jobs import python
from tests.daemon.node.listener import last, until
from tests.gpus.stand_in import TRAINING

BURN = "import time\nwhile time.process_time() < {}: sum(range(1000))\n"


def record(command, **options):
    options = {"stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL} | options
    return recorder.record(command, app="test", input="small", mica=False, **options)


def assert_counters_rise(series):
    for name, column in zip(series.channels, zip(*series.rows, strict=True), strict=True):
        if name not in GAUGES:
            assert all(a <= b for a, b in pairwise(v for v in column if v is not None)), name


def test_counts_from_the_first_instruction_to_the_last(tmp_path):
    code = BURN.format(0.5) + "import os; os.write(1, b'%f' % time.process_time()); os._exit(0)"
    with (tmp_path / "out").open("w") as out:
        profile = record(python(code), stdout=out)
    [series] = profile.series
    assert (profile.outcome, series.ages_s[0], series.rows[0][0]) == ("completed", 0, 0)
    assert series.ages_s[-1] == profile.duration_s
    assert last(series)["task-clock"] >= 950 * float((tmp_path / "out").read_text())
    assert last(series)["write-bytes"] == 8
    assert_counters_rise(series)


def test_at_the_walltime_every_process_is_ended(tmp_path):
    script = "(setsid sleep 999 & echo $! >>pids); sleep 999 & echo $! >>pids; wait"
    profile = record(["sh", "-c", script], cwd=tmp_path, walltime_s=2)
    assert profile.outcome == "timeout" and profile.duration_s >= 2
    pids = [int(word) for word in (tmp_path / "pids").read_text().split()]
    until(lambda: not any((stat := proc.stat(pid)) and stat.alive for pid in pids))


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_RANK", "PMI_RANK"])
def test_each_rank_has_a_series_and_they_add_up(variable):
    rank = "import os, sys, time; os.write(1, bytes(int(sys.argv[1]))); time.sleep(2.5)"
    script = "".join(f'{variable}={n} "$@" {(n + 1) * 1000} & ' for n in range(3)) + "wait"
    profile = record(["sh", "-c", script, "-", *python(rank)], by_rank=True)
    written = {series.name: last(series)["write-bytes"] for series in profile.series}
    assert written == {"rank0": 1000, "rank1": 2000, "rank2": 3000}
    for series in profile.series:
        assert_counters_rise(series)


def test_a_long_run_is_thinned_but_not_its_ending(monkeypatch):
    monkeypatch.setattr(recorder, "SAMPLE_PERIOD_S", 0.005)
    monkeypatch.setattr(recorder, "MAX_READINGS", 30)
    monkeypatch.setattr(recorder, "ENDING_READINGS", 12)
    taken, take, enough = [], recorder._Readings.take, threading.Event()

    def counted(readings, last):
        taken.append(take(readings, last))
        if len(taken) == 200:
            enough.set()
        return taken[-1]

    monkeypatch.setattr(recorder._Readings, "take", counted)
    [series] = record(["sleep", "999"], cancel=enough).series
    assert len(series.ages_s) <= 30 < len(taken)
    assert series.ages_s[0] == 0 and list(series.ages_s[-12:]) == taken[-12:]


def test_the_command_keeps_its_streams_and_status_and_pandas_opens_the_file(lastlap, tmp_path):
    options = ("--app", "a", "--input", "i", "-o", tmp_path)
    done = lastlap("record", *options, "--", "sh", "-c", "cat; exit 3", input="hello")
    assert (done.returncode, done.stdout) == (3, "hello")
    [path] = profile_paths(tmp_path)
    profile = read_profile(path)
    assert (profile.app, profile.input, profile.outcome) == ("a", "i", "failed")
    assert profile.mica or profile.absent["mica"]
    assert pandas.read_csv(path, comment="#")["write-bytes"].iloc[-1] == 5


def test_the_command_has_the_descriptors_that_it_would_have_had(lastlap, tmp_path):
    listing = ["ls", "/proc/self/fd"]
    with open(os.devnull) as extra:
        options = {"pass_fds": [extra.fileno()], "text": True}
        done = lastlap("record", "-o", tmp_path, "--", *listing, **options)
        assert done.stdout == subprocess.check_output(listing, **options)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["no-such-program"], "cannot run no-such-program: No such file"),
        (["/"], "cannot run /: Permission denied"),
        (["--walltime", "soon", "true"], "soon"),
        (["--events", "cylces", "true"], "did you mean 'cycles'"),
        ([], "COMMAND"),
    ],
)
def test_bad_input_is_one_line(lastlap, tmp_path, arguments, complaint):
    done = lastlap("record", "-o", tmp_path, *arguments)
    assert done.returncode and complaint in done.stderr and done.stderr.count("\n") == 1
    assert not os.listdir(tmp_path)


def test_a_recorder_that_is_told_to_end_takes_the_command_with_it(tmp_path):
    command = [sys.executable, "-m", "lastlap", "record", "-o", tmp_path, "sh", "-c"]
    with subprocess.Popen([*command, "sleep 999 & echo $!; wait"], stdout=subprocess.PIPE) as run:
        pid = int(run.stdout.readline())
        run.terminate()
    assert run.returncode == 143
    assert read_profile(profile_paths(tmp_path)[0]).outcome == "cancelled"
    until(lambda: not ((stat := proc.stat(pid)) and stat.alive))


def test_a_profile_holds_the_gpus_that_its_command_used(lastlap, gpus, tmp_path):
    gpus.set(3, TRAINING)
    command = ("sh", "-c", f"{gpus.claim(3)}; sleep 4")
    options = ("--app", "train", "--input", "small", "-o", tmp_path)
    done = lastlap("record", *options, "--", *command, env=os.environ | gpus.environment)
    assert done.returncode == 0, done.stderr
    shown = json.loads(lastlap("profile", "show", *tmp_path.glob("*.gz"), "--json").stdout)
    assert shown["peaks"]["gpus"] == 1
    assert 0 < shown["totals"]["gpu-joules"] <= 360 * shown["duration_s"]
