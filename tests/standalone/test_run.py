import fcntl
import json
import os
import re
import resource
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from lastlap.daemon.controller.store.archive import Archive
from lastlap.daemon.controller.store.database import open_database

# Paced by the clock, so that a busy machine does not change how long it takes.
READER = """
import os, sys, time
began = time.monotonic()
with open(sys.argv[1], "rb", buffering=0) as source:
    for count in range(1, os.path.getsize(sys.argv[1]) // 50_000 + 1):
        source.read(50_000)
        time.sleep(max(began + count / 20 - time.monotonic(), 0))
"""


@pytest.fixture
def run(tmp_path):
    """Starts `lastlap run`; the process has `.summary()`."""

    def start(walltime, *command, options=(), **streams):
        summary = tmp_path / f"summary-{time.monotonic_ns()}.json"
        flags = ["--walltime", walltime, "--state", tmp_path / "state", "--summary", summary]
        line = [sys.executable, "-m", "lastlap", "run", *flags, *options, "--", *command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        process = subprocess.Popen(list(map(str, line)), text=True, cwd=tmp_path, **pipes)
        process.summary = lambda: json.loads(summary.read_text())
        return process

    return start


def reader(folder, seconds):
    script, source = folder / "reader.py", folder / f"{seconds}.dat"
    if not script.exists():
        script.write_text(READER)
    source.write_bytes(bytes(seconds * 1_000_000))
    os.utime(source, (time.time() - 60,) * 2)
    return sys.executable, "-S", script, source


def test_streams_and_status_are_the_commands_own(run):
    process = run("1m", "sh", "-c", "cat; echo oops >&2; exit 7")
    out, err = process.communicate("hello\n")
    # A kernel that refuses perf, or a very busy machine, draws a warning.
    own = [line for line in err.splitlines() if not re.match("lastlap: .*(perf|controller)", line)]
    assert (out, own) == ("hello\n", ["oops"])
    assert process.returncode == 7
    assert process.summary()["outcome"] == "failed"


def test_a_signal_reaches_the_command(run):
    process = run("1m", "sh", "-c", "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 9


def closed_pipe():
    ours, theirs = os.pipe()
    os.close(ours)
    return open(theirs, "w")


@pytest.mark.parametrize("closed", [(1,), (0, 1, 2)])
def test_closed_streams_stay_closed_and_do_not_cost_the_status(run, closed):
    script = "test -e /proc/$$/fd/1 || exit 7"
    process = run("1m", "sh", "-c", script, preexec_fn=lambda: list(map(os.close, closed)))
    assert (process.wait(), process.summary()["status"]) == (7, 7)


@pytest.mark.parametrize("broken", [closed_pipe, lambda: open("/dev/full", "w")])  # noqa: SIM115
def test_a_stderr_that_takes_nothing_does_not_cost_the_status(run, broken):
    with broken() as stderr:
        assert run("0.2s", "sleep", "60", stderr=stderr).wait() == 124


def test_a_summary_that_cannot_be_written_does_not_cost_the_status(run):
    process = run("1m", "sh", "-c", "exit 7", options=["--summary", "/dev/full"])
    assert "summary to /dev/full: No space" in process.communicate()[1]
    assert process.returncode == 7


def test_a_summary_on_stdout_follows_the_commands_output(run, tmp_path):
    with (tmp_path / "out").open("w") as out:
        run("1m", "echo", "kept", options=["--summary", "/dev/stdout"], stdout=out).wait()
    assert (tmp_path / "out").read_text().startswith("kept\n{")


@pytest.mark.parametrize("limit", [resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE])
@pytest.mark.footprint
def test_running_out_of_disk_or_descriptors_does_not_cost_the_status(run, limit):
    process = run("1m", "sh", "-c", "echo ready; read go; sleep 1.2; exit 7")
    assert process.stdout.readline() == "ready\n"
    resource.prlimit(process.pid, limit, (8, 8))
    err = process.communicate("go\n")[1]
    assert (process.returncode, "Traceback" in err) == (7, False), err


def test_a_parent_that_ignores_its_children_does_not_cost_the_status(run):
    ignoring = {"preexec_fn": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)}
    assert run("1m", "sh", "-c", "sleep 0.2; exit 7", **ignoring).wait() == 7


def test_a_terminals_hang_up_reaches_the_command(run):
    ours, theirs = os.openpty()
    leading = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY)}
    script = "trap 'exit 9' HUP; echo ready; while :; do sleep 0.1; done"
    process = run("30s", "sh", "-c", script, stdin=theirs, **leading)
    assert process.stdout.readline() == "ready\n"
    os.close(theirs)
    os.close(ours)
    assert process.wait() == 9


def test_an_unknown_command_ends_at_its_walltime_and_leaves_nothing_behind(run):
    process = run("2s", "sh", "-c", "(setsid sleep 300 & echo $!); echo $$; exec sleep 300")
    out, err = process.communicate()
    summary = process.summary()
    assert process.returncode == 124
    assert (summary["outcome"], summary["granted_s"]) == ("timeout", 0)
    assert summary["elapsed_s"] >= 2
    assert "ended after" in err
    assert [Path(f"/proc/{pid}").exists() for pid in out.split()] == [False, False]


def test_a_fault_of_ours_does_not_end_the_command(tmp_path):
    script = (
        "import lastlap.cli, lastlap.plugin.hook.cycle, lastlap.daemon.node.service as node\n"
        "lastlap.plugin.hook.cycle.Hook.run = node.NodeDaemon.run = lambda *_: 1 / 0\n"
        "lastlap.cli.main()"
    )
    flags = ["run", "--walltime", "1m", "--state", tmp_path, "--", "sh", "-c", "sleep 1; echo done"]
    done = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert "walltime stands" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("walltime", "program", "status", "words"),
    [
        ("1m", "no-such-program", 127, "command not found"),
        ("1m", "/etc/passwd", 126, "Permission denied"),
        ("90", "true", 2, "not a duration"),
        ("0s", "true", 2, "above zero"),
    ],
)
def test_bad_input_gets_one_line(run, walltime, program, status, words):
    process = run(walltime, program)
    out, err = process.communicate()
    assert (process.returncode, out, err.count("\n")) == (status, "", 1)
    assert words in err


def test_a_damaged_state_is_named_before_the_command_starts(run, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/lastlap.db").write_text("not a database, " * 100)
    process = run("1m", "echo", "ran")
    out, err = process.communicate()
    assert (process.returncode, out, err.count("\n")) == (1, "", 1)
    assert "damaged" in err


@pytest.mark.live
def test_runs_side_by_side_teach_it_to_save_one_job_and_refuse_another(run, tmp_path):
    for process in [run("1m", *reader(tmp_path, seconds)) for seconds in (6, 9, 12)]:
        assert process.wait() == 0, process.stderr.read()
    # One run alone takes in what the others left, whichever of the next two gets the state first.
    assert run("1m", "true").wait() == 0
    saved = run("36s", *reader(tmp_path, 40))
    refused = run("36s", *reader(tmp_path, 72))
    assert (saved.wait(), refused.wait()) == (0, 124), (saved.summary(), refused.summary())
    assert 0 < saved.summary()["granted_s"] <= 9
    assert saved.summary()["windows"] > 10
    assert [d["action"] for d in refused.summary()["decisions"]] == ["refuse"]
    assert refused.summary()["granted_s"] == 0


@pytest.mark.live
def test_a_command_that_will_overrun_gets_its_time_early_unless_told_otherwise(run, tmp_path):
    script = tmp_path / "report.py"
    script.write_text(
        "import time, lastlap\nbegan = time.monotonic()\n"
        "while (age := time.monotonic() - began) < 35:\n"
        "    lastlap.report_progress(age, 35); time.sleep(0.1)"
    )
    early, late = (
        run("30s", sys.executable, script, options=("--max-extension", "100%", flag))
        for flag in ("--early", "--no-early")
    )
    assert early.wait() == 0, early.summary()
    first = early.summary()["decisions"][0]
    assert (first["action"], first["cause"], first["applied"]) == ("extend", "early", True)
    late.wait()
    assert "early" not in [decision["cause"] for decision in late.summary()["decisions"]]


def test_the_second_run_of_any_program_is_counted(run, tmp_path):
    script = tmp_path / "count.py"
    script.write_text(
        "import sys, time\nfor n in range(1, int(sys.argv[1]) // 10 + 1):\n"
        "    print('at', n * 10, flush=True); time.sleep(0.1)"
    )
    for total in (170, 230):
        with (tmp_path / "log").open("w") as log:
            process = run("1m", sys.executable, "-S", script, total, stdout=log)
        process.communicate()
    with open_database(tmp_path / "state") as db:
        first, second = Archive(db).closed_between(0, time.time() + 60, 2)
    assert "progress" not in first.rates
    assert second.rates["progress"][-1] == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[extend]\nmode = "off"', "may hold only [[rules]] tables, but has 'extend'"),
        ('[[rules]]\nmax_extensoin = "1h"', "did you mean 'rules.max_extension'"),
    ],
)
def test_bad_rules_are_refused_before_the_command_starts(run, tmp_path, text, complaint):
    (tmp_path / "rules.toml").write_text(text)
    process = run("1m", "touch", "started", options=("--rules", "rules.toml"))
    assert complaint in process.communicate()[1]
    assert process.returncode == 1 and not (tmp_path / "started").exists()
